"""The warm start: from a model's path to its executable, without parsing the file or importing the compiler.

An `.index` entry in the disk cache holds the digests of the bytes that loading read, and the digest of the
program that came of them. If the files still hold those bytes, `program_cache` restores the program.

That is the model's general program, for its inputs as declared. A specialized one assumes more of a call's
inputs, such as their lengths, and can be made only by loading the model again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from ngraph.runtime.cpu.program_cache import key_for, restore
from ngraph.runtime.cpu.records import from_record, to_record
from ngraph.runtime.cpu.runner import CpuRunner
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable, RestoredModel, Variant
from ngraph.runtime.shape_guards import Constraint, ShapeGuards
from ngraph.runtime.signature import TensorSpec
from ngraph.runtime.specialization import SpecializationKey, Specializer
from ngraph.support.arrays import Array
from ngraph.support.cache.dependencies import Dependencies, Dependency, recording
from ngraph.support.cache.store import Key, fetch_entry, store_entry, wait_for_stores
from ngraph.support.cache.versions import is_as_imported
from ngraph.support.errors import NeedsInputs, NGraphError
from ngraph.support.hashing import digest_of_value

if TYPE_CHECKING:
    from ngraph.runtime.model import Model
    from ngraph.runtime.program import Program

MAX_KEPT_BYTES = 2**29
"""The most weights that stay in memory unpacked, in case a call needs a specialized program."""


@dataclass(frozen=True)
class _IndexEntry:
    """The files that a model came from, and all that its executable needs beside the compiled program."""

    dependencies: Dependencies
    program_digest: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    can_specialize: bool
    guards: ShapeGuards
    nesting: Sequence[int | bool] | None
    takes_call_number: bool


_RECORD_CLASSES = (_IndexEntry, Dependencies, Dependency, TensorSpec, ShapeGuards, Constraint)


def compile_file(
    request: str,
    options: Options,
    load: Callable[[], Model],
    reload: Callable[[], Model],
    state: Sequence[Array] = (),
) -> Executable:
    """Return the CPU's executable for a model's file, from the cache if the file is unchanged.

    `request` spells out the path and the arguments that `load` loads the model with. `reload` loads it again,
    if a later call of a restored executable needs a specialized program. `state` is the memory that the
    loaded program comes with, if any.
    """
    key = key_for(request, options)
    if restored := _restore_executable(key, options, reload, state):
        return restored
    with recording() as dependencies:
        model = load()
    # An entry does not hold variables, the count of calls that seeds random numbers, or writes to inputs.
    has_state = model.variables or model.calls or model.written_inputs
    if not has_state and dependencies.can_be_checked():
        _hand_over(model, request, dependencies, reload)
    executable = Executable(model, "cpu", options)
    # Nor is one stored if the model came from a pipe or a folder, whose bytes cannot be checked later, or if
    # ngraph's own code has changed since it was imported, so that this process may mix two versions.
    if executable._general and not has_state and dependencies.can_be_checked() and is_as_imported():
        _store_entry(key, dependencies, model, executable._general)
    return executable


def _hand_over(model: Model, request: str, dependencies: Dependencies, reload: Callable[[], Model]) -> None:
    """Let the compiler use up the weights of a model's general program, which are known by their files."""
    program = model.general
    if isinstance(program, NeedsInputs):
        return
    origin = digest_of_value((request, dependencies.content()))
    model.general = replace(program, weights=dict(program.weights), origin=origin)
    if model.specializer and sum(weight.nbytes for weight in program.weights.values()) > MAX_KEPT_BYTES:
        model.specializer = _lazy_specializer(model.inputs, dependencies, reload)


def _restore_executable(
    key: Key, options: Options, reload: Callable[[], Model], state: Sequence[Array]
) -> Executable | None:
    """Return the cached executable, or None if an entry is missing or the model's files have changed."""
    record = fetch_entry(key, ".index")
    if record is None:
        return None
    # The record is a mapped file, and slicing it gives its bytes.
    entry: _IndexEntry = from_record(record[:], _RECORD_CLASSES)
    if not entry.dependencies.are_unchanged():
        return None
    wait_for_stores()  # This process may still be storing the program's weights.
    runner = restore(entry.program_digest, options, state)
    if runner is None:
        return None
    general = Variant(entry.guards, entry.nesting, entry.takes_call_number, runner)
    specializer = (
        _lazy_specializer(entry.inputs, entry.dependencies, reload) if entry.can_specialize else None
    )
    return Executable(RestoredModel(entry.inputs, entry.outputs, general, specializer), "cpu", options)


def _store_entry(key: Key, dependencies: Dependencies, model: Model, general: Variant) -> None:
    """Write a model's index entry, if the cache has its general program."""
    runner = general.code
    if not isinstance(runner, CpuRunner) or runner.digest is None:
        return
    entry = _IndexEntry(
        dependencies=dependencies,
        program_digest=runner.digest,
        inputs=model.inputs,
        outputs=model.outputs,
        can_specialize=model.specializer is not None,
        guards=general.guards,
        nesting=general.nesting,
        takes_call_number=general.takes_call_number,
    )
    store_entry(key, ".index", [to_record(entry)])


def _lazy_specializer(
    inputs: Sequence[TensorSpec], dependencies: Dependencies, reload: Callable[[], Model]
) -> Specializer:
    """Return a specializer that reads the model when a call first needs another program."""

    @cache
    def model_specializer() -> Specializer:
        specializer = _reload_unchanged(dependencies, reload).specializer
        assert specializer is not None
        return specializer

    def translate(key: SpecializationKey) -> Program:
        return model_specializer().translate(key)

    return Specializer(inputs, translate)


def _reload_unchanged(original: Dependencies, reload: Callable[[], Model]) -> Model:
    """Load the model again, and refuse it unless it came from the same bytes."""
    cause = None
    try:
        with recording() as dependencies:
            model = reload()
        if dependencies.content() == original.content():
            return model
    except NGraphError as error:
        # If the files are as they were, the error is not due to a change, and is passed on as it is.
        if original.are_unchanged():
            raise
        cause = error
    # A path that was only looked for has no spans of bytes.
    first_file_read = next(file.path for file in original.files.values() if file.spans)
    raise NGraphError(
        f"{first_file_read} must be read again for inputs of these lengths, but it or its weights have "
        "changed since ng.compile; compile it again"
    ) from cause
