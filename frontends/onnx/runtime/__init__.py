"""A stand-in for the `onnxruntime` module, which runs a program's sessions on ngraph.

    import ngraph.frontends.onnx.runtime as ort

An option that cannot change a result is ignored. Any other that ngraph lacks is refused.
"""

from typing import NoReturn

from ngraph.frontends.onnx.runtime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    Unsupported,
)
from ngraph.frontends.onnx.runtime.providers import get_all_providers, get_available_providers, get_device
from ngraph.frontends.onnx.runtime.session import InferenceSession
from ngraph.frontends.onnx.runtime.signature import ModelMetadata, NodeArg

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this follows, since programs test it."""


def set_default_logger_severity(severity: int) -> None:
    """Do nothing, since ngraph keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Do nothing, since ngraph keeps no log."""


def disable_telemetry_events() -> None:
    """Do nothing, since ngraph sends none."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: object = None) -> None:
    """Do nothing, since ngraph finds its libraries itself."""


class _Refusing(type):
    """The type of a class that ngraph lacks, but which libraries name in their annotations."""

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        raise Unsupported(f"onnxruntime.{cls.__name__}")

    def __getattr__(cls, name: str) -> NoReturn:
        raise Unsupported(f"onnxruntime.{cls.__name__}.{name}")


OrtValue = _Refusing("OrtValue", (), {})
IOBinding = _Refusing("IOBinding", (), {})


def __getattr__(name: str) -> NoReturn:
    raise Unsupported(f"onnxruntime.{name}")
