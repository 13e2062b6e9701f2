"""The translations of ONNX's operators, one family in each module."""

from importlib import import_module
from pkgutil import iter_modules

from ngraph.frontends.onnx.functions import has_body
from ngraph.frontends.onnx.node import TRANSLATIONS
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, find_schema

__all__ = ["is_supported"]

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")


def is_supported(operator: str, opset: int) -> bool:
    """One with no translation of its own is imported by its body, if the standard gives it one."""
    schema = find_schema(operator, min(opset, NEWEST_OPSET))
    return operator in TRANSLATIONS or (schema is not None and has_body(schema))
