"""Comparing with TensorFlow itself. Importing this skips a test where that is not installed."""

import numpy as np
import pytest

import ngraph as ng

tf = pytest.importorskip("tensorflow")


def assert_match(got, wanted, tolerance=1e-5):
    assert len(got) == len(wanted)
    for x, y in zip(got, map(np.asarray, wanted), strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        if x.dtype.kind in "iub":
            np.testing.assert_array_equal(x, y)
        else:
            x, y = x.astype(float), y.astype(float)
            np.testing.assert_allclose(x, y, 0, tolerance * np.abs(y[np.isfinite(y)]).max(initial=0))


def agrees(function, *arrays, tolerance=1e-5, device="reference", free=True):
    """Traced for the arrays' lengths, and with `free` for any lengths too."""
    arrays = [*map(np.asarray, arrays)]
    for shapes in [[x.shape for x in arrays], [[None] * x.ndim for x in arrays]][: 1 + free]:
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
        traced = tf.function(function).get_concrete_function(*specs)
        wanted = tf.nest.flatten(traced(*map(tf.constant, arrays)))
        assert_match(ng.compile(traced, device=device)(*arrays), wanted, tolerance)
