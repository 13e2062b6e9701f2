"""What an MPI launcher such as mpiexec has told this process, and how to make the launcher end the job.

Nothing here starts MPI, so `import ngraph` can use it. "hetr" is the transformer that runs a graph across
MPI ranks, and a rank joins the others when it makes its first factory of those.
"""

import atexit
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, NoReturn

_RANK_VARIABLES = (("PMI_RANK", "PMI_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))
"""The environment variables in which MPICH's launcher, and Open MPI's, give the rank and the job's size."""
_EXIT_NOTICE = "ngraph-exited-rank"
"""The name under which a rank that exits publishes its number."""

EndJob = Callable[[BaseException], NoReturn]
"""A function that reports an error and ends every rank."""

_job_enders: list[tuple[int, EndJob]] = []
"""Each function that `end_job_at_error` was given, after the id of the process that gave it.

Every call stacks another hook, and each hook calls the last of these, so that the latest call wins.
"""


def launched_rank_and_size() -> tuple[int, int]:
    """Return this process's rank and the number of ranks. Without a launcher they are 0 and 1."""
    for rank_variable, size_variable in _RANK_VARIABLES:
        with suppress(KeyError, ValueError):
            return int(os.environ[rank_variable]), int(os.environ[size_variable])
    return 0, 1


def report_failure(rank: int, size: int, error: BaseException) -> None:
    """Print which rank failed, and why."""
    with suppress(OSError, ValueError):  # A stream may be closed, and the job must end all the same.
        sys.stdout.flush()
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        print(f"ngraph: rank {rank} of {size} failed, so the job ends: {cause}", file=sys.stderr, flush=True)


def end_job_by_signal(error: BaseException) -> NoReturn:
    """Report an error and kill this rank, which makes the launcher kill the others.

    Until MPI has started only a signal does that. After a plain exit the others would wait for ever.
    """
    rank, size = launched_rank_and_size()
    report_failure(rank, size, error)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
    os._exit(1)  # This is reached only if the signal did not kill the process, as when it is blocked.


def end_job_at_error(end_job: EndJob = end_job_by_signal) -> None:
    """Make an uncaught exception call `end_job`, after its traceback. A later call replaces the function."""
    print_traceback = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        print_traceback(kind, error, traceback)
        process, latest_end_job = _job_enders[-1]
        if os.getpid() == process:  # A forked child inherits the hook, but is not a rank.
            latest_end_job(error)

    sys.excepthook = hook
    _job_enders.append((os.getpid(), end_job))


def announce_exit() -> None:
    """Have this rank tell the launcher when it exits, if it has started MPI.

    It then lives on in MPI_Finalize, so a rank that makes its first hetr factory could not otherwise tell it
    from a slow one. A published name, unlike a message, cannot disturb a script that never uses hetr.
    """
    process = os.getpid()

    def announce() -> None:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and os.getpid() == process and mpi.Is_initialized() and not mpi.Is_finalized():
            with suppress(mpi.Exception):  # Another rank has published the name already.
                mpi.Publish_name(_EXIT_NOTICE, str(mpi.COMM_WORLD.rank))

    if _has_name_service():
        atexit.register(announce)


def exited_rank(mpi: Any) -> int | None:
    """Return the first rank that has announced its exit, or None if none has. `mpi` is `mpi4py.MPI`."""
    if _has_name_service():
        with suppress(mpi.Exception):
            return int(mpi.Lookup_name(_EXIT_NOTICE))
    return None


def _has_name_service() -> bool:
    """Tell whether the launcher is MPICH's, which keeps published names itself and never blocks a lookup."""
    return "MPI_LOCALNRANKS" in os.environ
