"""Compiles a program for the CPU, into object code and prepared weights."""

import time
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.llvm.emitter import emit, emit_parts, symbol_name
from ngraph.backends.llvm.machine import to_assembly, to_objects
from ngraph.dialects import kernels
from ngraph.dialects.functions import entry_functions
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.text.io import to_text
from ngraph.runtime.cpu.runner import CompiledProgram, Function, Plan
from ngraph.runtime.devices import Options
from ngraph.runtime.entry_info import footprint_of, sizes_of
from ngraph.runtime.footprint import Footprint
from ngraph.runtime.memory import suballocate
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array
from ngraph.support.progress import begin_step
from ngraph.support.settings import Debug, debug
from ngraph.support.targets import find_target
from ngraph.support.third_party.xdsl_ops import clone_op, dismantle
from ngraph.transforms import pipeline

PART_OPS = 1000
"""The rough number of ops in each object file. Threads compile the object files side by side."""


@dataclass(frozen=True)
class Lowered:
    """A program at the loops level, with what was read off it while it still had tensors."""

    module: ModuleOp
    main: kernels.Interface
    prepare: kernels.Interface | None
    """The interface of the function that prepares the weights, or None if they are used as they are."""
    footprint: Footprint


def lower(program: Program, options: Options) -> Lowered:
    """Run the CPU's passes on a copy of a program, from the axes level to the loops level."""
    module = clone_op(program.module, {})
    target = options.target or "host"
    pipeline.run(
        pipeline.CPU_SCHEDULE,
        module,
        target,
        options.skipped,
        options.precision,
        program.weights,
        options.watch,
    )
    debug(Debug.SCHEDULES, lambda: to_text(module))
    # The main function comes first. Any other entry function is the one that prepares the weights.
    main, *others = map(kernels.Interface.of, entry_functions(module))
    prepare = others[0] if others else None
    footprint = footprint_of(entry_functions(module)[0])
    pipeline.run(pipeline.CPU_LOOPS, module, target, options.skipped, watch=options.watch)
    return Lowered(module, main, prepare, footprint)


def compile_program(program: Program, options: Options) -> CompiledProgram:
    """Lower a program, generate its code, and prepare its weights."""
    lowered = lower(program, options)
    code, messages = generate(lowered.module, options.threads)
    dismantle(lowered.module)
    weights = prepared_weights(program, lowered, code, messages, options.threads)
    plan = Plan(
        function=_native_function(lowered.main, messages),
        footprint=lowered.footprint,
        sizes=sizes_of(program, lowered.main),
        weight_bytes=[weight.nbytes for weight in weights],
        object_bytes=[len(object_file) for object_file in code],
    )
    return CompiledProgram(plan, code, weights)


def generate(module: ModuleOp, threads: int, only: Collection[str] = ()) -> tuple[list[bytes], list[str]]:
    """Return a module's object files for this machine, and the messages of its run-time checks.

    `only` names the entry functions to generate, if not all are wanted.
    """
    host = find_target("host")
    messages: list[str] = []
    start = time.perf_counter()
    begin_step("machine code")
    code = to_objects(emit_parts(module, host, messages, PART_OPS, only), host, threads)
    debug(Debug.TIMES, lambda: f"{'machine code':20} {time.perf_counter() - start:8.3f} s")
    debug(Debug.ASSEMBLY, lambda: to_assembly(emit(module, host).source, host))
    return code, messages


def prepared_weights(
    program: Program, lowered: Lowered, code: list[bytes], messages: list[str], threads: int
) -> list[Array]:
    """Return the weights as the main function takes them, in its order and its layouts.

    `code` and `messages` come from `generate`, and must include the function that prepares the weights.
    """
    begin_step("weights")
    weights = dict(program.weights)

    def taken_by(interface: kernels.Interface) -> list[Array]:
        return [
            np.require(weights[key], requirements=["C_CONTIGUOUS", "ALIGNED"]) for key in interface.weights
        ]

    # The shapes of weights are static, so their sizes need no values for symbols.
    if prepare := lowered.prepare:
        results = suballocate([evaluate(type.nbytes, {}) for type in prepare.results.values()])
        _native_function(prepare, messages).call_once(code, taken_by(prepare), results, threads)
        weights |= zip(prepare.results, results, strict=True)
    return taken_by(lowered.main)


def _native_function(interface: kernels.Interface, messages: list[str]) -> Function:
    return Function(symbol_name(interface.name), interface.measured, messages)
