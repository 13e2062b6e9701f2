"""This process as a rank of an MPI job: keeping in step with the others, and ending them all if it fails.

Every rank runs the same script. Before a collective action the ranks compare what they are about to do, so
that scripts which have diverged raise an error instead of hanging.
"""

from __future__ import annotations

import atexit
import hashlib
import math
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, TypeVar

import numpy as np

from ngraph.runtime.mpi.heartbeat import Heartbeat
from ngraph.support.errors import NGraphError
from ngraph.support.platform.launcher import (
    end_job_at_error,
    end_job_by_signal,
    exited_rank,
    launched_rank_and_size,
    report_failure,
)
from ngraph.support.platform.processor import allowed_cores, yield_core
from ngraph.support.platform.start_watcher import watching_mpi_start
from ngraph.support.settings import default_threads, host_timeout

POLL_SECONDS = 1.0
"""The time that a rank waits for another before it checks that the other can still come."""
START_WARNING_SECONDS = 20
"""The time that a rank waits for MPI to start before it prints a warning."""
_OUTPUT_GRACE_SECONDS = 0.2
"""The time that the launcher gets to forward a failed rank's message. An abort may drop unsent output."""

_Result = TypeVar("_Result")


def _start_mpi() -> Any:
    """Import and return `mpi4py.MPI`, which waits until every rank has done so."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # mpi4py raises the second if it finds no MPI library.
        raise NGraphError("running on ranks needs mpi4py and MPI: pip install mpi4py mpich") from None
    return MPI


class Job:
    """This rank's view of the job. `job()` returns the only instance."""

    def __init__(self) -> None:
        launched_rank, launched_size = launched_rank_and_size()
        # Starting MPI blocks until every rank does so. Meanwhile a watcher runs beside this rank, which warns
        # of a long wait and may end this process.
        with watching_mpi_start(launched_rank, launched_size, START_WARNING_SECONDS):
            self.mpi = _start_mpi()
            self.world = self._join(launched_size)
        self.rank = int(self.world.rank)
        self.size = int(self.world.size)
        if launched_size > 1 and self.size == 1:
            raise NGraphError(
                f"mpiexec started {launched_size} ranks, but each finds itself alone, since mpi4py uses "
                "another MPI. Use the mpiexec beside this Python"
            )
        self.lock = threading.RLock()
        """The lock that a thread holds while it communicates."""
        self._groups: dict[tuple[int, ...], Any] = {tuple(range(self.size)): self.world}
        self._process = os.getpid()
        self._agreements = 0
        """The number of comparisons that this rank has taken part in, which serves as a shared clock."""
        self._releases = self.world.Dup()
        """The communicator on which rank 0 tells the others that they need not wait for it any longer."""
        self._release_requests: list[Any] = []
        self._heartbeat: Heartbeat | None = None
        # A rank that fails or ends early would leave the others waiting for ever.
        if self.size > 1:
            end_job_at_error(self.abort)
            atexit.register(self._finish)

        machine = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.local_rank = int(machine.rank)
        """This rank's number among the ranks on its machine."""
        cores = allowed_cores()
        self._ranks_sharing_cores = len([theirs for theirs in machine.allgather(cores) if theirs & cores])
        if machine.size < self.size:
            self._start_heartbeat()

    def _start_heartbeat(self) -> None:
        """Have the first rank on each host watch the other hosts. Every rank must call this."""
        timeout = host_timeout()
        can_beat = timeout > 0 and self.mpi.Query_thread() == self.mpi.THREAD_MULTIPLE
        # A host that did not beat would seem lost to the others, so all beat or none does.
        if not all(self.world.allgather(can_beat)):
            return
        hosts = self.world.Split(0 if self.local_rank == 0 else self.mpi.UNDEFINED)
        if self.local_rank != 0:
            return
        heartbeat = Heartbeat(self.mpi, hosts, timeout, self.abort)
        self._heartbeat = heartbeat
        # A script may call MPI_Finalize itself, whose first step is to delete COMM_SELF's attributes.
        key = self.mpi.Comm.Create_keyval(delete_fn=lambda *_: heartbeat.stop())
        self.mpi.COMM_SELF.Set_attr(key, True)

    def _join(self, size: int) -> Any:
        """Wait for every rank, and return a communicator on which the user's messages cannot meet ours."""
        world, request = self.mpi.COMM_WORLD.Idup()
        while not self.wait(request, POLL_SECONDS):
            # A rank announces its exit through the launcher's name service, if there is one. This rank then
            # kills itself by a signal, which makes the launcher kill the others.
            rank = exited_rank(self.mpi)
            if rank is not None:
                end_job_by_signal(NGraphError(f"rank {rank} of {size} exited before making its hetr factory"))
        return world

    @property
    def threads(self) -> int:
        """This rank's default number of threads."""
        return default_threads(self._ranks_sharing_cores)

    def group(self, ranks: tuple[int, ...]) -> Any:
        """Return the communicator of some ranks. Only those ranks need to ask for it."""
        if ranks not in self._groups:
            self.check(ranks)
            self._groups[ranks] = self.world.Create_group(self.world.group.Incl(ranks))
        return self._groups[ranks]

    def check(self, ranks: tuple[int, ...]) -> None:
        """Raise NGraphError if the job lacks any of these ranks."""
        if max(ranks) >= self.size:
            raise NGraphError(f"the program needs rank {max(ranks)}, but the job has only {self.size}")

    @staticmethod
    def wait(request: Any, seconds: float = math.inf) -> bool:
        """Wait for an MPI request, and tell whether it completed in time."""
        deadline = time.monotonic() + seconds
        while not request.Test():
            if time.monotonic() >= deadline:
                return False
            yield_core()  # The rank that this one waits for may need this very core.
        return True

    # Keeping in step.

    def agree(self, action: str, detail: bytes = b"", remedy: str = "") -> None:
        """Raise NGraphError on every rank, unless all are about to do the same action with the same detail.

        `action` is a phrase such as "saves a model". If only the details differ, the message is two ranks'
        names and then `remedy`.
        """
        if self.size == 1:
            return
        intentions = self._compare(action, detail)
        if intentions is None:
            return
        actions = [their_action for their_action, _ in intentions]
        if len(set(actions)) == 1:
            odd_rank = next(rank for rank, theirs in enumerate(intentions) if theirs != intentions[0])
            raise NGraphError(f"rank {odd_rank} and rank 0 {remedy}")
        listed = "".join(f"\n  rank {rank} {their_action}" for rank, their_action in enumerate(actions))
        raise NGraphError(f"every rank must run the same script, but these have gone different ways:{listed}")

    def _compare(self, action: str, detail: bytes) -> list[tuple[str, int]] | None:
        """Return None if all ranks pass the same arguments, and otherwise each rank's action and digest."""
        # Seven bytes fit an int64 with either sign. One reduction then finds the greatest and the least.
        digest = int.from_bytes(hashlib.blake2b(action.encode() + detail, digest_size=7).digest())
        extremes = np.array([digest, -digest], np.int64)
        request = self.world.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        if self.rank == 0:
            # A late rank may be waiting for work that rank 0 was never asked to do.
            while not self.wait(request, POLL_SECONDS):
                self._release_others()
        else:
            self.wait(request)
        self._agreements += 1
        greatest, negated_least = extremes
        if greatest == -negated_least:
            return None
        return list(self.world.allgather((action, digest)))

    def run_on_first_rank(self, action: str, work: Callable[[], _Result]) -> _Result:
        """Run `work` on rank 0 alone, and give every rank its result or its error. All must call this."""
        with self.lock:
            self.agree(action)
            outcome: _Result | NGraphError | None = None
            if self.rank == 0:
                try:
                    outcome = work()
                except NGraphError as error:
                    outcome = error
            result: _Result | NGraphError = self.world.bcast(outcome)
        if isinstance(result, NGraphError):
            raise result
        return result

    def run_on_first_rank_and_wait(self, work: Callable[[], object]) -> None:
        """Run `work` on rank 0, and make any other rank that calls this wait for it. None of them has to."""
        with self.lock:
            if self.rank != 0:
                self._wait_for_release()
                return
            try:
                work()
            finally:
                self._release_others()

    def _release_others(self) -> None:
        """Send rank 0's count of agreements to every other rank, without waiting for it to be received."""
        self._release_requests = [request for request in self._release_requests if not request.Test()]
        agreements = np.array(self._agreements, np.int64)
        self._release_requests += [self._releases.Isend(agreements, rank) for rank in range(1, self.size)]

    def _wait_for_release(self) -> None:
        """Wait for a release from rank 0, skipping any that it sent before the latest agreement."""
        agreements = np.array(-1, np.int64)
        while agreements < self._agreements:
            self.wait(self._releases.Irecv(agreements, 0))

    # Ending.

    def abort(self, error: BaseException) -> NoReturn:
        """Report an error and end every rank. The others may be in a collective, so there is no way back."""
        report_failure(self.rank, self.size, error)
        try:
            time.sleep(_OUTPUT_GRACE_SECONDS)
        finally:  # Ctrl-C during the pause must not let the rank go on.
            if not self.mpi.Is_finalized():
                self.mpi.COMM_WORLD.Abort(1)
            os._exit(1)

    def _finish(self) -> None:
        """Join each comparison until every rank has finished, so that none waits for this one in vain."""
        if os.getpid() != self._process:  # A forked child inherits the exit hook, but is not a rank.
            return
        while not self.mpi.Is_finalized():
            if self._compare("has finished", b"") is None:
                # A last release makes the others receive all earlier ones, of which MPI would otherwise warn.
                self.run_on_first_rank_and_wait(lambda: None)
                self.mpi.Request.Waitall(self._release_requests)
                break
        if self._heartbeat:
            self._heartbeat.stop()


@cache
def job() -> Job:
    """Return this process's job. The first call starts MPI, and every rank must make it."""
    return Job()


def is_first_rank() -> bool:
    """Tell whether this process is rank 0, or has not joined a job. Asking does not start MPI."""
    has_joined = job.cache_info().currsize > 0
    return not has_joined or job().rank == 0
