"""A layer's config: its JSON as plain values, and reading those with their types checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.checking import one_of
from ngraph.support.dtypes import BY_NAME, DType

_DTYPES = {dtype.name: dtype for dtype in BY_NAME.values()}


@dataclass(frozen=True)
class Reference:
    """One output of one call of a layer, as a config names it."""

    layer: str
    call: int
    index: int


def dtype_named(name: Any) -> DType:
    if not isinstance(name, str) or name not in _DTYPES:
        raise Invalid(f"the element type {name!r} is not supported")
    return _DTYPES[name]


def decoded(item: Any) -> Any:
    """With the values that JSON lacks restored. Tuples become lists; layers and functions stay."""
    if isinstance(item, list):
        return [*map(decoded, item)]
    if not isinstance(item, dict):
        return item
    inner = item.get("config")
    match item.get("class_name"):
        case "__tuple__" | "TensorShape":
            return decoded(item["items"] if "items" in item else inner["value"])  # type: ignore[index]
        case "__numpy__" | "__tensor__" if isinstance(inner, dict) and inner["dtype"] in _DTYPES:
            return np.array(inner["value"], _DTYPES[inner["dtype"]])
        case "ndarray" | "__ndarray__" if "value" in item:
            return decoded(item["value"])
        case "__slice__" if isinstance(inner, dict):
            return {end: decoded(inner[end]) for end in ("start", "stop", "step")}
        case "__ellipsis__":
            return ...
        case "__keras_tensor__" if isinstance(inner, dict):
            return Reference(*decoded(inner["keras_history"]))
    if item.get("type") in ("ndarray", "TensorShape") and "value" in item:  # Keras 2.0 and 2.1
        return item["value"]
    return {key: decoded(value) for key, value in item.items()}


@dataclass(frozen=True)
class Settings:
    """A setting that is null counts as left out. One without a default must be there."""

    config: Mapping[str, Any]

    def has(self, name: str) -> bool:
        return self.config.get(name) is not None

    def _setting(self, name: str, default: Any, kinds: tuple[type, ...], what: str) -> Any:
        value = self.config[name] if self.has(name) else default
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if value is None:
            raise Invalid(f"the setting '{name}' is missing")
        if not isinstance(value, kinds):
            raise Invalid(f"the setting '{name}' must be {what}, but is {value!r}")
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
        """The default is the first."""
        return one_of(supported, self.text(name, supported[0]), name)

    def integers(self, name: str, default: int | list[int] | None = None) -> list[int]:
        """One stands for a list of one."""
        value = self._setting(name, default, (int, list), "whole numbers")
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, int) for each in values):
            raise Invalid(f"the setting '{name}' must be whole numbers, but is {value!r}")
        return values

    def per_axis(
        self, name: str, rank: int, default: int | list[int] | None = None, least: int = 1
    ) -> list[int]:
        values = self.integers(name, default)
        if len(values) not in (1, rank) or min(values) < least:
            raise Invalid(f"the setting '{name}' must be {rank} numbers from {least} up, but is {values}")
        return values * (rank // len(values))
