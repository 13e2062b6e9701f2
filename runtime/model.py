"""A loaded model."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ngraph.dialects.text import to_text
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec
from ngraph.runtime.text_format import save_text
from ngraph.support.errors import ArgumentError, NeedsFixedLengths

Specialize = Callable[[Sequence[tuple[int, ...]]], Program]
"""Makes the program for inputs of the given shapes."""


class Model:
    """What a front end loads: a program, or the means to make one for each shape."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def __init__(
        self,
        general: Program | NeedsFixedLengths,
        specialize: Specialize | None = None,
        inputs: Sequence[TensorSpec] = (),
        outputs: Sequence[TensorSpec] = (),
    ) -> None:
        """`general` is the program for inputs of any length, or else the reason why there is none."""
        self._general, self._specialize = general, specialize
        self.inputs = general.inputs if isinstance(general, Program) else tuple(inputs)
        self.outputs = general.outputs if isinstance(general, Program) else tuple(outputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the IR to a `.mlir` file, and any weights to a `.safetensors` file beside it."""
        path = Path(path)
        if path.suffix.lower() != ".mlir":
            raise ArgumentError(f"cannot save to {path}: the name must end in .mlir")
        save_text(self._program(), path)

    def __str__(self) -> str:
        return to_text(self._program().module)

    def __repr__(self) -> str:
        return f"<Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"

    def _program(self) -> Program:
        if isinstance(self._general, Program):
            return self._general
        free = [spec.name for spec in self.inputs if spec.shape is None or str in map(type, spec.shape)]
        raise NeedsFixedLengths(
            f"{self._general}. The model runs, but has IR only for one shape at a time: "
            f"load it with shapes= for {', '.join(free)}"
        )
