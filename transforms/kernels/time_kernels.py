"""Instruments the main function for a profile, so that it logs a timestamp after each step.

    kernels.launch @relu(%x, %y)      becomes      kernels.launch @relu(%x, %y)
                                                   %step = kernels.constant 7
                                                   kernels.launch @ng.mark(%step, %step, %count, %log)

`@ng.mark` is a kernel like any other, so every device can run it, and a GPU does so inside its CUDA graphs.
It appends the step's number, a value and the clock to a log. The log and its count of entries are two new
arguments, after the variables. Only a `kernels.measure` has a value to log, which is the length that it is
about to read, and its mark comes just before it.

The input and the output are at the layout level, after `plan-arena`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr, LiteralAttr
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import ARENA, entry_functions
from ngraph.dialects.symbolic.lengths import variable
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import I64
from ngraph.support.targets import find_target
from ngraph.transforms.kernels.builder import BodyBuilder
from ngraph.transforms.rewriting import LAYOUT, Pass

MARK_FUNCTION = "ng.mark"
START_MARK = -2
"""The step number of a call's first mark."""
READY_MARK = -1
"""The step number of a call's second mark. The time between the two is the overhead of a mark."""
LOG_ENTRIES = 2**21
ENTRY_FIELDS = 3
"""The integers in an entry of the log: the step's number, a value and the clock."""
LOG_IS_FULL = f"a call that launches over {LOG_ENTRIES:,} kernels cannot be profiled; give it fewer steps"


class _Log(NamedTuple):
    """The two arguments that the main function gains."""

    entry_count: SSAValue
    table: SSAValue


def timed_ops(function: func.FuncOp) -> list[Operation]:
    """Return the ops that are timed. An op's position in the list is its step number."""
    # A post starts a collective between ranks, and a collect waits for it to end.
    timed = kernels.LaunchOp | kernels.MeasureOp | kernels.PostOp | kernels.CollectOp
    return [op for op in nested_ops(function) if isinstance(op, timed)]


def _build_mark_function(is_for_gpu: bool) -> func.FuncOp:
    """Return the function `@ng.mark(step, value, count, log)`, which appends one entry to the log."""
    function = func.FuncOp(MARK_FUNCTION, ([kernels.BufferType(I64)] * 4, []), visibility="private")
    step, value, count, log = function.args
    kernel = kernels.KernelOp.of({}, [])
    kernel.threads = LengthAttr(1) if is_for_gpu else None
    body = BodyBuilder(kernel.body.block)
    now = body.add(kernels.ClockOp.create(result_types=[kernels.SCALAR_TYPES[I64]]))
    old_count = body.read(count, [0])

    def append_entry(inner: BodyBuilder) -> SSAValue:
        fields = [inner.read(step, [0]), inner.read(value, [0]), now]
        for position, field in enumerate(fields):
            inner.write(field, log, [ENTRY_FIELDS * variable("entry") + position])
        return inner.apply("add", [old_count, inner.index(1, I64)], I64)

    # The lookup binds `entry` to the count, and fails the call if that is beyond the end of the log.
    new_count = body.lookup([old_count], {"entry": LOG_ENTRIES}, [LOG_IS_FULL], append_entry)
    body.write(new_count, count, [0])
    function.body.block.add_ops([kernel, func.ReturnOp()])
    return function


def _add_log_arguments(function: func.FuncOp) -> _Log:
    """Insert the log's two arguments just before those for the function's results."""
    block = function.body.block
    attributes = list(function.arg_attrs or [DictionaryAttr({})] * len(block.args))
    position = len(block.args) - len(kernels.Interface.of(function).results)

    count = block.insert_arg(kernels.TensorType.of({}, I64), position)
    count.name_hint = "count"
    table_type = kernels.TensorType.of({"entry": LOG_ENTRIES, "field": ENTRY_FIELDS}, I64)
    table = block.insert_arg(table_type, position + 1)
    table.name_hint = "log"

    attributes[position:position] = [DictionaryAttr({}), DictionaryAttr({})]
    function.arg_attrs = ArrayAttr(attributes)
    function.update_function_type()
    return _Log(count, table)


def _insert_mark(number: int, log: _Log, where: InsertPoint, value: SSAValue | None = None) -> None:
    """Insert a launch of `@ng.mark`. Without a value to log, the step's number fills that field too."""
    step = kernels.ConstantOp.create(
        result_types=[kernels.TensorType.of({}, I64)], properties={"value": LiteralAttr.of(number, I64)}
    )
    launch = kernels.LaunchOp.create(
        operands=[step.result, value or step.result, log.entry_count, log.table],
        properties={"callee": SymbolRefAttr(MARK_FUNCTION)},
    )
    Rewriter.insert_op([step, launch], where)


@dataclass(frozen=True)
class TimeKernels(Pass):
    """The `time-kernels` pass."""

    name = "time-kernels"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        if not entry_functions(module):
            return
        # `@ng.prepare`, which runs only once and is not timed, is added after the main function.
        main = entry_functions(module)[0]
        if ARENA not in main.attributes:
            raise error_at(main, "is not ready to be timed; run plan-arena first")
        steps = timed_ops(main)
        log = _add_log_arguments(main)

        first_op = main.body.block.first_op
        assert first_op is not None
        _insert_mark(START_MARK, log, InsertPoint.before(first_op))
        _insert_mark(READY_MARK, log, InsertPoint.before(first_op))
        for number, op in enumerate(steps):
            if isinstance(op, kernels.MeasureOp):
                _insert_mark(number, log, InsertPoint.before(op), value=op.x)
            else:
                _insert_mark(number, log, InsertPoint.after(op))

        is_for_gpu = find_target(self.target).multiprocessors > 0
        module.body.block.add_op(_build_mark_function(is_for_gpu))
