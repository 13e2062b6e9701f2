"""`ng.quantize` and `ngraph quantize`."""

import warnings

import numpy as np
import onnx
import pytest
from onnx_models import floats, model, node, onnx_runtime
from onnxruntime import quantization

import ngraph as ng
from ngraph.tools import cli

WIDTH = 80


def rms_error(got, want):
    return np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float))


def text_model(dtype=np.float32):
    """An embedding with one outlying feature, two layers, and the embedding again as a tied classifier."""
    table = floats(300, WIDTH)
    table[:, 7] *= 12
    weights = {
        "table": table,
        "up.weight": floats(WIDTH, 100) / 9,
        "down.weight": floats(WIDTH, 100, seed=1) / 9,
    }
    nodes = [
        node("Gather", "table ids", "x"),
        node("MatMul", "x up.weight", "h"),
        node("Relu", "h", "r"),
        node("Gemm", "r down.weight", "d", transB=1),
        node("Gemm", "d table", transB=1),
    ]
    proto = model(
        nodes, {"ids": np.zeros(1, np.int64)}, {name: x.astype(dtype) for name, x in weights.items()}
    )
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "tokens"
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", code, ["tokens", 300]))
    return proto


def image_model():
    nodes = [
        node("Conv", "x first", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("Conv", "b depthwise", "c", pads=[1] * 4, group=32),
        node("Conv", "c last", strides=[2, 2]),
    ]
    shapes = {"first": (32, 3, 3, 3), "depthwise": (32, 1, 3, 3), "last": (24, 32, 1, 1)}
    return model(nodes, {"x": ["batch", 3, 9, 9]}, {name: floats(*shape) for name, shape in shapes.items()})


IDS = np.arange(0, 300, 7)
SAMPLES = [np.arange(start, 300, 5) for start in range(5)]


@pytest.mark.on_devices
@pytest.mark.parametrize("calibration", [None, SAMPLES], ids=["dynamic", "calibrated"])
@pytest.mark.parametrize(("to", "most_error"), [("int8", 0.05), ("int4", 0.2)])
def test_a_quantized_model_is_small_and_close(to, most_error, calibration, device, tmp_path):
    quantized = ng.quantize(text_model(), to, calibration=calibration)
    quantized.save(tmp_path / "net.ngraph")
    (got,) = ng.compile(tmp_path / "net.ngraph", device=device)(IDS)
    (want,) = onnx_runtime(text_model(), {"ids": IDS})
    assert 0 < rms_error(got, want) < most_error
    assert rms_error(got, ng.compile(quantized, device="reference")(IDS)[0]) < 0.01
    report = quantized.quantization
    assert report.bytes_after < 0.45 * report.bytes_before
    assert report.bytes_after == sum(x.nbytes for x in quantized.state_dict().values())
    assert report.weight_errors.keys() == {"table", "up.weight", "down.weight"}


def test_the_report_has_the_error_over_the_samples():
    quantized = ng.quantize(text_model(), "int8", calibration=({"ids": ids} for ids in SAMPLES))
    ids = np.concatenate(SAMPLES)
    error = rms_error(ng.compile(quantized)(ids)[0], onnx_runtime(text_model(), {"ids": ids})[0])
    assert quantized.quantization.output_errors == {"y": pytest.approx(error, rel=1e-3)}


def test_it_loses_less_than_onnx_runtime(tmp_path):
    quantization.quantize_dynamic(text_model(), tmp_path / "theirs.onnx", per_channel=True)
    (want,) = onnx_runtime(text_model(), {"ids": IDS})
    (theirs,) = onnx_runtime(onnx.load(tmp_path / "theirs.onnx"), {"ids": IDS})
    assert rms_error(ng.compile(ng.quantize(text_model(), "int8"))(IDS)[0], want) < rms_error(theirs, want)


def test_tied_weights_share_their_codes():
    names = ng.quantize(text_model(), "int8").state_dict()
    assert [name for name in names if name.startswith("table")] == ["table.codes", "table.scales"]


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("calibrates", [False, True])
def test_convolutions(to, calibrates):
    x = floats(3, 3, 9, 9)
    quantized = ng.quantize(image_model(), to, calibration=[x, x[:1] / 2] if calibrates else None)
    assert rms_error(ng.compile(quantized)(x)[0], onnx_runtime(image_model(), {"x": x})[0]) < 0.03


def test_a_row_does_not_depend_on_the_others():
    executable = ng.compile(ng.quantize(image_model(), "int8"))
    x = floats(3, 3, 9, 9) * np.float32([1e-3, 1e3, 0]).reshape(3, 1, 1, 1)
    (together,) = executable(x)
    np.testing.assert_array_equal(together[:1], executable(x[:1])[0])
    assert not together[2].any()
    x[1, 0, 0, 0] = np.nan
    (with_nan,) = executable(x)
    assert np.isnan(with_nan[1, :, 0, 0]).all()
    np.testing.assert_array_equal(with_nan[0], together[0])


def test_a_model_of_halves_keeps_its_types():
    (got,) = ng.compile(ng.quantize(text_model(np.float16), "int8"))(IDS)
    assert got.dtype == np.float16
    assert rms_error(got, onnx_runtime(text_model(), {"ids": IDS})[0]) < 0.05


@pytest.mark.parametrize("calibrates", [False, True])
def test_a_recurrent_layer(calibrates):
    weights = {"w": floats(1, 96, 32) / 6, "r": floats(1, 96, 24) / 6}
    proto = model([node("LSTM", "x w r", hidden_size=24)], {"x": ["steps", 2, 32]}, weights)
    x = floats(5, 2, 32)
    quantized = ng.quantize(proto, "int8", calibration=[x] if calibrates else None)
    assert quantized.quantization.weight_errors.keys() == {"w", "r"}
    assert rms_error(ng.compile(quantized)(x)[0], onnx_runtime(proto, {"x": x})[0]) < 0.03


def test_skip():
    original = ng.load(text_model())
    weights = ng.quantize(original, "int8", skip=["*.weight"]).state_dict()
    np.testing.assert_array_equal(weights["up.weight"], original.state_dict()["up.weight"])
    assert "table" not in weights


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("cannot quantize to 'int3'; choose from int8, int4", {"to": "int3"}),
        ("skip: 'upp' matches no weight", {"skip": "upp"}),
        ("no weights to quantize", {"skip": "*"}),
        ("calibration has no samples", {"calibration": []}),
        ("must be an iterable of inputs, not a dict", {"calibration": {"ids": IDS}}),
        ("calibration sample 1: .*ids", {"calibration": [IDS, np.zeros((2, 2), int)]}),
    ],
)
def test_wrong_arguments(message, arguments):
    with pytest.raises(ng.NGraphError, match=message):
        ng.quantize(text_model(), **{"to": "int8"} | arguments)


def test_values_that_have_no_code_are_refused():
    with pytest.raises(ng.NGraphError, match="no weights to quantize"):
        ng.quantize(ng.quantize(text_model(), "int8"), "int4")
    with pytest.raises(ng.NGraphError, match="sample 0 gives an infinity or a NaN where 'first' is used"):
        ng.quantize(image_model(), "int8", calibration=[np.full((1, 3, 9, 9), np.nan)])
    weights = floats(32, 32)
    weights[3, 3] = np.inf
    with pytest.raises(ng.NGraphError, match="'w' holds an infinity or a NaN"):
        ng.quantize(model([node("MatMul", "x w")], {"x": [1, 32]}, {"w": weights}), "int8")


@pytest.fixture
def command(tmp_path, capsys):
    """Return a function that quantizes the image model by the command, and gives its status and its text."""
    onnx.save(image_model(), tmp_path / "net.onnx")

    def run(*flags):
        words = ["quantize", tmp_path / "net.onnx", "--to", "int8", "-o", tmp_path / "out.ngraph", *flags]
        return cli.main([str(word) for word in words]), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("shape", [(4, 3, 9, 9), (2, 2, 3, 9, 9), None])
def test_the_command(command, shape, tmp_path):
    x = floats(4, 3, 9, 9)
    np.savez_compressed(tmp_path / "data.npz", x.reshape(shape or x.shape))
    status, text = command(*(["--calibration", tmp_path / "data.npz"] if shape else []))
    assert status == 0
    assert "3 weights quantized: 7,680 bytes before" in text
    assert "output y: error " in text
    assert (
        rms_error(ng.compile(tmp_path / "out.ngraph")(x)[0], onnx_runtime(image_model(), {"x": x})[0]) < 0.03
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": floats(4, 3, 9, 9), "labels": floats(4)}, "has the arrays y, labels, but the inputs are x"),
        ({"x": floats(9, 9)}, "has float32[9, 9] for the input"),
        ({"x": floats(0, 3, 9, 9)}, "calibration has no samples"),
        ({"x": np.array([None])}, "pickled"),
        (None, "is not a whole .npz file"),
    ],
)
def test_the_command_refuses_wrong_data(command, arrays, message, tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, **arrays or {"x": floats(4, 3, 9, 9)})
    if arrays is None:
        path.write_bytes(path.read_bytes()[:-40])
    status, text = command("--calibration", path)
    assert (status, message in text) == (1, True), text
    assert not (tmp_path / "out.ngraph").exists()


def product(weights):
    return model([node("MatMul", "x w")], {"x": ["N", len(weights)]}, {"w": weights})


@pytest.mark.parametrize("factor", [1, 100, 10_000])
def test_calibration_evens_out_an_outlying_channel(factor):
    weights = floats(96, 80)
    x = floats(256, 96, seed=1)
    weights[3] /= factor
    x[:, 3] *= factor
    (y,) = ng.compile(ng.quantize(product(weights), "int8", calibration=[x]))(x)
    assert rms_error(y, x @ weights) < 0.015


@pytest.mark.parametrize("rows", [0, 5])
def test_a_product_that_calibration_saw_only_zeros_of_is_scaled_in_each_call(rows):
    weights = floats(96, 80)
    x = floats(7, 96, seed=1) * 1000
    (y,) = ng.compile(ng.quantize(product(weights), "int8", calibration=[x[:rows] * 0]))(x)
    assert rms_error(y, x @ weights) < 0.015


def test_a_calibrated_model_refuses_nan():
    x = floats(7, 96, seed=1)
    executable = ng.compile(ng.quantize(product(floats(96, 80)), "int8", calibration=[[x]]))
    x[2, 5] = np.nan
    with pytest.raises(ng.NGraphError, match="'x' holds a NaN"):
        executable(x)


@pytest.mark.parametrize(("to", "calibration"), [("int8", SAMPLES), ("int4", None)])
def test_a_tied_table_is_stored_once(to, calibration):
    report = ng.quantize(text_model(), to, calibration=calibration).quantization
    assert report.bytes_after < 0.3 * report.bytes_before


def test_weights_that_a_transposed_convolution_slices_are_rounded_whole_or_not_at_all():
    strided = node("ConvTranspose", "x w", strides=[2, 2])
    few_channels = model([strided], {"x": ["N", 6, 7, 5]}, {"w": floats(6, 32, 3, 3)})
    codes = {"q": np.ones((16, 16, 3, 3), np.int8), "s": np.float32(0.01)}
    quantized = model([node("DequantizeLinear", "q s", "w"), strided], {"x": ["N", 16, 7, 7]}, codes)
    for source in (few_channels, quantized):
        with pytest.raises(ng.NGraphError, match="no weights to quantize"):
            ng.quantize(source, "int8")


def test_verify_allows_for_bf16_products(tmp_path):
    onnx.save(product(floats(96, 80)), tmp_path / "product.onnx")
    with warnings.catch_warnings(action="ignore"):  # This CPU may have no bf16.
        assert cli.main(["verify", str(tmp_path / "product.onnx"), "--precision", "bf16"]) == 0
