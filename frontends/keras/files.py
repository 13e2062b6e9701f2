"""What a Keras file holds: a config, the version that wrote it, and arrays by path."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator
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

MAX_CONFIG = 2**25
MAX_NESTING = 4 * MAX_DEPTH
"""Of lists and dicts. A model within another takes three levels."""
WEIGHTS = "model.weights.h5"
_SAVE_WHOLE = "Build the model in Keras, load the weights into it, and save all of it with model.save()"


@dataclass(frozen=True)
class Saved:
    config: Any
    version: tuple[int, ...]
    store: Store
    is_archive: bool
    """Whether it is a .keras file, which files weights by class and not by name."""


def read(data: bytes, source: str) -> Saved:
    is_archive = data.startswith(b"PK")
    with _whole(source, ".keras" if is_archive else "HDF5"):
        return _archive(data, source) if is_archive else _single(data, source)


def read_folder(folder: Path) -> Saved:
    """A .keras file that was unzipped, or saved with `zipped=False`."""

    def member(name: str) -> bytes:
        path = folder / name
        data = read_bytes(path)
        record_file(path, data)
        refuse_placeholder_file(data, str(path))
        return data

    with _whole(str(folder), ".keras"):
        return _assembled(member, (folder / WEIGHTS).stat().st_size, str(folder))


@contextmanager
def _whole(source: str, kind: str) -> Iterator[None]:
    """Damage shows as almost any exception of h5py, zipfile, zlib or json."""
    try:
        yield
    except NGraphError:
        raise
    except Exception as error:
        raise NGraphError(
            f"{source} is not a whole {kind} file; it may be cut off or damaged ({str(error)[:300]})"
        ) from None


def _version(text: str, source: str) -> tuple[int, ...]:
    """It decides what some layers compute, so it is not guessed."""
    if not (found := re.match(r"(\d{1,9})\.(\d{1,9})", text)):
        raise NGraphError(f"{source} does not say which version of Keras saved it; load it there and save it")
    if (major := int(found[1])) not in (2, 3):
        raise NGraphError(f"{source} was saved by Keras {major}, but only 2 and 3 are supported")
    return major, int(found[2])


def _json(text: str | bytes, source: str) -> Any:
    if len(text) > MAX_CONFIG:
        raise NGraphError(f"{source} has a config of over {MAX_CONFIG >> 20} MiB, the limit")
    with suppress(RecursionError):
        level = [tree := json.loads(text)]
        for _ in range(MAX_NESTING):
            inner = (
                item.values() if isinstance(item, dict) else item
                for item in level
                if isinstance(item, dict | list)
            )
            if not (level := [item for items in inner for item in items]):
                return tree
    raise NGraphError(f"{source} has a config that is nested over {MAX_NESTING} deep, the limit")


def _single(data: bytes, source: str) -> Saved:
    store = read_store(data, len(data), source)
    if config := store.texts("", "model_config"):
        if "model_weights" not in store.groups:
            raise NGraphError(f"{source} describes a Keras model, but holds none of its weights")
        version = "".join(store.texts("", "keras_version") or store.texts("model_weights", "keras_version"))
        return Saved(_json("".join(config), source), _version(version, source), store, is_archive=False)
    if store.texts("", "layer_names") or {"model_weights", "vars", "layers"} & store.groups.keys():
        raise NGraphError(f"{source} holds only the weights of a Keras model, not its layers. {_SAVE_WHOLE}")
    found = ", ".join(sorted({path.partition("/")[0] for path in (*store.groups, *store.arrays) if path})[:5])
    raise NGraphError(f"{source} is an HDF5 file, but not a Keras model; it holds {found or 'nothing'}")


def _archive(data: bytes, source: str) -> Saved:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # Zipping an unzipped model again puts its folder around it.
        found = (
            path.removesuffix(WEIGHTS) for path in archive.namelist() if f"/{path}".endswith(f"/{WEIGHTS}")
        )
        if len(folders := [""] if WEIGHTS in archive.namelist() else sorted(found) or [""]) > 1:
            raise NGraphError(f"{source} holds several models, in {', '.join(folders[:5])}; unzip it")

        def member(name: str) -> bytes:
            if (path := folders[0] + name) not in archive.namelist():
                raise NGraphError(f"{source} is a zip archive, but not a Keras model: it has no {name}")
            if (entry := archive.getinfo(path)).compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise NGraphError(f"{source} is compressed by a method other than deflate; unzip it")
            check_unpacked(entry.file_size, len(data), source)
            with archive.open(entry) as stream:
                return stream.read(entry.file_size)  # Without a size, it would unpack more than is declared.

        return _assembled(member, len(data), source)


def _assembled(member: Callable[[str], bytes], packed: int, source: str) -> Saved:
    config = _json(member("config.json"), source)
    version = _version(str(_json(member("metadata.json"), source).get("keras_version")), source)
    return Saved(config, version, read_store(member(WEIGHTS), packed, source), is_archive=True)
