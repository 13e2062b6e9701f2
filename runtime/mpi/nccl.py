"""The link between ranks that each have a GPU of their own. Its work takes its turn on cupy's stream."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ngraph.runtime.mpi.exchange import Memory
from ngraph.runtime.mpi.job import job


def own_gpu() -> str | None:
    """What tells the current GPU from any other, if NCCL is there to use it."""
    import cupy
    from cupy.cuda import nccl

    return f"{job().mpi.Get_processor_name()} {cupy.cuda.Device().pci_bus_id}" if nccl.available else None


class NcclLink:
    def __init__(self) -> None:
        import cupy
        from cupy.cuda import nccl

        self._cupy, self._nccl, self._groups = cupy, nccl, dict[tuple[int, ...], Any]()
        self._world = self._group(tuple(range(job().size)))

    def _group(self, ranks: tuple[int, ...]) -> Any:
        if ranks not in self._groups:
            group = job().group(ranks)
            name = group.bcast(None if group.rank else self._nccl.get_unique_id())
            self._groups[ranks] = self._nccl.NcclCommunicator(group.size, name, group.rank)
        return self._groups[ranks]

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
        at, count = buffer.data.ptr, buffer.size // np.dtype(dtype).itemsize
        kind = getattr(self._nccl, f"NCCL_{dtype.upper()}")
        self._group(ranks).allReduce(at, at, count, kind, self._nccl.NCCL_SUM, self._stream)

    def finish(self, started: None) -> None:
        """What uses the sum comes later on the same stream."""

    def gather(self, own: Any, whole: Any, sizes: Sequence[int], ranks: tuple[int, ...]) -> None:
        """NCCL's own takes only equal shares."""
        group, starts = self._group(ranks), accumulate(sizes, initial=whole.data.ptr)
        self._nccl.groupStart()
        for root, (start, size) in enumerate(zip(starts, sizes, strict=False)):
            group.broadcast(own.data.ptr, start, size, self._nccl.NCCL_UINT8, root, self._stream)
        self._nccl.groupEnd()

    def broadcast(self, buffer: Any, ranks: tuple[int, ...]) -> None:
        at = buffer.data.ptr
        self._group(ranks).broadcast(at, at, buffer.size, self._nccl.NCCL_UINT8, 0, self._stream)

    def send(self, buffer: Any, rank: int) -> None:
        self._world.send(buffer.data.ptr, buffer.size, self._nccl.NCCL_UINT8, rank, self._stream)

    def receive(self, buffer: Any, rank: int) -> None:
        self._world.recv(buffer.data.ptr, buffer.size, self._nccl.NCCL_UINT8, rank, self._stream)
