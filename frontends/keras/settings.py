"""The values in a layer's JSON config: decoding those that JSON lacks, and reading them with type checks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.checking import one_of
from ngraph.support.dtypes import BY_NAME, DType

_DTYPES = {dtype.name: dtype for dtype in BY_NAME.values()}
_MALFORMED_CONFIG_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
)


@contextmanager
def reporting_malformed_config() -> Iterator[None]:
    """Blame Python's errors on the config, which is free-form JSON: anything may be missing or mistyped."""
    try:
        yield
    except _MALFORMED_CONFIG_ERRORS as error:
        raise Invalid(f"its config is malformed ({type(error).__name__}: {error})") from None


@dataclass(frozen=True)
class Reference:
    """A tensor as a config names it: by a layer's name, one of the layer's calls, and one of its outputs."""

    layer: str
    call: int
    index: int


def dtype_named(name: Any) -> DType:
    """Return the element type that has a NumPy name, such as "float32", or refuse the name."""
    if not isinstance(name, str) or name not in _DTYPES:
        raise Invalid(f"the element type {name!r} is not supported")
    return _DTYPES[name]


def decode_values(item: Any) -> Any:
    """Return a copy of a config in which the values that Keras encodes as JSON objects are restored.

    A tuple becomes a list, a slice a dict of its start, stop and step, and a symbolic tensor a `Reference`.
    Layers and functions stay as dicts.
    """
    if isinstance(item, list):
        return [decode_values(element) for element in item]
    if not isinstance(item, dict):
        return item
    inner = item.get("config")
    match item.get("class_name"):
        case "__tuple__" | "TensorShape":
            return decode_values(item["items"] if "items" in item else inner["value"])  # type: ignore[index]
        case "__numpy__" | "__tensor__" if isinstance(inner, dict) and inner["dtype"] in _DTYPES:
            return np.array(inner["value"], _DTYPES[inner["dtype"]])
        case "ndarray" | "__ndarray__" if "value" in item:
            return decode_values(item["value"])
        case "__slice__" if isinstance(inner, dict):
            return {field: decode_values(inner[field]) for field in ("start", "stop", "step")}
        case "__ellipsis__":
            return ...
        case "__keras_tensor__" if isinstance(inner, dict):
            return Reference(*decode_values(inner["keras_history"]))
    # Keras 2.0 and 2.1 mark an encoded value with "type", and not with "class_name".
    if item.get("type") in ("ndarray", "TensorShape") and "value" in item:
        return item["value"]
    return {key: decode_values(value) for key, value in item.items()}


@dataclass(frozen=True, eq=False)
class Settings:
    """A config with typed getters. A null setting counts as absent. One without a default is required."""

    config: Mapping[str, Any]

    def has(self, name: str) -> bool:
        return self.config.get(name) is not None

    def _setting(self, name: str, default: Any, kinds: tuple[type, ...], expected: str) -> Any:
        """Return a setting, which must be of one of the classes `kinds`. `expected` says them in words."""
        value = self.config[name] if self.has(name) else default
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if value is None:
            raise Invalid(f"the setting '{name}' is missing")
        if not isinstance(value, kinds):
            raise Invalid(f"the setting '{name}' must be {expected}, but is {value!r}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self._setting(name, default, (int,), "true or false"))

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._setting(name, default, (int,), "a whole number"))

    def number(self, name: str, default: float | None = None) -> float:
        return float(self._setting(name, default, (int, float), "a number"))

    def text(self, name: str, default: str | None = None) -> str:
        return str(self._setting(name, default, (str,), "a string"))

    def choice(self, name: str, *supported: str) -> str:
        """Return a setting that must be one of some strings. The first of them is the default."""
        return one_of(supported, self.text(name, supported[0]), name)

    def integers(self, name: str, default: int | list[int] | None = None) -> list[int]:
        """Return a setting as a list of integers. A lone integer becomes a list of one."""
        value = self._setting(name, default, (int, list), "whole numbers")
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, int) for each in values):
            raise Invalid(f"the setting '{name}' must be whole numbers, but is {value!r}")
        return values

    def per_axis(
        self, name: str, rank: int, default: int | list[int] | None = None, least: int = 1
    ) -> list[int]:
        """Return a setting as `rank` integers, none below `least`. A lone integer applies to every axis."""
        values = self.integers(name, default)
        if len(values) not in (1, rank) or min(values) < least:
            raise Invalid(f"the setting '{name}' must be {rank} numbers from {least} up, but is {values}")
        return values * rank if len(values) == 1 else list(values)
