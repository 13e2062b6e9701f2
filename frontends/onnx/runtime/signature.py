"""A model's inputs, outputs and metadata, in the form in which ONNX Runtime reports them."""

from dataclasses import dataclass

import onnx

from ngraph.runtime.signature import TensorSpec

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


def metadata_of(model: onnx.ModelProto) -> ModelMetadata:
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
    if spec.shape is not None and not spec.kind.endswith("sequence"):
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
