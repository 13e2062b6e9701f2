"""The translations of ONNX's operators, one family in each module."""

from importlib import import_module
from pkgutil import iter_modules

from ngraph.frontends.onnx.node import TRANSLATIONS
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, find_schema
from ngraph.support.third_party.onnx import has_body

__all__ = ["is_supported"]

# Importing a module registers its translations.
for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")


def is_supported(operator: str, opset: int) -> bool:
    """Tell whether an operator has a translation, or else a function body that can be inlined."""
    schema = find_schema(operator, min(opset, NEWEST_OPSET))
    return operator in TRANSLATIONS or (schema is not None and has_body(schema))
