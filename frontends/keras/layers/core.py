"""Input and dense layers, embeddings, masking, TimeDistributed, and layers that act only in training."""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.arguments import Arguments
from ngraph.frontends.keras.call import Call, LostMask, Mask, MaskedTensor, translates, translates_in_f32
from ngraph.frontends.keras.graph import Graph
from ngraph.frontends.keras.layers.activations import apply_activation
from ngraph.frontends.keras.settings import dtype_named
from ngraph.frontends.keras.structure import AUGMENTATIONS
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.positional.einsum import einsum
from ngraph.support.dtypes import BOOL, I32, kind_of


@translates("InputLayer")
def input_layer(call: Call) -> MaskedTensor:
    """Adapt a tensor that enters a model as Keras does: cast it, and add or drop a last axis of length 1."""
    build = call.build
    layer = call.layer
    x = call.input
    if layer.has("dtype"):
        # The setting may name a dtype policy, such as "mixed_float16", which computes in float16.
        x = build.named.cast(x, dtype_named(layer.text("dtype").removeprefix("mixed_")))
    shape = shape_of(x)
    declared = layer.batch_shape
    if declared and len(shape) == len(declared) + 1 and shape[-1] == 1:
        x = build.squeeze(x, [-1])
    elif declared and len(shape) == len(declared) - 1 and declared[-1] == 1:
        x = build.unsqueeze(x, [-1])
    return call.with_input_mask(x)


@translates(
    "Dropout", "SpatialDropout#", "AlphaDropout", "GaussianDropout", "GaussianNoise", "ActivityRegularization"
)
def regularizer(call: Call) -> MaskedTensor:
    """Return the input unchanged, since these layers act only in training."""
    return call.with_input_mask(call.input)


@translates("Identity")
def identity(call: Call) -> list[MaskedTensor]:
    """Return the inputs, which lose their masks in Keras 2."""
    if call.keras_version >= (3, 0):
        return call.inputs
    return [MaskedTensor(x.value) for x in call.inputs]


@translates(*AUGMENTATIONS)
def augmentation(call: Call) -> SSAValue:
    """Return the image as floats, since these layers alter it only in training."""
    return call.float_input()


def _add_bias(call: Call, y: SSAValue, rank: int | None = None) -> SSAValue:
    """Add the layer's bias, if it has one. It must broadcast to y's shape, and have any given rank."""
    if not call.has_weight("bias"):
        return y
    bias = call.build.fit_to_broadcast(call.weight("bias", dtype_of(y), rank), y)
    return (call.build.expr(y) + bias).value


@translates_in_f32("Dense")
def dense(call: Call) -> MaskedTensor:
    x = call.float_input()
    y = call.build.matmul(x, call.weight("kernel", dtype_of(x), rank=2))
    y = _add_bias(call, y, rank=1)
    return call.with_input_mask(apply_activation(call, y))


@translates_in_f32("EinsumDense")
def einsum_dense(call: Call) -> SSAValue:
    x = call.float_input()
    y = einsum(call.build, call.layer.text("equation"), [x, call.weight("kernel", dtype_of(x))])
    return apply_activation(call, _add_bias(call, y))


@translates("Embedding")
def embedding(call: Call) -> MaskedTensor:
    build = call.build
    x = call.input
    ids = x if kind_of(dtype_of(x)) in "iu" else build.named.cast(x, I32)
    rows = build.gather(call.weight("embeddings", rank=2), [ids], 0)
    y = call.to_float(rows)
    if not call.layer.flag("mask_zero"):
        return MaskedTensor(y)
    is_token = build.expr(x) != 0
    return MaskedTensor(y, is_token.value)


def reduce_logical(
    build: PositionalBuilder, kind: str, x: SSAValue, axes: list[int], keep: bool = False
) -> SSAValue:
    """Reduce some axes of x, taken as booleans, by "any" or "all". With `keep` they stay, with length 1."""
    bits = build.expr(x).cast(BOOL).cast(I32)
    extreme = build.reduce("max" if kind == "any" else "min", bits.value, axes, keep)
    return (build.expr(extreme) > 0).value


@translates("Masking")
def masking(call: Call) -> MaskedTensor:
    """Mask the steps at which every feature equals `mask_value`, and set their features to zero."""
    build = call.build
    x = call.input
    differs = build.expr(x) != call.layer.number("mask_value", 0)
    mask = reduce_logical(build, "any", differs.value, [-1])
    is_kept = build.expr(build.unsqueeze(mask, [-1]))
    return MaskedTensor(where(is_kept, x, 0).value, mask)


@translates("TimeDistributed")
def time_distributed(call: Call) -> list[MaskedTensor]:
    """Apply the inner layer to all steps at once, by merging the steps into the batch."""
    build = call.build
    inputs = call.inputs
    if len(shape_of(inputs[0].value)) < 3:
        raise Invalid("it takes a batch, steps and at least one more axis")
    batch, steps = shape_of(inputs[0].value)[:2]

    def merge_steps(x: SSAValue) -> SSAValue:
        return build.reshape(x, [batch * steps, *shape_of(x)[2:]])

    def split_steps(x: SSAValue) -> SSAValue:
        return build.reshape(x, [batch, steps, *shape_of(x)[1:]])

    def output_mask(inner_mask: Mask, input_mask: Mask) -> Mask:
        # Keras 3 passes on the input's mask until 3.16, and none from then on. A `LostMask` stands for a mask
        # that reached a user's converter, so it has no tensor to reshape.
        if call.keras_version >= (3, 16):
            return None
        if call.keras_version >= (3, 0):
            return input_mask
        # Keras 2 prefers the inner layer's mask, and otherwise reduces the input's to one flag for each step.
        if isinstance(inner_mask, LostMask):
            return inner_mask
        if inner_mask is not None:
            return split_steps(inner_mask)
        if not isinstance(input_mask, SSAValue):
            return input_mask
        return reduce_logical(build, "any", input_mask, list(range(2, len(shape_of(input_mask)))))

    merged = [
        MaskedTensor(merge_steps(x.value), merge_steps(mask) if isinstance(mask, SSAValue) else mask)
        for x, mask in zip(inputs, call.masks, strict=True)
    ]
    results = _translate_wrapped(call, merged)
    return [MaskedTensor(split_steps(y.value), output_mask(y.mask, call.masks[0])) for y in results]


def _translate_wrapped(call: Call, inputs: list[MaskedTensor]) -> list[MaskedTensor]:
    """Apply the layer or the model within a wrapper to some inputs."""
    inner = call.layer.sublayers["layer"]
    if not inner.is_model:
        return call.scope.translate_call(inner, Arguments([inputs], {"training": call.argument("training")}))
    graph = Graph(inner)
    tensors_by_node = dict(zip(graph.inputs, inputs, strict=True))
    return call.scope.translate_graph(tensors_by_node, [port for _, port in graph.outputs])


# The layers that keras.applications defines. Each translation reads a setting, even if it has no use for it,
# so that a user's class of the same name but without that setting is refused.


@translates_in_f32("LayerScale")
def layer_scale(call: Call) -> Expr:
    call.layer.integer("projection_dim")
    x = call.expr()
    return x * call.weight("gamma", x.dtype)


@translates("StochasticDepth")
def stochastic_depth(call: Call) -> SSAValue:
    call.layer.number("drop_path_rate")
    return call.float_input()


@translates_in_f32("CustomScaleLayer")
def scaled_residual(call: Call) -> Expr:
    shortcut, residual = (call.build.expr(x.value) for x in call.inputs)
    return shortcut + residual * call.layer.number("scale")
