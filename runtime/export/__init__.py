"""Exporting a model ahead of time, as a C library or as WebAssembly, with the kernels that the JIT would use.

net.o                  the kernels, the runtime (runtime_code.py) and the entry points (wrappers.py)
net.weights            the variables and the prepared weights (weights.py)
net.h, libnet.so       for C (header.py, linking.py)
net.mjs, net.d.mts,    for WebAssembly (javascript.py, linking.py)
net.wasm
"""

from __future__ import annotations

import re
from pathlib import Path

from ngraph.backends.llvm.emitter import emit
from ngraph.backends.llvm.machine import to_library_object
from ngraph.dialects.tensor_axes import DequantizeOp, communicates, contains_print
from ngraph.dialects.walking import ops_of
from ngraph.runtime.cpu.compiler import Lowered, lower, prepare_weights, stages_of
from ngraph.runtime.cpu.machine_code import generate
from ngraph.runtime.devices import Options
from ngraph.runtime.export import javascript, weights
from ngraph.runtime.export.description import ExportedModel
from ngraph.runtime.export.header import c_header
from ngraph.runtime.export.linking import library_linker, wasm_linker
from ngraph.runtime.export.runtime_code import X86_LEVELS, runtime_source
from ngraph.runtime.export.wrappers import SHAPES_FUNCTION, shapes_function, wrappers_source
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import write_together
from ngraph.support.gc_pause import collection_paused
from ngraph.support.platform.libc import has_symbol
from ngraph.support.platform.toolchain import is_system_library, shared_library_name
from ngraph.support.progress import begin_step, showing_progress
from ngraph.support.targets import find_cpu, host_family, nearest_to_host

__all__ = ["export"]

_COMMON_FUNCTIONS = ("run", "output_shape", "destroy", "error")
"""The functions that every export defines, each with the model's name as a prefix."""
_JAVASCRIPT_HELPERS = ("ngraph_make", "ngraph_weights", "ngraph_has_weights", "ngraph_allocate", "free")
"""The runtime's functions that module.mjs calls, to make a context and to allocate tensors."""


def export(model: Model, name: str, folder: Path, options: Options) -> str | None:
    """Write a model's files to a folder. Return None, or instructions for linking if there is no linker."""
    _check_name(name)
    if folder.is_file():
        raise ArgumentError(f"cannot make the folder {folder}: a file has that name")
    program = model.program()
    target_name = str(options.target)
    if target_name == "host":
        target_name = _named_host(program, options)
    target = find_cpu(target_name)
    _check_exportable(program, target_name)
    symbols = _exported_symbols(name, target.is_wasm)

    with collection_paused(), showing_progress():
        lowered = lower(program, options)
        exported = ExportedModel.of(name, model, lowered.main)
        weights_file, offsets = weights.pack(_stored_arrays(program, lowered, options.threads))
        variables_end = [*offsets, len(weights_file)][len(program.state)]
        begin_step("machine code")
        lowered.module.body.block.add_op(shapes_function(exported))
        emitted = emit(lowered.module, target, [lowered.main.name, SHAPES_FUNCTION])
        sources = [
            emitted.source,
            runtime_source(exported, target_name, weights_file, variables_end, len(emitted.messages)),
            wrappers_source(exported, offsets, emitted.messages, target.is_wasm),
        ]
        object_code = to_library_object(sources, target, symbols)

    object_path = folder / f"{name}.o"
    companions: dict[Path, bytes | None] = {
        folder / f"{name}.weights": weights_file.tobytes(),
        object_path: object_code,
    }
    if target.is_wasm:
        main_path = folder / f"{name}.mjs"
        main_text = javascript.es_module(exported, len(weights_file))
        companions[folder / f"{name}.d.mts"] = javascript.type_declarations(exported).encode()
        linked_path = folder / f"{name}.wasm"
        linker = wasm_linker(symbols)
    else:
        main_path = folder / f"{name}.h"
        main_text = c_header(exported, target_name)
        linked_path = folder / shared_library_name(name)
        linker = library_linker(linked_path.name, target)

    if linker.is_installed:
        companions[linked_path] = linker.link(object_code, object_path.name, linked_path.name)
        advice = None
    else:
        companions[linked_path] = None  # This removes an earlier library, which would not fit the new files.
        advice = linker.advice(object_path, linked_path)
    folder.mkdir(parents=True, exist_ok=True)
    write_together(main_path, main_text.encode(), companions)
    return advice


def _named_host(program: Program, options: Options) -> str:
    """Return the named target that stands for this CPU, since a library can check for its instructions.

    It has the CPU's narrow products only if the program uses them, so that the library runs on more machines.
    """
    has_narrow_products = options.precision == "bf16" or ops_of(DequantizeOp, program.module)
    return nearest_to_host() if has_narrow_products else host_family()


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or _clashes_with_system(name):
        raise ArgumentError(f"the name must be a C identifier that no library has, such as net, not {name!r}")


def _clashes_with_system(name: str) -> bool:
    """Tell whether an export would hide a system library, such as `libm.so`, or its `timer_create`."""
    # The runtime's own functions have the prefix `ngraph_`.
    if name == "ngraph" or is_system_library(name):
        return True
    return any(has_symbol(symbol) for symbol in _exported_symbols(name, is_wasm=False))


def _check_exportable(program: Program, target_name: str) -> None:
    if target_name in X86_LEVELS and host_family() not in X86_LEVELS:
        raise NGraphError(f"exporting for {target_name} takes an x86 machine, for its assembler")
    if communicates(program.function):
        raise NGraphError("a program with collectives needs MPI, and cannot be exported")
    if contains_print(program.function):
        raise NGraphError(
            "a program that prints needs Python, and cannot be exported; remove its axes.print ops"
        )


def _exported_symbols(name: str, is_wasm: bool) -> list[str]:
    common = [f"{name}_{function}" for function in _COMMON_FUNCTIONS]
    if is_wasm:
        return [*common, f"{name}_kept", *_JAVASCRIPT_HELPERS]
    return [*common, f"{name}_create"]


def _stored_arrays(program: Program, lowered: Lowered, threads: int) -> list[Array]:
    """Return the arrays of the weights file: the variables, and then the weights as the kernels read them."""
    code: list[bytes] = []
    messages: list[str] = []
    if lowered.prepare:
        # The functions that pack the weights for the target are compiled for this machine, and run here.
        code, messages = generate(lowered.module, threads, only=[stage.name for stage in lowered.prepare])
    arrays = program.take_weights()
    prepare_weights(arrays, stages_of(lowered, messages), lowered.main.weights, code, threads)
    return [*program.state, *(arrays[key] for key in lowered.main.weights)]
