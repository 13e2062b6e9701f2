"""Telling a model file's format from its first bytes and its extension."""

from pathlib import Path

import pytest

from ngraph.file_formats import Format, detect_format, format_by_extension

SAFETENSORS_OF_264_BYTES = (264).to_bytes(8, "little") + b"{"
"""The start of a safetensors file whose header's size opens like an ONNX model."""


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("m", SAFETENSORS_OF_264_BYTES, Format.NGRAPH),
        ("m.pb", b"\x08\x0a\x12", Format.ONNX),
        ("m", b"\x08\x01\x12", Format.TENSORFLOW),
        ("m.onnx", b"\n\x10\n\x01x\x12", Format.TENSORFLOW),
        ("m", b"# A comment\n\nnode {", Format.TENSORFLOW),
        ("m.onnx", b"\xef\xbb\xbf\n// A comment\n  func.func @f", Format.IR),
        ("m", b'"builtin.module"() ({', Format.IR),
        ("m.mlir", b"\nno valid IR", Format.IR),
        ("m", b"\x89HDF\r\n", Format.KERAS),
        ("m", b"PK\x03\x04 config.json", Format.KERAS),
        ("m.KERAS", b"PK\x03\x04", Format.KERAS),
        ("m.onnx", b"PK\x03\x04 archive/data.pkl", Format.PICKLE),
        ("m.pt", b"\x80\x02", Format.PICKLE),
        ("m.pt", b"PK\x03\x04 m/data/weights/model_weights_config.json archive/data.pkl", Format.PYTORCH),
        ("m.onnx", b"PK\x03\x04", Format.ZIP),
        ("m.onnx", b"\x28\xb5\x2f\xfd", Format.ZSTANDARD),
        ("m.txt", b"hello", None),
    ],
)
def test_the_first_bytes_decide_and_then_the_extension(name, data, expected):
    assert detect_format(data, format_by_extension(Path(name))) is expected
