"""Padding an axis, by amounts of either sign that may change from call to call."""

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Integer, names_of
from ngraph.support.dtypes import I64


def filled(
    build: PositionalBuilder, x: SSAValue, along: str, before: Integer, after: Integer, fill: SSAValue
) -> SSAValue:
    """A negative amount cuts elements off."""
    named, known, length = build.named, build.evaluator, type_of(x).lengths[along]
    value = known.value_of(fill)
    if value is not None and not isinstance(before, SSAValue) and not isinstance(after, SSAValue):
        padded = named.pad(x, along, known.maximum(before, 0), known.maximum(after, 0), value)
        return named.slice(padded, along, known.maximum(-before, 0), before + length + after)
    f, places = named.apply, _places(build, x, along, before, after)
    inside = f("and", f("greater_equal", places, 0), f("less", places, named.length(length, I64)))
    # One more element, so that there is something to read even of an empty axis.
    found = named.gather(named.pad(x, along, 0, 1, 0), {along: f("where", inside, places, 0)})
    return f("where", inside, found, fill, order=names_of(x))


def extended(
    build: PositionalBuilder, x: SSAValue, along: str, before: Integer, after: Integer, mode: str
) -> SSAValue:
    """With what is left of its own elements, by NumPy's mode "edge", "wrap" or "reflect"."""
    if before == after == 0:
        return x
    named, known, f = build.named, build.evaluator, build.named.apply
    first, cut = (known.compute("max", known.compute("neg", amount), 0) for amount in (before, after))
    left = known.tensor(known.compute("sub", type_of(x).lengths[along], known.compute("add", first, cut)))
    places = f("sub", _places(build, x, along, before, after), known.tensor(first))
    is_empty = f("equal", named.length(type_of(places).size, I64), 0)
    known.check(f("or", f("greater", left, 0), is_empty), f"cannot pad an empty axis by '{mode}'")
    last = f("sub", left, 1)
    if mode == "edge":
        places = f("min", f("max", places, 0), last)
    elif mode == "wrap":
        places = f("mod", places, f("max", left, 1))
    else:
        period = f("max", f("add", last, last), 1)  # A single element is its own mirror image.
        places = f("sub", last, f("abs", f("sub", f("mod", places, period), last)))
    return named.reorder(named.gather(x, {along: f("add", places, known.tensor(first))}), names_of(x))


def _places(build: PositionalBuilder, x: SSAValue, along: str, before: Integer, after: Integer) -> SSAValue:
    """For each element of the result, its position on the axis as it was."""
    known = build.evaluator
    total = known.length(known.compute("add", known.compute("add", before, after), type_of(x).lengths[along]))
    return build.named.apply("sub", build.named.iota(Axis(along, total), I64), known.tensor(before))
