"""Run-time assertions on a tensor's values, which fail the call that breaks them.

An assertion is a gather from a table of one element, at index 0 where the value is right and at index 1
where it is wrong. So every device makes it as it does a bounds check, inside the kernel that uses the value.
The name of the table's axis carries the message.
"""

from __future__ import annotations

import re

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.dialects.tensor_axes.indexing import out_of_range
from ngraph.support.dtypes import I32, I64, kind_of

OUT_OF_RANGE = 2**62
"""An index that fails the bounds check of any gather."""

_PREFIX = "check: "
# `out_of_range` words a failed bounds check, given the axis's name and its length.
_FAILURE = re.compile(out_of_range(f"{_PREFIX}(.*)", 1))


def as_indices(build: AxesBuilder, value: SSAValue) -> SSAValue:
    """Convert a value to integer indices. One that is not a whole number becomes `OUT_OF_RANGE`.

    Placeholders are float32 by default, so indices often arrive as floats.
    """
    x = build.expr(value)
    if kind_of(x.dtype) in "iu":
        return value
    truncated = x.cast(I64)
    return where(truncated.cast(x.dtype) == x, truncated, OUT_OF_RANGE).value


def with_assertion(build: AxesBuilder, x: SSAValue, is_wrong: SSAValue, message: str) -> SSAValue:
    """Return a copy of x that fails any call that uses it, or its gradient, where `is_wrong` holds."""
    axis = _PREFIX + message
    table = build.full(1, TensorType.of({axis: 1}, type_of(x).dtype))
    one = build.gather(table, {axis: build.cast(is_wrong, I32)})
    return build.apply("mul", x, one)


def restore_assertion_message(failure: str) -> str:
    """Replace the bounds check's wording with the assertion's own. Any other failure is left as it is."""
    return _FAILURE.sub(r"\1", failure)
