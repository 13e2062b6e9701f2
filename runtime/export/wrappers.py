"""The functions of an exported library that depend on the model: `run`, `output_shape`, and its messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from llvmlite import ir
from xdsl.dialects import func
from xdsl.dialects.builtin import i64

from ngraph.backends.llvm.builder import I8, I32, I64, POINTER, VOID, Builder, Value
from ngraph.backends.llvm.emitter import symbol_name
from ngraph.dialects.kernels.entry import Kept
from ngraph.dialects.symbolic.lengths import maximum
from ngraph.runtime.export.description import MESSAGES, Description, Error
from ngraph.support import dtypes
from ngraph.transforms.loops.builder import LoopBuilder
from ngraph.transforms.loops.values import INDEX, flat_memory

SHAPES = "ng.shapes"
_ELEMENTS, _OFFSET, _RANK, _SHAPE = range(4)
"""The columns of the table that it fills, which has a row for each output, and then for each input."""


def _row_length(model: Description) -> int:
    return _SHAPE + model.highest_rank


def shapes_function(model: Description) -> func.FuncOp:
    """At the loops level. It takes the given lengths, the measured ones and the table."""
    symbols = [*model.lengths, *model.main.measured]
    function = func.FuncOp(SHAPES, ([*[INDEX] * len(symbols), flat_memory(dtypes.I64)], []))
    build = LoopBuilder(function.body.block)
    for symbol, value in zip(symbols, function.args, strict=False):
        build.bind(value, symbol)
    for number, y in enumerate(model.tensors):
        row = [
            y.type.size,
            y.kept.offset if y.kept else 0,
            len(y.type.shape),
            *(maximum(n, 0) for n in y.type.shape),
        ]
        for column, length in enumerate(row, number * _row_length(model)):
            build.store(build.convert(build.index(length), i64), function.args[-1], column)
    build.insert(func.ReturnOp())
    return function


class _Wrapper(Builder):
    """A function that takes the context and the lengths, and gives an error code."""

    def __init__(self, module: Value, model: Description, suffix: str, rest: Sequence[Value]) -> None:
        parameters = [POINTER, *[I64] * len(model.lengths), *rest]
        function = ir.Function(module, ir.FunctionType(I32, parameters), f"{model.name}_{suffix}")
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block("entry"))
        self._held: Value | None = None
        self.model, self.context, self.rest = (
            model,
            function.args[0],
            iter(function.args[1 + len(model.lengths) :]),
        )
        self.lengths = dict(zip(model.lengths, function.args[1:], strict=False))
        self.refuse_null(self.context)
        for length in self.lengths.values():
            self.fail_if(self.icmp_unsigned(">", length, I64(model.longest)), I32(Error.BAD_LENGTH.value))

    def take_context(self) -> None:
        """Fail if another call has the context, and otherwise hold it until this function returns."""
        busy = self.part("busy")
        was_busy = self.atomic_rmw("xchg", busy, I32(1), "acquire")
        self.fail_if(self.icmp_unsigned("!=", was_busy, I32(0)), I32(Error.BUSY.value))
        self._held = busy

    def ret(self, value: Value) -> Value:
        """Return a code, after letting go of the context if it was taken."""
        if self._held is not None:
            self.atomic_rmw("xchg", self._held, I32(0), "release")
        return super().ret(value)

    def fail_if(self, condition: Value, code: Value) -> None:
        with self.if_then(condition, likely=False):
            self.ret(code)

    def refuse_null(self, pointer: Value) -> None:
        self.fail_if(self.icmp_unsigned("==", pointer, POINTER(None)), I32(Error.BAD_ARGUMENT.value))

    def part(self, name: str, *arguments: Value) -> Value:
        """Of the context, as library.ll finds it."""
        return self.external(f"ngraph_{name}", POINTER, [self.context, *arguments])

    def slots(self, values: Sequence[Value]) -> Value:
        """On the stack, 8 bytes each."""
        slots = self.stack_slot(ir.ArrayType(I64, len(values)))
        for position, value in enumerate(values):
            self.store(value, self.address(slots, I64(position), I64))
        return slots

    def refuse_missing(self, pointers: Sequence[Value], table: Value) -> None:
        """An empty tensor's pointer may be null. It is a loop, as LLVM is slow over thousands of branches."""
        slots = self.slots(pointers)

        def check(number: Value, carried: Sequence[Value]) -> Sequence[Value]:
            row = self.address(table, self.mul(number, I64(_row_length(self.model))), I64)
            with self.if_then(self.icmp_signed(">", self.word(row, I64(_ELEMENTS)), I64(0))):
                self.refuse_null(self.read(self.address(slots, number, I64), POINTER))
            return carried

        self.loop(I64(0), I64(len(pointers)), I64(1), [], check)

    def enter(self, name: str, values: Sequence[Value]) -> Value:
        return self.external(symbol_name(name), I32, [self.context, self.slots(values)])

    def word(self, table: Value, position: Value) -> Value:
        return self.read(self.address(table, position, I64), I64)

    def shapes(self) -> Value:
        model, notes = self.model, self.part("notes")
        table = self.stack_slot(ir.ArrayType(I64, len(model.tensors) * _row_length(model)))
        measured = [self.word(notes, I64(i)) for i in range(len(model.main.measured))]
        self.enter(SHAPES, [*self.lengths.values(), *measured, table])
        return table

    def elements(self, table: Value, number: int) -> Value:
        return self.word(table, I64(number * _row_length(self.model) + _ELEMENTS))

    def place(self, table: Value, number: int, kept: Kept) -> Value:
        """Where the latest call left an output."""
        offset = self.word(table, I64(number * _row_length(self.model) + _OFFSET))
        return self.address(self.part("arena", I64(kept.arena)), offset, I8)

    def copy(self, destination: Value, source: Value, size: Value) -> None:
        self.intrinsic("memcpy", [destination, source, size, ir.IntType(1)(0)], VOID, [POINTER, POINTER, I64])

    def clear_notes(self) -> None:
        for i in range(len(self.model.main.measured)):
            self.write(I64(0), self.address(self.part("notes"), I64(i), I64))


def _run(module: Value, model: Description, offsets: Sequence[int], is_exclusive: bool) -> None:
    """`offsets` are those of the variables, and then of the weights."""

    def types() -> Iterator[Value]:
        for tensor in (*model.inputs, *model.outputs):
            yield from [POINTER, I64, POINTER] if tensor.kept else [POINTER]

    build, main = _Wrapper(module, model, "run", list(types())), model.main
    if is_exclusive:
        build.take_context()
    inputs = [next(build.rest) for _ in model.inputs]
    outputs = [[next(build.rest) for _ in range(3 if y.kept else 1)] for y in model.outputs]
    kept = {number: y.kept for number, y in enumerate(model.outputs) if y.kept}
    for number in kept:
        build.refuse_null(outputs[number][-1])
    block, calls, variables = build.part("weights"), build.part("calls"), len(offsets) - len(main.weights)
    held = [build.address(block, I64(offset), I8) for offset in offsets]
    build.clear_notes()
    table = build.shapes()
    for number in kept:  # Until the call has told its size, such an output is as large as its capacity.
        build.write(
            outputs[number][1], build.address(table, I64(number * _row_length(model) + _ELEMENTS), I64)
        )
    build.refuse_missing([*(given[0] for given in outputs), *inputs], table)
    code = build.enter(
        main.name,
        [
            *(build.lengths[symbol] for symbol in main.symbols),
            *(*inputs, *[calls] * model.counts_calls, *held[:variables]),
            *(given[0] for given in outputs if len(given) == 1),
            *(*held[variables:], build.part("notes")),
        ],
    )
    with build.if_then(build.icmp_signed("!=", code, I32(0)), likely=False):
        build.clear_notes()
        build.ret(code)
    build.write(build.add(build.read(calls, I64), I64(1)), calls)
    table, code = build.shapes() if kept else None, I32(0)
    for number, place in kept.items():
        y, (destination, capacity, count_at) = model.outputs[number], outputs[number]
        count = build.elements(table, number)
        build.write(count, count_at)
        with build.if_then(fits := build.icmp_signed("<=", count, capacity)):
            build.copy(
                destination, build.place(table, number, place), build.mul(count, I64(y.type.dtype.itemsize))
            )
        code = build.select(fits, code, I32(Error.TOO_SMALL.value))
    build.ret(code)


def _output_shape(module: Value, model: Description, count: int, is_exclusive: bool) -> None:
    build = _Wrapper(module, model, "output_shape", [I32, POINTER])
    if is_exclusive and model.main.measured:  # It reads lengths that a running call writes.
        build.take_context()
    number, shape = build.rest
    build.fail_if(build.icmp_unsigned(">=", number, I32(count)), I32(Error.BAD_ARGUMENT.value))
    build.refuse_null(shape)
    row = build.address(build.shapes(), build.mul(build.zext(number, I64), I64(_row_length(model))), I64)
    build.copy(shape, build.address(row, I64(_SHAPE), I64), build.mul(build.word(row, I64(_RANK)), I64(8)))
    build.ret(I32(0))


def _kept(module: Value, model: Description) -> None:
    """For JavaScript, which can read an output where it lies. Its address is given in place of a code."""
    build = _Wrapper(module, model, "kept", [I32])
    (wanted,), table = build.rest, build.shapes()
    for number, y in enumerate(model.outputs):
        if y.kept:
            with build.if_then(build.icmp_signed("==", wanted, I32(number))):
                build.ret(build.ptrtoint(build.place(table, number, y.kept), I32))
    build.ret(I32(0))


def _constant(module: Value, name: str, value: Value) -> Value:
    data = ir.GlobalVariable(module, value.type, name)
    data.initializer, data.global_constant = value, True
    return ir.FormattedConstant(POINTER, data.get_reference())


def wrappers(model: Description, offsets: Sequence[int], messages: Sequence[str], is_wasm: bool) -> str:
    module = ir.Module()
    is_exclusive = not is_wasm  # WebAssembly has one thread.
    _run(module, model, offsets, is_exclusive)
    shaped = model.tensors if is_wasm else model.outputs  # JavaScript checks its inputs' shapes too.
    _output_shape(module, model, len(shaped), is_exclusive)
    if is_wasm:
        _kept(module, model)
    texts = [
        *(MESSAGES[code] for code in sorted(Error)),
        "success",
        *messages,
        "there is no such error code",
    ]
    encoded = (bytearray(text.encode(errors="replace") + b"\0") for text in texts)
    pointers = [
        _constant(module, f"ngraph_message{i}", ir.Constant(ir.ArrayType(I8, len(text)), text))
        for i, text in enumerate(encoded)
    ]
    _constant(module, "ngraph_messages", ir.Constant(ir.ArrayType(POINTER, len(pointers)), pointers))
    return str(module)
