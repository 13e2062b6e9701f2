"""Checks of operands and attributes. One that depends on a dynamic length is left to each call."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Invalid, format_shape, shape_of
from ngraph.support.dtypes import I64


def expect_axes(
    build: PositionalBuilder, x: SSAValue, what: str, wanted: Sequence[tuple[str, Length]]
) -> SSAValue:
    """Check that x has the wanted lengths, and return it with the wanted names. Errors call it `what`."""
    shape = [length for _, length in wanted]
    message = f"{what} must have the shape {format_shape(shape)}, not {format_shape(shape_of(x))}"
    return build.rename(build.fit(x, shape, message), [name for name, _ in wanted])


def expect_scalar(build: PositionalBuilder, x: SSAValue, what: str) -> SSAValue:
    """Check that x has one element, and return it without the axes of length 1 that some exporters add."""
    shape = shape_of(x)
    message = f"{what} must be one number, but has the shape {format_shape(shape)}"
    build.evaluator.require_equal(product(shape), 1, message)
    return build.reshape(x, [])


def one_of(supported: Sequence[str], value: str, what: str) -> str:
    """Check that a setting has a supported value, and return the value."""
    if value not in supported:
        raise Invalid(f"{what} '{value}' is not supported, only {', '.join(supported)}")
    return value


def check_vector(x: SSAValue, what: str) -> None:
    if len(shape_of(x)) != 1:
        raise Invalid(f"{what} must be a vector, but has the shape {format_shape(shape_of(x))}")


def check_channels(x: SSAValue) -> None:
    """Check that x has at least a batch axis and a channel axis."""
    if len(shape_of(x)) < 2:
        raise Invalid(f"takes a batch and channels, but got the shape {format_shape(shape_of(x))}")


def sequence_lengths(build: PositionalBuilder, x: SSAValue, batch: Axis, longest: Length) -> SSAValue:
    """Check that x holds a length from 0 to `longest` for each sequence of a batch, and return it as i64."""
    lengths = build.expr(expect_axes(build, x, "the sequences' lengths", [batch])).cast(I64)
    is_valid = (lengths >= 0) & (lengths <= build.evaluator.tensor(longest))
    build.evaluator.check(is_valid.value, f"the sequences' lengths must be from 0 to {longest}")
    return lengths.value
