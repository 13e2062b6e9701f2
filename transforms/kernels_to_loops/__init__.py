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

from ngraph.dialects import kernels, loops
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions
from ngraph.support.dtypes import U8
from ngraph.support.lengths import variable
from ngraph.transforms.kernels_to_loops.nests import lower_nest
from ngraph.transforms.kernels_to_loops.tiles import lower_tiles
from ngraph.transforms.loop_tools.builder import LoopBuilder
from ngraph.transforms.loop_tools.values import INDEX, dense, flat_memory
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

_NOT_READY = "is not ready for loops; run outline-kernels and plan-arena first"


@dataclass
class LowerFunction(RewritePattern):
    symbols: dict[str, list[str]]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        if op.function_type.outputs:
            raise error_at(op, _NOT_READY)
        name, symbols = op.sym_name.data, self.symbols[op.sym_name.data]
        weights = kernels.Interface.of(op).weights
        dtypes = [*map(kernels.dtype_of, op.args), *(type.dtype for type in weights.values())]
        lowered = func.FuncOp(
            name, ([*[INDEX] * len(symbols), *map(flat_memory, dtypes)], []), visibility=op.sym_visibility
        )
        build, parameters = LoopBuilder(lowered.body.block), iter(lowered.args)
        for symbol in symbols:
            build.bind(next(parameters), symbol)
        memory: dict[SSAValue, SSAValue] = {arg: next(parameters) for arg in op.args}
        for old, new in memory.items():
            new.name_hint = old.name_hint
        self._lower_body(op, build, memory, dict(zip(weights, parameters, strict=True)))
        rewriter.replace(op, lowered)

    def _lower_body(
        self,
        function: func.FuncOp,
        build: LoopBuilder,
        memory: dict[SSAValue, SSAValue],
        weights: dict[str, SSAValue],
    ) -> None:
        arena, arena_bytes = None, kernels.Interface.of(function).arena_bytes
        for op in function.body.ops:
            match op:
                case kernels.KernelOp() if not op.results:
                    (lower_tiles if op.tile else lower_nest)(op, build, memory)
                case kernels.RequireOp():
                    holds = build.within(op.bounds.data)
                    build.insert(
                        loops.CheckOp.create(operands=[holds], properties={"complaint": op.complaint})
                    )
                case kernels.WeightOp():
                    memory[op.result] = weights[op.key.data]
                case kernels.ConstantOp():
                    dtype = kernels.dtype_of(op.result)
                    memory[op.result] = build.make(
                        loops.DataOp, [], flat_memory(dtype), value=dense(op.value.data.array(dtype))
                    )
                case kernels.AllocOp() if op.offset and arena_bytes is not None:
                    # Asked for only now, after the lengths have passed their checks.
                    arena = arena or build.make(loops.ArenaOp, [build.index(arena_bytes)], flat_memory(U8))
                    memory[op.result] = build.view(
                        arena, op.offset.data, flat_memory(kernels.dtype_of(op.result))
                    )
                case kernels.LaunchOp():
                    lengths = [
                        build.index(variable(symbol)) for symbol in self.symbols[op.callee.string_value()]
                    ]
                    build.insert(
                        call := func.CallOp(op.callee, [*lengths, *(memory[x] for x in op.tensors)], [])
                    )
                    call.location = op.location
                case func.ReturnOp():
                    build.insert(func.ReturnOp())
                case _:
                    raise error_at(op, _NOT_READY)


@dataclass(frozen=True)
class KernelsToLoops(Pass):
    name = "kernels-to-loops"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        symbols = {function.sym_name.data: kernels.symbols_in(function) for function in functions(module)}
        rewrite(module, [LowerFunction(symbols)], repeat=False)
