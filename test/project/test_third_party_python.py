"""The private APIs of Python's standard library still behave as support/third_party/python.py expects."""

import threading
from concurrent.futures import ThreadPoolExecutor

from ngraph.support.properties import cached_property
from ngraph.support.third_party.python import is_held_by_this_thread


def test_a_lock_is_held_only_by_the_thread_that_took_it():
    lock = threading.RLock()
    assert not is_held_by_this_thread(lock)
    with lock, ThreadPoolExecutor(1) as pool:
        assert is_held_by_this_thread(lock)
        assert not pool.submit(is_held_by_this_thread, lock).result()


def test_two_threads_can_be_inside_one_cached_property():
    both_inside = threading.Barrier(2, timeout=30)

    class Meeting:
        @cached_property
        def arrival(self):
            return both_inside.wait()

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda _: Meeting().arrival, range(2))) == {0, 1}
