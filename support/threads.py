"""Sharing work among threads where there are some to be had.

A `ThreadPoolExecutor` fails at a limit on threads or once the main thread has ended, and forks take its lock.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item], most: int) -> list[_Result]:
    """Other threads work on each item while this one makes the next. If none starts, this one does it all."""
    waiting: SimpleQueue[tuple[int, _Item] | None] = SimpleQueue()
    results: dict[int, _Result] = {}
    failures: list[BaseException] = []
    helpers: list[Thread] = []

    def work() -> None:
        while not failures and (job := waiting.get()):
            try:
                results[job[0]] = function(job[1])
            except BaseException as error:
                failures.append(error)
        waiting.put(None)  # For the next helper.

    try:
        for job in enumerate(items):
            waiting.put(job)
            if len(helpers) < most:
                with suppress(RuntimeError):
                    (helper := Thread(target=work)).start()
                    helpers.append(helper)
    except BaseException as error:
        failures.append(error)
    waiting.put(None)
    try:
        if not helpers:
            work()
        for helper in helpers:
            helper.join()
    except BaseException as interrupt:  # The helpers drop what they have not begun.
        failures.append(interrupt)
        for helper in helpers:
            helper.join()
    if failures:
        raise failures.pop()
    return [results[number] for number in range(len(results))]
