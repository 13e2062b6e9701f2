"""Comparing a result with its value in f64, element by element."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

F16, BF16, F32 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16), np.dtype(np.float32)
F32_ERROR = 8 * np.finfo(F32).eps
"""The error that arithmetic in f32 may make, relative to the size of its terms."""
LONG = 70_001
"""An axis whose length overflows an f16."""


class Sized(NamedTuple):
    """An exact result, and for each element the size of the terms that cancel in it."""

    values: np.ndarray
    size: np.ndarray


def rounded(values, dtype):
    """Return the f64s that a type holds in place of these."""
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype).astype(np.float64)


def mismatch(got, want, dtype):
    """Describe the first element that is not one rounding of an f32 computation of `want`, if there is one.

    So NaN, infinities and the zeros of empty sums must be exactly in their places.
    """
    values, size = want if isinstance(want, Sized) else (want, 0)
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return None if np.array_equal(got, values) else f"got {got}, not {values}"
    if (got.dtype, got.shape) != (dtype, values.shape):
        return f"got {got.dtype}{list(got.shape)}, not {dtype}{list(values.shape)}"
    with np.errstate(invalid="ignore"):
        size = np.fmax(np.abs(values), size)
        slack = F32_ERROR * size + np.where(size > 0, np.finfo(F32).smallest_normal, 0)
        slack = np.where(np.isfinite(values), slack, 0)
        got = got.astype(np.float64)
        is_near = (rounded(values - slack, dtype) <= got) & (got <= rounded(values + slack, dtype))
    wrong = np.argwhere(~np.where(np.isnan(values), np.isnan(got), is_near))
    if not len(wrong):
        return None
    first = tuple(wrong[0].tolist())
    return f"{len(wrong)} of {got.size} elements are wrong: at {first}, got {got[first]}, not {values[first]}"


def total(terms, axis=-1, keepdims=False):
    return Sized(terms.sum(axis, keepdims=keepdims), np.abs(terms).sum(axis, keepdims=keepdims))


def mean(terms, axis=-1, keepdims=False):
    return Sized(terms.mean(axis, keepdims=keepdims), np.abs(terms).mean(axis, keepdims=keepdims))


def linear(function, *operands):
    """Apply a function that only adds and multiplies, so that on magnitudes it gives its terms' sizes."""
    return Sized(function(*operands), function(*map(np.abs, operands)))


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def log_sum_exp(x):
    return np.logaddexp.reduce(x, -1, keepdims=True)


def softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    y = np.exp(shifted) / np.exp(shifted).sum(-1, keepdims=True)
    return Sized(y, np.where(y > 0, y * (1 - shifted), 0))


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - log_sum_exp(shifted)


def standardized(x, axis, scale=1, bias=0, epsilon=1e-5):
    centre, deviation = x.mean(axis, keepdims=True), np.sqrt(x.var(axis, keepdims=True) + epsilon)
    size = (np.abs(x) + np.abs(x).mean(axis, keepdims=True)) / deviation
    return Sized((x - centre) / deviation * scale + bias, size * np.abs(scale) + np.abs(bias))
