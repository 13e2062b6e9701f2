"""Host memory for weights and variables."""

import math
from collections.abc import Sequence

import numpy as np

from ngraph.support.dtypes import Array, DType
from ngraph.support.targets import CACHE_LINE


def aligned_empty(shape: Sequence[int], dtype: DType) -> Array:
    """Starting on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    block = np.empty(size + CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)
