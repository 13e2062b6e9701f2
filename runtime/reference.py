"""The reference device, which interprets a program with NumPy. Other devices are checked against it."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from ngraph.backends.reference.interpreter import Interpreter
from ngraph.dialects.functions import functions, updated_arguments
from ngraph.runtime.devices import Options, Stats
from ngraph.runtime.mpi.exchange import communicate
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array
from ngraph.support.platform.interrupts import interrupts_deferred
from ngraph.transforms import pipeline


class ReferenceRunner:
    """The reference device's `Runner`. It stays at the axes level, and does not optimise."""

    def __init__(self, program: Program, options: Options) -> None:
        module = program.module.clone()
        # These passes only settle what the program means: they expand gradients and promote 16-bit floats.
        pipeline.run(pipeline.DEFINE, module, "host", options.skipped, watch=options.watch)
        (function,) = functions(module)
        # The interpreter calls `communicate` for each collective between MPI ranks. It would skip print ops
        # without `prints`.
        self.interpreter = Interpreter(function, program.weights, communicate, prints=True)
        self._state = program.state
        self._updates = updated_arguments(function)
        """The position of the argument that each result updates, or None for a result that is an output."""

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        arguments = [*inputs, *self._state]
        results = self.interpreter.run(arguments, lengths)
        # Ctrl-C must not leave some variables updated and others not.
        with interrupts_deferred() if self._state else nullcontext():
            for position, value in zip(self._updates, results, strict=True):
                if position is not None:
                    arguments[position][...] = value
        output_count = self._updates.count(None)
        return results[:output_count]

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        """Return zeros, since the interpreter launches no kernels and plans no arena."""
        return Stats()
