"""One ONNX node as its translation sees it, and the table of translations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from xdsl.ir import SSAValue

from ngraph.frontends.onnx.tensors import read_tensor
from ngraph.frontends.positional import Invalid, PositionalBuilder
from ngraph.support.dtypes import Array

_KINDS = onnx.AttributeProto


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    opset: int
    inputs: Sequence[SSAValue | None]
    build: PositionalBuilder
    model_path: Path | None

    def __getitem__(self, position: int) -> SSAValue:
        if (value := self.optional(position)) is None:
            raise Invalid(f"input {position} is missing")
        return value

    def optional(self, position: int) -> SSAValue | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def all_inputs(self) -> list[SSAValue]:
        return [self[position] for position in range(max(len(self.inputs), 1))]

    def has(self, name: str) -> bool:
        return any(attribute.name == name for attribute in self.proto.attribute)

    def _attribute(self, name: str, kind: int, default: Any) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                if attribute.type != kind:
                    raise Invalid(
                        f"the attribute '{name}' must be of type {_KINDS.AttributeType.Name(kind).lower()}"
                    )
                return onnx.helper.get_attribute_value(attribute)
        if default is None:
            raise Invalid(f"the attribute '{name}' is missing")
        return default

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._attribute(name, _KINDS.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self.integer(name, default)) not in (0, 1):
            raise Invalid(f"the attribute '{name}' must be 0 or 1, but is {value}")
        return bool(value)

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return list(self._attribute(name, _KINDS.INTS, default))

    def number(self, name: str, default: float | None = None) -> float:
        return float(self._attribute(name, _KINDS.FLOAT, default))

    def numbers(self, name: str) -> list[float]:
        return list(self._attribute(name, _KINDS.FLOATS, None))

    def choice(self, name: str, *supported: str) -> str:
        """A string attribute, whose default is the first of those supported."""
        value = bytes(self._attribute(name, _KINDS.STRING, b"")).decode(errors="replace") or supported[0]
        if value not in supported:
            raise Invalid(f"{name} '{value}' is not supported, only {', '.join(supported)}")
        return value

    def tensor(self, name: str) -> Array:
        return read_tensor(self._attribute(name, _KINDS.TENSOR, None), self.model_path)

    def scalar(self, position: int) -> SSAValue:
        """An input that holds one number, without the axes that some exporters give it."""
        return self.build.reshape(self[position], [])

    def known(self, position: int) -> Array:
        """The values of an input that decides the graph's shape."""
        values = self.build.value_of(self[position])
        if values is None:
            name = self.proto.input[position]
            raise Invalid(f"'{name}' must be known when compiling, but it depends on the values of an input")
        return values

    def known_scalar(self, position: int) -> Any:
        values = self.known(position)
        if values.size != 1:
            raise Invalid(f"input {position} must be one number, but has the shape {list(values.shape)}")
        return values.item()

    def listed(self, position: int, attribute: str = "", default: Sequence[int] | None = None) -> list[int]:
        """Integers that are an input, or in earlier opsets an attribute."""
        if self.has(attribute):
            return self.integers(attribute)
        if self.optional(position) is None and default is not None:
            return list(default)
        return [int(value) for value in self.known(position).flat]


Translation: TypeAlias = Callable[[Node], SSAValue | Sequence[SSAValue]]
TRANSLATIONS: dict[str, Translation] = {}


def translates(*operators: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(operators, translation))
        return translation

    return register
