"""Parsing a model's JSON config into a tree of `Layer`s, whichever version of Keras wrote it.

An entry is the JSON object of one layer. In a functional model, its `inbound_nodes` has one item for each
call of the layer:

    {"class_name": "Dense", "name": "dense", "config": {"units": 3}, "inbound_nodes": [node, ...]}

    Keras 3's node:  {"args": [tensor, ...], "kwargs": {...}}
    Keras 2's node:  [[layer's name, which call, which output, {keyword arguments}], ...]
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from typing import Any, TypeAlias

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.frontends.keras.arguments import Arguments
from ngraph.frontends.keras.namesakes import is_namesake
from ngraph.frontends.keras.settings import Reference, decode_values
from ngraph.frontends.keras.structure import ACTIVATION_SETTINGS, CELLS, MULTI_HEAD_ATTENTIONS, Layer, Wiring
from ngraph.frontends.positional import Invalid

MAX_CALLS = 20_000
"""The most calls of layers in a model. Nested models that each call the next twice double the count."""
_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")

Entry: TypeAlias = Mapping[str, Any]


def parse_model(config: Any, version: tuple[int, ...]) -> Layer:
    """Return the outermost layer of a config that the given version of Keras wrote."""
    return _Parser(is_keras3=version[0] == 3).parse_layer(decode_values(config), depth=0)


def is_builtin(entry: Entry) -> bool:
    """Tell whether a serialized class or function is Keras's own.

    An .h5 file names no modules. There, only a registered name such as `package>Name` marks a user's.
    """
    package = str(entry.get("module", "keras")).partition(".")[0]
    names = (entry["class_name"], entry.get("registered_name"))
    is_registered = any(">" in str(name) for name in names)
    return package in _KERAS_PACKAGES and not is_registered


class _Parser:
    """A parser that makes one `Layer` of a shared layer, and limits the size of the expanded model."""

    def __init__(self, is_keras3: bool) -> None:
        self._is_keras3 = is_keras3
        self._shared: dict[Any, Layer] = {}
        """The layers parsed so far that have a `shared_object_id`, by that id."""
        self._call_counts: dict[Layer, int] = {}
        """The number of calls that one call of each layer expands to, including itself."""
        self._heights: dict[Layer, int] = {}
        """The number of levels of sublayers below each layer."""

    def parse_layer(self, entry: Entry, depth: int) -> Layer:
        """Return an entry's layer, with its sublayers. `depth` counts the layers around it."""
        shared_id = entry.get("shared_object_id")
        shared = self._shared.get(shared_id)
        # A shared layer is not parsed again, so its sublayers' depth at this place is checked from its
        # height.
        known_height = 0 if shared is None else self._heights[shared]
        if depth + known_height > MAX_DEPTH:
            raise Invalid(f"its layers are nested more than {MAX_DEPTH} deep")
        if shared is not None:
            return shared
        layer = self._make_layer(entry)
        self._add_sublayers(layer, depth)
        if shared_id is not None:
            self._shared[shared_id] = layer
        return layer

    def _make_layer(self, entry: Entry) -> Layer:
        """Return an entry's layer, still without its sublayers."""
        class_name = str(entry["class_name"])
        config = entry["config"]
        if isinstance(config, list):  # Before Keras 2.2.3, a Sequential's config was only its layers.
            config = {"name": entry.get("name", "sequential"), "layers": config}
        # A Sequential without an input layer may have its input shape only here, outside its config.
        if "build_config" in entry and class_name == "Sequential":
            config = {"build_input_shape": (entry["build_config"] or {}).get("input_shape"), **config}
        builtin_class = self._builtin_class(entry, config)
        name = str(entry.get("name") or config.get("name") or class_name)

        # Converters are for layers. An op gets none, since it may share a layer's name, as Add does.
        converter_names: tuple[str, ...] = ()
        if not builtin_class.startswith("ops."):
            registered_name = str(entry.get("registered_name") or class_name)
            name_without_package = class_name.rpartition(">")[2]
            converter_names = (registered_name, class_name, name_without_package)
        wiring = self._parse_wiring(config) if builtin_class == "Functional" else None
        return Layer(config, name, class_name, builtin_class, converter_names, wiring=wiring)

    def _add_sublayers(self, layer: Layer, depth: int) -> None:
        """Parse a layer's sublayers, and record its call count and its height."""
        call_count = 1
        for attribute, entry in _sublayer_entries(layer):
            sublayer = self.parse_layer(entry, depth + 1)
            if layer.sublayers.setdefault(attribute or sublayer.name, sublayer) is not sublayer:
                raise Invalid(f"'{layer.name}' has two layers named '{sublayer.name}'")
            times_called = len(layer.wiring.calls[entry["name"]]) if layer.wiring else 1
            call_count += self._call_counts[sublayer] * times_called
            if call_count > MAX_CALLS:
                raise Invalid(f"it calls layers more than {MAX_CALLS:,} times, the limit")
        self._call_counts[layer] = call_count
        self._heights[layer] = max((self._heights[each] + 1 for each in layer.sublayers.values()), default=0)

    def _builtin_class(self, entry: Entry, config: Mapping[str, Any]) -> str:
        """Return the `Layer.builtin_class` of an entry, which is empty for a class of the user's."""
        if not is_builtin(entry):
            return ""
        class_name = str(entry["class_name"])
        if class_name in ("Model", "Functional"):
            # A model that lists no layers is wired by the user's Python code.
            return "Functional" if "layers" in config else ""
        if self._is_keras_op(entry, config):
            return f"ops.{class_name}"
        if "module" not in entry and is_namesake(class_name, config):
            return ""
        return class_name

    def _is_keras_op(self, entry: Entry, config: Mapping[str, Any]) -> bool:
        """Tell whether an entry is from `keras.ops`, where some classes, such as Add, have layers' names."""
        if "module" in entry:
            return ".ops" in entry["module"]
        # Without a module, the sign is that every layer but an input has the setting `trainable`.
        return self._is_keras3 and bool(entry.get("inbound_nodes")) and "trainable" not in config

    def _parse_wiring(self, config: Mapping[str, Any]) -> Wiring:
        """Return the calls, the inputs and the outputs that a functional model's config lists."""
        layer_names = {entry["name"] for entry in config["layers"]}
        calls = {}
        for entry in config["layers"]:
            calls[entry["name"]] = [self._parse_node(node, layer_names) for node in entry["inbound_nodes"]]
        inputs = _resolve_tensors(config["input_layers"], layer_names)
        outputs = _resolve_tensors(config["output_layers"], layer_names)
        # Keras counts the call that built an inner model as its call 0, but does not save that call. Keras 3
        # still counts it where it lists the outputs, so those references are one too high.
        return Wiring(calls, inputs, outputs, outputs_count_building_call=self._is_keras3)

    def _parse_node(self, node: Any, layer_names: Set[str]) -> Arguments:
        """Return the arguments of the call that one item of `inbound_nodes` describes."""
        if self._is_keras3 and isinstance(node, dict) and "args" in node:
            return Arguments(list(node["args"]), dict(node.get("kwargs", {})))
        # Keras 2's node is the call's first argument. A lone tensor is wrapped in a list, except for an op,
        # whose node starts with a string.
        first = _resolve_tensors(node, layer_names)
        if isinstance(first, list) and len(first) == 1 and not isinstance(node[0], str):
            first = first[0]
        return Arguments([first], _resolve_tensors(_keyword_arguments(node), layer_names))


def _resolve_tensors(item: Any, layer_names: Set[str]) -> Any:
    """Replace each `[name, call, output]` list by a `Reference`, and each marked constant by its value."""
    match item:
        case ["_CONSTANT_VALUE", -1, value, *_]:
            return value
        case [str(name), int(call), int(index), *keywords] if name in layer_names and len(keywords) <= 1:
            return Reference(name, call, index)
        case list():
            return [_resolve_tensors(element, layer_names) for element in item]
        case dict():
            return {key: _resolve_tensors(value, layer_names) for key, value in item.items()}
    return item


def _keyword_arguments(node: Any) -> dict[str, Any]:
    """Return the keyword arguments of a Keras 2 node, which are the fourth item of its first tensor."""
    first = node
    while isinstance(first, dict | list):
        if not first:
            return {}
        if isinstance(first, list) and isinstance(first[0], str):
            return dict(first[3] or {}) if len(first) > 3 else {}
        first = next(iter(first.values())) if isinstance(first, dict) else first[0]
    raise Invalid(f"a layer's inbound_nodes must list tensors, but have {first!r}")


def _sublayer_entries(layer: Layer) -> Iterator[tuple[str, Entry]]:
    """Yield the entry of each sublayer, after the attribute that holds it, which is empty in a model.

    A config leaves out the sublayers that Keras makes by itself, such as an LSTM's cell, so their entries
    are made up here.
    """
    config = layer.config
    if layer.is_model:
        for entry in config["layers"]:
            yield "", entry
    elif layer.builtin_class in CELLS:
        yield "cell", _builtin_entry(CELLS[layer.builtin_class], config)
    elif layer.builtin_class == "RNN":
        yield "cell", config["cell"]
    elif layer.builtin_class == "StackedRNNCells":
        for position, entry in enumerate(config["cells"]):
            yield str(position), entry
    elif layer.builtin_class == "TimeDistributed":
        yield "layer", config["layer"]
    elif layer.builtin_class == "Bidirectional":
        yield from _direction_entries(config)
    elif layer.builtin_class in MULTI_HEAD_ATTENTIONS:
        yield from _projection_entries(layer)

    # A recurrent layer's activations belong to its cell, which has the same config.
    if layer.builtin_class and layer.builtin_class not in CELLS:
        for setting in ACTIVATION_SETTINGS:
            activation = config.get(setting)
            # A function's "config" is only its name, whereas a layer's is a dict.
            if isinstance(activation, dict) and isinstance(activation.get("config"), dict):
                yield setting, activation


def _builtin_entry(class_name: str, config: Mapping[str, Any]) -> Entry:
    return {"module": "keras", "class_name": class_name, "config": config}


def _direction_entries(config: Mapping[str, Any]) -> Iterator[tuple[str, Entry]]:
    """Yield the two layers of a Bidirectional. Each is a copy, with weights of its own."""
    forward = config["layer"]
    reversed_config = forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}
    backward = config.get("backward_layer") or forward | {"config": reversed_config}
    yield "forward_layer", _without_shared_ids(forward)
    yield "backward_layer", _without_shared_ids(backward)


def _projection_entries(layer: Layer) -> Iterator[tuple[str, Entry]]:
    """Yield the dense layers of a multi-head attention, in the order of their weights in an .h5 file."""
    config = {
        "name": layer.name,
        "use_bias": layer.config.get("use_bias"),
        "dtype": layer.config.get("dtype"),
    }
    for role in ("query", "key", "gate", "value", "output"):
        if role != "gate" or layer.flag("use_gate"):
            yield f"{role}_dense", _builtin_entry("Dense", config)


def _without_shared_ids(item: Any) -> Any:
    """Return a copy of some JSON without any `shared_object_id`, so that it parses to new layers."""
    if isinstance(item, dict):
        return {key: _without_shared_ids(value) for key, value in item.items() if key != "shared_object_id"}
    if isinstance(item, list):
        return [_without_shared_ids(element) for element in item]
    return item
