"""A TensorFlow graph to an axes-level program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from ngraph.frontends.common.importing import MAX_DEPTH, Draft, Importer, override_shapes
from ngraph.frontends.common.messages import as_user_error, error_context
from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow.files import PLACEHOLDERS, File
from ngraph.frontends.tensorflow.graphs import Tensor
from ngraph.frontends.tensorflow.node import writes_variable
from ngraph.frontends.tensorflow.planning import plan
from ngraph.frontends.tensorflow.scope import Scope
from ngraph.frontends.tensorflow.values import Resource, described
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError

_LAYERS = ("BiasAdd", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")
_READS = ("Identity", "ReadVariableOp", "Switch", "RefSwitch")
_WITH_SETTINGS = ("BatchNormWithGlobalNormalization", "FakeQuantWithMinMaxVars", "QuantizeAndDequantize")
"""How the names of the ops start whose second and third inputs are statistics or a range."""


def load_graph(
    file: File,
    outputs: Sequence[str] | None,
    shapes: Shapes,
    own_inputs: Mapping[str, str] | None = None,
    own_outputs: Mapping[str, str] = {},
) -> Model:
    """A function names its own inputs and outputs. A GraphDef has its placeholders and its loose ends."""
    names = outputs or list(own_outputs) or _loose_ends(file)
    tensors = {name: file.tensor(own_outputs.get(name, name)) for name in names}
    needed = file.needed(tensor.node for tensor in tensors.values())
    nodes, shapes = file.graph.nodes, {name.removesuffix(":0"): shape for name, shape in shapes.items()}
    if own_inputs is None:
        own_inputs = {
            node.name: node.name
            for node in needed
            if node.op in PLACEHOLDERS or (node.op == "PlaceholderWithDefault" and node.name in shapes)
        }
    used = {node.name for node in needed}
    fed = {name: node for name, node in own_inputs.items() if outputs is None or node in used}
    specs = [replace(file.declared(nodes[node]), name=name) for name, node in fed.items()]
    writes = any(map(writes_variable, file.library.within(needed)))
    first = {name: first_value(file, name, may_be_random=writes) for name in file.variables_among(needed)}
    return _Graph(file, tensors, override_shapes(specs, shapes), list(fed.values()), first, writes).model()


def _loose_ends(file: File) -> list[str]:
    if not (names := file.ends()):
        raise ArgumentError(
            f"{file.source} computes nothing that is left unused; name its results with outputs="
        )
    *_, last = file.graph.nodes.values()
    is_unused = last.op == "Const" and not any(last.name in n.needs for n in file.graph.nodes.values())
    if file.may_be_cut and is_unused and last.name not in names:
        raise ArgumentError(
            f"{file.source} seems cut off, since it ends in the unused constant '{last.name}'; "
            "if it is whole, name its results with outputs="
        )
    return names


class NoValue(NGraphError):
    def __init__(self, file: File, problem: str) -> None:
        super().__init__(
            f"{file.source}: {problem}; freeze the graph, load its SavedModel, or import it with TFImporter"
        )


def first_value(file: File, variable: str, may_be_random: bool = True, depth: int = 0) -> Array:
    """What it was saved with, or else what its initializer gives."""
    if variable in file.given:
        return file.given[variable]
    if (tensor := file.initializers.get(variable)) is None:
        raise NoValue(file, f"the graph holds no value for the variable '{variable}'")
    if not may_be_random and variable in file.restored:
        raise NoValue(file, f"the trained value of '{variable}' is in a checkpoint, and not in the graph")
    if depth == MAX_DEPTH:
        raise NoValue(file, f"'{variable}' starts from itself, or from a chain of over {MAX_DEPTH} variables")
    if (key := (variable, may_be_random)) not in file.first_values:
        file.first_values[key] = fixed_value(file, tensor, may_be_random, depth + 1)
    return file.first_values[key]


def fixed_value(file: File, tensor: Tensor, may_be_random: bool = True, depth: int = 0) -> Array:
    """Of a tensor that needs no input. It is folded as any constant is."""
    needed = file.needed([tensor.node])
    for node in needed:
        if node.op in PLACEHOLDERS:
            raise NoValue(file, f"a variable starts from the placeholder '{node.name}'")
    first = {name: first_value(file, name, may_be_random, depth) for name in file.variables_among(needed)}
    model = _Graph(file, {str(tensor): tensor}, [], [], first, False).model()
    if not may_be_random and model.program().takes_call_number:
        raise NoValue(file, f"the graph holds no trained weights, only random starts such as '{tensor}'")
    values: Array = Executable(model, "reference", Options(1))()[0]
    return values


def settings_in(file: File) -> set[str]:
    """The nodes that ops take as running statistics or as the ranges of quantisation."""
    nodes = file.graph.nodes
    pending: list[Tensor] = []
    for node in nodes.values():
        if node.op.startswith("FusedBatchNorm") and "Grad" not in node.op:
            pending += node.inputs[3:5]
        elif node.op.startswith(_WITH_SETTINGS) and "Grad" not in node.op:
            pending += node.inputs[1:3]
    found: set[str] = set()
    while pending:
        name = pending.pop().node
        if name not in found and name in nodes and nodes[name].op in _READS:
            pending += nodes[name].inputs[:1]
        found.add(name)
    return found


def _former_variables(file: File) -> set[str]:
    """The constants that were variables before the graph was frozen. The nodes that read them show which."""
    nodes = file.graph.nodes
    return {
        name
        for name, node in nodes.items()
        if node.op == "Const"
        and name not in file.given
        and (f"{name}/read" in nodes or f"{name}/Read/ReadVariableOp" in nodes or name.endswith("/resource"))
    }


class _Graph(Importer):
    def __init__(
        self,
        file: File,
        tensors: Mapping[str, Tensor],
        inputs: Sequence[TensorSpec],
        placeholders: Sequence[str],
        first: Mapping[str, Array],
        writes: bool,
    ) -> None:
        """Unless it `writes` some variable, all are weights."""
        self.source, self.inputs, self.variables = file.source, inputs, first if writes else {}
        self.outputs = [TensorSpec(name, None, None) for name in tensors]
        self._file, self._tensors, self._placeholders, self._first = file, tensors, placeholders, first
        with as_user_error(file.source):
            self._plan = plan(file.graph, [tensor.node for tensor in tensors.values()])

    def roles(self, keys: Set[str]) -> Roles:
        """Only variables are parameters, or in a frozen graph the constants that were variables."""
        if not keys:
            return Roles()
        file = self._file
        parameters = {*self._first, *_former_variables(file)}
        if not parameters:  # Nothing shows which they were.
            parameters = set(keys) - file.given.keys()
        elif not self._first:  # Tools that simplify a frozen graph remove some of the reads.
            layers = (node for node in file.graph.nodes.values() if node.op in _LAYERS)
            parameters.update(weight.node for node in layers for weight in node.inputs[1:])
        return Roles(frozen=frozenset(keys - (parameters - settings_in(file))))

    def results(self, draft: Draft) -> list[SSAValue | None]:
        fed = dict(zip(self._placeholders, draft.inputs.values(), strict=True))
        outside = _Arguments(draft, {n: x for n, x in fed.items() if isinstance(x, SSAValue)}, self._first)
        scope = Scope(draft.build, self._file, outside, self._file.graph)
        scope.run(self._plan)
        results = [fetched(scope, tensor) for tensor in self._tensors.values()]
        draft.variables |= {r.name: scope.read(r) for r in scope.written if r.name in draft.variables}
        return results


@dataclass(frozen=True)
class _Arguments:
    draft: Draft
    inputs: Mapping[str, SSAValue]
    weights: Mapping[str, Array]

    def fed(self, placeholder: str) -> SSAValue | None:
        return self.inputs.get(placeholder)

    def first(self, variable: str) -> SSAValue:
        if variable not in self.weights:
            raise Invalid(f"the variable '{variable}' is made inside a function, and has no value")
        return self.draft.variables.get(variable) or self.draft.build.constant(
            self.weights[variable], variable, is_parameter=True
        )

    def call_number(self) -> SSAValue:
        return self.draft.call_number


def fetched(scope: Scope, tensor: Tensor) -> SSAValue | None:
    """None for a node that has no outputs, such as a training step. A variable gives its value."""
    node = scope.graph.nodes[tensor.node]
    if not tensor.position and (not scope.values[node.name] or _writes_by_handle(scope, tensor)):
        return None
    with error_context(f"'{tensor}'"):
        value = scope.read_through(scope[tensor])
        value = scope.read(value) if isinstance(value, Resource) and value.is_variable else value
        if not isinstance(value, SSAValue):
            raise Invalid(f"it is {described(value)}, which cannot be a result")
    return value


def _writes_by_handle(scope: Scope, tensor: Tensor) -> bool:
    """Such an op shares its translation with a TensorFlow 1 twin, which gives the variable."""
    value = scope[tensor]
    return (
        writes_variable(scope.graph.nodes[tensor.node])
        and isinstance(value, Resource)
        and not value.is_reference
    )
