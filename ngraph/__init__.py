"""ngraph: a deep-learning compiler.

import ngraph as ng

model = ng.compile("resnet50.onnx")
(logits,) = model(pixels)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ngraph.compiling import compile
    from ngraph.loading import load
    from ngraph.runtime.executable import Executable
    from ngraph.runtime.model import Model
    from ngraph.support.errors import NGraphError

__all__ = ["Executable", "Model", "NGraphError", "compile", "load"]

# Importing xDSL takes a good part of a second, so each name is fetched when it is first used.
_HOMES = {
    "Executable": "ngraph.runtime.executable",
    "Model": "ngraph.runtime.model",
    "NGraphError": "ngraph.support.errors",
    "compile": "ngraph.compiling",
    "load": "ngraph.loading",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'ngraph' has no attribute '{name}'")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return list(__all__)
