"""Generates a program's object files in parts, which other threads compile while this one emits the next."""

import time
from collections.abc import Collection, Iterable, Iterator

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.llvm.emitter import emit, emit_functions, functions_to_emit, is_inlined
from ngraph.backends.llvm.machine import to_assembly, to_objects
from ngraph.dialects.functions import functions, is_entry
from ngraph.dialects.walking import nested_ops
from ngraph.support.progress import begin_step
from ngraph.support.settings import Debug, debug
from ngraph.support.targets import find_target
from ngraph.support.third_party.xdsl_ops import dismantle
from ngraph.transforms.conversion.kernels_to_loops import LowerFunction
from ngraph.transforms.loops.cpu.expand_math import expand_math

PART_OPS = 500
"""The rough number of ops in each object file."""

_Part = tuple[list[func.FuncOp], bool]
"""Some functions, and whether LLVM is to optimise them."""


def generate(module: ModuleOp, threads: int, only: Collection[str] = ()) -> tuple[list[bytes], list[str]]:
    """Return a loops-level module's object files for this machine, and the messages of its run-time checks.

    `only` names the entry functions to generate, if not all are wanted.
    """
    host = find_target("host")
    wanted = functions_to_emit(module, only)
    inlined = [function for function in wanted if is_inlined(function)]
    parts = _in_parts(function for function in wanted if function not in inlined)
    generated = _compile(
        ((part + inlined * is_optimized, is_optimized) for part, is_optimized in parts), threads
    )
    debug(Debug.ASSEMBLY, lambda: to_assembly(emit(module, host).source, host))
    return generated


def lower_and_generate(module: ModuleOp, target: str, threads: int) -> tuple[list[bytes], list[str]]:
    """Do what `kernels-to-loops`, `expand-math` and `generate` would, but a part at a time.

    LLVM then starts sooner, and only one part's loops are in memory at once.
    """
    lowering = LowerFunction.of(module, target)

    def lowered_parts() -> Iterator[_Part]:
        # The kernels go first, since they keep LLVM busy for longest.
        for part, is_optimized in _in_parts(map(lowering.lower, sorted(functions(module), key=is_entry))):
            piece = ModuleOp([*part])
            expand_math(piece)
            yield functions(piece), is_optimized
            dismantle(piece)

    return _compile(lowered_parts(), threads)


def _in_parts(functions: Iterable[func.FuncOp]) -> Iterator[_Part]:
    part: list[func.FuncOp] = []
    size = 0
    for function in functions:
        ops = len(nested_ops(function)) + len(function.args)
        # A long entry function only makes calls, and allocating its registers would take quadratic time.
        if is_entry(function) and ops > PART_OPS // 2:
            yield [function], False
            continue
        part.append(function)
        size += ops
        if size >= PART_OPS:
            yield part, True
            part = []
            size = 0
    if part:
        yield part, True


def _compile(parts: Iterable[_Part], threads: int) -> tuple[list[bytes], list[str]]:
    host = find_target("host")
    messages: list[str] = []
    start = time.perf_counter()
    begin_step("machine code")
    sources = (emit_functions(part, host, messages, True, is_optimized) for part, is_optimized in parts)
    code = to_objects(sources, host, threads)
    debug(Debug.TIMES, lambda: f"{'machine code':20} {time.perf_counter() - start:8.3f} s")
    return code, messages
