"""Transformers. Each compiles computations for one device, and keeps the variables that they share.

The name is Nervana Graph's, and has nothing to do with the network architecture.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self
from weakref import WeakSet

from ngraph.computations import Compiled, Computation
from ngraph.fine_tuning import compile_computation
from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.metadata import placement_from
from ngraph.frontends.graph.nodes import Op
from ngraph.graph_passes import GraphPass, GraphPasses
from ngraph.options import checked_device, checked_options
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.mpi.job import job
from ngraph.support.dtypes import Array
from ngraph.support.platform.forks import forks_deferred
from ngraph.transformer_state import MpiTransformerState, TransformerState

__all__ = ["make_transformer", "make_transformer_factory", "set_transformer_factory", "transformer_choices"]


class Transformer:
    """A compiler of computations for one device, which also keeps the variables that they share."""

    def __init__(self, device: str, /, **options: Any) -> None:
        with forks_deferred():
            self._state = _make_mpi_state(**options) if device == "hetr" else _make_state(device, **options)
        self.device = device
        """The name of the device."""
        self.rank = self._state.rank
        """The number of this process among the MPI ranks. It is 0 on any device but `hetr`."""
        self.ranks = self._state.ranks
        """The number of MPI ranks. It is 1 on any device but `hetr`."""
        self._passes = GraphPasses()
        self._computations: WeakSet[Compiled] = WeakSet()

    def computation(self, results: Any, *parameters: Op) -> Compiled:
        """Compile a graph, and return a function from the parameters' values to the results' values.

        results: one op, for which a call returns an array; a sequence of ops, for a tuple; or a set of ops,
            for a dict by op. An assignment, or None, gives None.
        parameters: the placeholders, or other writable tensors, that each call gives values to.
        """
        return self.add_computation(Computation(results, parameters))

    def add_computation(self, computation: Computation) -> Compiled:
        """Compile the result of `ng.computation`, and return the function to call."""
        if self._state.is_closed:
            raise user_error("this transformer is closed")
        if not isinstance(computation, Computation):
            raise user_error(f"expected the result of ng.computation, not {computation!r}")
        with forks_deferred():
            compiled = compile_computation(self._state, self._passes, computation)
            self._computations.add(compiled)
        return compiled

    def register_graph_pass(self, graph_pass: GraphPass, position: int | None = None) -> None:
        """Add a pass to run on each later computation's axes-level IR.

        graph_pass: an xDSL pass or rewrite pattern, or an instance of a class in `ng.passes`. It runs after
            gradients are expanded, and before ngraph's own passes.
        position: its index among the registered passes, by default the last.
        """
        self._passes.register(graph_pass, position)

    def initialize(self) -> None:
        """Do nothing, for Nervana Graph's programs. A tensor gets its initial value when it is first used."""

    def get_tensor_view_value(self, op: Op) -> Array:
        """Return a copy of a variable's present value, or compute any other op that needs no parameters."""
        # A closed transformer falls through to `computation`, which reports that it is closed.
        if isinstance(op, Tensor) and op._is_persistent and not self._state.is_closed:
            return self._state.read(op)
        value: Array = self.computation(op)()
        return value

    def set_value(self, variable: Op, array: Any) -> None:
        """Copy an array into a variable, or into any other tensor that is kept between calls.

        The array must have the variable's shape, and is converted to its type as a call's input would be.
        On MPI, every rank must call this, with the same values.
        """
        if self._state.is_closed:
            raise user_error("this transformer is closed")
        if not (isinstance(variable, Tensor) and variable._is_persistent):
            raise user_error(
                "set_value takes a variable, a persistent tensor or a placeholder that has an initial value, "
                f"not {variable!r}"
            )
        self._state.set_value(variable, array)

    def close(self) -> None:
        """Free the variables. The transformer's computations cannot be called afterwards."""
        self._state.close()
        for compiled in list(self._computations):
            compiled._release()

    def __reduce__(self) -> NoReturn:
        self._state.__reduce__()  # This raises the error that says what to do instead of pickling.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _make_state(device: str, /, **options: Any) -> TransformerState:
    checked = checked_options(device, **options)
    return TransformerState(device, DEVICES[device](), checked)


def _make_mpi_state(
    parallel: Axis | None = None, device: str | None = None, **options: Any
) -> TransformerState:
    """Make this rank's state for the `hetr` device, which runs on all the ranks of an MPI job.

    `parallel` is the axis to shard for computations that place no op. `device` is what the ranks compute on
    where no op says.
    """
    from ngraph.runtime.mpi.device import MpiDevice

    default = placement_from({"parallel": parallel, "device": device or "cpu"})
    checked = checked_options("hetr", **options)
    ranks = job().size
    if not default or len(default.devices) not in (1, ranks):
        raise user_error(f"give one device, or one for each of the {ranks} ranks, not {device!r}")
    # The remainder gives every rank the same device if only one was named.
    own_device = default.devices[job().rank % len(default.devices)]
    return MpiTransformerState(MpiDevice(own_device), checked, parallel)


class Factory:
    """A function of no arguments that makes transformers for one device, with the same options."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name = checked_device(name)
        """The name of the device."""
        self._options = options
        # Bad options are reported now, at the line that gives them. Only making a transformer checks hetr's.
        if name == "hetr":
            self()
        else:
            checked_options(name, **options)

    def __call__(self) -> Transformer:
        """Return a new transformer."""
        return Transformer(self.name, **self._options)


_factory: Callable[[], Transformer] | None = None


def make_transformer() -> Transformer:
    """Return a new transformer from the factory that was set, or else one for the CPU."""
    return _factory() if _factory else Transformer("cpu")


def make_transformer_factory(name: str, **options: Any) -> Factory:
    """Return a factory of transformers for a device.

    name: one of `transformer_choices()`.
    options: `threads`, `strict`, `precision` and `disable`, as `ng.compile` takes them. The `hetr` device
        also takes defaults for `ng.metadata`'s `parallel` and `device`.
    """
    return Factory(name, options)


def set_transformer_factory(factory: Callable[[], Transformer]) -> None:
    """Choose the factory that `make_transformer` calls from now on."""
    global _factory
    if not callable(factory):
        raise user_error(f"expected the result of make_transformer_factory, not {factory!r}")
    _factory = factory


def transformer_choices() -> list[str]:
    """Return the names of the devices that `make_transformer_factory` takes."""
    return list(DEVICES)
