"""What an exported model takes and gives. Its header, its wrappers and its JavaScript all follow this."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from ngraph.backends.llvm.context import OUT_OF_MEMORY
from ngraph.dialects import kernels
from ngraph.dialects.kernels.entry import Kept
from ngraph.dialects.symbolic.lengths import MAX_ELEMENTS, MAX_SYMBOL, evaluate
from ngraph.dialects.tensor_axes import TensorType
from ngraph.runtime.entry_info import sizes_of
from ngraph.runtime.model import Model
from ngraph.runtime.signature import TensorSpec


class Error(IntEnum):
    """A positive code is a check of the model's own that has failed."""

    NO_MEMORY = OUT_OF_MEMORY
    BAD_ARGUMENT = -2
    WRONG_CPU = -3
    CANNOT_READ = -4
    WRONG_WEIGHTS = -5
    BAD_LENGTH = -6
    TOO_SMALL = -7
    BUSY = -8


MESSAGES = {
    Error.NO_MEMORY: "there is not enough memory",
    Error.BAD_ARGUMENT: "a pointer that is needed is null, or there is no output of that number",
    Error.WRONG_CPU: "this CPU lacks instructions that the model needs; export it for a lower target",
    Error.CANNOT_READ: "the weights file cannot be read",
    Error.WRONG_WEIGHTS: "the weights file is cut off, altered, or not from the same export as this code",
    Error.BAD_LENGTH: "a length is negative or too large",
    Error.TOO_SMALL: "an output has more elements than its capacity",
    Error.BUSY: "another call is using this context; wait for it, or give each thread a context of its own",
}


class Tensor(NamedTuple):
    spec: TensorSpec
    type: TensorType
    kept: Kept | None = None
    """Where an output lies whose size only the call can tell."""


@dataclass(frozen=True)
class Description:
    name: str
    lengths: Sequence[str]
    """The symbols that a caller gives, as they first appear in the inputs."""
    longest: int
    """Up to this, no index can overflow."""
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    main: kernels.Interface
    counts_calls: bool
    first_call: int

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.outputs, *self.inputs]

    @cached_property
    def highest_rank(self) -> int:
        return max((len(y.type.shape) for y in self.tensors), default=0)

    @staticmethod
    def of(name: str, model: Model, main: kernels.Interface) -> Description:
        program = model.program()
        lengths, sizes = list(program.shape_guards().sources), sizes_of(program, main)

        def largest(length: int) -> int:
            values = dict.fromkeys(main.symbols, length)
            return max(evaluate(size, values) for size in (*sizes.tensors, sizes.arena_bytes, length))

        return Description(
            name,
            lengths,
            bisect_right(range(MAX_SYMBOL + 1), MAX_ELEMENTS, key=largest) - 1,
            [*map(Tensor, program.inputs, program.input_types)],
            [
                Tensor(spec, type, main.kept.get(spec.name))
                for spec, type in zip(program.outputs, program.output_types, strict=False)
            ],
            main,
            program.counts_calls,
            model.calls,
        )
