"""Translating a graph of calls, by the user's converters and by our own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ngraph.frontends.common.messages import error_context, set_name_hint, source_location
from ngraph.frontends.common.registry import KERAS_LAYERS, Converter
from ngraph.frontends.keras.call import ARITHMETIC, TRANSLATIONS, Call, Flow, LostMask
from ngraph.frontends.keras.graph import Node, Port, needed
from ngraph.frontends.keras.halves import translate_in_f32
from ngraph.frontends.keras.structure import Arguments, Layer, Weight
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of
from ngraph.frontends.positional.values import unwrap_results
from ngraph.support.dtypes import BY_NAME, kind_of


@contextmanager
def distrusting() -> Iterator[None]:
    """A config is free-form JSON, in which anything may be missing or of another type."""
    try:
        yield
    except (
        *(ArithmeticError, AttributeError, LookupError),
        *(RecursionError, StopIteration, TypeError, ValueError),
    ) as error:
        raise Invalid(f"its config is malformed ({type(error).__name__}: {error})") from None


def converter_of(layer: Layer) -> Converter | None:
    return next((KERAS_LAYERS[name] for name in layer.aliases if name in KERAS_LAYERS), None)


def _attended(node: Node) -> list[Port]:
    """Keras 3's attention takes the masks off its inputs, and later calls find none on them."""
    named = {role: node.arguments.named.get(role) for role in ("query", "value", "key")}
    return Arguments(node.arguments.positional[:3], named).all(Port)


def _translate(call: Call) -> list[Flow]:
    results = unwrap_results(TRANSLATIONS[call.layer.operator](call))
    return [each if isinstance(each, Flow) else Flow(each) for each in results]


@dataclass(frozen=True)
class Scope:
    build: PositionalBuilder
    version: tuple[int, ...]
    source: str
    converters: Mapping[Layer, Converter]
    state_names: Mapping[Layer, Sequence[str]]
    """The variables of each stateful layer."""
    variables: dict[str, SSAValue]

    def constant(self, weight: Weight) -> SSAValue:
        if weight.values.dtype not in BY_NAME.values():
            raise Invalid(f"the weight '{weight.key}' holds {weight.values.dtype}, which is not supported")
        x = self.build.constant(weight.values, weight.key, is_parameter=True)
        is_frozen = not weight.is_trained and kind_of(dtype_of(x)) == "f"
        return self.build.apply("stop_gradient", x) if is_frozen else x

    def run(self, given: Mapping[Node, Flow], ports: Iterable[Port]) -> list[Flow]:
        made, stripped = {node: [flow] for node, flow in given.items()}, set[SSAValue]()

        def flow_at(port: Port) -> Flow:
            flows = made[port.node]
            if len(flows) != 1 if port.index is None else not 0 <= port.index < len(flows):
                wanted = "one" if port.index is None else f"output {port.index}"
                raise Invalid(
                    f"the layer '{port.node.path}' has {len(flows)} outputs, but {wanted} is wanted"
                )
            flow = flows[port.index or 0]
            return Flow(flow.value) if flow.value in stripped else flow

        for node in needed(ports := list(ports)):
            if node not in made:
                place = f"layer '{node.path}' ({node.layer.class_name})"
                with error_context(place), source_location(self.build, f"{self.source}: {place}"):
                    made[node] = self.apply(node.layer, node.arguments.map(Port, flow_at))
                if node.layer.kind == "MultiHeadAttention" and self.version >= (3, 7):
                    stripped.update(flow_at(port).value for port in _attended(node))
                for flow in made[node]:
                    set_name_hint(flow.value, node.path)
        return [*map(flow_at, ports)]

    def apply(self, layer: Layer, arguments: Arguments) -> list[Flow]:
        with distrusting():
            arguments = self._in_precision(layer, arguments)
        if layer in self.converters:
            return self._convert(layer, arguments)
        with distrusting():
            if arguments.named.get("training") and layer.differs_in_training:
                raise Invalid("it is called with training=True, which is not supported")
            call = Call(self, layer, arguments)
            return translate_in_f32(call, _translate) if layer.operator in ARITHMETIC else _translate(call)

    def _in_precision(self, layer: Layer, arguments: Arguments) -> Arguments:
        """Keras casts a layer's floats to the type in which it computes."""
        keeps = layer.operator.startswith(("ops.", "tf.")) or layer.kind in ("Embedding", "InputLayer")
        if keeps or (dtype := layer.dtype) is None:
            return arguments

        def cast(flow: Flow) -> Flow:
            is_float = kind_of(dtype_of(flow.value)) == "f"
            return Flow(self.build.named.cast(flow.value, dtype), flow.mask) if is_float else flow

        return arguments.map(Flow, cast)

    def _convert(self, layer: Layer, arguments: Arguments) -> list[Flow]:
        flows = arguments.all(Flow)
        weights = [self.constant(weight) for part in layer.within() for weight in part.weights.values()]
        results = self.converters[layer](self.build, [flow.value for flow in flows], layer.config, weights)
        mask = LostMask(layer.name) if any(flow.mask is not None for flow in flows) else None
        return [Flow(y, mask) for y in results]
