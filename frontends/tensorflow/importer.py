"""Importing a TensorFlow graph as a model: choosing its inputs, outputs and variables' initial values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from ngraph.frontends.common.importing import MAX_DEPTH, Draft, Importer, override_shapes
from ngraph.frontends.common.messages import as_user_error
from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow.files import PLACEHOLDER_OPS, GraphFile
from ngraph.frontends.tensorflow.graphs import NodeDef, TensorRef
from ngraph.frontends.tensorflow.node import writes_variable
from ngraph.frontends.tensorflow.parameters import find_parameters
from ngraph.frontends.tensorflow.planning import make_plan
from ngraph.frontends.tensorflow.scope import Scope
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError


def load_graph(
    file: GraphFile,
    outputs: Sequence[str] | None,
    shapes: Shapes,
    signature_inputs: Mapping[str, str] | None = None,
    signature_outputs: Mapping[str, str] = {},
) -> Model:
    """Import the part of a graph that some outputs need. `outputs` and `shapes` are as for `ng.load`.

    A traced function has a signature, which maps the names of its inputs and outputs to the graph's names.
    Without one, the inputs are the needed placeholders, and the default outputs are the unused nodes.
    """
    output_names = outputs or list(signature_outputs) or _checked_default_outputs(file)
    tensors = {name: file.find_tensor(signature_outputs.get(name, name)) for name in output_names}
    needed = file.needed_nodes(tensor.node for tensor in tensors.values())

    shapes = shapes_by_node(shapes)
    if signature_inputs is None:
        placeholders = {node.name: node.name for node in needed if _is_fed(node, shapes)}
    elif outputs is None:
        placeholders = dict(signature_inputs)  # The function keeps even the arguments that it ignores.
    else:
        needed_names = {node.name for node in needed}
        placeholders = {name: node for name, node in signature_inputs.items() if node in needed_names}
    specs = [
        replace(file.declared_spec(file.graph.nodes[node]), name=name) for name, node in placeholders.items()
    ]

    # Random initial values suit a model that trains. In any other they would pass for trained weights.
    has_writes = any(writes_variable(node) for node in file.library.walk(needed))
    initial_values = _initial_values(file, needed, may_be_random=has_writes)
    inputs = dict(zip(placeholders.values(), override_shapes(specs, shapes), strict=True))
    return _GraphImporter(file, inputs, tensors, initial_values, has_writes).model()


def shapes_by_node(shapes: Shapes) -> Shapes:
    """Return the user's `shapes=` with each tensor's name, such as `x:0`, changed to its node's."""
    return {name.removesuffix(":0"): shape for name, shape in shapes.items()}


def _is_fed(node: NodeDef, shapes: Shapes) -> bool:
    """Tell whether a node is an input. A placeholder with a default is one only if it is given a shape."""
    return node.op in PLACEHOLDER_OPS or (node.op == "PlaceholderWithDefault" and node.name in shapes)


def _checked_default_outputs(file: GraphFile) -> list[str]:
    """Return a graph's default outputs, or raise if it has none or seems to have lost its end."""
    names = file.default_outputs()
    if not names:
        raise ArgumentError(
            f"{file.source} computes nothing that is left unused; name its results with outputs="
        )
    nodes = file.graph.nodes.values()
    *_, last = nodes
    # A file that is cut between two nodes still parses. TensorFlow writes a constant just before the node
    # that uses it, so an unused one at the end suggests a cut, after which the default outputs would be
    # wrong.
    ends_in_unused_constant = last.op == "Const" and not any(last.name in node.predecessors for node in nodes)
    if file.may_be_cut_off and ends_in_unused_constant and last.name not in names:
        raise ArgumentError(
            f"{file.source} seems cut off, since it ends in the unused constant '{last.name}'; "
            "if it is whole, name its results with outputs="
        )
    return names


# The initial values of variables.


class NoInitialValue(NGraphError):
    """The error for a variable whose initial value cannot be found from the graph."""

    def __init__(self, file: GraphFile, problem: str) -> None:
        super().__init__(
            f"{file.source}: {problem}; freeze the graph, load its SavedModel, or import it with TFImporter"
        )


def initial_value(file: GraphFile, variable: str, may_be_random: bool = True, depth: int = 0) -> Array:
    """Return the value that a variable was saved with, or else the one that its initializer computes.

    Unless `may_be_random`, the value must be a trained one: neither random, nor due to be replaced from a
    checkpoint. `depth` counts the variables whose initializers are waiting for this one.
    """
    if variable in file.supplied_values:
        return file.supplied_values[variable]
    if variable not in file.initializers:
        raise NoInitialValue(file, f"the graph holds no value for the variable '{variable}'")
    if not may_be_random and variable in file.restored_variables:
        raise NoInitialValue(
            file, f"the trained value of '{variable}' is in a checkpoint, and not in the graph"
        )
    if depth == MAX_DEPTH:
        raise NoInitialValue(
            file, f"'{variable}' starts from itself, or from a chain of over {MAX_DEPTH} variables"
        )
    key = (variable, may_be_random)
    if key not in file.cached_initial_values:
        initializer = file.initializers[variable]
        file.cached_initial_values[key] = evaluate_tensor(file, initializer, may_be_random, depth + 1)
    return file.cached_initial_values[key]


def _initial_values(
    file: GraphFile, nodes: Iterable[NodeDef], may_be_random: bool, depth: int = 0
) -> dict[str, Array]:
    """Return the `initial_value` of each variable among some nodes."""
    return {name: initial_value(file, name, may_be_random, depth) for name in file.variables_among(nodes)}


def evaluate_tensor(file: GraphFile, tensor: TensorRef, may_be_random: bool = True, depth: int = 0) -> Array:
    """Compute a tensor that needs no placeholder, in NumPy. The options are as for `initial_value`."""
    needed = file.needed_nodes([tensor.node])
    for node in needed:
        if node.op in PLACEHOLDER_OPS:
            raise NoInitialValue(file, f"a variable starts from the placeholder '{node.name}'")
    initial_values = _initial_values(file, needed, may_be_random, depth)
    # Only the tensor is wanted, so the variables are taken as weights, and no write outlasts the call.
    model = _GraphImporter(file, {}, {str(tensor): tensor}, initial_values, has_writes=False).model()
    if not may_be_random and model.program().takes_call_number:  # Only random ops use the call's number.
        raise NoInitialValue(
            file, f"the graph holds no trained weights, only random starts such as '{tensor}'"
        )
    values: Array = Executable(model, "reference", Options(threads=1))()[0]
    return values


# Translation.


class _GraphImporter(Importer):
    """The importer of the part of a graph that some tensors need."""

    def __init__(
        self,
        file: GraphFile,
        inputs: Mapping[str, TensorSpec],
        outputs: Mapping[str, TensorRef],
        initial_values: Mapping[str, Array],
        has_writes: bool,
    ) -> None:
        """Plan the translation.

        inputs: the model's input for each placeholder that is fed, by the placeholder's name.
        outputs: the tensor for each of the model's outputs, by the output's name.
        initial_values: the value of each needed variable.
        has_writes: whether any needed node writes to a variable. If none does, the variables become weights.
        """
        self.source = file.source
        self.inputs = list(inputs.values())
        self.outputs = [TensorSpec(name, None, None) for name in outputs]
        self.variables = initial_values if has_writes else {}
        self._file = file
        self._placeholders = list(inputs)
        self._output_tensors = list(outputs.values())
        self._initial_values = initial_values
        with as_user_error(file.source):
            self._plan = make_plan(file.graph, [tensor.node for tensor in self._output_tensors])

    def roles(self, keys: Set[str]) -> Roles:
        """Mark as frozen those of the program's weights, named by `keys`, that are not trainable."""
        if not keys:
            return Roles()
        parameters = find_parameters(self._file, keys, self._initial_values.keys())
        return Roles(frozen=frozenset(keys - parameters))

    def results(self, draft: Draft) -> list[SSAValue | None]:
        """Translate the plan into `draft`, the program under construction, and return the outputs."""
        pairs = zip(self._placeholders, draft.inputs.values(), strict=True)
        # Other formats' inputs may also be sequences or absent, but a placeholder is always a tensor.
        fed = {name: x for name, x in pairs if isinstance(x, SSAValue)}
        scope = Scope(
            draft.build, self._file, _DraftValues(draft, fed, self._initial_values), self._file.graph
        )
        scope.run(self._plan)
        results = [scope.fetch(tensor) for tensor in self._output_tensors]
        for resource in scope.written:
            if resource.name in draft.variables:
                draft.variables[resource.name] = scope.read(resource)
        return results


@dataclass(frozen=True)
class _DraftValues:
    """The `ExternalValues` of a model, which are its function's arguments and its weights."""

    draft: Draft
    fed: Mapping[str, SSAValue]
    initial_values: Mapping[str, Array]

    def placeholder(self, name: str) -> SSAValue | None:
        return self.fed.get(name)

    def variable(self, name: str) -> SSAValue:
        if name not in self.initial_values:
            raise Invalid(f"the variable '{name}' is made inside a function, and has no value")
        if name in self.draft.variables:
            return self.draft.variables[name]
        return self.draft.build.constant(self.initial_values[name], name, is_parameter=True)

    def call_number(self) -> SSAValue:
        return self.draft.call_number
