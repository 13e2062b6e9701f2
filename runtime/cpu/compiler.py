"""A program to object code and prepared weights."""

import time
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.llvm.emitter import emit, emit_parts, symbol_name
from ngraph.backends.llvm.machine import to_assembly, to_objects
from ngraph.dialects import kernels
from ngraph.dialects.functions import entries
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.text.io import to_text
from ngraph.runtime.cpu.runner import Compiled, Function, Plan
from ngraph.runtime.devices import Options
from ngraph.runtime.entry_info import footprint_of, sizes_of
from ngraph.runtime.footprint import Footprint
from ngraph.runtime.memory import carve
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array
from ngraph.support.progress import begin_step
from ngraph.support.settings import Debug, debug
from ngraph.support.targets import find_target
from ngraph.transforms import pipeline

PART_OPS = 1000
"""In each object. They are compiled side by side."""


@dataclass(frozen=True)
class Lowered:
    """A program at the loops level, with what was read off it while it still had tensors."""

    module: ModuleOp
    main: kernels.Interface
    prepare: kernels.Interface | None
    footprint: Footprint


def lower(program: Program, options: Options) -> Lowered:
    module, target = program.module.clone(), options.target or "host"
    pipeline.run(
        pipeline.CPU_SCHEDULE, module, target, options.skipped, weights=program.weights, watch=options.watch
    )
    debug(Debug.SCHEDULES, lambda: to_text(module))
    main, *prepare = map(kernels.Interface.of, entries(module))
    footprint = footprint_of(entries(module)[0])
    pipeline.run(pipeline.CPU_LOOPS, module, target, options.skipped, watch=options.watch)
    return Lowered(module, main, next(iter(prepare), None), footprint)


def compile_program(program: Program, options: Options) -> Compiled:
    lowered = lower(program, options)
    code, messages = generate(lowered.module, options.threads)
    weights = prepared_weights(program, lowered, code, messages, options.threads)
    sizes = sizes_of(program, lowered.main), [x.nbytes for x in weights], [*map(len, code)]
    return Compiled(Plan(_function(lowered.main, messages), lowered.footprint, *sizes), code, weights)


def prepared_weights(
    program: Program, lowered: Lowered, code: list[bytes], messages: list[str], threads: int
) -> list[Array]:
    """In the main function's order. The code is for this machine, and has the function that prepares them."""
    begin_step("weights")
    weights = dict(program.weights)

    def taken_by(interface: kernels.Interface) -> list[Array]:
        return [np.require(weights[key], requirements=["C", "A"]) for key in interface.weights]

    if prepare := lowered.prepare:
        prepared = carve([evaluate(type.nbytes, {}) for type in prepare.results.values()])
        _function(prepare, messages).call_once(code, taken_by(prepare), prepared, threads)
        weights |= zip(prepare.results, prepared, strict=True)
    return taken_by(lowered.main)


def _function(interface: kernels.Interface, messages: list[str]) -> Function:
    return Function(symbol_name(interface.name), interface.measured, messages)


def generate(module: ModuleOp, threads: int, only: Collection[str] = ()) -> tuple[list[bytes], list[str]]:
    host, start, messages = find_target("host"), time.perf_counter(), list[str]()
    begin_step("machine code")
    code = to_objects(emit_parts(module, host, messages, PART_OPS, only), host, threads)
    debug(Debug.TIMES, lambda: f"{'machine code':20} {time.perf_counter() - start:8.3f} s")
    debug(Debug.ASSEMBLY, lambda: to_assembly(emit(module, host).source, host))
    return code, messages
