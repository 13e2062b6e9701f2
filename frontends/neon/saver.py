"""Checkpoints: a computation's state as a safetensors file. docs/training.md has the format."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.neon.arguments import check_transformer
from ngraph.frontends.neon.inventory import RANDOM_COUNTER, Inventory, is_training_only, is_unnamed
from ngraph.frontends.neon.iterables import counted
from ngraph.runtime.formats.sealed_file import MALFORMED_JSON_ERRORS
from ngraph.runtime.formats.tensor_file import open_tensor_file, read_tensor
from ngraph.runtime.mpi.job import job
from ngraph.runtime.signature import describe
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import checked_path, replacing
from ngraph.support.platform.interrupts import interrupts_deferred
from ngraph.support.platform.memory_limit import allocating
from ngraph.transformers import Transformer

VERSION = 1
KEY = "ngraph.checkpoint"
"""The only key in the file's metadata. safetensors writes several in any order, so equal files would vary."""


class LoopPosition(NamedTuple):
    """The point in a program's training at which a checkpoint was saved."""

    number: int
    """The number of the `loop_train` call, from 0."""
    steps: int
    """The number of steps in all the calls so far."""


class CheckpointContents(NamedTuple):
    """A checkpoint file, as it has been read and checked."""

    arrays: dict[str, Array]
    axes: dict[str, list[str | None]]
    """Each array's axis names, with None for an axis that nobody named."""
    loop: LoopPosition
    trains: bool
    """Whether the saved computation assigns to variables."""
    training_only: set[str]
    """The names of the arrays that hold optimiser state or carried recurrent state."""
    layout: dict[str, Any] | None
    """The sizes of the dataset's iterator, or None if no iterator was saved."""
    place: dict[str, int]
    """The iterator's seed, run and position."""


class Checkpointer:
    """A saver and restorer of all that decides a computation's next results: its tensors and its dataset."""

    def __init__(self, transformer: Transformer, computation: Any, dataset: Iterable[Any] | None) -> None:
        check_transformer(transformer)
        inventory = Inventory(computation)
        self._state = transformer._state
        self._dataset = None if dataset is None else counted(dataset)
        self._trains = inventory.trains
        self._tensors = inventory.tensors | {RANDOM_COUNTER: self._state.counter}
        self._training_only = {name for name, tensor in self._tensors.items() if is_training_only(tensor)}

    def save(self, path: Path, loop: LoopPosition | None = None) -> None:
        """Write a checkpoint. On MPI, every rank gives its shards, and the first writes the file."""
        # This checks no size in advance, and only turns a MemoryError into an error that names the file.
        with allocating(0, f"to write {path}"):
            data = self._serialize(loop)

        def write() -> None:
            with replacing(path) as temporary:
                temporary.write_bytes(data)

        if self._state.ranks > 1:
            job().run_on_first_rank_and_wait(write)
        else:
            write()

    def _serialize(self, loop: LoopPosition | None) -> bytes:
        state = self._state
        with state.locked():
            # A new `ng.seed` restarts the random counter only at the next call. This restarts it now, since
            # the file must hold the counter that the next call would use.
            state.follow_seed()
            arrays = {
                name: np.require(state.device.read(memory), requirements="C")
                for name, memory in self._memories(self._tensors).items()
            }
        notes: dict[str, Any] = {
            "version": VERSION,
            "trains": self._trains,
            "training_only": sorted(self._training_only),
            "axes": {name: _axis_names(tensor) for name, tensor in self._tensors.items()},
        }
        if loop is not None:
            notes["loop"] = loop._asdict()
        if self._dataset is not None:
            notes["dataset"] = {"layout": self._dataset._layout(), "place": self._dataset._place()}
        return safetensors.numpy.save(arrays, {KEY: json.dumps(notes)})

    def read(self, path: Path) -> CheckpointContents:
        """Read a checkpoint. On MPI, only the first rank needs to have the file."""
        return self._state.on_first_rank("reads a checkpoint", lambda: read_checkpoint(path))

    def restore(self, contents: CheckpointContents, path: Path) -> None:
        """Set the tensors and the dataset from a checkpoint. If anything does not fit, nothing changes."""
        ignored: set[str] = set()
        if contents.trains and not self._trains:  # Inference has no use for an optimiser's state.
            ignored = contents.training_only | self._training_only
        arrays = {name: array for name, array in contents.arrays.items() if name not in ignored}
        tensors = {name: tensor for name, tensor in self._tensors.items() if name not in ignored}
        for name in arrays.keys() & tensors.keys() & contents.axes.keys():
            arrays[name] = _transposed_to_fit(arrays[name], contents.axes[name], _axis_names(tensors[name]))

        mismatches = [*_mismatches(arrays, self._memories(tensors)), *self._dataset_mismatches(contents)]
        if mismatches:
            listed = "".join(f"\n  {mismatch}" for mismatch in mismatches)
            raise ArgumentError(
                f"{path} does not fit this computation, so nothing was restored:{listed}\n"
                "Build the model as it was when it was saved, or choose another checkpoint."
            )
        with self._state.locked(), interrupts_deferred():
            self._state.restore({tensor: arrays[name] for name, tensor in tensors.items()})
            if self._dataset is not None:
                self._dataset._restore_place(**contents.place)

    def _memories(self, tensors: Mapping[str, Tensor]) -> dict[str, Array]:
        state = self._state
        if state.is_closed:
            raise user_error("this Saver's transformer is closed, and its state is gone")
        # `memory_of` allocates what is absent, but refuses a memory whose shape is no longer the tensor's.
        # That happens to carried recurrent state once the batch axis `ax.N` is given another length.
        return {
            name: state.memories[tensor] if tensor in state.memories else state.memory_of(tensor)
            for name, tensor in tensors.items()
        }

    def _dataset_mismatches(self, contents: CheckpointContents) -> Iterator[str]:
        if self._dataset is None:
            return
        layout = self._dataset._layout()
        if contents.layout != layout:
            saved = "no position" if contents.layout is None else f"a position for {contents.layout}"
            yield f"the dataset: {layout}, but the file has {saved}"


def _axis_names(tensor: Tensor) -> list[str | None]:
    return [None if is_unnamed(axis) else axis.name for axis in tensor.axes]


def _transposed_to_fit(array: Array, saved: list[str | None], wanted: list[str | None]) -> Array:
    """Transpose a saved array to the wanted axes. Those in both lists go by name, and the rest in order."""
    shared = (set(saved) & set(wanted)) - {None}
    # One shared name among others that changed shows no order: (A, B) may have been renamed to (B, C).
    if len(saved) != len(wanted) or (len(shared) < 2 and set(saved) != set(wanted)):
        return array
    others = (position for position, name in enumerate(saved) if name not in shared)
    order = [saved.index(name) if name in shared else next(others) for name in wanted]
    return np.require(array.transpose(order), requirements="C")


def _mismatches(arrays: Mapping[str, Array], memories: Mapping[str, Array]) -> Iterator[str]:
    """Yield a line for each difference in names, shapes or types between a file and a computation."""
    for name, memory in memories.items():
        wanted = describe(memory.dtype, memory.shape)
        if name not in arrays:
            yield f"{name}: {wanted} is missing from the file"
            continue
        found = describe(arrays[name].dtype, arrays[name].shape)
        if found != wanted:
            yield f"{name}: {wanted} here, but {found} in the file"
    for name in sorted(arrays.keys() - memories.keys()):
        yield f"{name}: {describe(arrays[name].dtype, arrays[name].shape)} is only in the file"


def read_checkpoint(path: Path) -> CheckpointContents:
    """Read a checkpoint file, and refuse one that is damaged or from a newer version."""
    try:
        with open_tensor_file(path, "the checkpoint") as file:
            metadata = file.metadata() or {}
            if KEY not in metadata:
                raise NGraphError(f"{path} is a safetensors file, but not a checkpoint that a Saver wrote")
            notes = json.loads(metadata[KEY])
            if notes["version"] > VERSION:
                raise NGraphError(
                    f"{path} is a checkpoint of version {notes['version']}, but this ngraph reads only up to "
                    f"version {VERSION}; upgrade ngraph"
                )
            arrays = {name: read_tensor(file, name, path) for name in list(file.keys())}
        return _parse_notes(notes, arrays)
    except MALFORMED_JSON_ERRORS as error:
        raise NGraphError(
            f"{path} is damaged: its notes cannot be read ({error}); use a file that Saver.save wrote"
        ) from None


def _parse_notes(notes: Any, arrays: dict[str, Array]) -> CheckpointContents:
    """Interpret a checkpoint's JSON. A wrong form raises one of `MALFORMED_JSON_ERRORS`."""
    layout = None
    place = {}
    if "dataset" in notes:
        layout = notes["dataset"]["layout"]
        place = {key: _checked_count(notes["dataset"]["place"][key]) for key in ("seed", "run", "position")}
    axes = dict(notes.get("axes", {}))
    for name, axis_names in axes.items():
        named = [each for each in axis_names if each is not None]
        if len(axis_names) != arrays[name].ndim or len(set(named)) != len(named):
            raise ValueError(f"the axes {axis_names} do not fit {name}")
    # A `Saver` records no loop, so its file counts as the first loop's, at the dataset's position.
    counts = notes.get("loop", {"number": 0, "steps": place.get("position", 0)})
    loop = LoopPosition(_checked_count(counts["number"]), _checked_count(counts["steps"]))
    return CheckpointContents(
        arrays, axes, loop, bool(notes["trains"]), set(notes["training_only"]), layout, place
    )


def _checked_count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError("a count is not a whole number from 0 to 2**63")
    return value


class Saver:
    """A writer and reader of checkpoints: variables, other persistent tensors and the random state."""

    def __init__(self) -> None:
        self._to_save: Checkpointer | None = None
        self._to_restore: tuple[Checkpointer, Path] | None = None

    def setup_save(
        self, transformer: Transformer, computation: Any, *, dataset: Iterable[Any] | None = None
    ) -> None:
        """Choose what `save` writes.

        computation: the graph whose persistent tensors to save. It may be a computation that is bound,
            compiled or from `ng.computation`; or an op, or a list or dict of ops.
        dataset: an iterator whose order and position to save too, or any other iterable, for the number of
            batches that `loop_train` has taken from it.
        """
        self._to_save = Checkpointer(transformer, computation, dataset)

    def save(self, filename: str | PathLike[str]) -> None:
        """Write a checkpoint. An older file of that name stays whole until the new one is complete."""
        if self._to_save is None:
            raise user_error("call setup_save before save")
        self._to_save.save(checked_path(filename))

    def setup_restore(
        self,
        transformer: Transformer,
        computation: Any,
        filename: str | PathLike[str],
        *,
        dataset: Iterable[Any] | None = None,
    ) -> None:
        """Choose the file that `restore` reads, and what it sets. The other arguments are `setup_save`'s."""
        self._to_restore = Checkpointer(transformer, computation, dataset), checked_path(filename)

    def restore(self) -> None:
        """Read the checkpoint now. If it does not fit the computation, raise an error and change nothing."""
        if self._to_restore is None:
            raise user_error("call setup_restore before restore")
        checkpointer, path = self._to_restore
        checkpointer.restore(checkpointer.read(path), path)
