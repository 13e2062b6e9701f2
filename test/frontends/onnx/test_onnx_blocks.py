"""Weights in blocks, and whole models from ONNX Runtime's quantisers, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_domains import compare, refused
from onnx_models import assert_matches_onnx_runtime, floats, model, node, onnx_runtime
from onnxruntime import quantization

import ngraph as ng

MATMUL = "com.microsoft.MatMulNBits"
GATHER = "com.microsoft.GatherBlockQuantized"
RANDOM = np.random.default_rng(0)


def codes(*shape):
    return RANDOM.integers(0, 256, shape).astype(np.uint8)


def n_bits(depth=96, columns=70, bits=4, block_size=32):
    """Return MatMulNBits's stored inputs and its attributes."""
    blocks = -(-depth // block_size)
    stored = {
        "B": codes(columns, blocks, block_size * bits // 8),
        "scales": floats(columns, blocks) / 2**bits,
    }
    return stored, {"K": depth, "N": columns, "bits": bits, "block_size": block_size}


@pytest.mark.parametrize(
    ("depth", "bits", "block_size", "zero_points"),
    [
        (96, 4, 32, None),
        (96, 4, 32, "packed"),
        (100, 4, 16, "packed"),
        (128, 4, 32, "floats"),
        (2100, 4, 128, "flat"),
        (96, 8, 32, None),
        (70, 8, 32, "packed"),
        (128, 2, 32, None),
    ],
)
def test_matmul_n_bits(depth, bits, block_size, zero_points):
    stored, attributes = n_bits(depth, 70, bits, block_size)
    columns, blocks = stored["scales"].shape
    packed = codes(columns, -(-blocks * bits // 8))
    choices = {"packed": packed, "flat": packed.ravel(), "floats": floats(columns, blocks) + 8}
    stored |= {"bias": floats(columns)} | ({"zero_points": choices[zero_points]} if zero_points else {})
    feeds = [{"A": floats(2, rows, depth)} for rows in (3, 40)] + [{"A": floats(1, 1, depth)}]
    dynamic = {"A": ["batch", "rows", depth]}
    compare(MATMUL, feeds[0], stored, also=feeds[1:], dynamic=dynamic, tolerance=2e-4, **attributes)


@pytest.mark.parametrize("bits", [4, 8])
def test_matmul_n_bits_with_quantized_activations(bits):
    stored, attributes = n_bits(bits=bits)
    # Each block's largest magnitude is 127 steps, so that rounding it is exact.
    x = RANDOM.integers(-127, 128, (9, 96)).astype(np.float32)
    x[:, ::32] = -127
    x[0] = 0
    compare(MATMUL, {"A": x / 64}, stored, accuracy_level=4, tolerance=2e-5, **attributes)


def test_matmul_n_bits_in_f16():
    stored, attributes = n_bits()
    stored["scales"] = stored["scales"].astype(np.float16)
    compare(MATMUL, {"A": floats(5, 96).astype(np.float16)}, stored, tolerance=2e-3, **attributes)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("block_size must be a power of two of at least 16, but is 24", {"block_size": 24}),
        ("block_size must be a power of two of at least 16, but is 0", {"block_size": 0}),
        ("bits must be 2, 4 or 8, but is 3", {"bits": 3}),
        (r"B must have the shape \[70, 2, 32\]", {"block_size": 64}),
        (r"scales must have the shape \[70, 3\], not \[70, 2\]", {"scales": floats(70, 2)}),
        (r"zero_points must have the shape \[70, 2\]", {"zero_points": codes(70, 3)}),
        ("the last axis of A must have the length K, 95", {"K": 95}),
        ("K and N must be at least 1", {"N": -70}),
        ("accuracy_level must be from 0 to 4", {"accuracy_level": 5}),
        ("g_idx", {"g_idx": np.zeros(96, np.int32)}),
    ],
)
def test_malformed_blocks_are_refused(message, change):
    stored, attributes = n_bits()
    for name, value in change.items():
        (stored if isinstance(value, np.ndarray) else attributes)[name] = value
    refused(message, MATMUL, {"A": floats(2, 96)}, stored, **attributes)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("uint4", 4), ("uint8", 4), ("uint8", 8)])
def test_gather_block_quantized(dtype, bits, has_zero_points):
    def table(length):
        if dtype == "uint8":
            return codes(100, -(-length * bits // 8))
        limits = ml_dtypes.iinfo(dtype)
        return RANDOM.integers(limits.min, limits.max + 1, (100, length)).astype(dtype)

    stored = {"data": table(96), "scales": floats(100, 3)} | (
        {"zero_points": table(3)} if has_zero_points else {}
    )
    compare(GATHER, {"indices": np.array([[0, 99, -1], [5, 5, 17]])}, stored, bits=bits, block_size=32)


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_four_bit_initializers_stay_packed(dtype, tmp_path):
    limits = ml_dtypes.iinfo(dtype)
    weights = {
        name: RANDOM.integers(limits.min, limits.max + 1, (rows, 256)).astype(dtype)
        for name, rows in (("codes", 251), ("zero", 8))
    }
    nodes = [node("DequantizeLinear", "codes scale zero", "w", axis=0, block_size=32), node("MatMul", "x w")]
    proto = model(nodes, {"x": [3, 251]}, weights | {"scale": floats(8, 256)})
    assert_matches_onnx_runtime(proto, {"x": floats(3, 251)})
    ng.load(proto).save(tmp_path / "net.ngraph")
    assert (tmp_path / "net.ngraph").stat().st_size < 1.15 * proto.ByteSize()


def residual_network():
    nodes = [
        node("Conv", "x w0 b0", "c0", pads=[1] * 4),
        node("Relu", "c0", "r0"),
        node("MaxPool", "r0", "p0", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Conv", "p0 w1", "c1", pads=[1] * 4, group=32),
        node("Conv", "c1 w2 b0", "c2", pads=[1] * 4),
        node("Add", "c2 p0", "sum"),
        node("Concat", "sum c1", "both", axis=1),
        node("GlobalAveragePool", "both", "mean"),
        node("Flatten", "mean", "flat"),
        node("MatMul", "flat w3"),
    ]
    shapes = {"w0": (32, 3, 3, 3), "b0": (32,), "w1": (32, 1, 3, 3), "w2": (32, 32, 3, 3), "w3": (64, 20)}
    proto = model(nodes, {"x": [2, 3, 16, 16]}, {name: floats(*shape) / 6 for name, shape in shapes.items()})
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 20]))
    return proto


@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("format", ["QDQ", "QOperator", "dynamic"])
def test_a_quantized_network_is_as_close_to_f32_as_in_onnx_runtime(format, activations, tmp_path):
    original = residual_network()
    path = tmp_path / "net.onnx"
    kind = quantization.QuantType[activations]

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"x": floats(2, 3, 16, 16, seed=seed)} for seed in range(4))

        def get_next(self):
            return next(self.feeds, None)

    if format == "dynamic":
        quantization.quantize_dynamic(residual_network(), path, weight_type=kind)
    else:
        options = {"quant_format": quantization.QuantFormat[format], "activation_type": kind}
        quantization.quantize_static(residual_network(), path, Reader(), per_channel=True, **options)
    feed = {"x": floats(2, 3, 16, 16)}
    (exact,) = onnx_runtime(original, feed)
    (theirs,) = onnx_runtime(onnx.load(path), feed)
    for strict in (False, True):
        (ours,) = ng.compile(path, strict=strict)(**feed)
        assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)
        assert np.abs(ours - theirs).max() <= np.ptp(exact) / 100
