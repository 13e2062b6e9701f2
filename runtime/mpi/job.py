"""This process as a rank: keeping in step with the others, and ending them all if it fails."""

from __future__ import annotations

import atexit
import hashlib
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np

from ngraph.support.errors import NGraphError
from ngraph.support.platform.launcher import die, end_job_at_error, exited_rank, launched, say_failed
from ngraph.support.settings import default_threads

_Result = TypeVar("_Result")
_FINISHED = "has finished"
PATIENCE = 1.0
"""Seconds that a rank waits for another before it checks that the other can still come."""
STARTING_PATIENCE = 20


def _mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # The second is for no MPI library to load.
        raise NGraphError("running on ranks needs mpi4py and MPI: pip install mpi4py mpich") from None
    return MPI


@contextmanager
def _watching_the_start() -> Iterator[None]:
    """Run `start_watcher` beside this rank while it waits for the others."""
    rank, size = launched()
    if size == 1:
        yield
        return
    with suppress(
        AttributeError, OSError, ValueError
    ):  # The watcher may kill us, and there may be no stdout.
        sys.stdout.flush()
    arguments = map(str, (os.getpid(), rank, size, STARTING_PATIENCE))
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("start_watcher.py")), *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE):  # Closing the pipe ends it.
        yield


class Job:
    def __init__(self) -> None:
        with _watching_the_start():
            self.mpi = _mpi()
            self.world = self._join()
        self.rank, self.size = int(self.world.rank), int(self.world.size)
        if (count := launched()[1]) > 1 and self.size == 1:
            raise NGraphError(
                f"mpiexec started {count} ranks, but each finds itself alone, since mpi4py uses another "
                "MPI. Use the mpiexec beside this Python"
            )
        self.lock = threading.RLock()
        """Held through whatever communicates."""
        self._groups: dict[tuple[int, ...], Any] = {tuple(range(self.size)): self.world}
        self._process = os.getpid()
        self._notes, self._notes_sent, self._agreements = self.world.Dup(), list[Any](), 0
        if self.size > 1:
            self._watch()
        machine = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.place_on_machine = int(machine.rank)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self._sharers = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))

    def _join(self) -> Any:
        """Wait for every rank, and return a communicator on which the user's messages cannot meet ours."""
        world, request = self.mpi.COMM_WORLD.Idup()
        while not self.wait(request, PATIENCE):
            if (rank := exited_rank(self.mpi)) is not None:
                die(NGraphError(f"rank {rank} of {launched()[1]} exited before making its hetr factory"))
        return world

    @property
    def threads(self) -> int:
        return default_threads(self._sharers)

    def group(self, ranks: tuple[int, ...]) -> Any:
        """A communicator, which only those ranks need ask for."""
        if ranks not in self._groups:
            self.check(ranks)
            self._groups[ranks] = self.world.Create_group(self.world.group.Incl(ranks))
        return self._groups[ranks]

    def check(self, ranks: tuple[int, ...]) -> None:
        if max(ranks) >= self.size:
            raise NGraphError(f"the program needs rank {max(ranks)}, but the job has only {self.size}")

    @staticmethod
    def wait(request: Any, seconds: float = math.inf) -> bool:
        """Whether it ended in time. It gives way, in case the rank that it waits for needs this very core."""
        end = time.monotonic() + seconds
        while not (is_done := bool(request.Test())) and time.monotonic() < end:
            os.sched_yield()
        return is_done

    # Keeping in step.

    def agree(self, action: str, detail: bytes = b"", remedy: str = "") -> None:
        """Raises on every rank unless all are about to do the same. `remedy` is for unequal details."""
        if self.size == 1 or not (actions := self._differences(action, detail)):
            return
        if len({theirs for theirs, _ in actions}) == 1:
            odd = next(rank for rank, each in enumerate(actions) if each != actions[0])
            raise NGraphError(f"rank {odd} and rank 0 {remedy}")
        listed = "".join(f"\n  rank {rank} {theirs}" for rank, (theirs, _) in enumerate(actions))
        raise NGraphError(f"every rank must run the same script, but these have gone different ways:{listed}")

    def _differences(self, action: str, detail: bytes) -> list[tuple[str, int]]:
        digest = int.from_bytes(hashlib.blake2b(action.encode() + detail, digest_size=7).digest())
        extremes = np.array([digest, -digest], np.int64)
        request = self.world.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        while not self.wait(request, math.inf if self.rank else PATIENCE):
            self._release()
        self._agreements += 1
        return [] if extremes[0] == -extremes[1] else list(self.world.allgather((action, digest)))

    def from_first(self, action: str, work: Callable[[], _Result]) -> _Result:
        """Rank 0 does it, and all get its result or its error."""
        with self.lock:
            self.agree(action)
            outcome: _Result | NGraphError | None = None
            if not self.rank:
                try:
                    outcome = work()
                except NGraphError as error:
                    outcome = error
            result: _Result | NGraphError = self.world.bcast(outcome)
        if isinstance(result, NGraphError):
            raise result
        return result

    def after_first(self, work: Callable[[], object]) -> None:
        """Rank 0 does it, and may ask alone. Any other that asks returns once it is done."""
        with self.lock:
            if self.rank:
                note = np.array(-1, np.int64)
                while note < self._agreements:  # Older ones are from times when this rank did not ask.
                    self.wait(self._notes.Irecv(note, 0))
                return
            try:
                work()
            finally:
                self._release()

    def _release(self) -> None:
        self._notes_sent = [request for request in self._notes_sent if not request.Test()]
        note = np.array(self._agreements, np.int64)
        self._notes_sent += [self._notes.Isend(note, rank) for rank in range(1, self.size)]

    # Ending.

    def _watch(self) -> None:
        """A killed process can say nothing, and a launcher may name only its number. So a shell stands by.

        It shares our link to the launcher, which thus learns of a death only once the shell has spoken. The
        launcher then kills each other rank's whole process group, and so silences their shells.
        """
        words = f"ngraph: rank {self.rank} of {self.size} was killed, so the job ends"
        link = [int(number) for number in [os.environ.get("PMI_FD")] if number]
        script = ["/bin/sh", "-c", 'read line || echo "$0" >&2', words]
        self._witness = subprocess.Popen(
            script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, pass_fds=link
        )
        os.register_at_fork(after_in_child=lambda: self._witness.stdin and self._witness.stdin.close())
        end_job_at_error(self.abort)
        atexit.register(self._finish)

    def abort(self, error: BaseException) -> NoReturn:
        """The others may be waiting in a collective, so there is no way back."""
        say_failed(self.rank, self.size, error)
        self._witness.communicate(b"\n")
        if not self.mpi.Is_finalized():
            self.mpi.COMM_WORLD.Abort(1)
        os._exit(1)

    def _finish(self) -> None:
        """It answers the others until they too have finished, so that none waits for it in vain."""
        if os.getpid() == self._process:
            while not self.mpi.Is_finalized() and self._differences(_FINISHED, b""):
                pass
            self._witness.communicate(b"\n")


job = cache(Job)
"""The first call starts MPI, and every rank must make it."""


def is_first_rank() -> bool:
    """Or the only process."""
    return not job.cache_info().currsize or not job().rank
