"""The translations of TensorFlow's ops, one family in each module.

Importing this package imports every module, and so registers all the translations. Take `is_supported` from
here to be sure that this has happened.
"""

from importlib import import_module
from pkgutil import iter_modules

from ngraph.frontends.tensorflow.node import is_supported

__all__ = ["is_supported"]

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
