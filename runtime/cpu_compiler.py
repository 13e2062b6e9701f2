"""A program to object code and prepared weights."""

import time

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.llvm.emitter import emit, emit_parts, symbol_name
from ngraph.backends.llvm.machine import to_assembly, to_objects
from ngraph.dialects import kernels
from ngraph.dialects.functions import PREPARE, entries
from ngraph.dialects.text import to_text
from ngraph.runtime.cpu import Compiled, Function, Plan
from ngraph.runtime.describing import footprint_of, sizes_of
from ngraph.runtime.devices import Options
from ngraph.runtime.memory import carve
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array
from ngraph.support.lengths import evaluate
from ngraph.support.progress import begin_step
from ngraph.support.settings import Debug, debug
from ngraph.support.targets import find_target
from ngraph.transforms import pipeline

PART_OPS = 1000
"""In each object. They are compiled side by side."""


def compile_program(program: Program, options: Options) -> Compiled:
    module, target = program.module.clone(), options.target or "host"
    pipeline.run(pipeline.CPU_SCHEDULE, module, target, options.skipped, weights=program.weights)
    debug(Debug.SCHEDULES, lambda: to_text(module))
    main, *prepare = map(kernels.Interface.of, entries(module))
    footprint = footprint_of(entries(module)[0])
    pipeline.run(pipeline.CPU_LOOPS, module, target, options.skipped)
    code, complaints = _generate(module, options.threads)
    weights = dict(program.weights)

    def bound(interface: kernels.Interface) -> tuple[Function, list[Array]]:
        arrays = [np.require(weights[key], requirements=["C", "A"]) for key in interface.weights]
        return Function(symbol_name(interface.name), interface.measured, complaints), arrays

    begin_step("weights")
    for interface in prepare:
        assert interface.name == PREPARE
        prepared = carve([evaluate(type.nbytes, {}) for type in interface.results.values()])
        function, given = bound(interface)
        function.call_once(code, given, prepared, options.threads)
        weights |= zip(interface.results, prepared, strict=True)
    function, given = bound(main)
    return Compiled(
        Plan(function, footprint, sizes_of(program, main), [x.nbytes for x in given], [*map(len, code)]),
        code,
        given,
    )


def _generate(module: ModuleOp, threads: int) -> tuple[list[bytes], list[str]]:
    host, start, complaints = find_target("host"), time.perf_counter(), list[str]()
    begin_step("machine code")
    code = to_objects(emit_parts(module, host, complaints, PART_OPS), host, threads)
    debug(Debug.TIMES, lambda: f"{'machine code':20} {time.perf_counter() - start:8.3f} s")
    debug(Debug.ASSEMBLY, lambda: to_assembly(emit(module, host).source, host))
    return code, complaints
