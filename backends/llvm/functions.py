"""The LLVM IR of one function: a walk over its regions, with a table for the ops that have none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from llvmlite import ir
from xdsl.dialects import func, memref, scf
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
from ngraph.backends.llvm.instructions import INSTRUCTIONS
from ngraph.backends.llvm.microkernel import emit_contract
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects import loops
from ngraph.dialects.symbolic.lengths import ceildiv
from ngraph.dialects.walking import nested_ops
from ngraph.support.targets import CACHE_LINE

MAX_STACKED_BYTES = 2**13
_TERMINATORS = frozenset([scf.YieldOp, scf.ConditionOp, func.ReturnOp])


def define(output: Value, name: str, result: Value, parameters: Sequence[Value], linkage: str) -> Value:
    function = ir.Function(output, ir.FunctionType(result, parameters), name)
    function.linkage = linkage
    function.attributes.add("nounwind")
    return function


class FunctionEmitter:
    def __init__(
        self,
        function: Value,
        context: Value,
        callees: Mapping[str, Value],
        messages: list[str],
        is_entry: bool,
    ) -> None:
        self.build = Builder(function.append_basic_block("entry"))
        self.context, self.callees, self.messages, self.is_entry = context, callees, messages, is_entry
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
                for result in op.results:  # So each op can rely on flat memory and one-dimensional vectors.
                    llvm_type(result.type)
                self.values.update(zip(op.results, self._results(op, operands), strict=False))
            except Unsupported as missing:
                raise missing.at(op, "LLVM") from None
        return []

    def _step(self, body: Block, arguments: Sequence[Value]) -> list[Value]:
        if self.is_entry:
            self._poll()
        return self._block(body, arguments)

    def _poll(self) -> None:
        self._call_runtime("poll", VOID, [])
        self._leave_if_failed()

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
            case loops.PollOp():
                with build.if_then(operands[0], likely=False):
                    self._poll()
            case loops.CheckOp():
                if op.message.data not in self.messages:
                    self.messages.append(op.message.data)
                self._fail_if(build.not_(operands[0]), self.messages.index(op.message.data) + 1)
            case func.CallOp():
                callee = self.callees[op.callee.string_value()]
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
        module = self.build.module
        value = ir.Constant(ir.ArrayType(I8, len(text) + 1), bytearray(text + b"\0"))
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
        task = define(build.module, name, VOID, [POINTER, POINTER, I64], "internal")
        inner = FunctionEmitter(task, None, self.callees, self.messages, is_entry=False)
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
