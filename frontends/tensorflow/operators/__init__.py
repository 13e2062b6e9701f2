"""The translations of TensorFlow's ops, one family in each module."""

from importlib import import_module
from pkgutil import iter_modules

from ngraph.frontends.tensorflow.node import is_supported

__all__ = ["is_supported"]

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
