"""From the same weights, ten steps of each neon layer and optimiser follow PyTorch's losses.

torch is too large for the dev extra, so `make conformance` runs these, in the benchmarks' environment.
"""

import math
from bisect import bisect

import numpy as np
import pytest

import ngraph as ng
from ngraph.frontends import neon

torch = pytest.importorskip("torch", reason="needs torch; `make conformance` runs it")
nn, F, optim = torch.nn, torch.nn.functional, torch.optim

STEPS = 10
INIT = neon.GaussianInit(0, 0.3)
FLAT = {"N": 6, "F": 7}
TIME = {"N": 3, "REC": 5, "F": 6}
IMAGE = {"N": 3, "C": 2, "H": 7, "W": 8}


@pytest.fixture(autouse=True)
def seeded():
    ng.seed(0)
    yield
    ng.seed(None)


def train_both(layer, lengths, forward, ours=None, theirs=None, rate=None, indices=None, accumulate=1):
    """Train a neon layer and its PyTorch twin on the same data, and compare their losses and weights.

    lengths: the input's axes.
    forward: the twin, a function of the input and then the variables, in the order in which they were made.
        Its result has N, then REC, then the features.
    ours, theirs: a neon optimiser, and a function that makes PyTorch's from the weights.
    rate: a function that gives PyTorch's learning rate at each step.
    indices: if given, the inputs are whole numbers below this.
    accumulate: the number of batches in each of the ten updates.
    """
    random = np.random.default_rng(0)
    x = ng.placeholder([ng.make_axis(length, name) for name, length in lengths.items()])
    y = layer(x)
    batch_then_time = y.axes.batch_axes() | (y.axes - y.axes.feature_axes())
    y = ng.axes_with_order(y, batch_then_time | y.axes)
    target = ng.placeholder(y.axes)
    cost = ng.mean(ng.square(y - target), y.axes.sample_axes())
    update = (ours or neon.GradientDescentMomentum(0.2, 0.9))(cost)
    with ng.transformers.make_transformer() as transformer:
        step = transformer.computation(ng.sequential([update, ng.mean(cost, out_axes=())]), x, target)
        weights = [
            torch.tensor(transformer.get_tensor_view_value(v), requires_grad=True) for v in y.variables()
        ]
        optimizer = theirs(weights) if theirs else optim.SGD(weights, 0.2, 0.9)
        found, expected = [], []
        for i in range(STEPS * accumulate):
            given = random.integers(indices, size=x.shape) if indices else random.normal(size=x.shape)
            given = given.astype(np.float32)
            wanted = random.normal(1, 1, y.shape).astype(np.float32)
            found.append(step(given, wanted))
            loss = F.mse_loss(forward(torch.tensor(given), *weights), torch.tensor(wanted))
            (loss / accumulate).backward()
            expected.append(loss.item())
            if (i + 1) % accumulate:
                continue
            if rate:
                optimizer.param_groups[0]["lr"] = rate(i // accumulate)
            optimizer.step()
            optimizer.zero_grad()
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, equal_nan=False)
        for variable, weight in zip(y.variables(), weights, strict=True):
            np.testing.assert_allclose(
                transformer.get_tensor_view_value(variable), weight.detach(), atol=1e-4
            )


def normed(x, gamma, beta):
    """Return PyTorch's batch norm in training mode, with neon's default epsilon."""
    return F.batch_norm(x, None, None, gamma, beta, training=True, eps=1e-3)


def outputs_first(filter):
    """Reorder a neon filter as PyTorch's convolution takes it."""
    return filter.movedim(-1, 0)


def inputs_first(filter):
    """Reorder a neon filter as PyTorch's transposed convolution takes it."""
    return filter.movedim(-1, 1)


def conv(k=3):
    return neon.Convolution((2, 2, k), INIT)


def convolved(x, w):
    return F.conv2d(x, outputs_first(w))


def recurrent(kind, x, w, b, u, back=False, state=None, **options):
    """Run PyTorch's recurrent layer with neon's W, b and U. Return the outputs and the last state."""
    units = u.shape[-1]
    # PyTorch adds a second bias to U h. In neon, only the GRU's candidate has one.
    hidden_bias = torch.zeros(w.numel() // w.shape[-1])
    if kind is nn.GRU:
        hidden_bias = torch.cat([hidden_bias[: 2 * units], b[3]])
        b = b[:3]
    parameters = {
        "weight_ih_l0": w.flatten(0, -2),
        "weight_hh_l0": u.flatten(0, -2),
        "bias_ih_l0": b.flatten(),
        "bias_hh_l0": hidden_bias,
    }
    module = kind(w.shape[-1], units, batch_first=True, **options)
    y, state = torch.func.functional_call(module, parameters, (x.flip(1) if back else x, state))
    return (y.flip(1) if back else y), state


def rnn(*arguments, **options):
    return recurrent(nn.RNN, *arguments, **options)[0]


def normed_rnn(x, w, gamma, beta, b, u):
    projected = normed((x @ w.T).mT, gamma, beta).mT
    return rnn(projected, torch.eye(len(w)), b, u)


def attention(x, *weights, **options):
    q, q_bias, k, k_bias, v, v_bias, out, bias = weights
    width = x.shape[-1]
    parameters = {
        "in_proj_weight": torch.cat([q, k, v]).reshape(-1, width),
        "in_proj_bias": torch.cat([q_bias, k_bias, v_bias]).flatten(),
        "out_proj.weight": out.flatten(1),
        "out_proj.bias": bias,
    }
    module = nn.MultiheadAttention(width, len(q), batch_first=True)
    return torch.func.functional_call(module, parameters, (x, x, x), options)[0]


VISIBLE = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1], [1, 0, 1, 1, 0]])
FUTURE = torch.ones(5, 5, dtype=torch.bool).triu(1)

LAYERS = {
    "Linear": (lambda: neon.Linear(INIT, 5), IMAGE, lambda x, w: x.flatten(1) @ w.flatten(1).T),
    "Bias": (lambda: neon.Bias(INIT), IMAGE, lambda x, b: x + b[:, None, None]),
    "Bias, not shared": (lambda: neon.Bias(INIT, shared=False), IMAGE, torch.add),
    "Affine": (lambda: neon.Affine(INIT, 5, INIT), TIME, F.linear),
    "Affine, batch norm": (
        lambda: neon.Affine(INIT, 5, batch_norm=True),
        FLAT,
        lambda x, w, *norm: normed(x @ w.T, *norm),
    ),
    "Activation, Preprocess": (
        lambda: neon.Sequential([neon.Preprocess(abs), neon.Linear(INIT, 5), neon.Activation(ng.gelu)]),
        FLAT,
        lambda x, w: F.gelu(x.abs() @ w.T),
    ),
    "BatchNorm": (neon.BatchNorm, IMAGE, normed),
    "BatchNorm over time": (neon.BatchNorm, TIME, lambda x, *norm: normed(x.mT, *norm).mT),
    "LayerNorm": (
        lambda: neon.Sequential([neon.Linear(INIT, 5), neon.LayerNorm()]),
        TIME,
        lambda x, w, *norm: F.layer_norm(x @ w.T, [5], *norm),
    ),
    "Convolution": (
        lambda: neon.Convolution((3, 2, 5), INIT, (2, 1), (1, 2), (1, 2), INIT, neon.Rectlin()),
        IMAGE,
        lambda x, w, b: F.conv2d(x, outputs_first(w), b, (2, 1), (1, 2), (1, 2)).relu(),
    ),
    "Convolution, same, batch norm": (
        lambda: neon.Convolution((3, 3, 5), INIT, padding="same", dilation=2, batch_norm=True),
        IMAGE,
        lambda x, w, *norm: normed(F.conv2d(x, outputs_first(w), padding="same", dilation=2), *norm),
    ),
    "Convolution, causal": (
        lambda: neon.Convolution((3, 4), INIT, padding="causal", dilation=2),
        {"N": 3, "C": 2, "W": 9},
        lambda x, w: F.conv1d(F.pad(x, (4, 0)), outputs_first(w), dilation=2),
    ),
    "Convolution, full, 3-D": (
        lambda: neon.Convolution((2, 3, 2, 3), INIT, padding="full"),
        {"N": 2, "C": 2, "D": 3, "H": 4, "W": 5},
        lambda x, w: F.conv3d(x, outputs_first(w), padding=(1, 2, 1)),
    ),
    "Deconvolution": (
        lambda: neon.Sequential([conv(), neon.Deconvolution((3, 2, 4), INIT, 2, (1, 0), (1, 2), INIT)]),
        IMAGE,
        lambda x, v, w, b: F.conv_transpose2d(
            convolved(x, v), inputs_first(w), b, 2, (1, 0), dilation=(1, 2)
        ),
    ),
    "Deconvolution, same": (
        lambda: neon.Deconvolution((3, 4, 3), INIT, 2, "same"),
        IMAGE,
        lambda x, w: F.conv_transpose2d(x, inputs_first(w), None, 2, 1, (1, 0)),
    ),
    "Pooling, max": (
        lambda: neon.Sequential([conv(), neon.Pooling((3, 2), 2, (1, 0))]),
        IMAGE,
        lambda x, w: F.max_pool2d(convolved(x, w), (3, 2), 2, (1, 0)),
    ),
    "Pooling, avg": (
        lambda: neon.Sequential([conv(), neon.Pooling({"H": 3, "W": 3}, 2, "same", "avg")]),
        IMAGE,
        lambda x, w: F.avg_pool2d(convolved(x, w), 3, 2, 1, count_include_pad=False),
    ),
    "Recurrent": (lambda: neon.Recurrent(7, INIT, activation=neon.Tanh()), TIME, rnn),
    "Recurrent, backward, last": (
        lambda: neon.Recurrent(4, INIT, activation=neon.Rectlin(), backward=True, return_sequence=False),
        TIME,
        lambda *given: rnn(*given, back=True, nonlinearity="relu")[:, 0],
    ),
    "Recurrent, batch norm": (lambda: neon.Recurrent(4, INIT, None, neon.Tanh(), True), TIME, normed_rnn),
    "LSTM": (lambda: neon.LSTM(7, INIT), TIME, lambda *given: recurrent(nn.LSTM, *given)[0]),
    "GRU": (lambda: neon.GRU(7, INIT), TIME, lambda *given: recurrent(nn.GRU, *given)[0]),
    "GRU on LSTM": (
        lambda: neon.Sequential([neon.LSTM(3, INIT, backward=True), neon.GRU(3, INIT)]),
        TIME,
        lambda x, *w: recurrent(nn.GRU, recurrent(nn.LSTM, x, *w[:3], back=True)[0], *w[3:])[0],
    ),
    "BiRNN, sum": (
        lambda: neon.BiRNN(4, INIT, activation=neon.Tanh(), sum_out=True),
        TIME,
        lambda x, *w: rnn(x, *w[:3]) + rnn(x, *w[3:], back=True),
    ),
    "BiRNN, concat": (
        lambda: neon.BiRNN(4, INIT, activation=neon.Tanh(), concat_out=True),
        TIME,
        lambda x, *w: torch.cat([rnn(x, *w[:3]), rnn(x, *w[3:], back=True)], -1),
    ),
    "MultiHeadAttention": (lambda: neon.MultiHeadAttention(2, INIT, INIT), TIME, attention),
    "MultiHeadAttention, causal, mask": (
        lambda: (
            lambda x: neon.MultiHeadAttention(3, INIT, INIT, True)(x, mask=ng.constant(VISIBLE, x.axes[:2]))
        ),
        TIME,
        lambda *given: attention(*given, attn_mask=FUTURE, key_padding_mask=torch.tensor(VISIBLE == 0)),
    ),
    "Parallel": (
        lambda: neon.Parallel([conv(2), conv(3)]),
        IMAGE,
        lambda x, v, w: torch.cat([convolved(x, v), convolved(x, w)], 1),
    ),
    "ResidualModule": (
        lambda: neon.ResidualModule(neon.Affine(INIT, 5, activation=neon.Tanh()), neon.Linear(INIT, 5)),
        FLAT,
        lambda x, v, w: (x @ v.T).tanh() + x @ w.T,
    ),
}
"""The cases: a maker of the neon layer, the input's axes, and the layer's twin in PyTorch."""


@pytest.mark.parametrize("case", LAYERS)
def test_layers(case):
    make, lengths, forward = LAYERS[case]
    rate = 0.02 if case in ("Linear", "Deconvolution") else 0.2  # Their many inputs would diverge at 0.2.
    ours = neon.GradientDescentMomentum(rate, 0.9)
    train_both(make(), lengths, forward, ours, lambda weights: optim.SGD(weights, rate, 0.9))


def rotary_attention(x, q, k, v, out, base, causal):
    """Return attention with the rotary positions of Llama, as a product of complex numbers."""
    q, k, v = (torch.einsum("hdf,ntf->nhtd", w, x) for w in (q, k, v))
    depth = q.shape[-1]
    angles = torch.outer(torch.arange(x.shape[1]), base ** (-torch.arange(0, depth, 2) / depth))

    def rotated(y):
        turned = torch.complex(*y.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
        return torch.cat([turned.real, turned.imag], -1)

    mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=causal)
    return torch.einsum("fhd,nhtd->ntf", out, mixed)


WIDE_IMAGE = {"N": 3, "C": 4, "H": 5, "W": 6}
DEVICE_LAYERS = {
    "Convolution, groups": (
        lambda: neon.Sequential([conv(4), neon.Convolution((3, 2, 6), INIT, 2, 1, bias_init=INIT, groups=2)]),
        IMAGE,
        lambda x, v, w, b: F.conv2d(convolved(x, v), outputs_first(w), b, 2, 1, groups=2),
    ),
    "Convolution, depthwise": (
        lambda: neon.Sequential([conv(4), neon.Convolution((3, 3, 4), INIT, padding="same", groups=4)]),
        IMAGE,
        lambda x, v, w: F.conv2d(convolved(x, v), outputs_first(w), padding="same", groups=4),
    ),
    "RMSNorm": (
        lambda: neon.Sequential([neon.Linear(INIT, 5), neon.RMSNorm()]),
        TIME,
        lambda x, w, gamma: F.rms_norm(x @ w.T, [5], gamma),
    ),
    "GroupNorm": (
        lambda: neon.Sequential([conv(6), neon.GroupNorm(2)]),
        WIDE_IMAGE,
        lambda x, w, *norm: F.group_norm(convolved(x, w), 2, *norm),
    ),
    "GroupNorm, flat": (
        lambda: neon.Sequential([neon.Linear(INIT, 8), neon.GroupNorm(2)]),
        FLAT,
        lambda x, w, *norm: F.group_norm(x @ w.T, 2, *norm),
    ),
    "Upsample, nearest": (
        lambda: neon.Sequential([conv(), neon.Upsample((2, 3))]),
        IMAGE,
        lambda x, w: F.interpolate(convolved(x, w), scale_factor=(2, 3)),
    ),
    "Upsample, linear": (
        lambda: neon.Sequential([conv(), neon.Upsample((3, 2), "linear")]),
        IMAGE,
        lambda x, w: F.interpolate(convolved(x, w), scale_factor=(3, 2), mode="bilinear"),
    ),
    "Upsample, linear, 3-D": (
        lambda: neon.Sequential([neon.Bias(INIT, shared=False), neon.Upsample(2, "linear")]),
        {"N": 2, "C": 2, "D": 1, "H": 2, "W": 3},
        lambda x, b: F.interpolate(x + b, scale_factor=2, mode="trilinear"),
    ),
    "MultiHeadAttention, rotary, causal": (
        lambda: neon.MultiHeadAttention(2, INIT, causal=True, rotary=True),
        TIME | {"F": 8},
        lambda *given: rotary_attention(*given, 10_000, True),
    ),
    "MultiHeadAttention, rotary base": (
        lambda: neon.MultiHeadAttention(1, INIT, rotary=5),
        TIME,
        lambda *given: rotary_attention(*given, 5, False),
    ),
}
"""More cases, which also run on the other devices."""


@pytest.mark.on_devices(one_in=3)
@pytest.mark.parametrize("case", DEVICE_LAYERS)
def test_layers_on_devices(case):
    make, lengths, forward = DEVICE_LAYERS[case]
    train_both(make(), lengths, forward)


def test_lookup_table():
    layer = neon.LookupTable(5, 3, INIT, pad_idx=2)
    train_both(layer, {"N": 3, "REC": 4}, lambda x, w: F.embedding(x.long(), w, padding_idx=2), indices=5)


def test_state_that_is_carried_between_calls():
    state = None

    def forward(*given):
        nonlocal state
        y, last = recurrent(nn.LSTM, *given, state=state)
        state = tuple(each.detach() for each in last)
        return y

    train_both(neon.LSTM(4, INIT, reset_cells=False), TIME, forward)


def test_dropout():
    """PyTorch is given the masks that the same seed draws here."""
    ones = ng.constant(1, [ng.make_axis(6, "N"), ng.make_axis(7, "F")])
    masks = ng.transformers.make_transformer().computation(neon.Dropout(0.7)(ones) > 0)
    layer = neon.Sequential([neon.Bias(INIT), neon.Dropout(0.7)])
    train_both(layer, FLAT, lambda x, b: (x + b) * torch.tensor(masks()) / 0.7)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (neon.Rectlin(), F.relu),
        (neon.Rectlin(0.1), lambda x: F.leaky_relu(x, 0.1)),
        (neon.Rectlinclip(0.1, 0.5), lambda x: F.leaky_relu(x, 0.1).clamp(max=0.5)),
        (neon.Explin(0.7), lambda x: F.elu(x, 0.7)),
        (neon.Identity(), nn.Identity()),
        (neon.Softmax(), nn.Softmax(-1)),
        (neon.Tanh(), torch.tanh),
        (neon.Logistic(), torch.sigmoid),
    ],
)
def test_activations(ours, theirs):
    train_both(neon.Affine(INIT, 5, INIT, ours), TIME, lambda *given: theirs(F.linear(*given)))


def train_both_perceptrons(*optimizers, **options):
    layer = neon.Sequential([neon.Affine(INIT, 9, INIT, neon.Tanh()), neon.Affine(INIT, 3, INIT)])

    def forward(x, w1, b1, w2, b2):
        return F.linear(F.linear(x, w1, b1).tanh(), w2, b2)

    train_both(layer, FLAT, forward, *optimizers, **options)


OPTIMIZERS = {
    "plain": (lambda **o: neon.GradientDescentMomentum(0.1, **o), lambda w: optim.SGD(w, 0.1)),
    "momentum": (
        lambda **o: neon.GradientDescentMomentum(0.1, 0.9, 0.05, **o),
        lambda w: optim.SGD(w, 0.1, 0.9, weight_decay=0.05),
    ),
    "Nesterov": (
        lambda **o: neon.GradientDescentMomentum(0.1, 0.8, 0.05, True, **o),
        lambda w: optim.SGD(w, 0.1, 0.8, weight_decay=0.05, nesterov=True),
    ),
    "RMSProp": (neon.RMSProp, lambda w: optim.RMSprop(w, 0.002, 0.95, 1e-6)),
    "RMSProp, large epsilon": (
        lambda **o: neon.RMSProp(0.8, 0.05, 0.1, **o),
        lambda w: optim.RMSprop(w, 0.05, 0.8, 0.1),
    ),
    "Adam": (neon.Adam, optim.Adam),
    "Adam, large epsilon": (
        lambda **o: neon.Adam(0.05, 0.7, 0.9, 0.1, **o),
        lambda w: optim.Adam(w, 0.05, (0.7, 0.9), 0.1),
    ),
    "AdamW": (neon.AdamW, optim.AdamW),
    "AdamW, strong decay": (
        lambda **o: neon.AdamW(0.05, 0.7, 0.9, 0.1, 0.5, lambda v: v.name == "bias", **o),
        lambda w: optim.AdamW(
            [{"params": w[::2]}, {"params": w[1::2], "weight_decay": 0}], 0.05, (0.7, 0.9), 0.1, 0.5
        ),
    ),
    "Adagrad": (neon.Adagrad, lambda w: optim.Adagrad(w, 0.001, eps=1e-8)),
    "Adagrad, large epsilon": (
        lambda **o: neon.Adagrad(0.1, 0.1, **o),
        lambda w: optim.Adagrad(w, 0.1, eps=0.1),
    ),
}
"""The cases: a maker of neon's optimiser from clipping options, and a maker of PyTorch's from weights."""


@pytest.mark.parametrize("case", OPTIMIZERS)
def test_optimizers(case):
    ours, theirs = OPTIMIZERS[case]
    train_both_perceptrons(ours(), theirs)


@pytest.mark.on_devices(one_in=3)
@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize(
    "case", ["momentum", "RMSProp", "Adam, large epsilon", "AdamW, strong decay", "Adagrad, large epsilon"]
)
def test_clipping(case, accumulate):
    ours, theirs = OPTIMIZERS[case]

    def clipping(weights):
        def before(*_):
            nn.utils.clip_grad_norm_(weights, 1.5)
            nn.utils.clip_grad_value_(weights, 0.2)

        def after(*_):
            for weight in weights:
                weight.data.clamp_(-0.5, 0.5)

        optimizer = theirs(weights)
        optimizer.register_step_pre_hook(before)
        optimizer.register_step_post_hook(after)
        return optimizer

    limits = {"gradient_clip_norm": 1.5, "gradient_clip_value": 0.2, "weight_clip_value": 0.5}
    train_both_perceptrons(ours(accumulate=accumulate, **limits), clipping, accumulate=accumulate)


@pytest.mark.parametrize(
    ("policy", "factor"),
    [
        ({"name": "fixed"}, lambda i: 1),
        ({"name": "step", "gamma": 0.5, "stepsize": 3}, lambda i: 0.5 ** (i // 3)),
        ({"name": "schedule", "gamma": 0.5, "schedule": [2, 7]}, lambda i: 0.5 ** bisect([2, 7], i)),
        ({"name": "exp", "gamma": 0.8}, lambda i: 0.8**i),
        ({"name": "inv", "gamma": 0.5, "power": 0.75}, lambda i: (1 + 0.5 * i) ** -0.75),
        ({"name": "poly", "max_iter": 8, "power": 0.5}, lambda i: max(1 - i / 8, 0) ** 0.5),
        ({"name": "sigmoid", "gamma": -1, "stepsize": 4}, lambda i: 1 / (1 + math.exp(i - 4))),
        ({"name": "provided", "lr_placeholder": ng.placeholder((), initial_value=0.05)}, lambda i: 0.5),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else "",
)
def test_policies(policy, factor):
    ours = neon.GradientDescentMomentum({"base_lr": 0.1} | policy, 0.9)
    train_both_perceptrons(ours, rate=lambda i: 0.1 * factor(i))


def warmed_up(optimizer, scheduler):
    ramp = optim.lr_scheduler.LinearLR(optimizer, 1 / 4, total_iters=3)
    return optim.lr_scheduler.ChainedScheduler([ramp, scheduler])


SCHEDULES = {
    "cosine": (
        {"name": "cosine", "base_lr": 0.1, "max_iter": 9, "min_lr": 0.02},
        lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 9, 0.02),
    ),
    "cosine, warm-up": (
        {"name": "cosine", "base_lr": 0.1, "max_iter": 12, "warmup": 4},
        lambda o: warmed_up(o, optim.lr_scheduler.CosineAnnealingLR(o, 12)),
    ),
    "step, warm-up": (
        {"name": "step", "base_lr": 0.1, "gamma": 0.5, "stepsize": 3, "warmup": 4},
        lambda o: warmed_up(o, optim.lr_scheduler.StepLR(o, 3, 0.5)),
    ),
    "function": (
        lambda i: ng.where(i < 3, 0.1, 0.1 / ng.sqrt(i + 1)),
        lambda o: optim.lr_scheduler.LambdaLR(o, lambda i: 1 if i < 3 else (i + 1) ** -0.5),
    ),
}
"""The cases: neon's learning rate, and a maker of PyTorch's scheduler from an optimiser."""


@pytest.mark.on_devices(one_in=3)
@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("case", SCHEDULES)
def test_schedulers(case, accumulate):
    rate, make_scheduler = SCHEDULES[case]
    idle = optim.SGD([torch.zeros(1)], 0.1)
    scheduler = make_scheduler(idle)
    rates = []
    for _ in range(STEPS):
        rates.append(idle.param_groups[0]["lr"])
        idle.step()
        scheduler.step()
    ours = neon.GradientDescentMomentum(rate, 0.9, accumulate=accumulate)
    train_both_perceptrons(ours, rate=rates.__getitem__, accumulate=accumulate)


class Stream(torch.utils.data.IterableDataset):
    """A dataset with no length, so that its loader's `len` raises an error."""

    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        return iter(self.examples)


@pytest.mark.parametrize("kind", ["tuples", "dicts", "stream"])
def test_a_data_loader_trains_and_resumes(tmp_path, kind):
    """Three shuffled passes follow PyTorch, and a restart in the second ends with the same bits."""
    examples = [(torch.tensor([n / 10, 1]), torch.tensor(n)) for n in range(10)]
    datasets = {
        "tuples": examples,
        "dicts": [{"y": y, "x": x} for x, y in examples],
        "stream": Stream(examples),
    }

    def make_loader(data):
        generator = torch.Generator().manual_seed(1)
        return torch.utils.data.DataLoader(data, 4, shuffle=kind != "stream", generator=generator)

    def program(name, stop=None):
        batch, features = ng.make_axis(name="N"), ng.make_axis(2)
        inputs = {"x": ng.placeholder([batch, features]), "y": ng.placeholder([batch])}
        w = ng.variable([features])
        cost = ng.square(ng.dot(inputs["x"], w) - inputs["y"])
        transformer = ng.transformers.make_transformer()
        update = ng.sequential([neon.AdamW(0.1)(cost), ng.mean(cost, out_axes=())])
        step = neon.make_bound_computation(transformer, {"batch_cost": update}, inputs)
        evaluate = neon.make_bound_computation(transformer, {"cost": cost}, inputs)
        held_out = make_loader(datasets[kind])
        callbacks = neon.make_default_callbacks(transformer, None, 2, step, None, held_out, evaluate, False)
        callbacks += [
            neon.Checkpoint(transformer, step, tmp_path / name, 2),
            lambda n, _: n == stop and 1 / 0,
        ]
        loader = make_loader(datasets[kind])
        for _ in range(3):
            neon.loop_train(loader, step, callbacks)
        return transformer.get_tensor_view_value(w), neon.loop_eval(held_out, evaluate)["cost"]

    w = torch.zeros(2, requires_grad=True)
    optimizer = optim.AdamW([w], 0.1)
    loader = make_loader(examples)
    for x, y in (batch for _ in range(3) for batch in loader):
        optimizer.zero_grad()
        F.mse_loss(x @ w, y.float()).backward()
        optimizer.step()
    whole, cost = program("whole")
    np.testing.assert_allclose(whole, w.detach(), atol=1e-4)
    assert cost == pytest.approx(np.mean([(x @ w - y).item() ** 2 for x, y in examples]), rel=1e-4)
    with pytest.raises(ZeroDivisionError):
        program("resumed", stop=5)
    np.testing.assert_array_equal(program("resumed")[0], whole)
