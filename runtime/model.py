"""A loaded model, as the importers produce it and as the runtime and the tools consume it.

Users see `ng.Model`, which holds one of these.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from ngraph.dialects.functions import WrittenInput
from ngraph.dialects.text.io import to_text
from ngraph.runtime.formats.mlir_file import save_text
from ngraph.runtime.formats.ngraph_file import NgraphFileContents, write_saved
from ngraph.runtime.program import Program
from ngraph.runtime.signature import CallingConvention, TensorSpec
from ngraph.runtime.specialization import Specializer, flatten_inputs
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, NeedsInputs, NGraphError
from ngraph.support.files import checked_path


class Model:
    """A general program for all usual inputs, a means to specialise a program for given inputs, or both."""

    def __init__(
        self,
        general: Program | NeedsInputs,
        specializer: Specializer | None = None,
        inputs: Sequence[TensorSpec] | None = None,
        outputs: Sequence[TensorSpec] = (),
        variables: Sequence[Array] = (),
        calls: int = 0,
    ) -> None:
        """Make a model. `inputs` and `outputs` are needed only where the general program cannot tell them."""
        # A program with a fallback fixes some dynamic dimensions. The fallback leaves them open, so it gives
        # the model's signature, and serves every call that the program rejects.
        if isinstance(general, Program) and (fallback := general.fallback):
            inputs = fallback.inputs
            specializer = Specializer(fallback.inputs, lambda _: fallback)
        self.general = general
        """The program for all usual inputs, or else the reason why there is none."""
        self.specializer = specializer
        """The source of programs for inputs that the general one does not serve, if there can be any."""
        self.variables = variables
        """The initial values of the programs' state. Each executable gets its own copy."""
        self.calls = calls
        """The number of an executable's first call, which seeds its random numbers."""
        self.stand_in: Program | None = None
        """A specialised program to save and print in place of a general one. Fine-tuning sets it."""
        self.inputs: tuple[TensorSpec, ...] = self.program().inputs if inputs is None else tuple(inputs)
        # A program's results are the model's outputs, unless they are grouped into sequences or optionals, or
        # have lengths that a fallback leaves open.
        is_self_describing = isinstance(general, Program) and general.nesting is None and not general.fallback
        self.outputs: tuple[TensorSpec, ...] = (
            self.program().outputs if is_self_describing else tuple(outputs)
        )
        self.written_inputs: Sequence[WrittenInput] = (
            general.written_inputs if isinstance(general, Program) else ()
        )
        """The inputs whose new values are the last outputs."""
        self.convention = CallingConvention(self.inputs)

    def with_programs(self, change: Callable[[Program], Program]) -> Model:
        """Return a copy of the model in which each program, present or future, has been changed."""
        model = copy(self)
        if isinstance(self.general, Program):
            model.general = change(self.general)
        if self.stand_in is not None:
            model.stand_in = change(self.stand_in)
        if (specializer := self.specializer) is not None:
            model.specializer = copy(specializer)
            model.specializer.translate = lambda key: change(specializer.translate(key))
        return model

    def program(self) -> Program:
        """Return the one program that represents the model, or raise an error that says why there is none."""
        if isinstance(self.general, Program):
            return self.general
        if self.stand_in is not None:
            return self.stand_in
        raise NGraphError(
            f"{self.general}. The model runs, but has no one IR for all inputs: "
            "fix their lengths with shapes=, or store such an input in the model"
        )

    def program_for(self, inputs: Sequence[Any]) -> tuple[Program, dict[str, int]]:
        """Return the most general program that accepts the inputs, and its dynamic dimensions' lengths."""
        for program in self._candidates(inputs):
            try:
                guards = program.shape_guards()
                lengths = guards.bind(flatten_inputs(inputs))
                guards.check(lengths)
                return program, lengths
            except ArgumentError as error:
                mismatch = error
        # There is always a candidate, so this is the error of the most specialised one.
        raise mismatch

    def _candidates(self, inputs: Sequence[Any]) -> Iterator[Program]:
        """Yield the programs that may accept the inputs, from the most general to the most specialised."""
        if isinstance(self.general, Program):
            yield self.general
        if self.specializer is None:
            return
        for _, program in self.specializer.programs(inputs, skip_declared=isinstance(self.general, Program)):
            if program is not None:
                yield program

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as it was loaded, in the format that the path's extension names."""
        self.save_with_state(path, self.variables, self.calls)

    def save_with_state(self, path: str | os.PathLike[str], variables: Sequence[Array], calls: int) -> None:
        """Write the model with other values for its variables and its count of calls."""
        path = checked_path(path)
        extension = path.suffix.lower()
        if extension == ".ngraph":
            write_saved(
                NgraphFileContents(replace(self.program(), state=variables), self.outputs, calls), path
            )
            return
        if extension != ".mlir":
            raise ArgumentError(f"cannot save to {path}: the name must end in .mlir or .ngraph")
        if variables:
            raise NGraphError(
                f"cannot save to {path}: the model writes variables, which IR text cannot keep; "
                "save it as .ngraph"
            )
        if self.program().nesting is not None:
            raise NGraphError(
                f"cannot save to {path}: IR has no sequences or optionals; "
                "choose tensors with outputs=, or save it as .ngraph"
            )
        save_text(self.program(), path)

    def __str__(self) -> str:
        return to_text(self.program().module)
