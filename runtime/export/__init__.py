"""Exporting a model as a C library or as WebAssembly, with the kernels and the pool that the JIT has."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

from ngraph.backends.llvm.context import written_code
from ngraph.backends.llvm.emitter import emit
from ngraph.backends.llvm.machine import to_library_object
from ngraph.dialects.tensor_axes import communicates, prints
from ngraph.runtime.cpu.compiler import generate, lower, prepared_weights
from ngraph.runtime.devices import Options
from ngraph.runtime.export import javascript, weights
from ngraph.runtime.export.description import Description, Error
from ngraph.runtime.export.header import header
from ngraph.runtime.export.linking import library_linker, wasm_linker
from ngraph.runtime.export.wrappers import SHAPES, shapes_function, wrappers
from ngraph.runtime.model import Model
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import write_together
from ngraph.support.gc_pause import collection_paused
from ngraph.support.progress import begin_step, showing_progress
from ngraph.support.settings import MAX_THREADS
from ngraph.support.targets import Target, find_cpu, host_family

__all__ = ["export"]

_SSE4 = (0, 9, 13, 19, 20, 23)
_AVX, _AVX2, _AVX512 = (12, 22, 26, 27, 28, 29), (3, 5, 8), (16, 17, 28, 30, 31)
_X86_LEVELS = {
    "x86-64-v2": (_SSE4, (), ()),
    "x86-64-v3": (_SSE4 + _AVX, _AVX2, (1, 2)),
    "x86-64-v4": (_SSE4 + _AVX, _AVX2 + _AVX512, (1, 2, 5, 6, 7)),
}
"""The bits that each needs: in ECX of CPUID's leaf 1, in EBX of its leaf 7, and in XCR0."""
_FUNCTIONS = ("run", "output_shape", "destroy", "error")
_FOR_JAVASCRIPT = ["ngraph_make", "ngraph_weights", "ngraph_has_weights", "ngraph_allocate", "free"]


def export(model: Model, name: str, folder: Path, options: Options) -> str | None:
    """Gives what the user must do to finish, if there is no linker."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or _is_taken(name):
        raise ArgumentError(f"the name must be a C identifier that no library has, such as net, not {name!r}")
    # The host stands for its family, whose instructions a library can check for.
    family = host_family() if options.target == "host" else str(options.target)
    target, program = find_cpu(family), model.program()
    if family in _X86_LEVELS and host_family() not in _X86_LEVELS:
        raise NGraphError(f"exporting for {family} takes an x86 machine, for its assembler")
    if communicates(program.function):
        raise NGraphError("a program with collectives needs MPI, and cannot be exported")
    if prints(program.function):
        raise NGraphError(
            "a program that prints needs Python, and cannot be exported; remove its axes.print ops"
        )
    with collection_paused(), showing_progress():
        lowered = lower(program, options)
        described, module = Description.of(name, model, lowered.main), lowered.module
        preparing = generate(module, options.threads, [lowered.prepare.name]) if lowered.prepare else ([], [])
        block, offsets = weights.packed(
            [*program.state, *prepared_weights(program, lowered, *preparing, options.threads)]
        )
        begin_step("machine code")
        module.body.block.add_op(shapes_function(described))
        emitted = emit(module, target, [lowered.main.name, SHAPES])
        runtime = _runtime(
            described, family, target, len(block), weights.checksum(block), len(emitted.messages)
        )
        exports = [f"{name}_{function}" for function in _FUNCTIONS]
        exports += [f"{name}_kept", *_FOR_JAVASCRIPT] if target.is_wasm else [f"{name}_create"]
        sources = [emitted.source, runtime, wrappers(described, offsets, emitted.messages, target.is_wasm)]
        machine_code = to_library_object(sources, target, exports)
    code = folder / f"{name}.o"
    companions: dict[Path, bytes | None] = {folder / f"{name}.weights": block.tobytes(), code: machine_code}
    if target.is_wasm:
        main, text = folder / f"{name}.mjs", javascript.module(described, len(block))
        companions[folder / f"{name}.d.mts"] = javascript.declarations(described).encode()
        linked = folder / f"{name}.wasm"
        linker = wasm_linker(exports)
    else:
        main, text = folder / f"{name}.h", header(described, family)
        linked = folder / f"lib{name}.so"
        linker = library_linker(linked.name, target)
    # Without a linker an earlier export's library is removed, since it would not fit the new files.
    companions[linked] = linker.link(machine_code, code.name, linked.name) if linker.is_there else None
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NGraphError(f"cannot make the folder {folder}: {error.strerror or error}") from None
    write_together(main, text.encode(), companions)
    return None if linker.is_there else linker.advice(code, linked)


def _is_taken(name: str) -> bool:
    """A `libm.so` would hide the system's, and a `timer_create` would replace the C library's."""
    loaded = ctypes.CDLL(None)
    clashes = (hasattr(loaded, f"{name}_{function}") for function in ("create", *_FUNCTIONS))
    return name in ("ngraph", "c", "m") or any(clashes)


def _runtime(model: Description, family: str, target: Target, size: int, checksum: int, messages: int) -> str:
    values: dict[str, object] = {
        "NAME": model.name,
        "NOTES": len(model.main.measured),
        "ARENAS": len(model.main.measured) + 4,
        "FIRST_CALL": model.first_call,
        "WEIGHT_BYTES": size,
        "CHECKSUM": checksum,
        "MIXER": weights.MIXER,
        "MAX_THREADS": MAX_THREADS,
        "LOWEST_CODE": min(Error).value,
        "CODES": len(Error) + 1 + messages,
        "BASELINE": '"target-cpu"="x86-64" "target-features"=""' * (family in _X86_LEVELS),
        **{code.name: code.value for code in Error},
    }
    if target.is_wasm:
        return written_code(["arenas", "wasm", "library"], target, **values)
    parts = ["libc", "arenas", "pool", "library", "posix"]
    if family not in _X86_LEVELS:  # NEON is part of every aarch64.
        return written_code(parts, target, **values) + "define internal i1 @suits_cpu() { ret i1 true }"
    for key, bits in zip(("BASIC_BITS", "LATER_BITS", "STATE_BITS"), _X86_LEVELS[family], strict=True):
        values[key] = sum(1 << bit for bit in bits)
    return written_code([*parts, "x86"], target, **values)
