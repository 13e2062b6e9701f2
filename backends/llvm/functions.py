"""Translating one loops-level function to LLVM IR.

This file handles control flow, and the ops that use the call's context. The other ops are in the table of
instructions.py. A failure sets the context's status, and later kernels then return at once.

The passes make three kinds of function. An entry function is the host program: it reserves the arenas (the
call's working memory) and calls kernels. A kernel has no result, and calls only math functions. A math
function, from `expand-math`, is pure arithmetic with one result. This file relies on that without checking.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir
from xdsl.dialects import arith, func, memref, scf, vector
from xdsl.ir import Block, Operation, SSAValue

from ngraph.backends.llvm.builder import I8, I32, I64, POINTER, VOID, Builder, Value, element_bytes, llvm_type
from ngraph.backends.llvm.context import OUT_OF_MEMORY, SCRATCH_BYTES, Context
from ngraph.backends.llvm.instructions import INSTRUCTIONS, masked_store
from ngraph.backends.llvm.microkernel import emit_contract, emit_dot
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects import loops
from ngraph.dialects.symbolic.lengths import ceildiv
from ngraph.dialects.walking import nested_ops
from ngraph.support.targets import CACHE_LINE, Target
from ngraph.support.third_party.xdsl import ops_in

MAX_STACK_ARRAY_BYTES = 2**13
"""The largest array that goes on the stack. A larger one goes in the thread's scratch memory."""
_TERMINATORS = frozenset([scf.YieldOp, scf.ConditionOp, func.ReturnOp])
_ARGUMENT_OPS = frozenset([loops.ViewOp, loops.DataOp, arith.AddiOp, arith.MuliOp])
# Two special values of the context's `due`, which is the time of the next poll for signals.
_NOT_YET_POLLED = 0
_NEVER_POLL = -1


def symbol_name(function: str) -> str:
    """Return a function's linker symbol. The prefix keeps a function called `exp` apart from libm's."""
    escaped = (c if c.isascii() and (c.isalnum() or c in "_.") else f"${ord(c):x}$" for c in function)
    return "ngraph." + "".join(escaped)


def define(output: Value, name: str, result: Value, parameters: Sequence[Value], linkage: str) -> Value:
    """Add an empty function to an LLVM module. An empty `linkage` makes it public."""
    function = ir.Function(output, ir.FunctionType(result, parameters), name)
    function.linkage = linkage
    function.attributes.add("nounwind")
    return function


class FunctionEmitter:
    """The state of filling in one LLVM function.

    `messages` is shared by the whole module, and a failed check's status is its message's position there,
    from 1.
    """

    def __init__(
        self,
        function: Value,
        target: Target,
        context: Value,
        messages: list[str],
        is_entry: bool,
    ) -> None:
        self.build = Builder(function.append_basic_block("entry"))
        self.target = target
        self.context = context
        self.messages = messages
        self.is_entry = is_entry
        self.values: dict[SSAValue, Value] = {}
        self.task_scratch: Value = None
        """The scratch memory that a parallel task is given, or None in any other function."""
        self.scratch_used = 0

    def emit_function(self, function: func.FuncOp) -> None:
        _context, *parameters = self.build.function.args
        if self.is_entry:
            self._set_status(0)
            self.build.store(I64(_NOT_YET_POLLED), self._context_field("due"))
            parameters = self._load_parameters(function, slots=parameters[0])
        elif not function.function_type.outputs.data:
            self._return_if_failed()  # This is a kernel, and its caller has not tested the one before it.
        if results := self._emit_block(function.body.block, parameters):
            self.build.ret(*results)
        else:
            self._return()

    def _load_parameters(self, function: func.FuncOp, slots: Value) -> list[Value]:
        """Load an entry function's parameters from their 8-byte slots."""
        build = self.build
        try:
            types = [llvm_type(arg.type) for arg in function.args]
        except Unsupported as missing:
            raise missing.at(function, "LLVM") from None
        return [
            build.read(build.address(slots, I64(i), I64), type, alignment=8) for i, type in enumerate(types)
        ]

    def _emit_block(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Emit a block's ops, and return the operands of its terminator."""
        self.values.update(zip(block.args, arguments, strict=True))
        for op in ops_in(block):
            operands = [self.values[x] for x in op.operands]
            if type(op) in _TERMINATORS:
                return operands
            try:
                # This refuses any unsupported type, so each op can rely on flat memory and flat vectors.
                for result in op.results:
                    llvm_type(result.type)
                # The zip is not strict, because an instruction with no result still returns a placeholder.
                self.values.update(zip(op.results, self._emit_op(op, operands), strict=False))
            except Unsupported as missing:
                raise missing.at(op, "LLVM") from None
        return []

    def _emit_op(self, op: Operation, operands: list[Value]) -> Sequence[Value]:
        """Emit one op, and return a value for each of its results."""
        build = self.build
        if type(op) is memref.AllocaOp and not operands:
            size = op.memref.type.element_count() * element_bytes(llvm_type(op.memref.type.element_type))
            if size > MAX_STACK_ARRAY_BYTES:
                return [self._allocate_scratch(size)]
        if instruction := INSTRUCTIONS.get(type(op)):
            return [instruction(build, op, *operands)]
        match op:
            case scf.ForOp():
                return self._emit_for(op, operands)
            case scf.IfOp():
                return self._emit_if(op, operands[0])
            case scf.WhileOp() if not operands and not op.results:
                self._emit_while(op)
            case func.CallOp():
                return self._emit_call(op, operands)
            case vector.MaskedStoreOp():
                masked_store(build, self.target, *operands)
            case loops.ContractOp():
                return emit_contract(build, self.target, op, operands)
            case loops.DotOp():
                return [emit_dot(build, self.target, op, operands)]
            case loops.ArenaOp():
                # Only an entry function reserves arenas, so `_fail_if` returns before a null one is used.
                arena = self._call_runtime("reserve", POINTER, [I64(op.number.value.data), *operands])
                self._fail_if(build.icmp_unsigned("==", arena, POINTER(None)), OUT_OF_MEMORY)
                return [arena]
            case loops.ParallelOp():
                self._emit_parallel(op, operands[0])
            case loops.TransferOp():
                self._call_python("transfer", op.transfer.text(), *operands)
            case loops.PrintOp():
                self._call_python("print", op.printout.text(), *operands)
            case loops.CommitOp():
                # The model's variables are written from here on. Ctrl-C must not leave them half updated, so
                # later polls run no signal handlers.
                build.store(I64(_NEVER_POLL), self._context_field("due"))
            case loops.PollOp():
                with build.if_then(operands[0], likely=False):
                    self._poll()
            case loops.CheckOp():
                if op.message.data not in self.messages:
                    self.messages.append(op.message.data)
                status = self.messages.index(op.message.data) + 1
                self._fail_if(build.not_(operands[0]), status)
            case _:
                raise Unsupported("this op")
        return []

    def _allocate_scratch(self, size: int) -> Value:
        """Return the next `size` bytes of the running thread's scratch memory.

        Every function and task starts at offset 0, so no array may be live while another of them uses scratch
        memory. None is: the host program and math functions have no arrays, and a parallel kernel allocates
        only inside its tasks.
        """
        start = self.scratch_used
        self.scratch_used += ceildiv(size, CACHE_LINE) * CACHE_LINE
        if self.scratch_used > SCRATCH_BYTES:
            raise Unsupported(f"over {SCRATCH_BYTES} bytes of scratch memory in one function")
        scratch = self.task_scratch or self.build.load(self._context_field("scratch"), typ=POINTER)
        return self.build.address(scratch, I64(start), I8)

    # Control flow.

    def _emit_loop_body(self, body: Block, arguments: Sequence[Value]) -> list[Value]:
        """Emit a loop's body. A loop of the host program polls for Ctrl-C before each step."""
        if self.is_entry:
            self._poll()
        return self._emit_block(body, arguments)

    def _emit_for(self, op: scf.ForOp, operands: list[Value]) -> Sequence[Value]:
        start, stop, step, *initial = operands

        def body(counter: Value, carried: Sequence[Value]) -> Sequence[Value]:
            return self._emit_loop_body(op.body.block, [counter, *carried])

        return self.build.loop(start, stop, step, initial, body)

    def _emit_if(self, op: scf.IfOp, condition: Value) -> Sequence[Value]:
        incoming = []
        with self.build.if_else(condition) as arms:
            for arm, region in zip(arms, op.regions, strict=True):
                with arm:
                    values = self._emit_block(region.block, []) if region.blocks else []
                    incoming.append((values, self.build.block))
        return self.build.merge(incoming)

    def _emit_while(self, op: scf.WhileOp) -> None:
        build = self.build
        test = build.append_basic_block("test")
        body = build.append_basic_block("body")
        after = build.append_basic_block("after")
        build.branch(test)
        build.position_at_end(test)
        condition = self._emit_block(op.before_region.block, [])[0]
        build.cbranch(condition, body, after)
        build.position_at_end(body)
        self._emit_loop_body(op.after_region.block, [])
        build.branch(test)
        build.position_at_end(after)

    def _emit_call(self, op: func.CallOp, operands: list[Value]) -> Sequence[Value]:
        name = symbol_name(op.callee.string_value())
        if name not in self.build.module.globals:  # The kernel is in another part of the program.
            define(self.build.module, name, VOID, [x.type for x in (self.context, *operands)], "hidden")
        callee = self.build.module.globals[name]
        is_entry_function = not callee.linkage
        if is_entry_function:
            raise Unsupported("a call to a function that is not private")
        result = self.build.external(name, callee.return_value.type, [self.context, *operands])
        if op.results:  # This is a math function, which cannot fail, so the status needs no test.
            return [result]
        if not _is_followed_by_call(op):
            self._return_if_failed()
        return []

    def _emit_parallel(self, op: loops.ParallelOp, count: Value) -> None:
        """Outline the body as `void task(ptr captures, ptr scratch, i64 number)`, and give it to the pool.

        The captures are a struct on the stack: the context, and then the outer values that the body uses.
        """
        build = self.build
        outer_values = {}
        for inner in nested_ops(op):
            # The body is not emitted yet, so any operand that has a value is defined outside it.
            outer_values.update({x: self.values[x] for x in inner.operands if x in self.values})
        captured = [x for x, value in outer_values.items() if not isinstance(value, ir.Constant)]
        fields = [self.context, *(outer_values[x] for x in captured)]
        layout = ir.LiteralStructType([POINTER, *(field.type for field in fields[1:])])
        captures = build.stack_slot(layout)
        for position, field in enumerate(fields):
            build.store(field, _struct_field(build, captures, layout, position))

        name = build.module.get_unique_name(f"{build.function.name}.task")
        task = define(build.module, name, VOID, [POINTER, POINTER, I64], "internal")
        task_captures, task_scratch, task_number = task.args
        emitter = FunctionEmitter(task, self.target, None, self.messages, is_entry=False)
        emitter.context, *loaded = _load_struct(emitter.build, task_captures, layout)
        emitter.values = outer_values | dict(zip(captured, loaded, strict=True))
        emitter.task_scratch = task_scratch
        emitter._emit_block(op.body.block, [task_number])
        emitter._return()

        task_pointer = ir.FormattedConstant(POINTER, task.get_reference())
        self._call_runtime("parallel", VOID, [task_pointer, captures, count])
        # The pool drops the tasks of a call that has failed, so later ops must not read their results.
        # A return reads nothing, and leaves the test to the caller.
        if type(op.next_op) is not func.ReturnOp:
            self._return_if_failed()

    # The context, through which generated code reaches the runtime.

    def _context_field(self, name: str) -> Value:
        """Return the address of a field of `Context`."""
        return self.build.address(self.context, I64(getattr(Context, name).offset), I8)

    def _call_runtime(self, name: str, result: Value, arguments: Sequence[Value]) -> Value:
        """Call the function that a field of the context points to, passing the context first."""
        arguments = [self.context, *arguments]
        signature = ir.FunctionType(result, [x.type for x in arguments])
        function = self.build.load(self._context_field(name), typ=signature.as_pointer())
        return self.build.call(function, arguments)

    def _call_python(self, name: str, request: bytes, memory: Value, *sizes: Value) -> None:
        """Call the Python callback in a field of the context, with a request, a buffer and some sizes.

        The runtime's `ask` makes the call: it takes the GIL, and if the callback raises, it saves the
        exception in the context and sets the status.
        """
        build = self.build
        array = build.stack_slot(ir.ArrayType(I64, len(sizes)))
        for position, size in enumerate(sizes):
            build.store(size, build.address(array, I64(position), I64))
        callback = build.load(self._context_field(name), typ=POINTER)
        self._call_runtime("ask", VOID, [callback, _c_string(build.module, request), memory, array])
        self._return_if_failed()

    def _poll(self) -> None:
        """Let Python run its signal handlers, and return if one has raised."""
        self._call_runtime("poll", VOID, [])
        self._return_if_failed()

    # The call's status.

    def _load_status(self) -> Value:
        return self.build.load_atomic(self._context_field("status"), "monotonic", 4, typ=I32)

    def _set_status(self, status: int) -> None:
        self.build.atomic_rmw("xchg", self._context_field("status"), I32(status), "monotonic")

    def _fail_if(self, condition: Value, status: int) -> None:
        """Set the status if the condition holds. An entry function then returns, and a kernel runs on.

        Running on is safe, because a kernel's only checks are of indices, and its code already branches
        around the access that a bad index would make. No later kernel runs.
        """
        with self.build.if_then(condition, likely=False):
            self._set_status(status)
            if self.is_entry:
                self._return()

    def _return_if_failed(self) -> None:
        has_failed = self.build.icmp_signed("!=", self._load_status(), I32(0))
        with self.build.if_then(has_failed, likely=False):
            self._return()

    def _return(self) -> None:
        """Return the status from an entry function, and nothing or a zero from any other."""
        type = self.build.function.return_value.type
        if self.is_entry:
            self.build.ret(self._load_status())
        elif type == VOID:
            self.build.ret_void()
        else:
            self.build.ret(ir.Constant(type, None))


def _is_followed_by_call(op: Operation) -> bool:
    """Tell whether the next op that does more than compute an argument is a call."""
    following = op.next_op
    while type(following) in _ARGUMENT_OPS:
        assert following is not None
        following = following.next_op
    return type(following) is func.CallOp and not following.results


def _struct_field(build: Builder, struct: Value, layout: Value, position: int) -> Value:
    return build.gep(struct, [I32(0), I32(position)], source_etype=layout)


def _load_struct(build: Builder, struct: Value, layout: Value) -> list[Value]:
    """Load every field of a struct."""
    return [
        build.load(_struct_field(build, struct, layout, position), typ=type)
        for position, type in enumerate(layout.elements)
    ]


def _c_string(module: Value, text: bytes) -> Value:
    """Return a pointer to a new constant that holds some text and a closing zero."""
    value = ir.Constant(ir.ArrayType(I8, len(text) + 1), bytearray(text + b"\0"))
    data = ir.GlobalVariable(module, value.type, module.get_unique_name("text"))
    data.initializer = value
    data.global_constant = True
    data.linkage = "private"
    return ir.FormattedConstant(POINTER, data.get_reference())
