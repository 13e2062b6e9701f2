"""Checks on a tensor's values, which fail the call that breaks them.

A check is a gather from a table of one element, so every device makes it as it does a bounds check, inside
the kernel that uses the value. The name of the table's axis carries the message.
"""

from __future__ import annotations

import re

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.dialects.tensor_axes.indexing import out_of_range
from ngraph.support.dtypes import I32, I64, kind_of

OUT_OF_RANGE = 2**62
_PREFIX = "check: "
_FAILURE = re.compile(out_of_range(f"{_PREFIX}(.*)", 1))


def whole_numbers(build: AxesBuilder, value: SSAValue) -> SSAValue:
    """Leaves are floats unless told otherwise, so indices often are. A fraction is out of range."""
    if kind_of(type_of(value).dtype) in "iu":
        return value
    whole = build.cast(value, I64)
    is_exact = build.apply("equal", build.cast(whole, type_of(value).dtype), value)
    return build.apply("where", is_exact, whole, OUT_OF_RANGE)


def asserted(build: AxesBuilder, x: SSAValue, is_wrong: SSAValue, message: str) -> SSAValue:
    """Give x, but fail any call that uses it, or its gradient, where `is_wrong` holds."""
    axis = _PREFIX + message
    table = build.full(1, TensorType.of({axis: 1}, type_of(x).dtype))
    one = build.gather(table, {axis: build.cast(is_wrong, I32)})
    return build.apply("mul", x, one)


def reworded(failure: str) -> str:
    """Put a failed check's own message in place of the gather's."""
    return _FAILURE.sub(r"\1", failure)
