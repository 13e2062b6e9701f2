"""A builder of structured loops that hoists loop-invariant index arithmetic as it goes.

Loop counters are variables in symbolic `Length` expressions. An expression becomes ops at its first use
and is reused after that, and each partial sum goes in the outermost loop where its variables are defined.
So the back end needs no optimisation passes. The algebra of `Length` takes every variable to be non-negative.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, UnitAttr, VectorType, f16, f32, i16
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ngraph.dialects import loops
from ngraph.dialects.attributes import Bound
from ngraph.dialects.symbolic.lengths import (
    Atom,
    Length,
    SymInt,
    as_variable,
    from_atom,
    from_term,
    from_terms,
    is_nonnegative,
    maximum,
    names,
    variable,
)
from ngraph.support.dtypes import F16, DType
from ngraph.support.targets import CACHE_LINE
from ngraph.support.third_party.xdsl_ops import append_op, create_op
from ngraph.transforms.loops import halves
from ngraph.transforms.loops.values import INDEX, ValueBuilder

Carried = Sequence[SSAValue]
"""The values that a loop carries from step to step, or that a branch yields."""

_MAX_CHAINED_TERMS = 33
"""The longest sum that is built term by term. A longer one is halved, or it would overflow Python's stack."""


@dataclass
class _Scope:
    """A block that is being built, with the index expressions that have been computed in it."""

    block: Block
    indices: dict[Length, SSAValue] = field(default_factory=dict)


class _Variable(NamedTuple):
    """The value of an index variable, and the depth of the scope that defines it."""

    value: SSAValue
    depth: int


class LoopBuilder(ValueBuilder):
    """A builder of one function's loops, branches, indices and memory accesses.

    A loop or a branch is inserted only after its body is built, so ops hoisted from the body land before it.
    """

    is_for_cpu = True

    def __init__(self, block: Block, converts_f16: bool = False) -> None:
        """`converts_f16` says that the target has instructions to convert between f16 and f32."""
        super().__init__()
        self._converts_f16 = converts_f16
        self._scopes = [_Scope(block)]
        self._variables: dict[str, _Variable] = {}
        self._depth = 0
        """The index in `_scopes` of the block where ops now go."""
        self._task_depth = 0
        """The index in `_scopes` of the body of the current parallel task, or 0 outside any."""
        self.ranges: dict[str, Length] = {}
        """The exclusive upper bound of each variable for which one is known."""

    def insert(self, op: Operation, *, constant: bool = False) -> None:
        depth = 0 if constant else self._depth
        append_op(self._scopes[depth].block, op)

    @contextmanager
    def _at_depth(self, depth: int) -> Iterator[None]:
        """Send ops to an enclosing scope for a while."""
        previous = self._depth
        self._depth = depth
        yield
        self._depth = previous

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        """Open a new innermost scope, and send ops to it."""
        self._scopes.append(_Scope(block))
        with self._at_depth(len(self._scopes) - 1):
            yield
        self._scopes.pop()

    @contextmanager
    def _inside_task(self, block: Block) -> Iterator[None]:
        """Open the scope of a parallel task, which is as far out as its scratch memory is hoisted."""
        with self._inside(block):
            previous = self._task_depth
            self._task_depth = self._depth
            yield
            self._task_depth = previous

    # Indices.

    def bind(self, value: SSAValue, name: str | None = None) -> SymInt:
        """Return a variable that stands for an index or a vector of indices, which must not be negative."""
        name = name or f"v{len(self._variables)}"
        self._variables[name] = _Variable(value, self._depth)
        return variable(name)

    def let(self, value: Length) -> Length:
        """Compute a non-negative expression and return a variable for it, to keep later expressions small."""
        if isinstance(value, int) or as_variable(value):
            return value
        with self._at_depth(self._depth_of(value)):
            return self.bind(self.index(value))

    def lane(self, width: int) -> SymInt:
        """Return the variable whose value is the vector 0, 1, ..., width - 1."""
        name = f"lane{width}"
        if name not in self._variables:
            with self._at_depth(0):
                type = VectorType(INDEX, [width])
                steps = DenseIntOrFPElementsAttr.from_list(type, range(width))
                self.bind(self.make(arith.ConstantOp, [], type, value=steps), name)
        return variable(name)

    def is_vector(self, name: str) -> bool:
        """Tell whether a variable holds a vector of indices."""
        return isinstance(self._variables[name].value.type, VectorType)

    def varies_by_lane(self, value: Length) -> bool:
        """Tell whether an expression uses a variable that holds a vector."""
        return any(self.is_vector(name) for name in names(value))

    def _depth_of(self, value: Length) -> int:
        """Return the depth of the outermost scope in which an expression can be computed."""
        return max([self._variables[name].depth for name in value.names]) if isinstance(value, SymInt) else 0

    def index(self, value: Length) -> SSAValue:
        """Return an expression's SSA value. Its ops are built once, in the outermost scope that allows it."""
        if isinstance(value, int):
            return self.constant(value, INDEX)
        depth = self._depth_of(value)
        computed = self._scopes[depth].indices
        result = computed.get(value)
        if result is None:
            previous = self._depth  # This is `_at_depth`, which would be most of this function's time.
            self._depth = depth
            result = self._build_sum(value) if len(value.terms) > 1 else self._build_term(value)
            self._depth = previous
            computed[value] = result
        return result

    def _build_sum(self, value: SymInt) -> SSAValue:
        """Build a sum of several terms, in an order that leaves the most to hoist."""
        if len(value.terms) > _MAX_CHAINED_TERMS:
            middle = len(value.terms) // 2
            first_half = self.index(from_terms(value.terms[:middle]))
            second_half = self.index(from_terms(value.terms[middle:]))
            return self.apply(arith.AddiOp, first_half, second_half)
        # The constant is added last, as it can become part of an address. Before it comes the innermost term.
        parts = [from_term(term) for term in value.terms]
        last = parts[-1] if isinstance(parts[-1], int) else max(parts, key=self._depth_of)
        return self.apply(arith.AddiOp, self.index(value - last), self.index(last))

    def _build_term(self, value: SymInt) -> SSAValue:
        """Build a product. Its innermost factor is multiplied in last, so that the rest is hoisted."""
        ((atoms, coefficient),) = value.terms
        if len(atoms) == 1 and coefficient == 1:
            return self._build_atom(atoms[0])
        innermost = max([from_atom(atom) for atom in atoms], key=self._depth_of)
        return self.apply(arith.MuliOp, self.index(innermost), self.index(value // innermost))

    def _build_atom(self, atom: Atom) -> SSAValue:
        """Build a variable, or a `min`, `max`, `floordiv` or `mod` of two expressions."""
        if atom.function is None:
            return self._variables[atom.name].value
        a, b = atom.args
        if atom.function == "min":
            return self.apply(arith.MinSIOp, self.index(a), self.index(b))
        if atom.function == "max":
            return self.apply(arith.MaxSIOp, self.index(a), self.index(b))
        return self._build_division(a, b, wants_remainder=atom.function == "mod")

    def _build_division(self, a: Length, b: Length, wants_remainder: bool) -> SSAValue:
        """Build `a // b` or `a % b`, either of which is 0 if `b` is."""
        # The division must not trap: it may be hoisted out of a loop that never runs because `b` is zero.
        divisor = self.index(maximum(b, 1))
        if is_nonnegative(a):
            result = self.apply(arith.RemUIOp if wants_remainder else arith.DivUIOp, self.index(a), divisor)
        else:
            result = self.apply(arith.FloorDivSIOp, self.index(a), divisor)
            if wants_remainder:
                result = self.apply(arith.SubiOp, self.index(a), self.apply(arith.MuliOp, result, divisor))
        if is_nonnegative(b - 1):
            return result
        return self.select(self.compare("eq", self.index(b), 0), 0, result)

    def in_bounds(self, bounds: Sequence[Bound]) -> SSAValue:
        """Return the condition that `0 <= position < length` holds for every bound."""
        # As an unsigned number, a negative position is above any length.
        tests = [self.compare("ult", self.index(position), self.index(length)) for position, length in bounds]
        return self.all_of(tests)

    # Memory. Offsets count elements.

    def view(self, memory: SSAValue, offset: Length, type: Attribute | None = None) -> SSAValue:
        """Return the memory from an offset onwards, as the memref type `type` if one is given."""
        if offset == 0 and type in (None, memory.type):
            return memory
        return self.make(loops.ViewOp, [memory, self.index(offset)], type or memory.type)

    def load(self, memory: SSAValue, offset: Length, type: Attribute) -> SSAValue:
        """Load a scalar, or a vector of contiguous elements."""
        kind = vector.LoadOp if isinstance(type, VectorType) else memref.LoadOp
        return self.make(kind, [memory, self.index(offset)], type)

    def store(self, value: SSAValue, memory: SSAValue, offset: Length) -> None:
        kind = vector.StoreOp if isinstance(value.type, VectorType) else memref.StoreOp
        self.insert(create_op(kind, operands=[value, memory, self.index(offset)]))

    def prefetch(self, memory: SSAValue, offset: Length) -> None:
        self.insert(create_op(loops.PrefetchOp, operands=[memory, self.index(offset)]))

    def can_vectorize(self, memory: SSAValue, offset: Length, width: int, is_masked: bool) -> bool:
        """Tell whether `width` contiguous elements can be one load or store. On a CPU they always can."""
        return True

    def scratch(self, element: Attribute, size: int) -> SSAValue:
        """Allocate an array that is private to the current task. The back end keeps it off a small stack."""
        alloca = memref.AllocaOp.get(element, CACHE_LINE, [size])
        with self._at_depth(self._task_depth):
            self.insert(alloca)
        return alloca.memref

    # 16-bit floats, which are held as their bits.

    def widen(self, half: SSAValue, dtype: DType) -> SSAValue:
        """Convert the bits of a 16-bit float to an f32."""
        if dtype == F16 and self._converts_f16:
            return self.convert(self.bitcast(half, f16), f32)
        return halves.widen(self, half, dtype)

    def narrow(self, value: SSAValue, dtype: DType) -> SSAValue:
        """Convert an f32 to the bits of a 16-bit float."""
        if dtype == F16 and self._converts_f16:
            return self.bitcast(self.convert(value, f16), i16)
        return halves.narrow(self, value, dtype)

    # Control flow. Each callback is called while the IR is built, and builds the ops of a body.

    def loop(
        self,
        start: Length,
        count: Length,
        body: Callable[[Length, Carried], Carried],
        carried: Carried = (),
        unroll: bool = False,
    ) -> Carried:
        """Build a loop of `count` steps from `start`, and return the values that its last step leaves.

        `body(i, carried)` returns the values for the next step. A count of 0 or 1 needs no `scf.for`.
        """
        if isinstance(count, int) and count <= 1:
            return body(self.let(start), carried) if count == 1 else carried
        limits = [self.index(start), self.index(start + count), self.index(1)]
        types = [value.type for value in carried]
        block = Block(arg_types=[INDEX, *types])
        with self._inside(block):
            results = body(self.bind(block.args[0]), block.args[1:])
            self.insert(create_op(scf.YieldOp, operands=results))
        op = create_op(scf.ForOp, operands=[*limits, *carried], result_types=types, regions=[Region(block)])
        if unroll:
            op.attributes[loops.UNROLL] = UnitAttr()
        self.insert(op)
        return op.results

    def for_each(self, start: Length, count: Length, body: Callable[[Length], object]) -> None:
        """Build a loop that carries no values."""

        def step(i: Length, carried: Carried) -> Carried:
            body(i)
            return ()

        self.loop(start, count, step)

    def branch(
        self, condition: SSAValue, then: Callable[[], Carried], otherwise: Callable[[Carried], Carried]
    ) -> Carried:
        """Build an `scf.if` and return its results. `otherwise` gets `then`'s values, to see their types."""
        then_block = Block()
        with self._inside(then_block):
            values = then()
            self.insert(create_op(scf.YieldOp, operands=values))
        else_block = Block()
        with self._inside(else_block):
            self.insert(create_op(scf.YieldOp, operands=otherwise(values)))
        types = [value.type for value in values]
        regions = [Region(then_block), Region(else_block)]
        op = create_op(scf.IfOp, operands=[condition], result_types=types, regions=regions)
        self.insert(op)
        return op.results

    def repeat_while(self, condition: Callable[[], SSAValue], body: Callable[[], object]) -> None:
        """Build an `scf.while` that carries no values."""
        before = Block()
        with self._inside(before):
            self.insert(create_op(scf.ConditionOp, operands=[condition()]))
        after = Block()
        with self._inside(after):
            body()
            self.insert(create_op(scf.YieldOp))
        self.insert(create_op(scf.WhileOp, regions=[Region(before), Region(after)]))

    def parallel(self, count: Length, body: Callable[[Length], object]) -> None:
        """Build `count` tasks for the thread pool. `body` gets the task's number."""
        tasks = self.index(count)
        block = Block(arg_types=[INDEX])
        with self._inside_task(block):
            body(self.bind(block.args[0]))
        self.insert(create_op(loops.ParallelOp, operands=[tasks], regions=[Region(block)]))
