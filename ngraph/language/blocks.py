"""Matrices that are quantized in blocks, and GGUF's types as such matrices.

GGUF interleaves each block's scales with its codes, and each type orders their bits in its own way. Here
every type has one form, whose arrays a product can read as they are. No value changes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ngraph.support.dtypes import F16, I8, U8, Array

HIGH_BYTES = 4
"""The bytes that hold the high bits of a block's codes: as many as an instruction multiplies at once."""


@dataclass(frozen=True)
class Blocks:
    """A matrix whose elements are `(code - zero_point) * scale * sub_scale + offset * sub_offset`.

    Each array starts with the axes [row, run], where a run of a row has one scale and is cut into blocks:

        scales, offsets              [row, run]                  f16
        sub_scales, sub_offsets      [row, run, block]           bytes
        codes                        [row, run, block, byte]     whole codes, or their low 4 bits
        high_bits                    [row, run, block, byte]     the rest of codes of 5 or 6 bits

    Of n bytes that hold several fields each, field f of byte b belongs to the block's element `f * n + b`.
    A part that a type lacks is left out of the formula.
    """

    bits: int
    zero_point: int
    parts: dict[str, Array]

    @property
    def block_size(self) -> int:
        return int(self.parts["codes"].shape[-1]) * (1 if self.bits == 8 else 2)

    @property
    def shape(self) -> tuple[int, int]:
        rows, runs, blocks, _ = self.parts["codes"].shape
        return rows, runs * blocks * self.block_size

    @property
    def dtype(self) -> object:
        """All but the rows and their values. Matrices that agree in it can be joined."""
        return self.bits, self.zero_point, tuple((name, x.shape[1:]) for name, x in self.parts.items())

    def __getitem__(self, rows: Array) -> "Blocks":
        return replace(self, parts={name: x[rows] for name, x in self.parts.items()})


Matrix = Array | Blocks


def join_rows(matrices: Sequence[Matrix]) -> Matrix:
    """Stack matrices of one type."""
    first = matrices[0]
    if len(matrices) == 1:
        return first
    if not isinstance(first, Blocks):
        return np.concatenate([x for x in matrices if not isinstance(x, Blocks)])
    all_parts = [x.parts for x in matrices if isinstance(x, Blocks)]
    return replace(first, parts={name: np.concatenate([x[name] for x in all_parts]) for name in first.parts})


def _words(values: Array) -> Array:
    """Return every four bytes as one word, since NumPy is slow along a short axis of bytes."""
    return np.ascontiguousarray(values).view(np.uint32)


def _fields(packed: Array, bits: int) -> Array:
    """Unpack bytes along the last axis: the lowest field of each, then the next field of each, and so on."""
    words = _words(packed)
    mask = (2**bits - 1) * 0x01010101
    return np.concatenate([(words >> shift) & mask for shift in range(0, 8, bits)], -1).view(U8)


def _packed(values: Array, bits: int) -> Array:
    """Undo `_fields`."""
    first, *others = np.split(_words(values), 8 // bits, -1)
    words = first.copy()
    for number, field in enumerate(others, 1):
        words |= field << (number * bits)
    return words.view(U8)


def _half(raw: Array) -> Array:
    return np.ascontiguousarray(raw).view(F16)[..., 0]


def _in_blocks(x: Array, blocks: int) -> Array:
    """Return an array that has some further axes for each run as [row, run, block, byte]."""
    return np.ascontiguousarray(x).reshape(*x.shape[:2], blocks, -1)


def _of_32(bits: int, has_offset: bool) -> Callable[[Array], Blocks]:
    """Return the reader of a type that has a scale, perhaps an offset, and then 32 codes."""

    def read(raw: Array) -> Blocks:
        parts = {"scales": _half(raw[..., :2])}
        rest = raw[..., 2:]
        if has_offset:
            parts["offsets"] = _half(rest[..., :2])
            rest = rest[..., 2:]
        if bits == 5:
            fifth_bits = np.unpackbits(np.ascontiguousarray(rest[..., :4]).reshape(-1), bitorder="little")
            parts["high_bits"] = _packed(fifth_bits.reshape(*raw.shape[:2], 1, 32), 1)
            rest = rest[..., 4:]
        # The bytes of Q8_0 are signed, and all other codes are not.
        parts["codes"] = _in_blocks(rest ^ 0x80 if bits == 8 else rest, 1)
        return Blocks(bits, 0 if has_offset else 2 ** (bits - 1), parts)

    return read


def _of_256_with_minima(bits: int) -> Callable[[Array], Blocks]:
    """Return the reader of Q4_K or Q5_K, whose 8 blocks each have a scale and a minimum of 6 bits."""

    def read(raw: Array) -> Blocks:
        from gguf.quants import Q4_K

        runs = raw.shape[:2]
        sub_scales, minima = (x.reshape(*runs, 8) for x in Q4_K.get_scale_min(raw[..., 4:16].reshape(-1, 12)))
        parts = {"scales": _half(raw[..., :2]), "offsets": -_half(raw[..., 2:4])}
        parts |= {"sub_scales": sub_scales, "sub_offsets": minima}
        # Each 32 bytes hold two blocks, one in their low halves and one in their high halves.
        parts["codes"] = _packed(_in_blocks(_fields(_in_blocks(raw[..., -128:], 4), 4), 8), 4)
        if bits == 5:
            parts["high_bits"] = _packed(_in_blocks(_fields(raw[..., 16:48], 1), 8), 1)
        return Blocks(bits, 0, parts)

    return read


def _q6_k(raw: Array) -> Blocks:
    """Read Q6_K: the low bits, the high bits, the signed scales of 16 blocks, and the run's scale."""
    parts = {
        "codes": _packed(_in_blocks(_fields(_in_blocks(raw[..., :128], 2), 4), 16), 4),
        "high_bits": _packed(_in_blocks(_fields(_in_blocks(raw[..., 128:192], 2), 2), 16), 2),
        "sub_scales": np.ascontiguousarray(raw[..., 192:208]).view(I8),
        "scales": _half(raw[..., 208:]),
    }
    return Blocks(6, 32, parts)


READERS: dict[str, Callable[[Array], Blocks]] = {
    "Q8_0": _of_32(8, has_offset=False),
    "Q4_0": _of_32(4, has_offset=False),
    "Q4_1": _of_32(4, has_offset=True),
    "Q5_0": _of_32(5, has_offset=False),
    "Q5_1": _of_32(5, has_offset=True),
    "Q4_K": _of_256_with_minima(4),
    "Q5_K": _of_256_with_minima(5),
    "Q6_K": _q6_k,
}
"""The reader of each of GGUF's quantized types, which takes its bytes as [row, run, byte]."""
