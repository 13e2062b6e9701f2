"""The importer of an `ExportedProgram`, whether it was traced just now or read from a file."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from xdsl.ir import SSAValue

from ngraph.dialects.functions import WrittenInput
from ngraph.frontends.common.importing import Draft, Importer, override_shapes
from ngraph.frontends.common.messages import as_user_error, refuse_unsupported
from ngraph.frontends.positional import dtype_of, shape_of
from ngraph.frontends.pytorch.assumptions import Assumptions
from ngraph.frontends.pytorch.call import traced
from ngraph.frontends.pytorch.decompositions import find_unsupported
from ngraph.frontends.pytorch.mutation import functionalize, has_effect, stride_dependent_writes
from ngraph.frontends.pytorch.tensors import DTYPES, copy_as_array, dtype_of_value, real_dtype
from ngraph.frontends.pytorch.translation import Translator, node_name
from ngraph.frontends.pytorch.weights import ModuleWeights
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.runtime.specialization import SpecializationKey
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import DType
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.third_party.torch import fake_mode_of, tree_leaves

_STATE_KINDS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_FALLBACK_ADVICE = 'Under torch.compile(backend="ngraph"), such operators run in PyTorch.'


@dataclass(frozen=True)
class Trace:
    """An exported program, with what its graph does not say."""

    program: torch.export.ExportedProgram
    label: str
    weights: ModuleWeights
    input_names: Sequence[str]
    """The name of each input that is a tensor."""
    output_names: Sequence[str]
    """The name of each output that is not None."""
    prefix: str = ""
    """What the program puts before each weight's name."""
    stored_guards: Sequence[str] | None = None
    """The shape guards that a file lists. A trace that was made just now still has its own."""
    custom_gradient: Collection[str] = ()
    """The names of the parameters whose gradient the graph does not tell."""


def _ancestors(roots: Iterable[Any]) -> set[torch.fx.Node]:
    found = set()
    worklist = [root for root in roots if isinstance(root, torch.fx.Node)]
    while worklist:
        node = worklist.pop()
        if node not in found:
            found.add(node)
            worklist += node.all_input_nodes
    return found


class ExportImporter(Importer):
    """The importer of one trace. The program's inputs are as narrow as the trace's guards make them."""

    def __init__(self, trace: Trace, outputs: Sequence[str] | None, shapes: Shapes) -> None:
        self.source = trace.label
        self._trace = trace
        uncertain = {node.name for node in stride_dependent_writes(trace.program.graph)}
        self._program = program = functionalize(trace.program)
        placeholders = program.graph.find_nodes(op="placeholder")
        self._arguments = list(zip(program.graph_signature.input_specs, placeholders, strict=True))
        given = [node for spec, node in self._arguments if spec.kind is InputKind.USER_INPUT]
        tensors = [node for node in given if torch.is_tensor(traced(node))]
        self._input_names = dict(zip(tensors, trace.input_names, strict=True))
        if dynamic := [node.name for node in given if isinstance(traced(node), torch.SymInt)]:
            raise NGraphError(
                f"{self.source}: the input '{dynamic[0]}' is a dynamic integer; pass it as a tensor"
            )

        self._choose_results(outputs)
        unsupported = find_unsupported(program.graph_module)
        found = [(name, node_name(node)) for node, name in unsupported.items()]
        refuse_unsupported(self.source, "operators", found, _FALLBACK_ADVICE)
        fakes = {name: traced(node) for node, name in self._input_names.items()}
        fake_mode = fake_mode_of(tree_leaves(traced(placeholders)))
        with as_user_error(self.source):
            self.assumptions = Assumptions(program.graph, fakes, fake_mode, trace.stored_guards)
        if uncertain and trace.stored_guards is None:
            self.assumptions.exclude_unit_lengths()  # With a length of 1, a transpose is contiguous too.

        specs = []
        for node, name in self._input_names.items():
            dimensions = tuple(f"{name}.{axis}" for axis in range(traced(node).ndim))
            specs.append(TensorSpec(name, self._dtype_of(traced(node), f"the input '{name}'"), dimensions))
        specs = override_shapes(specs, shapes)
        self.is_input_kept = [outputs is None or bool(node.users) for node in tensors]
        self.open_inputs = [spec for spec, is_kept in zip(specs, self.is_input_kept, strict=True) if is_kept]
        """The inputs with every dimension dynamic that `shapes=` does not fix."""
        narrowed = self.assumptions.declared_shapes(self.with_gaps([spec.shape for spec in self.open_inputs]))
        self.inputs = [
            replace(spec, shape=narrow_shape(spec.shape or (), shape))
            for spec, shape in zip(self.open_inputs, narrowed, strict=True)
        ]
        positions = {spec.name: position for position, spec in enumerate(self.inputs)}
        row_major = {name for node, name in self._input_names.items() if node.name in uncertain}
        self.written_inputs = [
            WrittenInput(positions[name], name in row_major) for name in self._written_names
        ]
        self.kept_weights = set(trace.weights.state_dict.values())

    def with_gaps(self, values: Sequence[Any]) -> list[Any]:
        """Spread a value for each kept input over all the traced ones, with None for the others."""
        remaining = iter(values)
        return [next(remaining) if is_kept else None for is_kept in self.is_input_kept]

    def _dtype_of(self, value: Any, what: str) -> DType:
        if not torch.is_tensor(value):
            return dtype_of_value(value)
        if value.is_complex():
            raise NGraphError(
                f"{self.source}: {what} is complex; pass its parts, as torch.view_as_real gives them"
            )
        if value.dtype not in DTYPES or value.layout != torch.strided:
            raise NGraphError(
                f"{self.source}: {what} is of {value.dtype} and {value.layout}, which is not supported"
            )
        return DTYPES[value.dtype]

    def _key_of(self, target: str) -> str | None:
        """Return the key of a parameter or a buffer that the program names, or None for another constant."""
        return self._trace.weights.keys.get(target.removeprefix(self._trace.prefix))

    def _choose_results(self, wanted: Sequence[str] | None) -> None:
        """Make the graph return the outputs, the written inputs and the state, and drop all else."""
        graph = self._program.graph
        output_node = graph.output_node()
        returned = []
        written = {}
        state = {}
        for spec, value in zip(self._program.graph_signature.output_specs, output_node.args[0], strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                returned += [] if value is None else [value]
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                written[
                    next(name for node, name in self._input_names.items() if node.name == spec.target)
                ] = value
            elif spec.kind in _STATE_KINDS and (key := self._key_of(spec.target)):
                self._dtype_of(traced(value), f"the state '{key}'")
                state[key] = value
            else:
                raise NGraphError(
                    f"{self.source} writes to '{spec.target}', which is no buffer, or has a side effect"
                )
        results = dict(zip(self._trace.output_names, returned, strict=True))
        for name in wanted or ():
            if name not in results:
                raise ArgumentError(
                    f"{self.source} has no output '{name}'; its outputs are {', '.join(results)}"
                )
        chosen = [(name, results[name]) for name in wanted or results]
        chosen += [(f"{name}.written", value) for name, value in written.items()]
        self.outputs = [
            TensorSpec(name, self._dtype_of(traced(x), f"the output '{name}'"), None) for name, x in chosen
        ]
        self._written_names = list(written)
        self.variables = {key: self._trace.weights.arrays[key] for key in state}

        roots = [*(value for _, value in chosen), *state.values()]
        output_node.args = (tuple(roots),)
        if wanted is not None:
            # An assertion about an input that is not needed must not keep that input.
            needed = _ancestors(roots)
            dropped = {
                node for node, name in self._input_names.items() if node not in needed and name not in written
            }
            for node in graph.nodes:
                if dropped.intersection(node.all_input_nodes):
                    dropped.add(node)
            for node in reversed(graph.nodes):
                if node in dropped and node.op != "placeholder":
                    graph.erase_node(node)
        graph.eliminate_dead_code(has_effect)

    def results(self, draft: Draft) -> Sequence[SSAValue]:
        build = draft.build
        translator = Translator(build, self.source, lambda: draft.call_number)
        inputs: dict[str, Any] = draft.inputs
        self.assumptions.require(build, self.with_gaps([shape_of(x) for x in inputs.values()]))

        weights = self._trace.weights
        # Every weight is made, even if it is not used, so that the model's `state_dict` is whole.
        constants = {
            key: build.constant(values, key, is_named=True)
            for key, values in weights.arrays.items()
            if key not in self.variables
        }
        constants |= draft.variables
        arguments = []
        for spec, node in self._arguments:
            if spec.kind is InputKind.USER_INPUT:
                arguments.append(
                    inputs.get(self._input_names[node]) if node in self._input_names else traced(node)
                )
                continue
            key = self._key_of(spec.target)
            if key is None:
                constant = self._program.constants[spec.target]
                if not torch.is_tensor(constant):
                    raise NGraphError(
                        f"{self.source}: '{spec.target}' is a custom object, which is not supported"
                    )
                x = build.constant(copy_as_array(constant), spec.target.removeprefix(self._trace.prefix))
            else:
                x = constants[key]
                if (
                    dtype_of(x) != real_dtype(traced(node).dtype)
                    or shape_of(x)[: traced(node).ndim] != traced(node).shape
                ):
                    raise NGraphError(
                        f"{self.source}: '{key}' has changed its type or shape; load the module again"
                    )
            arguments.append(translator.from_parts(x) if traced(node).is_complex() else x)

        results = translator.run(self._program.graph_module, arguments)
        draft.variables.update(zip(self.variables, results[len(self.outputs) :], strict=True))
        return [translator.as_tensor(x, spec.dtype) for x, spec in zip(results, self.outputs, strict=False)]

    def run_in_pytorch(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return the graph's outputs, as PyTorch computes them from the module's present weights."""
        program = self._program
        stored = {**program.state_dict, **program.constants}
        given = dict(zip(self._input_names, tensors, strict=True))
        arguments = [
            given.get(node, traced(node)) if spec.kind is InputKind.USER_INPUT else stored[spec.target]
            for spec, node in self._arguments
        ]
        with torch.no_grad(), torch.random.fork_rng([]):
            results = torch.fx.Interpreter(program.graph_module).run(*arguments, enable_io_processing=False)
        return {spec.name: y for spec, y in zip(self.outputs, results, strict=False)}

    def roles(self, keys: Set[str]) -> Roles:
        weights = self._trace.weights
        hidden = {weights.keys[name] for name in self._trace.custom_gradient} & weights.trainable
        return Roles(
            frozenset(keys - weights.trainable),
            custom_gradient=frozenset(hidden),
            state_dict=weights.state_dict,
        )

    def translate(self, key: SpecializationKey) -> Program:
        """Import the trace. A key may leave a dimension open that the trace has fixed, or tied to another."""
        inputs = [
            replace(given, shape=narrow_shape(given.shape, spec.shape or ()))  # type: ignore[type-var, union-attr]
            for given, spec in zip(key.inputs, self.inputs, strict=True)
        ]
        return replace(super().translate(replace(key, inputs=tuple(inputs))), is_narrowed=True)


def narrow_shape(given: Sequence[int | str], traced_shape: Sequence[int | str]) -> tuple[int | str, ...]:
    """Return the lengths that `given` fixes, and the trace's dimensions in place of the others."""
    return tuple(n if isinstance(n, int) else other for n, other in zip(given, traced_shape, strict=True))
