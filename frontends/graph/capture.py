"""A graph as pure SSA. Ops run in their stated order, and each write makes a new value for later reads.

A kept tensor becomes an argument, and its last value a result that updates that argument.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, BlockArgument, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.diagnostics import place, unbound_symbols
from ngraph.dialects.functions import NAME, UPDATES
from ngraph.frontends.graph.checks import type_with
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Computed, Op, Steps, reachable, run_all
from ngraph.frontends.graph.state import Assign, DoAll, Sequential
from ngraph.frontends.positional import PositionalBuilder
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array
from ngraph.support.errors import UnmatchedAxesError
from ngraph.transforms.rewriting import remove_dead_ops


def _distinct(wanted: Iterable[str]) -> list[str]:
    """As `fresh_name` would give them in turn, but the many that share a name do not each count from 1."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for stem in wanted:
        while (name := f"{stem}{repeats[stem] or ''}") in names:
            repeats[stem] += 1
        names[name] = None
    return list(names)


class Capture:
    def __init__(
        self,
        parameters: Sequence[Tensor],
        counter: Tensor,
        memory_of: Callable[[Tensor], Array],
        placement_of: Callable[[Op], axes.Placement | None] = lambda _: None,
        labels_of: Callable[[Op], Sequence[str]] = lambda _: (),
    ) -> None:
        """`counter` is the kept tensor that random numbers come from. An op prints once for each label."""
        self._placement_of, self._labels_of = placement_of, labels_of
        self._printed: set[tuple[Op, SSAValue | None]] = set()
        self._block = Block()
        self._build = axes.AxesBuilder(self._block.add_op)
        self._parameters, self._counter, self._memory_of = parameters, counter, memory_of
        self._weights: dict[str, Array] = {}
        self._values: dict[Op, Any] = {}
        self._kept: dict[Tensor, BlockArgument] = {}
        self._first: dict[Tensor, SSAValue] = {p: self._argument(p) for p in parameters}
        self.versions: dict[Op, list[SSAValue]] = {p: [value] for p, value in self._first.items()}
        """The values that a gradient by an op is summed over, such as each one that a tensor has had."""
        self.state: dict[Tensor, SSAValue] = {}
        """The tensors that have been written."""
        self.independents: set[Op] = set()
        """The ops that some gradient is taken by."""
        self.assigned: dict[Assign, Any] = {}
        """The assignments that have run, in order, with their values."""
        self.seen: set[Assign] = set()
        """Those whose writes are in `state`. One op of a doall sees another's only if it depends on it."""
        self._behind: dict[Op, frozenset[Assign]] = {}
        self._has_doall = False
        self._holders: dict[Op, list[tuple[Op, int]]] = {}
        self._started: set[Op] = set()
        self._progress: dict[Sequential, int] = {}
        self._running: set[Sequential] = set()
        self.key: SSAValue | None = None
        """What random ops derive theirs from: the call's key, or the running loop step's."""
        self._keys_given = 0
        self.ops: Sequence[Op] = ()
        """All that the computation may run."""
        self.imported: dict[object, Any] = {}
        """What each importer has built so far."""

    def program(self, results: Sequence[Op]) -> Program:
        """Its results are the values of those ops that have one."""
        self.ops = list(reachable(results, into_bodies=True))
        for op in self.ops:
            if op._kind == "deriv":
                self.independents.add(op.args[-1])
            self._has_doall |= isinstance(op, DoAll)
            # Order cannot matter in a body, which writes nothing, nor to a leaf.
            if isinstance(op, Sequential | DoAll) and op._body is None:
                for position, item in enumerate(op.args):
                    if not item._is_leaf:
                        self._holders.setdefault(item, []).append((op, position))
        values = self.evaluate([op for op in results if not isinstance(op, Tensor)])
        returned = [self.read(op) if isinstance(op, Tensor) else values.pop(0) for op in results]
        returned = [value for value in returned if value is not None]
        self._build.placement = None
        if self.is_random:
            self.state[self._counter] = self._build.apply("add", self.read(self._counter), 1)
        # A variable that is a parameter keeps what it was given.
        final = {p: self._first[p] for p in self._parameters if p._kind != "placeholder"} | self.state
        updated = {
            self._keep(t): value for t, value in final.items() if t._kind != "placeholder" or t in self._kept
        }
        self._block.add_op(last := func.ReturnOp(*returned, *updated.values()))

        function = func.FuncOp("main", (self._block.arg_types, last.operand_types), Region(self._block))
        names = _distinct(str(tensor.name) for tensor in (*self._parameters, *self._kept))
        function.arg_attrs = (
            ArrayAttr(
                DictionaryAttr({NAME: StringAttr(name), **self._marks(tensor)})
                for name, tensor in zip(names, (*self._parameters, *self._kept), strict=True)
            )
            if names
            else None
        )
        marks = [{UPDATES: IntegerAttr(argument.index, 64)} for argument in updated]
        function.res_attrs = ArrayAttr(map(DictionaryAttr, [{}] * len(returned) + marks))
        module = ModuleOp([function])
        remove_dead_ops(module)
        for user, name in unbound_symbols(function):
            raise UnmatchedAxesError(
                f"{place(user)}axis '{name[1:]}' has no length, and no parameter has it unflattened; set one"
            )
        return Program(module, self._weights, [self._memory_of(tensor) for tensor in self._kept])

    # Running ops.

    def evaluate(self, ops: Sequence[Op]) -> list[Any]:
        stack: list[tuple[Op | None, Steps]] = [(None, run_all(ops))]
        value: Any = None
        while stack:
            running, steps = stack[-1]
            try:
                op = steps.send(value)
            except StopIteration as done:
                value = done.value
                stack.pop()
            except VerifyException as error:
                at = f"{running._place}: {running._kind}: " if running else ""
                raise UnmatchedAxesError(f"{at}{error}") from None
            else:
                value = self.read(op) if isinstance(op, Tensor) else self._values.get(op)
                if op in self._behind:
                    self.reveal(self._behind[op])
                if not isinstance(op, Tensor) and op not in self._values:
                    stack.append((op, self._run(op)))
        return list(value)

    def _run(self, op: Op) -> Steps:
        for order, position in self._sequences_around(op):
            yield from self.run_in_order(order, position)
        if op not in self._values:  # Those before it may have needed it.
            self._started.add(op)
            value = yield from op._steps(self)
            self._print(op, self._values.setdefault(op, self.distinct(op, value)))
            if self._has_doall:
                self._behind[op] = self.writes_behind(op)
        return self._values[op]

    def _sequences_around(self, op: Op) -> list[tuple[Sequential, int]]:
        """Where an op stands in sequences, itself or inside their sequences and doalls. Outermost first."""
        found, pending, visited = [], [op], set()
        while pending:
            for holder, position in self._holders.get(pending.pop(), ()):
                if isinstance(holder, Sequential):
                    found.append((holder, position))
                if holder not in self._started and holder not in visited:
                    visited.add(holder)
                    pending.append(holder)
        return found[::-1]

    def run_in_order(self, order: Sequential, count: int) -> Steps:
        """Run a sequence's first ops, unless we are here because one of those needs a later one."""
        if order not in self._running:
            self._running.add(order)
            while (position := self._progress.get(order, 0)) < count:
                yield order.args[position]
                self._progress[order] = position + 1
            self._running.remove(order)

    def distinct(self, op: Op, value: Any) -> Any:
        """An op that a gradient is taken by must not share its value with another."""
        return self.builder_for(op).make(axes.ReorderOp, [value]) if op in self.independents else value

    def has_run(self, op: Op) -> bool:
        return op in self._values

    def mark_run(self, op: Op, value: SSAValue) -> None:
        self._values[op] = value
        self._print(op, value)

    def _print(self, op: Op, value: Any) -> None:
        """An op prints once, and a tensor once for each value that it has."""
        if op is self._counter or not isinstance(value, SSAValue) or not (labels := self._labels_of(op)):
            return
        if (key := (op, value if isinstance(op, Tensor) else None)) not in self._printed:
            self._printed.add(key)
            build = copy(self._build)  # Another op may be in the middle of using it.
            build.location, build.placement = op._place.location(), None
            for label in map(StringAttr, labels):
                build.insert_any(axes.PrintOp.create(operands=[value], properties={"label": label}))

    def print_bypassed(self, op: Op) -> Steps:
        """For one whose arguments have run. It does not count as run, since that could change the order."""
        if isinstance(op, Computed) and self._labels_of(op):
            self._print(op, (yield from op._steps(self)))

    def builder_for(self, op: Op) -> axes.AxesBuilder:
        self._build.location = op._place.location()
        self._build.placement = self._marks(op).get(axes.PLACEMENT)
        return self._build

    def _marks(self, op: Op) -> dict[str, Attribute]:
        placement = self._placement_of(op)
        return {axes.PLACEMENT: axes.PlacementAttr(placement)} if placement else {}

    # Tensors.

    def type_of(self, tensor: Tensor) -> axes.TensorType:
        return type_with(tensor.axes, tensor.dtype)

    def read(self, tensor: Tensor) -> SSAValue:
        self._print(tensor, value := self._present(tensor))
        return value

    def _present(self, tensor: Tensor) -> SSAValue:
        if tensor in self.state:
            return self.state[tensor]
        if tensor not in self._first:
            if tensor._is_kept:
                self._first[tensor] = self._keep(tensor)
            elif tensor._kind == "temporary":
                # At the top, since the first read may be inside a body.
                zeros = axes.ConstantOp.of(0, self.type_of(tensor))
                zeros.location = tensor._place.location()
                Rewriter.insert_op(zeros, InsertPoint.at_start(self._block))
                self._first[tensor] = zeros.result
            else:
                raise user_error(
                    f"the computation needs the placeholder {tensor._described()} so make that a parameter"
                )
            self.versions.setdefault(tensor, []).append(self._first[tensor])
        return self._first[tensor]

    def writes_behind(self, op: Op) -> frozenset[Assign]:
        """The assignments that an op is or depends on."""
        own = frozenset([op] if isinstance(op, Assign) else [])
        parts = {part for part in (own, *(self._behind.get(arg) for arg in op.args)) if part}
        return parts.pop() if len(parts) == 1 else own.union(*parts)

    def reveal(self, assignments: Iterable[Assign]) -> None:
        """Put into `state` the writes that are not there yet, in the order in which they ran."""
        unseen = {each for each in assignments if each not in self.seen}
        for each in unseen if len(unseen) < 2 else [each for each in self.assigned if each in unseen]:
            self.seen.add(each)
            each._write(self, self.assigned[each])

    def write(self, tensor: Tensor, value: SSAValue) -> None:
        """A gradient passes through a temporary. Any other tensor is a leaf, whatever was written to it."""
        passes = tensor._kind == "temporary"
        value = self.distinct(tensor, value) if passes else self._build.apply("stop_gradient", value)
        self.state[tensor] = value
        self.versions.setdefault(tensor, []).append(value)

    def _argument(self, tensor: Tensor) -> BlockArgument:
        return self._block.insert_arg(self.type_of(tensor), len(self._block.args))

    def _keep(self, tensor: Tensor) -> BlockArgument:
        if tensor not in self._kept:
            self._memory_of(tensor)  # It may refuse, and says why better than the IR would.
            self._kept[tensor] = self._argument(tensor)
        return self._kept[tensor]

    def constant(self, op: Op, values: Array, names: Sequence[str]) -> SSAValue:
        build, type = (
            self.builder_for(op),
            axes.TensorType.of(dict(zip(names, values.shape, strict=True)), values.dtype),
        )
        if values.size <= axes.INLINE_ELEMENTS:
            return build.insert(axes.ConstantOp.of(values, type))
        key = fresh_name(f"constant.{len(self._weights)}", self._weights)
        self._weights[key] = values
        return build.make(axes.WeightOp, [], type, key=StringAttr(key))

    def positional_builder(self) -> PositionalBuilder:
        """For an importer that builds right into this program."""
        build = PositionalBuilder(self._block, prefix=f"imported{len(self.imported)}.")
        build.weights = self._weights
        return build

    # Random numbers.

    def fresh_key(self, op: Op) -> SSAValue:
        """A key that no other op, loop step or call gets."""
        build = self.builder_for(op)
        build.placement = None  # Every rank works keys out for itself.
        if self.key is None:
            self.key = axes.derive_key(build, self.read(self._counter), 1)
        self._keys_given += 1
        return axes.derive_key(build, self.key, self._keys_given)

    @property
    def is_random(self) -> bool:
        return self._keys_given > 0
