"""Heartbeats between a job's hosts, which tell a lost host from a slow one.

MPI waits for ever on a link that has been cut. A time limit on collectives would also end a job whose peer is
only compiling or loading data. So one rank on each host has a thread that beats whatever the script is doing.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ngraph.support.errors import NGraphError

BEAT_SECONDS = 1.0
"""The time between two heartbeats."""
_POLL_SECONDS = 0.1


class Heartbeat:
    """A thread that exchanges heartbeats with the other hosts, and calls `abort` if one falls silent.

    `hosts` is a communicator with one rank of each host, and all of those must make a `Heartbeat`.
    """

    def __init__(self, mpi: Any, hosts: Any, timeout: int, abort: Callable[[Exception], NoReturn]) -> None:
        self._mpi = mpi
        self._hosts = hosts
        self._names: list[str] = hosts.allgather(mpi.Get_processor_name())
        self._timeout = timeout
        self._abort = abort
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ngraph-heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Wait until every host has asked to stop, so that no heartbeat is under way when MPI ends."""
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._beat():
                self._stopping.wait(BEAT_SECONDS)
        except (NGraphError, self._mpi.Exception) as error:
            self._abort(error)

    def _beat(self) -> bool:
        """Exchange one heartbeat with every host, and tell whether all of them are stopping."""
        hosts = range(self._hosts.size)
        mine = np.array(self._stopping.is_set())
        theirs = np.zeros((len(hosts), 1), bool)
        receives = [self._hosts.Irecv(theirs[host], host) for host in hosts]
        sends = [self._hosts.Isend(mine, host) for host in hosts]
        # Polls are counted instead of reading a clock, so that a job survives being suspended as a whole.
        for _ in range(round((BEAT_SECONDS + self._timeout) / _POLL_SECONDS)):
            silent = [host for host in hosts if not (receives[host].Test() and sends[host].Test())]
            if not silent:
                return bool(theirs.all())
            time.sleep(_POLL_SECONDS)
        raise NGraphError(
            f"host '{self._names[silent[0]]}' has not answered for {self._timeout} s, so it is down or the "
            "network link to it is cut. NGRAPH_HOST_TIMEOUT sets how many seconds to wait"
        )
