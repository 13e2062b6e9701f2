"""The weights file: a heading, then the variables and the prepared weights as they lie in memory."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ngraph.runtime.memory import bytes_of, padding
from ngraph.support.dtypes import U8, U64, Array

MIXER = 0x9E3779B97F4A7C15
_HEADING = np.frombuffer(b"ngraph weights, for the code that was exported with them\n", U8)
_CHUNK_WORDS = 2**16


def packed(arrays: Sequence[Array]) -> tuple[Array, list[int]]:
    """The file's bytes, and each array's offset."""
    parts = [_HEADING, *(np.frombuffer(bytes_of(x), U8) for x in arrays)]
    *offsets, size = accumulate((len(part) + padding(len(part)) for part in parts), initial=0)
    block = np.zeros(size, U8)
    for offset, part in zip(offsets, parts, strict=True):
        block[offset : offset + len(part)] = part
    return block, offsets[1:]


def checksum(block: Array) -> int:
    """Of each word mixed with its offset, as library.ll computes it."""
    total, words = 0, block.view(U64)
    for start in range(0, len(words), _CHUNK_WORDS):
        chunk = words[start : start + _CHUNK_WORDS]
        placed = chunk + 8 * np.arange(start, start + len(chunk), dtype=U64) * MIXER
        mixed = (placed ^ placed >> 32) * MIXER
        total += int((mixed ^ mixed >> 29).sum())
    return total % 2**64
