"""Translating one kernel's function to CUDA C++.

A vector becomes one C++ expression for each lane. This file handles control flow, memory and what threads do
together. The ops that only compute are in the table of expressions.py.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count, islice

from xdsl.dialects import arith, func, memref, scf, vector
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, MemRefType
from xdsl.ir import Block, Operation, SSAValue

from ngraph.backends.cuda.expressions import EXPRESSIONS, c_type, combine_lanes, literal
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects import loops
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.loops import element_of, width_of
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import WIDEST_ACCESS

Lanes = Sequence[str]
"""A value in C++: a variable or a literal for each lane. A scalar or a pointer has one lane."""


class KernelEmitter:
    """The state of writing one kernel. A failed check's status is its position in `messages`, from 1."""

    def __init__(self, messages: list[str]) -> None:
        self._messages = messages
        self._lines: list[str] = []
        self._indent = 0
        self._name_numbers = count()
        self._values: dict[SSAValue, Lanes] = {}

    def emit_kernel(self, function: func.FuncOp, name: str, aliased: Sequence[SSAValue]) -> str:
        """Return the source of a kernel. `aliased` are the buffers that may overlap another parameter."""
        grids = ops_of(loops.GridOp, function)
        if len(grids) != 1 or grids[0].parent_op() is not function or function.function_type.outputs:
            raise error_at(function, "a CUDA kernel is one loops.grid; run cuda-pipeline")
        (grid,) = grids
        unrestricted = {*aliased, *_exchanged_buffers(grid)}
        parameters = ["i32 *status"] if self._messages else []
        with _reported_at(function):
            parameters += [self._declare_parameter(arg, arg not in unrestricted) for arg in function.args]

        bounds = str(grid.block_size)
        # Only tiled contractions force their loops to unroll.
        is_tiled = any(loops.UNROLL in op.attributes for op in grid.walk())
        if is_tiled:
            bounds += ", 1"  # Otherwise the assembler would spill the sums to make room for a second block.
        head = f'extern "C" __global__ void __launch_bounds__({bounds}) {name}({", ".join(parameters)})'
        with self._braces(head):
            # A grid is `narrow` if every index in its function is known to fit in 32 bits.
            bits = 32 if grid.narrow else 64
            self._line(f"typedef i{bits} idx; typedef u{bits} uidx;")
            # After a failure no variable of the model may be written, so later kernels return at once. A
            # kernel that can itself fail writes no variable, and so needs no such test.
            if self._messages and not ops_of(loops.CheckOp, grid):
                self._line("if (*status) return;")
            self._emit_block(function.body.block)
        return "\n".join(self._lines) + "\n"

    def _declare_parameter(self, arg: SSAValue, is_restricted: bool) -> str:
        """Name a parameter and return its declaration. A scalar is always passed as 64 bits."""
        element = c_type(arg.type)
        is_buffer = isinstance(arg.type, MemRefType)
        name = self._fresh_name("p" if is_buffer else "n")
        self._values[arg] = [name]
        if not is_buffer:
            return f"i64 {name}"
        return f"{element} *__restrict__ {name}" if is_restricted else f"{element} *{name}"

    # Writing text.

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._indent + text)

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self._indent += 1
        yield
        self._indent -= 1
        self._line("}")

    def _fresh_name(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._name_numbers)}"

    def _define(self, type: str, expressions: Iterable[str]) -> Lanes:
        """Declare a new variable for each expression, on one line, and return their names."""
        variables = {self._fresh_name(): expression for expression in expressions}
        definitions = ", ".join(f"{name} = {expression}" for name, expression in variables.items())
        self._line(f"{type} {definitions};")
        return list(variables)

    def _define_result(self, op: Operation, expressions: Iterable[str]) -> Lanes:
        """Declare constants that have the element type of an op's result."""
        return self._define(f"const {c_type(op.results[0].type)}", expressions)

    def _unpack(self, element: str, width: int, expression: str) -> Lanes:
        """Evaluate an expression of the prelude's type `Pack`, and return its lanes."""
        (pack,) = self._define(f"const Pack<{element}, {width}>", [expression])
        return [f"{pack}.lane[{lane}]" for lane in range(width)]

    # Ops.

    def _emit_block(self, block: Block, targets: Sequence[Lanes] = ()) -> None:
        """Emit a block's ops, and assign the values that it yields to the variables in `targets`."""
        for op in block.ops:
            operands = [self._values[x] for x in op.operands]
            with _reported_at(op):
                if isinstance(op, scf.YieldOp):
                    self._emit_yield(op, operands, targets)
                else:
                    self._values.update(zip(op.results, self._emit_op(op, operands), strict=True))

    def _emit_yield(self, op: scf.YieldOp, values: Sequence[Lanes], targets: Sequence[Lanes]) -> None:
        """Assign all the values at once. One that is itself a target is first copied to a temporary."""
        target_names = set(chain.from_iterable(targets))
        assignments = []
        for target, lanes, operand in zip(targets, values, op.operands, strict=True):
            if target == lanes:
                continue
            if not target_names.isdisjoint(lanes):
                lanes = self._define(c_type(operand.type), lanes)
            assignments.append((target, lanes))
        for target, lanes in assignments:
            self._line(" ".join(f"{name} = {value};" for name, value in zip(target, lanes, strict=True)))

    def _emit_op(self, op: Operation, operands: list[Lanes]) -> Sequence[Lanes]:
        """Emit one op, and return the lanes of each of its results."""
        if type(op) in EXPRESSIONS:
            return [self._emit_elementwise(op, operands)]
        match op:
            case arith.ConstantOp(value=IntegerAttr() | FloatAttr() as number):
                return [[literal(number.value.data, op.result.type)]]
            case arith.ConstantOp(value=DenseIntOrFPElementsAttr() as numbers):
                return [[literal(number, op.result.type) for number in numbers.get_values()]]
            case vector.BroadcastOp() if width_of(op.source.type) == 1:
                return [list(operands[0]) * width_of(op.vector.type)]
            case vector.ExtractOp() if not op.dynamic_position:
                return [[operands[0][position] for position in op.static_position.get_values()]]
            case vector.CreateMaskOp():
                lanes = range(width_of(op.results[0].type))
                return [self._define("const bool", [f"{lane} < {operands[0][0]}" for lane in lanes])]
            case vector.ReductionOp():
                return [self._emit_reduction(op, operands[0])]
            case loops.MmaOp():
                *words, sums = operands
                arguments = ", ".join([*(word for (word,) in words), _pack("float", sums)])
                return [self._unpack("float", 4, f"ng_mma_{op.element.data}({arguments})")]
            case loops.LoadMatricesOp():
                (memory,), (offset,) = operands
                function = "ng_load_matrices_transposed" if op.transposed else "ng_load_matrices"
                return [[word] for word in self._unpack("u32", 4, f"{function}({memory} + {offset})")]
            case loops.BarrierOp():
                self._line("__syncwarp();" if op.warp else "__syncthreads();")
            case loops.CheckOp():  # The compare-and-swap keeps the first failure's status.
                status = self._messages.index(op.message.data) + 1
                self._line(f"if (!{operands[0][0]}) atomicCAS(status, 0, {status});")
            case loops.GridOp():
                ids = self._define("const idx", ["blockIdx.x", "threadIdx.x"])
                self._values |= {arg: [name] for arg, name in zip(op.body.block.args, ids, strict=True)}
                self._emit_block(op.body.block)
            case scf.ForOp():
                return self._emit_for(op, operands)
            case scf.IfOp():
                return self._emit_if(op, operands[0][0])
            case func.ReturnOp():
                pass
            case _:
                return self._emit_memory_op(op, operands)
        return []

    def _emit_elementwise(self, op: Operation, operands: list[Lanes]) -> Lanes:
        """Emit an op of `EXPRESSIONS` for each lane. A scalar operand serves every lane."""
        result_type = op.results[0].type
        if isinstance(result_type, MemRefType):
            raise Unsupported("choosing between memories")
        spell = EXPRESSIONS[type(op)]

        def spell_lane(lane: int) -> str:
            return spell(op, *(lanes[lane] if len(lanes) > 1 else lanes[0] for lanes in operands))

        return self._define_result(op, map(spell_lane, range(width_of(result_type))))

    def _emit_reduction(self, op: vector.ReductionOp, lanes: Lanes) -> Lanes:
        """Combine a vector's lanes by a fixed tree, so that the rounding is the same in every run."""
        while len(lanes) > 1:
            half = len(lanes) // 2
            pairs = zip(lanes[:half], lanes[half : 2 * half], strict=True)
            odd_one_out = lanes[2 * half :]
            combined = self._define_result(op, (combine_lanes(op, a, b) for a, b in pairs))
            lanes = [*combined, *odd_one_out]
        return lanes

    def _emit_for(self, op: scf.ForOp, operands: list[Lanes]) -> Sequence[Lanes]:
        (start,), (stop,), (step,), *initial = operands
        carried = [self._define(c_type(x.type), lanes) for x, lanes in zip(op.results, initial, strict=True)]
        counter = self._fresh_name("k")
        self._values.update(zip(op.body.block.args, [[counter], *carried], strict=True))
        if loops.UNROLL in op.attributes:
            self._line("#pragma unroll")
        with self._braces(f"for (idx {counter} = {start}; {counter} < {stop}; {counter} += {step})"):
            self._emit_block(op.body.block, carried)
        return carried

    def _emit_if(self, op: scf.IfOp, condition: str) -> Sequence[Lanes]:
        results = []
        for result in op.results:
            names = [self._fresh_name() for _ in range(width_of(result.type))]
            self._line(f"{c_type(result.type)} {', '.join(names)};")
            results.append(names)
        then, otherwise = op.regions
        with self._braces(f"if ({condition})"):
            self._emit_block(then.block, results)
        does_more_than_yield = bool(otherwise.blocks) and len(otherwise.block.ops) > 1
        if results or does_more_than_yield:
            with self._braces("else"):
                self._emit_block(otherwise.block, results)
        return results

    def _emit_memory_op(self, op: Operation, operands: list[Lanes]) -> Sequence[Lanes]:
        """Emit an op that allocates or accesses memory, or raise `Unsupported` for any other."""
        match op, operands:
            case loops.SharedOp() | memref.AllocaOp(), []:
                return [[self._emit_array(op)]]
            case loops.ViewOp(), [[memory], [offset]]:
                pointer = f"{c_type(op.results[0].type)} *"
                return [self._define(f"{pointer}const", [f"({pointer})({memory} + {offset})"])]
            case memref.LoadOp() | vector.LoadOp(), [[memory], [offset]]:
                return [self._emit_load(op, memory, offset)]
            case memref.StoreOp() | vector.StoreOp(), [values, [memory], [offset]]:
                self._emit_store(op, values, memory, offset)
                return []
            case loops.GatherOp(), [[memory], offsets, mask]:
                loads = (f"{on} ? {memory}[{offset}] : 0" for on, offset in zip(mask, offsets, strict=True))
                return [self._define_result(op, loads)]
            case loops.ScatterOp(), [[memory], offsets, mask, values]:
                for on, offset, value in zip(mask, offsets, values, strict=True):
                    self._line(f"if ({on}) {memory}[{offset}] = {value};")
                return []
        raise Unsupported("this op")

    def _emit_array(self, op: Operation) -> str:
        """Declare a block's shared array or a thread's own, and return its name."""
        type = op.results[0].type
        assert isinstance(type, MemRefType)
        if not type.has_static_shape():
            raise Unsupported("memory of a run-time size")
        name = self._fresh_name("m")
        qualifiers = f"__shared__ __align__({WIDEST_ACCESS}) " if isinstance(op, loops.SharedOp) else ""
        self._line(f"{qualifiers}{c_type(type)} {name}[{type.element_count()}];")
        return name

    def _emit_load(self, op: Operation, memory: str, offset: str) -> Lanes:
        type = op.results[0].type
        lanes: list[str] = []
        for width, lvalue in _split_access(op.operands[0], memory, offset, width_of(type)):
            if width > 1:
                lanes += self._unpack(c_type(type), width, lvalue)
            else:
                lanes += self._define_result(op, [lvalue])
        return lanes

    def _emit_store(self, op: Operation, values: Lanes, memory: str, offset: str) -> None:
        element = c_type(op.operands[0].type)
        remaining = iter(values)
        for width, lvalue in _split_access(op.operands[1], memory, offset, len(values)):
            lanes = list(islice(remaining, width))
            value = _pack(element, lanes) if width > 1 else lanes[0]
            self._line(f"{lvalue} = {value};")


def _exchanged_buffers(grid: loops.GridOp) -> Iterator[SSAValue]:
    """Yield the buffers that may carry values between threads: those written in a kernel with a barrier.

    They must not be `__restrict__`, because NVRTC moves a restricted access across a barrier.
    """
    if not ops_of(loops.BarrierOp, grid):
        return
    for op in grid.walk():
        if isinstance(op, memref.StoreOp | vector.StoreOp | loops.ScatterOp):
            memory: SSAValue = next(x for x in op.operands if isinstance(x.type, MemRefType))
            while isinstance(memory.owner, loops.ViewOp):
                memory = memory.owner.source
            yield memory


def _pack(element: str, lanes: Lanes) -> str:
    """Return an expression of the prelude's type `Pack`, such as `Pack<float, 2>{{a, b}}`."""
    return f"Pack<{element}, {len(lanes)}>" + "{{" + ", ".join(lanes) + "}}"


def _split_access(memory: SSAValue, name: str, offset: str, width: int) -> Iterator[tuple[int, str]]:
    """Split a vector's load or store into instructions. Yield each one's width and its C++ lvalue.

    Inside a `loops.grid` a vector access must be aligned, so each piece can be one `Pack`.
    """
    element = element_of(memory.type)
    if isinstance(memory.owner, memref.AllocaOp):
        widest = 1  # A thread's own array is meant to become registers, one for each element.
    else:
        widest = WIDEST_ACCESS // getattr(element, "size", WIDEST_ACCESS)  # `index` has no fixed size.
    size = min(width, widest)
    for first in range(0, width, size):
        index = f"{offset} + {first}" if first else offset
        if size > 1:
            yield size, f"*(Pack<{c_type(element)}, {size}> *)({name} + {index})"
        else:
            yield size, f"{name}[{index}]"


@contextmanager
def _reported_at(op: Operation) -> Iterator[None]:
    """Turn an `Unsupported` into the user's error, located at `op`."""
    try:
        yield
    except Unsupported as missing:
        raise missing.at(op, "CUDA") from None
