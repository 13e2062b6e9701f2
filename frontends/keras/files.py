"""Reading the config, the version and the arrays of a saved Keras model.

An .h5 file is one HDF5 file, with the config in an attribute. A .keras file is a zip archive of
`config.json`, `metadata.json` and `model.weights.h5`.
"""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.frontends.keras.hdf5 import Store, read_store
from ngraph.support.cache.dependencies import record_file
from ngraph.support.errors import NGraphError
from ngraph.support.files import read_bytes, refuse_placeholder_file
from ngraph.support.unpacking import check_unpacked

MAX_CONFIG_BYTES = 2**25
MAX_JSON_DEPTH = 4 * MAX_DEPTH
"""The deepest that a config's lists and dicts may be nested. A model within another takes three levels."""
_WEIGHTS_FILE = "model.weights.h5"
_MAX_LISTED = 5
"""The most folders or groups that an error message names."""
_MAX_QUOTED = 300
"""The most characters of a library's error that a message quotes."""
_SAVE_WHOLE = "Build the model in Keras, load the weights into it, and save all of it with model.save()"


@dataclass(frozen=True)
class KerasFile:
    """The contents of a saved model, in either format."""

    config: Any
    """The model's layers, as parsed JSON."""
    version: tuple[int, ...]
    """The major and minor version of the Keras that saved the model."""
    store: Store
    is_archive: bool
    """Whether this is a .keras file, which stores weights under the layers' classes and not their names."""


def read_file(data: bytes, source: str) -> KerasFile:
    """Read the content of a .keras or an .h5 file. Error messages call it `source`."""
    # Every zip archive starts with these two bytes.
    if data.startswith(b"PK"):
        with _reporting_damage(source, ".keras"):
            return _read_zip(data, source)
    with _reporting_damage(source, "HDF5"):
        return _read_h5(data, source)


def read_folder(folder: Path) -> KerasFile:
    """Read a .keras file that was unzipped, or saved with `zipped=False`."""

    def read_member(name: str) -> bytes:
        path = folder / name
        data = read_bytes(path)
        # The compile cache notes which files a model came from, so that it can tell when they change.
        record_file(path, data)
        # A failed download may have left something else in its place, such as a Git LFS pointer.
        refuse_placeholder_file(data, str(path))
        return data

    with _reporting_damage(str(folder), ".keras"):
        packed_size = (folder / _WEIGHTS_FILE).stat().st_size
        return _read_members(read_member, packed_size, str(folder))


@contextmanager
def _reporting_damage(source: str, format_name: str) -> Iterator[None]:
    """Report any exception as a damaged file, since h5py, zipfile, zlib and json raise almost every kind."""
    try:
        yield
    except NGraphError:
        raise
    except Exception as error:
        reason = str(error)[:_MAX_QUOTED]
        raise NGraphError(
            f"{source} is not a whole {format_name} file; it may be cut off or damaged ({reason})"
        ) from None


def _parse_version(text: str, source: str) -> tuple[int, ...]:
    """Return the major and minor version. They decide what some layers compute, so they are never guessed."""
    found = re.match(r"(\d{1,9})\.(\d{1,9})", text)
    if not found:
        raise NGraphError(f"{source} does not say which version of Keras saved it; load it there and save it")
    major, minor = map(int, found.groups())
    if major not in (2, 3):
        raise NGraphError(f"{source} was saved by Keras {major}, but only 2 and 3 are supported")
    return major, minor


def _parse_json(text: str | bytes, source: str) -> Any:
    """Parse JSON, within limits on its size and its depth."""
    if len(text) > MAX_CONFIG_BYTES:
        raise NGraphError(f"{source} has a config of over {MAX_CONFIG_BYTES >> 20} MiB, the limit")
    with suppress(RecursionError):
        tree = json.loads(text)
        if not _is_too_deep(tree):
            return tree
    raise NGraphError(f"{source} has a config that is nested over {MAX_JSON_DEPTH} deep, the limit")


def _is_too_deep(tree: Any) -> bool:
    """Tell whether parsed JSON has more than `MAX_JSON_DEPTH` levels."""
    level = [tree]
    for _ in range(MAX_JSON_DEPTH):
        children: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                children += item.values()
            elif isinstance(item, list):
                children += item
        if not children:
            return False
        level = children
    return True


def _read_h5(data: bytes, source: str) -> KerasFile:
    store = read_store(data, len(data), source)
    config_pieces = store.texts("", "model_config")
    if not config_pieces:
        raise _missing_config_error(store, source)
    if "model_weights" not in store.groups:
        raise NGraphError(f"{source} describes a Keras model, but holds none of its weights")
    config = _parse_json("".join(config_pieces), source)
    version_pieces = store.texts("", "keras_version") or store.texts("model_weights", "keras_version")
    version = _parse_version("".join(version_pieces), source)
    return KerasFile(config, version, store, is_archive=False)


def _missing_config_error(store: Store, source: str) -> NGraphError:
    """Return an error that says what an HDF5 file without a model's config holds instead."""
    has_weight_groups = any(group in store.groups for group in ("model_weights", "vars", "layers"))
    if store.texts("", "layer_names") or has_weight_groups:
        return NGraphError(f"{source} holds only the weights of a Keras model, not its layers. {_SAVE_WHOLE}")
    top_names = {path.partition("/")[0] for path in [*store.groups, *store.arrays] if path}
    listed = ", ".join(sorted(top_names)[:_MAX_LISTED])
    return NGraphError(f"{source} is an HDF5 file, but not a Keras model; it holds {listed or 'nothing'}")


def _read_zip(data: bytes, source: str) -> KerasFile:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        paths = archive.namelist()
        folder = _model_folder(paths, source)

        def read_member(name: str) -> bytes:
            if folder + name not in paths:
                raise NGraphError(f"{source} is a zip archive, but not a Keras model: it has no {name}")
            entry = archive.getinfo(folder + name)
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NGraphError(f"{source} is compressed by a method other than deflate; unzip it")
            # Refuse a zip bomb: a member that unpacks to far more than the size of the archive.
            check_unpacked(entry.file_size, len(data), source)
            with archive.open(entry) as stream:
                return stream.read(entry.file_size)  # Without a size, it would unpack more than is declared.

        return _read_members(read_member, len(data), source)


def _model_folder(paths: Sequence[str], source: str) -> str:
    """Return the prefix of a model's members in a zip archive, which is empty if Keras wrote the archive.

    Zipping an unzipped model again puts its folder around it.
    """
    if _WEIGHTS_FILE in paths:
        return ""
    folders = sorted(path.removesuffix(_WEIGHTS_FILE) for path in paths if path.endswith(f"/{_WEIGHTS_FILE}"))
    if len(folders) > 1:
        raise NGraphError(f"{source} holds several models, in {', '.join(folders[:_MAX_LISTED])}; unzip it")
    return folders[0] if folders else ""


def _read_members(read_member: Callable[[str], bytes], packed_size: int, source: str) -> KerasFile:
    """Read a .keras model, given a function that returns the content of each of its three members."""
    config = _parse_json(read_member("config.json"), source)
    metadata = _parse_json(read_member("metadata.json"), source)
    version = _parse_version(str(metadata.get("keras_version")), source)
    store = read_store(read_member(_WEIGHTS_FILE), packed_size, source)
    return KerasFile(config, version, store, is_archive=True)
