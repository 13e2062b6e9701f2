"""Tests that save small models with Keras 3 and Keras 2, in both formats, and compare the predictions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import ngraph as ng

pytestmark = pytest.mark.filterwarnings("ignore")
tf = pytest.importorskip("tensorflow")
VERSIONS = {"keras3": pytest.importorskip("keras"), "keras2": pytest.importorskip("tf_keras")}


class Case(NamedTuple):
    """A functional model to build, save and compare."""

    build: Callable
    """A function from the Keras package, its `layers` module and the input tensors to the outputs."""
    shapes: tuple
    """The shape of each input, without the batch. An input with one axis holds token ids."""
    versions: tuple


CASES = {}


def case(*shapes, versions=tuple(VERSIONS)):
    """Return a decorator that adds a model's function to `CASES`."""

    def register(build):
        CASES[build.__name__] = Case(build, shapes, versions)
        return build

    return register


@case((None, 8, 4))
def convolutions(keras, layers, x):
    return [
        layers.Conv2D(6, 3, strides=2, padding="same", groups=2, activation="softmax")(x),
        layers.Conv2D(3, 2, dilation_rate=2, use_bias=False, activation=layers.LeakyReLU())(x),
        layers.DepthwiseConv2D(3, depth_multiplier=2, padding="same")(x),
        layers.SeparableConv2D(5, 2, strides=2, depth_multiplier=2)(x),
        layers.Conv2DTranspose(3, 3, strides=2, padding="same")(x),
        layers.Conv2DTranspose(3, 2, strides=3)(x),
        layers.Conv2DTranspose(3, 3, strides=2, padding="same", output_padding=1)(x),
        layers.Conv2DTranspose(3, 4, strides=3, output_padding=1)(x),
        layers.AveragePooling2D(3, 2, "same")(x),
        layers.MaxPooling2D()(x),
        layers.GlobalMaxPooling2D(keepdims=True)(x),
        layers.GlobalAveragePooling2D("channels_first")(layers.Permute((2, 1, 3))(x)),
        layers.Cropping2D(((1, 0), (2, 1)))(layers.ZeroPadding2D((1, 2))(x)),
        layers.UpSampling2D((2, 3))(x),
        layers.UpSampling2D(2, interpolation="bilinear")(x),
        layers.Resizing(5, 11)(x),
    ]


@case((6, 4))
def plain(keras, layers, x):
    names = ["relu", "elu", "selu", "gelu", "swish", "mish", "softplus", "softsign", "hard_sigmoid"]
    names += ["exponential", "softmax"]
    if keras.__name__ == "keras":
        names += ["leaky_relu", "relu6", "hard_silu", "log_softmax", "celu", "glu", "squareplus"]
        names += ["sparse_plus", "soft_shrink"]
    merges = [layers.Subtract, layers.Multiply, layers.Average, layers.Maximum, layers.Concatenate]
    y = layers.Dense(4)(x)
    return [
        *(layers.Activation(name)(y) for name in names),
        layers.PReLU(shared_axes=[1])(x),
        layers.ReLU(1.0, 0.2, 0.5)(x),
        layers.ELU(0.5)(x),
        layers.Softmax(1)(x),
        layers.Conv1D(3, 3, padding="causal", dilation_rate=2)(x),
        layers.EinsumDense("abc,cde->abde", (6, 2, 3), bias_axes="d")(x),
        layers.BatchNormalization(axis=1, scale=False)(x),
        layers.LayerNormalization(axis=[1, 2])(x),
        layers.GroupNormalization(2)(x),
        layers.UnitNormalization()(x),
        layers.Rescaling(2.0, 1.0)(x),
        layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])(x),
        layers.Flatten("channels_first")(x),
        *(merge()([x, y]) for merge in merges),
        layers.Dot((1, 1), normalize=True)([x, y]),
        layers.Reshape((-1, 3))(layers.Dropout(0.5)(x)),
        layers.Add()([x, layers.GlobalMaxPooling1D()(x)]),
        layers.RepeatVector(2)(layers.Flatten()(layers.ZeroPadding1D((1, 2))(x))),
    ]


@case((None,))
def recurrent(keras, layers, ids):
    x = layers.Embedding(4, 3, mask_zero=True)(ids)
    y, h, c = layers.LSTM(4, return_sequences=True, return_state=True)(x)
    both = layers.Bidirectional(layers.GRU(3, return_sequences=True))(x)
    return [
        y,
        h,
        c,
        both,
        layers.SimpleRNN(2)(both),
        layers.LSTM(4)(x, initial_state=[h, c]),
        layers.GRU(3, reset_after=False, go_backwards=True, return_sequences=True)(x),
        *layers.Bidirectional(layers.LSTM(2, recurrent_activation="hard_sigmoid"), merge_mode=None)(x),
        layers.Bidirectional(layers.SimpleRNN(2, use_bias=False), merge_mode="ave")(x),
        layers.RNN([layers.GRUCell(2), layers.LSTMCell(3)], return_sequences=True)(x),
        layers.GRU(2)(layers.TimeDistributed(layers.Dense(2))(x)),
    ]


@case((5,), (5,))
def masks(keras, layers, first, second):
    table = layers.Embedding(4, 4, mask_zero=True)
    a = table(first)
    b = table(second)
    merged = [merge()([a, b]) for merge in (layers.Add, layers.Multiply, layers.Maximum, layers.Concatenate)]
    inner = keras.Sequential([layers.Dense(3), layers.LayerNormalization()])
    return [
        *(
            layers.SimpleRNN(2)(x)
            for x in (*merged, inner(a), layers.Masking()(layers.ReLU(threshold=1.0)(a)))
        ),
        layers.GlobalAveragePooling1D()(a),
        layers.Attention(use_scale=True)([a, b], use_causal_mask=True),
        layers.AdditiveAttention()([a, b]),
        layers.MultiHeadAttention(2, 3)(a, b),
        *layers.MultiHeadAttention(2, 3, value_dim=2)(
            a, a, use_causal_mask=True, return_attention_scores=True
        ),
    ]


@case((5,))
def transformer(keras, layers, ids):
    x = layers.Embedding(4, 4, mask_zero=True)(ids)
    for _ in range(2):
        x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 3)(x, x)]))
    return [x, layers.GlobalAveragePooling1D()(x)]


@case((4, 3))
def frozen(keras, layers, x):
    entry = keras.Input((4, 3))
    deep = keras.Sequential([layers.BatchNormalization(), layers.Dense(3)])
    inner = keras.Model(
        entry, [layers.Dense(3)(deep(layers.Dense(3, trainable=False)(entry))), layers.Dense(3)(entry)]
    )
    return [
        *inner(inner(x)[1]),
        layers.TimeDistributed(keras.Sequential([keras.Input((3,)), layers.Dense(2)]))(x),
    ]


@case((3, 4, 5))
def attention_axes(keras, layers, x):
    return [layers.MultiHeadAttention(2, 3, attention_axes=axes)(x, x) for axes in (None, 2)]


@case((4, 3))
def nested(keras, layers, x):
    """Call two layers both within an inner model and outside it."""
    shared = layers.Dense(3)
    shared_frozen = layers.Dense(3, trainable=False)
    entry = keras.Input((4, 3))
    deep = keras.Sequential([layers.BatchNormalization(), layers.Dense(3)])
    inner = keras.Model(entry, [layers.Dense(3)(deep(shared_frozen(entry))), shared(entry)])
    first, _ = inner(shared(shared_frozen(shared(x))))
    y, z = inner(first)
    steps = layers.TimeDistributed(
        keras.Sequential([keras.Input((3,)), layers.BatchNormalization(), layers.Dense(2)])
    )
    return [y, z, layers.Dense(2)(z), steps(z)]


@case((4, 6))
def operations(keras, layers, x):
    y = (2.0 - x) * x / 3 + np.arange(6, dtype="float32")
    if keras.__name__ == "keras":
        ops = keras.ops
        version_specific = [
            ops.mean(y, 1),
            ops.concatenate([x, y], 1),
            ops.reshape(y, (-1, 8)),
            ops.gelu(y),
            ops.clip(y, 0, 1),
        ]
    else:
        ops = tf
        version_specific = [tf.reduce_mean(y, 1), tf.concat([x, y], 1), tf.reshape(y, (tf.shape(y)[0], -1))]
    return [
        *version_specific,
        y[:, 1:, None, ::-2],
        y[:, -1],
        ops.split(y, 2, axis=2)[1],
        ops.where(x > 0, x, y),
        ops.matmul(x, ops.transpose(y, (0, 2, 1))),
        ops.expand_dims(ops.cast(x > 0, "float32"), 1),
    ]


@case((5, 4), versions=("keras3",))
def newer(keras, layers, x):
    return [
        layers.GroupQueryAttention(3, 4, 2)(x, x, use_causal_mask=True),
        layers.RMSNormalization()(x),
        layers.Dense(3, dtype="float64")(x),
    ]


def randomize_weights(model, random):
    """Give every weight random values, which are positive in a variance."""
    for weight in model.weights:
        values = random.normal(size=tuple(weight.shape)) * 0.6
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)


def sample_input(shape, random):
    """Return a batch of 3 random inputs, with 7 for each dynamic dimension."""
    lengths = [3, *(length or 7 for length in shape)]
    if len(shape) > 1:
        return random.normal(size=lengths).astype("float32")
    ids = random.integers(0, 4, lengths, "int32")
    ids[:, 2] = 1  # An id of 0 is masked, and every sequence needs a step that is not.
    return ids


@pytest.mark.parametrize(
    ("name", "version"), [(name, version) for name in CASES for version in CASES[name].versions]
)
def test_predictions_match(name, version, tmp_path):
    build, shapes, _ = CASES[name]
    keras = VERSIONS[version]
    random = np.random.default_rng(0)
    inputs = [keras.Input(shape, dtype="float32" if len(shape) > 1 else "int32") for shape in shapes]
    model = keras.Model(inputs, build(keras, keras.layers, *inputs))
    randomize_weights(model, random)
    samples = [sample_input(shape, random) for shape in shapes]
    expected = model(samples if len(samples) > 1 else samples[0])

    wrong = []
    for suffix, device in ((".keras", "cpu"), (".h5", "reference")):
        if (name, version, suffix) == ("nested", "keras2", ".h5"):
            continue  # Keras 2 garbles a layer that two models share, and cannot read the file itself.
        path = str(tmp_path / f"model{suffix}")
        model.save(path)
        loaded = ng.load(path)
        results = ng.compile(loaded, device=device)(*samples)
        for spec, got, want in zip(loaded.outputs, results, expected, strict=True):
            if got.shape != want.shape or not np.allclose(got, want, rtol=1e-4, atol=1e-4):
                wrong.append(spec.name + suffix)
    assert wrong == []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stateful_layer_keeps_its_state_between_calls(version):
    keras = VERSIONS[version]
    x = np.ones((2, 3, 4), "float32")
    model = keras.Sequential([keras.Input((3, 4), batch_size=2), keras.layers.LSTM(3, stateful=True)])
    run = ng.compile(ng.load(model))
    for _ in range(3):
        np.testing.assert_allclose(np.reshape(run(x), (2, 3)), model(x), atol=1e-5)
