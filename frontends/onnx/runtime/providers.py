"""ONNX Runtime's execution providers, as ngraph's devices."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from ngraph.frontends.onnx.runtime.options import Unsupported
from ngraph.runtime.device_registry import DEVICES
from ngraph.support.errors import ArgumentError, NGraphError

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_HARMLESS_OPTIONS = {
    "arena_extend_strategy",
    "cudnn_conv1d_pad_to_nc1d",
    "cudnn_conv_algo_search",
    "cudnn_conv_use_max_workspace",
    "do_copy_in_default_stream",
    "enable_cpu_mem_arena",
    "enable_cuda_graph",
    "gpu_mem_limit",
    "prefer_nhwc",
    "use_arena",
}

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class Provider(NamedTuple):
    """An execution provider, with its options."""

    name: str
    options: dict[str, str]

    @property
    def device(self) -> str:
        return "cuda" if self.name == CUDA else "cpu"

    @property
    def precision(self) -> str | None:
        return "tf32" if self.options.get("use_tf32") in ("1", "True") else None


@cache
def _has_gpu() -> bool:
    if find_spec("cupy") is None:
        return False
    try:
        DEVICES["cuda"]()
    except NGraphError:
        return False
    return True


def get_all_providers() -> list[str]:
    """Return the providers that ngraph has, whether or not this machine can use them."""
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """Return the providers that this machine can use, best first."""
    return [CUDA, CPU] if _has_gpu() else [CPU]


def get_device() -> str:
    """Return "GPU" if this machine has one that ngraph can use, and otherwise "CPU"."""
    return "GPU" if _has_gpu() else "CPU"


def choose_provider(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> Provider:
    """Return the first available provider. Like ONNX Runtime, warn of others and fall back on the CPU."""
    if isinstance(providers, str):
        raise ArgumentError(f"providers takes a list, as in ['{providers}']")
    pairs = [(each, {}) if isinstance(each, str) else each for each in providers or ()]
    if options:
        if len(options) != len(pairs):
            raise ArgumentError("providers and provider_options must have the same length")
        pairs = [(name, settings) for (name, _), settings in zip(pairs, options, strict=True)]
    for name, settings in pairs:
        if name == CPU or (name == CUDA and _has_gpu()):
            return Provider(name, {key: _checked_option(name, key, str(x)) for key, x in settings.items()})
        available = ", ".join(get_available_providers())
        warnings.warn(f"the provider '{name}' is not available; ngraph has {available}", stacklevel=3)
    return Provider(CPU, {})


def _checked_option(provider: str, key: str, value: str) -> str:
    is_understood = (key, value) == ("device_id", "0") or (key, provider) == ("use_tf32", CUDA)
    if not is_understood and key not in _HARMLESS_OPTIONS:
        raise Unsupported(f"the option {key}={value} of {provider}")
    return value
