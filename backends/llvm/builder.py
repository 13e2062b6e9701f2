"""The LLVM types of loops-level values, and an LLVM IR builder with loops, vectors and intrinsics."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias

from llvmlite import ir
from xdsl.dialects.builtin import IndexType, IntegerType, MemRefType, VectorType, f16, f32, f64
from xdsl.ir import Attribute

from ngraph.backends.unsupported import Unsupported
from ngraph.support.third_party.llvmlite import insert_text

Value: TypeAlias = Any
"""An `llvmlite.ir` value or type."""

Body: TypeAlias = Callable[[Value, Sequence[Value]], Sequence[Value]]
"""A callback that builds a loop's body from its counter and carried values, and returns the next values."""

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
POINTER = ir.PointerType()
VOID = ir.VoidType()
_FLOATS: dict[Attribute, Value] = {f16: ir.HalfType(), f32: ir.FloatType(), f64: ir.DoubleType()}


@cache
def llvm_type(type: Attribute) -> Value:
    """Return the LLVM type of a loops-level type, or raise `Unsupported`. A memref is a bare pointer."""
    match type:
        case VectorType() if type.get_num_dims() == 1:
            return ir.VectorType(llvm_type(type.element_type), type.element_count())
        case MemRefType() if type.get_num_dims() == 1:
            return POINTER
        case IndexType():
            return I64
        case IntegerType():
            return ir.IntType(type.bitwidth)
    if type in _FLOATS:
        return _FLOATS[type]
    raise Unsupported(f"the type {type}")


def element_type(type: Value) -> Value:
    return type.element if isinstance(type, ir.VectorType) else type


def is_float(type: Value) -> bool:
    return not isinstance(element_type(type), ir.IntType)


def element_bytes(type: Value) -> int:
    """Return the size of a scalar, or of one element of a vector."""
    element = element_type(type)
    if isinstance(element, ir.IntType):
        return max(element.width // 8, 1)
    return {ir.HalfType: 2, ir.DoubleType: 8}.get(element.__class__, 4)


def _intrinsic_suffix(type: Value) -> str:
    """Return a type as the name of an overloaded intrinsic spells it, such as `v8f32`."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{_intrinsic_suffix(type.element)}"
    return "p0" if type == POINTER else str(type.intrinsic_name)


def _typed(value: Value) -> str:
    """Return the text of an operand with its type, such as `i64 %x`."""
    return f"{value.type} {value.get_reference()}"


def _incoming(value: Value, block: Value) -> str:
    return f"[{value.get_reference()}, {block.get_reference()}]"


@cache
def _undefined(type: Value) -> Value:
    return ir.Constant(type, ir.Undefined)


@cache
def _shuffle_mask(lanes: tuple[int, ...]) -> Value:
    return ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))


class _Splat(ir.FormattedConstant):  # type: ignore[misc]
    """A constant vector with the same scalar in every lane."""

    def __init__(self, type: Value, scalar: Value) -> None:
        self.type = type
        self.constant = f"splat ({scalar})"
        self.scalar = scalar


def _is_nan(constant: Value) -> bool:
    scalar = constant.scalar if isinstance(constant, _Splat) else constant
    return bool(scalar.constant != scalar.constant)


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """An extension of llvmlite's builder. The most frequent instructions are written as text, for speed."""

    def binary(self, name: str, a: Value, b: Value) -> Value:
        """Insert a binary instruction, such as `fadd`."""
        return insert_text(self, a.type, f"{name} {_typed(a)}, {b.get_reference()}")

    def add(self, a: Value, b: Value, flags: Sequence[str] = ()) -> Value:
        return self.binary(" ".join(["add", *flags]), a, b)

    def mul(self, a: Value, b: Value) -> Value:
        return self.binary("mul", a, b)

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        """Compare integers or floats by one of LLVM's predicates, such as "ult" or "oeq"."""
        type = ir.VectorType(I1, a.type.count) if isinstance(a.type, ir.VectorType) else I1
        kind = "fcmp" if is_float(a.type) else "icmp"
        return insert_text(self, type, f"{kind} {predicate} {_typed(a)}, {b.get_reference()}")

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return insert_text(
            self, if_true.type, f"select {_typed(condition)}, {_typed(if_true)}, {_typed(if_false)}"
        )

    def shuffle(self, a: Value, b: Value, lanes: Iterable[int]) -> Value:
        """Return a vector of the given lanes, which are numbered through `a` and then through `b`."""
        mask = _shuffle_mask(tuple(lanes))
        width = mask.type.count
        type = a.type if width == a.type.count else ir.VectorType(a.type.element, width)
        return insert_text(self, type, f"shufflevector {_typed(a)}, {_typed(b)}, {mask}")

    def splat(self, value: Value, type: Value) -> Value:
        """Return a scalar repeated in every lane of `type`, or the scalar itself if that is no vector."""
        if not isinstance(type, ir.VectorType):
            return value
        if isinstance(value, ir.Constant):
            return _Splat(type, value)
        first = insert_text(self, type, f"insertelement {_undefined(type)}, {_typed(value)}, i32 0")
        return self.shuffle(first, first, [0] * type.count)

    def extremum(self, predicate: str, a: Value, b: Value) -> Value:
        """Return the maximum for the predicate ">", or the minimum for "<". As in NumPy, NaN propagates.

        LLVM's intrinsics also order the two zeros, at several times the cost on x86.
        """
        # A constant goes first, since only `a` needs the test for NaN, and a constant is tested here.
        if isinstance(b, ir.Constant):
            a, b = b, a
        chosen = self.select(self.fcmp_ordered(predicate, a, b), a, b)  # This is `b` if either is NaN.
        if isinstance(a, ir.Constant) and not _is_nan(a):
            return chosen
        return self.select(self.fcmp_unordered("uno", a, a), a, chosen)

    def floor_divide(self, a: Value, b: Value) -> Value:
        """Divide signed integers, rounding down."""
        zero = ir.Constant(a.type, None)
        rest = self.srem(a, b)
        is_inexact = self.icmp_signed("!=", rest, zero)
        signs_differ = self.icmp_signed("<", self.xor(rest, b), zero)
        was_rounded_up = self.and_(is_inexact, signs_differ)
        return self.sub(self.sdiv(a, b), self.zext(was_rounded_up, a.type))

    # Calls.

    def external(self, name: str, result: Value, arguments: Sequence[Value]) -> Value:
        """Call a function by name, with `result` as its type. The first call declares it."""
        function = self.module.globals.get(name)
        if function is None:
            function = ir.Function(self.module, ir.FunctionType(result, [x.type for x in arguments]), name)
        listed = ", ".join(map(_typed, arguments))
        return insert_text(self, result, f"call {result} {function.get_reference()}({listed})")

    def keep_alive(self, value: Value) -> None:
        """Give a value a use that takes no instruction."""
        if "llvm.fake.use" not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(VOID, [], var_arg=True), "llvm.fake.use")
        insert_text(self, VOID, f"call void (...) @llvm.fake.use({_typed(value)})")

    def intrinsic(
        self, name: str, arguments: Sequence[Value], result: Value = None, overloads: Sequence[Value] = ()
    ) -> Value:
        """Call `llvm.<name>`. By default the result has the first argument's type.

        `overloads` are the types that the intrinsic's full name ends with, by default just the result's.
        """
        result = result or arguments[0].type
        suffixes = [_intrinsic_suffix(type) for type in overloads or [result]]
        return self.external(".".join(["llvm", name, *suffixes]), result, arguments)

    def call_libm(self, function: str, x: Value) -> Value:
        """Call a function of libm for which LLVM has no intrinsic, once for each lane."""
        name = f"{function}f" if element_bytes(x.type) == 4 else function
        if not isinstance(x.type, ir.VectorType):
            return self.external(name, x.type, [x])
        for lane in range(x.type.count):
            result = self.external(name, x.type.element, [self.extract_element(x, I32(lane))])
            x = self.insert_element(x, result, I32(lane))
        return x

    # Control flow.

    def loop(
        self, start: Value, stop: Value, step: Value, carried: Sequence[Value], body: Body
    ) -> Sequence[Value]:
        """Build a counted loop that is tested at the bottom, and return the final carried values."""
        has_constant_bounds = isinstance(start, ir.Constant) and isinstance(stop, ir.Constant)
        always_runs = has_constant_bounds and start.constant < stop.constant
        before = self.block
        top = self.append_basic_block("loop")
        after = self.append_basic_block("after")
        if always_runs:
            self.branch(top)
        else:
            self.cbranch(self.compare("slt", start, stop), top, after)

        self.position_at_end(top)
        phis = [self._phi([(x, before)]) for x in (start, *carried)]
        counter, *current = phis
        results = body(counter, current)
        next_counter = self.add(counter, step, flags=["nsw"])
        bottom = self.block
        for phi, later in zip(phis, (next_counter, *results), strict=True):
            phi.text += f", {_incoming(later, bottom)}"
        self.cbranch(self.compare("slt", next_counter, stop), top, after)

        self.position_at_end(after)
        return results if always_runs else self.merge([(carried, before), (results, bottom)])

    def merge(self, incoming: Sequence[tuple[Sequence[Value], Value]]) -> list[Value]:
        """Return phis that merge some values, given as a pair of values and block for each predecessor."""
        lists, blocks = zip(*incoming, strict=True)
        return [self._phi(list(zip(values, blocks, strict=True))) for values in zip(*lists, strict=True)]

    def _phi(self, incoming: Sequence[tuple[Value, Value]]) -> Value:
        type = incoming[0][0].type
        return insert_text(self, type, f"phi {type} {', '.join([_incoming(*pair) for pair in incoming])}")

    # Memory.

    def stack_slot(self, type: Value) -> Value:
        """Allocate stack memory. The `alloca` goes in the entry block, so that a loop reuses the memory."""
        with self.goto_block(self.function.entry_basic_block):
            self.position_at_start(self.block)
            slot = self.alloca(type)
        slot.type = POINTER  # llvmlite gives a typed pointer, and the memrefs here are opaque ones.
        return slot

    def address(self, memory: Value, offset: Value, element: Value) -> Value:
        """Return the address `offset` scalars past `memory`. `element` is their type, or a vector of it."""
        text = f"getelementptr {element_type(element)}, {_typed(memory)}, {_typed(offset)}"
        return insert_text(self, memory.type, text)

    def lane_addresses(self, memory: Value, offsets: Value, type: Value) -> Value:
        """Return a vector of addresses, from a vector of offsets, for gathering or scattering a `type`."""
        addresses = self.address(memory, offsets, type)
        addresses.type = ir.VectorType(POINTER, type.count)
        return addresses

    def read(self, pointer: Value, type: Value, alignment: int = 0) -> Value:
        """Load a scalar or a vector, which by default need only be aligned to one element."""
        alignment = alignment or element_bytes(type)
        return insert_text(self, type, f"load {type}, {_typed(pointer)}, align {alignment}")

    def write(self, value: Value, pointer: Value) -> None:
        """Store a scalar or a vector, which need only be aligned to one element."""
        alignment = element_bytes(value.type)
        insert_text(self, VOID, f"store {_typed(value)}, {_typed(pointer)}, align {alignment}")

    def prefetch(self, pointer: Value) -> None:
        # The arguments mean: for reading, with moderate locality, into the data cache.
        read_into_l2 = [I32(0), I32(2), I32(1)]
        self.intrinsic("prefetch", [pointer, *read_into_l2], VOID, [POINTER])
