"""The values and gradients of the graph API's functions are PyTorch's, at edge values too."""

import numpy as np
import pytest

import ngraph as ng

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")

INF, NAN = np.inf, np.nan
N, V = ng.make_axis(name="N"), ng.make_axis(name="V")
EDGES = [[-INF, -3, -1, -0.5, -1e-20, 0], [1e-20, 0.5, 1, 2.5, INF, NAN]]
LOWS = [[0, -3, 0, -2, NAN, 0], [-1, 2, 0, 3, 0, 0]]
DISTINCT = [[3, -INF, 1, 7, -2], [0, NAN, INF, 5, 4]]
ROWS = [[1, 2, 3], [0, 0, 0], [1e4, 1e4, 9990], [-INF, 0, 1], [-INF, 0, 1], [-INF, -INF, -INF], [INF, 0, 1]]
LABELS = [2, 0, 1, 0, 1, 2, 1]


def cross_entropies(smoothing):
    """Return our function and PyTorch's. PyTorch's gradient is NaN for an ignored row that holds one."""

    def ours(x):
        return ng.cross_entropy(x, ng.constant(LABELS, N), smoothing=smoothing, ignore_index=0)

    def theirs(x):
        options = {"label_smoothing": smoothing, "ignore_index": 0, "reduction": "none"}
        return torch.nn.functional.cross_entropy(x, torch.tensor(LABELS), **options)

    return ours, theirs


CASES = {
    "floor": (ng.floor, torch.floor, EDGES),
    "round": (ng.round, torch.round, EDGES),
    "log1p": (ng.log1p, torch.log1p, EDGES),
    "expm1": (ng.expm1, torch.expm1, EDGES),
    "clip": (lambda x: ng.clip(x, -1, 0.5), lambda x: x.clamp(-1, 0.5), EDGES),
    "clip to ops": (
        lambda x, low: ng.clip(x, low, low * 0.5 + 1.25),
        lambda x, low: x.clamp(low, low * 0.5 + 1.25),
        EDGES,
        LOWS,
    ),
    "matmul": (lambda x: x @ x[0], lambda x: x @ x[0], ROWS[:3]),
    "cumsum": (lambda x: ng.cumsum(x, V), lambda x: x.cumsum(1), ROWS),
    "top_k": (lambda x: ng.top_k(x, 3, V)[0], lambda x: x.topk(3).values, DISTINCT),
    "log_softmax": (ng.log_softmax, lambda x: x.log_softmax(1), ROWS),
    "logsumexp": (ng.logsumexp, lambda x: x.logsumexp(1), ROWS),
    "cross_entropy": (*cross_entropies(0), ROWS),
    "smoothed": (*cross_entropies(0.2), ROWS),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-10)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype, tolerance):
    ours, theirs, *inputs = CASES[name]
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in inputs]
    wanted = theirs(*tensors)
    cotangent = torch.rand_like(wanted) + 0.5
    gradients = torch.autograd.grad(wanted, tensors, cotangent)

    axes = [ng.make_axis(length, name) for length, name in zip(tensors[0].shape, "NV", strict=True)]
    xs = [ng.placeholder(axes, dtype) for _ in inputs]
    y = ours(*xs)
    error = ng.constant(cotangent.numpy(), y.axes, dtype)
    results = [y, *(ng.deriv(y, x, error) for x in xs)]
    found = ng.transformers.make_transformer().computation(results, *xs)(*inputs)
    for actual, expected in zip(found, [wanted, *gradients], strict=True):
        np.testing.assert_allclose(actual, expected.detach(), rtol=tolerance, atol=tolerance)
