"""Compiling LLVM IR to object code or to assembly.

The only optimisation pass is the inlining of `alwaysinline` functions. The loops level has done the rest,
and LLVM's other passes would multiply the compile time.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import llvmlite.binding as llvm

from ngraph.backends.llvm.locking import using_llvm
from ngraph.support.targets import Target
from ngraph.support.third_party.llvmlite import emit_object_unlocked
from ngraph.support.threads import map_in_threads, quick_switching

_Code = TypeVar("_Code")


@cache
def _llvm_target(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(triple)


def _inline(module: Any, machine: Any) -> None:
    with (
        llvm.create_pipeline_tuning_options(0) as options,
        llvm.create_pass_builder(machine, options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_always_inliner_pass()
        passes.run(module, builder)


def _optimization_level(module: Any) -> int:
    """Return the code generator's level for a module: 0 if its functions are `optnone`, and else 1.

    `optnone` alone would leave the slow register allocator on. Level 2 would add only a second scheduling.
    """
    first = next((function for function in module.functions if not function.is_declaration), None)
    return 0 if first is not None and b"optnone" in b" ".join(first.attributes) else 1


def _compile(
    source: str,
    target: Target,
    emit: Callable[[Any, Any], _Code],
    link: Callable[[Any, Any], None] | None = None,
) -> _Code:
    """Parse a source, let `link(module, context)` add to it, and return `emit(machine, module)`.

    Each call has its own LLVM context and target machine, so calls may run in parallel.
    """
    create_machine = _llvm_target(target.triple).create_target_machine
    options = {"reloc": "static" if target.is_wasm else "pic", "codemodel": "small"}
    if target.is_windows:
        options = {"reloc": "static", "codemodel": "large"}  # `jit` says why.
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(source, context) as module,
        create_machine(target.cpu, target.features, _optimization_level(module), **options) as machine,
    ):
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        if link:
            link(module, context)
        module.verify()
        _inline(module, machine)
        return emit(machine, module)


def to_object(source: str, target: Target) -> bytes:
    with using_llvm():
        return _compile(source, target, emit_object_unlocked)


def to_library_object(sources: Sequence[str], target: Target, exports: Collection[str]) -> bytes:
    """Link sources into one object. Only `exports` stay visible, so that nothing else can clash."""

    def link(module: Any, context: Any) -> None:
        for source in sources[1:]:
            other = llvm.parse_assembly(source, context)
            other.triple = module.triple
            other.data_layout = module.data_layout
            module.link_in(other)
        for value in (*module.functions, *module.global_variables):
            if value.linkage.name == "external" and not value.is_declaration and value.name not in exports:
                value.visibility = "default"  # LLVM does not allow an internal symbol to be hidden.
                value.linkage = "internal"

    with using_llvm():
        return _compile(sources[0], target, emit_object_unlocked, link)


def to_objects(sources: Iterable[str], target: Target, threads: int) -> list[bytes]:
    """Compile each source to an object on other threads, while this one draws the next from `sources`."""
    with using_llvm(), quick_switching():
        _llvm_target(target.triple)  # LLVM must be initialised before the threads start.
        return map_in_threads(lambda source: _compile(source, target, emit_object_unlocked), sources, threads)


def to_assembly(source: str, target: Target) -> str:
    with using_llvm():
        return str(_compile(source, target, llvm.TargetMachine.emit_assembly))
