"""Checking a damaged TensorFlow or Keras model that still loads."""

import math
import sys
from contextlib import suppress

import numpy as np

import ngraph as ng
from ngraph.dialects.tensor_axes import SlidingOp

IS_LONG_RUN = sys.argv[0].endswith("fuzz_files.py")
"""Whether to damage the recorded models in ../shared too, which take too long for the tests."""
MAX_ELEMENTS = 2**22
"""The size of the largest tensor in a model that is run. Damage may leave a valid model that takes hours."""


def _is_small(model):
    shapes = [spec.shape or () for spec in model.inputs]
    with suppress(ng.NGraphError):  # It may have no program until it has inputs.
        for op in model._runtime_model.program().module.walk():
            shapes += (result.type.shape for result in op.results)
            if isinstance(op, SlidingOp):
                shapes.append(op.windowed_type().shape)
    return all(math.prod(n for n in shape if isinstance(n, int) and n) <= MAX_ELEMENTS for shape in shapes)


def _input(spec, recorded):
    """Return an input for a spec: the recorded one, resized, if its rank fits, and otherwise a random one."""
    x = recorded.get(spec.name)
    if x is not None and len(spec.shape or x.shape) == x.ndim:
        shape = [n if isinstance(n, int) else old for n, old in zip(spec.shape or (), x.shape, strict=False)]
        return np.resize(x, x.shape if spec.shape is None else shape).astype(spec.dtype)
    shape = [n if isinstance(n, int) else 4 for n in spec.shape or ()]
    return np.random.default_rng(0).uniform(0, 2, shape).astype(spec.dtype)


def check_against_reference(model, recorded):
    """Compare the CPU with the reference. `recorded` has any inputs that suited the undamaged model."""
    if not _is_small(model):
        return
    inputs = [_input(spec, recorded) for spec in model.inputs]
    results = ng.compile(model, device="cpu", threads=1, strict=True)(*inputs)
    try:
        wanted = ng.compile(model, device="reference")(*inputs)
    except ng.NGraphError as error:
        raise AssertionError(f"only the reference refuses it: {error}") from None
    for got, want in zip(results, wanted, strict=True):
        if want is None or want.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want, strict=True)
        else:
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            tolerance = 1e-3 if want.itemsize > 2 else 2e-2
            got, want = got.astype(float), want.astype(float)
            scale = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
            np.testing.assert_allclose(got, want, rtol=0, atol=scale * tolerance)
