"""What the quantization passes look for: products of codes, and scales that are safe to rearrange."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import type_of
from ngraph.support.dtypes import BYTES, F32, Array
from ngraph.transforms.axes.analysis.constants import Constants
from ngraph.transforms.axes.analysis.products import Product

SCALE_RANGE = 2.0**-60, 2.0**60
"""The scales with which no code's number, and no quotient of two scales, overflows or underflows."""


def dequantized_bytes(op: Product) -> Sequence[axes.DequantizeOp] | None:
    """Return the ops that make a product's two operands from codes of 8 bits, or None if others do."""
    sources = [x.owner for x in op.operands if isinstance(x.owner, axes.DequantizeOp)]
    are_bytes = all(type_of(source.x).dtype in BYTES for source in sources)
    return sources if len(sources) == 2 and are_bytes else None


def _in_scale_range(values: Array) -> bool:
    lowest, highest = SCALE_RANGE
    return bool(np.all((values > lowest) & (values < highest)))


def is_ordinary_scale(scale: SSAValue, constants: Constants) -> bool:
    """Tell whether a scale is a constant that is positive, and far from f32's limits."""
    return scale in constants and type_of(scale).dtype == F32 and constants.satisfies(scale, _in_scale_range)


def is_ordinary_factor(factor: SSAValue, constants: Constants) -> bool:
    """Tell whether a factor is a constant whose elements are zeros, or are far from f32's limits."""
    return factor in constants and constants.satisfies(factor, lambda x: _in_scale_range(abs(x[x != 0])))
