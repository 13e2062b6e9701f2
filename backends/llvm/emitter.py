"""Loops-level IR to LLVM IR: one walk over functions and regions, with a table for the other ops.

An entry function becomes `i32 (ptr context, ptr slots)`. The slots hold its parameters, 8 bytes each,
and it returns the context's status. Any other function takes the context and then its own parameters.
One with a result is a formula, which is inlined.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from llvmlite import ir
from xdsl.dialects import func, memref, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ngraph.backends.llvm.builder import (
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Builder,
    Value,
    element_bytes,
    llvm_type,
)
from ngraph.backends.llvm.context import OUT_OF_MEMORY, SCRATCH_BYTES, Context
from ngraph.backends.llvm.contract import emit_contract
from ngraph.backends.llvm.instructions import INSTRUCTIONS
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects import loops
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions, is_entry
from ngraph.dialects.walking import nested_ops, ops_of
from ngraph.support.lengths import ceildiv
from ngraph.support.targets import CACHE_LINE, Target
from ngraph.transforms.rewriting import LOOPS, check_level

MAX_STACKED_BYTES = 2**13
_TERMINATORS = frozenset([scf.YieldOp, scf.ConditionOp, func.ReturnOp])


@dataclass(frozen=True)
class Emitted:
    source: str
    complaints: list[str]
    """What each positive status means, from 1 upwards."""


def symbol_name(function: str) -> str:
    """Prefixed, so that a function called `exp` is not taken for libm's."""
    return "ngraph." + "".join(
        c if c.isascii() and (c.isalnum() or c in "_.") else f"${ord(c):x}$" for c in function
    )


def emit(module: ModuleOp, target: Target, only: Collection[str] = ()) -> Emitted:
    complaints: list[str] = []
    (source,) = emit_parts(module, target, complaints, math.inf, only)
    return Emitted(source, complaints)


def emit_parts(
    module: ModuleOp, target: Target, complaints: list[str], size: float, only: Collection[str] = ()
) -> Iterator[str]:
    """Sources of about `size` ops each, which can be compiled apart and linked.

    A longer entry function has one to itself and is `optnone`: it only makes calls, and LLVM would take
    quadratic time over its registers. `only` names the entry functions that are wanted, if not all are.
    """
    check_level(module, LOOPS, "the LLVM back end")
    named = {function.sym_name.data: function for function in functions(module)}
    parts: list[list[func.FuncOp]] = [[]]
    calls, count, long = {}, 0, []
    for function in _called_from(only, named) if only else named.values():
        ops = [function, *nested_ops(function)]
        calls[function] = [named[op.callee.string_value()] for op in ops if type(op) is func.CallOp]
        if is_entry(function) and len(ops) + len(function.args) > size:
            long.append(function)
        elif not _is_formula(function) or size == math.inf:
            if count >= size:
                parts, count = [*parts, []], 0
            parts[-1].append(function)
            count += len(ops)
    parts = [*([function] for function in long), *parts]
    for part in parts:
        output = ir.Module()
        output.triple = target.triple
        for function in part:  # Each part has its own copy of a formula.
            part += [
                callee
                for callee in dict.fromkeys(calls[function])
                if _is_formula(callee) and callee not in part
            ]
        needed = dict.fromkeys([*part, *(callee for function in part for callee in calls[function])])
        declared = {function: _declare(output, function, len(parts) > 1) for function in needed}
        for function in part:
            definition = declared[function]
            for attribute in ("noinline", "optnone") if function in long else ():
                definition.attributes.add(attribute)
            _FunctionEmitter(definition, definition.args[0], complaints, is_entry(function)).emit_function(
                function
            )
        yield str(output)


def _called_from(entries: Collection[str], named: Mapping[str, func.FuncOp]) -> list[func.FuncOp]:
    found = dict.fromkeys(entries)
    pending = list(found)
    while pending:
        callees = [op.callee.string_value() for op in ops_of(func.CallOp, named[pending.pop()])]
        pending += {name: None for name in callees if name not in found}
        found |= dict.fromkeys(callees)
    return [function for name, function in named.items() if name in found]


def _is_formula(function: func.FuncOp) -> bool:
    return bool(function.function_type.outputs.data) and not is_entry(function)


def _declare(output: Value, function: func.FuncOp, is_linked: bool) -> Value:
    outputs = function.function_type.outputs.data
    if len(outputs) > (not is_entry(function)):
        raise error_at(function, "at the loops level only a private function has a result, and only one")
    name = symbol_name(function.sym_name.data)
    if is_entry(function):
        return _define(output, name, I32, [POINTER, POINTER], "")
    try:
        result = llvm_type(outputs[0]) if outputs else VOID
        parameters = [POINTER, *map(llvm_type, function.function_type.inputs)]
        defined = _define(
            output, name, result, parameters, "hidden" if is_linked and not outputs else "internal"
        )
        if outputs:
            defined.attributes.add("alwaysinline")
        return defined
    except Unsupported as missing:
        raise missing.at(function, "LLVM") from None


def _define(output: Value, name: str, result: Value, parameters: Sequence[Value], linkage: str) -> Value:
    function = ir.Function(output, ir.FunctionType(result, parameters), name)
    function.linkage = linkage
    function.attributes.add("nounwind")
    return function


class _FunctionEmitter:
    def __init__(self, function: Value, context: Value, complaints: list[str], is_entry: bool) -> None:
        self.build = Builder(function.append_basic_block("entry"))
        self.context, self.complaints, self.is_entry = context, complaints, is_entry
        self.values: dict[SSAValue, Value] = {}
        self.scratch: Value = None
        """A task's, if this is one. Otherwise the context has the calling thread's."""
        self.scratch_used = 0

    def emit_function(self, function: func.FuncOp) -> None:
        _, *parameters = self.build.function.args
        if self.is_entry:
            self._set_status(0)
            self.build.store(I64(0), self._field("due"))
            try:
                parameters = self._unpack(parameters[0], [llvm_type(arg.type) for arg in function.args])
            except Unsupported as missing:
                raise missing.at(function, "LLVM") from None
        if results := self._block(function.body.block, parameters):
            self.build.ret(*results)
        else:
            self._leave()

    def _unpack(self, slots: Value, types: Sequence[Value]) -> list[Value]:
        return [
            self.build.load(self.build.address(slots, I64(i), I64), typ=type) for i, type in enumerate(types)
        ]

    def _block(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Emit a block's ops. Returns what it yields."""
        self.values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            operands = [self.values[x] for x in op.operands]
            if type(op) in _TERMINATORS:
                return operands
            try:
                for result in op.results:
                    llvm_type(
                        result.type
                    )  # Each op can then rely on flat memory and one-dimensional vectors.
                self.values.update(zip(op.results, self._results(op, operands), strict=False))
            except Unsupported as missing:
                raise missing.at(op, "LLVM") from None
        return []

    def _step(self, body: Block, arguments: Sequence[Value]) -> list[Value]:
        if self.is_entry:
            self._call_runtime("poll", VOID, [])
            self._leave_if_failed()
        return self._block(body, arguments)

    def _results(self, op: Operation, operands: list[Value]) -> Sequence[Value]:
        build = self.build
        if type(op) is memref.AllocaOp and not operands:
            size = op.memref.type.element_count() * element_bytes(llvm_type(op.memref.type.element_type))
            if size > MAX_STACKED_BYTES:
                return [self._take_scratch(size)]
        if instruction := INSTRUCTIONS.get(type(op)):
            return [instruction(build, op, *operands)]
        match op:
            case scf.ForOp():
                start, stop, step, *carried = operands
                return build.loop(
                    start, stop, step, carried, lambda i, inner: self._step(op.body.block, [i, *inner])
                )
            case scf.IfOp():
                return self._branch(op, operands[0])
            case scf.WhileOp() if not operands and not op.results:
                self._while(op)
            case loops.ContractOp():
                return emit_contract(build, operands)
            case loops.ArenaOp():
                arena = self._call_runtime("reserve", POINTER, [I64(op.number.value.data), *operands])
                self._fail_if(build.icmp_unsigned("==", arena, POINTER(None)), OUT_OF_MEMORY)
                return [arena]
            case loops.ParallelOp():
                self._parallel(op, operands[0])
            case loops.TransferOp():
                self._call_host("transfer", op.transfer.text(), *operands)
            case loops.PrintOp():
                self._call_host("print", op.printout.text(), *operands)
            case loops.CommitOp():
                build.store(I64(-1), self._field("due"))
            case loops.CheckOp():
                if op.complaint.data not in self.complaints:
                    self.complaints.append(op.complaint.data)
                self._fail_if(build.not_(operands[0]), self.complaints.index(op.complaint.data) + 1)
            case func.CallOp():
                callee = build.module.globals.get(symbol_name(op.callee.string_value()))
                if not callee.linkage:
                    raise Unsupported("a call to a function that is not private")
                result = build.call(callee, [self.context, *operands])
                if op.results:
                    return [result]
                self._leave_if_failed()
            case _:
                raise Unsupported("this op")
        return []

    def _call_host(self, name: str, request: bytes, memory: Value, *sizes: Value) -> None:
        build = self.build
        array = build.stack_slot(ir.ArrayType(I64, len(sizes)))
        for position, size in enumerate(sizes):
            build.store(size, build.address(array, I64(position), I64))
        function = build.load(self._field(name), typ=POINTER)
        self._call_runtime("ask", VOID, [function, self._text(request), memory, array])
        self._leave_if_failed()

    def _text(self, text: bytes) -> Value:
        module, value = (
            self.build.module,
            ir.Constant(ir.ArrayType(I8, len(text) + 1), bytearray(text + b"\0")),
        )
        data = ir.GlobalVariable(module, value.type, module.get_unique_name("text"))
        data.initializer, data.global_constant, data.linkage = value, True, "private"
        return ir.FormattedConstant(POINTER, data.get_reference())

    def _take_scratch(self, size: int) -> Value:
        start = self.scratch_used
        self.scratch_used += ceildiv(size, CACHE_LINE) * CACHE_LINE
        if self.scratch_used > SCRATCH_BYTES:
            raise Unsupported(f"over {SCRATCH_BYTES} bytes of scratch memory in one function")
        return self.build.address(
            self.scratch or self.build.load(self._field("scratch"), typ=POINTER), I64(start), I8
        )

    def _branch(self, op: scf.IfOp, condition: Value) -> Sequence[Value]:
        arrivals = []
        with self.build.if_else(condition) as arms:
            for arm, region in zip(arms, op.regions, strict=True):
                with arm:
                    arrivals.append(
                        (self._block(region.block, []) if region.blocks else [], self.build.block)
                    )
        return self.build.merge(arrivals)

    def _while(self, op: scf.WhileOp) -> None:
        build = self.build
        test, body, after = map(build.append_basic_block, ("test", "body", "after"))
        build.branch(test)
        build.position_at_end(test)
        build.cbranch(self._block(op.before_region.block, [])[0], body, after)
        build.position_at_end(body)
        self._step(op.after_region.block, [])
        build.branch(test)
        build.position_at_end(after)

    def _parallel(self, op: loops.ParallelOp, count: Value) -> None:
        """The body becomes a function of the task's number and of the values that it captures."""
        build = self.build
        outside = {x: self.values[x] for inner in nested_ops(op) for x in inner.operands if x in self.values}
        captured = [x for x, value in outside.items() if not isinstance(value, ir.Constant)]
        layout = ir.LiteralStructType([POINTER, *(outside[x].type for x in captured)])
        captures = build.stack_slot(layout)
        for position, value in enumerate([self.context, *(outside[x] for x in captured)]):
            build.store(value, build.gep(captures, [I32(0), I32(position)], source_etype=layout))

        name = build.module.get_unique_name(f"{build.function.name}.task")
        task = _define(build.module, name, VOID, [POINTER, POINTER, I64], "internal")
        inner = _FunctionEmitter(task, None, self.complaints, is_entry=False)
        inner.context, *loaded = (
            inner.build.load(
                inner.build.gep(task.args[0], [I32(0), I32(position)], source_etype=layout), typ=type
            )
            for position, type in enumerate(layout.elements)
        )
        inner.values = outside | dict(zip(captured, loaded, strict=True))
        inner.scratch = task.args[1]
        inner._block(op.body.block, [task.args[2]])
        inner._leave()
        self._call_runtime(
            "parallel", VOID, [ir.FormattedConstant(POINTER, task.get_reference()), captures, count]
        )
        if type(op.next_op) is not func.ReturnOp:  # The pool drops the tasks of a call that has failed.
            self._leave_if_failed()

    def _field(self, name: str) -> Value:
        return self.build.address(self.context, I64(getattr(Context, name).offset), I8)

    def _call_runtime(self, name: str, result: Value, arguments: Sequence[Value]) -> Value:
        arguments = [self.context, *arguments]
        signature = ir.FunctionType(result, [x.type for x in arguments])
        return self.build.call(self.build.load(self._field(name), typ=signature.as_pointer()), arguments)

    def _status(self) -> Value:
        return self.build.load_atomic(self._field("status"), "monotonic", 4, typ=I32)

    def _set_status(self, status: int) -> None:
        self.build.atomic_rmw("xchg", self._field("status"), I32(status), "monotonic")

    def _fail_if(self, condition: Value, status: int) -> None:
        with self.build.if_then(condition, likely=False):
            self._set_status(status)
            if self.is_entry:
                self._leave()

    def _leave_if_failed(self) -> None:
        with self.build.if_then(self.build.icmp_signed("!=", self._status(), I32(0)), likely=False):
            self._leave()

    def _leave(self) -> None:
        if self.is_entry:
            self.build.ret(self._status())
        elif (type := self.build.function.return_value.type) == VOID:
            self.build.ret_void()
        else:
            self.build.ret(ir.Constant(type, None))
