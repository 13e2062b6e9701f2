"""Translating a graph of calls into IR, by the built-in translations and by the user's converters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ngraph.frontends.common.messages import error_context, set_name_hint, source_location
from ngraph.frontends.common.registry import Converter
from ngraph.frontends.keras.arguments import Arguments
from ngraph.frontends.keras.call import COMPUTED_IN_F32, TRANSLATIONS, Call, LostMask, MaskedTensor
from ngraph.frontends.keras.graph import Node, Port, needed_nodes
from ngraph.frontends.keras.half_precision import translate_in_f32
from ngraph.frontends.keras.settings import reporting_malformed_config
from ngraph.frontends.keras.structure import Layer, Weight
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of
from ngraph.frontends.positional.values import unwrap_results
from ngraph.support.dtypes import BY_NAME, kind_of


@dataclass(frozen=True)
class Scope:
    """The state that all translations share while one program is built."""

    build: PositionalBuilder
    keras_version: tuple[int, ...]
    """The major and minor version of the Keras that saved the model."""
    source: str
    """The model's name in error messages."""
    converters: Mapping[Layer, Converter]
    """The user's converter for each layer that has one."""
    state_names: Mapping[Layer, Sequence[str]]
    """The names of the variables of each stateful layer."""
    variables: dict[str, SSAValue]
    """The current value of each variable, which a stateful layer's translation updates."""

    def weight_value(self, weight: Weight) -> SSAValue:
        """Return a weight as a constant of the program. No gradient reaches one that Keras does not train."""
        if weight.values.dtype not in BY_NAME.values():
            raise Invalid(f"the weight '{weight.key}' holds {weight.values.dtype}, which is not supported")
        x = self.build.constant(weight.values, weight.key, is_parameter=True)
        is_frozen = not weight.is_trained and kind_of(dtype_of(x)) == "f"
        return self.build.apply("stop_gradient", x) if is_frozen else x

    def translate_graph(
        self, inputs: Mapping[Node, MaskedTensor], outputs: Sequence[Port]
    ) -> list[MaskedTensor]:
        """Translate the calls that some outputs depend on, and return those outputs' tensors."""
        results = {node: [x] for node, x in inputs.items()}
        unmasked = set[SSAValue]()

        def tensor_at(port: Port) -> MaskedTensor:
            x = _select_output(port, results[port.node])
            return MaskedTensor(x.value) if x.value in unmasked else x

        for node in needed_nodes(outputs):
            if node in results:
                continue
            place = f"layer '{node.path}' ({node.layer.class_name})"
            with error_context(place), source_location(self.build, f"{self.source}: {place}"):
                results[node] = self.translate_call(node.layer, node.arguments.map(Port, tensor_at))
            # From Keras 3.7 on, attention takes the masks off its inputs, so later calls find none on them.
            if node.layer.builtin_class == "MultiHeadAttention" and self.keras_version >= (3, 7):
                unmasked.update(tensor_at(port).value for port in _attention_inputs(node))
            for y in results[node]:
                set_name_hint(y.value, node.path)
        return [tensor_at(port) for port in outputs]

    def translate_call(self, layer: Layer, arguments: Arguments) -> list[MaskedTensor]:
        """Translate one call of a layer that is not a model, and return its outputs."""
        with reporting_malformed_config():
            arguments = self._autocast(layer, arguments)
        # A converter is the user's own code, so its exceptions are not blamed on the config.
        if layer in self.converters:
            return self._run_converter(layer, arguments)
        with reporting_malformed_config():
            if arguments.named.get("training") and layer.differs_in_training:
                raise Invalid("it is called with training=True, which is not supported")
            call = Call(self, layer, arguments)
            if layer.operator in COMPUTED_IN_F32:
                return translate_in_f32(call, _run_translation)
            return _run_translation(call)

    def _autocast(self, layer: Layer, arguments: Arguments) -> Arguments:
        """Cast a call's float tensors to the type in which the layer computes, as Keras does."""
        # An op has no dtype policy, and an input layer casts for itself. An Embedding's input holds ids,
        # which a 16-bit float could round to other ids.
        if layer.is_op or layer.builtin_class in ("Embedding", "InputLayer"):
            return arguments
        dtype = layer.dtype
        if dtype is None:
            return arguments

        def cast(x: MaskedTensor) -> MaskedTensor:
            if kind_of(dtype_of(x.value)) != "f":
                return x
            return MaskedTensor(self.build.named.cast(x.value, dtype), x.mask)

        return arguments.map(MaskedTensor, cast)

    def _run_converter(self, layer: Layer, arguments: Arguments) -> list[MaskedTensor]:
        """Call the user's converter with a call's tensors, and the weights of the layer and its sublayers."""
        inputs = arguments.all(MaskedTensor)
        weights: list[SSAValue] = []
        for owner in layer.walk():
            weights += [self.weight_value(weight) for weight in owner.weights.values()]
        results = self.converters[layer](self.build, [x.value for x in inputs], layer.config, weights)
        # A converter sees no masks, and cannot say what becomes of them. The outputs are marked, so that a
        # later layer that needs the mask is refused instead of running without it.
        mask = LostMask(layer.name) if any(x.mask is not None for x in inputs) else None
        return [MaskedTensor(y, mask) for y in results]


def _select_output(port: Port, outputs: Sequence[MaskedTensor]) -> MaskedTensor:
    """Return the output that a port stands for, given all the outputs of its node."""
    if port.index is None and len(outputs) == 1:
        return outputs[0]
    if port.index is not None and 0 <= port.index < len(outputs):
        return outputs[port.index]
    wanted = "one" if port.index is None else f"output {port.index}"
    raise Invalid(f"the layer '{port.node.path}' has {len(outputs)} outputs, but {wanted} is wanted")


def _attention_inputs(node: Node) -> list[Port]:
    """Return the query, the value and any key that a call of MultiHeadAttention is given."""
    names = ("query", "value", "key")
    positional = node.arguments.positional[: len(names)]
    named = {name: node.arguments.named.get(name) for name in names}
    return Arguments(positional, named).all(Port)


def _run_translation(call: Call) -> list[MaskedTensor]:
    """Call a layer's built-in translation, and return whatever it gives as a list of masked tensors."""
    results = unwrap_results(TRANSLATIONS[call.layer.operator](call))
    return [y if isinstance(y, MaskedTensor) else MaskedTensor(y) for y in results]
