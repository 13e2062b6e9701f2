"""Capturing a graph with mutable tensors as one pure SSA function of the axes level.

Ops are evaluated in their stated order, and each write makes a new SSA value for later reads. A persistent
tensor becomes an argument of the function, and its last value a result that updates that argument:

    sequential([assign(w, w + x), w * 2])       func @main(%x, %w) -> (_, _ {updates = 1}):
                                                    %new = add %w, %x
                                                    %y = mul %new, 2
                                                    return %y, %new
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
from ngraph.dialects.diagnostics import location_prefix, unbound_symbols
from ngraph.dialects.functions import NAME, UPDATES
from ngraph.frontends.graph.inference import tensor_type
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Computed, Op, Steps, evaluate_all, reachable
from ngraph.frontends.graph.state import Assign, DoAll, Sequential
from ngraph.frontends.positional import PositionalBuilder
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array
from ngraph.support.errors import UnmatchedAxesError
from ngraph.transforms.rewriting import remove_dead_ops


def _unique_names(wanted: Iterable[str]) -> list[str]:
    """Number the repeated names as `fresh_name` would, but in linear time: "w", "w1", "w2"."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for stem in wanted:
        name = stem
        while name in names:
            repeats[stem] += 1
            name = f"{stem}{repeats[stem]}"
        names[name] = None
    return list(names)


class Capture:
    """The state of one graph's translation to IR. `program` does the work, and calls each op's `_steps`."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        counter: Tensor,
        memory_of: Callable[[Tensor], Array],
        placement_of: Callable[[Op], axes.Placement | None] = lambda _: None,
        labels_of: Callable[[Op], Sequence[str]] = lambda _: (),
    ) -> None:
        """Start a function whose first arguments are the parameters.

        counter: the persistent tensor that counts calls, from which random keys are derived.
        memory_of: a function that returns a persistent tensor's memory on the device.
        placement_of: a function that returns an op's placement on MPI ranks, if it has one.
        labels_of: a function that returns the labels to print an op's value under, once for each.
        """
        self._parameters = parameters
        self._counter = counter
        self._memory_of = memory_of
        self._placement_of = placement_of
        self._labels_of = labels_of

        # The function that is being built.
        self._block = Block()
        self._build = axes.AxesBuilder(self._block.add_op)
        self._weights: dict[str, Array] = {}
        self.ops: Sequence[Op] = ()
        """All the ops that the computation may run."""
        self._values: dict[Op, Any] = {}
        """The value of each op that has run, apart from the writable tensors."""
        self._printed: set[tuple[Op, SSAValue | None]] = set()
        self.imported: dict[object, Any] = {}
        """The state of each importer that builds directly into this function."""

        # Writable tensors.
        self.state_arguments: dict[Tensor, BlockArgument] = {}
        """The argument for each persistent tensor. These follow the parameters' arguments."""
        self._entry_values: dict[Tensor, SSAValue] = {p: self._add_argument(p) for p in parameters}
        """The value that each tensor has at the start of a call."""
        self.state: dict[Tensor, SSAValue] = {}
        """The present value of each tensor that has been written."""

        # Gradients.
        self.independents: set[Op] = set()
        """The ops that some gradient is taken with respect to."""
        self.versions: dict[Op, list[SSAValue]] = {p: [value] for p, value in self._entry_values.items()}
        """The SSA values over which the gradient for an op is summed, such as each that a tensor has had."""

        # The order of side effects.
        self.assigned: dict[Assign, Any] = {}
        """The assignments that have run, in order, with their values."""
        self.visible: set[Assign] = set()
        """The assignments whose writes are in `state`. An op of a doall sees only those that it needs."""
        self._has_doall = False
        self._assignments_behind: dict[Op, frozenset[Assign]] = {}
        """The assignments that each op depends on. They are recorded only if the graph has a doall."""
        self._containers: dict[Op, list[tuple[Op, int]]] = {}
        """The sequentials and doalls that list each op, with its position in each."""
        self._started: set[Op] = set()
        """The ops whose `_steps` have begun, whether or not they have finished."""
        self._progress: dict[Sequential, int] = {}
        """The number of each sequential's ops that have run."""
        self._running: set[Sequential] = set()
        """The sequentials for which a `run_prefix` is in progress."""

        # Random numbers.
        self.key: SSAValue | None = None
        """The key that random ops derive theirs from: the call's, or that of the running loop step."""
        self._key_count = 0

    # The whole function.

    def program(self, results: Sequence[Op]) -> Program:
        """Run the ops, and return a program whose results are the values of those that have one."""
        self._scan_graph(results)
        # A tensor that is a result is read last, so that it shows every write.
        values = iter(self.evaluate([op for op in results if not isinstance(op, Tensor)]))
        all_values = [self.read(op) if isinstance(op, Tensor) else next(values) for op in results]
        outputs = [value for value in all_values if value is not None]

        # The counter's update must not inherit the placement of whichever op ran last.
        self._build.placement = None
        if self.is_random:
            # Advancing the counter gives the next call other random keys.
            self.state[self._counter] = self._build.apply("add", self.read(self._counter), 1)
        function = self._finish_function(outputs, self._state_updates())
        module = ModuleOp([function])
        remove_dead_ops(module)
        # A symbol is "?" and an axis's name. It is unbound if no argument or measure op gives its value.
        for user, name in unbound_symbols(function):
            raise UnmatchedAxesError(
                f"{location_prefix(user)}axis '{name[1:]}' has no length, "
                "and no parameter has it unflattened; set one"
            )
        return Program(module, self._weights, [self._memory_of(tensor) for tensor in self.state_arguments])

    def _scan_graph(self, results: Sequence[Op]) -> None:
        """Find what must be known before any op runs: the gradients' independents, and the stated orders."""
        self.ops = list(reachable(results, into_bodies=True))
        for op in self.ops:
            if op._kind == "deriv":
                self.independents.add(op.args[-1])
            if isinstance(op, DoAll):
                self._has_doall = True
            # Order cannot matter in a body, which writes nothing, nor to a leaf.
            if isinstance(op, Sequential | DoAll) and op._body is None:
                for position, item in enumerate(op.args):
                    if not item._is_leaf:
                        self._containers.setdefault(item, []).append((op, position))

    def _state_updates(self) -> dict[BlockArgument, SSAValue]:
        """Return the value to store at the end of a call, for each state argument that changes."""
        # A variable that is a parameter keeps the value that the call gave it.
        given = {p: self._entry_values[p] for p in self._parameters if p._kind != "placeholder"}
        updates = {}
        for tensor, value in (given | self.state).items():
            # A write to a placeholder outlasts the call only if the placeholder's default was read.
            if tensor._kind != "placeholder" or tensor in self.state_arguments:
                updates[self._state_argument(tensor)] = value
        return updates

    def _finish_function(
        self, outputs: Sequence[SSAValue], updates: dict[BlockArgument, SSAValue]
    ) -> func.FuncOp:
        """Terminate the block, and wrap it in a function with named arguments and marked updates."""
        terminator = func.ReturnOp(*outputs, *updates.values())
        self._block.add_op(terminator)
        function = func.FuncOp("main", (self._block.arg_types, terminator.operand_types), Region(self._block))

        tensors = [*self._parameters, *self.state_arguments]
        names = _unique_names(str(tensor.name) for tensor in tensors)
        if tensors:
            function.arg_attrs = ArrayAttr(
                DictionaryAttr({NAME: StringAttr(name), **self._placement_attributes(tensor)})
                for name, tensor in zip(names, tensors, strict=True)
            )
        output_attributes = [DictionaryAttr({}) for _ in outputs]
        update_attributes = [DictionaryAttr({UPDATES: IntegerAttr(arg.index, 64)}) for arg in updates]
        function.res_attrs = ArrayAttr(output_attributes + update_attributes)
        return function

    # Running ops.

    def evaluate(self, ops: Sequence[Op]) -> list[Any]:
        """Run the ops and all that they need, and return their values. Each op runs only once."""
        stack: list[tuple[Op | None, Steps]] = [(None, evaluate_all(ops))]
        value: Any = None
        while stack:
            running, steps = stack[-1]
            try:
                needed = steps.send(value)
            except StopIteration as finished:
                value = finished.value
                stack.pop()
                continue
            except VerifyException as error:
                prefix = f"{running._place}: {running._kind}: " if running else ""
                raise UnmatchedAxesError(f"{prefix}{error}") from None
            if isinstance(needed, Tensor):
                value = self.read(needed)
            elif needed in self._values:
                value = self._values[needed]
                # The op may have run under another op of a doall, whose writes are hidden from this one.
                if needed in self._assignments_behind:
                    self.apply_writes(self._assignments_behind[needed])
            else:
                value = None  # A new coroutine must first be sent None.
                stack.append((needed, self._run(needed)))
        return list(value)

    def _run(self, op: Op) -> Steps:
        """Run whatever precedes an op in any sequential, and then the op itself."""
        for sequential, position in self._enclosing_sequentials(op):
            yield from self.run_prefix(sequential, position)
        if op not in self._values:  # One of its predecessors may have needed it, and so run it.
            self._started.add(op)
            value = yield from op._steps(self)
            value = self._values.setdefault(op, self.distinct(op, value))
            self._print(op, value)
            if self._has_doall:
                self._assignments_behind[op] = self.assignments_behind(op)
        return self._values[op]

    def _enclosing_sequentials(self, op: Op) -> list[tuple[Sequential, int]]:
        """List the sequentials that hold an op at any depth, outermost first, with its position in each."""
        found = []
        worklist = [op]
        visited = set()
        while worklist:
            for container, position in self._containers.get(worklist.pop(), ()):
                if isinstance(container, Sequential):
                    found.append((container, position))
                # A container that has started has already run whatever precedes it.
                if container not in self._started and container not in visited:
                    visited.add(container)
                    worklist.append(container)
        return found[::-1]

    def run_prefix(self, sequential: Sequential, count: int) -> Steps:
        """Run those of a sequential's first `count` ops that have not run yet."""
        if sequential in self._running:
            return  # One of its earlier ops needs a later one, which therefore runs at once.
        self._running.add(sequential)
        while (position := self._progress.get(sequential, 0)) < count:
            yield sequential.args[position]
            self._progress[sequential] = position + 1
        self._running.remove(sequential)

    def distinct(self, op: Op, value: Any) -> Any:
        """Return an op's value, as an SSA value of its own if a gradient is taken with respect to the op.

        An op that emits no IR shares its operand's value, and the two gradients would be confused.
        """
        if op not in self.independents:
            return value
        # A reorder to the same order is the identity.
        return self.builder_for(op).make(axes.ReorderOp, [value])

    def has_run(self, op: Op) -> bool:
        return op in self._values

    def set_value(self, op: Op, value: SSAValue) -> None:
        """Give an op its value without running it, as for the argument of a loop's body."""
        self._values[op] = value
        self._print(op, value)

    def builder_for(self, op: Op) -> axes.AxesBuilder:
        """Return the builder, set to give new IR the op's source location and placement."""
        self._build.location = op._place.to_attribute()
        self._build.placement = self._placement_attributes(op).get(axes.PLACEMENT)
        return self._build

    def positional_builder(self) -> PositionalBuilder:
        """Return a builder with which an importer can add ops and weights to this function."""
        # The importers share one dict of weights, so each gets a prefix of its own for its keys.
        build = PositionalBuilder(self._block, prefix=f"imported{len(self.imported)}.")
        build.weights = self._weights
        return build

    def _placement_attributes(self, op: Op) -> dict[str, Attribute]:
        placement = self._placement_of(op)
        return {axes.PLACEMENT: axes.PlacementAttr(placement)} if placement else {}

    def constant(self, op: Op, values: Array, names: Sequence[str]) -> SSAValue:
        """Emit an array with the given axis names: as a literal if it is small, or else as a weight."""
        build = self.builder_for(op)
        type = axes.TensorType.of(dict(zip(names, values.shape, strict=True)), values.dtype)
        if values.size <= axes.INLINE_ELEMENTS:
            return build.insert(axes.ConstantOp.of(values, type))
        key = fresh_name(f"constant.{len(self._weights)}", self._weights)
        self._weights[key] = values
        return build.make(axes.WeightOp, [], type, key=StringAttr(key))

    # Printing.

    def _print(self, op: Op, value: Any) -> None:
        """Emit the prints that were asked for: once for an op, and once for each value that a tensor has."""
        # The counter is not the user's tensor. An assignment's None and a loop's list are no tensors at all.
        if op is self._counter or not isinstance(value, SSAValue):
            return
        labels = self._labels_of(op)
        printed = (op, value if isinstance(op, Tensor) else None)
        if not labels or printed in self._printed:
            return
        self._printed.add(printed)
        build = copy(self._build)  # Another op may be in the middle of using the shared builder.
        build.location = op._place.to_attribute()
        build.placement = None
        for label in labels:
            build.insert_any(axes.PrintOp.create(operands=[value], properties={"label": StringAttr(label)}))

    def print_bypassed(self, op: Op) -> Steps:
        """Compute an op only to print it, if that was asked for. Its arguments must have run.

        This is for an op that the graph skips, as a cross-entropy skips a softmax by using its logits.
        The op does not count as run, since printing must not change the order of side effects.
        """
        if isinstance(op, Computed) and self._labels_of(op):
            value = yield from op._steps(self)
            self._print(op, value)

    # Writable tensors.

    def type_of(self, tensor: Tensor) -> axes.TensorType:
        return tensor_type(tensor.axes, tensor.dtype)

    def read(self, tensor: Tensor) -> SSAValue:
        """Return a tensor's present value."""
        value = self.state[tensor] if tensor in self.state else self._entry_value(tensor)
        self._print(tensor, value)
        return value

    def write(self, tensor: Tensor, value: SSAValue) -> None:
        """Make a value the tensor's present one. Gradients pass through a temporary, but no other tensor."""
        if tensor._kind == "temporary":
            value = self.distinct(tensor, value)
        else:
            value = self._build.apply("stop_gradient", value)
        self.state[tensor] = value
        self.versions.setdefault(tensor, []).append(value)

    def _entry_value(self, tensor: Tensor) -> SSAValue:
        if tensor in self._entry_values:
            return self._entry_values[tensor]
        value: SSAValue
        if tensor._is_persistent:
            value = self._state_argument(tensor)
        elif tensor._kind == "temporary":
            # The zeros go at the top of the function, since the first read may be inside a body.
            zeros = axes.ConstantOp.of(0, self.type_of(tensor))
            zeros.location = tensor._place.to_attribute()
            Rewriter.insert_op(zeros, InsertPoint.at_start(self._block))
            value = zeros.result
        else:
            raise user_error(
                f"the computation needs the placeholder {tensor._described()} so make that a parameter"
            )
        self._entry_values[tensor] = value
        self.versions.setdefault(tensor, []).append(value)
        return value

    def _add_argument(self, tensor: Tensor) -> BlockArgument:
        return self._block.insert_arg(self.type_of(tensor), len(self._block.args))

    def _state_argument(self, tensor: Tensor) -> BlockArgument:
        if tensor not in self.state_arguments:
            self._memory_of(tensor)  # If the tensor cannot be stored, this says why better than the IR would.
            self.state_arguments[tensor] = self._add_argument(tensor)
        return self.state_arguments[tensor]

    def assignments_behind(self, op: Op) -> frozenset[Assign]:
        """Return the assignments that an op depends on, and the op itself if it is one."""
        own = frozenset([op]) if isinstance(op, Assign) else frozenset[Assign]()
        inherited = [self._assignments_behind.get(arg) for arg in op.args]
        parts = {part for part in (own, *inherited) if part}
        if len(parts) == 1:
            return parts.pop()  # Sharing the set keeps a long chain of ops from copying it at each step.
        return own.union(*parts)

    def apply_writes(self, assignments: Iterable[Assign]) -> None:
        """Apply to `state` those of the assignments that are not visible yet, in the order that they ran."""
        hidden = {each for each in assignments if each not in self.visible}
        in_order = [each for each in self.assigned if each in hidden] if len(hidden) > 1 else list(hidden)
        for assignment in in_order:
            self.visible.add(assignment)
            assignment._write(self, self.assigned[assignment])

    # Random numbers.

    def fresh_key(self, op: Op) -> SSAValue:
        """Return a random key that no other op, loop step or call gets."""
        build = self.builder_for(op)
        build.placement = None  # Every rank computes the keys for itself.
        if self.key is None:
            self.key = axes.derive_key(build, self.read(self._counter), 1)
        self._key_count += 1
        return axes.derive_key(build, self.key, self._key_count)

    @property
    def is_random(self) -> bool:
        """Whether any op so far draws random numbers."""
        return self._key_count > 0
