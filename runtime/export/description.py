"""The interface of an exported model, from which its C header, its wrappers and its JavaScript are made."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from ngraph.backends.llvm.context import OUT_OF_MEMORY
from ngraph.dialects import kernels
from ngraph.dialects.kernels.entry import KeptResult
from ngraph.dialects.symbolic.lengths import MAX_ELEMENTS, MAX_SYMBOL, evaluate
from ngraph.dialects.tensor_axes import TensorType
from ngraph.runtime.entry_info import sizes_of
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec


class ErrorCode(IntEnum):
    """The errors of an export's runtime. 0 is success, and a positive code is a failed check in the model."""

    NO_MEMORY = OUT_OF_MEMORY
    BAD_ARGUMENT = -2
    WRONG_CPU = -3
    CANNOT_READ = -4
    WRONG_WEIGHTS = -5
    BAD_LENGTH = -6
    TOO_SMALL = -7
    BUSY = -8


MESSAGES = {
    ErrorCode.NO_MEMORY: "there is not enough memory",
    ErrorCode.BAD_ARGUMENT: "a pointer that is needed is null, or there is no output of that number",
    ErrorCode.WRONG_CPU: "this CPU lacks instructions that the model needs; export it for a lower target",
    ErrorCode.CANNOT_READ: "the weights file cannot be read",
    ErrorCode.WRONG_WEIGHTS: "the weights file is cut off, altered, or not from the same export as this code",
    ErrorCode.BAD_LENGTH: "a length is negative or too large",
    ErrorCode.TOO_SMALL: "an output has more elements than its capacity",
    ErrorCode.BUSY: (
        "another call is using this context; wait for it, or give each thread a context of its own"
    ),
}


class ExportedTensor(NamedTuple):
    """An input or an output of an exported model."""

    spec: TensorSpec
    type: TensorType
    kept: KeptResult | None = None
    """The place in an arena where a call leaves an output with a data-dependent shape. Otherwise None."""


@dataclass(frozen=True)
class ExportedModel:
    """What an exported model takes and returns."""

    name: str
    """The prefix of the files' and the functions' names."""
    dimensions: Sequence[str]
    """The symbols of the dynamic dimensions that a caller passes, as they first appear in the inputs."""
    max_length: int
    """The largest length of a dynamic dimension for which no index can overflow."""
    inputs: Sequence[ExportedTensor]
    outputs: Sequence[ExportedTensor]
    main: kernels.Interface
    """The parameters of the compiled main function, which the wrappers call."""
    counts_calls: bool
    """Whether the main function takes the call's number, as the seed of its random numbers."""
    first_call: int
    """The number that a new context gives to its first call."""

    @property
    def tensors(self) -> list[ExportedTensor]:
        """The outputs and then the inputs, which is how `NAME_output_shape` numbers them."""
        return [*self.outputs, *self.inputs]

    @cached_property
    def max_rank(self) -> int:
        return max((len(tensor.type.shape) for tensor in self.tensors), default=0)

    @staticmethod
    def of(name: str, model: Model, main: kernels.Interface) -> ExportedModel:
        """Describe a model, given the interface of its lowered main function."""
        program = model.program()
        inputs = map(ExportedTensor, program.inputs, program.input_types)
        # Any further types are those of variables' new values, which are not outputs.
        outputs = [
            ExportedTensor(spec, type, main.kept.get(spec.name))
            for spec, type in zip(program.outputs, program.output_types, strict=False)
        ]
        return ExportedModel(
            name,
            list(program.shape_guards().sources),
            _max_length(program, main),
            list(inputs),
            outputs,
            main,
            program.takes_call_number,
            model.calls,
        )


def _max_length(program: Program, main: kernels.Interface) -> int:
    """Return the largest length that all dynamic dimensions can have at once, with no size too large."""
    sizes = sizes_of(program, main)

    def largest_size(length: int) -> int:
        values = dict.fromkeys(main.symbols, length)
        # The keys of `sizes.tensors` are the element counts of the intermediate tensors.
        return max(evaluate(size, values) for size in (*sizes.tensors, sizes.arena_bytes, length))

    # The search relies on sizes growing with the length.
    first_too_large = bisect_right(range(MAX_SYMBOL + 1), MAX_ELEMENTS, key=largest_size)
    return first_too_large - 1
