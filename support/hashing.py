"""The one hash by which the cache names and checks things: XXH3, of 128 bits.

It is faster than reading a file. It tells contents apart, but does not withstand a forger.
"""

from collections.abc import Iterable, Sequence

import xxhash

from ngraph.support.platform.filesystem import read_at
from ngraph.support.settings import default_threads
from ngraph.support.threads import map_in_threads

BLOCK_BYTES = 2**21
"""The size of the blocks in which a file is hashed, so that threads can share the work: one huge page."""
_CHUNK_BYTES = 2**18
"""The size of each read, which is small enough to be hashed while it is in the processor's cache."""
_MAX_READERS = 4
"""The most threads that hash one file at a time."""

Span = tuple[int, int]
"""The offsets at which some bytes of a file start and end."""


def digest_of(parts: Iterable[bytes | memoryview]) -> str:
    """Hash the concatenation of some bytes, to 32 hexadecimal digits."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


def digest_of_value(value: object) -> str:
    """Hash strings, numbers and lists or tuples of them."""
    return digest_of([ascii(value).encode()])


def block_spans(size: int) -> list[Span]:
    """Cut a number of bytes into blocks, of which the last may be short."""
    return [(start, min(start + BLOCK_BYTES, size)) for start in range(0, size, BLOCK_BYTES)]


def digests_in_file(descriptor: int, spans: Sequence[Span]) -> list[str]:
    """Hash each span of an open file.

    The file is read, since through a mapping every page would count as this process's memory.
    """

    def digest_span(span: Span) -> str:
        start, end = span
        offsets = range(start, end, _CHUNK_BYTES)
        return digest_of(read_at(descriptor, offset, min(_CHUNK_BYTES, end - offset)) for offset in offsets)

    return map_in_threads(digest_span, spans, readers_for(sum(end - start for start, end in spans)))


def readers_for(size: int) -> int:
    """Return the threads to start for reading some bytes. One block is too little to share, and gets none."""
    return min(default_threads(), _MAX_READERS) if size > BLOCK_BYTES else 0
