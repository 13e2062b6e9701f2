"""What a launcher such as mpiexec has told this process, and how to make it end the job."""

import atexit
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, NoReturn

_VARIABLES = (("PMI_RANK", "PMI_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))
_EXIT_NOTICE = "ngraph-exited-rank"


def launched() -> tuple[int, int]:
    """This process's rank, and the number of them."""
    for names in _VARIABLES:
        with suppress(KeyError, ValueError):
            return int(os.environ[names[0]]), int(os.environ[names[1]])
    return 0, 1


def say_failed(rank: int, size: int, error: BaseException) -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        print(f"ngraph: rank {rank} of {size} failed, so the job ends: {cause}", file=sys.stderr, flush=True)


def die(error: BaseException) -> NoReturn:
    """Until MPI has started only a signal ends the job. After a plain exit the others would wait for ever."""
    say_failed(*launched(), error)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
    os._exit(1)


_endings: list[tuple[int, Callable[[BaseException], NoReturn]]] = []


def end_job_at_error(ending: Callable[[BaseException], NoReturn] = die) -> None:
    """After an exception that nothing catches has been reported. The latest ending counts."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report(kind, error, traceback)
        process, end = _endings[-1]
        if os.getpid() == process:
            end(error)

    sys.excepthook = hook
    _endings.append((os.getpid(), ending))


def announce_exit() -> None:
    """Have this rank tell the launcher when it exits, if it has started MPI.

    It then lives on in MPI_Finalize, so a rank that makes its first hetr factory could not otherwise tell it
    from a slow one. A published name, unlike a message, cannot disturb a script that never uses hetr.
    """
    process = os.getpid()

    def announce() -> None:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and os.getpid() == process and mpi.Is_initialized() and not mpi.Is_finalized():
            with suppress(mpi.Exception):  # Another rank has exited already.
                mpi.Publish_name(_EXIT_NOTICE, str(mpi.COMM_WORLD.rank))

    if _has_name_service():
        atexit.register(announce)


def exited_rank(mpi: Any) -> int | None:
    """The first rank that has announced its exit, if any has."""
    if _has_name_service():
        with suppress(mpi.Exception):
            return int(mpi.Lookup_name(_EXIT_NOTICE))
    return None


def _has_name_service() -> bool:
    """Whether the launcher is MPICH's, which keeps published names itself and never blocks a lookup."""
    return "MPI_LOCALNRANKS" in os.environ
