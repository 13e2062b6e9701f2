"""Building a function of structured loops, with its index arithmetic placed as far out as it can go.

Loop counters are variables in `Length` expressions. An expression becomes ops only when it is used,
once, and each partial sum goes in the outermost loop that knows its variables. So the back end needs
no optimisation passes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, UnitAttr, VectorType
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
from ngraph.support.dtypes import DType
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.loops import halves
from ngraph.transforms.loops.values import INDEX, Values

Carried = Sequence[SSAValue]


@dataclass
class _Scope:
    block: Block
    indices: dict[Length, SSAValue] = field(default_factory=dict)


class LoopBuilder(Values):
    """An op that holds a block is placed after that block is built, so hoisted ops land ahead of it."""

    is_for_cpu = True

    def __init__(self, block: Block) -> None:
        super().__init__()
        self._scopes = [_Scope(block)]
        self._variables: dict[str, tuple[SSAValue, int]] = {}
        self._depth = 0  # Where ops go now.
        self._task_depth = 0
        self.ranges: dict[str, Length] = {}
        """What some variables stay below."""

    def insert(self, op: Operation, *, constant: bool = False) -> None:
        self._scopes[0 if constant else self._depth].block.add_op(op)

    @contextmanager
    def _at(self, depth: int) -> Iterator[None]:
        outer, self._depth = self._depth, depth
        yield
        self._depth = outer

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        self._scopes.append(_Scope(block))
        with self._at(len(self._scopes) - 1):
            yield
        self._scopes.pop()

    @contextmanager
    def _task(self, block: Block) -> Iterator[None]:
        with self._inside(block):
            outer, self._task_depth = self._task_depth, self._depth
            yield
            self._task_depth = outer

    # Indices.

    def bind(self, value: SSAValue, name: str | None = None) -> SymInt:
        """A variable for an index, or a vector of indices, that is not negative."""
        name = name or f"v{len(self._variables)}"
        self._variables[name] = value, self._depth
        return variable(name)

    def named(self, value: Length) -> Length:
        """A variable for an expression that is not negative, so that what is built on it stays small."""
        if isinstance(value, int) or as_variable(value):
            return value
        with self._at(self._depth_of(value)):
            return self.bind(self.index(value))

    def lane(self, width: int) -> SymInt:
        """The variable whose value is the vector 0, 1, 2, ..."""
        name = f"lane{width}"
        if name not in self._variables:
            with self._at(0):
                type = VectorType(INDEX, [width])
                steps = DenseIntOrFPElementsAttr.from_list(type, range(width))
                self.bind(self.make(arith.ConstantOp, [], type, value=steps), name)
        return variable(name)

    def is_vector(self, name: str) -> bool:
        return isinstance(self._variables[name][0].type, VectorType)

    def _depth_of(self, value: Length) -> int:
        return max([0, *[self._variables[name][1] for name in names(value)]])

    def index(self, value: Length) -> SSAValue:
        if isinstance(value, int):
            return self.constant(value, INDEX)
        depth = self._depth_of(value)
        known = self._scopes[depth].indices
        if value not in known:
            with self._at(depth):
                known[value] = self._polynomial(value)
        return known[value]

    def _polynomial(self, value: SymInt) -> SSAValue:
        if (half := len(value.terms) // 2) > 16:  # Term by term, it would overflow Python's stack.
            halves = from_terms(value.terms[:half]), from_terms(value.terms[half:])
            return self.apply(arith.AddiOp, *map(self.index, halves))
        if len(value.terms) > 1:
            # Last the constant, which can become part of an address; before that, the innermost term.
            parts = [*map(from_term, value.terms)]
            last = parts[-1] if isinstance(parts[-1], int) else max(parts, key=self._depth_of)
            return self.apply(arith.AddiOp, self.index(value - last), self.index(last))
        ((atoms, coefficient),) = value.terms
        if len(atoms) == 1 and coefficient == 1:
            return self._atom(atoms[0])
        innermost = from_atom(max(atoms, key=lambda atom: self._depth_of(from_atom(atom))))
        return self.apply(arith.MuliOp, self.index(innermost), self.index(value // innermost))

    def _atom(self, atom: Atom) -> SSAValue:
        if atom.function is None:
            return self._variables[atom.name][0]
        a, b = atom.args
        if atom.function in ("min", "max"):
            return self.apply(
                arith.MinSIOp if atom.function == "min" else arith.MaxSIOp, self.index(a), self.index(b)
            )
        # It may have been hoisted out of a loop that never runs because the divisor is zero.
        divisor = self.index(maximum(b, 1))
        if is_nonnegative(a):
            result = self.apply(
                arith.DivUIOp if atom.function == "floordiv" else arith.RemUIOp, self.index(a), divisor
            )
        else:
            result = self.apply(arith.FloorDivSIOp, self.index(a), divisor)
            if atom.function == "mod":
                result = self.apply(arith.SubiOp, self.index(a), self.apply(arith.MuliOp, result, divisor))
        return (
            result if is_nonnegative(b - 1) else self.select(self.compare("eq", self.index(b), 0), 0, result)
        )

    def within(self, bounds: Sequence[Bound]) -> SSAValue:
        # As an unsigned number, a negative position is above any length.
        return self.all_of(
            [self.compare("ult", self.index(position), self.index(length)) for position, length in bounds]
        )

    # Memory.

    def view(self, memory: SSAValue, offset: Length, type: Attribute | None = None) -> SSAValue:
        if offset == 0 and type in (None, memory.type):
            return memory
        return self.make(loops.ViewOp, [memory, self.index(offset)], type or memory.type)

    def load(self, memory: SSAValue, offset: Length, type: Attribute) -> SSAValue:
        return self.make(
            vector.LoadOp if isinstance(type, VectorType) else memref.LoadOp,
            [memory, self.index(offset)],
            type,
        )

    def store(self, value: SSAValue, memory: SSAValue, offset: Length) -> None:
        kind = vector.StoreOp if isinstance(value.type, VectorType) else memref.StoreOp
        self.insert(kind.create(operands=[value, memory, self.index(offset)]))

    def prefetch(self, memory: SSAValue, offset: Length) -> None:
        self.insert(loops.PrefetchOp.create(operands=[memory, self.index(offset)]))

    def can_vectorize(self, memory: SSAValue, offset: Length, width: int, is_masked: bool) -> bool:
        """Whether elements that adjoin from an offset can be one access. On a CPU they always can."""
        return True

    def scratch(self, element: Attribute, size: int) -> SSAValue:
        """Memory for the running task. The back end keeps a large array off the stack."""
        with self._at(self._task_depth):
            self.insert(op := memref.AllocaOp.get(element, CACHE_LINE, [size]))
        return op.memref

    # 16-bit floats, which are held as their bits.

    def widen(self, half: SSAValue, dtype: DType) -> SSAValue:
        return halves.widen(self, half, dtype)

    def narrow(self, value: SSAValue, dtype: DType) -> SSAValue:
        return halves.narrow(self, value, dtype)

    # Control flow.

    def loop(
        self,
        start: Length,
        count: Length,
        body: Callable[[Length, Carried], Carried],
        carried: Carried = (),
        unroll: bool = False,
    ) -> Carried:
        """Run `body(i, carried)` for `count` steps from `start`. It returns what the next step carries."""
        if isinstance(count, int) and count <= 1:
            return body(self.named(start), carried) if count == 1 else carried
        limits = [self.index(start), self.index(start + count), self.index(1)]
        block = Block(arg_types=[INDEX, *(value.type for value in carried)])
        with self._inside(block):
            self.insert(scf.YieldOp.create(operands=body(self.bind(block.args[0]), block.args[1:])))
        types = [value.type for value in carried]
        self.insert(
            op := scf.ForOp.create(operands=[*limits, *carried], result_types=types, regions=[Region(block)])
        )
        op.attributes |= {loops.UNROLL: UnitAttr()} if unroll else {}
        return op.results

    def each(self, start: Length, count: Length, body: Callable[[Length], object]) -> None:
        def step(i: Length, carried: Carried) -> Carried:
            body(i)
            return ()

        self.loop(start, count, step)

    def branch(
        self, condition: SSAValue, then: Callable[[], Carried], otherwise: Callable[[Carried], Carried]
    ) -> Carried:
        """`otherwise` is shown what `then` gave, so that it can give values of the same types."""
        blocks = Block(), Block()
        with self._inside(blocks[0]):
            values = then()
            self.insert(scf.YieldOp.create(operands=values))
        with self._inside(blocks[1]):
            self.insert(scf.YieldOp.create(operands=otherwise(values)))
        types = [value.type for value in values]
        self.insert(
            op := scf.IfOp.create(
                operands=[condition], result_types=types, regions=[Region(b) for b in blocks]
            )
        )
        return op.results

    def repeat_while(self, condition: Callable[[], SSAValue], body: Callable[[], object]) -> None:
        before, after = Block(), Block()
        with self._inside(before):
            self.insert(scf.ConditionOp.create(operands=[condition()]))
        with self._inside(after):
            body()
            self.insert(scf.YieldOp.create())
        self.insert(scf.WhileOp.create(regions=[Region(before), Region(after)]))

    def parallel(self, count: Length, body: Callable[[Length], object]) -> None:
        tasks, block = self.index(count), Block(arg_types=[INDEX])
        with self._task(block):
            body(self.bind(block.args[0]))
        self.insert(loops.ParallelOp.create(operands=[tasks], regions=[Region(block)]))
