"""Small models saved by Keras 3 and by Keras 2, in both formats, against their own predictions."""

import numpy as np
import pytest

import ngraph as ng

pytestmark = pytest.mark.filterwarnings("ignore")
tf = pytest.importorskip("tensorflow")
VERSIONS = {"keras3": pytest.importorskip("keras"), "keras2": pytest.importorskip("tf_keras")}
CASES = {}


def case(*shapes, only=None):
    """A function of Keras, its layers and the inputs. A shape of one axis is for token ids."""

    def register(function):
        CASES[function.__name__] = function, shapes, only
        return function

    return register


@case((None, 8, 4))
def convolutions(K, L, x):
    return [
        L.Conv2D(6, 3, strides=2, padding="same", groups=2, activation="softmax")(x),
        L.Conv2D(3, 2, dilation_rate=2, use_bias=False, activation=L.LeakyReLU())(x),
        L.DepthwiseConv2D(3, depth_multiplier=2, padding="same")(x),
        L.SeparableConv2D(5, 2, strides=2, depth_multiplier=2)(x),
        L.Conv2DTranspose(3, 3, strides=2, padding="same")(x),
        L.Conv2DTranspose(3, 2, strides=3)(x),
        L.Conv2DTranspose(3, 3, strides=2, padding="same", output_padding=1)(x),
        L.Conv2DTranspose(3, 4, strides=3, output_padding=1)(x),
        L.AveragePooling2D(3, 2, "same")(x),
        L.MaxPooling2D()(x),
        L.GlobalMaxPooling2D(keepdims=True)(x),
        L.GlobalAveragePooling2D("channels_first")(L.Permute((2, 1, 3))(x)),
        L.Cropping2D(((1, 0), (2, 1)))(L.ZeroPadding2D((1, 2))(x)),
        L.UpSampling2D((2, 3))(x),
        L.UpSampling2D(2, interpolation="bilinear")(x),
        L.Resizing(5, 11)(x),
    ]


@case((6, 4))
def plain(K, L, x):
    names = ["relu", "elu", "selu", "gelu", "swish", "mish", "softplus", "softsign", "hard_sigmoid"]
    names += ["exponential", "softmax"]
    if K.__name__ == "keras":
        names += ["leaky_relu", "relu6", "hard_silu", "log_softmax", "celu", "glu", "squareplus"]
        names += ["sparse_plus", "soft_shrink"]
    y = L.Dense(4)(x)
    return [
        *(L.Activation(name)(y) for name in names),
        *(layer(x) for layer in (L.PReLU(shared_axes=[1]), L.ReLU(1.0, 0.2, 0.5), L.ELU(0.5), L.Softmax(1))),
        L.Conv1D(3, 3, padding="causal", dilation_rate=2)(x),
        L.EinsumDense("abc,cde->abde", (6, 2, 3), bias_axes="d")(x),
        *(L.BatchNormalization(axis=1, scale=False)(x), L.LayerNormalization(axis=[1, 2])(x)),
        *(L.GroupNormalization(2)(x), L.UnitNormalization()(x), L.Rescaling(2.0, 1.0)(x)),
        *(L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])(x), L.Flatten("channels_first")(x)),
        *(merge()([x, y]) for merge in (L.Subtract, L.Multiply, L.Average, L.Maximum, L.Concatenate)),
        *(L.Dot((1, 1), normalize=True)([x, y]), L.Reshape((-1, 3))(L.Dropout(0.5)(x))),
        L.Add()([x, L.GlobalMaxPooling1D()(x)]),
        L.RepeatVector(2)(L.Flatten()(L.ZeroPadding1D((1, 2))(x))),
    ]


@case((None,))
def recurrent(K, L, ids):
    x = L.Embedding(4, 3, mask_zero=True)(ids)
    y, h, c = L.LSTM(4, return_sequences=True, return_state=True)(x)
    both = L.Bidirectional(L.GRU(3, return_sequences=True))(x)
    return [
        *(y, h, c, both, L.SimpleRNN(2)(both), L.LSTM(4)(x, initial_state=[h, c])),
        L.GRU(3, reset_after=False, go_backwards=True, return_sequences=True)(x),
        *L.Bidirectional(L.LSTM(2, recurrent_activation="hard_sigmoid"), merge_mode=None)(x),
        L.Bidirectional(L.SimpleRNN(2, use_bias=False), merge_mode="ave")(x),
        L.RNN([L.GRUCell(2), L.LSTMCell(3)], return_sequences=True)(x),
        L.GRU(2)(L.TimeDistributed(L.Dense(2))(x)),
    ]


@case((5,), (5,))
def masks(K, L, first, second):
    table = L.Embedding(4, 4, mask_zero=True)
    a, b = table(first), table(second)
    merged = [merge()([a, b]) for merge in (L.Add, L.Multiply, L.Maximum, L.Concatenate)]
    inner = K.Sequential([L.Dense(3), L.LayerNormalization()])
    return [
        *(L.SimpleRNN(2)(x) for x in (*merged, inner(a), L.Masking()(L.ReLU(threshold=1.0)(a)))),
        L.GlobalAveragePooling1D()(a),
        L.Attention(use_scale=True)([a, b], use_causal_mask=True),
        L.AdditiveAttention()([a, b]),
        L.MultiHeadAttention(2, 3)(a, b),
        *L.MultiHeadAttention(2, 3, value_dim=2)(a, a, use_causal_mask=True, return_attention_scores=True),
    ]


@case((5,))
def transformer(K, L, ids):
    x = L.Embedding(4, 4, mask_zero=True)(ids)
    for _ in range(2):
        x = L.LayerNormalization()(L.Add()([x, L.MultiHeadAttention(2, 3)(x, x)]))
    return [x, L.GlobalAveragePooling1D()(x)]


@case((4, 3))
def frozen(K, L, x):
    entry = K.Input((4, 3))
    deep = K.Sequential([L.BatchNormalization(), L.Dense(3)])
    inner = K.Model(entry, [L.Dense(3)(deep(L.Dense(3, trainable=False)(entry))), L.Dense(3)(entry)])
    return [*inner(inner(x)[1]), L.TimeDistributed(K.Sequential([K.Input((3,)), L.Dense(2)]))(x)]


@case((3, 4, 5))
def attention_axes(K, L, x):
    return [L.MultiHeadAttention(2, 3, attention_axes=axes)(x, x) for axes in (None, 2)]


@case((4, 3))
def nested(K, L, x):
    a, b = L.Dense(3), L.Dense(3, trainable=False)
    entry = K.Input((4, 3))
    deep = K.Sequential([L.BatchNormalization(), L.Dense(3)])
    inner = K.Model(entry, [L.Dense(3)(deep(b(entry))), a(entry)])
    y, z = inner(inner(a(b(a(x))))[0])
    steps = L.TimeDistributed(K.Sequential([K.Input((3,)), L.BatchNormalization(), L.Dense(2)]))
    return [y, z, L.Dense(2)(z), steps(z)]


@case((4, 6))
def operations(K, L, x):
    y = (2.0 - x) * x / 3 + np.arange(6, dtype="float32")
    if K.__name__ == "keras":
        o = K.ops
        own = [o.mean(y, 1), o.concatenate([x, y], 1), o.reshape(y, (-1, 8)), o.gelu(y), o.clip(y, 0, 1)]
    else:
        o = tf
        own = [tf.reduce_mean(y, 1), tf.concat([x, y], 1), tf.reshape(y, (tf.shape(y)[0], -1))]
    return [
        *(*own, y[:, 1:, None, ::-2], y[:, -1], o.split(y, 2, axis=2)[1], o.where(x > 0, x, y)),
        *(o.matmul(x, o.transpose(y, (0, 2, 1))), o.expand_dims(o.cast(x > 0, "float32"), 1)),
    ]


@case((5, 4), only="keras3")
def newer(K, L, x):
    return [
        L.GroupQueryAttention(3, 4, 2)(x, x, use_causal_mask=True),
        L.RMSNormalization()(x),
        L.Dense(3, dtype="float64")(x),
    ]


def randomize(model, random):
    for weight in model.weights:
        values = random.normal(size=tuple(weight.shape)) * 0.6
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)


def sample(shape, random):
    lengths = [3, *(length or 7 for length in shape)]
    if len(shape) > 1:
        return random.normal(size=lengths).astype("float32")
    ids = random.integers(0, 4, lengths, "int32")
    ids[:, 2] = 1
    return ids


@pytest.mark.parametrize(
    ("name", "version"), [(name, v) for name, c in CASES.items() for v in VERSIONS if c[2] in (None, v)]
)
def test_predictions_match(name, version, tmp_path):
    (function, shapes, _), K, random = CASES[name], VERSIONS[version], np.random.default_rng(0)
    inputs = [K.Input(shape, dtype="float32" if len(shape) > 1 else "int32") for shape in shapes]
    model = K.Model(inputs, function(K, K.layers, *inputs))
    randomize(model, random)
    given = [sample(shape, random) for shape in shapes]
    wanted, wrong = model(given if len(given) > 1 else given[0]), []
    for suffix, device in ((".keras", "cpu"), (".h5", "reference")):
        if (name, version, suffix) == ("nested", "keras2", ".h5"):
            continue  # Keras 2 garbles a layer that two models share, and cannot read the file itself.
        model.save(path := str(tmp_path / f"model{suffix}"))
        loaded = ng.load(path)
        for spec, got, want in zip(
            loaded.outputs, ng.compile(loaded, device=device)(*given), wanted, strict=True
        ):
            if got.shape != want.shape or not np.allclose(got, want, rtol=1e-4, atol=1e-4):
                wrong.append(spec.name + suffix)
    assert wrong == []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stateful_layer_remembers(version):
    K, x = VERSIONS[version], np.ones((2, 3, 4), "float32")
    model = K.Sequential([K.Input((3, 4), batch_size=2), K.layers.LSTM(3, stateful=True)])
    run = ng.compile(ng.load(model))
    for _ in range(3):
        np.testing.assert_allclose(np.reshape(run(x), (2, 3)), model(x), atol=1e-5)
