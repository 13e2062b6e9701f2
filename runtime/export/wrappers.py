"""The entry points of an exported library that depend on the model, built as LLVM IR, and its error messages.

    int NAME_run(context, dimensions..., inputs..., outputs...):
        check the context and the dimensions, lock the context, and check the mapped weights
        table = ng.shapes(dimensions)
        check that no tensor with elements is null
        call the model's main function
        copy out each output with a data-dependent shape, if it fits its capacity

    int NAME_output_shape(context, dimensions..., number, shape):
        copy the shape from row `number` of ng.shapes(dimensions)

Shapes are symbolic expressions, which only the loops level can evaluate. So `ng.shapes` is built at that
level and compiled with the kernels. It fills in the shape table, with a row for each output and input.

An output is "kept" if its shape depends on the data: the main function then leaves it in an arena. The
values of the data-dependent dimensions, `model.main.measured`, go in a part of the context called its notes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from xdsl.dialects import func
from xdsl.dialects.builtin import i64

from ngraph.backends.llvm.builder import I1, I8, I32, I64, POINTER, VOID, Builder, Value
from ngraph.backends.llvm.functions import symbol_name
from ngraph.dialects.kernels.entry import KeptResult
from ngraph.dialects.symbolic.lengths import maximum
from ngraph.runtime.export.description import MESSAGES, ErrorCode, ExportedModel
from ngraph.support import dtypes
from ngraph.transforms.loops.builder import LoopBuilder
from ngraph.transforms.loops.values import INDEX, flat_memory

SHAPES_FUNCTION = "ng.shapes"

# The columns of the shape table, whose cells are i64.
_ELEMENTS = 0
_ARENA_OFFSET = 1  # Only an output with a data-dependent shape has one.
_RANK = 2
_SHAPE = 3  # The lengths start here.

_SUCCESS = 0


def _row_length(model: ExportedModel) -> int:
    return _SHAPE + model.max_rank


def shapes_function(model: ExportedModel) -> func.FuncOp:
    """Build `ng.shapes(dynamic dimensions..., data-dependent dimensions..., table)` at the loops level."""
    symbols = [*model.dimensions, *model.main.measured]
    function = func.FuncOp(SHAPES_FUNCTION, ([INDEX] * len(symbols) + [flat_memory(dtypes.I64)], []))
    *symbol_values, table = function.args
    build = LoopBuilder(function.body.block)
    for symbol, value in zip(symbols, symbol_values, strict=True):
        build.bind(value, symbol)
    for row, tensor in enumerate(model.tensors):
        arena_offset = tensor.kept.offset if tensor.kept else 0
        # A length can be negative for dimensions that the model's own checks will reject.
        shape = [maximum(length, 0) for length in tensor.type.shape]
        cells = [tensor.type.size, arena_offset, len(shape), *shape]
        for position, cell in enumerate(cells, row * _row_length(model)):
            build.store(build.convert(build.index(cell), i64), table, position)
    build.insert(func.ReturnOp())
    return function


class _WrapperBuilder(Builder):
    """A builder of the function `int NAME_suffix(context, dimensions..., other parameters...)`.

    The function returns an error code. It starts by checking the context and the dimensions.
    """

    def __init__(
        self, module: Value, model: ExportedModel, suffix: str, other_types: Sequence[Value]
    ) -> None:
        dimension_count = len(model.dimensions)
        parameter_types = [POINTER, *[I64] * dimension_count, *other_types]
        function = ir.Function(module, ir.FunctionType(I32, parameter_types), f"{model.name}_{suffix}")
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block("entry"))

        self.model = model
        self.context, *arguments = function.args
        self.dimensions = dict(zip(model.dimensions, arguments[:dimension_count], strict=True))
        self.other_arguments = arguments[dimension_count:]
        self._held_lock: Value | None = None

        self.fail_if_null(self.context)
        for length in self.dimensions.values():
            # The comparison is unsigned, so a negative length counts as too large.
            self.fail_if(self.icmp_unsigned(">", length, I64(model.max_length)), ErrorCode.BAD_LENGTH)

    def lock_context(self) -> None:
        """Fail if another call has the context, and otherwise hold it until this function returns."""
        busy = self.context_field("busy")
        was_busy = self.atomic_rmw("xchg", busy, I32(1), "acquire")
        self.fail_if(self.icmp_unsigned("!=", was_busy, I32(0)), ErrorCode.BUSY)
        self._held_lock = busy

    def ret(self, value: Value) -> Value:
        """Return from the function, after unlocking the context if it was locked."""
        if self._held_lock is not None:
            self.atomic_rmw("xchg", self._held_lock, I32(0), "release")
        return super().ret(value)

    def fail_if(self, condition: Value, code: ErrorCode) -> None:
        with self.if_then(condition, likely=False):
            self.ret(I32(code.value))

    def fail_if_null(self, pointer: Value) -> None:
        self.fail_if(self.icmp_unsigned("==", pointer, POINTER(None)), ErrorCode.BAD_ARGUMENT)

    def check_tensor_pointers(self, pointers: Sequence[Value], table: Value) -> None:
        """Fail if a tensor has elements but a null pointer. `pointers` has one for each row of the table."""
        slots = self.stack_array(pointers)

        def check(number: Value, carried: Sequence[Value]) -> Sequence[Value]:
            row = self.address(table, self.mul(number, I64(_row_length(self.model))), I64)
            with self.if_then(self.icmp_signed(">", self.read_word(row, _ELEMENTS), I64(0))):
                self.fail_if_null(self.read(self.address(slots, number, I64), POINTER))
            return carried

        # The checks are a loop, since LLVM is slow to compile thousands of separate branches.
        self.loop(I64(0), I64(len(pointers)), I64(1), [], check)

    def context_field(self, name: str, *arguments: Value) -> Value:
        """Return a pointer to a part of the context, from library.ll's function `ngraph_<name>`."""
        return self.external(f"ngraph_{name}", POINTER, [self.context, *arguments])

    def stack_array(self, values: Sequence[Value]) -> Value:
        """Store integers and pointers on the stack, 8 bytes each, and return their address."""
        slots = self.stack_slot(ir.ArrayType(I64, len(values)))
        for position, value in enumerate(values):
            self.store(value, self.address(slots, I64(position), I64))
        return slots

    def call_generated(self, name: str, arguments: Sequence[Value]) -> Value:
        """Call a function of the loops level, which takes its arguments in an array. Return its status."""
        return self.external(symbol_name(name), I32, [self.context, self.stack_array(arguments)])

    def read_word(self, words: Value, position: int) -> Value:
        return self.read(self.address(words, I64(position), I64), I64)

    def shape_table(self) -> Value:
        """Fill a new shape table, with the data-dependent dimensions that the context now holds."""
        model = self.model
        notes = self.context_field("notes")
        table = self.stack_slot(ir.ArrayType(I64, len(model.tensors) * _row_length(model)))
        data_dependent = [self.read_word(notes, i) for i in range(len(model.main.measured))]
        self.call_generated(SHAPES_FUNCTION, [*self.dimensions.values(), *data_dependent, table])
        return table

    def cell_address(self, table: Value, row: int, column: int) -> Value:
        return self.address(table, I64(row * _row_length(self.model) + column), I64)

    def arena_address(self, table: Value, row: int, kept: KeptResult) -> Value:
        """Return the address at which the latest call left an output with a data-dependent shape."""
        offset = self.read(self.cell_address(table, row, _ARENA_OFFSET), I64)
        return self.address(self.context_field("arena", I64(kept.arena)), offset, I8)

    def memcpy(self, destination: Value, source: Value, size: Value) -> None:
        is_volatile = ir.IntType(1)(0)
        self.intrinsic("memcpy", [destination, source, size, is_volatile], VOID, [POINTER, POINTER, I64])

    def clear_data_dependent_dimensions(self) -> None:
        """Zero the context's notes, in which the main function records each data-dependent dimension."""
        for i in range(len(self.model.main.measured)):
            self.write(I64(0), self.address(self.context_field("notes"), I64(i), I64))


class _DataDependentOutput(NamedTuple):
    """An output whose shape depends on the data, with the three arguments that `run` takes for it."""

    row: int
    kept: KeptResult
    destination: Value
    capacity: Value
    count_pointer: Value


def _build_run(module: Value, model: ExportedModel, offsets: Sequence[int], is_native: bool) -> None:
    """Build `NAME_run`. `offsets` are those of the variables and then the weights, in the weights file."""
    types = [POINTER] * len(model.inputs)
    for tensor in model.outputs:
        types += [POINTER, I64, POINTER] if tensor.kept else [POINTER]
    build = _WrapperBuilder(module, model, "run", types)
    if is_native:
        build.lock_context()
        is_intact = build.external("ngraph_has_weights", I1, [build.context])
        build.fail_if(build.not_(is_intact), ErrorCode.WRONG_WEIGHTS)

    arguments = iter(build.other_arguments)
    inputs = [next(arguments) for _ in model.inputs]
    all_outputs = []
    direct_outputs = []  # The main function writes these straight to the caller's memory.
    data_dependent = []
    for row, tensor in enumerate(model.outputs):
        destination = next(arguments)
        all_outputs.append(destination)
        if tensor.kept:
            capacity = next(arguments)
            count_pointer = next(arguments)
            build.fail_if_null(count_pointer)
            data_dependent.append(
                _DataDependentOutput(row, tensor.kept, destination, capacity, count_pointer)
            )
        else:
            direct_outputs.append(destination)

    call_counter = build.context_field("calls")
    variable_count = len(offsets) - len(model.main.weights)
    own_copy = build.context_field("variables")
    weights_file = build.context_field("weights")
    variables = [build.address(own_copy, I64(offset), I8) for offset in offsets[:variable_count]]
    weights = [build.address(weights_file, I64(offset), I8) for offset in offsets[variable_count:]]

    build.clear_data_dependent_dimensions()
    table = build.shape_table()
    for output in data_dependent:
        # Its size is not known yet, so its pointer may be null only if its capacity is 0.
        build.write(output.capacity, build.cell_address(table, output.row, _ELEMENTS))
    build.check_tensor_pointers([*all_outputs, *inputs], table)

    main_arguments = [build.dimensions[symbol] for symbol in model.main.symbols]
    main_arguments += inputs
    if model.counts_calls:
        # The call's number seeds random numbers. It is a scalar tensor, and so is passed by address.
        main_arguments.append(call_counter)
    main_arguments += variables
    main_arguments += direct_outputs
    main_arguments += weights
    main_arguments.append(build.context_field("notes"))
    status = build.call_generated(model.main.name, main_arguments)
    with build.if_then(build.icmp_signed("!=", status, I32(_SUCCESS)), likely=False):
        # A failed call has no outputs, so `NAME_output_shape` must not report what it measured.
        build.clear_data_dependent_dimensions()
        build.ret(status)

    build.write(build.add(build.read(call_counter, I64), I64(1)), call_counter)
    build.ret(_copy_from_arenas(build, data_dependent))


def _copy_from_arenas(build: _WrapperBuilder, outputs: Sequence[_DataDependentOutput]) -> Value:
    """Store each output's count, and copy out those that fit. Return the code: success, or TOO_SMALL."""
    code = I32(_SUCCESS)
    if not outputs:
        return code
    table = build.shape_table()  # It is filled again, now that the data-dependent dimensions are known.
    for output in outputs:
        count = build.read(build.cell_address(table, output.row, _ELEMENTS), I64)
        build.write(count, output.count_pointer)
        fits = build.icmp_signed("<=", count, output.capacity)
        with build.if_then(fits):
            source = build.arena_address(table, output.row, output.kept)
            item_bytes = build.model.outputs[output.row].type.dtype.itemsize
            build.memcpy(output.destination, source, build.mul(count, I64(item_bytes)))
        code = build.select(fits, code, I32(ErrorCode.TOO_SMALL.value))
    return code


def _build_output_shape(module: Value, model: ExportedModel, row_count: int, is_native: bool) -> None:
    """Build `NAME_output_shape`, which answers for the first `row_count` rows of the shape table."""
    build = _WrapperBuilder(module, model, "output_shape", [I32, POINTER])
    if is_native and model.main.measured:  # A running call writes the data-dependent dimensions.
        build.lock_context()
    number, destination = build.other_arguments
    build.fail_if(build.icmp_unsigned(">=", number, I32(row_count)), ErrorCode.BAD_ARGUMENT)
    build.fail_if_null(destination)

    table = build.shape_table()
    row_start = build.mul(build.zext(number, I64), I64(_row_length(model)))
    row = build.address(table, row_start, I64)
    shape = build.address(row, I64(_SHAPE), I64)
    shape_bytes = build.mul(build.read_word(row, _RANK), I64(dtypes.I64.itemsize))
    build.memcpy(destination, shape, shape_bytes)
    build.ret(I32(_SUCCESS))


def _build_kept(module: Value, model: ExportedModel) -> None:
    """Build `NAME_kept`, which returns the address of an output in its arena, in place of an error code.

    Only WebAssembly has this function: JavaScript can read an output with a data-dependent shape in place.
    """
    build = _WrapperBuilder(module, model, "kept", [I32])
    (number,) = build.other_arguments
    table = build.shape_table()
    for row, tensor in enumerate(model.outputs):
        if tensor.kept:
            with build.if_then(build.icmp_signed("==", number, I32(row))):
                address = build.arena_address(table, row, tensor.kept)
                build.ret(build.ptrtoint(address, I32))
    # Any other output is not in an arena, and gets a null address.
    build.ret(I32(0))


def _build_message_table(module: Value, check_messages: Sequence[str]) -> None:
    """Define `ngraph_messages`: a C string for each code from the lowest up, and one for any other code."""
    texts = [MESSAGES[code] for code in sorted(ErrorCode)]
    texts += ["success", *check_messages, "there is no such error code"]
    pointers = []
    for i, text in enumerate(texts):
        encoded = bytearray(text.encode(errors="replace") + b"\0")
        string = ir.Constant(ir.ArrayType(I8, len(encoded)), encoded)
        pointers.append(_define_constant(module, f"ngraph_message{i}", string))
    _define_constant(module, "ngraph_messages", ir.Constant(ir.ArrayType(POINTER, len(pointers)), pointers))


def _define_constant(module: Value, name: str, value: Value) -> Value:
    """Define a global constant, and return a pointer to it."""
    variable = ir.GlobalVariable(module, value.type, name)
    variable.initializer = value
    variable.global_constant = True
    return ir.FormattedConstant(POINTER, variable.get_reference())


def wrappers_source(
    model: ExportedModel, offsets: Sequence[int], check_messages: Sequence[str], is_wasm: bool
) -> str:
    """Return the LLVM IR of the entry points and of the table of error messages.

    `offsets` are those of the arrays in the weights file. `check_messages` has the message of each of the
    model's run-time checks, whose error codes count from 1.
    """
    module = ir.Module()
    is_native = not is_wasm  # WebAssembly has one thread, and its own copy of the weights.
    _build_run(module, model, offsets, is_native)
    if is_wasm:
        # JavaScript asks for the shapes of the inputs too, to check what it is given.
        _build_output_shape(module, model, len(model.tensors), is_native)
        _build_kept(module, model)
    else:
        _build_output_shape(module, model, len(model.outputs), is_native)
    _build_message_table(module, check_messages)
    return str(module)
