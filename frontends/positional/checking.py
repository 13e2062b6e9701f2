"""Holding an operand to what its op needs."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Invalid, shape_of, shown
from ngraph.support.dtypes import I64


def shaped(
    build: PositionalBuilder, x: SSAValue, what: str, wanted: Sequence[tuple[str, Length]]
) -> SSAValue:
    """x with these names and lengths. `what` is how a message calls it."""
    shape = [length for _, length in wanted]
    message = f"{what} must have the shape {shown(shape)}, not {shown(shape_of(x))}"
    return build.rename(build.fit(x, shape, message), [name for name, _ in wanted])


def one_number(build: PositionalBuilder, x: SSAValue, what: str) -> SSAValue:
    """Without the axes that some exporters give it."""
    shape = shape_of(x)
    build.evaluator.same(product(shape), 1, f"{what} must be one number, but has the shape {shown(shape)}")
    return build.reshape(x, [])


def one_of(supported: Sequence[str], value: str, what: str) -> str:
    if value not in supported:
        raise Invalid(f"{what} '{value}' is not supported, only {', '.join(supported)}")
    return value


def check_vector(x: SSAValue, what: str) -> None:
    if len(shape_of(x)) != 1:
        raise Invalid(f"{what} must be a vector, but has the shape {shown(shape_of(x))}")


def check_channels(x: SSAValue) -> None:
    if len(shape_of(x)) < 2:
        raise Invalid(f"takes a batch and channels, but got the shape {shown(shape_of(x))}")


def sequence_lengths(build: PositionalBuilder, x: SSAValue, batch: Axis, longest: Length) -> SSAValue:
    """One i64 for each item of a batch."""
    f, counts = build.apply, build.named.cast(shaped(build, x, "the sequences' lengths", [batch]), I64)
    fits = f("and", f("greater_equal", counts, 0), f("less_equal", counts, build.evaluator.tensor(longest)))
    build.evaluator.check(fits, f"the sequences' lengths must be from 0 to {longest}")
    return counts
