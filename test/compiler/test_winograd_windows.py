"""Under Winograd's method an output still depends on its own window alone. The oracle is NumPy in f64."""

import numpy as np
import pytest
from graphs import count_ops
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import floats, model, node

import ngraph as ng
from ngraph.dialects import kernels

pytestmark = [pytest.mark.on_devices(one_in=3), pytest.mark.usefixtures("transformer")]

F32 = np.float32


def convolution(x, w, *after, **weights):
    """A padded 3 x 3 convolution, whose result the nodes `after` know as `sums`."""
    conv = node("Conv", "x w", "sums" if after else "y", pads=[1] * 4)
    return ng.load(model([conv, *after], {"x": x}, {"w": w, **weights}))


def convolved(x, w):
    windows = sliding_window_view(np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwrs,kcrs->nkhw", windows, w.astype(float))


def uses_winograd(loaded):
    return count_ops(loaded, kernels.MixOp, "x86-64-v3") > 0


def mask_with_a_hole():
    mask = np.ones((1, 32, 32, 32), F32)
    mask[:, :, 5:14, 7:22] = 0
    return mask


def test_nothing_reaches_an_output_from_outside_its_window():
    clean, w = floats(1, 32, 30, 30), floats(32, 32, 3, 3)
    loaded = convolution(clean, w)
    assert uses_winograd(loaded)
    compiled = ng.compile(loaded)
    for value in (np.nan, np.inf, -1e6, 3e38, 1e3):
        for row, column in ((12, 12), (7, 4), (29, 0)):
            x = clean.copy()
            x[0, 5, row, column] = value
            (got,), want = compiled(x), convolved(x, w)
            finite = abs(want) < np.finfo(F32).max
            np.testing.assert_allclose(got[finite], want[finite], rtol=1e-4, atol=5e-4)
            np.testing.assert_array_equal(np.sign(got[~finite]), np.sign(want[~finite]))
            assert not np.isfinite(got[~finite]).any()


@pytest.mark.long
def test_one_large_pixel_in_a_layer_of_resnet():
    x, w = floats(1, 64, 56, 56), floats(64, 64, 3, 3)
    x[0, :, 20, 20] = 1e6
    (got,), want = ng.compile(convolution(x, w))(x), convolved(x, w)
    got[:, :, 19:22, 19:22] = want[:, :, 19:22, 19:22] = 0
    np.testing.assert_allclose(got, want, rtol=0, atol=5e-4)


def test_a_window_of_zeros_gives_zero():
    x, w = mask_with_a_hole() * floats(1, 32, 32, 32), floats(32, 32, 3, 3)
    loaded = convolution(x, w)
    assert uses_winograd(loaded)
    np.testing.assert_array_equal(ng.compile(loaded)(x)[0] == 0, convolved(x, w) == 0)


STEPS = {
    "hole": ([node("Equal", "sums zero")], lambda sums: sums == 0),
    "erosion": ([node("Relu", "sums", "r"), node("Less", "r full")], lambda sums: sums < 288),
    "mean": ([node("Div", "sums full", "mean"), node("Floor", "mean")], lambda sums: np.floor(sums / 288)),
    "count": ([node("Cast", "sums", to=6)], lambda sums: sums),
    "choice": (
        [node("Equal", "sums full", "is_full"), node("Where", "is_full x zero")],
        lambda sums: sums == 288,
    ),
    "twice": (
        [node("Conv", "sums w", "again", pads=[1] * 4), node("Ceil", "again")],
        lambda sums: convolved(sums, np.ones((32, 32, 3, 3))),
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_counts_ahead_of_a_step_are_exact(name):
    (nodes, step), mask, ones = STEPS[name], mask_with_a_hole(), np.ones((32, 32, 3, 3), F32)
    loaded = convolution(mask, ones, *nodes, zero=F32(0), full=F32(288))
    assert not uses_winograd(loaded)
    np.testing.assert_array_equal(ng.compile(loaded)(mask)[0], step(convolved(mask, ones)))


@pytest.mark.cpu_only
@pytest.mark.parametrize("activation", ["LeakyRelu", "Elu", "Softplus", "Mish", "HardSwish"])
def test_an_activation_that_is_written_with_a_comparison_is_no_step(activation):
    assert uses_winograd(convolution(floats(1, 32, 32, 32), floats(32, 32, 3, 3), node(activation, "sums")))


@pytest.mark.parametrize("weight", [0, 1e-6])
def test_a_large_channel_with_small_weights_hides_no_outlier(weight):
    x, w = floats(1, 32, 30, 30), floats(32, 32, 3, 3)
    x[0, 0], w[:, 0] = 1e6, weight
    x[0, 5, 5, 7] = 1e7
    loaded = convolution(x, w)
    assert uses_winograd(loaded)
    (got,), want = ng.compile(loaded)(x), convolved(x, w)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=5e-4)
