"""What a Keras file holds: a config, the version that wrote it, and arrays by path."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ngraph.support.dtypes import BF16, Array
from ngraph.support.errors import NGraphError

MAX_INFLATION = 1100
"""Deflate cannot do better, so an array that claims more is not all there."""
_SAVE_WHOLE = "Build the model in Keras, load the weights into it, and save all of it with model.save()"


@dataclass
class Store:
    """An HDF5 file, read out. Paths have no leading slash, and the optimizer's state is left out."""

    arrays: dict[str, Array] = field(default_factory=dict)
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The attributes of each."""

    def texts(self, group: str, attribute: str) -> list[str]:
        """A long list is stored in numbered pieces."""
        attributes = self.groups.get(group, {})
        pieces = [attributes.get(attribute, [])]
        while (name := f"{attribute}{len(pieces) - 1}") in attributes:
            pieces.append(attributes[name])
        return [_text(item) for piece in pieces for item in np.ravel(np.asarray(piece, object))]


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
        saved = _archive(data, source) if is_archive else _single(data, source)
    if saved.version[0] not in (2, 3):
        raise NGraphError(f"{source} was saved by Keras {saved.version[0]}, but only 2 and 3 are supported")
    return saved


@contextmanager
def _whole(source: str, kind: str) -> Iterator[None]:
    """Damage shows as almost any exception of h5py, zipfile, zlib or json."""
    try:
        yield
    except NGraphError:
        raise
    except Exception as error:
        raise NGraphError(
            f"{source} is not a whole {kind} file; it may be cut off or damaged ({error})"
        ) from None


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2])) or (2, 0)


def _single(data: bytes, source: str) -> Saved:
    store = _store(data, source)
    if config := store.texts("", "model_config"):
        if "model_weights" not in store.groups:
            raise NGraphError(f"{source} describes a Keras model, but holds none of its weights")
        version = _version("".join(store.texts("", "keras_version")))
        return Saved(json.loads("".join(config)), version, store, is_archive=False)
    if store.texts("", "layer_names") or {"model_weights", "vars", "layers"} & store.groups.keys():
        raise NGraphError(f"{source} holds only the weights of a Keras model, not its layers. {_SAVE_WHOLE}")
    found = ", ".join(sorted({path.partition("/")[0] for path in (*store.groups, *store.arrays) if path})[:5])
    raise NGraphError(f"{source} is an HDF5 file, but not a Keras model; it holds {found or 'nothing'}")


def _archive(data: bytes, source: str) -> Saved:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in ("config.json", "metadata.json", "model.weights.h5"):
            if name not in archive.namelist():
                raise NGraphError(f"{source} is a zip archive, but not a Keras model: it has no {name}")
        version = _version(json.loads(archive.read("metadata.json"))["keras_version"])
        store = _store(archive.read("model.weights.h5"), source)
        return Saved(json.loads(archive.read("config.json")), version, store, is_archive=True)


def _store(data: bytes, source: str) -> Store:
    try:
        import h5py
    except ImportError:
        raise NGraphError(f"reading {source} needs h5py: pip install 'ngraph-compiler[keras]'") from None

    def refuse(path: str, what: str) -> NGraphError:
        return NGraphError(f"{source}: '{path}' is {what}, which a model file may not have")

    store, links = Store(), dict[str, Any]()
    with h5py.File(io.BytesIO(data), "r") as file:
        file.visititems_links(links.__setitem__)  # It follows only hard links.
        store.groups[""] = dict(file.attrs)
        for path, link in links.items():
            if not isinstance(link, h5py.HardLink):
                raise refuse(
                    path, "an external link" if isinstance(link, h5py.ExternalLink) else "a soft link"
                )
            if path.startswith("optimizer"):
                continue
            # Keras 2 on Windows joined paths with backslashes.
            item, path = file[path], path.replace("\\", "/")
            if not isinstance(item, h5py.Dataset):
                store.groups[path] = dict(item.attrs)
            elif item.external or item.is_virtual:
                raise refuse(path, "a virtual dataset" if item.is_virtual else "stored in another file")
            elif item.nbytes > MAX_INFLATION * min(item.id.get_storage_size(), len(data)):
                raise ValueError(f"the values of '{path}' are missing")
            else:
                store.arrays[path] = _array(item)
    return store


def _array(dataset: Any) -> Array:
    values = np.asarray(dataset[()])
    if dataset.attrs.get("dtype") == "bfloat16" or values.dtype == np.dtype("V2"):
        return values.view(BF16)
    return values.astype(values.dtype.newbyteorder("="), copy=False)
