"""Reading out an HDF5 file that may be damaged, and never any other file that it names."""

from __future__ import annotations

import io
import math
import re
import struct
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph.support.dtypes import BF16, Array
from ngraph.support.errors import NGraphError
from ngraph.support.unpacking import check_unpacked

_HEAP = re.compile(rb"GCOL\x01\0\0\0")
_HEAP_ENTRY = struct.Struct("<H6xQ")
"""An index and a size. The heap's own header has its size in the same place."""
_REFERENCE = struct.Struct("<IQI")
"""To a string: its size, its heap's address and its index."""


@dataclass
class Store:
    """An HDF5 file, read out. Paths have no leading slash, and the optimizer's state is left out."""

    arrays: dict[str, Array]
    groups: dict[str, dict[str, Any]]
    """The attributes of each."""

    def texts(self, group: str, attribute: str) -> list[str]:
        """A long list is stored in numbered pieces."""
        attributes = self.groups.get(group, {})
        pieces = [attributes.get(attribute, [])]
        while (name := f"{attribute}{len(pieces) - 1}") in attributes:
            pieces.append(attributes[name])
        return [_text(item) for piece in pieces for item in np.ravel(np.asarray(piece, object))]


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _strings(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each one's size, heap and index. libhdf5 would never get past an entry that takes no room."""
    at = 0
    while heap := _HEAP.search(data, at):
        end = heap.start() + _HEAP_ENTRY.unpack_from(data, heap.start())[1]
        at = heap.start() + _HEAP_ENTRY.size
        while at + _HEAP_ENTRY.size <= end:
            index, size = _HEAP_ENTRY.unpack_from(data, at)
            room = _HEAP_ENTRY.size + size + -size % 8 if index else size  # Entry 0 is the free space.
            if not 0 < room <= end - at:
                raise ValueError(f"a string at byte {at} has a wrong size")
            if index:
                yield size, heap.start(), index
            at += room


def _check_references(
    data: bytes, strings: Collection[tuple[int, int, int]], datasets: Iterable[Any]
) -> None:
    """libhdf5 takes as much memory as a reference says before it looks at the string.

    References are found by their bytes, which other things may share. So one counts as damaged only if
    its string has no sound one.
    """
    numbers = (item.id for item in datasets if item.dtype.kind != "O" and item.id.get_offset())
    skipped = sorted((stored.get_offset(), stored.get_storage_size()) for stored in numbers)
    heaps = b"|".join({re.escape(heap.to_bytes(8, "little")) for _, heap, _ in strings})
    pattern, start, found = re.compile(b"(?=" + heaps + b")"), 4, set()
    for end, size in [*skipped, (len(data), 0)] if strings else ():
        starts = (match.start() - 4 for match in pattern.finditer(data, start, min(end, len(data) - 4)))
        found |= {_REFERENCE.unpack_from(data, at) for at in starts}
        start = end + size
    lost = {(heap, index) for _, heap, index in set(strings) - found}
    if any(size > len(data) and (heap, index) in lost for size, heap, index in found):
        raise ValueError("it says that a string is longer than the file")


def read_store(data: bytes, packed: int, source: str) -> Store:
    """`packed` is the size of the file, or of the archive around it."""
    try:
        import h5py
    except ImportError:
        raise NGraphError(f"reading {source} needs h5py: pip install h5py") from None

    def refuse(path: str, what: str) -> NGraphError:
        return NGraphError(f"{source}: '{path}' is {what}, which a model file may not have")

    strings, links = list(_strings(data)), dict[str, Any]()
    with h5py.File(io.BytesIO(data), "r") as file:
        file.visititems_links(links.__setitem__)  # It follows only hard links.
        groups, datasets = {"": file}, {}
        for path, link in links.items():
            if not isinstance(link, h5py.HardLink):
                raise refuse(
                    path, "an external link" if isinstance(link, h5py.ExternalLink) else "a soft link"
                )
            # Keras 2 on Windows joined paths with backslashes.
            item, path = file[path], path.replace("\\", "/")
            if not isinstance(item, h5py.Dataset):
                groups[path] = item
            elif item.external or item.is_virtual:
                raise refuse(path, "a virtual dataset" if item.is_virtual else "stored in another file")
            else:
                datasets[path] = item
        _check_references(data, strings, datasets.values())
        groups, datasets = (
            {path: item for path, item in items.items() if not path.startswith("optimizer")}
            for items in (groups, datasets)
        )
        check_unpacked(sum(_size(item, path) for path, item in datasets.items()), packed, source)
        return Store(
            {path: _array(item) for path, item in datasets.items()},
            {path: dict(item.attrs) for path, item in groups.items()},
        )


def _size(dataset: Any, path: str) -> int:
    """The bytes that reading it takes. libhdf5 would give a fill value for any that were never written."""
    if dataset.chunks:
        chunks = math.prod(-(-n // step) for n, step in zip(dataset.shape, dataset.chunks, strict=True))
        is_whole, count = dataset.id.get_num_chunks() == chunks, chunks * math.prod(dataset.chunks)
    else:
        is_whole, count = dataset.id.get_storage_size() or dataset.size == 0, dataset.size
    if not is_whole:
        raise ValueError(f"the values of '{path}' are missing")
    return int(count * dataset.dtype.itemsize)


def _array(dataset: Any) -> Array:
    values = np.asarray(dataset[()])
    if dataset.attrs.get("dtype") == "bfloat16" or values.dtype == np.dtype("V2"):
        return values.view(BF16)
    return values.astype(values.dtype.newbyteorder("="), copy=False)
