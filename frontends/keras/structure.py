"""A model's config as a tree of layers, whichever version's dialect it is in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.frontends.keras.namesakes import is_namesake
from ngraph.frontends.keras.settings import Reference, Settings, decoded, dtype_named
from ngraph.frontends.positional import Invalid
from ngraph.support.dtypes import Array, DType, kind_of

MAX_CALLS = 20_000
"""Of layers. Models that call one another twice over multiply quickly."""
OWN_PACKAGES = ("keras", "tf_keras", "tensorflow")
CELLS = {"SimpleRNN": "SimpleRNNCell", "GRU": "GRUCell", "LSTM": "LSTMCell"}
ATTENTIONS = ("MultiHeadAttention", "GroupQueryAttention", "GroupedQueryAttention")
AUGMENTATIONS = (
    *(
        f"Random{what}"
        for what in (
            *("Brightness", "ColorDegeneration", "ColorJitter", "Contrast", "ElasticTransform", "Erasing"),
            *("Flip", "GaussianBlur", "Grayscale", "Height", "Hue", "Invert", "Perspective", "Posterization"),
            *("Rotation", "Saturation", "Sharpness", "Shear", "Translation", "Width", "Zoom"),
        )
    ),
    *("AugMix", "CutMix", "MixUp", "RandAugment"),
)


@dataclass(frozen=True, eq=False)
class Weight:
    key: str
    values: Array
    is_trained: bool


@dataclass(frozen=True)
class Arguments:
    """Of one call of a layer. Tensors may be anywhere within lists and dicts."""

    positional: list[Any]
    named: dict[str, Any]

    def map(self, kind: type, function: Callable[[Any], Any]) -> Arguments:
        return Arguments(mapped(self.positional, kind, function), mapped(self.named, kind, function))

    def all(self, kind: type) -> list[Any]:
        return [item for item in leaves([self.positional, self.named]) if isinstance(item, kind)]


@dataclass(frozen=True)
class Wiring:
    """Of a functional model. Its inputs and outputs are references, perhaps in lists and dicts."""

    calls: Mapping[str, list[Arguments]]
    inputs: Any
    outputs: Any
    outputs_count_building: bool
    """Whether its outputs number an inner model's calls differently from its other references."""


@dataclass(frozen=True, eq=False)
class Layer(Settings):
    name: str
    class_name: str
    kind: str
    """Which of Keras's classes it is. That of an op is as `ops.Add`, and that of a user's class is empty."""
    aliases: tuple[str, ...] = ()
    """What a converter may be registered under."""
    parts: dict[str, Layer] = field(default_factory=dict)
    """The layers within it: a model's by name, and any other's by the attribute that holds them."""
    wiring: Wiring | None = None
    weights: dict[str, Weight] = field(default_factory=dict)
    """Its own, by role."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    @property
    def is_model(self) -> bool:
        return self.kind in ("Sequential", "Functional")

    @property
    def operator(self) -> str:
        """What its translation is filed under. Keras 2 has a few classes for all of TensorFlow's ops."""
        if self.kind in ("TFOpLambda", "SlicingOpLambda"):
            return f"tf.{self.text('function')}"
        if self.kind == "TensorFlowOpLayer":
            return f"tf.raw_ops.{self.config['node_def']['op']}"
        return self.kind

    @property
    def dtype(self) -> DType | None:
        """The float in which it computes, if its config says."""
        policy = self.config.get("dtype")
        if isinstance(policy, dict):
            policy = policy["config"].get("name") or policy.get("class_name")
        if policy is None or policy == "_infer":
            return None
        if "_from_" in str(policy) or self.has("quantization_config"):
            raise Invalid(f"it is quantized ({policy}), which is not supported")
        dtype = dtype_named(str(policy).removeprefix("mixed_"))
        return dtype if kind_of(dtype) == "f" else None

    @property
    def batch_shape(self) -> Any:
        """Of an input layer, if its config says."""
        return self.config.get("batch_shape") or self.config.get("batch_input_shape")

    @property
    def differs_in_training(self) -> bool:
        if self.kind == "BatchNormalization":
            return self.flag("trainable", True)
        rates = ("rate", "stddev", "dropout", "recurrent_dropout", "drop_path_rate")
        return self.kind in AUGMENTATIONS or any(self.config.get(rate) for rate in rates if self.kind)

    def within(self) -> Iterator[Layer]:
        """Itself and all its parts, each once."""
        seen, pending = set[Layer](), [self]
        while pending:
            if (layer := pending.pop()) not in seen:
                seen.add(layer)
                yield layer
                pending += reversed(layer.parts.values())


def leaves(item: Any) -> list[Any]:
    """In Keras's order, which sorts a dict's keys."""
    if isinstance(item, dict):
        item = [item[key] for key in sorted(item)]
    return [leaf for each in item for leaf in leaves(each)] if isinstance(item, list) else [item]


def mapped(item: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(item, dict):
        return {key: mapped(value, kind, function) for key, value in item.items()}
    if isinstance(item, list):
        return [mapped(value, kind, function) for value in item]
    return function(item) if isinstance(item, kind) else item


def is_keras_own(entry: Mapping[str, Any]) -> bool:
    """Of a class or a function. An .h5 file names no modules, so there only a registered name tells."""
    names = (entry["class_name"], entry.get("registered_name"))
    return str(entry.get("module", "keras")).partition(".")[0] in OWN_PACKAGES and ">" not in str(names)


def parse(config: Any, version: tuple[int, ...]) -> Layer:
    return _Parser(version).layer(decoded(config), 0)


class _Parser:
    def __init__(self, version: tuple[int, ...]) -> None:
        self._version, self._shared = version, dict[Any, Layer]()
        self._calls: dict[Layer, int] = {}
        self._heights: dict[Layer, int] = {}
        """Of each layer, counting all within it. Shared ones count wherever they are used."""

    def layer(self, entry: Mapping[str, Any], depth: int) -> Layer:
        shared = self._shared.get(identity := entry.get("shared_object_id"))
        if depth + (self._heights[shared] if shared else 0) > MAX_DEPTH:
            raise Invalid(f"its layers are nested more than {MAX_DEPTH} deep")
        if shared:
            return shared
        class_name, config = str(entry["class_name"]), entry["config"]
        if isinstance(config, list):  # A Sequential, before Keras 2.2.3
            config = {"name": entry.get("name", "sequential"), "layers": config}
        if "build_config" in entry and class_name == "Sequential":
            config = {"build_input_shape": (entry["build_config"] or {}).get("input_shape"), **config}
        kind, name = self._kind(entry, config), str(entry.get("name") or config.get("name") or class_name)
        aliases = (str(entry.get("registered_name") or class_name), class_name, class_name.rpartition(">")[2])
        layer = Layer(
            config,
            name,
            class_name,
            kind,
            () if kind.startswith("ops.") else aliases,
            wiring=self._wiring(config) if kind == "Functional" else None,
        )
        calls = 1
        for role, part in self._parts(layer):
            inner = self.layer(part, depth + 1)
            if layer.parts.setdefault(role or inner.name, inner) is not inner:
                raise Invalid(f"'{name}' has two layers named '{inner.name}'")
            calls += self._calls[inner] * (len(layer.wiring.calls[part["name"]]) if layer.wiring else 1)
            if calls > MAX_CALLS:
                raise Invalid(f"it calls layers more than {MAX_CALLS:,} times, the limit")
        self._calls[layer] = calls
        self._heights[layer] = max((self._heights[part] + 1 for part in layer.parts.values()), default=0)
        if identity is not None:
            self._shared[identity] = layer
        return layer

    def _kind(self, entry: Mapping[str, Any], config: Mapping[str, Any]) -> str:
        if not is_keras_own(entry):
            return ""
        kind = str(entry["class_name"])
        if kind in ("Model", "Functional"):
            return "Functional" if "layers" in config else ""
        # Ops share names with layers, such as Add. Where no module tells, only layers can be trained.
        is_bare = self._version[0] == 3 and "inbound_nodes" in entry and "trainable" not in config
        is_op = ".ops" in entry["module"] if "module" in entry else is_bare and bool(entry["inbound_nodes"])
        if is_op:
            return f"ops.{kind}"
        return "" if "module" not in entry and is_namesake(kind, config) else kind

    def _parts(self, layer: Layer) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Those that Keras makes by itself get a config here."""
        config = layer.config
        if layer.is_model:
            yield from (("", entry) for entry in config["layers"])
        elif layer.kind in CELLS:
            yield "cell", {"module": "keras", "class_name": CELLS[layer.kind], "config": config}
        elif layer.kind == "RNN":
            yield "cell", config["cell"]
        elif layer.kind == "StackedRNNCells":
            yield from ((str(i), entry) for i, entry in enumerate(config["cells"]))
        elif layer.kind == "TimeDistributed":
            yield "layer", config["layer"]
        elif layer.kind == "Bidirectional":
            forward = config["layer"]
            turned = forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}
            yield "forward_layer", _unshared(forward)
            yield "backward_layer", _unshared(config.get("backward_layer") or forward | {"config": turned})
        elif layer.kind in ATTENTIONS:
            own = {"name": layer.name, "use_bias": config.get("use_bias"), "dtype": config.get("dtype")}
            for role in ("query", "key", *["gate"] * layer.flag("use_gate"), "value", "output"):
                yield f"{role}_dense", {"module": "keras", "class_name": "Dense", "config": own}
        if layer.kind and layer.kind not in CELLS:
            for role in ("activation", "recurrent_activation"):
                if isinstance(entry := config.get(role), dict) and isinstance(entry.get("config"), dict):
                    yield role, entry

    def _wiring(self, config: Mapping[str, Any]) -> Wiring:
        names = {entry["name"] for entry in config["layers"]}

        def resolved(item: Any) -> Any:
            """Keras 2 writes a tensor as a list, which may end in the call's keyword arguments."""
            match item:
                case ["_CONSTANT_VALUE", -1, value, *_]:
                    return value
                case [str(name), int(call), int(index), *rest] if name in names and len(rest) <= 1:
                    return Reference(name, call, index)
                case list():
                    return [*map(resolved, item)]
                case dict():
                    return {key: resolved(value) for key, value in item.items()}
            return item

        def arguments(node: Any) -> Arguments:
            if isinstance(node, dict) and self._version[0] == 3 and "args" in node:
                return Arguments(list(node["args"]), dict(node.get("kwargs", {})))
            first = resolved(node)
            is_single = isinstance(first, list) and len(first) == 1 and not isinstance(node[0], str)
            return Arguments([first[0] if is_single else first], resolved(_keywords(node)))

        calls = {entry["name"]: [*map(arguments, entry["inbound_nodes"])] for entry in config["layers"]}
        inputs, outputs = resolved(config["input_layers"]), resolved(config["output_layers"])
        return Wiring(calls, inputs, outputs, self._version[0] == 3)


def _keywords(node: Any) -> dict[str, Any]:
    while node and not (isinstance(node, list) and isinstance(node[0], str)):
        if not isinstance(node, dict | list):
            raise Invalid(f"a layer's inbound_nodes must list tensors, but have {node!r}")
        node = next(iter(node.values() if isinstance(node, dict) else node))
    return dict(node[3] or {}) if len(node) > 3 else {}


def _unshared(item: Any) -> Any:
    """Each direction is a copy, with weights of its own."""
    if isinstance(item, dict):
        return {key: _unshared(value) for key, value in item.items() if key != "shared_object_id"}
    return [*map(_unshared, item)] if isinstance(item, list) else item
