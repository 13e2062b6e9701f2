"""A loaded model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NoReturn

from ngraph.dialects.text.io import to_text
from ngraph.runtime.formats.mlir_file import save_text
from ngraph.runtime.formats.ngraph_file import Saved, write_saved
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec
from ngraph.runtime.specialization import Specializer, tensors
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, NeedsInputs, NGraphError
from ngraph.support.files import checked_path


class Model:
    """What a front end loads: a program, or the means to make one for the inputs that come."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def __init__(
        self,
        general: Program | NeedsInputs,
        specializer: Specializer | None = None,
        inputs: Sequence[TensorSpec] | None = None,
        outputs: Sequence[TensorSpec] = (),
        variables: Sequence[Array] = (),
        calls: int = 0,
    ) -> None:
        """`general` is the program for any usual inputs, or else the reason why there is none.

        `variables` are the first values of its programs' state, of which each executable gets its own.
        `calls` is the number of an executable's first call, from which random numbers come.
        """
        self._variables, self._calls = variables, calls
        if isinstance(general, Program) and (fallback := general.fallback):
            inputs, specializer = fallback.inputs, Specializer(fallback.inputs, lambda _: fallback)
        self._loaded, self._specializer = general, specializer
        self.inputs = self._program().inputs if inputs is None else tuple(inputs)
        is_plain = isinstance(general, Program) and general.nesting is None and not general.fallback
        self.outputs = self._program().outputs if is_plain else tuple(outputs)

    @property
    def _general(self) -> Program | NeedsInputs:
        """The general program, as everything that compiles, saves or shows the model takes it."""
        return self._loaded

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.ngraph` file; or a `.mlir` file of IR, with any weights in a `.safetensors` beside it."""
        self._save(path, self._variables, self._calls)

    def _save(self, path: str | os.PathLike[str], variables: Sequence[Array], calls: int) -> None:
        path = checked_path(path)
        if path.suffix.lower() == ".ngraph":
            write_saved(Saved(replace(self._program(), state=variables), self.outputs, calls), path)
        elif path.suffix.lower() != ".mlir":
            raise ArgumentError(f"cannot save to {path}: the name must end in .mlir or .ngraph")
        elif variables:
            raise NGraphError(
                f"cannot save to {path}: the model writes variables, which IR text cannot keep; "
                "save it as .ngraph"
            )
        elif self._program().nesting is not None:
            raise NGraphError(
                f"cannot save to {path}: IR has no sequences or optionals; "
                "choose tensors with outputs=, or save it as .ngraph"
            )
        else:
            save_text(self._program(), path)

    def __reduce__(self) -> NoReturn:
        raise NGraphError(
            "a model cannot be pickled or copied. Give each process its path to ng.load, "
            "or write one with model.save('net.ngraph')"
        )

    def __str__(self) -> str:
        return to_text(self._program().module)

    def __repr__(self) -> str:
        return f"<Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"

    def _program(self) -> Program:
        if isinstance(self._general, Program):
            return self._general
        raise NGraphError(
            f"{self._general}. The model runs, but has no one IR for all inputs: "
            "fix their lengths with shapes=, or store such an input in the model"
        )

    def _program_for(self, inputs: Sequence[Any]) -> tuple[Program, dict[str, int]]:
        """The most general that fits some inputs, and the values of its symbols."""
        general = [self._general] if isinstance(self._general, Program) else []
        others = self._specializer.programs(inputs, skip_declared=bool(general)) if self._specializer else ()
        for program in chain(general, (program for _, program in others if program)):
            try:
                guards = program.shape_guards()
                guards.check(lengths := guards.bind(tensors(inputs)))
                return program, lengths
            except ArgumentError as error:
                mismatch = error
        raise mismatch
