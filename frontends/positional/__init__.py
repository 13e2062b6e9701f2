"""Building axes-level IR from formats that identify axes by position, as NumPy does. Every importer uses it.

The axes dialect matches axes by name. Here every value keeps its axes in positional order under arbitrary
names, and renames, which cost nothing, line the operands up for each op.

A `PositionalBuilder`, always called `build`, has the basic ops. `build.named` is the `AxesBuilder` beneath
it, and `build.evaluator` is the partial evaluator that turns shape arithmetic into symbolic lengths. The
other modules hold larger operators. Elementwise formulas take and return an `Expr`.
"""

from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import (
    Integer,
    Invalid,
    NeedsSpecialization,
    as_static,
    dtype_of,
    format_shape,
    fresh_axes,
    fresh_names,
    names_of,
    normalize_axis,
    shape_of,
)

__all__ = [
    "Integer",
    "Invalid",
    "NeedsSpecialization",
    "PositionalBuilder",
    "as_static",
    "dtype_of",
    "format_shape",
    "fresh_axes",
    "fresh_names",
    "names_of",
    "normalize_axis",
    "shape_of",
]
