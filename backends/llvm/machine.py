"""LLVM IR to machine code.

No pass runs but the inlining of formulas: the loops level has done the rest, and they would multiply
compile time.
"""

import ctypes
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from ngraph.backends.llvm.locking import using_llvm
from ngraph.support.targets import Target
from ngraph.support.threads import map_in_threads

_Code = TypeVar("_Code")


@cache
def _family(triple: str) -> Any:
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


def _level(module: Any) -> int:
    """`optnone` alone would leave the slow register allocator on."""
    defined = (function for function in module.functions if not function.is_declaration)
    return 0 if all(b"optnone" in b" ".join(function.attributes) for function in defined) else 1


def _generate(
    source: str,
    target: Target,
    write: Callable[[Any, Any], _Code],
    link: Callable[[Any, Any], None] | None = None,
) -> _Code:
    """It shares nothing with another call. Level 2 would add only a second scheduling of instructions."""
    family = _family(target.triple)
    options = {"reloc": "static" if target.is_wasm else "pic", "codemodel": "small"}
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(source, context) as module,
        family.create_target_machine(target.cpu, target.features, _level(module), **options) as machine,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        if link:
            link(module, context)
        module.verify()
        _inline(module, machine)
        return write(machine, module)


def _object_code(machine: Any, module: Any) -> bytes:
    """`emit_object`, but outside the one lock under which llvmlite makes every call."""
    with ffi.OutputString() as error:
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def to_object(source: str, target: Target) -> bytes:
    with using_llvm():
        return _generate(source, target, _object_code)


def to_library_object(sources: Sequence[str], target: Target, exports: Collection[str]) -> bytes:
    """One object, with no symbol but the exports for another library's to clash with."""

    def link(module: Any, context: Any) -> None:
        for source in sources[1:]:
            other = llvm.parse_assembly(source, context)
            other.triple, other.data_layout = module.triple, module.data_layout
            module.link_in(other)
        for value in (*module.functions, *module.global_variables):
            if value.linkage.name == "external" and not value.is_declaration and value.name not in exports:
                value.visibility, value.linkage = "default", "internal"

    with using_llvm():
        return _generate(sources[0], target, _object_code, link)


def to_objects(sources: Iterable[str], target: Target, threads: int) -> list[bytes]:
    """Other threads compile each source while the next is being written."""
    with using_llvm():
        _family(target.triple)
        return map_in_threads(lambda source: _generate(source, target, _object_code), sources, threads)


def to_assembly(source: str, target: Target) -> str:
    with using_llvm():
        return str(_generate(source, target, llvm.TargetMachine.emit_assembly))
