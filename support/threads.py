"""A parallel `map` that still works where no thread can be started.

A `ThreadPoolExecutor` would not do: it fails at a limit on threads or once the main thread has ended, and
every fork takes its lock.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

QUICK_SWITCH_SECONDS = 1e-4


@contextmanager
def quick_switching() -> Iterator[None]:
    """Hand over the GIL promptly, to threads that need it only between their calls of native code.

    By default each would wait 5 ms for a thread that is running Python.
    """
    usual = sys.getswitchinterval()
    if usual <= 2 * QUICK_SWITCH_SECONDS:  # Another thread has done so, and will undo it.
        yield
        return
    try:
        sys.setswitchinterval(QUICK_SWITCH_SECONDS)
        yield
    finally:
        sys.setswitchinterval(usual)


def map_in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item], most: int) -> list[_Result]:
    """Return `function(item)` for each item, in order, using at most `most` worker threads.

    Workers start on each item while this thread produces the next. If none can start, this thread does the
    work. After an exception or Ctrl-C, the items that have not begun are dropped.
    """
    tasks: SimpleQueue[tuple[int, _Item] | None] = SimpleQueue()  # None marks the end.
    results: dict[int, _Result] = {}
    failures: list[BaseException] = []
    workers: list[Thread] = []

    def work() -> None:
        while not failures:
            task = tasks.get()
            if task is None:
                break
            position, item = task
            try:
                results[position] = function(item)
            except BaseException as error:
                failures.append(error)
        tasks.put(None)  # The next worker must see the end too.

    try:
        for task in enumerate(items):
            tasks.put(task)
            if len(workers) < most:
                with suppress(RuntimeError):  # No more threads can be started.
                    worker = Thread(target=work)
                    worker.start()
                    workers.append(worker)
    except BaseException as error:
        failures.append(error)
    tasks.put(None)
    try:
        if not workers:
            work()
        for worker in workers:
            worker.join()
    # Ctrl-C came while waiting. Recording it stops the workers after the items that they have begun.
    except BaseException as interrupt:
        failures.append(interrupt)
        for worker in workers:
            worker.join()
    if failures:
        raise failures.pop()
    return [results[position] for position in range(len(results))]
