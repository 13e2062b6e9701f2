"""Lowers each kernel to the loops that its schedule describes, and each entry function to a host program.

    kernels.kernel [N:16] vector 8 {
      %0 = kernels.read %x[N] : f32
      kernels.write %0 to %y[N]
    }

becomes, in outline,

    scf.for %i = 0 to 2 {
      %0 = vector.load %x[8 * %i] : vector<8xf32>
      vector.store %0, %y[8 * %i]
    }

The pass expects the layout level, with its kernels outlined and its arena planned, and leaves only the loops
level. An entry function then takes its symbols, inputs, results and weights, in that order. A kernel's
function takes its symbols and then its buffers.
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
from ngraph.support.targets import Target, find_target
from ngraph.transforms.conversion.kernels_to_loops.host import NOT_READY, FunctionLowering
from ngraph.transforms.kernels.gpu.staging import unaligned_buffers
from ngraph.transforms.loops.builder import LoopBuilder
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder
from ngraph.transforms.loops.values import INDEX, flat_memory
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


@dataclass
class LowerFunction(RewritePattern):
    """The pattern that replaces a layout-level function with a loops-level one."""

    symbols: dict[str, list[str]]
    """The symbols that each function takes, by the function's name."""
    target: Target

    @staticmethod
    def of(module: ModuleOp, target: str) -> "LowerFunction":
        symbols = {function.sym_name.data: kernels.symbols_in(function) for function in functions(module)}
        return LowerFunction(symbols, find_target(target))

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        rewriter.replace(op, self.lower(op))

    def lower(self, op: func.FuncOp) -> func.FuncOp:
        """Return a function's loops-level form, and leave the function as it is."""
        if op.function_type.outputs:
            raise error_at(op, NOT_READY)
        symbols = self.symbols[op.sym_name.data]
        # The interface lists what the function needs beyond its arguments: its weights, its arena's size, and
        # the data-dependent dimensions that it measures.
        interface = kernels.Interface.of(op)
        lowered = _empty_function(op, symbols, interface)
        # Only a GPU's schedule sets `threads`. A host program has launches and no kernels, on any device.
        is_for_gpu = any(isinstance(kernel, kernels.KernelOp) and kernel.threads for kernel in op.body.ops)
        body = lowered.body.block
        build = GridBuilder(body) if is_for_gpu else LoopBuilder(body, self.target.converts_f16)

        parameters = iter(lowered.args)
        for symbol in symbols:
            build.bind(next(parameters), symbol)
        memory: dict[SSAValue, SSAValue] = {arg: next(parameters) for arg in op.args}
        weights = {key: next(parameters) for key in interface.weights}
        # A function with data-dependent dimensions takes one more buffer, in which it reports their lengths.
        measurements = next(parameters, None)

        for old, new in memory.items():
            new.name_hint = old.name_hint
        if isinstance(build, GridBuilder):
            # `map-threads` has marked the buffers that may not be aligned for a vector. A GPU must access
            # those an element at a time.
            build.unaligned = [memory[arg] for arg in unaligned_buffers(op)]
        FunctionLowering(op, build, memory, weights, self.symbols, measurements).lower(interface.arena_bytes)
        # The lowering's recursive closures are cycles, which would keep all these ops alive after their use.
        memory.clear()
        vars(build).clear()
        return lowered


def _empty_function(op: func.FuncOp, symbols: list[str], interface: kernels.Interface) -> func.FuncOp:
    """Return a function with the loops-level signature of `op`, and no ops yet."""
    dtypes = [kernels.dtype_of(arg) for arg in op.args]
    dtypes += [type.dtype for type in interface.weights.values()]
    if interface.measured:
        dtypes.append(I64)
    inputs = [INDEX] * len(symbols) + [flat_memory(dtype) for dtype in dtypes]
    return func.FuncOp(op.sym_name.data, (inputs, []), visibility=op.sym_visibility)


@dataclass(frozen=True)
class KernelsToLoops(Pass):
    """The `kernels-to-loops` pass."""

    name = "kernels-to-loops"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [LowerFunction.of(module, self.target)], repeat=False)
