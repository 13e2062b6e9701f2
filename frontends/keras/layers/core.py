"""Dense layers, embeddings, masks, wrappers, and what does nothing in prediction."""

from xdsl.ir import SSAValue

from ngraph.frontends.keras.call import Call, Flow, LostMask, Mask, computes, translates
from ngraph.frontends.keras.graph import Graph
from ngraph.frontends.keras.layers.activations import activated
from ngraph.frontends.keras.settings import dtype_named
from ngraph.frontends.keras.structure import AUGMENTATIONS, Arguments
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.positional.einsum import einsum
from ngraph.support.dtypes import BOOL, I32, kind_of


@translates("InputLayer")
def entry(call: Call) -> Flow:
    """Where a tensor enters a model. Keras converts it, and adds or drops a last axis of length 1."""
    build, layer, x = call.build, call.layer, call.input.value
    if layer.has("dtype"):
        x = build.named.cast(x, dtype_named(layer.text("dtype").removeprefix("mixed_")))
    if shape := layer.batch_shape:
        if len(shape_of(x)) == len(shape) + 1 and shape_of(x)[-1] == 1:
            x = build.squeeze(x, [-1])
        elif len(shape_of(x)) == len(shape) - 1 and shape[-1] == 1:
            x = build.unsqueeze(x, [-1])
    return call.masked(x)


@translates(
    *("Dropout", "SpatialDropout#", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    "ActivityRegularization",
)
def unchanged(call: Call) -> Flow:
    return call.masked(call.input.value)


@translates("Identity")
def identity(call: Call) -> list[Flow]:
    return call.inputs if call.since(3) else [Flow(flow.value) for flow in call.inputs]


@translates(*AUGMENTATIONS)
def augmentation(call: Call) -> SSAValue:
    return call.x


@computes("Dense")
def dense(call: Call) -> Flow:
    y = call.build.matmul(x := call.x, call.weight("kernel", dtype_of(x), 2))
    if call.has("bias"):
        y = call.build.apply("add", y, call.build.fit_to_broadcast(call.weight("bias", dtype_of(y), 1), y))
    return call.masked(activated(call, y))


@computes("EinsumDense")
def einsum_dense(call: Call) -> SSAValue:
    build, x = call.build, call.x
    y = einsum(build, call.layer.text("equation"), [x, call.weight("kernel", dtype_of(x))])
    if call.has("bias"):
        y = build.apply("add", y, build.fit_to_broadcast(call.weight("bias", dtype_of(y)), y))
    return activated(call, y)


@translates("Embedding")
def embedding(call: Call) -> Flow:
    build, x = call.build, call.input.value
    ids = x if kind_of(dtype_of(x)) in "iu" else build.named.cast(x, I32)
    y = build.gather(call.weight("embeddings", rank=2), [ids], 0)
    return Flow(call.floating(y), build.apply("not_equal", x, 0) if call.layer.flag("mask_zero") else None)


def truths(build: PositionalBuilder, kind: str, x: SSAValue, axes: list[int], keep: bool = False) -> SSAValue:
    """`kind` is max for any, and min for all."""
    ones = build.named.cast(build.named.cast(x, BOOL), I32)
    return build.apply("greater", build.reduce(kind, ones, axes, keep), 0)


@translates("Masking")
def masking(call: Call) -> Flow:
    build, x = call.build, call.input.value
    mask = truths(build, "max", build.apply("not_equal", x, call.layer.number("mask_value", 0)), [-1])
    return Flow(build.apply("where", build.unsqueeze(mask, [-1]), x, 0), mask)


@translates("TimeDistributed")
def time_distributed(call: Call) -> list[Flow]:
    """The steps join the batch."""
    build, inner, flows = call.build, call.layer.parts["layer"], call.inputs
    if len(shape_of(flows[0].value)) < 3:
        raise Invalid("it takes a batch, steps and at least one more axis")
    batch, steps = shape_of(flows[0].value)[:2]

    def folded(x: SSAValue) -> SSAValue:
        return build.reshape(x, [batch * steps, *shape_of(x)[2:]])

    def unfolded(x: SSAValue) -> SSAValue:
        return build.reshape(x, [batch, steps, *shape_of(x)[1:]])

    def mask_of(result: Flow, outer: Mask) -> Mask:
        if call.since(3):
            return None if call.since(3, 16) else outer
        if result.mask is not None:
            return result.mask if isinstance(result.mask, LostMask) else unfolded(result.mask)
        if not isinstance(outer, SSAValue):
            return outer
        return truths(build, "max", outer, [*range(2, len(shape_of(outer)))])

    given = [
        Flow(folded(flow.value), folded(mask) if isinstance(mask, SSAValue) else mask)
        for flow, mask in zip(flows, call.masks, strict=True)
    ]
    if inner.is_model:
        graph = Graph(inner)
        results = call.scope.run(dict(zip(graph.inputs, given, strict=True)), (p for _, p in graph.outputs))
    else:
        results = call.scope.apply(inner, Arguments([given], {"training": call.argument(None, "training")}))
    return [Flow(unfolded(result.value), mask_of(result, call.masks[0])) for result in results]


# The layers that keras.applications defines. Their settings tell them from users' classes of these names.


@computes("LayerScale")
def layer_scale(call: Call) -> SSAValue:
    call.layer.integer("projection_dim")
    return call.build.apply("mul", x := call.x, call.weight("gamma", dtype_of(x)))


@translates("StochasticDepth")
def stochastic_depth(call: Call) -> SSAValue:
    call.layer.number("drop_path_rate")
    return call.x


@computes("CustomScaleLayer")
def scaled_sum(call: Call) -> SSAValue:
    kept, added = (flow.value for flow in call.inputs)
    return call.build.apply("add", kept, call.build.apply("mul", added, call.layer.number("scale")))
