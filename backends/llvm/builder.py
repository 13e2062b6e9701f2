"""LLVM's types, and an IR builder that also knows loops, vectors and intrinsics."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias

from llvmlite import ir
from xdsl.dialects.builtin import IndexType, IntegerType, MemRefType, VectorType, f32, f64
from xdsl.ir import Attribute

from ngraph.backends.unsupported import Unsupported

Value: TypeAlias = Any
"""An `llvmlite.ir` value or type."""

Body: TypeAlias = Callable[[Value, Sequence[Value]], Sequence[Value]]

I8, I32, I64 = map(ir.IntType, (8, 32, 64))
POINTER, VOID = ir.PointerType(), ir.VoidType()


@cache
def llvm_type(type: Attribute) -> Value:
    match type:
        case VectorType() if type.get_num_dims() == 1:
            return ir.VectorType(llvm_type(type.element_type), type.element_count())
        case MemRefType() if type.get_num_dims() == 1:
            return POINTER
        case IndexType():
            return I64
        case IntegerType():
            return ir.IntType(type.bitwidth)
    if type in (f32, f64):
        return ir.FloatType() if type == f32 else ir.DoubleType()
    raise Unsupported(f"the type {type}")


def element_type(type: Value) -> Value:
    return type.element if isinstance(type, ir.VectorType) else type


def is_float(type: Value) -> bool:
    return not isinstance(element_type(type), ir.IntType)


def element_bytes(type: Value) -> int:
    element = element_type(type)
    return (
        max(element.width // 8, 1)
        if isinstance(element, ir.IntType)
        else 4 << isinstance(element, ir.DoubleType)
    )


def _suffix(type: Value) -> str:
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{_suffix(type.element)}"
    return "p0" if type == POINTER else str(type.intrinsic_name)


class _Line(ir.Value):  # type: ignore[misc]
    """An instruction that is text from the start, which costs a fraction of what llvmlite's own do."""

    def __init__(self, type: Value, name: str, text: str) -> None:
        self.type, self._reference = type, f'%"{name}"'
        self._text = text if type is VOID else f"{self._reference} = {text}"

    def get_reference(self) -> str:
        return self._reference

    def __str__(self) -> str:
        return self._text


def _typed(value: Value) -> str:
    return f"{value.type} {value.get_reference()}"


@cache
def _undefined(type: Value) -> Value:
    return ir.Constant(type, ir.Undefined)


@cache
def _lane_numbers(lanes: tuple[int, ...]) -> Value:
    return ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))


class Builder(ir.IRBuilder):  # type: ignore[misc]
    def _line(self, type: Value, text: str) -> Value:
        self._insert(line := _Line(type, self.block.scope.register("", deduplicate=True), text))
        return line

    def binary(self, name: str, a: Value, b: Value) -> Value:
        return self._line(a.type, f"{name} {_typed(a)}, {b.get_reference()}")

    def shuffle(self, a: Value, b: Value, lanes: Iterable[int]) -> Value:
        numbers = _lane_numbers(tuple(lanes))
        type = (
            a.type
            if numbers.type.count == a.type.count
            else ir.VectorType(a.type.element, numbers.type.count)
        )
        return self._line(type, f"shufflevector {_typed(a)}, {_typed(b)}, {numbers}")

    def external(self, name: str, result: Value, arguments: Sequence[Value]) -> Value:
        function = self.module.globals.get(name)
        if function is None:
            function = ir.Function(self.module, ir.FunctionType(result, [x.type for x in arguments]), name)
        return self._line(
            result, f"call {result} {function.get_reference()}({', '.join(map(_typed, arguments))})"
        )

    def intrinsic(
        self, name: str, arguments: Sequence[Value], result: Value = None, overloads: Sequence[Value] = ()
    ) -> Value:
        result = result or arguments[0].type
        return self.external(
            ".".join(["llvm", name, *map(_suffix, overloads or [result])]), result, arguments
        )

    def stack_slot(self, type: Value) -> Value:
        """In the entry block, so that a loop reuses it."""
        with self.goto_block(self.function.entry_basic_block):
            self.position_at_start(self.block)
            slot = self.alloca(type)
        slot.type = POINTER
        return slot

    def loop(
        self, start: Value, stop: Value, step: Value, carried: Sequence[Value], body: Body
    ) -> Sequence[Value]:
        """A counted loop, tested at the bottom. `body(i, carried)` returns what the next step carries."""
        runs = all(isinstance(x, ir.Constant) for x in (start, stop)) and start.constant < stop.constant
        before, top, after = self.block, self.append_basic_block("loop"), self.append_basic_block("after")
        if runs:
            self.branch(top)
        else:
            self.cbranch(self.icmp_signed("<", start, stop), top, after)
        self.position_at_end(top)
        counter, *inside = phis = [self.phi(x.type) for x in (start, *carried)]
        results = body(counter, inside)
        following = self.add(counter, step, flags=["nsw"])
        bottom = self.block
        for phi, first, later in zip(phis, (start, *carried), (following, *results), strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(later, bottom)
        self.cbranch(self.icmp_signed("<", following, stop), top, after)
        self.position_at_end(after)
        return results if runs else self.merge([(carried, before), (results, bottom)])

    def merge(self, arrivals: Sequence[tuple[Sequence[Value], Value]]) -> list[Value]:
        """Values that come by way of different blocks."""
        phis = [self.phi(x.type) for x in arrivals[0][0]]
        for values, block in arrivals:
            for phi, value in zip(phis, values, strict=True):
                phi.add_incoming(value, block)
        return phis

    def splat(self, value: Value, type: Value) -> Value:
        if not isinstance(type, ir.VectorType):
            return value
        if isinstance(value, ir.Constant):
            return _Splat(type, value)
        first = self._line(type, f"insertelement {_undefined(type)}, {_typed(value)}, i32 0")
        return self.shuffle(first, first, [0] * type.count)

    def address(self, memory: Value, offset: Value, element: Value) -> Value:
        return self._line(
            memory.type, f"getelementptr {element_type(element)}, {_typed(memory)}, {_typed(offset)}"
        )

    def read(self, pointer: Value, type: Value) -> Value:
        return self._line(type, f"load {type}, {_typed(pointer)}, align {element_bytes(type)}")

    def write(self, value: Value, pointer: Value) -> None:
        self._line(VOID, f"store {_typed(value)}, {_typed(pointer)}, align {element_bytes(value.type)}")

    def prefetch(self, pointer: Value) -> None:
        read_into_l2 = [I32(0), I32(2), I32(1)]
        self.intrinsic("prefetch", [pointer, *read_into_l2], VOID, [POINTER])

    def lane_addresses(self, memory: Value, offsets: Value, type: Value) -> Value:
        addresses = self.address(memory, offsets, type)
        addresses.type = ir.VectorType(POINTER, type.count)
        return addresses

    def extremum(self, predicate: str, a: Value, b: Value) -> Value:
        """NumPy's maximum or minimum. LLVM's also orders the zeros, at several times the cost on x86."""
        if isinstance(b, ir.Constant):
            a, b = b, a
        chosen = self.select(self.fcmp_ordered(predicate, a, b), a, b)  # b, if either is NaN.
        if isinstance(a, ir.Constant) and not _is_nan(a):
            return chosen
        return self.select(self.fcmp_unordered("uno", a, a), a, chosen)

    def floor_divide(self, a: Value, b: Value) -> Value:
        zero = ir.Constant(a.type, None)
        rest = self.srem(a, b)
        rounded_up = self.and_(
            self.icmp_signed("!=", rest, zero), self.icmp_signed("<", self.xor(rest, b), zero)
        )
        return self.sub(self.sdiv(a, b), self.zext(rounded_up, a.type))

    def by_lane(self, function: str, x: Value) -> Value:
        """Call a function of libm for which LLVM has no intrinsic."""
        name = function + ("f" if element_bytes(x.type) == 4 else "")
        if not isinstance(x.type, ir.VectorType):
            return self.external(name, x.type, [x])
        for lane in map(I32, range(x.type.count)):
            x = self.insert_element(
                x, self.external(name, x.type.element, [self.extract_element(x, lane)]), lane
            )
        return x


class _Splat(ir.FormattedConstant):  # type: ignore[misc]
    def __init__(self, type: Value, scalar: Value) -> None:
        self.type, self.constant, self.scalar = type, f"splat ({scalar})", scalar


def _is_nan(constant: Value) -> bool:
    value = (constant.scalar if isinstance(constant, _Splat) else constant).constant
    return bool(value != value)
