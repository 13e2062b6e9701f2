"""Layers that merge several inputs, and what becomes of their masks."""

from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.frontends.keras.call import Call, Flow, LostMask, Mask, computes, translates, usable
from ngraph.frontends.keras.layers.core import truths
from ngraph.frontends.keras.layers.normalization import unit_length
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
_UNITES_MASKS = (3, 5)
"""From this version on, a step counts if it does in any input. Before, it had to in all."""


def _operands(call: Call) -> list[SSAValue]:
    values = [flow.value for flow in call.inputs]
    return values if len(set(map(dtype_of, values))) == 1 else [*map(call.floating, values)]


def _lost(call: Call) -> Mask:
    return next((mask for mask in call.masks if isinstance(mask, LostMask)), None)


@computes(*_FUNCTIONS)
def elementwise(call: Call) -> Flow:
    build, f, values, function = call.build, call.build.apply, _operands(call), _FUNCTIONS[call.layer.kind]
    if function == "sub" and len(values) != 2:
        raise Invalid(f"it takes two inputs, but has {len(values)}")
    rank, unites = max(len(shape_of(x)) for x in values), call.since(*_UNITES_MASKS)
    values = [build.unsqueeze(x, range(1, 1 + rank - len(shape_of(x)))) for x in values]
    masks = [mask for mask in call.masks if isinstance(mask, SSAValue)]
    mask = _lost(call)
    if mask is None and masks and (not unites or len(masks) == len(values)):
        mask = reduce(partial(f, "or" if unites else "and"), masks)
    if unites and function in ("mul", "max", "min"):
        return Flow(_without_masked(call, function, values), mask)
    y = reduce(partial(f, function), values)
    return Flow(f("div", call.floating(y), len(values)) if call.layer.kind == "Average" else y, mask)


def _without_masked(call: Call, function: str, values: list[SSAValue]) -> SSAValue:
    """An input takes no part in the steps that its mask rules out."""
    build, f = call.build, call.build.apply
    masks = [None if (m := usable(flow.mask)) is None else build.unsqueeze(m, [-1]) for flow in call.inputs]
    y, seen = values[0], masks[0]
    if function == "mul" and seen is not None:
        y = f("where", seen, y, 1)
    for x, mask in zip(values[1:], masks[1:], strict=True):
        if mask is not None:
            x = f("where", mask, x, 1 if function == "mul" else y)
        y = f(function, y if seen is None or function == "mul" else f("where", seen, y, x), x)
        seen = None if seen is None or mask is None else f("or", seen, mask)
    return f("where", seen, y, 0) if function == "mul" and seen is not None else y


@translates("Concatenate")
def concatenate(call: Call) -> Flow:
    build, values, axis = call.build, _operands(call), call.layer.integer("axis", -1)
    y = build.concat(values, axis)
    if _lost(call) or all(mask is None for mask in call.masks):
        return Flow(y, _lost(call))

    def spread(x: SSAValue, given: Mask) -> SSAValue:
        if (mask := usable(given)) is None:
            return build.full([*shape_of(x)[:-1], 1], True, BOOL)
        return build.unsqueeze(mask, [-1]) if len(shape_of(mask)) < len(shape_of(x)) else mask

    joined = build.concat([*map(spread, values, call.masks)], axis)
    return Flow(y, truths(build, "max" if call.since(*_UNITES_MASKS) else "min", joined, [-1]))


@computes("Dot")
def dot(call: Call) -> SSAValue:
    build, (a, b), given = call.build, _operands(call), call.layer.integers("axes")
    operands, terms = [], []
    for x, axis, letters in ((a, given[0], "nabcdefg"), (b, given[-1], "nopqrstu")):
        if (axis := normalize_axis(axis, len(shape_of(x)))) == 0:
            raise Invalid("it cannot sum over the batch")
        operands.append(unit_length(build, x, [axis], 1e-12) if call.layer.flag("normalize") else x)
        terms.append(letters[: len(shape_of(x))].replace(letters[axis], "k"))
    kept = (terms[0] + terms[1][1:]).replace("k", "")
    y = einsum(build, f"{terms[0]},{terms[1]}->{kept}", operands)
    return build.unsqueeze(y, [1]) if kept == "n" else y
