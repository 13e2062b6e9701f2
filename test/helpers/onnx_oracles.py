"""Hard inputs for ONNX's float operators, and each operator's specification written in f64 NumPy.

Nothing here comes from ngraph or from onnx.reference. A family is a function that yields its cases.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from precision import (
    BF16,
    F16,
    LONG,
    Sized,
    linear,
    log_softmax,
    log_sum_exp,
    mean,
    sigmoid,
    softmax,
    standardized,
    total,
)


class Case(NamedTuple):
    operator: str
    operands: list
    """An f64 array is fed in the type under test. Any other is stored as it is, and None is left out."""
    oracle: Callable
    """From the f64 operands, as that type holds them, to a result or a list of results."""
    attributes: dict = {}


class Inputs:
    def __init__(self, dtype, seed):
        self.dtype, self.random = dtype, np.random.default_rng(seed)
        self.large = 1e4 if dtype == F16 else 1e15
        """A magnitude whose square overflows an f16, and whose squares still add up in f32."""

    def normal(self, *shape):
        return self.random.standard_normal(shape)

    def scalars(self):
        """Return special values, and numbers of either sign over the type's whole range."""
        info = ml_dtypes.finfo(self.dtype)
        sizes = np.geomspace(max(float(info.smallest_subnormal), 1e-37), float(info.max), 40)
        sizes = np.concatenate([sizes, [0, 0.5, 1, 2, 3, 11.5, 20, 88, np.inf], 4 * np.abs(self.normal(14))])
        return np.concatenate([sizes, -sizes, [np.nan]])

    def finite(self):
        return np.nan_to_num(self.scalars(), posinf=0, neginf=0)

    def rows(self, length=LONG):
        """Return rows of zeros, a constant, a mask, ordinary and large numbers, and one outlier."""
        mask, outlier = self.random.integers(0, 2, length), self.normal(length)
        outlier[length // 3] = 300
        constants = np.zeros(length), np.full(length, 200)
        return np.stack([*constants, mask, self.normal(length), self.large * self.normal(length), outlier])

    def logits(self, length=LONG):
        """Return those rows, and one that is mostly masked out."""
        masked = np.where(self.random.random(length) < 0.9, -np.inf, self.normal(length))
        masked[1] = 0
        return np.vstack([self.rows(length), masked])

    def image(self, channels=2, size=8):
        """Return a batch of one image of each of those kinds."""
        return self.rows(channels * size * size).reshape(-1, channels, size, size)


def ints(*values):
    return np.array(values, np.int64)


def f32(number):
    """Return a number as an attribute holds it."""
    return float(np.float32(number))


erf = np.vectorize(math.erf)


def gelu(x):
    return Sized(x * (1 + erf(x / math.sqrt(2))) / 2, np.abs(x))


def functions(inputs):
    exact = {"Neg": np.negative, "Round": np.rint, "Erf": erf, "IsNaN": np.isnan, "IsInf": np.isinf}
    for name in ("abs", "ceil", "floor", "sign", "sqrt", "exp", "log", "reciprocal"):
        exact[name.title()] = getattr(np, name)
    for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
        exact[name.title()] = getattr(np, name)
        exact[f"A{name}"] = getattr(np, f"arc{name}")
    for name, function in exact.items():
        yield Case(name, [inputs.scalars()], function)


def activations(inputs):
    x, finite, largest = inputs.scalars(), inputs.finite(), float(ml_dtypes.finfo(inputs.dtype).max)
    yield Case("Relu", [x], lambda x: np.maximum(x, 0))
    yield Case("Sigmoid", [x], sigmoid)
    yield Case("Softplus", [x], lambda x: np.logaddexp(x, 0))
    yield Case("Softsign", [finite], lambda x: x / (1 + np.abs(x)))
    yield Case("Mish", [finite], lambda x: x * np.tanh(np.logaddexp(x, 0)))
    yield Case("Swish", [finite], lambda x: x * sigmoid(x / 2), {"alpha": 0.5})
    yield Case("LeakyRelu", [x], lambda x: np.where(x < 0, x * f32(1e-9), x), {"alpha": 1e-9})
    yield Case("PRelu", [x, inputs.normal(len(x))], lambda x, slope: np.where(x < 0, x * slope, x))
    yield Case("Elu", [x], lambda x: np.where(x < 0, f32(0.3) * np.expm1(x), x), {"alpha": 0.3})
    yield Case("Celu", [x], lambda x: np.where(x < 0, 3 * np.expm1(x / 3), x), {"alpha": 3.0})
    yield Case("Selu", [x], lambda x: 1.05070102 * np.where(x < 0, 1.67326319 * np.expm1(x), x))
    yield Case("ThresholdedRelu", [x], lambda x: np.where(x > f32(0.9999), x, 0), {"alpha": 0.9999})
    yield Case("HardSigmoid", [x], lambda x: Sized(np.clip(f32(0.2) * x + 0.5, 0, 1), np.abs(x) < 3))
    yield Case("HardSwish", [finite], lambda x: Sized(x * np.clip(x / 6 + 0.5, 0, 1), np.abs(x) <= 3))
    if inputs.dtype != BF16:  # The operator does not take it.
        yield Case(
            "Shrink", [finite], lambda x: (np.abs(x) > 0.5) * (x - np.sign(x) * f32(0.1)), {"bias": 0.1}
        )
    yield Case("Gelu", [finite], gelu)
    yield Case(
        "Gelu",
        [finite],
        lambda x: Sized(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2, np.abs(x)),
        {"approximate": "tanh"},
    )
    yield Case("Clip", [x, np.array(-1.0)], lambda x, low: np.clip(x, low, largest))
    yield Case("Clip", [x, None, np.array(3.0)], lambda x, high: np.clip(x, -largest, high))
    gate, value = inputs.rows(16), inputs.normal(6, 16)
    yield Case("SwiGLU", [gate, value], lambda a, b: a * sigmoid(a) * b)
    yield Case("GeGLU", [gate, value], lambda a, b: Sized(gelu(a).values * b, np.abs(a * b)))


def arithmetic(inputs):
    x = inputs.scalars()
    y = inputs.random.permutation(x)
    exact = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power}
    for name, function in (exact | {"Max": np.maximum, "Min": np.minimum, "Less": np.less}).items():
        yield Case(name, [x, y], function)
    yield Case("Mod", [x, y], np.fmod, {"fmod": 1})
    yield Case("Pow", [x, np.float32(0.3)], lambda x: x ** f32(0.3))
    yield Case("Pow", [x, np.int64(3)], lambda x: x**3)
    terms = [np.full(64, 6e4), np.full(64, 5e4), inputs.normal(64), np.full(64, -6e4)]
    yield Case("Sum", terms, lambda *terms: total(np.stack(terms), 0))
    yield Case("Mean", terms, lambda *terms: mean(np.stack(terms), 0))
    yield Case("Where", [x > 0, x, y], lambda a, b: np.where(x > 0, a, b))
    yield Case(
        "Range", [*map(np.array, (-6e4, 6e4, 24.0))], lambda *ends: Sized(np.arange(*ends), np.abs(ends[0]))
    )


def reductions(inputs):
    x, last = inputs.rows(), ints(-1)
    oracles = {
        "Sum": total,
        "Mean": mean,
        "Max": lambda x: x.max(-1),
        "Min": lambda x: x.min(-1),
        "L1": lambda x: np.abs(x).sum(-1),
        "L2": lambda x: np.sqrt((x * x).sum(-1)),
        "SumSquare": lambda x: (x * x).sum(-1),
    }
    for name, oracle in oracles.items():
        yield Case(f"Reduce{name}", [x, last], oracle, {"keepdims": 0})
    yield Case("ReduceMean", [np.full((256, 256), 0.5)], lambda x: x.mean(keepdims=True))
    yield Case("ReduceLogSum", [np.abs(x), last], lambda x: np.log(x.sum(-1, keepdims=True)))
    yield Case("ReduceLogSumExp", [np.vstack([inputs.logits(), x[0] - np.inf]), last], log_sum_exp)
    factors = np.array([[1e3, 1e3, 1e-3, 2e-3], [1e-4, 1e-4, 1e4, 7], [6e4, 6e4, 0, 1]])
    yield Case("ReduceProd", [factors, last], lambda x: x.prod(-1, keepdims=True))
    yield Case("CumProd", [factors, np.int64(1)], lambda x: x.cumprod(1))
    yield Case("CumSum", [x, np.int64(1)], partial(linear, lambda x: x.cumsum(1)))
    late = np.arange(LONG) == LONG - 2
    yield Case("ArgMax", [x + 400 * late], lambda x: x.argmax(1), {"axis": 1, "keepdims": 0})
    yield Case("Hardmax", [x + 400 * late], lambda x: 1.0 * (np.arange(LONG) == x.argmax(1)[:, None]))
    yield Case("TopK", [x[3:], ints(3)], lambda x: [-np.sort(-x)[:, :3], np.argsort(-x, stable=True)[:, :3]])


def scans(inputs):
    rising = np.vstack([inputs.logits(), np.linspace(0, 9, LONG)])
    yield Case("LogCumSumExp", [rising], lambda x: Sized(np.logaddexp.accumulate(x, 1), 1), {"axis": 1})


def normalizations(inputs):
    x, scale, bias = inputs.rows(), inputs.normal(LONG), inputs.normal(LONG)
    yield Case("Softmax", [inputs.logits()], softmax)
    yield Case("LogSoftmax", [inputs.logits()], log_softmax)
    yield Case("LayerNormalization", [x, scale, bias], lambda x, *rest: standardized(x, -1, *rest))
    yield Case("RMSNormalization", [x, scale], lambda x, s: x / np.sqrt((x * x).mean(-1)[:, None] + 1e-5) * s)
    for p in (1, 2):
        norms = partial(np.linalg.norm, ord=p, axis=-1, keepdims=True)
        yield Case("LpNormalization", [x], lambda x, norms=norms: np.nan_to_num(x / norms(x)), {"p": p})
    yield Case("MeanVarianceNormalization", [x], lambda x: standardized(x, 1, epsilon=1e-18), {"axes": [1]})

    def per_channel(x, scale, bias):
        return standardized(x, -1, scale[:, None], bias[:, None])

    def by_moments(x, scale, bias, centre, variance):
        gain = (scale / np.sqrt(variance + 1e-5))[:, None]
        centre, bias = centre[:, None], bias[:, None]
        return Sized((x - centre) * gain + bias, (np.abs(x) + np.abs(centre)) * np.abs(gain) + np.abs(bias))

    def in_training(x, scale, bias, centre, variance):
        running = linear(lambda old, x: f32(0.9) * old + (1 - f32(0.9)) * x.mean((0, 2)), centre, x)
        return [per_channel(x, scale, bias), running, f32(0.9) * variance + (1 - f32(0.9)) * x.var((0, 2))]

    affine = [x[None], inputs.normal(6), inputs.normal(6)]
    moments = [np.array([0, 200, 0.5, 0, -6e4, 1]), np.array([0, 1e-7, 0.25, 1, 6e4, 2])]
    yield Case("InstanceNormalization", affine, per_channel)
    yield Case("GroupNormalization", affine, per_channel, {"num_groups": 6})
    yield Case("BatchNormalization", [affine[0][..., :64], *affine[1:], *moments], by_moments)
    yield Case("BatchNormalization", affine + moments, in_training, {"training_mode": 1})

    def local_response(x):
        squares = sliding_window_view(np.pad(x * x, [(0, 0), (1, 1), (0, 0), (0, 0)]), 3, 1).sum(-1)
        return x / (1 + f32(1e-4) / 3 * squares) ** 0.75

    yield Case("LRN", [inputs.image(4, 3)], local_response, {"size": 3})


def windows(x, size, padding=0, fill=0.0):
    """Return the square windows of a batch of images, along two more axes."""
    padded = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * 2], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))


def convolved(x, filter, bias):
    return np.einsum("nchwrs,kcrs->nkhw", windows(x, 3, 1), filter) + bias[:, None, None]


def products(inputs):
    x, w = inputs.rows(), inputs.normal(LONG, 3)
    yield Case("MatMul", [x, w], partial(linear, np.matmul))
    scaled = partial(linear, lambda a, b, c: f32(1e-8) * (a @ b) + f32(0.3) * c)
    yield Case("Gemm", [x, 300 * w, inputs.normal(3)], scaled, {"alpha": 1e-8, "beta": 0.3})
    chain = [inputs.rows(300), 300 * inputs.normal(300, 4), 1e-4 * inputs.normal(4, 3)]
    yield Case("Einsum", chain, partial(linear, lambda a, b, c: a @ b @ c), {"equation": "ab,bc,cd->ad"})
    matrices = (np.eye(4) + 0.1 * inputs.normal(3, 4, 4)) * [1e3, 1e3, 1e-3, 1e-3]
    yield Case("Det", [matrices], np.linalg.det)
    image, filter, bias = inputs.image(), inputs.normal(3, 2, 3, 3), np.array([0, 1, -2e4])
    padded = {"pads": [1] * 4}
    yield Case("Conv", [image, filter, bias], partial(linear, convolved), padded)
    transposed = partial(linear, lambda x, w, b: convolved(x, w.swapaxes(0, 1)[..., ::-1, ::-1], b))
    yield Case("ConvTranspose", [image, filter.swapaxes(0, 1), bias], transposed, padded)

    def half_a_row_down(x, filter, offsets, bias):
        rows = np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 1)])
        between = (rows[:, :, :-1] + rows[:, :, 1:]) / 2
        return np.einsum("nchwrs,kcrs->nkhw", windows(between, 3), filter) + bias[:, None, None]

    offsets = np.zeros((6, 18, 8, 8))
    offsets[:, ::2] = 0.5
    yield Case("DeformConv", [image, filter, offsets, bias], partial(linear, half_a_row_down), padded)

    def causal(x, w, bias):
        taps = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (2, 0)]), 3, 2)
        return (taps * w).sum(-1) + bias[:, None]

    signal = inputs.rows(16)[None]
    yield Case(
        "CausalConvWithState",
        [signal, inputs.normal(6, 1, 3), inputs.normal(6)],
        lambda x, w, bias: [linear(causal, x, w, bias), x[..., -2:]],
    )


def pools(inputs):
    x, wide, taps = inputs.image(), inputs.image(1, 260), (-2, -1)
    padded = {"kernel_shape": [3, 3], "pads": [1] * 4}
    yield Case("MaxPool", [x], lambda x: windows(x, 3, 1, -np.inf).max(taps), padded)
    average = partial(linear, lambda x: np.nanmean(windows(x, 3, 1, np.nan), taps))
    yield Case("AveragePool", [x], average, padded)
    yield Case("AveragePool", [x], lambda x: mean(windows(x, 3, 1), taps), padded | {"count_include_pad": 1})
    yield Case("AveragePool", [wide], lambda x: mean(windows(x, 259), taps), {"kernel_shape": [259, 259]})
    yield Case("LpPool", [x], lambda x: np.sqrt((windows(x, 3, 1) ** 2).sum(taps)), padded)
    yield Case("GlobalAveragePool", [wide], lambda x: mean(x, taps, keepdims=True))
    yield Case("GlobalMaxPool", [wide], lambda x: x.max(taps, keepdims=True))
    yield Case("GlobalLpPool", [wide], lambda x: np.sqrt((x * x).sum(taps, keepdims=True)))

    def folded(columns):
        return np.stack([np.pad(columns[:, k], [(0, 0), (k, 3 - k)]) for k in range(4)]).sum(0)[:, None, None]

    yield Case("Col2Im", [inputs.rows(20).reshape(6, 4, 5), ints(1, 8), ints(1, 4)], partial(linear, folded))


def sampling(inputs):
    def at(x, places):
        """Interpolate the last axis. Every place here is exact in f32."""
        return np.apply_along_axis(lambda row: np.interp(places, np.arange(len(row)), row), -1, x)

    x = inputs.rows()
    doubled = partial(linear, lambda x: at(x, np.arange(2 * LONG) / 2 - 0.25))
    yield Case("Resize", [x, None, np.float32([1, 2])], doubled, {"mode": "linear"})
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    yield Case("Resize", [x, None, np.float32([1, 0.25])], lambda x: x[:, :-1:4], nearest)
    grid = np.zeros((1, 1, 31, 2))
    grid[..., 0] = np.arange(-15, 16) / 16

    def sampled(x, grid):
        return linear(lambda x: at(x, ((grid[0, 0, :, 0] + 1) * LONG - 1) / 2), x)

    yield Case("GridSample", [x[None, :, None], grid], sampled)

    def affine(theta):
        points = np.stack(np.broadcast_arrays((2 * np.arange(LONG) + 1) / LONG - 1, 0, 1), -1)
        return Sized((points @ theta[0].T)[None, None], np.abs(theta[0]).sum(-1))

    yield Case("AffineGrid", [inputs.normal(1, 2, 3), ints(1, 1, 1, LONG)], affine)
    image, whole = inputs.image(1, 260).swapaxes(0, 1), np.array([[0.0, 0, 260, 260]])
    yield Case("RoiAlign", [image, whole, ints(0)], lambda x, _: mean(x, (2, 3), keepdims=True))
    maxima = lambda x, _: x.max((2, 3), keepdims=True)  # noqa: E731
    yield Case("MaxRoiPool", [image, np.array([[0.0, 0, 0, 260, 260]])], maxima, {"pooled_shape": [1, 1]})


def signals(inputs):
    def spectrum(x, transform=np.fft.fft, count=1):
        y = transform(x)
        return Sized(np.stack([y.real, y.imag], -1), np.abs(x).sum(-1)[..., None, None] / count)

    yield Case("DFT", [inputs.rows(60)[..., None]], lambda x: spectrum(x[..., 0]))
    inverse = lambda x: spectrum(x[..., 0], np.fft.ifft, 260 * 260)  # noqa: E731
    yield Case("DFT", [inputs.rows(260 * 260)[1:4, :, None]], inverse, {"inverse": 1})
    yield Case(
        "STFT",
        [inputs.rows(64)[..., None], np.int64(8), np.hanning(16)],
        lambda x, window: spectrum(sliding_window_view(x[..., 0], 16, 1)[:, ::8] * window, np.fft.rfft),
    )


def scatters(inputs):
    table, updates = inputs.normal(6, 3), inputs.rows()
    places = inputs.random.integers(0, 2, LONG)
    spread, chosen = np.broadcast_to(places, updates.shape), 1.0 * (places[:, None] == np.arange(3))
    added = partial(linear, lambda table, updates: table + updates @ chosen)
    averaged = partial(linear, lambda table, updates: (table + updates @ chosen) / (1 + chosen.sum(0)))
    yield Case("ScatterElements", [table, spread, updates], added, {"axis": 1, "reduction": "add"})
    yield Case("ScatterElements", [table, spread, updates], averaged, {"axis": 1, "reduction": "mean"})
    by_rows = partial(linear, lambda table, updates: table + chosen.T @ updates)
    yield Case("ScatterND", [table.T, places[:, None], updates.T], by_rows, {"reduction": "add"})
    yield Case(
        "ScatterND",
        [np.array([1e3, 5]), ints([0], [0], [0]), np.array([1e3, 1e-3, 3e-3])],
        lambda table, factors: table * [factors.prod(), 1],
        {"reduction": "mul"},
    )


def quantization(inputs):
    codes = np.arange(0, 2**16, 257).astype(np.uint16)
    yield Case(
        "DequantizeLinear", [codes, np.array(0.013), np.uint16(3)], lambda scale: (codes - 3.0) * scale
    )
    # The scale is 3/4096, so a quotient is a third away from any tie, or is exact.
    x, scale = np.arange(1, 96) / 2, np.array(3 / 4096)
    yield Case("QuantizeLinear", [x, scale, np.uint16(0)], lambda x, s: np.rint(x / s).astype(np.uint16))


def losses(inputs):
    def picked(x, labels):
        return -x[np.arange(len(x)), labels]

    classes = np.ones(7, np.int64)
    each = lambda x: [picked(log_softmax(x), classes), log_softmax(x)]  # noqa: E731
    yield Case("SoftmaxCrossEntropyLoss", [inputs.logits(), classes], each, {"reduction": "none"})
    scores, labels = 5 * inputs.normal(LONG, 3), inputs.random.integers(0, 3, LONG)
    yield Case("SoftmaxCrossEntropyLoss", [scores, labels], lambda x: picked(log_softmax(x), labels).mean())

    def weighted(x, weights):
        shares = weights[labels] * (labels != 2)
        return total(picked(x, labels) * shares / shares.sum())

    weights = np.array([3, 0.7, 9])
    yield Case("NegativeLogLikelihoodLoss", [scores, labels, weights], weighted, {"ignore_index": 2})


def attention(inputs):
    def attended(q, k, v, mask=True):
        scale = q.shape[-1] ** -0.5
        scores = np.where(mask, q @ k.swapaxes(-1, -2) * scale, -np.inf)
        weights = np.nan_to_num(softmax(scores).values)  # A query that sees no key gives zeros.
        score_size = (np.abs(q) @ np.abs(k).swapaxes(-1, -2) * scale).max(-1, keepdims=True)
        return Sized(weights @ v, weights @ np.abs(v) * (1 + score_size))

    q, k, v = inputs.normal(1, 1, 3, 4), inputs.normal(1, 1, LONG, 4), inputs.rows().T[None, None]
    q[..., 0, :] = 0
    yield Case("Attention", [q, k, v], attended)
    mask = np.array([[0, 0, 0, 0, 0], [1, 0, 0, 1, 1], [0, 0, 1, 0, 0]], bool)
    yield Case("Attention", [400 * q, 400 * k[:, :, :5], v[:, :, :5], mask], partial(attended, mask=mask))
    causal = partial(attended, mask=np.tri(3, dtype=bool))
    yield Case("Attention", [q, k[:, :, :3], v[:, :, :3]], causal, {"is_causal": 1})

    def rotated(x, cos, sin):
        first, second = np.split(x, 2, -1)
        y = np.concatenate([first * cos - second * sin, first * sin + second * cos], -1)
        return Sized(y, np.tile(np.abs(first) + np.abs(second), 2))

    angles = inputs.normal(1, 6, 4)
    yield Case("RotaryEmbedding", [inputs.rows(8)[None, None], np.cos(angles), np.sin(angles)], rotated)

    def recurrence(q, k, v):
        states = np.einsum("btk,btv->btkv", k, v).cumsum(1)
        return np.einsum("btk,btkv->btv", q, states) / 2, states[:, None, -1]

    yield Case(
        "LinearAttention",
        [1e-3 * inputs.normal(1, 40, 4), 30 * inputs.normal(1, 40, 4), inputs.rows(40).T[None]],
        lambda *operands: [*map(Sized, *linear(recurrence, *operands))],
        {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"},
    )


def recurrences(inputs):
    def rnn(given, own, h, c):
        return np.tanh(given + own), c

    def gru(given, own, h, c):
        (x_z, x_r, x_h), (h_z, h_r, h_h) = np.split(given, 3, -1), np.split(own, 3, -1)
        update = sigmoid(x_z + h_z)
        return (1 - update) * np.tanh(x_h + sigmoid(x_r + h_r) * h_h) + update * h, c

    def lstm(given, own, h, c):
        i, o, f, proposed = np.split(given + own, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(proposed)
        return sigmoid(o) * np.tanh(c), c

    def unrolled(step, x, w, r):
        h = c = np.zeros((x.shape[1], 4))
        every = []
        for item in x:
            h, c = step(item @ w[0].T, h @ r[0].T, h, c)
            every.append(h[None])
        return Sized(np.stack(every), x.any((0, 2))[:, None])

    x = inputs.rows(90)[[0, 2, 3]].reshape(3, 30, 3).swapaxes(0, 1)
    for name, step, gates in (("RNN", rnn, 1), ("GRU", gru, 3), ("LSTM", lstm, 4)):
        operands = [x, inputs.normal(1, 4 * gates, 3), 0.2 * inputs.normal(1, 4 * gates, 4)]
        attributes = {"hidden_size": 4} | ({"linear_before_reset": 1} if name == "GRU" else {})
        yield Case(name, operands, partial(unrolled, step), attributes)


FAMILIES = [
    *(functions, activations, arithmetic, reductions, scans, normalizations, products, pools),
    *(sampling, signals, scatters, quantization, losses, attention, recurrences),
]
