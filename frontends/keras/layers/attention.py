"""Attention layers."""

from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.keras.call import Call, Flow, computes, usable
from ngraph.frontends.keras.layers.activations import penalized, softmax
from ngraph.frontends.keras.structure import ATTENTIONS
from ngraph.frontends.positional import (
    Invalid,
    PositionalBuilder,
    as_static,
    dtype_of,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.positional.interpolation import repeat_elements
from ngraph.support.dtypes import I32


def _distances(build: PositionalBuilder, queries: Length, keys: Length) -> SSAValue:
    """How far each key lies behind each query."""
    return build.apply("sub", build.unsqueeze(build.arange(queries, I32), [1]), build.arange(keys, I32))


def _all_of(build: PositionalBuilder, masks: list[SSAValue]) -> SSAValue | None:
    return reduce(partial(build.apply, "and"), masks) if masks else None


@computes("Attention", "AdditiveAttention")
def attention(call: Call) -> list[Flow]:
    build, f, values = call.build, call.build.apply, [call.floating(flow.value) for flow in call.inputs]
    query, value, key = values[0], values[1], values[-1]
    scale = call.weight("scale", dtype_of(query)) if call.has("scale") else None

    def scaled(x: SSAValue) -> SSAValue:
        return x if scale is None else f("mul", x, scale)

    is_additive = call.layer.kind == "AdditiveAttention"
    if not is_additive and call.layer.choice("score_mode", "dot", "concat") == "dot":
        scores = scaled(build.matmul(query, build.move_axis(key, -1, -2)))
    else:
        sums = f("add", build.unsqueeze(query, [-2]), build.unsqueeze(key, [-3]))
        terms = scaled(f("tanh", sums)) if is_additive else f("tanh", scaled(sums))
        scores = build.reduce("sum", terms, [-1], keep=False)
        if not is_additive:
            scores = f("mul", scores, call.weight("concat_score_weight", dtype_of(query)))
    query_mask, value_mask = map(usable, call.masks[:2])
    masks = [] if value_mask is None else [build.unsqueeze(value_mask, [-2])]
    if call.layer.flag("causal") or call.argument(4, "use_causal_mask"):
        masks.append(f("greater_equal", _distances(build, *shape_of(scores)[-2:]), 0))
    mask = _all_of(build, masks)
    weights = softmax(build, penalized(build, scores, mask, call.since(3, 16)))
    if mask is not None and call.since(3, 16):
        weights = f("where", mask, weights, 0)
    y = build.matmul(weights, value)
    if query_mask is not None:
        y = f("where", build.unsqueeze(query_mask, [-1]), y, 0)
    return [Flow(y, query_mask), Flow(weights)][: 2 if call.argument(3, "return_attention_scores") else 1]


def _projected(call: Call, role: str, x: SSAValue, bound: int) -> SSAValue:
    """x's last axes, so many, against the first of a kernel."""
    build, part = call.build, call.part(f"{role}_dense")
    kernel, shape = part.weight("kernel", dtype_of(x)), shape_of(x)
    taken, given = shape_of(kernel)[:bound], shape_of(kernel)[bound:]
    flat = build.reshape(x, [*shape[:-bound], product(shape[-bound:])])
    y = build.matmul(flat, build.reshape(kernel, [product(taken), product(given)]))
    if part.has("bias"):
        y = build.apply("add", y, build.reshape(part.weight("bias", dtype_of(x)), [product(given)]))
    return build.reshape(y, [*shape[:-bound], *given])


def _head_mask(call: Call, flows: list[Flow], rank: int, attended: int) -> SSAValue | None:
    """With the rank of the scores."""
    build, f, masks = call.build, call.build.apply, []
    for role, flow, axis in zip(("query", "value", "key"), flows, (-1, -2, -2), strict=True):
        named = call.as_mask(call.argument(None, f"{role}_mask"))
        # Keras 2 heeds the masks that come with its inputs from 2.10 on.
        mask = usable(flow.mask) if named is None and call.since(2, 10) else named
        masks += [] if mask is None else [build.unsqueeze(mask, [axis])]
    distances = build.unsqueeze(_distances(build, *(shape_of(flow.value)[1] for flow in flows[:2])), [0])
    if call.argument(None, "use_causal_mask"):
        masks.append(f("greater_equal", distances, 0))
    if call.layer.has("sliding_window"):
        masks.append(f("less", f("abs", distances), call.layer.integer("sliding_window")))
    if (given := call.as_mask(call.argument(None if call.since(3) else 3, "attention_mask"))) is not None:
        masks.append(given)
    mask = _all_of(build, masks)
    while mask is not None and len(shape_of(mask)) < rank:
        mask = build.unsqueeze(mask, [-2 * attended - 1])
    return mask


@computes(*ATTENTIONS)
def multi_head_attention(call: Call) -> list[Flow]:
    build, f, layer = call.build, call.build.apply, call.layer
    if len(call.arguments.positional) > (3 if call.since(3) else 4):
        raise Invalid("its masks and options must be passed by name")
    flows = [call.flow(call.argument(0, "query")), call.flow(call.argument(1, "value"))]
    flows.append(call.flow(call.argument(2, "key") or flows[1]))
    query, value, key = (
        _projected(call, role, call.floating(flow.value), 1)
        for role, flow in zip(("query", "value", "key"), flows, strict=True)
    )
    spans = {
        ("num_heads", "num_query_heads"): shape_of(query)[-2],
        ("key_dim", "head_dim"): shape_of(query)[-1],
    }
    for names, length in spans.items():
        for name in filter(layer.has, names):
            if layer.integer(name) != length:
                raise Invalid(f"its {name} is {layer.integer(name)}, but its weights have {length}")
    if (times := as_static(shape_of(query)[-2] // shape_of(key)[-2])) > 1:
        key, value = (repeat_elements(build.named, x, names_of(x)[-2], times) for x in (key, value))
    rank = len(shape_of(query)) - 1
    axes = [normalize_axis(axis, rank) for axis in layer.integers("attention_axes", [*range(1, rank - 1)])]
    queries = "abcdefgh"[:rank]
    keys = "".join(letter.upper() if i in axes else letter for i, letter in enumerate(queries))
    batch = "".join(letter for letter in keys if letter.islower())
    pairs = batch + "".join(side[i] for side in (queries, keys) for i in axes)
    scores = einsum(build, f"{queries}z,{keys}z->{pairs}", [query, key])
    scores = f("mul", scores, as_static(shape_of(query)[-1]) ** -0.5)
    mask = _head_mask(call, flows, len(pairs), len(axes))
    wants_scores = call.argument(None, "return_attention_scores")
    scores = penalized(build, scores, mask, call.since(3) or layer.flag("softmax_robust_masking"))
    weights = softmax(build, scores, [*range(-len(axes), 0)])
    # A query that may see no key attends to all alike, but to none where Keras 3 leaves its fast path.
    if mask is not None and call.since(3, 7) and (wants_scores or layer.number("dropout", 0) or rank != 3):
        weights = f("where", mask, weights, 0)
    y = einsum(build, f"{pairs},{keys}z->{queries}z", [weights, value])
    if "gate_dense" in layer.parts:
        y = f("mul", y, f("sigmoid", _projected(call, "gate", call.floating(flows[0].value), 1)))
    output = Flow(_projected(call, "output", y, 2), flows[0].mask if call.since(2, 10) else None)
    return [output, Flow(weights)] if wants_scores else [output]
