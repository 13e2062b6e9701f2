"""Host memory for weights and variables."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ngraph.support.arrays import Array, DType
from ngraph.support.platform.memory_limit import require_memory
from ngraph.support.targets import CACHE_LINE


def aligned_empty(shape: Sequence[int], dtype: DType) -> Array:
    """Starting on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    require_memory(size)
    block = np.empty(size + CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def padding(size: int) -> int:
    """The bytes from the end of an array to the next cache line."""
    return -size % CACHE_LINE


def carve(sizes: Sequence[int], block: Array | None = None) -> list[Array]:
    """Arrays of bytes, each on a cache line, in one block. NumPy puts a large new one on huge pages."""
    *starts, total = accumulate((size + padding(size) for size in sizes), initial=0)
    block = aligned_empty([total], np.dtype(np.uint8)) if block is None else block
    return [block[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
