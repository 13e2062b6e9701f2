"""ONNX's standard back-end interface. Pass this module wherever an `onnx.backend.base.Backend` is wanted.

A device is "CPU", "CUDA", or any name that `ng.compile` takes. ONNX's test runner passes its own keywords,
such as `rtol`, to every back end, so unknown ones are ignored.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from ngraph.frontends.onnx.importer import load_onnx
from ngraph.frontends.onnx.schemas import NEWEST_OPSET
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import Device, Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.settings import default_threads

__all__ = ["Prepared", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Prepared(BackendRep):
    """A compiled model, as `prepare` returns it."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._outputs_class: Any = namedtupledict("Outputs", [spec.name for spec in executable.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run the model on a list with one value for each input, a dict by name, or a lone array.

        A sequence is a list of arrays, and an empty optional is None. Results index by position or by name.
        """
        if isinstance(inputs, Mapping):
            results = self._executable(**inputs)
        else:
            results = self._executable(*_as_list(inputs))
        outputs: tuple[Any, ...] = self._outputs_class(*results)
        return outputs


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
    """Compile a model for a device."""
    executable = Executable(_load(model), _open_device(device), Options(default_threads()))
    return Prepared(executable)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Compile a model and run it once."""
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one operator, by default in the newest opset. `inputs` skips those that the node leaves out.

    `outputs_info`, the interface's hint of the outputs' types, is ignored, since the importer infers them.
    """
    if not isinstance(node, onnx.NodeProto):
        raise ArgumentError(f"expected an onnx.NodeProto, but got a {type(node).__name__}")
    names = [name for name in node.input if name]
    if isinstance(inputs, Mapping):
        inputs = [inputs[name] for name in names if name in inputs]
    values = _as_list(inputs)
    if len(values) != len(names):
        raise ArgumentError(f"the node takes {len(names)} inputs ({', '.join(names)}), but got {len(values)}")
    feed = dict(zip(names, values, strict=True))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_value_info(name, _onnx_type(name, value)) for name, value in feed.items()],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    newest_opset = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    opset = helper.make_opsetid("", opset_version or newest_opset)
    return run_model(helper.make_model(graph, opset_imports=[opset]), feed, device)


def supports_device(device: str) -> bool:
    """Tell whether this machine can run models on a device."""
    try:
        _open_device(device)
    except NGraphError:
        return False
    return True


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Tell whether a model can be imported and the device is available. If not, `prepare` says why."""
    try:
        _load(model)
    except NGraphError:
        return False
    return supports_device(device)


def _load(model: object) -> Model:
    if not isinstance(model, onnx.ModelProto):
        raise ArgumentError(f"expected an onnx.ModelProto, but got a {type(model).__name__}")
    return load_onnx(model.SerializeToString(), path=None, outputs=None, shapes={})


def _open_device(device: str) -> Device:
    """Return the device for a name such as "CPU" or "CUDA:0". No index but 0 is accepted."""
    name = str(device).lower().removesuffix(":0")
    if name not in DEVICES:
        raise ArgumentError(
            f"there is no device {device!r}; choose CPU or CUDA, and a GPU with CUDA_VISIBLE_DEVICES"
        )
    return DEVICES[name]()


def _as_list(inputs: Any) -> Sequence[Any]:
    return inputs if isinstance(inputs, list | tuple) else [inputs]


def _onnx_type(name: str, value: Any) -> onnx.TypeProto:
    """Return the type to declare for an input's value. An empty sequence or optional is taken to hold f32."""
    item_type = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape=None)
    if value is None:
        return helper.make_optional_type_proto(item_type)
    if isinstance(value, list) and all(isinstance(element, np.ndarray) for element in value):
        if value:
            item_type.tensor_type.elem_type = _onnx_type(name, value[0]).tensor_type.elem_type
        return helper.make_sequence_type_proto(item_type)
    try:
        array = np.asarray(value)
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
    except (KeyError, TypeError, ValueError) as error:
        raise ArgumentError(f"input '{name}' is no array that ONNX has a type for: {error}") from None
