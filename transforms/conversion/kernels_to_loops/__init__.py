"""Makes the loops that each kernel's schedule describes, and the host program that calls them.

Expects the layout level, outlined and with its arena planned. Leaves only the loops level. An entry
function then takes its symbols, inputs, results and weights, in that order; a kernel's function takes
its symbols and then its buffers.
"""

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions
from ngraph.support.dtypes import I64
from ngraph.transforms.conversion.kernels_to_loops.host import NOT_READY, Host
from ngraph.transforms.kernels.gpu.staging import unaligned_buffers
from ngraph.transforms.loops.builder import LoopBuilder
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder
from ngraph.transforms.loops.values import INDEX, flat_memory
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


@dataclass
class LowerFunction(RewritePattern):
    symbols: dict[str, list[str]]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        if op.function_type.outputs:
            raise error_at(op, NOT_READY)
        name, symbols = op.sym_name.data, self.symbols[op.sym_name.data]
        interface = kernels.Interface.of(op)
        weights = interface.weights
        dtypes = [*map(kernels.dtype_of, op.args), *(type.dtype for type in weights.values())]
        dtypes += [I64] if interface.measured else []
        lowered = func.FuncOp(
            name, ([*[INDEX] * len(symbols), *map(flat_memory, dtypes)], []), visibility=op.sym_visibility
        )
        is_for_gpu = any(isinstance(kernel, kernels.KernelOp) and kernel.team for kernel in op.body.ops)
        build = (GridBuilder if is_for_gpu else LoopBuilder)(lowered.body.block)
        parameters = iter(lowered.args)
        for symbol in symbols:
            build.bind(next(parameters), symbol)
        memory: dict[SSAValue, SSAValue] = {arg: next(parameters) for arg in op.args}
        for old, new in memory.items():
            new.name_hint = old.name_hint
        if isinstance(build, GridBuilder):
            build.unaligned = [memory[arg] for arg in unaligned_buffers(op)]
        named = dict(zip(weights, parameters, strict=False))
        Host(build, memory, named, self.symbols, next(parameters, None)).lower_function(
            op, interface.arena_bytes
        )
        rewriter.replace(op, lowered)


@dataclass(frozen=True)
class KernelsToLoops(Pass):
    name = "kernels-to-loops"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        symbols = {function.sym_name.data: kernels.symbols_in(function) for function in functions(module)}
        rewrite(module, [LowerFunction(symbols)], repeat=False)
