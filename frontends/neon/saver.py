"""Checkpoints: a computation's state as a safetensors file. docs/training.md has the format."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.randomness import Seed
from ngraph.frontends.neon.arguments import check_transformer
from ngraph.frontends.neon.inventory import RANDOM_COUNTER, Inventory, is_for_training
from ngraph.frontends.neon.iterators import BatchIterator
from ngraph.runtime.formats.sealed_file import MALFORMED
from ngraph.runtime.formats.tensor_file import opened, read_tensor
from ngraph.runtime.mpi.job import job
from ngraph.runtime.signature import describe
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import checked_path, replacing
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.interrupts import interrupts_deferred
from ngraph.support.platform.memory_limit import allocating
from ngraph.transformers import Transformer

VERSION = 1
KEY = "ngraph.checkpoint"
"""The only one in the metadata: safetensors writes several in any order, and equal files would differ."""


_NUMBERED = re.compile(r"axis_\d")
"""In the name of an axis that nobody named, which may have another number in another run."""


class Loop(NamedTuple):
    """Which call of `loop_train` saved a checkpoint, from 0, and after how many steps in all."""

    number: int
    steps: int


class Stored(NamedTuple):
    arrays: dict[str, Array]
    axes: dict[str, list[str | None]]
    loop: Loop
    trains: bool
    training_only: set[str]
    layout: dict[str, Any] | None
    place: dict[str, int]


class State:
    """All that decides what a computation's next calls give."""

    def __init__(self, transformer: Transformer, computation: Any, dataset: BatchIterator | None) -> None:
        check_transformer(transformer)
        if dataset is not None and not isinstance(dataset, BatchIterator):
            raise user_error(
                "a checkpoint can hold the position of an ArrayIterator or a SequentialArrayIterator, "
                f"but not of a {type(dataset).__name__}"
            )
        inventory = Inventory(computation)
        self._transformer, self._dataset, self._trains = transformer, dataset, inventory.trains
        self._tensors = inventory.tensors | {RANDOM_COUNTER: transformer._counter}
        self._training_only = {name for name, tensor in self._tensors.items() if is_for_training(tensor)}

    def save(self, path: Path, loop: Loop | None = None) -> None:
        with allocating(0, f"to write {path}"):
            data = self._to_bytes(loop)  # Every rank gives its part of the variables.

        def write() -> None:
            with replacing(path) as temporary:
                temporary.write_bytes(data)

        if self._transformer.ranks > 1:
            job().after_first(write)
        else:
            write()

    def read(self, path: Path) -> Stored:
        return self._transformer._from_first_rank("reads a checkpoint", lambda: read_checkpoint(path))

    def _to_bytes(self, loop: Loop | None) -> bytes:
        transformer = self._transformer
        with forks_deferred(), transformer._lock:
            if transformer._seed is not Seed.current:
                transformer._reseed()  # As the next call would.
            arrays = {
                name: np.require(transformer._device.read(memory), requirements="C")
                for name, memory in self._memories(self._tensors).items()
            }
        notes = {"version": VERSION, "trains": self._trains, "training_only": sorted(self._training_only)}
        notes["axes"] = {name: _axis_names(tensor) for name, tensor in self._tensors.items()}
        if loop is not None:
            notes["loop"] = loop._asdict()
        if self._dataset is not None:
            notes["dataset"] = {"layout": self._dataset._layout(), "place": self._dataset._place()}
        return safetensors.numpy.save(arrays, {KEY: json.dumps(notes)})

    def restore(self, stored: Stored, path: Path) -> None:
        unused = stored.training_only | self._training_only if stored.trains and not self._trains else set()
        arrays = {name: array for name, array in stored.arrays.items() if name not in unused}
        tensors = {name: tensor for name, tensor in self._tensors.items() if name not in unused}
        for name in arrays.keys() & tensors.keys() & stored.axes.keys():
            arrays[name] = _reordered(arrays[name], stored.axes[name], _axis_names(tensors[name]))
        memories = self._memories(tensors)
        if mismatches := [*_mismatches(arrays, memories), *self._dataset_mismatches(stored)]:
            listed = "".join(f"\n  {mismatch}" for mismatch in mismatches)
            raise ArgumentError(
                f"{path} does not fit this computation, so nothing was restored:{listed}\n"
                "Build the model as it was when it was saved, or choose another checkpoint."
            )
        transformer = self._transformer
        with forks_deferred(), transformer._lock, interrupts_deferred():
            for name, memory in memories.items():
                transformer._device.write(memory, arrays[name])
            transformer._unassigned.mark_written(memories.values())
            transformer._mark_trained(tensors.values())
            transformer._seed = Seed.current  # Or the next call would start the counter again.
            if self._dataset is not None:
                self._dataset._resume(**stored.place)

    def _memories(self, tensors: Mapping[str, Tensor]) -> dict[str, Array]:
        transformer = self._transformer
        if transformer._is_closed:
            raise user_error("this Saver's transformer is closed, and its state is gone")
        # Carried state keeps its shape when `ax.N` is given another length for some other computation.
        kept = transformer._memory
        return {name: kept[op] if op in kept else transformer._memory_of(op) for name, op in tensors.items()}

    def _dataset_mismatches(self, stored: Stored) -> Iterator[str]:
        if self._dataset is not None and stored.layout != (layout := self._dataset._layout()):
            saved = "no position" if stored.layout is None else f"a position for {stored.layout}"
            yield f"the dataset: {layout}, but the file has {saved}"


def _axis_names(tensor: Tensor) -> list[str | None]:
    return [None if _NUMBERED.search(name) else name for name in tensor.axes.names]


def _reordered(array: Array, saved: list[str | None], wanted: list[str | None]) -> Array:
    """The axes that both name go by name, and the others keep their order."""
    shared = set(saved) & set(wanted) - {None}
    # One shared name among others that changed shows no order: (A, B) may have been renamed to (B, C).
    if len(saved) != len(wanted) or (len(shared) < 2 and set(saved) != set(wanted)):
        return array
    others = (position for position, name in enumerate(saved) if name not in shared)
    order = [saved.index(name) if name in shared else next(others) for name in wanted]
    return np.require(array.transpose(order), requirements="C")


def _mismatches(arrays: Mapping[str, Array], memories: Mapping[str, Array]) -> Iterator[str]:
    for name, memory in memories.items():
        wanted = describe(memory.dtype, memory.shape)
        if name not in arrays:
            yield f"{name}: {wanted} is missing from the file"
        elif (found := describe(arrays[name].dtype, arrays[name].shape)) != wanted:
            yield f"{name}: {wanted} here, but {found} in the file"
    for name in sorted(arrays.keys() - memories.keys()):
        yield f"{name}: {describe(arrays[name].dtype, arrays[name].shape)} is only in the file"


def read_checkpoint(path: Path) -> Stored:
    try:
        with opened(path, "the checkpoint") as file:
            if KEY not in (metadata := file.metadata() or {}):
                raise NGraphError(f"{path} is a safetensors file, but not a checkpoint that a Saver wrote")
            notes = json.loads(metadata[KEY])
            if notes["version"] > VERSION:
                raise NGraphError(
                    f"{path} is a checkpoint of version {notes['version']}, but this ngraph reads only up to "
                    f"version {VERSION}; upgrade ngraph"
                )
            arrays = {name: read_tensor(file, name, path) for name in list(file.keys())}
        dataset = notes.get("dataset", {"layout": None})
        keys = ("seed", "run", "position") if "dataset" in notes else ()
        place = {key: _count(dataset["place"][key]) for key in keys}
        axes = dict(notes.get("axes", {}))
        for name, names in axes.items():
            distinct = {n if each is None else (each,) for n, each in enumerate(names)}
            if not len(names) == len(distinct) == arrays[name].ndim:
                raise ValueError(f"the axes {names} do not fit {name}")
        counts = notes.get("loop", {"number": 0, "steps": place.get("position", 0)})
        loop = Loop(_count(counts["number"]), _count(counts["steps"]))
        trains, training_only = bool(notes["trains"]), set(notes["training_only"])
        return Stored(arrays, axes, loop, trains, training_only, dataset["layout"], place)
    except MALFORMED as error:
        raise NGraphError(
            f"{path} is damaged: its notes cannot be read ({error}); use a file that Saver.save wrote"
        ) from None


def _count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError("a count is not a whole number from 0 to 2**63")
    return value


class Saver:
    """Saves and restores variables, other kept tensors and the random numbers' state.

    `computation` is bound, compiled or from `ng.computation`; or it is an op, or a list or dict of ops.
    With `dataset`, that iterator's order and position are part of the checkpoint.
    """

    def __init__(self) -> None:
        self._saved: State | None = None
        self._restored: tuple[State, Path] | None = None

    def setup_save(
        self, transformer: Transformer, computation: Any, *, dataset: BatchIterator | None = None
    ) -> None:
        """Choose what `save` writes: a computation's kept tensors, and perhaps an iterator's position."""
        self._saved = State(transformer, computation, dataset)

    def save(self, filename: str | PathLike[str]) -> None:
        """An older file of that name stays whole until the new one is."""
        if self._saved is None:
            raise user_error("call setup_save before save")
        self._saved.save(checked_path(filename))

    def setup_restore(
        self,
        transformer: Transformer,
        computation: Any,
        filename: str | PathLike[str],
        *,
        dataset: BatchIterator | None = None,
    ) -> None:
        """Choose the file that `restore` reads, and the tensors and the iterator that it sets."""
        self._restored = State(transformer, computation, dataset), checked_path(filename)

    def restore(self) -> None:
        """Read the file now. If it does not fit, nothing changes."""
        if self._restored is None:
            raise user_error("call setup_restore before restore")
        state, path = self._restored
        state.restore(state.read(path), path)
