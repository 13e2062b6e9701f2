"""Host memory for weights and variables, aligned to cache lines."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ngraph.support.arrays import Array, DType
from ngraph.support.platform.memory_limit import require_memory
from ngraph.support.targets import CACHE_LINE


def aligned_empty(shape: Sequence[int], dtype: DType) -> Array:
    """Return an uninitialised array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    require_memory(size)
    block = np.empty(size + CACHE_LINE, np.uint8)
    start = padding(block.ctypes.data)
    return block[start : start + size].view(dtype).reshape(shape)


def padding(size: int) -> int:
    """Return the bytes to add to a size, or to an address, to reach a multiple of the cache line."""
    return -size % CACHE_LINE


def suballocate(sizes: Sequence[int], block: Array | None = None) -> list[Array]:
    """Cut `block`, or a new one, into byte arrays of these sizes that each start on a cache line.

    One block is better than many arrays because NumPy puts a large allocation on huge pages.
    """
    *starts, total = accumulate((size + padding(size) for size in sizes), initial=0)
    if block is None:
        block = aligned_empty([total], np.dtype(np.uint8))
    return [block[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def bytes_of(array: Array) -> memoryview:
    """Return an array's bytes in row-major order, without a copy if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
