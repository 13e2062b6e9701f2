"""Building axes-level IR from formats that know axes by position, as NumPy does. Every importer uses it.

Every value keeps its axes in positional order. Names are minted as needed, and renames, which cost
nothing, line them up for each op.
"""

from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import (
    Integer,
    Invalid,
    Undecided,
    dtype_of,
    fixed,
    fresh_axes,
    fresh_names,
    names_of,
    position,
    shape_of,
    shown,
)

__all__ = [
    "Integer",
    "Invalid",
    "PositionalBuilder",
    "Undecided",
    "dtype_of",
    "fixed",
    "fresh_axes",
    "fresh_names",
    "names_of",
    "position",
    "shape_of",
    "shown",
]
