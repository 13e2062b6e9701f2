"""Finding and reading the external data files, which lie beside an ONNX model and hold its weights."""

import mmap
import os
import re
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np

from ngraph.frontends.positional import Invalid
from ngraph.support.cache.dependencies import read_recorded, record_path
from ngraph.support.dtypes import U8, Array
from ngraph.support.files import refuse_placeholder_file, reporting_read_errors

_PLACEHOLDER_BYTES = 256
"""The number of leading bytes that is enough to recognise a placeholder, such as a Git LFS pointer."""
_BARE_LINE_FEED = re.compile(rb"\n(?<!\r\n)")


def find_weights_file(location: str, tensor_name: str, model_path: Path | None) -> Path:
    """Return the real path of the file that a tensor names, which must be within the model's folder.

    A model is untrusted data, so it may read no other files. If the model is a symlink, its target's folder
    counts too, because a download cache links both the model and its weights into one store.
    """
    if model_path is None:
        raise Invalid(
            f"the values of '{tensor_name}' are in the file '{location}', so load the model by its path"
        )
    # A file that was written on Windows may separate folders by backslashes.
    relative = PurePosixPath(location.replace("\\", "/"))
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    outside = f"the values of '{tensor_name}' are in '{location}', which is outside the model's folder"
    if relative.is_absolute() or PureWindowsPath(location).is_absolute() or ".." in relative.parts:
        raise Invalid(outside)

    # The disk cache depends on every path that is tried, since a new file or link there would be chosen.
    record_path(model_path.parent / relative)
    for folder in folders:
        record_path(folder / relative)
        file = Path(os.path.realpath(folder / relative))
        if not os.path.isfile(file):
            continue
        if not any(file.is_relative_to(allowed) for allowed in folders):
            raise Invalid(outside)
        return file
    raise Invalid(f"the weights file {model_path.parent / relative} is missing; keep it beside the model")


def read_span(file: Path, offset: int, size: int, tensor_name: str) -> Array:
    """Read one tensor's bytes from a weights file, and record them as a dependency of the disk cache."""
    end = offset + size
    with reporting_read_errors(file):
        # An empty tensor reads nothing from the file, so what the file holds does not matter.
        if size:
            with file.open("rb") as opened:
                refuse_placeholder_file(opened.read(_PLACEHOLDER_BYTES), str(file))
        file_size = file.stat().st_size
        if file_size < end:
            raise Invalid(f"{file} is cut short: it has {file_size} bytes, and '{tensor_name}' ends at {end}")
        try:
            data = np.empty(size, U8)
        except MemoryError:
            raise Invalid(f"there is no memory for the {size:,} bytes of '{tensor_name}'") from None
        if not read_recorded(file, offset, data.data):
            raise Invalid(f"{file} was cut short while it was read; load the model again")
    return data


def refuse_text_mode_copy(file: Path, expected_size: int) -> None:
    """Refuse a weights file in which every LF byte became CRLF. It would load, but with wrong values.

    Such a file is too long by at most its number of LFs, and has a CR before each of them.
    """
    with reporting_read_errors(file), file.open("rb") as opened:
        excess = os.fstat(opened.fileno()).st_size - expected_size
        if excess <= 0:
            return
        with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if _BARE_LINE_FEED.search(data) or len(re.findall(rb"\n", data)) < excess:
                return
    raise Invalid(
        f"{file} was copied as text, which changed each LF byte to CRLF; copy it again as a binary file"
    )
