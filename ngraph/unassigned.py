"""Refusing to read a variable that has no first value, such as an imported one without an initializer."""

from collections.abc import Iterable

from ngraph.dialects.functions import updates
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array


class Unassigned:
    """The variables of one transformer that still wait for a value, known by their memory."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}

    def track(self, tensor: Tensor, memory: Array) -> None:
        if tensor._needs_assignment:
            self._names[id(memory)] = str(tensor.name)

    def check(self, memories: Iterable[Array]) -> None:
        """Raise an error if any of them has no value yet."""
        for memory in memories:
            if name := self._names.get(id(memory)):
                raise user_error(
                    f"the variable '{name}' is read before it has a value, since its graph gives it no "
                    "initializer that can run alone; first run the node that assigns it, or an ng.assign"
                )

    def mark_written(self, memories: Iterable[Array]) -> None:
        for memory in memories:
            self._names.pop(id(memory), None)

    def check_reads_of(self, program: Program) -> None:
        if self._names:
            arguments = program.function.args[len(program.input_types) :]
            self.check(memory for memory, x in zip(program.state, arguments, strict=True) if x.uses)

    def mark_writes_of(self, program: Program) -> None:
        if self._names:
            inputs = len(program.input_types)
            self.mark_written(program.state[i - inputs] for i in updates(program.function) if i is not None)
