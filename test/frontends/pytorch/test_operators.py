"""PyTorch's operators, at the values where an importer goes wrong, through both entry points."""

import numpy as np
import pytest

import ngraph as ng

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
nn = torch.nn
F = nn.functional

from torch_checks import Function, assert_like_eager, compiled  # noqa: E402

T = torch.tensor


def scatter_mean(source):
    return torch.zeros(1).scatter_reduce(0, T([0, 0]), source, "mean", include_self=False)


@pytest.mark.parametrize(
    ("function", "example", "edge", "answer"),
    [
        (
            lambda x: x / (x.norm(dim=-1, keepdim=True) + 1e-8),
            [[1.0, 2], [3, 4]],
            [[0.0, 0]] * 2,
            [[0, 0]] * 2,
        ),
        (F.logsigmoid, [1.0, 2], [-120.0, -120], [-120, -120]),
        (torch.log1p, [1.0, 2], [1e-8, 1e-8], [1e-8, 1e-8]),
        (scatter_mean, [1.0, 2], [10.0, 20], [15]),
        (lambda x: torch.div(x, 3, rounding_mode="floor"), [7, 8], [1700000000, -1], [566666666, -1]),
        (lambda x: F.cross_entropy(x, T([0]), label_smoothing=0.1), [[1.0, 2]], [[100.0, 0]], 5),
        (
            lambda x: F.avg_pool2d(x, 2, divisor_override=1),
            [[[1.0, 2], [3, 4]]],
            [[[1.0, 1], [1, 1]]],
            [[[4]]],
        ),
    ],
)
def test_a_module_compiled_on_an_ordinary_example_is_right_at_an_edge(function, example, edge, answer):
    executable = assert_like_eager(function, (T(example),), (T(edge),))
    np.testing.assert_allclose(executable(T(edge))[0], answer, rtol=1e-6)


@pytest.mark.parametrize("length", [3, 40])
def test_attention_gives_zeros_for_a_query_with_no_keys_and_keeps_nan(length):
    q, k, v = torch.randn(3, 2, 2, length, 16)
    mask = torch.rand(length, length) < 0.8
    blind = mask.clone()
    blind[1] = False
    poisoned = q.clone()
    poisoned[0, 0, 2, 0] = np.nan
    calls = [(q, k, v, blind), (poisoned, k, v, torch.ones_like(mask))]
    executable = assert_like_eager(F.scaled_dot_product_attention, (q, k, v, mask), *calls, atol=1e-5)
    assert not executable(*calls[0])[0][:, :, 1].any()


def test_attention_never_stores_its_scores():
    module = Function(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    )
    inputs = torch.randn(1, 4, 512, 16), torch.randn(1, 2, 512, 16), torch.randn(1, 2, 512, 16)
    assert assert_like_eager(module, inputs, atol=1e-5).stats.arena_bytes < 512 * 512 * 4


def test_an_encoder_with_a_causal_mask_and_no_hint():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    calls = [(torch.randn(2, n, 8), nn.Transformer.generate_square_subsequent_mask(n)) for n in (5, 7)]
    assert_like_eager(encoder, calls[0], *calls, (calls[0][0], torch.zeros(5, 5)), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 5, num_layers=2, bidirectional=True, proj_size=2, batch_first=True),
        lambda: nn.GRU(3, 4, bias=False, bidirectional=True),
        lambda: nn.RNN(3, 4, num_layers=2, nonlinearity="relu"),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_is_one_loop_for_any_length(make):
    module = make().eval()
    executable = ng.compile(module, example_inputs=torch.randn(4, 2, 3))
    for shape in ((9, 3, 3), (1, 1, 3)):
        x = torch.randn(shape)
        want = torch.utils._pytree.tree_leaves(module(x))
        torch.testing.assert_close([torch.from_numpy(y) for y in executable(x)], want)
    assert executable.stats.compilations == 1


def branching(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))


def halving(x):
    return torch.while_loop(lambda n, x: x.abs().max() > 1, lambda n, x: (n + 1, x / 2), (torch.zeros(()), x))


def scanning(x):
    from torch._higher_order_ops import scan

    return scan(lambda total, row: (total / 2 + row, total * row), torch.zeros(3), x)


@pytest.mark.parametrize(("function", "op"), [(branching, "if"), (halving, "while"), (scanning, "scan")])
@pytest.mark.filterwarnings("ignore")
def test_control_flow_becomes_a_region(function, op):
    x = torch.rand(4, 3)
    assert_like_eager(function, (x,), (x * 9,), (torch.rand(6, 3) * -50,))
    assert f"axes.{op}" in str(ng.load(Function(function), example_inputs=x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0] * 2,
        lambda x: x.nonzero().sum(0),
        lambda x: x.unique(return_inverse=True, return_counts=True),
        lambda x: torch.arange((x > 0).sum().item()),
    ],
)
def test_lengths_that_depend_on_the_data(function):
    assert_like_eager(function, (T([1.0, -2, 3]),), (T([0.0, 5, 5, -1, 7]),), (torch.zeros(4),))


def rotary(x):
    angles = torch.outer(torch.arange(x.shape[0]), T([1.0, 0.1]))
    pairs = torch.view_as_complex(x.reshape(-1, 2, 2)) * torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(pairs).flatten(1)


def spectrogram(x):
    return torch.stft(x.flatten(), 8, 2, window=torch.hann_window(8), return_complex=True).abs() ** 2


@pytest.mark.parametrize("function", [rotary, spectrogram, lambda x: torch.fft.irfft(torch.fft.rfft(x) * 1j)])
def test_complex_numbers_inside_a_module(function):
    executable = ng.compile(Function(function), example_inputs=torch.randn(5, 4))
    x = torch.randn(7, 4)
    np.testing.assert_allclose(executable(x)[0], function(x), atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    module = nn.Sequential(
        nn.Conv1d(3, 8, 3), nn.GELU(), nn.LayerNorm(6), nn.Linear(6, 4), nn.Softmax(-1)
    ).to(dtype)
    assert_like_eager(module, (torch.randn(2, 3, 8).to(dtype),), rtol=0.03)


def test_a_block_under_autocast():
    def mixed(layer, x):
        with torch.autocast("cpu", torch.bfloat16):
            y = layer(x)
        return y, y + x

    assert_like_eager(Function(mixed, nn.Linear(4, 4)), (torch.randn(2, 4),), rtol=0.02, atol=0.01)


def test_types_are_promoted_as_in_pytorch():
    def mixed(flags, small, floats):
        sums = flags + flags, small + 200, small * floats, small / 2, flags.sum(), small.cumsum(0)
        return *sums, small > 2.5, floats.to(torch.uint8), -small // 3, floats * T(2.0, dtype=torch.float64)

    assert_like_eager(
        mixed, (T([True, False, True]), T([1, 100, 255], dtype=torch.uint8), T([0.5, 2.5, 300.0]))
    )


@pytest.mark.parametrize("bad", [-1, 5])
def test_an_id_that_is_out_of_range_fails_the_call(bad):
    module = nn.Embedding(5, 2)
    for function in (ng.compile(module, example_inputs=T([1, 2])), compiled(module)):
        with pytest.raises(ng.NGraphError, match="out of range"):
            function(T([0, bad]))


SAMPLED = [
    "addcdiv",
    "atan2",
    "cdist",
    "cholesky_solve",
    "clamp",
    "cummax",
    "diagonal_scatter",
    "gather",
    "histc",
    "igamma",
    "index_put",
    "index_reduce.mean",
    "linalg.det",
    "linalg.qr",
    "linalg.solve",
    "linspace",
    "logcumsumexp",
    "masked_scatter",
    "median",
    "nextafter",
    "norm",
    "searchsorted",
    "sort",
    "special.bessel_y1",
    "special.chebyshev_polynomial_u",
    "special.modified_bessel_k0",
    "std_mean",
    "unfold",
    "nn.functional.adaptive_max_pool2d",
    "nn.functional.avg_pool3d",
    "nn.functional.batch_norm",
    "nn.functional.conv_transpose2d",
    "nn.functional.cross_entropy",
    "nn.functional.embedding_bag",
    "nn.functional.grid_sample",
    "nn.functional.group_norm",
    "nn.functional.interpolate.bicubic",
    "nn.functional.max_pool2d",
    "nn.functional.pad.reflect",
]


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.filterwarnings("ignore")
def test_a_sample_of_the_operator_database(name):
    """`make conformance` runs all of it."""
    pytest.importorskip("expecttest")
    from torch_operators import check_operator

    report = check_operator(name, limit=4, gradient_limit=2)
    assert not report.wrong
    assert "forward" not in report.refused
