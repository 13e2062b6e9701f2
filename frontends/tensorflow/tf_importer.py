"""`TFImporter`: the tensors of a TensorFlow graph as graph ops."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, symbol
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.frontends.common.importing import override_shapes
from ngraph.frontends.common.input_shapes import checked_shapes
from ngraph.frontends.common.messages import as_user_error
from ngraph.frontends.graph.axes import Axes, Axis, Fresh, fresh_axis
from ngraph.frontends.graph.capture import Capture
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, Steps
from ngraph.frontends.graph.state import Assign, Sequential
from ngraph.frontends.positional import NeedsSpecialization, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.tensorflow.files import PLACEHOLDERS, VARIABLES, File, parse
from ngraph.frontends.tensorflow.graphs import Definition
from ngraph.frontends.tensorflow.graphs import Tensor as Edge
from ngraph.frontends.tensorflow.importer import NoValue, fetched, first_value, fixed_value
from ngraph.frontends.tensorflow.planning import Plan, made_by, part_for, plan
from ngraph.frontends.tensorflow.scope import Scope
from ngraph.runtime.signature import Shapes
from ngraph.support.dtypes import F32, U64, kind_of
from ngraph.support.errors import NGraphError
from ngraph.support.files import checked_path, read_bytes
from ngraph.support.properties import cached_property

_FED = (*PLACEHOLDERS, "PlaceholderWithDefault")


class TFImporter:
    """Import a GraphDef, then ask for its tensors by name. They are ordinary ops, with variables that train.

    `shapes` is as for `ng.load`. Without it, a placeholder whose rank the graph leaves open is a scalar.
    """

    def __init__(self) -> None:
        self._graph: _Imported | None = None

    def import_protobuf(self, path: str | os.PathLike[str], shapes: Shapes | None = None) -> None:
        """From a file, binary or text."""
        self._import(read_bytes(checked_path(path)), str(path), shapes)

    def import_graph_def(self, graph_def: Any, shapes: Shapes | None = None) -> None:
        """Read a GraphDef that is in memory. `shapes` is as for `ng.load`."""
        if type(graph_def).__name__ != "GraphDef":
            raise user_error(
                f"expected a GraphDef, such as graph.as_graph_def(), not a {type(graph_def).__name__}"
            )
        self._import(graph_def.SerializeToString(), "<tensorflow model>", shapes)

    def _import(self, data: bytes, source: str, shapes: Shapes | None) -> None:
        self._graph = _Imported(File(parse(data, source), source), checked_shapes(shapes))

    def get_op_handle_by_name(self, name: str) -> Op:
        """For `node` or `node:1`; the same op each time. One with no output, such as `init`, has no value."""
        if self._graph is None:
            raise user_error("import a graph first, with import_protobuf or import_graph_def")
        if not isinstance(name, str):
            raise user_error(f"expected the name of a node or a tensor, not a {type(name).__name__}")
        return self._graph.handle(self._graph.file.tensor(name))


class _Imported:
    def __init__(self, file: File, shapes: Shapes) -> None:
        self.file, self._shapes = file, {name.removesuffix(":0"): shape for name, shape in shapes.items()}
        self._leaves: dict[str, Tensor] = {}
        self._handles: dict[Edge, Op] = {}
        self.free: dict[str, Axis] = {}
        self._fixed: dict[tuple[int, int], Axis] = {}
        self.assumed_scalars: list[str] = []
        override_shapes(
            [file.declared(file.graph.nodes[file.tensor(n).node]) for n in self._shapes], self._shapes
        )

    def handle(self, edge: Edge) -> Op:
        node = self.file.graph.nodes[edge.node]
        if node.op in (*_FED, *VARIABLES) and not edge.position and (leaf := self.leaf(node.name)):
            return leaf
        if edge not in self._handles:
            needed = self.file.needed([edge.node])
            leaves = (self.leaf(each.name) for each in needed if each.op in (*_FED, *VARIABLES))
            self._handles[edge] = _Handle(self, edge, [*dict.fromkeys(filter(None, leaves))])
        return self._handles[edge]

    def leaf(self, name: str) -> Tensor | None:
        """None for a PlaceholderWithDefault whose default the graph computes."""
        file, node = self.file, self.file.graph.nodes[name]
        name = file.variable(node) if node.op in VARIABLES else name
        if name not in self._leaves:
            first = None
            with suppress(NoValue):
                if node.op in VARIABLES:
                    first = first_value(file, name)
                elif node.inputs and name not in self._shapes:
                    first = fixed_value(file, node.inputs[0])
            if first is None and node.inputs and name not in self._shapes:
                return None
            dtype = file.declared(node).dtype or F32
            kind = (
                "placeholder"
                if node.op in _FED
                else "variable"
                if kind_of(dtype) == "f"
                else "persistent_tensor"
            )
            shape = self._shape(node) if first is None else first.shape
            axes = [self.axis(place, n) for place, n in enumerate(shape, -len(shape))]
            self._leaves[name] = Tensor(kind, axes, dtype, first).named(name)
            self._leaves[name]._needs_assignment = first is None and node.op in VARIABLES
        return self._leaves[name]

    def _shape(self, node: Definition) -> Sequence[int | str]:
        shapes = {node.name: self._shapes[node.name]} if node.name in self._shapes else {}
        (spec,) = override_shapes([self.file.declared(node)], shapes)
        if spec.shape is None:
            if node.op in VARIABLES:
                raise user_error(f"{self.file.source}: {node} has no declared shape, and no initializer")
            self.assumed_scalars.append(node.name)
        return spec.shape or ()

    def axis(self, place: int, length: int | str) -> Axis:
        """Tensors share one where they agree on a fixed length and its place from the end."""
        if isinstance(length, int):
            return self._fixed.setdefault((place, length), fresh_axis(length))
        return self.free.setdefault(length, fresh_axis())


class _Unset(Capture):
    """As if some axes had not been given lengths."""

    def __init__(self, free: Collection[Axis], *arguments: Any) -> None:
        self._free = free
        super().__init__(*arguments)

    def type_of(self, tensor: Tensor) -> TensorType:
        lengths = {a.name: symbol(a.name) if a in self._free else a._resolved() for a in tensor.axes}
        return TensorType.of(lengths, tensor.dtype)


def _with_axes(build: PositionalBuilder, x: SSAValue, lengths: Mapping[str, Length]) -> SSAValue:
    x = build.rename(x, list(lengths))
    for name, length in lengths.items():
        x = x if type_of(x).lengths[name] == length else build.named.split(x, name, {name: length})
    return x


class _Run:
    """What one computation runs of one imported graph. Each node runs once, whichever handles need it."""

    def __init__(self, graph: _Imported, capture: Capture, handles: Sequence[_Handle], asker: Op) -> None:
        self._graph, self._capture, self._asker = graph, capture, asker
        self._handles = {handle.edge: handle for handle in handles}
        self.scope = Scope(capture.positional_builder(), graph.file, self, graph.file.graph)

    @cached_property
    def plan(self) -> Plan:
        return plan(self.scope.graph, [edge.node for edge in self._handles])

    @contextmanager
    def translating(self) -> Iterator[None]:
        source = self._graph.file.source
        try:
            with as_user_error(source):
                yield
        except NeedsSpecialization as reason:
            raise NGraphError(
                f"{source}: {reason}, which a graph cannot tell it; give each placeholder its lengths"
            ) from None
        except NGraphError as error:
            if not (scalars := ", ".join(map(repr, self._graph.assumed_scalars))):
                raise
            raise type(error)(
                f"{error}\nWithout a declared shape, {scalars} counted as scalars; give others in shapes=."
            ) from None

    def run(self, steps: Plan) -> None:
        """The graph's own uses of a tensor go through its handle, if a gradient is taken by that."""
        capture, scope = self._capture, self.scope
        watched = [handle for handle in self._handles.values() if handle in capture.independents]
        for step in steps:
            scope.run([step])
            for handle in watched:
                node, position, _ = handle.edge
                if (
                    node in made_by(step)
                    and not capture.has_run(handle)
                    and (x := fetched(scope, handle.edge))
                ):
                    capture.set_value(
                        handle, own := capture.distinct(handle, handle.conformed(scope.build, x))
                    )
                    results = [*scope.values[node]]
                    results[position] = _with_axes(scope.build, own, type_of(x).lengths)
                    scope.values[node] = results

    def fed(self, placeholder: str) -> SSAValue | None:
        leaf = self._graph.leaf(placeholder)
        return None if leaf is None else self._capture.read(leaf)

    def first(self, variable: str) -> SSAValue:
        value = self.fed(variable)
        assert value is not None
        return value

    def call_number(self) -> SSAValue:
        return self._key

    @cached_property
    def _key(self) -> SSAValue:
        return self._capture.fresh_key(self._asker)


class _Handle(Assign):
    """It counts as an assignment, since its nodes may write to variables."""

    def __init__(self, graph: _Imported, edge: Edge, leaves: Sequence[Tensor]) -> None:
        Op.__init__(self, "tensorflow", leaves, Axes(), F32)
        self.name, self._body, self._graph, self.edge = str(edge), None, graph, edge
        given = [axis for leaf in leaves for axis in leaf.axes]
        if type := self._rehearse():
            self._has_value, self.dtype, self.axes = True, type.dtype, Axes(self._axes(type, given))

    def _rehearse(self, unset: Collection[Axis] = ()) -> TensorType | None:
        """Its type, at the lengths that the placeholders now have, but for some."""
        leaves = [leaf for leaf in self.args if isinstance(leaf, Tensor)]
        counter = Tensor("placeholder", (), U64, None)
        run = _Run(
            self._graph, _Unset(unset, [*leaves, counter], counter, Tensor._initial_array), [self], self
        )
        with run.translating():
            run.run(run.plan)
            value = fetched(run.scope, self.edge)
        self._variables = [resource.name for resource in run.scope.written if resource.is_variable]
        if value is None:
            return None
        # A length that the call measures gets a symbol of this handle's own.
        is_free, found = run.scope.build.evaluator.is_known_at_entry, enumerate(type_of(value).data.axes)
        lengths = {name: n if is_free(n) else symbol(self._measured(i)) for i, (name, n) in found}
        return TensorType.of(lengths, dtype_of(value))

    @property
    def _written(self) -> Sequence[Op]:
        return [leaf for leaf in map(self._graph.leaf, self._variables) if leaf is not None]

    def _measured(self, position: int) -> str:
        return f"handle{self._number}.{position}"

    def _axes(self, type: TensorType, given: Sequence[Axis]) -> Iterator[Axis]:
        """A placeholder's, where it keeps that one's free length."""

        def again(position: int) -> Length:
            return (self._rehearse() or type).shape[position]

        free, general = {symbol(axis.name): axis for axis in given if axis in self._graph.free.values()}, type
        if any(axis.length is not None for axis in free.values()):
            with suppress(NGraphError):  # It may need those lengths.
                general = self._rehearse([*free.values()]) or type
        general = general if len(general.shape) == len(type.shape) else type
        for place, length in enumerate(general.shape, -len(type.shape)):
            if isinstance(length, int):
                yield self._graph.axis(place, length)
            elif length in free:
                yield free.pop(length)
            else:
                derived = Axis._make_derived(Axis().name, type.shape[place], given, partial(again, place))
                yield derived._mark_fresh(Fresh.ANY)

    def conformed(self, build: PositionalBuilder, x: SSAValue) -> SSAValue:
        """With this op's axes."""
        lengths = self.axes._resolved()
        for i, (wanted, length) in enumerate(zip(lengths.values(), shape_of(x), strict=True)):
            if wanted == symbol(self._measured(i)):
                build.named.measure(build.evaluator.tensor(length), self._measured(i))
        return _with_axes(build, x, lengths)

    def _steps(self, capture: Capture) -> Steps:
        if self._graph not in capture.imported:
            handles = [op for op in capture.ops if isinstance(op, _Handle) and op._graph is self._graph]
            capture.imported[self._graph] = _Run(self._graph, capture, handles, self)
        run: _Run = capture.imported[self._graph]
        scope = run.scope
        # All run at once, as in a session, unless the computation sets an order of its own.
        is_ordered = any(type(op) in (Assign, Sequential) for op in capture.ops)
        for resource in [resource for resource in scope.state if resource.is_variable]:
            del scope.state[resource]
        scope.written.clear()
        with run.translating():
            run.run(part_for(run.plan, [self.edge.node]) if is_ordered else run.plan)
            value = fetched(scope, self.edge)
            capture.assigned[self] = {r.name: scope.read(r) for r in scope.written if r.is_variable}
            capture.apply_writes([self])
            if not capture.has_run(self):
                return value and self.conformed(scope.build, value)
        return (yield self)  # A gradient is taken by it, so the run has given it its value.

    def _write(self, capture: Capture, value: Any) -> None:
        build = capture.builder_for(self)
        for name, last in value.items():
            variable = self._graph.leaf(name)
            assert variable is not None
            capture.write(
                variable, build.rename(last, dict(zip(type_of(last).names, variable.axes.names, strict=True)))
            )
