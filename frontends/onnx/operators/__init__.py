"""The translations of ONNX's operators, one family in each module, and each other domain in a package."""

from importlib import import_module
from pkgutil import walk_packages

from ngraph.frontends.onnx.node import TRANSLATIONS
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, find_schema
from ngraph.support.third_party.onnx import has_body

__all__ = ["is_supported"]

# Importing a module registers its translations.
for _family in walk_packages(__path__, f"{__name__}."):
    import_module(_family.name)


def is_supported(operator: str, opset: int) -> bool:
    """Tell whether an operator has a translation, or else a function body that can be inlined."""
    schema = find_schema(operator, min(opset, NEWEST_OPSET))
    return operator in TRANSLATIONS or (schema is not None and has_body(schema))
