"""neon's layers against small NumPy formulas. test_neon_pytorch.py trains each of them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ngraph as ng
from ngraph.frontends import neon

INIT = neon.GaussianInit(0, 0.5)
TANH = neon.Tanh()


@pytest.fixture(autouse=True)
def seeded():
    ng.seed(0)
    yield
    ng.seed(None)


@pytest.fixture
def reference():
    with ng.transformers.make_transformer_factory("reference")() as made:
        yield made


def axes(**lengths):
    return ng.make_axes(ng.make_axis(length, name) for name, length in lengths.items())


def given(**lengths):
    """Return a random constant with these axes, and its values."""
    values = np.random.default_rng(list(lengths.values())).normal(size=list(lengths.values()))
    return ng.constant(values, axes(**lengths)), values


def run(*ops):
    with ng.transformers.make_transformer_factory("reference")() as transformer:
        return transformer.computation(ops)()


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# Dense layers.


def test_affine_contracts_all_but_batch_and_time_and_reuses_its_weights():
    x, values = given(N=2, H=3, REC=4, W=5)
    layer = neon.Affine(INIT, 7, INIT, TANH, name="fc")
    y, again = layer(x), layer(ng.Transpose(x))
    found, same, w, b = run(y, ng.axes_with_order(again, y.axes), *again.variables())
    assert_close(found, np.tanh(np.einsum("ohw,nhtw->ont", w, values) + b[:, None, None]))
    assert_close(same, found)
    assert [(v.name, v.metadata["layer"]) for v in y.variables()] == [("weight", layer), ("bias", layer)]
    assert layer.name == "fc"
    assert list(neon.Affine(INIT, 7)(x).variables()[0].axes.names[1:]) == ["H", "W"]


def test_output_axes_may_be_the_inputs_and_get_their_lengths_later():
    y_axis, time = ng.make_axis(name="Y"), ng.make_axis(2, "REC")
    x = ng.placeholder([time, y_axis])
    y = neon.Affine(neon.GlorotInit(), bias_init=1, axes=[y_axis, time])(x)
    y_axis.length = 3
    values = np.arange(6).reshape(2, 3)
    transformer = ng.transformers.make_transformer_factory("reference")()
    found, w = transformer.computation([y, y.variables()[0]], x)(values)
    assert y.axes.names == ("Y", "REC")
    assert_close(found, w @ values.T + 1)


@pytest.mark.parametrize(
    "init", [2, np.full((2, 3), 2), lambda axes: np.full(axes.lengths, 2), neon.ConstantInit(2)]
)
def test_kinds_of_init(init):
    x, values = given(F=3)
    assert_close(run(neon.Linear(init, 2)(x))[0], [2 * values.sum()] * 2)


def test_a_layer_can_read_its_own_output():
    x, values = given(F=3, N=2)
    layer = neon.Sequential([neon.Linear(INIT, 3), neon.Bias(INIT)])
    y = layer(layer(x))
    found, w, b = run(y, *y.variables())
    assert_close(found, w @ (w @ values + b[:, None]) + b[:, None])


@pytest.mark.parametrize("make", [lambda: neon.Bias(INIT), neon.BatchNorm, neon.LayerNorm])
def test_a_reused_elementwise_layer_keeps_each_inputs_axes(make):
    x, _ = given(N=4, F=3)
    layer = make()
    copy = neon.Linear(np.eye(3), 3)(x)
    first, second = layer(x), layer(copy)
    assert (first.axes, second.axes) == (x.axes, copy.axes)
    assert_close(*run(first, ng.Transpose(second)))


def test_bias_is_shared_over_all_but_channels():
    x, _ = given(W=2, N=4, C=3, REC=5)
    shapes = [neon.Bias(0, shared)(x).variables()[0].axes.names for shared in (True, False)]
    assert shapes == [("C",), ("W", "C")]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_lookup_table(dtype):
    indices = ng.constant([[0, 3, 1], [3, 3, 2]], axes(REC=2, N=3), dtype)
    rows = np.arange(8).reshape(4, 2)
    y = neon.LookupTable(4, 2, rows, pad_idx=1)(indices)
    found, gradient = run(y, ng.deriv(ng.sum(y, out_axes=()), y.variables()[0]))
    assert_close(found, [[[0, 6, 0], [6, 6, 4]], [[1, 7, 0], [7, 7, 5]]])
    assert_close(gradient, [[1, 1], [0, 0], [1, 1], [3, 3]])
    assert not neon.LookupTable(4, 2, rows, update=False)(indices).variables()


def test_activations():
    x = ng.variable(axes(F=4), initial_value=[-2, 0, 1, 200])
    cases = {
        neon.Rectlin(): [0, 0, 1, 200],
        neon.Rectlin(0.1): [-0.2, 0, 1, 200],
        neon.Rectlinclip(0.5): [-1, 0, 1, 20],
        neon.Explin(2): [2 * np.expm1(-2), 0, 1, 200],
        neon.Softmax(): [0, 0, 0, 1],
        neon.Logistic(): sigmoid(np.array([-2, 0, 1, 200])),
        neon.Activation(None): [-2, 0, 1, 200],
    }
    assert_close(run(*(transform(x) for transform in cases)), list(cases.values()))
    assert_close(run(ng.deriv(ng.sum(neon.Explin()(x)), x))[0], [np.exp(-2), 1, 1, 1])
    assert_close(run(ng.deriv(ng.sum(neon.Explin(2)(x)), x))[0], [2 * np.exp(-2), 2, 1, 1])
    assert_close(run(ng.deriv(ng.sum(neon.Rectlin(0.1)(x)), x))[0], [0.1, 0.1, 1, 1])


# Initialisers.


@pytest.mark.parametrize(
    ("make", "lengths", "fan_in", "fan_out"),
    [
        (lambda init: neon.Linear(init, axes=axes(A=10, B=9)), {"H": 20, "W": 7}, 140, 90),
        (lambda init: neon.Convolution((3, 2, 70), init), {"C": 30, "H": 3, "W": 3}, 180, 420),
        (lambda init: neon.Deconvolution((3, 2, 70), init), {"C": 30, "H": 3, "W": 3}, 180, 420),
        (lambda init: neon.LookupTable(300, 40, init), {"N": 2}, 300, 40),
        (lambda init: neon.LSTM(30, init), {"F": 100, "REC": 2}, 100, 30),
        (lambda init: lambda x: ng.variable(x.axes, initial_value=init), {"A": 50, "B": 200}, 200, 50),
    ],
)
def test_scaled_initialisers_get_the_true_fans(make, lengths, fan_in, fan_out):
    inits = (neon.GlorotInit(), neon.XavierInit(), neon.KaimingInit())
    x = given(**lengths)[0]
    weights = run(*(make(init)(x).variables()[0] for init in inits))
    np.testing.assert_allclose(
        [w.var() for w in weights], [2 / (fan_in + fan_out), 1 / fan_in, 2 / fan_in], 0.05
    )


def test_initialisers_follow_either_seed():
    def draws(seed):
        seed(5)
        return np.array([neon.UniformInit(2, 3)(axes(F=99)), neon.GaussianInit(7, 0.1)(axes(F=99))])

    for seed in (ng.seed, np.random.seed):
        uniform, normal = first = draws(seed)
        assert_close(draws(seed), first)
        assert 2 <= uniform.min() < 2.2 < 2.8 < uniform.max() < 3
        assert (normal.mean(), normal.std()) == pytest.approx((7, 0.1), abs=0.03)
        assert not np.array_equal(neon.UniformInit(2, 3)(axes(F=99)), uniform)
        ng.seed(None)


# Windows.


@pytest.mark.parametrize(
    ("padding", "amounts"),
    [
        ("valid", [(0, 0), (0, 0)]),
        ("same", [(0, 1), (2, 2)]),
        ("causal", [(1, 0), (4, 0)]),
        ("full", [(1, 1), (4, 4)]),
        ({"W": (1, 2), "D": 0}, [(0, 0), (1, 2)]),
        (("same", 3), [(0, 1), (3, 3)]),
    ],
)
def test_convolution_finds_axes_in_any_order(padding, amounts):
    x, values = given(W=7, N=2, C=3, H=5)
    y = neon.Convolution((2, 3, 4), INIT, {"H": 2}, padding, (1, 2), bias_init=INIT)(x)
    found, w, b = run(y, *y.variables())
    padded = np.pad(values, [amounts[1], (0, 0), (0, 0), amounts[0]])
    patches = sliding_window_view(padded, (2, 5), (3, 0))[:, :, :, ::2, :, ::2]
    assert y.axes.names == x.axes.names
    assert_close(found, np.einsum("wnchrs,crsk->wnkh", patches, w) + b[:, None])


@pytest.mark.parametrize("kind", [neon.Convolution, neon.Deconvolution])
@pytest.mark.parametrize(
    ("lengths", "shape", "expected"),
    [
        ({"H": 4, "W": 5}, (1, 3, 3, 2), {"C": 2, "H": 4, "W": 5}),
        ({"REC": 2, "C": 3, "K": 7, "W": 4, "N": 1}, (3, 2), {"REC": 2, "C": 2, "K": 7, "W": 4, "N": 1}),
        ({"C": 3, "D": 2, "H": 3, "N": 1}, {"H": 2, "K": 5}, {"C": 5, "D": 2, "H": 3, "N": 1}),
    ],
)
def test_windows_with_axes_to_spare_or_missing(kind, lengths, shape, expected):
    y = kind(shape, INIT, padding="same")(given(**lengths)[0])
    assert list(zip(y.axes.names, run(y)[0].shape, strict=True)) == list(expected.items())


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (4, 2, "same"), (1, 3, "same")])
def test_deconvolution_is_the_transpose_of_convolution(size, stride, padding):
    y, _ = given(N=2, W=4, REC=3, C=5)
    filter = given(C=5, W=size, K=2)[1]
    spread = neon.Deconvolution((size, 2), filter, stride, padding)(y)
    x = ng.variable(spread.axes)
    assert x.axes.lengths == (2, 4 * stride if padding == "same" else 7, 3, 2)
    assert_close(*run(spread, ng.deriv(neon.Convolution((size, 5), filter.T, stride, padding)(x), x, y)))


def test_causal_deconvolution_sees_nothing_later():
    y = neon.Deconvolution((3, 1), 1, 2, "causal")(ng.constant([1, 10, 100], axes(W=3)))
    assert_close(run(y)[0], [[1, 1, 11, 10, 110, 100]])


def test_pooling():
    x, values = given(W=5, C=4, H=3)
    largest, across = run(neon.Pooling((3, 2), 2)(x), neon.Pooling({"C": 2, "D": 1}, {"C": 2}, 0, "avg")(x))
    assert_close(largest, values[:4].reshape(2, 2, 4, 3).max((1, 3))[..., None])
    assert_close(across, values.reshape(5, 2, 2, 3).mean(2))
    edges = neon.Pooling((3,), padding="same", pool_type="avg")(ng.constant([1, 3, 8], axes(W=3)))
    assert_close(run(edges)[0], [2, 4, 5.5])


# Normalisation and dropout.


@pytest.mark.parametrize(("first", "over"), [("C", (1, 2, 3)), ("F", (1, 3))])
def test_batch_norm(reference, first, over):
    x, values = given(**{first: 3}, N=4, W=2, REC=5)
    layer = neon.BatchNorm(0.8, 0.01, 2, 3)
    mean = values.mean(over, keepdims=True)
    variance = values.var(over, keepdims=True)
    assert_close(reference.computation(layer(x))(), (values - mean) / np.sqrt(variance + 0.01) * 2 + 3)
    with neon.Layer.inference_mode_on():
        infer = reference.computation(layer(x))
    for _ in range(2):
        assert_close(infer(), (values - 0.2 * mean) / np.sqrt(0.8 + 0.2 * variance + 0.01) * 2 + 3)


@pytest.mark.parametrize("with_cost", [False, True])
def test_running_statistics_move_once_a_call(reference, with_cost):
    layer = neon.Affine(1, 1, batch_norm=True)
    cost = ng.sum(layer(ng.constant([[1, 3]], axes(F=1, N=2))))
    update = neon.Adam(0)(cost)
    step = reference.computation([cost, update, ng.sequential([update, cost])] if with_cost else update)
    for expected in (0.2, 0.38):
        step()
        assert_close(reference.get_tensor_view_value(layer.tensors["mean"]), [expected])


def test_layer_norm():
    x, values = given(A=2, N=3, B=5)
    centred = values - values.mean((0, 2), keepdims=True)
    assert_close(run(neon.LayerNorm()(x))[0], centred / np.sqrt(values.var((0, 2), keepdims=True) + 1e-5))


def test_dropout_keeps_the_expectation(reference):
    x = ng.constant(3, axes(F=5000))
    layer = neon.Dropout(0.75)
    draw = reference.computation(layer(x))
    first = draw()
    assert set(first) == {0, 4}
    assert first.mean() == pytest.approx(3, abs=0.1)
    assert not np.array_equal(draw(), first)
    with pytest.raises(KeyError), neon.Layer.inference_mode_on():
        with neon.Layer.inference_mode_on():
            pass
        assert layer(x) is x
        raise KeyError
    assert layer(x) is not x


# Recurrent layers.


# One step of each layer in NumPy. xs is W x, hs is U h, c is the cell state, and b is the bias.


def plain_step(xs, hs, h, c, b):
    return np.tanh(xs + hs + b), c


def lstm_step(xs, hs, h, c, b):
    i, f, g, o = xs + hs + b
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(xs, hs, h, c, b):
    r, z = sigmoid(xs[:2] + hs[:2] + b[:2])
    return (1 - z) * np.tanh(xs[2] + b[2] + r * (hs[2] + b[3])) + z * h, c


STEPS = {neon.Recurrent: plain_step, neon.LSTM: lstm_step, neon.GRU: gru_step}


@pytest.mark.parametrize("kind", STEPS)
@pytest.mark.parametrize("backward", [False, True])
def test_recurrent_layers(kind, backward):
    x, values = given(N=2, REC=4, F=5)
    state, h = given(G=3, N=2)
    layer = kind(3, INIT, activation=TANH, backward=backward, return_sequence=not backward)
    y = layer(x, init_state=(state, 0) if kind is neon.LSTM else state)
    w, bias, u = y.variables()
    found, w, u, b = run(ng.sequential([ng.assign(bias, ng.normal(bias)), y]), w, u, bias)
    c = 0
    states = []
    steps = values.transpose(1, 2, 0)
    for each in steps[::-1] if backward else steps:
        h, c = STEPS[kind](w @ each, u @ h, h, c, b[..., None])
        states.append(h)
    assert_close(found, h if backward else np.stack(states, 1))


def test_init_is_called_for_each_gate():
    seen = []
    x = given(REC=2, F=5)[0]
    inner = np.arange(36).reshape(4, 3, 3)
    layer = neon.LSTM(3, lambda axes: seen.append(axes.lengths) or len(seen), inner)
    w, _, u = run(*layer(x).variables())
    assert seen == [(3, 5)] * 4
    assert_close(w[:, 0, 0], [1, 2, 3, 4])
    assert_close(u, inner)
    assert_close(run(neon.GRU(3, 0, inner[1])(x).variables()[2])[0], [inner[1]] * 3)


def test_a_decoder_goes_on_from_an_encoders_state():
    x = given(REC=5, F=3, N=2)[0]
    layer = neon.LSTM(3, INIT)
    states = [ng.slice_along_axis(s, x.axes[0], -1) for s in layer(x[:2], return_cell_state=True)]
    whole, rest, stacked = run(layer(x), layer(x[2:], init_state=states), layer(layer(x)))
    assert_close(rest, whole[:, 2:])
    assert_close(stacked, run(layer(ng.constant(whole, axes(F=3, REC=5, N=2))))[0])


@pytest.mark.parametrize("kind", STEPS)
def test_training_and_inference_each_carry_their_own_state(reference, kind):
    values = given(REC=4, F=3, N=2)[1]
    x = ng.placeholder([ng.make_axis(name="REC"), *axes(F=3, N=2)])
    layer = kind(5, INIT, reset_cells=False)
    y = layer(x)
    train = reference.computation(ng.sequential([neon.Adam(0)(y), y]), x)
    with neon.Layer.inference_mode_on():
        infer = reference.computation(layer(x), x)
        single = reference.computation(layer(ng.constant(values[..., :1], axes(REC=4, F=3, N=1))))
    start = train(values[:1])
    whole = infer(values)
    alone = single()
    assert_close(np.concatenate([start, train(values[1:])], 1), whole)
    assert_close(alone, whole[..., :1])
    carried = [name for name, tensor in layer.tensors.items() if tensor.metadata.get("carried")]
    assert len(carried) == (6 if kind is neon.LSTM else 3)


def test_carried_state_needs_whole_batches_of_one_length(reference, monkeypatch):
    layer = neon.Recurrent(1, 1, reset_cells=False)
    x = ng.placeholder([*axes(REC=1), neon.ax.N])
    for length in (3, 2):
        monkeypatch.setattr(neon.ax.N, "length", length)
        step = reference.computation(layer(x), x)
        assert_close([step(np.ones((1, length))).mean() for _ in range(2)], [1, 2])
    with pytest.raises(ValueError, match="needs whole batches of 2"):
        step([[1]])


def test_both_directions():
    x = given(F=2, REC=3, N=4)[0]
    outputs = []
    for options in ({}, {"sum_out": True}, {"concat_out": True}):
        outputs.append(neon.BiRNN(1, 0.5, **options)(x))
    flipped = neon.Recurrent(1, 0.5)(x[:, ::-1])
    ahead, back, summed, joined, expected = run(*outputs[0], *outputs[1:], flipped[:, ::-1])
    assert_close(back, expected)
    assert_close(summed, ahead + back)
    assert_close(joined, np.concatenate([ahead, back]))
    assert [y.shape for y in neon.BiRNN(5, INIT)(outputs[0])] == [(5, 3, 4)] * 2


# Attention.


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masked", [None, "keys", "pairs"])
def test_attention(reference, causal, masked):
    _, values = given(N=2, REC=3, F=6)
    memory, others = given(N=2, REC=4, G=5)
    x = ng.placeholder(axes(N=None, REC=None, F=6))
    seen = np.ones((2, 3, 4))
    mask = None
    if masked == "keys":
        keys = np.array([[0, 1, 1, 0], [1, 0, 1, 1]])
        seen *= keys[:, None]
        mask = ng.constant(keys, axes(N=2, REC=4))
    elif masked == "pairs":
        pairs = 1 - np.eye(3, 4)
        seen *= pairs
        mask = ng.constant(pairs, axes(REC=3, KEY=4))
    y = neon.MultiHeadAttention(2, INIT, causal=causal)(x, memory, mask)
    found, q, k, v, out = reference.computation([y, *y.variables()], x)(values)
    powers = np.exp(np.einsum("hdf,ntf,hdg,nsg->hnts", q, values, k, others) / np.sqrt(3))
    powers *= np.tril(seen) if causal else seen
    weights = powers / (powers.sum(-1, keepdims=True) + 1e-30)
    assert_close(found, np.einsum("hnts,hdg,nsg,fhd->ntf", weights, v, others, out))


@pytest.mark.on_devices
def test_rotary_attention_over_any_length():
    _, values = given(N=2, REC=5, F=8)
    x = ng.placeholder(axes(N=None, REC=None, F=8))
    y = neon.MultiHeadAttention(2, INIT, causal=True, rotary=50)(x)
    found, *weights, out = ng.transformers.make_transformer().computation([y, *y.variables()], x)(values)
    q, k, v = (np.einsum("hdf,ntf->nhtd", w, values) for w in weights)
    turns = np.exp(1j * np.outer(range(5), [1, 50**-0.5]))
    q, k = ((each[..., :2] + 1j * each[..., 2:]) * turns for each in (q, k))
    powers = np.tril(np.exp(np.einsum("nhtd,nhsd->nhts", q, k.conj()).real / 2))
    assert_close(found, np.einsum("nhts,nhsd,fhd->ntf", powers / powers.sum(-1, keepdims=True), v, out))


@pytest.mark.on_devices
def test_attention_dropout():
    """With equal scores and values of 1, each output is the share of its 50 keys that was kept, over 0.8."""
    x = ng.constant(1, axes(N=40, REC=50, F=1))
    layer = neon.MultiHeadAttention(1, 1, keep=0.8)
    with neon.Layer.inference_mode_on():
        inference = layer(x)
    transformer = ng.transformers.make_transformer()
    both = neon.make_bound_computation(transformer, {"training": layer(x), "inference": inference}, {})
    first, second = both({}), both({})
    assert_close(first["inference"], np.ones(x.shape))
    kept = first["training"] * 0.8 * 50
    np.testing.assert_allclose(kept, kept.round(), atol=1e-3)
    assert kept.mean() == pytest.approx(50 * 0.8, abs=0.3)
    assert kept.var() == pytest.approx(50 * 0.8 * 0.2, rel=0.15)
    assert (first["training"] != second["training"]).any()
    with pytest.raises(ng.NGraphError, match="MultiHeadAttention drops values"):
        neon.loop_eval([{}], both)


# Groups, norms and upsampling.


@pytest.mark.on_devices
@pytest.mark.parametrize(("groups", "outputs"), [(2, 6), (4, 4), (4, 8)])
def test_grouped_convolution(groups, outputs):
    x, values = given(N=2, W=6, C=4)
    y = neon.Convolution((3, outputs), INIT, groups=groups)(x)
    compiled = ng.transformers.make_transformer().computation([y, *y.variables()])
    found, w = compiled()
    windows = sliding_window_view(values, 3, axis=1).reshape(2, 4, groups, -1, 3)
    expected = np.einsum("nwgcr,crgk->nwgk", windows, w.reshape(4 // groups, 3, groups, -1))
    assert_close(found, expected.reshape(2, 4, outputs))
    assert str(compiled).count("axes.conv") == 1


@pytest.mark.on_devices
def test_rms_and_group_norms():
    x, values = given(H=3, N=2, C=6, REC=2, W=2)
    gamma = np.arange(6.0)
    group_norm = neon.GroupNorm(2, 0.1, gamma, 1)
    results = [neon.RMSNorm(0.1, 2)(x), group_norm(x), group_norm(ng.flatten(x, [*x.axes[1:4], x.axes[::4]]))]
    by_rms, by_group, flattened = ng.transformers.make_transformer().computation(results)()
    assert_close(by_rms, 2 * values / np.sqrt((values**2).mean((0, 2, 4), keepdims=True) + 0.1))
    groups = values.reshape(3, 2, 2, 3, 2, 2)
    centred = groups - groups.mean((0, 3, 5), keepdims=True)
    standard = centred / np.sqrt(groups.var((0, 3, 5), keepdims=True) + 0.1)
    expected = standard.reshape(values.shape) * gamma[:, None, None] + 1
    assert_close(by_group, expected)
    assert_close(flattened, np.moveaxis(expected, 0, 3).reshape(2, 6, 2, 6))


@pytest.mark.on_devices
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample_and_its_gradient_over_any_size(mode):
    def matrix(length, factor):
        if mode == "nearest":
            return np.eye(length).repeat(factor, 1)
        centres = (np.arange(length * factor) + 0.5) / factor - 0.5
        return np.array([np.interp(centres, range(length), row) for row in np.eye(length)])

    x = ng.placeholder(axes(W=None, N=2, H=None))
    y = neon.Upsample((2, 3), mode)(x)
    gradient = ng.deriv(ng.sum(y * y, out_axes=()) / 2, x)
    compiled = ng.transformers.make_transformer().computation([y, gradient], x)
    assert y.axes.names == x.axes.names
    assert "scatter" not in str(compiled)
    for width, height in [(4, 3), (1, 2)]:
        _, values = given(W=width, N=2, H=height)
        across, down = matrix(width, 3), matrix(height, 2)
        expected = np.einsum("wnh,wv,hg->vng", values, across, down)
        found, back = compiled(values)
        assert_close(found, expected)
        assert_close(back, np.einsum("vng,wv,hg->wnh", expected, across, down))


@pytest.mark.parametrize(
    ("make", "lengths", "message"),
    [
        (lambda: neon.Convolution((1, 4), INIT, groups=3), {}, "4 output channels into 3 groups"),
        (lambda: neon.Convolution((1, 4), INIT, groups=2), {"C": 3, "W": 2}, "channels into 2 groups"),
        (lambda: neon.Deconvolution((1, 4), INIT, groups=2), {}, "Deconvolution has no groups"),
        (lambda: neon.GroupNorm(2), {"C": 3}, "channels into 2 groups"),
        (lambda: neon.GroupNorm(2), {"H": 2, "W": 2}, "no axis 'C'"),
        (lambda: neon.Upsample(1.5), {}, "factors must be a whole number"),
        (lambda: neon.Upsample(2, "cubic"), {}, "'nearest' or 'linear'"),
        (lambda: neon.Upsample(2), {"F": 2}, "no axis 'D', 'H' or 'W'"),
        (lambda: neon.Upsample((2, 2)), {"W": 2}, "no axis 'H'"),
        (lambda: neon.MultiHeadAttention(2, INIT, rotary=True), {"REC": 2, "F": 6}, "even depth, not 3"),
        (lambda: neon.MultiHeadAttention(2, INIT, rotary=0), {}, "rotary, unless"),
        (lambda: neon.MultiHeadAttention(2, INIT, keep=0), {}, "keep must be"),
    ],
)
def test_groups_factors_and_rotary_positions_must_fit(make, lengths, message):
    with pytest.raises(ng.NGraphError, match=message):
        make()(ng.placeholder(axes(**lengths)))


# Containers.


def test_branches_are_matched_and_never_broadcast():
    x, values = given(N=2, F=3)
    named = axes(G=3)

    def doubled(**outputs):
        return neon.Linear(2 * np.eye(3), **outputs)

    sums = [
        neon.ResidualModule([doubled(nout=3), doubled(nout=3)])(x),
        neon.ResidualModule(doubled(axes=named), doubled(nout=3))(x),
    ]
    assert [y.axes.names for y in sums] == [("N", "F"), ("G", "N")]
    for found, expected in zip(run(*sums), [5 * values, 4 * values.T], strict=True):
        assert_close(found, expected)


def test_parallel():
    x, values = given(F=3, N=2)
    image, pixels = given(H=2, C=3)
    dense = neon.Parallel([neon.Linear(1, 2), neon.Identity()])(x)
    joined, channels = run(dense, neon.Parallel([abs, [abs, ng.negative]])(image))
    assert_close(joined, [values.sum(0), values.sum(0), *values])
    assert_close(channels, np.concatenate([abs(pixels), -abs(pixels)], 1))
    assert neon.Parallel([neon.Identity()] * 2, None)(x) == [x, x]


# On the CPU.


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [neon.Deconvolution((2, 3), INIT, 2, batch_norm=True), neon.Pooling((3,), 2)],
        lambda: [neon.GRU(4, INIT), neon.MultiHeadAttention(2, INIT, causal=True)],
    ],
)
def test_a_smaller_batch_trains_as_a_whole_one_does(monkeypatch, layers):
    monkeypatch.setattr(neon.ax.N, "length", 3)
    values = given(N=2, C=2, W=3, REC=3)[1]
    costs = []
    for device, batch in (("cpu", neon.ax.N), ("reference", ng.make_axis(2, "N"))):
        ng.seed(1)
        x = ng.placeholder([batch, *axes(C=2, W=3, REC=3)])
        cost = ng.mean(ng.square(neon.Sequential(layers())(x) - 1))
        update = neon.GradientDescentMomentum(0.01, 0.9)(cost)
        with ng.transformers.make_transformer_factory(device)() as transformer:
            step = transformer.computation(ng.sequential([update, cost]), x)
            costs.append([step(values) for _ in range(3)])
    assert_close(*costs)


# User errors.


def apply_twice(layer, first, second):
    return [layer(given(**lengths)[0]) for lengths in (first, second)]


def apply(layer, *arguments, **lengths):
    """Call a layer on a random constant with these axes."""
    return layer(given(**lengths)[0], *arguments)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: neon.Linear(INIT), "give nout"),
        (lambda: neon.Linear(INIT, 0), "nout must be a whole number of at least 1, not 0"),
        (lambda: neon.Linear(INIT, 2, axes(Y=3)), r"nout is 2, but the axes are \(Y: 3\)"),
        (lambda: neon.Linear(INIT, 2, name=3), "name is a string"),
        (lambda: apply(neon.Linear(np.ones((3, 2)), 2), F=3), r"shape \(3, 2\) does not fit"),
        (lambda: apply(neon.Linear(neon.GlorotInit, 2), F=3), r"make one, as in GlorotInit\(\)"),
        (lambda: apply(neon.Linear(None, 2), F=3), "expected a number or an array"),
        (lambda: neon.Affine(INIT, 2, activation=neon.Tanh), r"make one, as in Tanh\(\)"),
        (lambda: neon.Sequential([TANH, "relu"]), "item 1 of layers must be a layer"),
        (lambda: neon.Sequential(TANH), "must be a list"),
        (
            lambda: apply_twice(neon.Affine(INIT, 2, name="fc"), {"F": 3}, {"F": 4}),
            "Affine 'fc' made its weights",
        ),
        (lambda: apply_twice(neon.Linear(INIT, 2), {"F": 3}, {"G": 3}), "other axes"),
        (lambda: apply_twice(neon.BatchNorm(), {"F": 3, "N": 2}, {"F": 3, "G": 1, "N": 2}), "other axes"),
        (lambda: apply_twice(neon.Convolution((1, 2), INIT), {"C": 3}, {"C": 2}), "other axes"),
        (lambda: neon.Dropout(0), "keep must be a number above 0 and at most 1"),
        (lambda: neon.Dropout(1.5), "keep must be"),
        (lambda: neon.BatchNorm(rho=2), "rho must be"),
        (lambda: apply(neon.BatchNorm(), F=3), "no axis to take statistics over"),
        (lambda: neon.UniformInit(1, 0), "low must be at most high"),
        (lambda: neon.LookupTable(4, 2, INIT, pad_idx=4), "pad_idx must be below"),
        (lambda: neon.Convolution((3, 3, 2), INIT, padding="half"), "unknown padding 'half'"),
        (lambda: neon.Convolution((3, 3, 2), INIT, padding=-1), "padding is a whole number"),
        (lambda: neon.Convolution((3, 3, 2), INIT, (1, 2, 3)), "strides must be .* each of H, W"),
        (lambda: neon.Convolution((3, 3, 2), INIT, {"str_h": 2}), "strides must be"),
        (lambda: neon.Convolution((3,), INIT), "filter_shape is"),
        (lambda: apply(neon.Convolution((3, 3, 2), INIT), C=1, W=5), "axis 'H', which the input lacks"),
        (lambda: apply(neon.Convolution((3, 2), INIT), F=2, W=5), "no axis 'C'"),
        (
            lambda: apply(neon.Convolution((9, 2), INIT), W=3),
            "spans 9 along axis 'W', but the input has only 3",
        ),
        (lambda: apply(neon.Convolution((3, 2), INIT, 1, 1, 3), W=4), "spans 7 .* only 6 with its padding"),
        (lambda: apply(neon.Pooling((4,)), W=3), "spans 4 along axis 'W'"),
        (lambda: neon.Affine(INIT, 2, neon.Rectlin()), "bias_init .* is Rectlin; .* as activation="),
        (lambda: neon.Affine(INIT, 2, ng.gelu), "bias_init .* is gelu"),
        (lambda: neon.Recurrent(3, INIT, neon.Tanh()), "init_inner .* is Tanh; .* as activation="),
        (lambda: neon.LSTM(3, INIT, neon.Tanh), "init_inner .* is Tanh"),
        (lambda: neon.Pooling(2), "pool_shape must be a tuple"),
        (lambda: neon.Pooling((2, 2), pool_type="min"), "pool_type is"),
        (lambda: apply(neon.LSTM(2, INIT), F=3), "needs the axis 'REC'"),
        (lambda: apply(neon.LSTM(2, INIT), 0, REC=3), r"init_state must be \(hidden, cell\)"),
        (lambda: apply(neon.GRU(2, INIT), given(G=3)[0], REC=3), "init_state does not fit"),
        (lambda: neon.BiRNN(2, INIT, sum_out=True, concat_out=True), "choose one"),
        (lambda: apply(neon.MultiHeadAttention(2, INIT), REC=2, F=3), "among 2 heads"),
        (lambda: apply(neon.MultiHeadAttention(1, INIT), None, given(F=3)[0], REC=2, F=3), "extra axis 'F'"),
        (lambda: apply(neon.ResidualModule(neon.Linear(INIT, 2)), F=3), "cannot add branches"),
        (lambda: apply(neon.ResidualModule(neon.Linear(INIT, axes=axes(G=3))), F=3), "cannot add branches"),
        (
            lambda: apply(neon.ResidualModule(neon.GRU(3, INIT, return_sequence=False)), F=3, REC=2),
            "cannot add",
        ),
        (lambda: neon.Parallel([TANH], "sum"), "mode is"),
        (lambda: apply(neon.Parallel([TANH, TANH]), A=2, B=3), "which axis to join"),
    ],
)
def test_a_user_error_names_the_users_line(make, message):
    with pytest.raises(ValueError, match=rf"test_neon_layers\.py:\d+: .*{message}"):
        make()
