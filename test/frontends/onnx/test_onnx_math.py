"""ONNX's elementwise functions, reductions, normalisations and matrix operators."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import assert_refused, cases, check, check_free, floats, indices, ints, run_single

from ngraph.frontends.onnx.operators import is_supported
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET

pytestmark = pytest.mark.on_devices(one_in=10)

F32 = np.float32
X = floats(5, 19, 131)
WHOLE = indices(1000, 5, 19, 131, dtype=np.int32)


@pytest.mark.cpu_only
def test_only_strings_and_images_are_left_out():
    missing = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1)
        if not schema.domain and onnx.defs.has(schema.name, opset) and not is_supported(schema.name, opset)
    }
    strings = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"}
    assert missing == {"ImageDecoder", *strings}


MAGNITUDES = np.geomspace(1e-30, 1e30, 1501)
NEAR_ONE = 1 + np.geomspace(1e-7, 0.5, 100) * [[1], [-1]]
EVERYWHERE = np.r_[0, 1, np.inf, np.nan, 89, MAGNITUDES, *NEAR_ONE, np.linspace(0, 25, 997)]


@pytest.mark.parametrize("dtype", [F32, np.float64, np.float16])
@pytest.mark.parametrize(
    ("operator", "function"),
    [
        *((name, getattr(np, name.lower())) for name in ("Log1p", "Expm1", "Sinh", "Cosh")),
        *((f"A{name}", getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_element_is_within_a_few_roundings(operator, function, dtype):
    with np.errstate(all="ignore"):
        x = np.r_[EVERYWHERE, -EVERYWHERE].astype(dtype)
        want = function(x.astype(np.float64)).astype(dtype)
    limits = np.finfo(dtype)
    got = run_single(operator, x, opset=NEWEST_OPSET)
    np.testing.assert_allclose(got, want, rtol=8 * limits.eps, atol=100 * limits.tiny, strict=True)


@cases(
    "operator, operands, attributes",
    ("Tan", [X / 4], {}),
    ("Selu", [X], {"alpha": 2.0}),
    ("Celu", [X], {"alpha": 0.5}),
    ("Softsign", [X], {}),
    ("Shrink", [X], {"lambd": 0.7, "bias": 0.2}),
    ("ThresholdedRelu", [X], {"alpha": 0.3}),
    ("Sign", [WHOLE], {}),
    ("Mod", [WHOLE, np.int32([-7, 5] * 65 + [1])], {}),
    ("Mod", [WHOLE, np.int32([-7, 5] * 65 + [1])], {"fmod": 1}),
    ("Mod", [X * 99, floats(131)], {"fmod": 1}),
    ("BitShift", [WHOLE.astype(np.uint32), np.arange(131, dtype=np.uint32) % 32], {"direction": "LEFT"}),
    ("BitShift", [WHOLE.astype(np.uint8), np.arange(131, dtype=np.uint8) % 8], {"direction": "RIGHT"}),
    ("BitwiseXor", [WHOLE, WHOLE[0, 0]], {}),
    ("ReduceL1", [X, ints(0, 2)], {}),
    ("ReduceSumSquare", [X, ints(1)], {"keepdims": 0}),
    ("ReduceLogSum", [np.abs(X), ints(-1)], {}),
    ("ReduceLogSumExp", [X * 80, ints(-1)], {}),
    ("ArgMax", [X.round()], {"axis": 2}),
    ("ArgMin", [X.round()], {"axis": 1, "select_last_index": 1, "keepdims": 0}),
    ("ArgMax", [WHOLE], {"opset": 11}),
    ("Hardmax", [X.round()], {"opset": 11}),
    ("Hardmax", [X.round()], {"axis": 1}),
    ("CumSum", [X, np.int64(2)], {}),
    ("CumSum", [WHOLE, np.int32(-2)], {"exclusive": 1, "reverse": 1}),
    ("CumSum", [indices(9, 40_003), np.int64(0)], {}),
    ("LRN", [floats(2, 37, 13, 11) * 9], {"size": 5, "alpha": 0.01}),
    ("LRN", [floats(1, 3, 13, 11) * 9], {"size": 3, "beta": 0.6, "bias": 2.0}),
    ("LpNormalization", [X], {"p": 1, "axis": 1}),
    ("LpNormalization", [X], {}),
    ("GroupNormalization", [floats(2, 24, 13, 11), floats(24), floats(24, seed=1)], {"num_groups": 4}),
    ("MeanVarianceNormalization", [floats(3, 5, 13, 11)], {}),
    ("RMSNormalization", [X, floats(131)], {"opset": 23}),
    (
        "BatchNormalization",
        [X, *(np.abs(floats(19, seed=i)) for i in range(4))],
        {"training_mode": 1, "results": 3},
    ),
    ("Det", [floats(3, 17, 17) / 4 + np.eye(17, dtype=F32)[::-1]], {}),
    ("NegativeLogLikelihoodLoss", [X, np.abs(indices(18, 5, 131))], {"ignore_index": 3}),
    ("SoftmaxCrossEntropyLoss", [X, np.abs(indices(18, 5, 131)), np.abs(floats(19))], {}),
)
def test_against_onnx_runtime(operator, operands, attributes):
    check(operator, *operands, **attributes)


@cases(
    "equation, shapes",
    ("bhqd,bhkd->bhqk", [(2, 3, 37, 19), (2, 3, 41, 19)]),
    ("...ij,...jk", [(2, 1, 7, 19), (1, 3, 19, 35)]),
    ("ij,jk,kl->li", [(37, 5), (5, 67), (67, 19)]),
    ("bii->bi", [(3, 37, 37)]),
    ("ii", [(37, 37)]),
    ("i,j->ij", [(19,), (37,)]),
    ("Ba,aC", [(7, 19), (19, 5)]),
    ("ijk,j->", [(3, 19, 5), (19,)]),
)
def test_einsum(equation, shapes):
    operands = [floats(*shape, seed=i) for i, shape in enumerate(shapes)]
    want = np.einsum(equation, *(x.astype(np.float64) for x in operands))
    got = run_single("Einsum", *operands, fed=len(shapes), equation=equation)
    np.testing.assert_allclose(got, want.astype(F32), atol=1e-5 * np.abs(want).max(), strict=True)


def heads(batch, count, length, seed=0):
    return floats(batch, count, length, 24, seed=seed)


@cases(
    "operands, attributes",
    ([heads(2, 4, 37), heads(2, 4, 67, 1), heads(2, 4, 67, 2)], {}),
    ([heads(2, 6, 37), heads(2, 2, 37, 1), heads(2, 2, 37, 2)], {"is_causal": 1}),
    ([heads(1, 2, 19), heads(1, 2, 41, 1), heads(1, 2, 41, 2), floats(19, 41) > -1], {"scale": 0.3}),
    (
        [floats(2, 19, 96), floats(2, 41, 48), floats(2, 41, 48, seed=1)],
        {"q_num_heads": 4, "kv_num_heads": 2},
    ),
    ([*(heads(2, 3, 1, i) for i in range(3)), None, heads(2, 3, 37), heads(2, 3, 37, 1)], {"results": 3}),
)
def test_attention(operands, attributes):
    check("Attention", *operands, fed=6, opset=23, **attributes)


def test_attention_at_any_length():
    calls = ([heads(n, 4, q), heads(n, 2, k, 1), heads(n, 2, k, 2)] for n, q, k in [(2, 19, 19), (1, 37, 37)])
    check_free("Attention", [["N", 4, "Q", 24], *[["N", 2, "K", 24]] * 2], *calls, opset=23, is_causal=1)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    operands = heads(2, 3, 37), np.cos(floats(50, 12)), np.sin(floats(50, 12)), np.abs(indices(49, 2, 37))
    check("RotaryEmbedding", *operands, opset=23, interleaved=interleaved)


@cases(
    "operator, operands, attributes",
    ("CumSum", [np.int64(1)], {"exclusive": 1}),
    ("ArgMax", [], {"axis": 1}),
    ("ReduceLogSumExp", [ints(1)], {}),
    ("LpNormalization", [], {"axis": 1}),
    ("Einsum", [floats(5, 7)], {"equation": "ntk,kj->njt"}),
)
def test_free_lengths(operator, operands, attributes):
    calls = ([floats(n, t, 5), *operands] for n, t in [(2, 37), (1, 1), (3, 300)])
    check_free(operator, [["N", "T", 5]], *calls, **attributes)


def test_a_running_sum_of_halves_is_rounded_once():
    total = run_single("CumSum", np.ones(1024, ml_dtypes.bfloat16), np.int64(0))
    assert total.astype(F32)[[255, 511, 1023]].tolist() == [256, 512, 1024]


@cases(
    "operator, operands, attributes, message",
    ("Mod", [X, X], {}, "fmod must be 1"),
    ("Celu", [X], {"alpha": 0.0}, "cannot be 0"),
    ("BitShift", [np.uint8([1])] * 2, {"direction": "UP"}, "LEFT or RIGHT"),
    ("ArgMax", [floats(3, 0)], {"axis": 1}, "an empty axis has no maximum"),
    ("Det", [X], {}, "takes square matrices"),
    ("Einsum", [X], {"equation": "ij->i"}, "does not fit the shape"),
    ("Einsum", [X, floats(7)], {"equation": "ijk,k"}, r"'k' cannot have all the lengths \[131, 7\]"),
    ("GroupNormalization", [X, floats(19), floats(19)], {"num_groups": 2}, "19 channels into 2 groups"),
)
def test_refusals(operator, operands, attributes, message):
    assert_refused(message, operator, *operands, **attributes)
