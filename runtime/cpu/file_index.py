"""From a model's file to its executable, without parsing the file or importing the compiler.

An entry holds the digests of the bytes that loading read, and the digest of the program that came of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from ngraph.backends.llvm.jit import release_llvm_pages
from ngraph.runtime.cpu.program_cache import key_for, restore
from ngraph.runtime.cpu.records import from_record, to_record
from ngraph.runtime.cpu.runner import CpuRunner
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable, Restored, Variant
from ngraph.runtime.shape_guards import ShapeGuards
from ngraph.runtime.signature import TensorSpec
from ngraph.runtime.specialization import SpecializationKey, Specializer
from ngraph.support.cache.dependencies import Dependencies, Dependency, recording
from ngraph.support.cache.store import fetch, keep
from ngraph.support.cache.versions import is_as_imported
from ngraph.support.errors import NGraphError

if TYPE_CHECKING:
    from ngraph.runtime.model import Model
    from ngraph.runtime.program import Program


@dataclass(frozen=True)
class _Entry:
    dependencies: Dependencies
    digest: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    specializes: bool
    guards: ShapeGuards
    nesting: Sequence[int | bool] | None
    counts_calls: bool


def compile_file(
    request: str, options: Options, load: Callable[[], Model], reload: Callable[[], Model]
) -> Executable:
    """For the CPU. `request` says all that `load` is asked, and `reload` does the same at some later call."""
    key = key_for(request, options)
    if record := fetch(key, ".index"):
        entry: _Entry = from_record(record[:], [_Entry, Dependencies, Dependency, TensorSpec, ShapeGuards])
        if entry.dependencies.are_unchanged() and (runner := restore(entry.digest, options)):
            release_llvm_pages()
            variant = Variant(entry.guards, entry.nesting, entry.counts_calls, runner)
            specializer = _specializer(entry, reload) if entry.specializes else None
            return Executable(Restored(entry.inputs, entry.outputs, variant, specializer), "cpu", options)

    with recording() as dependencies:
        model = load()
    executable = Executable(model, "cpu", options)
    general = executable._general
    is_repeatable = (
        dependencies.can_be_checked() and not (model.variables or model.calls) and is_as_imported()
    )
    if is_repeatable and general and isinstance(general.code, CpuRunner) and general.code.digest:
        signature = model.inputs, model.outputs, model.specializer is not None
        calling = general.guards, general.nesting, general.counts_calls
        keep(key, ".index", [to_record(_Entry(dependencies, general.code.digest, *signature, *calling))])
    return executable


def _specializer(entry: _Entry, reload: Callable[[], Model]) -> Specializer:
    """Make a specializer that reads the model when a call first needs another program."""

    @cache
    def translator() -> Callable[[SpecializationKey], Program]:
        specializer = _reloaded(entry.dependencies, reload).specializer
        assert specializer is not None
        return specializer.translate

    return Specializer(entry.inputs, lambda case: translator()(case))


def _reloaded(original: Dependencies, reload: Callable[[], Model]) -> Model:
    """Load the model again, and refuse it unless it came from the same bytes."""
    cause = None
    try:
        with recording() as dependencies:
            model = reload()
        if dependencies.content() == original.content():
            return model
    except NGraphError as error:
        if original.are_unchanged():
            raise
        cause = error
    path = next(file.path for file in original.files.values() if file.spans)
    raise NGraphError(
        f"{path} must be read again for inputs of these lengths, but it or its weights have changed "
        "since ng.compile; compile it again"
    ) from cause
