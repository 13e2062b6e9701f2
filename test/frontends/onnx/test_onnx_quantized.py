"""ONNX's quantised operators and storage types."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import assert_refused, cases, check, check_free, floats, run_single

from ngraph.support.dtypes import STORAGE_TYPES

pytestmark = pytest.mark.on_devices(one_in=8)

F32, U8, I8 = np.float32, np.uint8, np.int8
X = floats(5, 19, 67) * 3
SMALL_FLOATS = [name for name in STORAGE_TYPES if name.startswith("f") and "e8m0" not in name]


def codes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 2**16, shape).astype(dtype)


def scales(*shape):
    return np.abs(floats(*shape)) / 50 + F32(0.01)


@cases(
    "operator, operands, attributes",
    ("QuantizeLinear", [X, F32(0.03), U8(120)], {"opset": 10}),
    ("QuantizeLinear", [X.round() + 0.5, F32(1), I8(-3)], {}),
    ("QuantizeLinear", [X, scales(19), codes(I8, 19)], {}),
    ("QuantizeLinear", [X, scales(5, 19, 5) / 99, codes(np.int16, 5, 19, 5)], {"axis": 2, "block_size": 16}),
    ("DequantizeLinear", [codes(U8, 5, 19, 67), scales(67), codes(U8, 67)], {"axis": -1}),
    ("DequantizeLinear", [codes(I8, 67, 19), scales(3, 19)], {"axis": 0, "block_size": 32}),
    ("DequantizeLinear", [codes(np.int32, 131), F32(0.5)], {"opset": 10}),
    ("DynamicQuantizeLinear", [X], {"results": 3}),
    ("DynamicQuantizeLinear", [X * 0], {"results": 3}),
    ("MatMulInteger", [codes(U8, 2, 19, 771), codes(U8, 771, 35), U8(3), codes(U8, 35)], {}),
    (
        "ConvInteger",
        [codes(U8, 2, 70, 9, 11), codes(U8, 6, 35, 3, 3), U8(9), U8(200)],
        {"group": 2, "pads": [1] * 4},
    ),
)
def test_against_onnx_runtime(operator, operands, attributes):
    check(operator, *operands, **attributes)


@pytest.mark.parametrize("depth", [259, 20_011])
def test_integer_products_are_exact_beyond_an_f32(depth):
    a, b = codes(U8, 3, depth) | 0xF1, codes(U8, depth, 19) | 0xF1
    want = a.astype(np.int32) @ b.astype(np.int32)
    np.testing.assert_array_equal(run_single("MatMulInteger", a, b), want, strict=True)


def test_an_integer_product_of_any_depth_compiles_once():
    calls = ([codes(U8, 3, k), codes(U8, k, 19)] for k in (600, 1, 258))
    check_free("MatMulInteger", [[3, "K"], ["K", 19]], *calls)


@cases(
    "operator, x, w, bias",
    ("QLinearMatMul", (37, 131), (131, 19), []),
    ("QLinearConv", (2, 17, 9, 11), (19, 17, 3, 3), [codes(np.int32, 19)]),
)
def test_requantised_products(operator, x, w, bias):
    """The scales are powers of two, so that no engine rounds differently."""
    first, second = (
        [codes(U8, *x), F32(0.5), U8(130)],
        [codes(U8, *w), F32(2.0 ** -(np.arange(19) % 3)), np.full(19, 120, U8)],
    )
    check(operator, *first, *second, F32(512), U8(100), *bias)


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_every_code_of_a_small_float(name):
    dtype = STORAGE_TYPES[name]
    every = np.arange(2 ** int(name[1]), dtype=U8).view(dtype)
    values = run_single("Cast", every, to=1, opset=29)
    np.testing.assert_array_equal(values, every.astype(F32), strict=True)
    steps = np.unique(values[np.isfinite(values)])
    ties = (steps[1:] + steps[:-1]) / 2
    x = np.r_[steps, ties, np.nextafter(ties, F32(np.inf)), np.nextafter(ties, F32(-np.inf))]
    rounded = run_single("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype), opset=29)
    np.testing.assert_array_equal(rounded.view(U8), x.astype(dtype).view(U8))


@pytest.mark.parametrize("fed", [0, 1], ids=["stored", "fed"])
@pytest.mark.parametrize("name", ["i4", "u4", "i2"])
def test_blocks_of_narrow_integers(name, fed):
    w, scale = codes(U8, 67, 19).astype(STORAGE_TYPES[name]), scales(3, 19)
    got = run_single("DequantizeLinear", w, scale, fed=fed, axis=0, block_size=32, opset=25)
    np.testing.assert_array_equal(got, w.astype(F32) * scale.repeat(32, 0)[:67], strict=True)


@cases(
    "operator, operands, attributes, message",
    ("QuantizeLinear", [X, scales(7)], {}, "broadcast"),
    ("QuantizeLinear", [X, scales(19)], {"opset": 10}, "only one scale before opset 13"),
    (
        "QuantizeLinear",
        [X, F32(1), U8(0)],
        {"output_dtype": 3},
        "output_dtype is i8, but the zero point is u8",
    ),
    (
        "QuantizeLinear",
        [X, scales(5, 19, 4)],
        {"axis": 2, "block_size": 16},
        r"scales of the shape \[5, 19, 5\]",
    ),
    ("DequantizePacked", [codes(U8, 17)], {"format": "gguf:q4_0", "shape": [32], "opset": 29}, "18 bytes"),
)
def test_refusals(operator, operands, attributes, message):
    assert_refused(message, operator, *operands, **attributes)
