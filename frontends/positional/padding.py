"""Padding an axis, by amounts that may be dynamic. A negative amount cuts elements off."""

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import clip, maximum, minimum, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.dialects.tensors import MAX_MEASURED
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Integer, names_of
from ngraph.support.dtypes import I64


def _padded_length(
    build: PositionalBuilder, x: SSAValue, along: str, before: Integer, after: Integer
) -> Length:
    evaluator = build.evaluator
    length = evaluator.expr(before) + after + type_of(x).lengths[along]
    if isinstance(before, SSAValue) or isinstance(after, SSAValue):
        first, last, total = (build.named.expr(evaluator.tensor(n)) for n in (before, after, length.value))
        is_bounded = (maximum(first, last) <= MAX_MEASURED) & (minimum(first, last) >= -MAX_MEASURED)
        message = "the pads are too large, or cut off more than the axis has"
        evaluator.check((is_bounded & (total >= 0)).value, message)
    return length.to_length()


def _source_indices(
    build: PositionalBuilder, x: SSAValue, along: str, before: Integer, after: Integer
) -> Expr:
    """Return the index into x of each element of the padded axis. In the padding it is out of range."""
    named = build.named
    padded_length = _padded_length(build, x, along, before, after)
    return named.expr(named.iota(Axis(along, padded_length), I64)) - build.evaluator.tensor(before)


def pad_constant(
    build: PositionalBuilder, x: SSAValue, along: str, before: Integer, after: Integer, fill: SSAValue
) -> SSAValue:
    """Pad an axis with a scalar: by a view if the scalar is known, and otherwise by a gather."""
    named = build.named
    evaluator = build.evaluator
    length = type_of(x).lengths[along]
    constant = evaluator.value_of(fill)
    if constant is not None:
        # The positive amounts are padded on, and then the slice cuts off the negative ones.
        count = _padded_length(build, x, along, before, after)
        amounts = evaluator.expr(before), evaluator.expr(after), -evaluator.expr(before)
        added_before, added_after, cut_before = (maximum(amount, 0).to_length() for amount in amounts)
        return named.slice(named.pad(x, along, added_before, added_after, constant), along, cut_before, count)

    indices = _source_indices(build, x, along, before, after)
    is_inside = (indices >= 0) & (indices < named.length(length, I64))
    # The gather reads index 0 in place of the padding, and an empty axis has no such element.
    nonempty = named.pad(x, along, before=0, after=1, fill=0)
    elements = named.gather(nonempty, {along: where(is_inside, indices, 0).value})
    return named.apply("where", is_inside.value, elements, fill, order=names_of(x))


def pad_by_mode(
    build: PositionalBuilder, x: SSAValue, along: str, before: Integer, after: Integer, mode: str
) -> SSAValue:
    """Pad an axis with its own elements, by NumPy's mode "edge", "wrap" or "reflect".

    Negative amounts are cut off first, and only the elements that are kept serve as padding.
    """
    if before == after == 0:
        return x
    named = build.named
    evaluator = build.evaluator
    cut_before = maximum(-evaluator.expr(before), 0)
    cut_after = maximum(-evaluator.expr(after), 0)
    kept = evaluator.expr(type_of(x).lengths[along]) - (cut_before + cut_after)
    kept_count = named.expr(evaluator.tensor(kept.value))

    # These indices count from the first element that is kept.
    indices = _source_indices(build, x, along, before, after) - evaluator.tensor(cut_before.value)
    result_is_empty = named.expr(named.length(type_of(indices.value).size, I64)) == 0
    evaluator.check(((kept_count > 0) | result_is_empty).value, f"cannot pad an empty axis by '{mode}'")
    last = kept_count - 1
    if mode == "edge":
        indices = clip(indices, 0, last)
    elif mode == "wrap":
        indices = indices % maximum(kept_count, 1)
    else:
        period = maximum(last + last, 1)  # A single element is its own mirror image.
        indices = last - abs(indices % period - last)
    indices = indices + evaluator.tensor(cut_before.value)

    def gathered(first: Length, count: Length) -> SSAValue:
        part = named.slice(indices.value, along, first, count)
        return named.reorder(named.gather(x, {along: part}), names_of(x))

    if not isinstance(before, int) or not isinstance(after, int) or min(before, after) < 0:
        return gathered(0, type_of(indices.value).size)
    # Only the padding needs a gather, which is several times slower than a copy.
    pieces = [gathered(0, before), x, gathered(before + type_of(x).lengths[along], after)]
    return named.concat(
        [piece for piece in pieces if piece is x or type_of(piece).lengths[along] != 0], along
    )
