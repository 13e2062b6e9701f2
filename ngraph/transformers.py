"""Transformers: each compiles computations for one device, and keeps the state that they share."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, Self, TypeVar
from weakref import WeakSet

import numpy as np
from xdsl.context import Context
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from ngraph.compiling import checked_device, checked_options
from ngraph.computations import Compiled, Computation
from ngraph.dialects.diagnostics import verify
from ngraph.dialects.tensor_axes import Placement
from ngraph.fine_tuning import compile_watched, mark_frozen
from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.capture import Capture
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.metadata import placement_in
from ngraph.frontends.graph.nodes import Op, reachable
from ngraph.frontends.graph.printing import Prints, PrintValues
from ngraph.frontends.graph.randomness import Seed
from ngraph.frontends.graph.weights import Parameter
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.mpi.job import job
from ngraph.runtime.program import Program
from ngraph.support.dtypes import U64, Array
from ngraph.support.errors import NGraphError
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.memory_limit import allocating
from ngraph.transforms.axes.differentiate import Differentiate
from ngraph.transforms.rewriting import rewrite
from ngraph.unassigned import Unassigned
from ngraph.viewing import WriteView

__all__ = ["make_transformer", "make_transformer_factory", "set_transformer_factory", "transformer_choices"]

_Result = TypeVar("_Result")
_Pass = ModulePass | RewritePattern | PrintValues | WriteView


class Transformer:
    """It compiles computations for one device, and keeps the variables that they share."""

    rank, ranks = 0, 1
    """Which process this is, and of how many. There are several only for `hetr`."""

    def __init__(self, device: str, /, **options: Any) -> None:
        with forks_deferred():
            self.device, self._options = device, checked_options(device, **options)
            self._device = DEVICES[device]()
        self._memory: dict[Tensor, Array] = {}
        self._unassigned = Unassigned()
        self._compiled: WeakSet[Compiled] = WeakSet()
        self._passes: list[_Pass] = []
        self._lock = threading.RLock()
        self._is_closed = False
        self._token = object()
        """Identifies this transformer without keeping its memory alive."""
        self._counter = Tensor("persistent_tensor", (), U64, None).named("random counter")
        self._seed: Seed | None = None

    def computation(self, results: Any, *parameters: Op) -> Compiled:
        """One op gives an array, a sequence a tuple, a set a dict, and an assignment or None gives None."""
        return self.add_computation(Computation(results, parameters))

    def add_computation(self, computation: Computation) -> Compiled:
        """Compile what `ng.computation` gave."""
        if self._is_closed:
            raise user_error("this transformer is closed")
        if not isinstance(computation, Computation):
            raise user_error(f"expected the result of ng.computation, not {computation!r}")
        with forks_deferred():
            self._compiled.add(compiled := compile_watched(self, computation))
        return compiled

    def _capture(self, computation: Computation, prints: Prints | None) -> tuple[Program, bool]:
        """Its program, and whether that draws random numbers."""
        parameters = [p for p in computation.parameters if isinstance(p, Tensor)]
        capture = Capture(
            parameters,
            self._counter,
            self._memory_of,
            self._placing(computation),
            prints.labels if prints else lambda _: (),
        )
        program = capture.program([op for op in computation._listed if op is not None])
        mark_frozen(program, list(capture._kept))
        return program, capture.is_random

    def _placing(self, computation: Computation) -> Callable[[Op], Placement | None]:
        return lambda _: None

    def _from_first_rank(self, action: str, work: Callable[[], _Result]) -> _Result:
        """For reading a file that only the first may have."""
        return work()

    @property
    def _rewrites(self) -> list[ModulePass | RewritePattern]:
        """The passes on IR. Values are chosen for printing earlier, while ops still have their names."""
        return [each for each in self._passes if isinstance(each, ModulePass | RewritePattern)]

    def _executable(self, program: Program, is_viewed: bool = False) -> Executable:
        if self._rewrites:
            Differentiate().run(program.module)
        for step in self._passes:
            if isinstance(step, ModulePass | RewritePattern):
                self._run_pass(step, program)
            elif isinstance(step, WriteView) and is_viewed:
                step._write(self, program)
        return Executable(Model(program), self._device, self._options)

    def register_graph_pass(self, graph_pass: _Pass, position: int | None = None) -> None:
        """Run an xDSL pass or rewrite pattern on each later computation's axes-level IR.

        It runs after gradients are expanded and before ngraph's own passes. `position` is its place
        among those registered. `ng.passes` has ready ones.
        """
        if not isinstance(graph_pass, _Pass):
            raise user_error(
                "a graph pass is an instance of xDSL's ModulePass or RewritePattern, or of a class in "
                f"ng.passes, not {graph_pass!r}"
            )
        if position is not None and not (isinstance(position, numbers.Integral) and abs(position) < 2**63):
            raise user_error(
                f"a pass's position is an index among those registered, or None, not {position!r}"
            )
        self._passes.insert(len(self._passes) if position is None else position, graph_pass)

    def _run_pass(self, step: ModulePass | RewritePattern, program: Program) -> None:
        if isinstance(step, ModulePass):
            step.apply(Context(), program.module)
        else:
            rewrite(program.module, [step])
        try:
            verify(program.module)
        except NGraphError as error:
            raise NGraphError(f"the graph pass {type(step).__name__} left invalid IR: {error}") from None

    def initialize(self) -> None:
        """Optional: a tensor gets its initial value when a computation first needs it."""

    def get_tensor_view_value(self, op: Op) -> Array:
        """A copy of an op's present value."""
        if isinstance(op, Tensor) and op._is_kept and not self._is_closed:
            with forks_deferred(), self._lock, allocating(0, f"to copy {op._described()}", user_error):
                memory = self._memory_of(op)
                self._unassigned.check([memory])
                return self._device.read(memory)
        value: Array = self.computation(op)()
        return value

    def _values_of(self, parameters: Iterable[Parameter]) -> dict[Parameter, Array]:
        """Copies of a model's parameters, all as of one moment. One that is not kept here is left out."""
        if self._is_closed:
            raise user_error(
                "this transformer is closed, and its variables are gone; call with_weights first"
            )
        values = {}
        with forks_deferred(), self._lock:
            for parameter in parameters:
                if parameter._writers and self._token not in parameter._writers:
                    raise user_error(
                        f"'{parameter.name}' was trained by another transformer; give that to with_weights"
                    )
                if parameter in self._memory:
                    values[parameter] = self.get_tensor_view_value(parameter)
        return values

    def _mark_trained(self, tensors: Iterable[Tensor]) -> None:
        """Record that the loaded models' parameters among these no longer have their loaded values."""
        for tensor in tensors:
            if isinstance(tensor, Parameter):
                tensor._writers.add(self._token)

    def close(self) -> None:
        """Free the variables. Its computations cannot be called afterwards."""
        self._is_closed = True  # Without the lock, which another thread's call may hold for long.
        self._memory.clear()
        for compiled in list(self._compiled):
            compiled._release()

    def __reduce__(self) -> NoReturn:
        raise user_error(
            "a transformer or its computation cannot be pickled or copied. Build it in each process, or "
            "write computation.save('step.ngraph') and give that path to ng.compile there"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _memory_of(self, tensor: Tensor) -> Array:
        with forks_deferred(), self._lock:
            if tensor not in self._memory:
                first = tensor._first_value()
                with allocating(
                    0, f"for {tensor._described()}", user_error
                ):  # Only the device knows its limit.
                    memory = self._device.allocate(first.shape, tensor.dtype)
                    self._device.write(memory, first)
                self._unassigned.track(tensor, memory)
                self._memory[tensor] = memory  # Last, or Ctrl-C could leave it with no first value.
            memory = self._memory[tensor]
        if memory.shape != tensor.shape:
            raise user_error(
                f"{tensor._described()} is kept with the shape {memory.shape}, but now has {tensor.axes}"
            )
        return memory

    def _reseed(self) -> None:
        seed = Seed.current
        self._device.write(self._memory_of(self._counter), np.asarray(seed.counter(), U64))
        self._seed = seed


class HetrTransformer(Transformer):
    """It runs on all the ranks of an MPI job, by the ops' metadata."""

    def __init__(self, parallel: Axis | None = None, device: str | None = None, **options: Any) -> None:
        """`parallel` is for computations that place no op, and `device` for ranks that are given none."""
        from ngraph.runtime.mpi.device import MpiDevice

        default = placement_in({"parallel": parallel, "device": device or "cpu"})
        super().__init__("hetr", **options)
        self.rank, self.ranks, self._parallel = job().rank, job().size, parallel
        if not default or len(default.devices) not in (1, self.ranks):
            raise user_error(f"give one device, or one for each of the {self.ranks} ranks, not {device!r}")
        self._device = MpiDevice(default.devices[self.rank % len(default.devices)])

    def _placing(self, computation: Computation) -> Callable[[Op], Placement | None]:
        ops = reachable([op for op in computation._listed if op is not None], into_bodies=True)
        is_placed = any((found := placement_in(op.metadata)) and found.places for op in ops)
        default = {} if is_placed else {"parallel": self._parallel}

        def place(op: Op) -> Placement | None:
            return placement_in(op.metadata | default, [a for each in (*op.args, op) for a in each.axes])

        return place

    def _from_first_rank(self, action: str, work: Callable[[], _Result]) -> _Result:
        return job().from_first(action, work)


class Factory:
    """Call it for a new transformer on the device of its `name`."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name, self._options = checked_device(name), options
        if name == "hetr":
            self()
        else:
            checked_options(name, **options)

    def __call__(self) -> Transformer:
        return (
            HetrTransformer(**self._options)
            if self.name == "hetr"
            else Transformer(self.name, **self._options)
        )


_factory: Callable[[], Transformer] | None = None


def make_transformer() -> Transformer:
    """From the factory that was set, or else for the CPU."""
    return _factory() if _factory else Transformer("cpu")


def make_transformer_factory(name: str, **options: Any) -> Factory:
    """The options are `ng.compile`'s: `threads`, `strict`, `precision` and `disable`.

    `hetr` also takes defaults for `ng.metadata`'s `parallel` and `device`.
    """
    return Factory(name, options)


def set_transformer_factory(factory: Callable[[], Transformer]) -> None:
    """Choose what `make_transformer` calls from now on."""
    global _factory
    if not callable(factory):
        raise user_error(f"expected the result of make_transformer_factory, not {factory!r}")
    _factory = factory


def transformer_choices() -> list[str]:
    """The names that `make_transformer_factory` takes."""
    return list(DEVICES)
