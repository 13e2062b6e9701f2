"""The files beside an ONNX model that hold its weights."""

import mmap
import os
import re
from pathlib import Path, PurePosixPath

import numpy as np

from ngraph.frontends.positional import Invalid
from ngraph.support.cache.dependencies import record_bytes, record_path
from ngraph.support.dtypes import U8, Array
from ngraph.support.files import reporting_read_errors


def locate(location: str, name: str, model_path: Path | None) -> Path:
    """A model is data, so it may name only files in its own folder.

    A download cache links both the model and its weights into a store, so that folder is its own too.
    """
    if model_path is None:
        raise Invalid(f"the values of '{name}' are in the file '{location}', so load the model by its path")
    relative = PurePosixPath(location.replace("\\", "/"))
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    leaves = Invalid(f"the values of '{name}' are in '{location}', which is outside the model's folder")
    if relative.is_absolute() or ".." in relative.parts:
        raise leaves
    record_path(model_path.parent / relative)
    for folder in folders:
        record_path(folder / relative)
        if os.path.isfile(file := Path(os.path.realpath(folder / relative))):
            if not any(file.is_relative_to(allowed) for allowed in folders):
                raise leaves
            return file
    raise Invalid(f"the weights file {model_path.parent / relative} is missing; keep it beside the model")


def read_span(file: Path, offset: int, size: int) -> Array:
    """Read some bytes of a weights file, and record them for the cache."""
    data = np.fromfile(file, U8, size, offset=offset)
    if data.size < size:
        raise Invalid(f"{file} was cut short while it was read; load the model again")
    record_bytes(file, offset, data.data)
    return data


def check_line_ends(file: Path, end: int) -> None:
    """A copy made as text gains a CR before each LF. It is longer than its tensors, and would still load."""
    with reporting_read_errors(file), file.open("rb") as opened:
        if (excess := os.fstat(opened.fileno()).st_size - end) <= 0:
            return
        with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if re.search(rb"\n(?<!\r\n)", data) or len(re.findall(rb"\n", data)) < excess:
                return
    raise Invalid(
        f"{file} was copied as text, which changed each LF byte to CRLF; copy it again as a binary file"
    )
