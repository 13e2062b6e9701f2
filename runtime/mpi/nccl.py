"""The NCCL transport, for ranks that each have a GPU of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ngraph.runtime.mpi.exchange import Memory
from ngraph.runtime.mpi.job import job


def gpu_identity() -> str | None:
    """Return a name for the current GPU that is unique across machines, or None if NCCL is not installed."""
    import cupy
    from cupy.cuda import nccl

    if not nccl.available:
        return None
    return f"{job().mpi.Get_processor_name()} {cupy.cuda.Device().pci_bus_id}"


class NcclLink:
    """The `Link` that uses NCCL, with staging buffers on the GPU.

    Its work is queued on cupy's current stream, in order with the kernels, so the host never waits for it.
    """

    def __init__(self) -> None:
        import cupy
        from cupy.cuda import nccl

        self._cupy = cupy
        self._nccl = nccl
        self._communicators: dict[tuple[int, ...], Any] = {}
        self._world = self._communicator(tuple(range(job().size)))

    def _communicator(self, ranks: tuple[int, ...]) -> Any:
        """Return the NCCL communicator of some ranks. The first call is a collective among them."""
        if ranks not in self._communicators:
            group = job().group(ranks)
            unique_id = self._nccl.get_unique_id() if group.rank == 0 else None
            unique_id = group.bcast(unique_id)
            self._communicators[ranks] = self._nccl.NcclCommunicator(group.size, unique_id, group.rank)
        return self._communicators[ranks]

    @property
    def _stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream().ptr)

    def _copy(self, destination: int, source: int, size: int) -> None:
        runtime = self._cupy.cuda.runtime
        if size:
            runtime.memcpyAsync(destination, source, size, runtime.memcpyDeviceToDevice, self._stream)

    def buffer(self, size: int) -> Any:
        return self._cupy.empty(size, np.uint8)

    def load(self, buffer: Any, memory: Memory, address: int) -> None:
        self._copy(buffer.data.ptr, address, buffer.size)

    def store(self, buffer: Any, memory: Memory, address: int) -> None:
        self._copy(address, buffer.data.ptr, buffer.size)

    def start_sum(self, buffer: Any, dtype: str, ranks: tuple[int, ...]) -> None:
        address = buffer.data.ptr
        count = buffer.size // np.dtype(dtype).itemsize
        nccl_dtype = getattr(self._nccl, f"NCCL_{dtype.upper()}")
        communicator = self._communicator(ranks)
        communicator.allReduce(address, address, count, nccl_dtype, self._nccl.NCCL_SUM, self._stream)

    def finish(self, request: None) -> None:
        """Do nothing, since whatever uses the sum comes later on the same stream."""

    def gather(self, shard: Any, whole: Any, sizes: Sequence[int], ranks: tuple[int, ...]) -> None:
        """Gather with one broadcast from each rank, since NCCL's all-gather takes only equal shards."""
        communicator = self._communicator(ranks)
        destination = whole.data.ptr
        self._nccl.groupStart()
        for root, size in enumerate(sizes):
            communicator.broadcast(
                shard.data.ptr, destination, size, self._nccl.NCCL_UINT8, root, self._stream
            )
            destination += size
        self._nccl.groupEnd()

    def broadcast(self, buffer: Any, ranks: tuple[int, ...]) -> None:
        address = buffer.data.ptr
        root = 0  # A communicator numbers its members in the order of `ranks`.
        communicator = self._communicator(ranks)
        communicator.broadcast(address, address, buffer.size, self._nccl.NCCL_UINT8, root, self._stream)

    def send(self, buffer: Any, rank: int) -> None:
        self._world.send(buffer.data.ptr, buffer.size, self._nccl.NCCL_UINT8, rank, self._stream)

    def receive(self, buffer: Any, rank: int) -> None:
        self._world.recv(buffer.data.ptr, buffer.size, self._nccl.NCCL_UINT8, rank, self._stream)
