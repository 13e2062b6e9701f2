"""Replaces math functions with polynomial approximations, which run in vector lanes.

    %y = math.exp %x : vector<8xf32>

becomes

    %y = func.call @exp_8xf32(%x) : (vector<8xf32>) -> vector<8xf32>

Each approximation is written once for each type, as a private function that the back end inlines. What has
none, such as `pow` of f64, is left for the back end, which calls libm. The pass takes and leaves the loops
level.
"""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects import func, math
from xdsl.dialects.builtin import ModuleOp, f32, f64
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import Rewriter

from ngraph.dialects import loops
from ngraph.dialects.functions import functions
from ngraph.dialects.loops import element_of, width_of
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import F32, F64
from ngraph.transforms.loops.builder import LoopBuilder
from ngraph.transforms.loops.cpu import fitted_functions as fitted
from ngraph.transforms.loops.cpu import series_functions as series
from ngraph.transforms.loops.expr import Expr
from ngraph.transforms.rewriting import LOOPS, Pass

Approximation = Callable[..., Expr]

_APPROXIMATIONS: dict[type[Operation], dict[Attribute, Approximation]] = {
    math.ExpOp: {f32: fitted.exp, f64: series.exp},
    math.LogOp: {f32: fitted.log, f64: series.log},
    math.TanhOp: {f32: fitted.tanh, f64: series.tanh},
    math.ErfOp: {f32: fitted.erf},
    math.SinOp: {f32: series.sin, f64: series.sin},
    math.CosOp: {f32: series.cos, f64: series.cos},
    math.AtanOp: {f32: series.atan, f64: series.atan},
    math.PowFOp: {f32: series.power},
    loops.RemainderOp: {f32: series.remainder},
}


def _define(name: str, op: Operation, approximation: Approximation) -> func.FuncOp:
    """Return a private function that does by an approximation what an op does."""
    function = func.FuncOp(name, (op.operand_types, op.result_types), visibility="private")
    build = LoopBuilder(function.body.block)
    dtype = F32 if element_of(op.result_types[0]) == f32 else F64
    result = approximation(*(Expr(build, argument, dtype) for argument in function.args))
    build.insert(func.ReturnOp(result.value))
    return function


def expand_math(module: ModuleOp) -> None:
    """Replace each math op that has an approximation with a call, and define the callee at its first use."""
    defined = {function.sym_name.data for function in functions(module)}
    ops = [op for function in functions(module) for op in nested_ops(function) if type(op) in _APPROXIMATIONS]
    for op in ops:
        (result_type,) = op.result_types
        element = element_of(result_type)
        approximation = _APPROXIMATIONS[type(op)].get(element)
        name = f"{op.name.partition('.')[2]}_{width_of(result_type)}x{element}"
        # An approximation may itself fall back on its op, for arguments that it cannot reduce.
        if approximation is None or _function_name(op) == name:
            continue
        if name not in defined:
            defined.add(name)
            module.body.block.add_op(_define(name, op, approximation))
        Rewriter.replace_op(op, func.CallOp(name, op.operands, [result_type]))


def _function_name(op: Operation) -> str:
    parent = op.parent_op()
    assert parent is not None
    return parent.sym_name.data if isinstance(parent, func.FuncOp) else _function_name(parent)


@dataclass(frozen=True)
class ExpandMath(Pass):
    """The `expand-math` pass."""

    name = "expand-math"
    level = LOOPS

    def run(self, module: ModuleOp) -> None:
        expand_math(module)
