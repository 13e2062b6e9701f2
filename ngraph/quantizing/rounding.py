"""Rounding weights to codes, with NumPy. The last axis of an array holds the weights that share a scale."""

from typing import NamedTuple

import numpy as np

from ngraph.support.dtypes import BF16, F32, I8, U8, Array

BLOCK_SIZE = 32
"""The 4-bit weights that share a scale and a zero point."""
_LARGEST_BYTE = 127
_LARGEST_NIBBLE = 15
_RANGE_SHARES = (1.0, 0.96, 0.92, 0.88, 0.84)
"""The shares of a block's range that are tried. Clipping its extremes leaves finer steps for the rest."""


class Rounded(NamedTuple):
    """Weights as `(codes - zero_points) * scales`. The scales and the zero points lack the last axis."""

    codes: Array
    scales: Array
    zero_points: Array

    def values(self) -> Array:
        centred = self.codes.astype(F32) - self.zero_points[..., None]
        return np.asarray(centred * self.scales.astype(F32)[..., None])


def _divide(values: Array, scales: Array) -> Array:
    """Divide by scales, of which those that are 0 belong to weights that are all zero."""
    return np.asarray(values / np.where(scales == 0, 1, scales.astype(F32)))


def to_bytes(weights: Array) -> Rounded:
    """Round to i8, symmetrically. With no zero point, a product needs no sum of its activations."""
    scales = np.abs(weights).max(-1) / F32.type(_LARGEST_BYTE)
    codes = np.rint(_divide(weights, scales[..., None])).clip(-_LARGEST_BYTE, _LARGEST_BYTE)
    return Rounded(codes.astype(I8), scales, np.zeros((), I8))


def to_nibbles(blocks: Array) -> Rounded:
    """Round each block to 4 bits, with whichever of a few scales leaves it the least squared error."""
    lowest = np.minimum(blocks.min(-1), 0)
    highest = np.maximum(blocks.max(-1), 0)
    step = highest / _LARGEST_NIBBLE - lowest / _LARGEST_NIBBLE
    zero_points = np.rint(_divide(-lowest, step)).clip(0, _LARGEST_NIBBLE).astype(U8)

    def rounded(shares: Array | float) -> Rounded:
        scales = (step * shares).astype(BF16)  # The codes are chosen for the scale as it is stored.
        codes = np.rint(_divide(blocks, scales[..., None])) + zero_points[..., None]
        return Rounded(codes.clip(0, _LARGEST_NIBBLE).astype(U8), scales, zero_points)

    def error(share: float) -> Array:
        return np.asarray(np.square(_divide(rounded(share).values() - blocks, step[..., None])).sum(-1))

    best = np.argmin([error(share) for share in _RANGE_SHARES], axis=0)
    return rounded(np.array(_RANGE_SHARES, F32)[best])
