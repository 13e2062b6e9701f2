"""Telling a model file's format, from its first bytes or else from its extension."""

from __future__ import annotations

import json
import re
from enum import Enum
from pathlib import Path


class Format(Enum):
    """A kind of file that `ng.load` recognises. It refuses PyTorch's pickles and the archives."""

    IR = "IR"
    NGRAPH = "ngraph"
    ONNX = "ONNX"
    TENSORFLOW = "TensorFlow"
    KERAS = "Keras"
    PYTORCH = "PyTorch"
    PICKLE = "pickle"
    GGUF = "GGUF"
    ZIP = "zip"
    GZIP = "gzip"
    BZIP2 = "bzip2"
    XZ = "xz"
    ZSTANDARD = "Zstandard"
    TAR = "tar"


_EXTENSIONS = {
    ".mlir": Format.IR,
    ".ngraph": Format.NGRAPH,
    ".onnx": Format.ONNX,
    ".pb": Format.TENSORFLOW,
    ".pbtxt": Format.TENSORFLOW,
    ".meta": Format.TENSORFLOW,
    ".h5": Format.KERAS,
    ".hdf5": Format.KERAS,
    ".keras": Format.KERAS,
    ".pt2": Format.PYTORCH,
    ".pt": Format.PICKLE,
    ".pth": Format.PICKLE,
    ".gguf": Format.GGUF,
}

_MAGIC_NUMBERS = [
    # A safetensors file opens with its header's size, which may look like any other magic number.
    (4, b"\0\0\0\0{", Format.NGRAPH),
    (0, b"\x08\x01\x12", Format.TENSORFLOW),  # This is a SavedModel's schema version, 1.
    (0, b"\x08", Format.ONNX),  # This is the protobuf tag of `ir_version`.
    (0, b"\x89HDF", Format.KERAS),
    (0, b"PK\x03\x04", Format.ZIP),
    (0, b"\x1f\x8b\x08", Format.GZIP),
    (0, b"BZh", Format.BZIP2),
    (0, b"\xfd7zXZ", Format.XZ),
    (0, b"\x28\xb5\x2f\xfd", Format.ZSTANDARD),
    (257, b"ustar\0", Format.TAR),
    (257, b"ustar  \0", Format.TAR),
]
"""Each format's offset and magic number. The first that matches wins."""

_FIRST_WORDS = {
    ("builtin.module", '"builtin.module"', "func.func"): Format.IR,
    ("node",): Format.TENSORFLOW,
}
"""The words that each text format opens with, after any comments."""

_GRAPH_DEF_TAG = b"\n"
"""The protobuf tag of a binary GraphDef's first node. It is also a newline, which IR may open with."""
_HEAD_BYTES = 4096
_PT2_MEMBER = re.compile(rb"/data/(weights|constants|aotinductor)/")


def format_by_extension(path: Path) -> Format | None:
    return _EXTENSIONS.get(path.suffix.lower())


def detect_format(data: bytes, by_extension: Format | None = None) -> Format | None:
    """Return the format that a file's first bytes show, or else `by_extension`. None means neither tells."""
    head = data[:_HEAD_BYTES]
    for offset, magic, format in _MAGIC_NUMBERS:
        if head.startswith(magic, offset):
            return _zip_format(head, by_extension) if format is Format.ZIP else format
    first_line = _first_line_of_code(head)
    for words, format in _FIRST_WORDS.items():
        if first_line.startswith(words):
            return format
    if head.startswith(_GRAPH_DEF_TAG) and by_extension is not Format.IR:
        return Format.TENSORFLOW
    return by_extension


def _zip_format(head: bytes, by_extension: Format | None) -> Format:
    """Tell PyTorch's and Keras's zip files from plain archives, by the names of their first members."""
    # A .pt2 file without weights soon has its sample inputs, which are a zip file with a pickle of its own.
    if _PT2_MEMBER.search(head):
        return Format.PYTORCH
    if b"/data.pkl" in head:
        return Format.PICKLE
    if by_extension is Format.KERAS or b"config.json" in head:
        return Format.KERAS
    return Format.ZIP


def _first_line_of_code(head: bytes) -> str:
    """Return the first line that is neither blank nor a comment, without its indentation."""
    text = head.decode(json.detect_encoding(head), errors="replace")
    lines = (line.strip() for line in text.splitlines())
    return next((line for line in lines if line and not line.startswith(("//", "#"))), "")
