"""Holding an operand to what its op needs."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import shape_of, shown
from ngraph.support.dtypes import I64
from ngraph.support.lengths import Length


def shaped(
    build: PositionalBuilder, x: SSAValue, what: str, wanted: Sequence[tuple[str, Length]]
) -> SSAValue:
    """x with these names and lengths. `what` is how a message calls it."""
    shape = [length for _, length in wanted]
    complaint = f"{what} must have the shape {shown(shape)}, not {shown(shape_of(x))}"
    return build.call(build.fit(x, shape, complaint), [name for name, _ in wanted])


def sequence_lengths(build: PositionalBuilder, x: SSAValue, batch: Axis, longest: Length) -> SSAValue:
    """One i64 for each item of a batch."""
    f, counts = build.apply, build.named.cast(shaped(build, x, "the sequences' lengths", [batch]), I64)
    fits = f("and", f("greater_equal", counts, 0), f("less_equal", counts, build.known.tensor(longest)))
    build.known.check(fits, f"the sequences' lengths must be from 0 to {longest}")
    return counts
