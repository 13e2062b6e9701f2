"""Ends an MPI job in which one rank has exited while the others wait for MPI to start.

MPI starts only when every rank has asked, and MPICH's launcher lets a rank exit before that without ending
the job. A waiting rank can do nothing about it, since mpi4py holds the GIL meanwhile. So the rank runs this
file as a script beside itself, which looks in /proc for missing ranks:

    python start_watcher.py PID RANK SIZE WARNING_SECONDS

The script ends when its standard input is closed. It imports nothing of ngraph's, so that it starts at once.

Its messages speak of making a "hetr factory", which is the step by which a user's script joins the job.
"""

import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

POLL_SECONDS = 0.5
SETTLING_SECONDS = 2.0
"""The time for which the same ranks must be missing, since the launcher may still be starting them."""
PROXY = "hydra_pmi_proxy"
"""The process of MPICH's launcher whose children are one host's ranks."""


@contextmanager
def watching_mpi_start(rank: int, size: int, warning_seconds: float) -> Iterator[None]:
    """Run the watcher beside this rank during the block. It warns once if the block lasts too long."""
    # A job of one rank has no other rank to wait for.
    if size == 1:
        yield
        return
    # The watcher may kill this process, which would lose buffered output. There may be no stdout at all.
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    arguments = map(str, (os.getpid(), rank, size, warning_seconds))
    command = [sys.executable, "-I", "-S", __file__, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE):  # Leaving the block closes the pipe.
        yield


def _watch(pid: int, rank: int, size: int, warning_seconds: float) -> None:
    """Poll until standard input closes, and kill the rank `pid` if another rank stays missing."""
    warn_at = time.monotonic() + warning_seconds
    survivors = None
    changed_at = time.monotonic()
    while not _wait_for_input_to_close(POLL_SECONDS):
        latest = _surviving_ranks(pid)
        if latest != survivors:
            survivors = latest
            changed_at = time.monotonic()
        elif survivors and time.monotonic() - changed_at >= SETTLING_SECONDS:
            missing = _describe_missing_rank(survivors, size)
            _report(f"{missing} exited before making its hetr factory, so the job ends")
            os.kill(pid, signal.SIGKILL)  # The launcher ends the job when a signal kills a rank.
            return
        if time.monotonic() > warn_at:
            _report(
                f"rank {rank} of {size} has waited {warning_seconds:g} s for the others to make their hetr "
                "factories. If one has exited, the job will never start"
            )
            warn_at = math.inf


def _wait_for_input_to_close(seconds: float) -> bool:
    """Tell whether standard input closes within some time. Nothing is ever written to it."""
    readable, _, _ = select.select([sys.stdin], [], [], seconds)
    return bool(readable)


class _Process(NamedTuple):
    """A process's command name and its parent's id."""

    name: str
    parent: int


def _living_processes() -> dict[int, _Process]:
    """Return the living processes by id, or none where there is no /proc."""
    processes = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # The process has just ended.
            # The line reads "PID (NAME) STATE PARENT ...", and the name may hold brackets itself.
            line = os.fsdecode((folder / "stat").read_bytes())
            head, _, tail = line.rpartition(")")
            _, _, name = head.partition("(")
            state, parent, *_ = tail.split()
            is_zombie = state == "Z"
            if not is_zombie:
                processes[int(folder.name)] = _Process(name, int(parent))
    return processes


def _surviving_ranks(pid: int) -> set[int] | None:
    """Return the process ids of this host's ranks, or None if none is known to be missing."""
    processes = _living_processes()
    proxy = pid
    while proxy in processes and processes[proxy].name != PROXY:
        proxy = processes[proxy].parent
    if proxy not in processes:  # The launcher is not MPICH's.
        return None
    ranks = {child for child, process in processes.items() if process.parent == proxy}
    return ranks if len(ranks) < _ranks_on_this_host() else None


def _ranks_on_this_host() -> int:
    """Return how many ranks the launcher was to start on this host."""
    return int(os.environ.get("MPI_LOCALNRANKS", 0))


def _describe_missing_rank(survivors: set[int], size: int) -> str:
    """Name a missing rank by its number if the whole job is on this host, and otherwise by the host."""
    unseen = set(range(size))
    for pid in survivors:
        with suppress(OSError):
            for variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                if variable.startswith(b"PMI_RANK="):
                    unseen.discard(int(variable.removeprefix(b"PMI_RANK=")))
    # Other hosts' ranks are unseen too, so the counts agree only if every unseen rank is really missing.
    if len(unseen) == _ranks_on_this_host() - len(survivors):
        return f"rank {min(unseen)} of {size}"
    return f"a rank on {os.uname().nodename}"


def _report(message: str) -> None:
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"ngraph: {message}\n".encode())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The rank reports Ctrl-C, so this script ends silently.
    _watch(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
