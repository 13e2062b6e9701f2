"""The ops of the graph API that stand for an imported TensorFlow graph's tensors.

A placeholder or a variable becomes a leaf of the graph API, of the same kind. Any other tensor becomes a
handle: one op, whose arguments are the leaves that the tensor depends on. The nodes in between become no ops.
They are translated straight to IR when a computation is captured, once for all its handles.

A capture is the graph API's state while it turns a computation's ops into IR.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, symbol
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.frontends.common.importing import override_shapes
from ngraph.frontends.common.messages import as_user_error
from ngraph.frontends.graph.axes import Axes, Axis, Fresh, fresh_axis
from ngraph.frontends.graph.capture import Capture
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, Steps
from ngraph.frontends.graph.state import Assign, Sequential
from ngraph.frontends.positional import NeedsSpecialization, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.tensorflow.files import PLACEHOLDER_OPS, VARIABLE_OPS, GraphFile
from ngraph.frontends.tensorflow.graphs import NodeDef, TensorRef
from ngraph.frontends.tensorflow.importer import (
    NoInitialValue,
    evaluate_tensor,
    initial_value,
    shapes_by_node,
)
from ngraph.frontends.tensorflow.planning import make_plan
from ngraph.frontends.tensorflow.plans import Plan, defined_nodes, prune
from ngraph.frontends.tensorflow.scope import Scope
from ngraph.runtime.signature import Shapes
from ngraph.support.dtypes import F32, U64, Array, kind_of
from ngraph.support.errors import NGraphError
from ngraph.support.properties import cached_property

_LEAF_OPS = (*PLACEHOLDER_OPS, "PlaceholderWithDefault", *VARIABLE_OPS)


class ImportedGraph:
    """A TensorFlow graph, with the leaves, handles and axes that have been made for it so far."""

    def __init__(self, file: GraphFile, shapes: Shapes) -> None:
        self.file = file
        self._shapes = shapes_by_node(shapes)
        self._leaves: dict[str, Tensor] = {}
        self._handles: dict[TensorRef, Op] = {}
        self.dynamic_axes: dict[str, Axis] = {}
        """The axis for each of the leaves' dynamic dimensions, by the dimension's name."""
        self._static_axes: dict[tuple[int, int], Axis] = {}
        """The axis for each position from the end and constant length."""
        self.assumed_scalars: list[str] = []
        """The placeholders that count as scalars only because they have no declared shape."""

        # Leaves are made on demand, but a mistake in `shapes` should be reported at once.
        named_nodes = (file.graph.nodes[file.find_tensor(name).node] for name in self._shapes)
        override_shapes([file.declared_spec(node) for node in named_nodes], self._shapes)

    def op_for(self, tensor: TensorRef) -> Op:
        """Return the leaf or the handle for a tensor."""
        node = self.file.graph.nodes[tensor.node]
        if node.op in _LEAF_OPS and tensor.position == 0:
            leaf = self.leaf(node.name)
            if leaf is not None:
                return leaf
        if tensor not in self._handles:
            needed = self.file.needed_nodes([tensor.node])
            leaves = [self.leaf(each.name) for each in needed if each.op in _LEAF_OPS]
            distinct_leaves = dict.fromkeys(leaf for leaf in leaves if leaf is not None)
            self._handles[tensor] = _Handle(self, tensor, list(distinct_leaves))
        return self._handles[tensor]

    def leaf(self, name: str) -> Tensor | None:
        """Return the leaf for a placeholder or a variable.

        None means that the node is a PlaceholderWithDefault whose default depends on other inputs. Such a
        node is not fed, but computed like any other.
        """
        node = self.file.graph.nodes[name]
        is_variable = node.op in VARIABLE_OPS
        if is_variable:
            name = self.file.variable_name(node)
        if name in self._leaves:
            return self._leaves[name]

        # Of the leaves' ops, only PlaceholderWithDefault has an input. Giving it a shape asks to feed it.
        takes_default = bool(node.inputs) and name not in self._shapes
        initial = None
        with suppress(NoInitialValue):
            if is_variable:
                initial = initial_value(self.file, name)
            elif takes_default:
                initial = evaluate_tensor(self.file, node.inputs[0])
        if takes_default and initial is None:
            return None
        self._leaves[name] = self._make_leaf(node, initial).named(name)
        return self._leaves[name]

    def _make_leaf(self, node: NodeDef, initial: Array | None) -> Tensor:
        dtype = self.file.declared_spec(node).dtype or F32
        if node.op not in VARIABLE_OPS:
            kind = "placeholder"
        elif kind_of(dtype) == "f":
            kind = "variable"
        else:
            kind = "persistent_tensor"  # Only floats can be trained.
        shape = self._declared_shape(node) if initial is None else initial.shape
        axes = [self.axis_for(position, length) for position, length in enumerate(shape, -len(shape))]
        leaf = Tensor(kind, axes, dtype, initial)
        # The graph API then refuses to read the variable until something has been assigned to it.
        leaf._needs_assignment = initial is None and node.op in VARIABLE_OPS
        return leaf

    def _declared_shape(self, node: NodeDef) -> Sequence[int | str]:
        """Return a leaf's shape from `shapes` or from the graph. A placeholder with neither is a scalar."""
        shapes = {node.name: self._shapes[node.name]} if node.name in self._shapes else {}
        (spec,) = override_shapes([self.file.declared_spec(node)], shapes)
        if spec.shape is not None:
            return spec.shape
        if node.op in VARIABLE_OPS:
            raise user_error(f"{self.file.source}: {node} has no declared shape, and no initializer")
        self.assumed_scalars.append(node.name)
        return ()

    def axis_for(self, position: int, length: int | str) -> Axis:
        """Return the axis for a constant length or a named dynamic dimension, at a negative position.

        Tensors share an axis if they have the same constant length at the same position from the end. The
        graph API then broadcasts them as TensorFlow would.
        """
        if isinstance(length, int):
            return self._static_axes.setdefault((position, length), fresh_axis(length))
        return self.dynamic_axes.setdefault(length, fresh_axis())


class _Session:
    """The translation of one imported graph within one computation, which is like one `Session.run`.

    Each node is translated once, whichever handles need it. This object is its scope's `ExternalValues`.
    """

    def __init__(self, graph: ImportedGraph, capture: Capture, handles: Sequence[_Handle], owner: Op) -> None:
        """`owner` is the op on whose behalf a random key is taken from the capture."""
        self._graph = graph
        self._capture = capture
        self._owner = owner
        self._handles = {handle.tensor: handle for handle in handles}
        self.scope = Scope(capture.positional_builder(), graph.file, self, graph.file.graph)

    @cached_property
    def plan(self) -> Plan:
        """The steps that compute all the handles."""
        return make_plan(self.scope.graph, [tensor.node for tensor in self._handles])

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Turn a failure to translate into an error for the user, with advice on giving shapes."""
        source = self._graph.file.source
        try:
            with as_user_error(source):
                yield
        except NeedsSpecialization as reason:
            raise NGraphError(
                f"{source}: {reason}, which a graph cannot tell it; give each placeholder its lengths"
            ) from None
        except NGraphError as error:
            if not self._graph.assumed_scalars:
                raise
            scalars = ", ".join(map(repr, self._graph.assumed_scalars))
            raise type(error)(
                f"{error}\nWithout a declared shape, {scalars} counted as scalars; give others in shapes=."
            ) from None

    def run(self, plan: Plan) -> None:
        """Translate those of a plan's steps that have not been translated yet."""
        # The capture's independents are the ops that some gradient is taken with respect to.
        independents = [handle for handle in self._handles.values() if handle in self._capture.independents]
        for step in plan:
            self.scope.run([step])
            for handle in independents:
                if handle.tensor.node in defined_nodes(step) and not self._capture.has_run(handle):
                    self._route_uses_through(handle)

    def _route_uses_through(self, handle: _Handle) -> None:
        """Give a handle its value now, and make the later nodes use that value instead of the tensor.

        A gradient with respect to the handle then counts the uses inside the TensorFlow graph too.
        """
        scope = self.scope
        tensor = handle.tensor
        x = scope.fetch(tensor)
        # A node such as a NoOp has no tensor to differentiate by.
        if x is None:
            return
        # `distinct` makes an SSA value that only this handle has, so that its gradient is not confused with
        # that of another op that happens to have the same value.
        value = self._capture.distinct(handle, handle.with_own_axes(scope.build, x))
        self._capture.set_value(handle, value)
        results = list(scope.values[tensor.node])
        results[tensor.position] = _with_axes(scope.build, value, type_of(x).lengths)
        scope.values[tensor.node] = results

    def forget_variables(self) -> None:
        """Have the variables read from the capture again, since other ops may have assigned to them."""
        for resource in list(self.scope.state):
            if resource.is_variable:
                del self.scope.state[resource]
        self.scope.written.clear()

    def written_variables(self) -> dict[str, SSAValue]:
        """Return the present value of each variable that the translated nodes have written, by name."""
        scope = self.scope
        return {resource.name: scope.read(resource) for resource in scope.written if resource.is_variable}

    # The methods of `ExternalValues`.

    def placeholder(self, name: str) -> SSAValue | None:
        leaf = self._graph.leaf(name)
        return None if leaf is None else self._capture.read(leaf)

    def variable(self, name: str) -> SSAValue:
        leaf = self._graph.leaf(name)
        assert leaf is not None
        return self._capture.read(leaf)

    def call_number(self) -> SSAValue:
        # Random ops need only a number that differs from call to call, which a key of the graph API is. It is
        # cached, so that all the nodes share one, and each mixes in its own seed.
        return self._random_key

    @cached_property
    def _random_key(self) -> SSAValue:
        return self._capture.fresh_key(self._owner)


def _with_axes(build: PositionalBuilder, x: SSAValue, lengths: Mapping[str, Length]) -> SSAValue:
    """Return x with new names for its axes, and with other expressions for the same lengths."""
    x = build.rename(x, list(lengths))
    for name, length in lengths.items():
        if type_of(x).lengths[name] != length:
            x = build.named.split(x, name, {name: length})  # A split into one part changes only the type.
    return x


class _InferenceCapture(Capture):
    """A throwaway capture for inferring a type. It can ignore the lengths that some axes have been given."""

    def __init__(self, leaves: Sequence[Tensor], dynamic_axes: Collection[Axis]) -> None:
        self._dynamic_axes = dynamic_axes
        # A capture derives its random keys from a counter of calls, for which any u64 will do here.
        counter = Tensor("placeholder", (), U64, None)
        # A capture must be able to get a persistent tensor's memory. There is no device here, so the tensor's
        # initial value stands in for it.
        super().__init__([*leaves, counter], counter, memory_of=Tensor._initial_array)

    def type_of(self, tensor: Tensor) -> TensorType:
        lengths = {
            axis.name: symbol(axis.name) if axis in self._dynamic_axes else axis._resolved()
            for axis in tensor.axes
        }
        return TensorType.of(lengths, tensor.dtype)


class _Handle(Assign):
    """The op for a computed tensor. It is an `Assign`, since the nodes behind it may write to variables."""

    def __init__(self, graph: ImportedGraph, tensor: TensorRef, leaves: Sequence[Tensor]) -> None:
        Op.__init__(self, "tensorflow", leaves, Axes(), F32)  # Unlike an `Assign`, it has no single target.
        self.name = str(tensor)
        self.tensor = tensor
        self._graph = graph
        # The graph API ties an op to the loop body in which it is made. A handle is cached and may be used
        # after that loop, so it belongs to none.
        self._body = None
        self._written_names: list[str] = []
        """The variables that computing the tensor writes to. `_infer_type` finds them."""
        type = self._infer_type()
        if type is not None:
            self._has_value = True
            self.dtype = type.dtype
            self.axes = self._make_axes(type, [axis for leaf in leaves for axis in leaf.axes])

    # The type and the axes.

    def _infer_type(self, dynamic_axes: Collection[Axis] = ()) -> TensorType | None:
        """Return the tensor's type, by translating it into IR that is discarded, or None if it has no value.

        The leaves' axes have their present lengths, except for `dynamic_axes`, which are symbols.
        """
        leaves = [leaf for leaf in self.args if isinstance(leaf, Tensor)]
        session = _Session(self._graph, _InferenceCapture(leaves, dynamic_axes), [self], self)
        with session.reporting_errors():
            session.run(session.plan)
            value = session.scope.fetch(self.tensor)
        self._written_names = list(session.written_variables())
        if value is None:
            return None

        # A data-dependent dimension's symbol means nothing outside the discarded IR, so it gets a new one.
        lengths = {}
        for position, (name, length) in enumerate(type_of(value).data.axes):
            is_data_dependent = not session.scope.build.evaluator.is_known_at_entry(length)
            lengths[name] = symbol(self._dimension_name(position)) if is_data_dependent else length
        return TensorType.of(lengths, dtype_of(value))

    def _dimension_name(self, position: int) -> str:
        """Return the name for a data-dependent dimension at a position of the tensor's shape."""
        return f"handle{self._number}.{position}"

    def _make_axes(self, type: TensorType, leaf_axes: Sequence[Axis]) -> Axes:
        """Return the axes for the tensor's type, which are shared with other tensors where possible."""

        def recompute_length(position: int) -> Length:
            return (self._infer_type() or type).shape[position]

        dynamic = {symbol(axis.name): axis for axis in leaf_axes if axis in self._graph.dynamic_axes.values()}
        shape = self._general_shape(type, list(dynamic.values()))
        axes = []
        for position, length in enumerate(shape, -len(shape)):
            if isinstance(length, int):
                axes.append(self._graph.axis_for(position, length))
            elif length in dynamic:
                axes.append(dynamic.pop(length))  # A tensor can have a leaf's axis only once.
            else:
                # The length is a formula of the leaves' lengths, which the user may yet set or change. A
                # derived axis follows them, by calling `recompute` when one changes.
                unique_name = Axis().name
                recompute = partial(recompute_length, position)
                derived = Axis._make_derived(
                    unique_name, length=type.shape[position], inputs=leaf_axes, recompute=recompute
                )
                # Nobody has named this axis, so the graph API may pair it with any other.
                axes.append(derived._mark_fresh(Fresh.ANY))
        return Axes(axes)

    def _general_shape(self, type: TensorType, dynamic_axes: Sequence[Axis]) -> Sequence[Length]:
        """Return the tensor's shape as if the user had not yet set the lengths of any dynamic axes.

        That shows which lengths come from those axes. If it cannot be inferred, the shape is that of `type`.
        """
        if any(axis.length is not None for axis in dynamic_axes):
            with suppress(NGraphError):  # Some node may need to know those lengths.
                general = self._infer_type(dynamic_axes)
                if general is not None and len(general.shape) == len(type.shape):
                    return general.shape
        return type.shape

    def with_own_axes(self, build: PositionalBuilder, x: SSAValue) -> SSAValue:
        """Return the tensor's value with this op's axes, and define its data-dependent dimensions."""
        lengths = self.axes._resolved()
        for position, (wanted, actual) in enumerate(zip(lengths.values(), shape_of(x), strict=True)):
            name = self._dimension_name(position)
            if wanted == symbol(name):
                # `measure` defines the symbol in the IR, as the length that the value has at run time.
                build.named.measure(build.evaluator.tensor(actual), name)
        return _with_axes(build, x, lengths)

    # The methods of `Assign`, by which a computation captures the op.

    @property
    def _written(self) -> Sequence[Op]:
        leaves = [self._graph.leaf(name) for name in self._written_names]
        return [leaf for leaf in leaves if leaf is not None]

    def _session_in(self, capture: Capture) -> _Session:
        """Return the session that all this graph's handles share in a computation."""
        if self._graph not in capture.imported:
            handles = [op for op in capture.ops if isinstance(op, _Handle) and op._graph is self._graph]
            capture.imported[self._graph] = _Session(self._graph, capture, handles, self)
        session: _Session = capture.imported[self._graph]
        return session

    def _steps(self, capture: Capture) -> Steps:
        """Emit the handle's IR. As a coroutine, this may yield an op in order to be sent that op's value."""
        session = self._session_in(capture)
        session.forget_variables()
        # All the handles run at once, as in TensorFlow, unless the computation sets an order of its own.
        has_own_order = any(type(op) in (Assign, Sequential) for op in capture.ops)
        with session.reporting_errors():
            session.run(prune(session.plan, [self.tensor.node]) if has_own_order else session.plan)
            value = session.scope.fetch(self.tensor)
            # The capture records the handle's writes, and then passes them back to `_write`.
            capture.assigned[self] = session.written_variables()
            capture.apply_writes([self])
            if not capture.has_run(self):
                return None if value is None else self.with_own_axes(session.scope.build, value)
        # A gradient is taken with respect to this handle, so the session has already set its value.
        return (yield self)

    def _write(self, capture: Capture, value: Any) -> None:
        """Apply the handle's writes. `value` has the new value of each variable, by name."""
        build = capture.builder_for(self)
        for name, new_value in value.items():
            variable = self._graph.leaf(name)
            assert variable is not None
            new_names = dict(zip(type_of(new_value).names, variable.axes.names, strict=True))
            capture.write(variable, build.rename(new_value, new_names))
