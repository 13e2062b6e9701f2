"""A script that ends a rank which waits for MPI to start, once another rank has exited.

MPI starts only when every rank has asked, and MPICH's launcher lets a rank exit before that without ending
the job. The waiting rank can do nothing, since MPI holds Python's lock, so it runs this beside itself:

    python start_watcher.py PID RANK SIZE PATIENCE

It ends when its standard input is closed. It imports nothing of ngraph's, so that it starts at once.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

POLL_SECONDS = 0.5
SETTLING_SECONDS = 2.0
"""The same ranks must be missing for this long, or the launcher may still be starting them."""
PROXY = "hydra_pmi_proxy"
"""The process of MPICH's launcher whose children are one host's ranks."""


class Process(NamedTuple):
    name: str
    parent: int


def _processes() -> dict[int, Process]:
    """The living processes, by id. It is empty where there is no /proc."""
    processes = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # It has just gone.
            head, _, tail = os.fsdecode((path / "stat").read_bytes()).rpartition(")")
            state, parent, *_ = tail.split()
            if state != "Z":
                processes[int(path.name)] = Process(head.partition("(")[2], int(parent))
    return processes


def _survivors(pid: int) -> set[int] | None:
    """The ids of the ranks on this host, if there are fewer than the launcher was to start."""
    processes = _processes()
    proxy = pid
    while proxy in processes and processes[proxy].name != PROXY:
        proxy = processes[proxy].parent
    if proxy not in processes:
        return None
    children = {child for child, process in processes.items() if process.parent == proxy}
    return children if len(children) < int(os.environ.get("MPI_LOCALNRANKS", 0)) else None


def _name_missing_rank(survivors: set[int], size: int) -> str:
    """A missing rank's number is known only where the whole job is on this host."""
    missing = set(range(size))
    for pid in survivors:
        with suppress(OSError):
            for variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                if variable.startswith(b"PMI_RANK="):
                    missing.discard(int(variable.removeprefix(b"PMI_RANK=")))
    if len(missing) == int(os.environ["MPI_LOCALNRANKS"]) - len(survivors):
        return f"rank {min(missing)} of {size}"
    return f"a rank on {os.uname().nodename}"


def watch(pid: int, rank: int, size: int, patience: float) -> None:
    deadline = time.monotonic() + patience
    survivors = None
    changed_at = time.monotonic()
    while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
        if (latest := _survivors(pid)) != survivors:
            survivors = latest
            changed_at = time.monotonic()
        elif survivors and time.monotonic() - changed_at >= SETTLING_SECONDS:
            missing = _name_missing_rank(survivors, size)
            _say(f"{missing} exited before making its hetr factory, so the job ends")
            os.kill(pid, signal.SIGKILL)  # The launcher ends the job when a signal kills a rank.
            return
        if time.monotonic() > deadline:
            _say(
                f"rank {rank} of {size} has waited {patience:g} s for the others to make their hetr "
                "factories. If one has exited, the job will never start"
            )
            deadline = float("inf")


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"ngraph: {message}\n".encode())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the rank's to report.
    watch(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
