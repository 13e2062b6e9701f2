"""Which of ONNX's operators can be imported."""

from ngraph.frontends.onnx import control, elementwise, layers, sequences, shapes  # noqa: F401  (They fill the table.)
from ngraph.frontends.onnx.functions import has_body
from ngraph.frontends.onnx.node import TRANSLATIONS
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, find_schema


def is_supported(operator: str, opset: int) -> bool:
    """One with no translation of its own is imported by its body, if the standard gives it one."""
    schema = find_schema(operator, min(opset, NEWEST_OPSET))
    return operator in TRANSLATIONS or (schema is not None and has_body(schema))
