"""Telling what kind of source `ng.load` or `ng.compile` was given, without importing any importer."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import onnx

    from ngraph.model import Model

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | Model"


def as_path(source: object) -> Path | None:
    """Return the path that a source names, or None if it is IR text or a model in memory."""
    if isinstance(source, os.PathLike):
        return Path(source)
    if not isinstance(source, str):
        return None
    looks_like_ir = "\n" in source.strip() or "func.func" in source
    if looks_like_ir and not os.path.lexists(source):
        return None
    return Path(source)


def is_torch_module(source: object) -> bool:
    """Tell whether a source is a `torch.nn.Module`. Whoever made one has imported torch, so we need not."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)
