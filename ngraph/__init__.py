"""ngraph: a deep-learning compiler.

import ngraph as ng

model = ng.compile("resnet50.onnx")
(logits,) = model(pixels)
"""

import os as _os
from importlib import import_module
from typing import TYPE_CHECKING

# In a clone of the repository, the subpackages lie beside this folder rather than inside it.
if not _os.path.isdir(_os.path.join(__path__[0], "support")):
    __path__.append(_os.path.dirname(__path__[0]))

from ngraph.support.platform import launcher as _launcher
from ngraph.support.platform.forks import forks_deferred as _forks_deferred

_rank_count = _launcher.launched_rank_and_size()[1]
if _rank_count > 1:
    # An MPI rank may fail or exit long before it makes its transformer, and the others must not wait for it.
    _launcher.end_job_at_error()
    _launcher.announce_exit()

if TYPE_CHECKING:
    from ngraph._public import *  # noqa: F403
else:
    # Importing xDSL takes a good part of a second, so nothing is loaded until a name is used.
    # These names, given with their modules, need none of it. They are all that a warm start uses, which is a
    # run that finds its compiled model in the cache.
    _WARM_START_NAMES = {
        "compile": "compiling",
        "Executable": "runtime.executable",
        "LanguageModel": "language.model",
        "NGraphError": "support.errors",
    }

    def _import(module):
        with _forks_deferred():
            return import_module(f"ngraph.{module}")

    def __getattr__(name):
        if name in _WARM_START_NAMES:
            globals()[name] = getattr(_import(_WARM_START_NAMES[name]), name)
        elif name == "__all__" or not name.startswith("_"):
            public = _import("_public")
            globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'ngraph' has no attribute '{name}'")
        return globals()[name]

    def __dir__():
        return list(__getattr__("__all__"))
