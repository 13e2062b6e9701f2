"""Refusing to read a variable that has no initial value, such as an imported one without an initializer."""

from collections.abc import Iterable

from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array


class Unassigned:
    """The variables of one transformer that still wait for a value. Each is identified by its memory."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        """Each waiting variable's name, by the `id` of its memory."""

    def __bool__(self) -> bool:
        """Tell whether any variable still waits."""
        return bool(self._names)

    def track(self, tensor: Tensor, memory: Array) -> None:
        """Note a tensor's new memory, if the tensor has no initial value."""
        if tensor._needs_assignment:
            self._names[id(memory)] = str(tensor.name)

    def check(self, memories: Iterable[Array]) -> None:
        """Raise an error if any of the memories has no value yet."""
        for memory in memories:
            if name := self._names.get(id(memory)):
                raise user_error(
                    f"the variable '{name}' is read before it has a value, since its graph gives it no "
                    "initializer that can run alone; first run the node that assigns it, or an ng.assign"
                )

    def check_reads_of(self, program: Program) -> None:
        """Raise an error if a program reads a variable that has no value yet."""
        if self._names:
            # The arguments after the inputs are the state. One that is only overwritten has no uses.
            arguments = program.function.args[len(program.input_types) :]
            self.check(memory for memory, x in zip(program.state, arguments, strict=True) if x.uses)

    def mark_written(self, memories: Iterable[Array]) -> None:
        for memory in memories:
            self._names.pop(id(memory), None)
