"""Reading an HDF5 file into memory, although it may be damaged, and never any other file that it names.

HDF5 keeps variable-length strings in global heaps, and an attribute holds only references to them. Two kinds
of damage there make libhdf5 hang or take gigabytes, so they are looked for in the raw bytes beforehand.
"""

from __future__ import annotations

import io
import math
import re
import struct
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ngraph.dialects.symbolic.lengths import ceildiv
from ngraph.support.dtypes import BF16, Array
from ngraph.support.errors import NGraphError
from ngraph.support.unpacking import check_unpacked

_HEAP_SIGNATURE = re.compile(rb"GCOL\x01\0\0\0")
_HEAP_ENTRY = struct.Struct("<H6xQ")
"""A heap entry's header, with its index and size. The heap's own header has its size in the same place."""
_HEAP_ALIGNMENT = 8
_FREE_SPACE_INDEX = 0
"""The index of the entry that holds a heap's free space. Only this entry's size includes its header."""
_REFERENCE = struct.Struct("<IQI")
"""The layout of a `_StringReference` in the file."""
_FIELD_BYTES = 4
"""The width of each of a reference's size and index, which lie on either side of the heap's address."""


class _StringReference(NamedTuple):
    """The size and the location of a string in a global heap."""

    size: int
    heap_address: int
    entry_index: int


@dataclass
class Store:
    """The contents of an HDF5 file, without the optimizer's state. Paths have no leading slash."""

    arrays: dict[str, Array]
    groups: dict[str, dict[str, Any]]
    """The attributes of each group. The root's path is empty."""

    def texts(self, group: str, attribute: str) -> list[str]:
        """Return the strings of a group's attribute, or none if it is absent.

        Keras stores a long list in numbered pieces, such as `weight_names0` and `weight_names1`.
        """
        attributes = self.groups.get(group, {})
        pieces = [attributes.get(attribute, [])]
        number = 0
        while f"{attribute}{number}" in attributes:
            pieces.append(attributes[f"{attribute}{number}"])
            number += 1
        texts = []
        for piece in pieces:
            for item in np.ravel(np.asarray(piece, object)):
                texts.append(item.decode() if isinstance(item, bytes) else str(item))
        return texts


def read_store(data: bytes, packed_size: int, source: str) -> Store:
    """Read an HDF5 file. `packed_size`, that of the file or of the archive around it, limits its arrays."""
    try:
        import h5py
    except ImportError:
        raise NGraphError(f"reading {source} needs h5py: pip install h5py") from None

    strings = set(_heap_strings(data))
    with h5py.File(io.BytesIO(data), "r") as file:
        groups, datasets = _list_items(file, source)
        _check_string_references(data, strings, datasets.values())
        groups = _without_optimizer(groups)
        datasets = _without_optimizer(datasets)
        unpacked_size = sum(_unpacked_size(dataset, path) for path, dataset in datasets.items())
        # Refuse compressed arrays that would unpack to far more than the size of the file.
        check_unpacked(unpacked_size, packed_size, source)
        arrays = {path: _read_array(dataset) for path, dataset in datasets.items()}
        attributes = {path: dict(group.attrs) for path, group in groups.items()}
    return Store(arrays, attributes)


def _list_items(file: Any, source: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return an open file's groups and its datasets, by path. Whatever could lead elsewhere is refused."""
    import h5py

    def refusal(path: str, what: str) -> NGraphError:
        return NGraphError(f"{source}: '{path}' is {what}, which a model file may not have")

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)  # This follows only hard links.
    groups = {"": file}
    datasets = {}
    for stored_path, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            raise refusal(stored_path, "an external link")
        if not isinstance(link, h5py.HardLink):
            raise refusal(stored_path, "a soft link")
        item = file[stored_path]
        path = stored_path.replace("\\", "/")  # Keras 2 on Windows joined paths with backslashes.
        if not isinstance(item, h5py.Dataset):
            groups[path] = item
        elif item.is_virtual:
            raise refusal(path, "a virtual dataset")
        elif item.external:
            raise refusal(path, "stored in another file")
        else:
            datasets[path] = item
    return groups, datasets


def _without_optimizer(items: dict[str, Any]) -> dict[str, Any]:
    """Leave out the optimizer's state, which prediction does not need."""
    return {path: item for path, item in items.items() if not path.startswith("optimizer")}


def _unpacked_size(dataset: Any, path: str) -> int:
    """Return the bytes that reading a dataset takes.

    A dataset that is not wholly written is refused, since libhdf5 would give a fill value for the rest.
    """
    if dataset.chunks:
        lengths = zip(dataset.shape, dataset.chunks, strict=True)
        chunk_count = math.prod(ceildiv(length, chunk_length) for length, chunk_length in lengths)
        is_whole = dataset.id.get_num_chunks() == chunk_count
        element_count = chunk_count * math.prod(dataset.chunks)
    else:
        is_whole = dataset.id.get_storage_size() > 0 or dataset.size == 0
        element_count = dataset.size
    if not is_whole:
        raise ValueError(f"the values of '{path}' are missing")
    return int(element_count * dataset.dtype.itemsize)


def _read_array(dataset: Any) -> Array:
    """Return a dataset's values in this machine's byte order. Keras stores bfloat16 as opaque byte pairs."""
    values = np.asarray(dataset[()])
    if dataset.attrs.get("dtype") == "bfloat16" or values.dtype == np.dtype("V2"):
        return values.view(BF16)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


# Checks of the raw bytes.


def _heap_strings(data: bytes) -> Iterator[_StringReference]:
    """Yield a sound reference to each string in the file's heaps.

    An entry with an impossible size is refused, since libhdf5 would never get past one that takes no room.
    """
    offset = 0
    while heap := _HEAP_SIGNATURE.search(data, offset):
        heap_address = heap.start()
        _, heap_size = _HEAP_ENTRY.unpack_from(data, heap_address)
        heap_end = heap_address + heap_size
        offset = heap_address + _HEAP_ENTRY.size
        while offset + _HEAP_ENTRY.size <= heap_end:
            index, size = _HEAP_ENTRY.unpack_from(data, offset)
            is_string = index != _FREE_SPACE_INDEX
            padding = -size % _HEAP_ALIGNMENT
            entry_bytes = _HEAP_ENTRY.size + size + padding if is_string else size
            if not 0 < entry_bytes <= heap_end - offset:
                raise ValueError(f"a string at byte {offset} has a wrong size")
            if is_string:
                yield _StringReference(size, heap_address, index)
            offset += entry_bytes


def _check_string_references(data: bytes, strings: Set[_StringReference], datasets: Iterable[Any]) -> None:
    """Refuse a reference with an impossible size, which libhdf5 would allocate before looking at the string.

    References are found by their bytes, which other things may happen to match. So one counts as damaged only
    if its string has no sound reference.
    """
    if not strings:
        return
    found = _find_references(data, {string.heap_address for string in strings}, datasets)
    unreferenced = {(string.heap_address, string.entry_index) for string in strings if string not in found}
    for reference in found:
        if reference.size > len(data) and (reference.heap_address, reference.entry_index) in unreferenced:
            raise ValueError("it says that a string is longer than the file")


def _find_references(data: bytes, heap_addresses: Set[int], datasets: Iterable[Any]) -> set[_StringReference]:
    """Return all that looks like a reference into one of some heaps, outside the values of numeric arrays."""
    skipped_ranges = []
    for dataset in datasets:
        # h5py gives variable-length strings, which are stored as references, NumPy's object type.
        is_numeric = dataset.dtype.kind != "O"
        # Only a contiguous dataset has an offset.
        if is_numeric and dataset.id.get_offset():
            skipped_ranges.append((dataset.id.get_offset(), dataset.id.get_storage_size()))
    end_of_file = (len(data), 0)

    # The pattern is a lookahead, so that matches may overlap.
    addresses = b"|".join(re.escape(address.to_bytes(8, "little")) for address in heap_addresses)
    pattern = re.compile(b"(?=" + addresses + b")")
    found = set()
    start = _FIELD_BYTES
    for skipped_start, skipped_size in [*sorted(skipped_ranges), end_of_file]:
        end = min(skipped_start, len(data) - _FIELD_BYTES)
        for address in pattern.finditer(data, start, end):
            found.add(_StringReference(*_REFERENCE.unpack_from(data, address.start() - _FIELD_BYTES)))
        start = skipped_start + skipped_size
    return found
