"""The state that a transformer's computations share: the device, and the memory of persistent tensors.

`Transformer` is the public face of this state. Compiled computations, the profiler and neon's checkpoints
use it directly.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TypeVar, cast

import numpy as np
import xxhash

from ngraph.dialects.functions import argument_names, updated_arguments
from ngraph.dialects.tensor_axes import Placement
from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.capture import Capture
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.metadata import placement_from
from ngraph.frontends.graph.nodes import Op, reachable
from ngraph.frontends.graph.printing import Printer
from ngraph.frontends.graph.randomness import Seed
from ngraph.frontends.graph.weights import Parameter
from ngraph.runtime.devices import Device, Options
from ngraph.runtime.memory import bytes_of
from ngraph.runtime.mpi.job import job
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec, convert_inputs
from ngraph.runtime.weights import Roles, float_keys
from ngraph.support.dtypes import U64, Array
from ngraph.support.errors import ArgumentError
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.interrupts import interrupts_deferred
from ngraph.support.platform.memory_limit import allocating
from ngraph.unassigned import Unassigned

if TYPE_CHECKING:
    from ngraph.runtime.mpi.variables import DistributedVariable

_Result = TypeVar("_Result")


class Captured(NamedTuple):
    """A graph's program, and whether that draws random numbers."""

    program: Program
    is_random: bool


class TransformerState:
    """One transformer's device, options and persistent tensors, for a single process."""

    rank = 0
    ranks = 1

    def __init__(self, device_name: str, device: Device, options: Options) -> None:
        self.device_name = device_name
        self.device = device
        self.options = options
        self.is_closed = False
        self.lock = threading.RLock()
        """The lock that is held while the tensors are read or written, and so for each call that has any."""
        self.memories: dict[Tensor, Array] = {}
        """The device memory of each persistent tensor that has been used so far."""
        self.unassigned = Unassigned()
        """The variables that have no initial value and have not been written, and so may not be read."""
        self.counter = Tensor("persistent_tensor", (), U64, None).named("random counter")
        """The tensor that random keys are derived from. Each call that draws advances it."""
        self._seed: Seed | None = None
        """The seed that the counter last started from."""
        self._token = object()
        """An identity that parameters can hold without keeping this state's memory alive."""

    def __reduce__(self) -> NoReturn:
        raise user_error(
            "a transformer or its computation cannot be pickled or copied. Build it in each process, or "
            "write computation.save('step.ngraph') and give that path to ng.compile there"
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock, and keep any fork from copying it while it is held."""
        with forks_deferred(), self.lock:
            yield

    def close(self) -> None:
        """Free the tensors. This takes no lock, since another thread's call may hold that for long."""
        self.is_closed = True
        self.memories.clear()

    # Capturing graphs.

    def capture(
        self, results: Sequence[Op], parameters: Sequence[Tensor], printer: Printer | None
    ) -> Captured:
        """Translate a graph to a program whose state is this transformer's memory."""
        labels_of = printer.labels if printer else lambda _: ()
        capture = Capture(parameters, self.counter, self.memory_of, self.placement_rule(results), labels_of)
        program = capture.program(results)
        _mark_frozen(program, list(capture.state_arguments))
        return Captured(program, capture.is_random)

    def placement_rule(self, results: Sequence[Op]) -> Callable[[Op], Placement | None]:
        """Return a function that gives each op of a graph its placement. A single process has none."""
        return lambda _: None

    def on_first_rank(self, action: str, work: Callable[[], _Result]) -> _Result:
        """Do some work on rank 0 alone, and return its result on every rank. `action` is for messages."""
        return work()

    # Persistent tensors.

    def memory_of(self, tensor: Tensor) -> Array:
        """Return a persistent tensor's memory on the device, which its first use allocates and fills."""
        with self.locked():
            if tensor not in self.memories:
                self._allocate(tensor)
            memory = self.memories[tensor]
        if memory.shape != tensor.shape:
            raise user_error(
                f"{tensor._described()} is kept with the shape {memory.shape}, but now has {tensor.axes}"
            )
        return memory

    def _allocate(self, tensor: Tensor) -> None:
        initial = tensor._initial_array()
        # No size is checked in advance, since only the device knows its limit.
        with allocating(0, f"for {tensor._described()}", user_error):
            memory = self.device.allocate(initial.shape, tensor.dtype)
            self.device.write(memory, initial)
        self.unassigned.track(tensor, memory)
        self.memories[tensor] = memory  # This comes last, or Ctrl-C could leave it without its initial value.

    def read(self, tensor: Tensor) -> Array:
        """Return a copy of a persistent tensor's present value."""
        with self.locked(), allocating(0, f"to copy {tensor._described()}", user_error):
            memory = self.memory_of(tensor)
            self.unassigned.check([memory])
            return self.device.read(memory)

    def read_state_of(self, program: Program) -> list[Array]:
        """Return copies of a program's state, all as of one moment. On MPI, every rank must call this."""
        with self.locked():
            return [self.device.read(memory) for memory in program.state]

    def tensors_written_by(self, program: Program) -> list[Tensor]:
        written = {id(memory) for memory in written_state(program)}
        memories = self.memories.copy()  # Other threads may be adding tensors.
        return [tensor for tensor, memory in memories.items() if id(memory) in written]

    def set_value(self, tensor: Tensor, value: object) -> None:
        """Overwrite a persistent tensor with a user's value, which is checked as a call's input is."""
        spec = TensorSpec(str(tensor.name), tensor.dtype, self.memory_of(tensor).shape)
        try:
            (array,) = convert_inputs([spec], [value], {})
        except ArgumentError as error:
            raise user_error(f"set_value: {error}") from None
        with self.locked(), allocating(0, f"to set {tensor._described()}", user_error):
            self._check_ranks_agree(tensor, array)
            self._write({tensor: array})

    def _check_ranks_agree(self, tensor: Tensor, array: Array) -> None:
        """Raise an error unless every rank is setting this tensor to this value. One process always is."""

    def restore(self, values: Mapping[Tensor, Array]) -> None:
        """Overwrite tensors, the random counter among them, from a checkpoint."""
        with self.locked(), interrupts_deferred():
            self._write(values)
            self._seed = Seed.current  # Otherwise the next call would restart the counter.

    def _write(self, values: Mapping[Tensor, Array]) -> None:
        """Overwrite tensors, and record that they have been written. Hold the lock."""
        memories = [self.memory_of(tensor) for tensor in values]
        with interrupts_deferred():
            for memory, array in zip(memories, values.values(), strict=True):
                self.device.write(memory, array)
            self.unassigned.mark_written(memories)
            self.mark_trained(values)

    def follow_seed(self) -> None:
        """Restart the random counter if `ng.seed` has been called since it last started. Hold the lock."""
        seed = Seed.current
        if self._seed is not seed:
            self.device.write(self.memory_of(self.counter), np.asarray(seed.initial_counter(), U64))
            self._seed = seed

    # The parameters of loaded models.

    def mark_trained(self, tensors: Iterable[Tensor]) -> None:
        """Record that any loaded models' parameters among these no longer have their loaded values."""
        for tensor in tensors:
            if isinstance(tensor, Parameter):
                tensor._trained_by.add(self._token)

    def read_parameters(self, parameters: Iterable[Parameter]) -> dict[Parameter, Array]:
        """Return copies of those of a model's parameters that have memory here, all as of one moment."""
        if self.is_closed:
            raise user_error(
                "this transformer is closed, and its variables are gone; call with_weights first"
            )
        values = {}
        with self.locked():
            for parameter in parameters:
                if parameter._trained_by and self._token not in parameter._trained_by:
                    raise user_error(
                        f"'{parameter.name}' was trained by another transformer; give that to with_weights"
                    )
                if parameter in self.memories:
                    values[parameter] = self.read(parameter)
        return values


class MpiTransformerState(TransformerState):
    """One rank's part of a transformer that spans an MPI job."""

    def __init__(self, device: Device, options: Options, default_parallel: Axis | None) -> None:
        super().__init__("hetr", device, options)
        self.rank = job().rank
        self.ranks = job().size
        self._default_parallel = default_parallel
        """The axis to shard along, in a graph whose metadata places no op."""

    def placement_rule(self, results: Sequence[Op]) -> Callable[[Op], Placement | None]:
        placements = (placement_from(op.metadata) for op in reachable(results, into_bodies=True))
        # A placement that only chooses devices does not constrain the ranks, and so keeps the default.
        places_any_op = any(placement and placement.constrains_ranks for placement in placements)
        default = {} if places_any_op else {"parallel": self._default_parallel}

        def placement_of(op: Op) -> Placement | None:
            axes = [axis for each in (*op.args, op) for axis in each.axes]
            return placement_from(op.metadata | default, axes)

        return placement_of

    def on_first_rank(self, action: str, work: Callable[[], _Result]) -> _Result:
        return job().run_on_first_rank(action, work)

    def _check_ranks_agree(self, tensor: Tensor, array: Array) -> None:
        variable = cast("DistributedVariable", self.memory_of(tensor))
        description = f"{variable.identity} {array.shape} {array.dtype}"
        digest = description.encode() + xxhash.xxh3_128_digest(bytes_of(array))
        with job().lock:
            job().agree("sets a variable", digest, "set different variables, or gave different values")


def written_state(program: Program) -> list[Array]:
    """Return the memory of each persistent tensor that a program updates."""
    # `program.state` has the memory for the function's last arguments.
    first_state_argument = len(program.function.args) - len(program.state)
    positions = [position for position in updated_arguments(program.function) if position is not None]
    return [program.state[position - first_state_argument] for position in positions]


def _mark_frozen(program: Program, state: Sequence[Tensor]) -> None:
    """Record in the IR that constants and read-only persistent tensors are not trainable.

    Saving the computation turns them into weights, which `trainable=` could not otherwise tell apart.
    """
    function = program.function
    written = updated_arguments(function)
    names = argument_names(function)
    # The program's float weights are the graph's constants, since its variables are arguments.
    frozen = float_keys(function)
    for position, tensor in enumerate(state, start=len(names) - len(state)):
        if tensor._kind != "variable" and position not in written:
            frozen.add(names[position])
    Roles(frozen=frozenset(frozen)).mark(function)
