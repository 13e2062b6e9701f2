"""Single ONNX operators in f16, bf16 and f32, element by element against f64."""

from functools import cache

import numpy as np
import pytest
from onnx import helper
from onnx_models import model, parsed
from onnx_oracles import FAMILIES, Inputs, scans
from precision import BF16, F16, F32, mismatch, rounded

import ngraph as ng

SEED = 20


@cache
def prepared(family, dtype):
    """Return one model with a node for each of a family's cases, its feed, and each output's exact value."""
    nodes, feed, stored, expected = [], {}, {}, {}
    for number, case in enumerate(family(Inputs(dtype, SEED))):
        stem, names, held = f"{case.operator}{number}", [], []
        for position, values in enumerate(case.operands):
            names.append(name := "" if values is None else f"{stem}_x{position}")
            if name and values.dtype == np.float64:
                held.append(rounded(values, dtype))
                feed[name] = held[-1].astype(dtype)
            elif name:
                stored[name] = values
        with np.errstate(all="ignore"):
            results = case.oracle(*held)
        outputs = {f"{stem}_y{i}": y for i, y in enumerate(results if type(results) is list else [results])}
        nodes.append(helper.make_node(case.operator, names, list(outputs), **case.attributes))
        expected |= outputs
    return model(nodes, feed, stored, list(expected), opset=29), feed, expected


def check(family, dtype, strict, device):
    proto, feed, expected = prepared(family, dtype)
    results = ng.compile(proto, strict=strict, device=device)(**feed)
    found = {name: mismatch(y, expected[name], dtype) for name, y in zip(expected, results, strict=True)}
    assert not any(found.values()), "\n".join(f"{name}: {text}" for name, text in found.items() if text)


def variants(is_quick):
    return pytest.mark.parametrize(
        ("family", "dtype", "strict"),
        [
            pytest.param(
                *(family, dtype, strict),
                id=f"{family.__name__}-{dtype}-{'strict' if strict else 'default'}",
                marks=[] if is_quick(family, dtype, strict) else [pytest.mark.long],
            )
            for family in FAMILIES
            for dtype in (F16, BF16, F32)
            for strict in (False, True)
        ],
    )


@pytest.mark.on_devices(one_in=6)
@variants(is_quick=lambda family, dtype, strict: dtype == F16 and not strict)
def test_compiled_operators_round_once(family, dtype, strict):
    check(family, dtype, strict, "cpu")


@variants(is_quick=lambda family, dtype, strict: strict and family is not scans)
def test_the_reference_rounds_once(family, dtype, strict):
    check(family, dtype, strict, "reference")


@pytest.mark.on_devices
def test_a_missing_limit_does_not_clip_an_activation_to_the_range_of_f16():
    text = """g (float16[2] x) => (float16[2] y) <float16 zero = {0}> {
        square = Mul(x, x) clipped = Clip(square, zero) y = Sqrt(clipped)
    }"""
    (y,) = ng.compile(parsed(text))(np.float16([300, 2]))
    np.testing.assert_array_equal(y, [300, 2])
