"""What `ng.load` and `ng.compile` are given, as far as it can be checked without importing a reader."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ngraph.runtime.signature import Shapes
from ngraph.support.errors import ArgumentError

if TYPE_CHECKING:
    import onnx

    from ngraph.frontends.graph.models import Model

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | Model"


def as_path(source: object) -> Path | None:
    """A string is a path unless it is IR."""
    is_like_text = isinstance(source, str) and ("\n" in source.strip() or "func.func" in source)
    if is_like_text and not os.path.lexists(str(source)):
        return None
    return Path(source) if isinstance(source, str | os.PathLike) else None


def is_torch_module(source: object) -> bool:
    """Whoever has made one has imported torch, so we need not."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)


def listed(names: Any) -> list[Any]:
    """From one name or several."""
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def checked_outputs(outputs: Any) -> list[str] | None:
    if outputs is None:
        return None
    names = listed(outputs)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) != len(names):
        raise ArgumentError(f"outputs must be one or more different names, but is {outputs!r}")
    return names


def checked_shapes(shapes: Any) -> Shapes:
    def length(value: Any) -> int | str | None:
        if value is None or (isinstance(value, str) and value):
            return value
        if isinstance(value, numbers.Integral) and int(value) >= -1:
            return None if value == -1 else int(value)
        raise ArgumentError(
            f"shapes: a length is a whole number, or None or a name to leave it free, not {value!r}"
        )

    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping) or any(
        isinstance(s, str) or not np.iterable(s) for s in shapes.values()
    ):
        raise ArgumentError(
            f"shapes must map input names to lengths, as in {{'x': (1, 128)}}, but is {shapes!r}"
        )
    return {name: [length(value) for value in shape] for name, shape in shapes.items()}
