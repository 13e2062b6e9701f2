"""The layers that merge several inputs, and their rules for merging the inputs' masks."""

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.call import (
    Call,
    LostMask,
    Mask,
    MaskedTensor,
    known_mask,
    translates,
    translates_in_f32,
)
from ngraph.frontends.keras.layers.core import reduce_logical
from ngraph.frontends.keras.layers.normalization import l2_normalize
from ngraph.frontends.positional import Invalid, dtype_of, normalize_axis, shape_of
from ngraph.frontends.positional.einsum import einsum
from ngraph.support.dtypes import BOOL

_FUNCTIONS = {
    "Add": "add",
    "Average": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Maximum": "max",
    "Minimum": "min",
}
"""The elementwise op with which each layer combines its inputs."""


def _unites_masks(call: Call) -> bool:
    """Tell whether a merged step counts if it does in any input. Before Keras 3.5, it had to in all."""
    return call.keras_version >= (3, 5)


def _operands(call: Call) -> list[SSAValue]:
    """Return a call's inputs, as floats if their types differ."""
    values = [x.value for x in call.inputs]
    if len({dtype_of(x) for x in values}) == 1:
        return values
    return [call.to_float(x) for x in values]


def _lost_mask(call: Call) -> LostMask | None:
    """Return the first of the inputs' masks that is lost, or None. With one, the merged mask is lost too.

    A mask is lost once it has reached a user's converter, which cannot say what becomes of it. That is an
    error only in a layer that computes with the mask, which takes it through `known_mask`.
    """
    return next((mask for mask in call.masks if isinstance(mask, LostMask)), None)


@translates_in_f32(*_FUNCTIONS)
def elementwise(call: Call) -> MaskedTensor:
    build = call.build
    function = _FUNCTIONS[call.layer.builtin_class]
    values = _operands(call)
    if function == "sub" and len(values) != 2:
        raise Invalid(f"it takes two inputs, but has {len(values)}")
    # Unlike NumPy, Keras puts the axes that an input lacks after its batch.
    rank = max(len(shape_of(x)) for x in values)
    values = [build.unsqueeze(x, range(1, 1 + rank - len(shape_of(x)))) for x in values]
    mask = _merged_mask(call, len(values))

    # The versions of Keras that unite masks also leave masked steps out of a product or an extreme.
    if _unites_masks(call) and function == "mul":
        return MaskedTensor(_masked_product(call, values), mask)
    if _unites_masks(call) and function in ("max", "min"):
        return MaskedTensor(_masked_extreme(call, function, values), mask)
    y = reduce(partial(build.apply, function), values)
    if call.layer.builtin_class == "Average":
        y = (build.expr(call.to_float(y)) / len(values)).value
    return MaskedTensor(y, mask)


def _merged_mask(call: Call, input_count: int) -> Mask:
    """Return the mask of an elementwise merge. An input without a mask counts at every step."""
    lost = _lost_mask(call)
    if lost is not None:
        return lost
    masks = [mask for mask in call.masks if isinstance(mask, SSAValue)]
    if not masks or (_unites_masks(call) and len(masks) != input_count):
        return None
    function = "or" if _unites_masks(call) else "and"
    return reduce(partial(call.build.apply, function), masks)


def _feature_masks(call: Call) -> list[Expr | None]:
    """Return each input's mask, or None, with a last axis that broadcasts over the input's features."""
    build = call.build
    masks = [known_mask(x.mask) for x in call.inputs]
    return [None if mask is None else build.expr(build.unsqueeze(mask, [-1])) for mask in masks]


def _union(first: Expr | None, second: Expr | None) -> Expr | None:
    """Return the steps that count in either of two masks, where None stands for all steps."""
    return None if first is None or second is None else first | second


def _masked_product(call: Call, values: Sequence[SSAValue]) -> SSAValue:
    """Multiply the inputs, leaving each out at its masked steps. A step that is masked in all gives 0."""
    masks = _feature_masks(call)
    counted = masks[0]
    product = call.build.expr(values[0]) if counted is None else where(counted, values[0], 1)
    for x, mask in zip(values[1:], masks[1:], strict=True):
        factor = x if mask is None else where(mask, x, 1)
        product = product * factor
        counted = _union(counted, mask)
    if counted is not None:
        product = where(counted, product, 0)
    return product.value


def _masked_extreme(call: Call, function: str, values: Sequence[SSAValue]) -> SSAValue:
    """Take the "max" or the "min" of the inputs, leaving each out at its masked steps."""
    masks = _feature_masks(call)
    counted = masks[0]
    extreme = values[0]
    for x, mask in zip(values[1:], masks[1:], strict=True):
        # Where one side does not count, it takes the other side's value.
        if mask is not None:
            x = where(mask, x, extreme).value
        if counted is not None:
            extreme = where(counted, extreme, x).value
        extreme = call.build.apply(function, extreme, x)
        counted = _union(counted, mask)
    return extreme


@translates("Concatenate")
def concatenate(call: Call) -> MaskedTensor:
    build = call.build
    values = _operands(call)
    axis = call.layer.integer("axis", -1)
    y = build.concat(values, axis)
    lost = _lost_mask(call)
    if lost is not None or all(mask is None for mask in call.masks):
        return MaskedTensor(y, lost)

    def with_feature_axis(x: SSAValue, input_mask: Mask) -> SSAValue:
        """Return x's mask with as many axes as x, or all true if x has no mask."""
        mask = known_mask(input_mask)
        if mask is None:
            return build.full([*shape_of(x)[:-1], 1], True, BOOL)
        return build.unsqueeze(mask, [-1]) if len(shape_of(mask)) < len(shape_of(x)) else mask

    masks = [with_feature_axis(x, mask) for x, mask in zip(values, call.masks, strict=False)]
    joined = build.concat(masks, axis)
    return MaskedTensor(y, reduce_logical(build, "any" if _unites_masks(call) else "all", joined, [-1]))


@translates_in_f32("Dot")
def dot(call: Call) -> SSAValue:
    """Contract one axis of each of two inputs, as an einsum in which n is the batch and k is summed over."""
    build = call.build
    left, right = _operands(call)
    axes = call.layer.integers("axes")

    def einsum_operand(x: SSAValue, axis: int, letters: str) -> tuple[SSAValue, str]:
        rank = len(shape_of(x))
        axis = normalize_axis(axis, rank)
        if axis == 0:
            raise Invalid("it cannot sum over the batch")
        if call.layer.flag("normalize"):
            # The products of unit vectors are their cosine similarities.
            x = l2_normalize(build, x, [axis], epsilon=1e-12)
        return x, letters[:rank].replace(letters[axis], "k")

    left, left_letters = einsum_operand(left, axes[0], "nabcdefg")
    right, right_letters = einsum_operand(right, axes[-1], "nopqrstu")
    result_letters = (left_letters + right_letters[1:]).replace("k", "")
    y = einsum(build, f"{left_letters},{right_letters}->{result_letters}", [left, right])
    # Keras gives the product of two batches of vectors the shape [batch, 1].
    return build.unsqueeze(y, [1]) if result_letters == "n" else y
