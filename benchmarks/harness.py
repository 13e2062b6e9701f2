"""Timing engines fairly: each in a process of its own, taking turns, with medians over rounds."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Every benchmark imports this, and none may be served by the cache or fill it.
os.environ["NGRAPH_CACHE_MB"] = "0"

ROUND_SECONDS = 0.4
SETTLE_SECONDS = 0.25
"""The pause before each round, which is long enough for the last engine's threads to stop spinning."""

Engine = Callable[..., Callable[[], np.ndarray]]
"""A function of the thread count and the case's arguments, which returns the function to time."""


@dataclass
class Result:
    """One engine's first output, and its times."""

    output: np.ndarray
    first_result_seconds: float
    rounds: list[float]
    """The median call of each round."""

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


def _serve(connection, engine: Engine, threads: int, arguments: tuple) -> None:
    """Start an engine and send its first result. Then time one round for each request."""
    start = time.perf_counter()
    call = engine(threads, *arguments)
    connection.send((np.array(call()), time.perf_counter() - start))
    while connection.recv():
        call()
        times = []
        deadline = time.perf_counter() + ROUND_SECONDS
        while (start := time.perf_counter()) < deadline or len(times) < 3:
            call()
            times.append(time.perf_counter() - start)
        connection.send(statistics.median(times))


def race(engines: dict[str, Engine], threads: int, rounds: int, *arguments) -> dict[str, Result]:
    """Time the engines in turn, round after round, and return each one's result by its name."""
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
    for forced in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # They would hold NumPy back.
        os.environ.pop(forced, None)
    context = multiprocessing.get_context("spawn")
    connections, results = {}, {}
    for name, engine in engines.items():  # One at a time, so that start-up is timed alone too.
        connections[name], theirs = context.Pipe()
        context.Process(target=_serve, args=(theirs, engine, threads, arguments), daemon=True).start()
        theirs.close()
        output, first_result_seconds = connections[name].recv()
        results[name] = Result(output, first_result_seconds, rounds=[])
    for _ in range(rounds):
        for name, connection in connections.items():
            time.sleep(SETTLE_SECONDS)
            connection.send(True)
            results[name].rounds.append(connection.recv())
    for connection in connections.values():
        connection.send(False)
    return results


def time_ratio(ours: Result, theirs: Result) -> float:
    """Return the median ratio of times, round by round, so that a slow spell counts against both."""
    return statistics.median(a / b for a, b in zip(ours.rounds, theirs.rounds, strict=True))


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    return float(np.abs(got - want).max() / np.abs(want).max())


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))
