"""The GGUF reader: a header of settings and of tensors' places, and then the tensors.

The `gguf` library has the format's types. Its own reader is not used, since that makes NumPy arrays of each
token, which takes seconds, and maps the file, so the cache could not know which bytes were read.
"""

import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from ngraph.language.blocks import READERS, Matrix
from ngraph.language.config import Settings
from ngraph.support.cache.dependencies import open_recorded, record_path
from ngraph.support.dtypes import BF16, F16, F32, U8
from ngraph.support.errors import NGraphError
from ngraph.support.files import refuse_placeholder_file, reporting_read_errors

_VERSIONS = (2, 3)
_FLOATS = {"F32": F32, "F16": F16, "BF16": BF16}
_NUMBER_CODES = dict(
    zip(
        [
            "UINT8",
            "INT8",
            "UINT16",
            "INT16",
            "UINT32",
            "INT32",
            "UINT64",
            "INT64",
            "FLOAT32",
            "FLOAT64",
            "BOOL",
        ],
        "BbHhIiQqfd?",
        strict=True,
    )
)
"""The `struct` module's code for each type of number."""
_MAX_RANK = 4


class _Tensor(NamedTuple):
    shape: tuple[int, ...]
    type: str
    offset: int
    size: int


class GgufFile:
    """An open GGUF file, whose header has been read and checked. Tensors are read on demand."""

    def __init__(self, file: BufferedReader, label: str) -> None:
        self._file = file
        self._label = label
        self._size = os.fstat(file.fileno()).st_size
        refuse_placeholder_file(file.peek(256), label)
        if file.read(4) != b"GGUF":
            raise NGraphError(f"{label} is not a GGUF file; for a safetensors model, name its folder")
        if (version := self._number("I")) not in _VERSIONS:
            raise NGraphError(
                f"{label} is of GGUF's version {version}, but ngraph reads 2 and 3, little-endian"
            )
        tensor_count = self._count()
        self.settings = Settings(
            {self._text(): self._value(self._kind()) for _ in range(self._count())}, label
        )
        self.tensors = dict(self._tensor() for _ in range(tensor_count))

        alignment = self.settings.size("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        self._start = file.tell() + -file.tell() % alignment
        for tensor in self.tensors.values():
            self._require(self._start + tensor.offset + tensor.size)

    def read(self, name: str) -> Matrix:
        shape, type, offset, size = self.tensors[name]
        raw = np.empty(size, U8)
        self._file.seek(self._start + offset)
        if self._file.readinto(raw.data) != size:
            raise NGraphError(f"{self._label} was cut off while it was read")
        if type in _FLOATS:
            return raw.view(_FLOATS[type]).reshape(shape)
        _, run_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[type]]
        return READERS[type](raw.reshape(shape[0], -1, run_bytes))

    def _require(self, size: int) -> None:
        if size > self._size:
            raise NGraphError(
                f"{self._label} is cut off or damaged: "
                f"it has {self._size:,} bytes of at least {size:,}; copy it again"
            )

    def _damaged(self, fault: str) -> NGraphError:
        return NGraphError(f"{self._label} is damaged: {fault}")

    def _bytes(self, count: int) -> bytes:
        data = self._file.read(min(count, self._size))
        if len(data) < count:
            self._require(self._size + count - len(data))
        return data

    def _number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._bytes(struct.calcsize(code)))[0]

    def _count(self) -> int:
        """Read the number of some items, each of which takes at least a byte."""
        count: int = self._number("Q")
        self._require(count)
        return count

    def _text(self) -> str:
        return self._bytes(int.from_bytes(self._bytes(8), "little")).decode(errors="replace")

    def _kind(self) -> str:
        number = self._number("I")
        if number not in set(GGUFValueType):
            raise self._damaged(f"a setting has the unknown type {number}")
        return str(GGUFValueType(number).name)

    def _value(self, kind: str) -> Any:
        if kind == "STRING":
            return self._text()
        if kind != "ARRAY":
            return self._number(_NUMBER_CODES[kind])
        item_kind = self._kind()
        count = self._count()
        if item_kind == "ARRAY":
            raise self._damaged("a setting is an array of arrays")
        if item_kind == "STRING":
            return [self._text() for _ in range(count)]
        dtype = np.dtype(f"<{_NUMBER_CODES[item_kind]}")
        return np.frombuffer(self._bytes(count * dtype.itemsize), dtype).tolist()

    def _tensor(self) -> tuple[str, _Tensor]:
        name = self._text()
        rank = self._number("I")
        if not 1 <= rank <= _MAX_RANK:
            raise self._damaged(f"'{name}' has {rank} axes")
        shape = tuple(reversed([self._number("Q") for _ in range(rank)]))
        number = self._number("I")
        type = {each.value: each.name for each in GGMLQuantizationType}.get(number, f"number {number}")
        if type not in _FLOATS and type not in READERS:
            known = ", ".join([*_FLOATS, *READERS])
            raise NGraphError(f"{self._label} holds '{name}' in the weight type {type}; ngraph reads {known}")
        run_elements, run_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[type]]
        if 0 in shape or shape[-1] % run_elements or (type in READERS and rank != 2):
            raise NGraphError(
                f"{self._label}: '{name}' has the shape {shape}, which is not supported in {type}"
            )
        return name, _Tensor(shape, type, self._number("Q"), math.prod(shape) // run_elements * run_bytes)


@contextmanager
def open_gguf(path: Path) -> Iterator[GgufFile]:
    record_path(path)
    with reporting_read_errors(path), open_recorded(path) as file:
        yield GgufFile(file, str(path))
