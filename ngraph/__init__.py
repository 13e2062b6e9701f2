"""ngraph: a deep-learning compiler.

import ngraph as ng

model = ng.compile("resnet50.onnx")
(logits,) = model(pixels)
"""

import os as _os
from importlib import import_module
from typing import TYPE_CHECKING

# In a clone the subpackages lie beside this folder, and Python finds it first when started there.
if not _os.path.isdir(_os.path.join(__path__[0], "support")):
    __path__.append(_os.path.dirname(__path__[0]))

from ngraph.support.platform import launcher as _launcher
from ngraph.support.platform.forks import forks_deferred as _forks_deferred

if _launcher.launched()[1] > 1:  # A rank may fail or exit long before it makes its transformer.
    _launcher.end_job_at_error()
    _launcher.announce_exit()

if TYPE_CHECKING:
    from ngraph._public import *  # noqa: F403
else:
    # Importing xDSL takes a good part of a second, so nothing is loaded until a name is used.
    # These names need none of it, and are all that a start from the cache takes.
    _LIGHT = {"compile": "compiling", "Executable": "runtime.executable", "NGraphError": "support.errors"}

    def _imported(module):
        with _forks_deferred():
            return import_module(f"ngraph.{module}")

    def __getattr__(name):
        if name in _LIGHT:
            globals()[name] = getattr(_imported(_LIGHT[name]), name)
        elif name == "__all__" or not name.startswith("_"):
            public = _imported("_public")
            globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'ngraph' has no attribute '{name}'")
        return globals()[name]

    def __dir__():
        return list(__getattr__("__all__"))
