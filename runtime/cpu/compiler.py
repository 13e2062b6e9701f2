"""Compiles a program for the CPU, into object code and prepared weights."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.rewriter import Rewriter

from ngraph.backends.llvm.context import link
from ngraph.backends.llvm.functions import symbol_name
from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.functions import entry_functions
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.text.io import to_text
from ngraph.dialects.walking import ops_of
from ngraph.runtime.cpu.code_cache import Code, Recipe, Stage, cached_code
from ngraph.runtime.cpu.machine_code import generate, lower_and_generate
from ngraph.runtime.cpu.runner import CompiledProgram, Function, Plan
from ngraph.runtime.devices import Cached, Options
from ngraph.runtime.entry_info import footprint_of, sizes_of
from ngraph.runtime.footprint import Footprint
from ngraph.runtime.memory import suballocate
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array, kind_of
from ngraph.support.progress import begin_step
from ngraph.support.settings import Debug, debug, reuses_programs, shows_passes
from ngraph.support.third_party.xdsl_ops import clone_op, dismantle
from ngraph.transforms import pipeline
from ngraph.transforms.kernels.cpu.merge_similar import MergeSimilarKernels


@dataclass(frozen=True)
class Lowered:
    """A scheduled program, with what was read off it while it still had tensors."""

    module: ModuleOp
    main: kernels.Interface
    prepare: list[kernels.Interface]
    """The interface of each function that prepares weights. There are none if all are used as they are."""
    footprint: Footprint


def _run(passes: pipeline.Passes, module: ModuleOp, program: Program, options: Options) -> None:
    target = options.target or "host"
    pipeline.run(passes, module, target, options.skipped, options.precision, program.weights, options.watch)


def _simplified(program: Program, options: Options) -> ModuleOp:
    """Return a copy of a program's IR, after the passes of the axes level."""
    module = clone_op(program.module, {})
    _run(pipeline.SIMPLIFY, module, program, options)
    return module


def _scheduled(module: ModuleOp, program: Program, options: Options) -> Lowered:
    _run(pipeline.CPU_SCHEDULE[len(pipeline.SIMPLIFY) :], module, program, options)
    debug(Debug.SCHEDULES, lambda: to_text(module))
    # The main function comes first. Any other entry functions prepare the weights.
    main, *prepare = map(kernels.Interface.of, entry_functions(module))
    footprint = footprint_of(entry_functions(module)[0])
    _run([MergeSimilarKernels], module, program, options)
    return Lowered(module, main, prepare, footprint)


def lower(program: Program, options: Options) -> Lowered:
    """Run the CPU's passes on a copy of a program, from the axes level to the loops level."""
    lowered = _scheduled(_simplified(program, options), program, options)
    _run(pipeline.CPU_LOOPS, lowered.module, program, options)
    return lowered


def compile_program(program: Program, options: Options) -> CompiledProgram:
    """Lower a program, generate its code unless the cache has it, and prepare its weights."""
    module = _simplified(program, options)
    # A profile describes the constants as the model has them.
    weights = {} if options.watch else _extract_constants(module, program.weights)

    cached: Cached = "code"

    def generate_code() -> Code:
        nonlocal cached
        cached = "nothing"
        lowered = _scheduled(module, program, options)
        if options.watch or shows_passes():
            _run(pipeline.CPU_LOOPS, module, program, options)
            code, messages = generate(module, options.threads)
        else:
            code, messages = lower_and_generate(module, options.target or "host", options.threads)
        plan = Plan(
            function=_native_function(lowered.main, messages),
            footprint=lowered.footprint,
            sizes=sizes_of(program, lowered.main),
            weight_bytes=[evaluate(type.nbytes, {}) for type in lowered.main.weights.values()],
            object_bytes=[len(object_file) for object_file in code],
        )
        return Recipe(plan, stages_of(lowered, messages), list(lowered.main.weights)), code

    if reuses_programs() and not options.watch:
        recipe, code = cached_code(module, len(program.state), options, generate_code)
    else:
        recipe, code = generate_code()
    if not options.watch:
        dismantle(module)
    weights |= program.take_weights()
    prepare_weights(weights, recipe.stages, recipe.weights, code, options.threads)
    return CompiledProgram(recipe.plan, code, [weights[key] for key in recipe.weights], cached)


def _extract_constants(module: ModuleOp, taken_keys: Collection[str]) -> dict[str, Array]:
    """Turn each inline list of floats, such as a short bias, into a weight, and return those weights.

    The code is as fast, and no longer depends on their values.
    """
    weights: dict[str, Array] = {}
    for op in ops_of(axes.ConstantOp, module):
        if not op.is_splat and kind_of(op.type.dtype) == "f":
            key = fresh_name(f"ng.constant.{len(weights)}.", taken_keys)
            weights[key] = np.array(op.evaluate([], {}))
            weight = axes.WeightOp.make([], op.type, key=StringAttr(key))
            weight.location = op.location
            Rewriter.replace_op(op, weight)
    return weights


def stages_of(lowered: Lowered, messages: list[str]) -> list[Stage]:
    """Describe the functions that prepare a program's weights. `messages` come from `generate`."""
    stages = []
    for interface in lowered.prepare:
        # The shapes of weights are static, so their sizes need no values for symbols.
        sizes = {key: evaluate(type.nbytes, {}) for key, type in interface.results.items()}
        stages.append(Stage(_native_function(interface, messages), list(interface.weights), sizes))
    return stages


def prepare_weights(
    weights: dict[str, Array],
    stages: Sequence[Stage],
    wanted: Collection[str],
    code: list[bytes],
    threads: int,
) -> None:
    """Replace a model's weights with the `wanted` ones, which the main function takes, in its layouts.

    Each weight is dropped after its last use, so its memory is freed if nothing else refers to it.
    """
    begin_step("weights")
    last_stage = {key: stage for stage in stages for key in stage.weights if key not in wanted}
    for key in weights:
        weights[key] = np.require(weights[key], requirements=["C_CONTIGUOUS", "ALIGNED"])
    if not stages:
        return
    library = link(code, [stage.function.symbol for stage in stages])
    for stage in stages:
        results = suballocate(list(stage.results.values()))
        stage.function.call_once(library, [weights[key] for key in stage.weights], results, threads)
        weights |= zip(stage.results, results, strict=True)
        for key in stage.weights:
            if last_stage.get(key) is stage:
                del weights[key]


def _native_function(interface: kernels.Interface, messages: list[str]) -> Function:
    return Function(symbol_name(interface.name), interface.measured, messages)
