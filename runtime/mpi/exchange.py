"""Carrying out the transfers that a running program asks for."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

import numpy as np

from ngraph.dialects.ranks import Route, Transfer, share
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.runtime.mpi.job import job
from ngraph.support.arrays import Array


class Memory(Protocol):
    """Where a program's tensors are. A GPU's driver is one."""

    def read(self, address: int, values: Array) -> None: ...

    def write(self, address: int, values: Array) -> None: ...


class HostMemory:
    def read(self, address: int, values: Array) -> None:
        ctypes.memmove(values.ctypes.data, address, values.nbytes)

    def write(self, address: int, values: Array) -> None:
        ctypes.memmove(address, values.ctypes.data, values.nbytes)


class Link(Protocol):
    """A way between ranks. Its buffers are vectors of bytes."""

    def buffer(self, size: int) -> Any: ...

    def load(self, buffer: Any, memory: Memory, address: int) -> None: ...

    def store(self, buffer: Any, memory: Memory, address: int) -> None: ...

    def start_sum(self, buffer: Any, dtype: str, ranks: tuple[int, ...]) -> Any:
        """In place. `finish` takes what it gives."""

    def finish(self, started: Any) -> None: ...

    def gather(self, own: Any, whole: Any, sizes: Sequence[int], ranks: tuple[int, ...]) -> None: ...

    def broadcast(self, buffer: Any, ranks: tuple[int, ...]) -> None: ...

    def send(self, buffer: Any, rank: int) -> None: ...

    def receive(self, buffer: Any, rank: int) -> None: ...


class MpiLink:
    """Through the host's memory, whatever the device."""

    def __init__(self) -> None:
        self._job, self._started = job(), list[Any]()

    def buffer(self, size: int) -> Array:
        return np.empty(size, np.uint8)

    def load(self, buffer: Array, memory: Memory, address: int) -> None:
        memory.read(address, buffer)

    def store(self, buffer: Array, memory: Memory, address: int) -> None:
        memory.write(address, buffer)

    def start_sum(self, buffer: Array, dtype: str, ranks: tuple[int, ...]) -> Any:
        request = self._job.group(ranks).Iallreduce(self._job.mpi.IN_PLACE, buffer.view(dtype))
        # Many an MPI moves only while it is being asked.
        self._started = [each for each in (*self._started, request) if not each.Test()]
        return request

    def finish(self, started: Any) -> None:
        self._job.wait(started)

    def gather(self, own: Array, whole: Array, sizes: Sequence[int], ranks: tuple[int, ...]) -> None:
        self.finish(self._job.group(ranks).Iallgatherv(own, [whole, sizes]))

    def broadcast(self, buffer: Array, ranks: tuple[int, ...]) -> None:
        self.finish(self._job.group(ranks).Ibcast(buffer))

    def send(self, buffer: Array, rank: int) -> None:
        self._job.check((rank,))
        self.finish(self._job.world.Isend(buffer, rank))

    def receive(self, buffer: Array, rank: int) -> None:
        self._job.check((rank,))
        self.finish(self._job.world.Irecv(buffer, rank))


@dataclass
class _Channel:
    """A buffer that is kept from call to call, and filled and then emptied in order."""

    buffer: Any
    used: int = 0
    started: list[Any] = field(default_factory=list)


class Exchange:
    def __init__(self, link: Link) -> None:
        self._link, self._channels = link, dict[Route, _Channel]()

    def transfer(self, transfer: Transfer, memory: Memory, address: int, size: int, rows: int) -> None:
        """Of a tensor of `size` bytes, whose first axis has `rows` positions."""
        link, (kind, ranks, _) = self._link, transfer.route
        if (channel := self._channels.get(transfer.route)) is None:
            channel = self._channels[transfer.route] = _Channel(link.buffer(0))
        if transfer.is_post:
            link.load(piece := self._next(channel, size), memory, address)
            if kind == "broadcast":
                link.broadcast(piece, ranks)
            elif kind == "send":
                link.send(piece, ranks[0])
            elif kind == "gather":  # It goes when the whole's size is known, and the whole lies behind it.
                return
            elif transfer.is_last:
                channel.started.append(link.start_sum(channel.buffer[: channel.used], transfer.dtype, ranks))
        else:
            while channel.started:
                link.finish(channel.started.pop())
            before, piece = channel.used, self._next(channel, size)
            if kind == "broadcast":
                link.broadcast(piece, ranks)
            elif kind == "send":
                link.receive(piece, ranks[0])
            elif kind == "gather":
                shares = (evaluate(share(rows, len(ranks), i), {}) for i in range(len(ranks)))
                link.gather(channel.buffer[:before], piece, [n * size // max(rows, 1) for n in shares], ranks)
            link.store(piece, memory, address)
        if transfer.is_last:
            channel.used = 0

    def _next(self, channel: _Channel, size: int) -> Any:
        start, channel.used = channel.used, channel.used + size
        if channel.used > len(channel.buffer):
            old, channel.buffer = channel.buffer, self._link.buffer(channel.used)
            channel.buffer[:start] = old[:start]
        return channel.buffer[start : channel.used]


@cache
def through_host() -> Exchange:
    return Exchange(MpiLink())


chosen: ContextVar[Exchange | None] = ContextVar("exchange", default=None)
"""For the call under way, if it is not `through_host`."""


def transfer(asked: Transfer, address: int, size: int, rows: int, memory: Memory | None = None) -> None:
    (chosen.get() or through_host()).transfer(asked, memory or HostMemory(), address, size, rows)


def communicate(route: Route, posted: Sequence[Array], collected: Sequence[Array]) -> None:
    """One whole collective, on dense arrays of the host."""
    for is_post, arrays in ((True, posted), (False, collected)):
        for count, x in enumerate(arrays, 1):
            asked = Transfer(route, is_post, count == len(arrays), x.dtype.name)
            transfer(asked, x.ctypes.data, x.nbytes, x.shape[0] if x.ndim else 1)
