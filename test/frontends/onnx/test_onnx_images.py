"""ONNX's operators that resize, sample and rearrange images, and its transforms of signals."""

import numpy as np
import pytest
from onnx_models import (
    assert_refused,
    cases,
    check,
    check_free,
    floats,
    indices,
    ints,
    model,
    node,
    run_single,
)

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=10)

F32 = np.float32
IMAGE = floats(2, 5, 23, 37)


@cases(
    "x, w, attributes",
    ((2, 19, 67), (19, 5, 16), {"strides": [8], "pads": [4, 4]}),
    ((1, 17, 13, 11), (17, 19, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    (
        (1, 6, 9, 11),
        (6, 5, 3, 2),
        {"group": 3, "strides": [2, 3], "output_padding": [1, 2], "dilations": [2, 1]},
    ),
    ((1, 7, 9, 11), (7, 1, 3, 3), {"group": 7, "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((1, 3, 9, 11), (3, 5, 3, 3), {"strides": [2, 2], "output_shape": [18, 22]}),
    ((1, 3, 4, 5, 9), (3, 5, 2, 3, 3), {"strides": [2, 1, 2]}),
)
def test_conv_transpose(x, w, attributes):
    check("ConvTranspose", floats(*x), floats(*w), floats(w[1] * attributes.get("group", 1)), **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("how", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    "size", [[None, F32([1, 1, 2, 0.75])], [None, None, ints(2, 5, 10, 67)]], ids=["scales", "sizes"]
)
def test_resize(size, how, mode):
    check("Resize", IMAGE, *size, mode=mode, coordinate_transformation_mode=how, tolerance=3e-5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@cases("mode, aligned", ("nearest", 0), ("linear", 0), ("linear", 1), ("cubic", 1))
def test_grid_sample(mode, aligned, padding):
    grid = floats(2, 13, 19, 2) if mode != "cubic" else np.tanh(floats(2, 13, 19, 2))
    check(
        "GridSample",
        IMAGE,
        grid,
        fed=2,
        mode=mode,
        padding_mode=padding,
        align_corners=aligned,
        tolerance=3e-5,
    )


BOXES = np.sort(np.abs(floats(11, 2, 2)) * 20, axis=1).reshape(11, 4)
OWNERS = np.arange(11) % 2


@cases(
    "operator, operands, attributes",
    ("Upsample", [IMAGE], {"opset": 7, "scales": [1.0, 1.0, 2.0, 3.0]}),
    ("Upsample", [IMAGE, F32([1, 1, 1.5, 2])], {"opset": 9, "mode": "linear"}),
    ("Resize", [IMAGE, F32([1, 1, 0.5, 2.5])], {"opset": 10}),
    ("Resize", [IMAGE, None, None, ints(2, 5, 9, 11)], {"mode": "linear", "antialias": 1}),
    ("Resize", [IMAGE, None, None, ints(2, 5, 9, 50)], {"mode": "cubic", "exclude_outside": 1}),
    ("Resize", [IMAGE, None, None, ints(19, 19)], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}),
    ("GridSample", [floats(1, 3, 5, 7, 9), floats(1, 4, 5, 19, 3)], {}),
    ("GridSample", [IMAGE, floats(2, 13, 19, 2)], {"opset": 16, "mode": "bilinear"}),
    ("AffineGrid", [floats(2, 2, 3), ints(2, 3, 13, 37)], {}),
    (
        "RoiAlign",
        [IMAGE, BOXES, OWNERS],
        {"output_height": 7, "output_width": 5, "spatial_scale": 0.5, "fed": 3},
    ),
    (
        "RoiAlign",
        [IMAGE, BOXES, OWNERS],
        {"output_height": 3, "output_width": 3, "sampling_ratio": 2, "opset": 10},
    ),
    ("MaxRoiPool", [IMAGE, np.c_[OWNERS, BOXES].astype(F32)], {"pooled_shape": [3, 5], "fed": 2}),
    ("DeformConv", [IMAGE, floats(7, 5, 3, 3), floats(2, 18, 21, 35), floats(7), floats(2, 9, 21, 35)], {}),
    ("MaxPool", [IMAGE.round()], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "results": 2}),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "storage_order": 1, "results": 2}),
    (
        "MaxUnpool",
        [IMAGE, np.arange(IMAGE.size).reshape(IMAGE.shape) * 4],
        {"kernel_shape": [2, 2], "strides": [2, 2]},
    ),
    ("LpPool", [IMAGE], {"kernel_shape": [3, 2], "strides": [2, 1], "p": 3}),
    ("GlobalLpPool", [IMAGE], {}),
    ("DepthToSpace", [floats(2, 18, 7, 19)], {"blocksize": 3, "mode": "CRD"}),
    ("DepthToSpace", [floats(2, 20, 7, 19)], {"blocksize": 2}),
    ("SpaceToDepth", [floats(2, 3, 14, 38)], {"blocksize": 2}),
    ("Col2Im", [floats(2, 18, 7 * 19), ints(13, 20), ints(3, 2)], {"strides": [2, 1], "pads": [1, 0, 1, 0]}),
    ("CenterCropPad", [IMAGE, ints(30, 20)], {"axes": [2, 3]}),
    *(
        ("Pad", [IMAGE, ints(0, 0, 3, 19, 0, 0, 7, 1)], {"mode": mode})
        for mode in ("reflect", "edge", "wrap")
    ),
    *((name, [np.int64(401)], {"periodic": 0}) for name in ("HannWindow", "HammingWindow", "BlackmanWindow")),
    ("MelWeightMatrix", [*ints(40, 400, 16000), F32(20), F32(7600)], {}),
    ("STFT", [floats(2, 3001, 1), np.int64(160), np.abs(floats(512))], {}),
    ("STFT", [floats(2, 3001), np.int64(5), None, np.int64(16)], {}),
)
def test_against_onnx_runtime(operator, operands, attributes):
    check(operator, *operands, tolerance=3e-5, **attributes)


@cases(
    "operator, operands, attributes",
    ("Resize", [None, F32([1, 1, 2, 2])], {}),
    ("Resize", [None, F32([1, 1, 1.3, 0.6])], {"mode": "linear"}),
    ("ConvTranspose", [floats(3, 5, 4, 4)], {"strides": [2, 2], "pads": [1] * 4}),
    ("Conv", [floats(5, 3, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("LRN", [], {"size": 3}),
)
def test_any_size_of_image_compiles_once(operator, operands, attributes):
    calls = ([floats(n, 3, h, w), *operands] for n, h, w in [(2, 13, 37), (1, 4, 3), (1, 32, 18)])
    check_free(operator, [["N", 3, "H", "W"]], *calls, **attributes)


def test_the_new_size_may_be_an_input():
    calls = ([IMAGE, None, None, ints(2, 5, h, w)] for h, w in [(7, 9), (46, 41), (1, 1)])
    check_free("Resize", [IMAGE.shape, [4]], *calls, mode="linear")


@pytest.mark.parametrize("length", [1, 400, 1031, 4096], ids=["one", "dense", "prime", "two steps"])
@pytest.mark.parametrize("inverse", [0, 1])
def test_dft(length, inverse):
    x = floats(3, length, 2)
    want = (np.fft.ifft if inverse else np.fft.fft)(x.astype(np.float64) @ [1, 1j])
    got = run_single("DFT", x, inverse=inverse) @ [1, 1j]
    np.testing.assert_allclose(got, want, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("inverse", [0, 1])
def test_a_dft_of_any_length_compiles_once(inverse):
    compiled = ng.compile(model([node("DFT", "x", inverse=inverse)], {"x": [2, "T", 2]}))
    for length in (64, 1, 2, 37, 400, 1031, 2 * 509, 4096):
        x = floats(2, length, 2)
        want = (np.fft.ifft if inverse else np.fft.fft)(x.astype(np.float64) @ [1, 1j])
        np.testing.assert_allclose(compiled(x)[0] @ [1, 1j], want, atol=2e-6 * np.abs(want).max())
    assert compiled.stats.compilations == 1


def test_a_real_dft_of_any_length_keeps_one_side():
    check_free("DFT", [[2, "T", 1]], *([floats(2, n, 1)] for n in (64, 1, 37)), onesided=1, tolerance=1e-4)


@cases(
    "channels, filters, group, stride",
    (128, 128, 32, 1),
    (48, 96, 12, 2),
    (24, 24, 12, 1),
    (30, 45, 15, 1),
    (40, 40, 5, 1),
    (6, 12, 6, 2),
)
def test_a_convolution_of_small_groups(channels, filters, group, stride):
    stored = [floats(filters, channels // group, 3, 3), floats(filters)]
    calls = ([floats(n, channels, 9, width), *stored] for n, width in [(1, 14), (2, 3)])
    options = {"group": group, "strides": [stride, stride], "pads": [1] * 4}
    check_free("Conv", [["N", channels, 9, "W"]], *calls, **options)
    check("Conv", floats(1, channels, 9, 14), *stored, **options)


@cases(
    "operator, operands, attributes, message",
    ("Resize", [IMAGE, None, F32([1, 1, 2, 2]), ints(2, 5, 9, 9)], {}, "either scales or sizes"),
    ("Resize", [IMAGE, None, F32([1, 1, 0, 2])], {"fed": 2}, "a scale must be above 0"),
    ("Resize", [IMAGE, None, None, ints(9, 9)], {}, r"sizes must have the shape \[4\]"),
    ("GridSample", [IMAGE, floats(2, 3, 3, 3)], {}, "does not fit an image"),
    ("RoiAlign", [IMAGE, BOXES, indices(9, 11)], {"fed": 3}, "out of range"),
    ("DepthToSpace", [IMAGE], {"blocksize": 2}, "does not divide into blocks"),
    ("DFT", [floats(1, 8, 3)], {}, "1 for real or 2 for complex"),
    ("STFT", [floats(1, 8, 1), np.int64(1), floats(9)], {}, "a frame of 9 does not fit"),
)
def test_refusals(operator, operands, attributes, message):
    assert_refused(message, operator, *operands, **attributes)


def test_an_empty_image_has_no_aspect_ratio_to_keep():
    image, sizes = np.ones((1, 1, 0, 4), np.float32), np.array([1, 1, 2, 2])
    with pytest.raises(ng.NGraphError, match="aspect ratio of an empty axis"):
        run_single("Resize", image, None, None, sizes, keep_aspect_ratio_policy="not_larger")
