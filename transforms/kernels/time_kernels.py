"""Notes the time after each step of the main function, for a profile. Layout level in and out, once planned.

    kernels.launch @relu(%x, %y)      becomes      kernels.launch @relu(%x, %y)
                                                   %step = kernels.constant 7
                                                   kernels.launch @ng.mark(%step, %step, %count, %log)

The mark is a kernel like any other, so every device runs it, and a GPU does so inside its graphs. It appends
the step's number, a value and the clock to a log. That and its count are two more arguments, after the
variables. A measure is marked just before it, with the length that it is about to read as the value.
"""

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr, LiteralAttr
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import ARENA, entries
from ngraph.dialects.symbolic.lengths import variable
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import I64
from ngraph.support.targets import find_target
from ngraph.transforms.kernels.builder import Body
from ngraph.transforms.rewriting import LAYOUT, Pass

MARK = "ng.mark"
START, READY = -2, -1
"""A call opens with these two marks. The time between them is what a mark costs."""
LOG_ENTRIES, ENTRY_FIELDS = 2**21, 3
LOG_IS_FULL = f"a call that launches over {LOG_ENTRIES:,} kernels cannot be profiled; give it fewer steps"


def steps_of(function: func.FuncOp) -> list[Operation]:
    """The ops that are marked, by their numbers."""
    marked = kernels.LaunchOp | kernels.MeasureOp | kernels.PostOp | kernels.CollectOp
    return [op for op in nested_ops(function) if isinstance(op, marked)]


def _marking_function(is_for_gpu: bool) -> func.FuncOp:
    function = func.FuncOp(MARK, ([kernels.BufferType(I64)] * 4, []), visibility="private")
    step, value, count, log = function.args
    kernel = kernels.KernelOp.of({}, [])
    kernel.team = LengthAttr(1) if is_for_gpu else None
    body = Body(kernel.body.block)
    now, entries = (
        body.add(kernels.ClockOp.create(result_types=[kernels.SCALAR_TYPES[I64]])),
        body.read(count, [0]),
    )

    def append(inner: Body) -> SSAValue:
        for position, field in enumerate((inner.read(step, [0]), inner.read(value, [0]), now)):
            inner.write(field, log, [ENTRY_FIELDS * variable("entry") + position])
        return inner.apply("add", [entries, inner.index(1, I64)], I64)

    body.write(body.lookup([entries], {"entry": LOG_ENTRIES}, [LOG_IS_FULL], append), count, [0])
    function.body.block.add_ops([kernel, func.ReturnOp()])
    return function


def _add_log(function: func.FuncOp) -> list[SSAValue]:
    block, marks = function.body.block, list(function.arg_attrs or [DictionaryAttr({})] * len(function.args))
    first = len(block.args) - len(kernels.Interface.of(function).results)
    types = [
        kernels.TensorType.of(lengths, I64) for lengths in ({}, {"entry": LOG_ENTRIES, "field": ENTRY_FIELDS})
    ]
    added: list[SSAValue] = [block.insert_arg(type, first + i) for i, type in enumerate(types)]
    added[0].name_hint, added[1].name_hint = "count", "log"
    function.arg_attrs = ArrayAttr([*marks[:first], *[DictionaryAttr({})] * len(added), *marks[first:]])
    function.update_function_type()
    return added


@dataclass(frozen=True)
class TimeKernels(Pass):
    name = "time-kernels"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        for function in entries(module)[:1]:
            if ARENA not in function.attributes:
                raise error_at(function, "is not ready to be timed; run plan-arena first")
            steps, log, top = steps_of(function), _add_log(function), function.body.block.first_op
            assert top is not None
            for number in (START, READY):
                _mark(number, [], log, InsertPoint.before(top))
            for number, op in enumerate(steps):
                if isinstance(op, kernels.MeasureOp):
                    _mark(number, [op.x], log, InsertPoint.before(op))
                else:
                    _mark(number, [], log, InsertPoint.after(op))
            module.body.block.add_op(_marking_function(bool(find_target(self.target).multiprocessors)))


def _mark(number: int, value: list[SSAValue], log: list[SSAValue], where: InsertPoint) -> None:
    step = kernels.ConstantOp.create(
        result_types=[kernels.TensorType.of({}, I64)], properties={"value": LiteralAttr.of(number, I64)}
    )
    operands = [step.result, *(value or step.results), *log]
    Rewriter.insert_op(
        [step, kernels.LaunchOp.create(operands=operands, properties={"callee": SymbolRefAttr(MARK)})], where
    )
