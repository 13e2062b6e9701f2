"""An export's weights file: a line of text, then the variables and the prepared weights.

Each array starts on a cache line. The file has no index: the offsets, its size and its checksum are compiled
into the exported code.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ngraph.runtime.memory import bytes_of, padding
from ngraph.support.dtypes import U8, U64, Array

MIXER = 0x9E3779B97F4A7C15
"""The checksum's multiplier: 2**64 divided by the golden ratio, as in SplitMix64."""
_HEADING = np.frombuffer(b"ngraph weights, for the code that was exported with them\n", U8)
_CHUNK_WORDS = 2**16
"""How many words are hashed at once, which keeps NumPy's temporaries small."""


def pack(arrays: Sequence[Array]) -> tuple[Array, list[int]]:
    """Return the file's bytes, and the offset of each array in them."""
    parts = [_HEADING, *(np.frombuffer(bytes_of(array), U8) for array in arrays)]
    padded_sizes = [len(part) + padding(len(part)) for part in parts]
    *offsets, size = accumulate(padded_sizes, initial=0)
    data = np.zeros(size, U8)
    for offset, part in zip(offsets, parts, strict=True):
        data[offset : offset + len(part)] = part
    return data, offsets[1:]


def checksum(data: Array) -> int:
    """Return the sum of a hash of each 64-bit word and its offset. library.ll computes the same sum."""
    words = data.view(U64)
    total = 0
    for start in range(0, len(words), _CHUNK_WORDS):
        chunk = words[start : start + _CHUNK_WORDS]
        byte_offsets = U64.itemsize * np.arange(start, start + len(chunk), dtype=U64)
        hashes = chunk + byte_offsets * MIXER
        hashes = (hashes ^ (hashes >> 32)) * MIXER
        hashes = hashes ^ (hashes >> 29)
        total += int(hashes.sum())
    return total % 2**64
