"""A model's inputs, outputs and metadata, in the form in which ONNX Runtime reports them."""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ngraph.frontends.onnx.runtime.options import Unsupported
from ngraph.runtime.signature import TensorSpec
from ngraph.support.errors import NGraphError
from ngraph.support.files import read_bytes, refuse_placeholder_file

Shape = list[int | str | None]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    """The name of the input or the output."""
    type: str
    """The type, as in `tensor(float)`."""
    shape: Shape
    """The lengths. A dynamic dimension has its name, or None if the file gives it none."""


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Declarations:
    """What a session needs of a model's file, beside its compiled code."""

    metadata: ModelMetadata
    inputs: dict[str, onnx.ValueInfoProto]
    outputs: dict[str, onnx.ValueInfoProto]
    initializers: frozenset[str]
    labels: dict[str, list[int | str]]
    """The keys of each output that comes from a ZipMap, for which ngraph computes a matrix."""

    def as_declared(self, name: str, output: Any) -> Any:
        if name not in self.labels:
            return output
        return [dict(zip(self.labels[name], row, strict=True)) for row in np.atleast_2d(output).tolist()]


def read_declarations(source: bytes | Path) -> Declarations:
    """Read a file, and keep copies of its declarations, so that its weights are freed."""
    label = "<bytes>" if isinstance(source, bytes) else str(source)
    data = source if isinstance(source, bytes) else read_bytes(source)
    refuse_placeholder_file(data, label)
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise NGraphError(f"{label} is not a whole ONNX model") from None
    graph = model.graph
    inputs = {value.name: deepcopy(value) for value in graph.input}
    outputs = {value.name: deepcopy(value) for value in graph.output}
    initializers = frozenset(tensor.name for tensor in graph.initializer)
    labels = _zip_map_labels(graph)
    for name, value in outputs.items():
        if "map(" in _type_name(value.type) and name not in labels:
            raise Unsupported(
                f"maps that do not come straight from a ZipMap, as the output '{name}' does not"
            )
    return Declarations(_metadata_of(model), inputs, outputs, initializers, labels)


def _zip_map_labels(graph: onnx.GraphProto) -> dict[str, list[int | str]]:
    labels: dict[str, list[int | str]] = {}
    for node in graph.node:
        if node.op_type == "ZipMap":
            strings = [text.decode(errors="replace") for each in node.attribute for text in each.strings]
            numbers = [number for each in node.attribute for number in each.ints]
            labels |= {name: [*strings, *numbers] for name in node.output}
        elif node.op_type == "Identity":
            labels |= {
                new: labels[old] for old, new in zip(node.input, node.output, strict=False) if old in labels
            }
    return labels


def _metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version if model.HasField("model_version") else 2**63 - 1,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )


def node_arg(declared: onnx.ValueInfoProto, spec: TensorSpec) -> NodeArg:
    """Describe a tensor as its file declares it, with any type and static lengths that were inferred."""
    type = declared.type
    if spec.dtype is not None and not type.WhichOneof("value"):
        type = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(spec.dtype), None)
    shape = _declared_shape(type)
    if spec.shape is not None and _type_name(type).startswith(("tensor", "optional(tensor")):
        names = shape if len(shape) == len(spec.shape) else [None] * len(spec.shape)
        shape = [n if isinstance(n, int) else name for n, name in zip(spec.shape, names, strict=True)]
    return NodeArg(spec.name, _type_name(type), shape)


def _declared_shape(type: onnx.TypeProto) -> Shape:
    if type.HasField("optional_type"):
        return _declared_shape(type.optional_type.elem_type)
    return [
        dimension.dim_value
        if dimension.HasField("dim_value") and dimension.dim_value >= 0
        else dimension.dim_param or None
        for dimension in type.tensor_type.shape.dim
    ]


def _type_name(type: onnx.TypeProto) -> str:
    match type.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(type.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(type.optional_type.elem_type)})"
        case "map_type":
            return f"map({_element_name(type.map_type.key_type)},{_type_name(type.map_type.value_type)})"
    return f"tensor({_element_name(type.tensor_type.elem_type)})"


def _element_name(code: int) -> str:
    return str(onnx.TensorProto.DataType.Name(code)).lower()
