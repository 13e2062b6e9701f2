"""Runs the collectives of a running program, over MPI or NCCL.

A program does each collective in two steps. It posts its operands, which copies them to a staging buffer, and
later it collects the results. Each step calls `transfer` once for each tensor. Under MPI an all-reduce runs
in the background between the two steps, and the other collectives block.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

import numpy as np

from ngraph.dialects.ranks import Route, Transfer, shard_length
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.runtime.mpi.job import job
from ngraph.support.arrays import Array


class Memory(Protocol):
    """The address space that holds a program's tensors: the host's, or a GPU's by way of its driver."""

    def read(self, address: int, values: Array) -> None:
        """Fill the host array `values` with the bytes at an address."""

    def write(self, address: int, values: Array) -> None:
        """Copy the host array `values` to an address."""


class HostMemory:
    """The `Memory` of a program that runs on the CPU."""

    def read(self, address: int, values: Array) -> None:
        ctypes.memmove(values.ctypes.data, address, values.nbytes)

    def write(self, address: int, values: Array) -> None:
        ctypes.memmove(address, values.ctypes.data, values.nbytes)


class Link(Protocol):
    """A transport between ranks. It works on staging buffers, which are byte vectors that it allocates."""

    def buffer(self, size: int) -> Any:
        """Allocate a staging buffer of `size` bytes."""

    def load(self, buffer: Any, memory: Memory, address: int) -> None:
        """Fill a staging buffer from the tensor at an address."""

    def store(self, buffer: Any, memory: Memory, address: int) -> None:
        """Copy a staging buffer to the tensor at an address."""

    def start_sum(self, buffer: Any, dtype: str, ranks: tuple[int, ...]) -> Any:
        """Start an all-reduce that sums a buffer in place, and return a request to pass to `finish`."""

    def finish(self, request: Any) -> None:
        """Make sure that a request completes before its buffer is next read."""

    def gather(self, shard: Any, whole: Any, sizes: Sequence[int], ranks: tuple[int, ...]) -> None:
        """Fill `whole` with every rank's shard, in the order of `ranks`. `sizes` has their sizes in bytes."""

    def broadcast(self, buffer: Any, ranks: tuple[int, ...]) -> None:
        """Copy the buffer of `ranks[0]` into those of the other ranks."""

    def send(self, buffer: Any, rank: int) -> None: ...

    def receive(self, buffer: Any, rank: int) -> None: ...


class MpiLink:
    """The `Link` that uses MPI. It stages tensors in the host's memory, whatever device they are on."""

    def __init__(self) -> None:
        self._job = job()
        self._unfinished_sums: list[Any] = []

    def buffer(self, size: int) -> Array:
        return np.empty(size, np.uint8)

    def load(self, buffer: Array, memory: Memory, address: int) -> None:
        memory.read(address, buffer)

    def store(self, buffer: Array, memory: Memory, address: int) -> None:
        memory.write(address, buffer)

    def start_sum(self, buffer: Array, dtype: str, ranks: tuple[int, ...]) -> Any:
        request = self._job.group(ranks).Iallreduce(self._job.mpi.IN_PLACE, buffer.view(dtype))
        # Many MPI libraries make progress only inside MPI calls, so poll every sum that is under way.
        requests = [*self._unfinished_sums, request]
        self._unfinished_sums = [each for each in requests if not each.Test()]
        return request

    def finish(self, request: Any) -> None:
        self._job.wait(request)

    def gather(self, shard: Array, whole: Array, sizes: Sequence[int], ranks: tuple[int, ...]) -> None:
        self.finish(self._job.group(ranks).Iallgatherv(shard, [whole, sizes]))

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
    """The staging buffer of one collective in the program, which is kept from call to call.

    The tensors that are posted together lie in it one after another, and are collected in the same order.
    """

    buffer: Any
    offset: int = 0
    """The position in the buffer of the next tensor to be posted or collected."""
    requests: list[Any] = field(default_factory=list)
    """The all-reduces that have been started on the buffer, and not yet waited for."""


class Exchange:
    """Carries out a program's posts and collects over a `Link`."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._channels: dict[Route, _Channel] = {}

    def transfer(self, transfer: Transfer, memory: Memory, address: int, size: int, rows: int) -> None:
        """Post or collect the tensor of `size` bytes at an address. Its first axis has length `rows`."""
        if transfer.route not in self._channels:
            self._channels[transfer.route] = _Channel(self._link.buffer(0))
        channel = self._channels[transfer.route]
        if transfer.is_post:
            self._post(transfer, channel, memory, address, size)
        else:
            self._collect(transfer, channel, memory, address, size, rows)

    def _post(self, transfer: Transfer, channel: _Channel, memory: Memory, address: int, size: int) -> None:
        """Stage one tensor, and start its collective. `is_last` marks the last of those posted together."""
        link = self._link
        kind, ranks, _ = transfer.route
        staged = self._reserve(channel, size)
        link.load(staged, memory, address)
        if kind == "gather":
            # Only the collect knows the result's size, so it does the gather. The shard stays reserved.
            return
        if kind == "broadcast":
            link.broadcast(staged, ranks)
        elif kind == "send":
            link.send(staged, ranks[0])  # The route of a send lists only its other end.
        elif transfer.is_last:  # One all-reduce sums all the tensors that were posted together.
            bucket = channel.buffer[: channel.offset]
            channel.requests.append(link.start_sum(bucket, transfer.dtype, ranks))
        if transfer.is_last:
            channel.offset = 0

    def _collect(
        self, transfer: Transfer, channel: _Channel, memory: Memory, address: int, size: int, rows: int
    ) -> None:
        """Finish the collective of one tensor, and copy the result to its address."""
        link = self._link
        kind, ranks, _ = transfer.route
        while channel.requests:
            link.finish(channel.requests.pop())
        start = channel.offset
        staged = self._reserve(channel, size)
        # The root of a broadcast joins it when it posts, and the other ranks when they collect.
        # After an all-reduce, `staged` already holds the result.
        if kind == "broadcast":
            link.broadcast(staged, ranks)
        elif kind == "send":
            link.receive(staged, ranks[0])
        elif kind == "gather":
            posted_shard = channel.buffer[:start]
            link.gather(posted_shard, staged, _shard_sizes(size, rows, len(ranks)), ranks)
        link.store(staged, memory, address)
        if transfer.is_last:
            channel.offset = 0

    def _reserve(self, channel: _Channel, size: int) -> Any:
        """Return the next `size` bytes of a channel's buffer, which grows if it is too small."""
        start = channel.offset
        channel.offset = start + size
        if channel.offset > len(channel.buffer):
            grown = self._link.buffer(channel.offset)
            grown[:start] = channel.buffer[:start]
            channel.buffer = grown
        return channel.buffer[start : channel.offset]


def _shard_sizes(size: int, rows: int, rank_count: int) -> list[int]:
    """Return the bytes in each rank's shard of a tensor of `size` bytes that is sharded by rows."""
    shard_rows = [evaluate(shard_length(rows, rank_count, position), {}) for position in range(rank_count)]
    return [count * size // max(rows, 1) for count in shard_rows]


@cache
def _host_exchange() -> Exchange:
    return Exchange(MpiLink())


current_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)
"""The exchange that the call under way uses, or None for MPI through the host's memory."""


def transfer(step: Transfer, address: int, size: int, rows: int, memory: Memory | None = None) -> None:
    """Post or collect one tensor for a running program. It is in the host's memory unless `memory` is given.

    `size` is its size in bytes, and `rows` the length of its first axis.
    """
    current = current_exchange.get() or _host_exchange()
    current.transfer(step, memory or HostMemory(), address, size, rows)


def communicate(route: Route, posted: Sequence[Array], collected: Sequence[Array]) -> None:
    """Run one whole collective on contiguous host arrays: post some, and then fill the others."""
    _transfer_arrays(route, posted, is_post=True)
    _transfer_arrays(route, collected, is_post=False)


def _transfer_arrays(route: Route, arrays: Sequence[Array], is_post: bool) -> None:
    for position, array in enumerate(arrays):
        is_last = position == len(arrays) - 1
        rows = array.shape[0] if array.ndim else 1
        transfer(Transfer(route, is_post, is_last, array.dtype.name), array.ctypes.data, array.nbytes, rows)
