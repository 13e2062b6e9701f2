"""Calling an entry function on a GPU, and replaying as graphs the stretches of it that read nothing back."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ngraph.backends.cuda.driver import MAX_ARGUMENTS, MAX_BLOCKS, DeviceArray, Driver, Kernel
from ngraph.backends.cuda.emitter import emit
from ngraph.dialects import kernels, loops
from ngraph.dialects.functions import functions_by_name
from ngraph.dialects.ranks import Transfer
from ngraph.runtime.cuda.host_interpreter import HostInterpreter, Launch, Pointer
from ngraph.support.dtypes import I32, U8, Array
from ngraph.support.errors import CheckFailed, NGraphError
from ngraph.support.printing import Printout
from ngraph.support.settings import Debug, debug

LONGEST_STRETCH = 4096
CACHED_PLANS = 64
CACHED_STRETCHES = 256
CACHED_GRAPHS = 8

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def _remember(recent: OrderedDict[K, V], key: K, value: V, limit: int) -> V:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)
    return value


def upload(driver: Driver, values: Array) -> DeviceArray:
    array = driver.empty(values.shape, values.dtype)
    driver.write(driver.address(array), np.require(values, requirements="C"))
    return array


class Library:
    """A module's kernels, loaded, with the status word through which they fail."""

    def __init__(self, module: ModuleOp, driver: Driver) -> None:
        emitted = emit(module)
        debug(Debug.ASSEMBLY, lambda: emitted.source)
        loaded = driver.load(emitted.source, emitted.kernels.values()) if emitted.kernels else {}
        self.driver, self.functions = driver, functions_by_name(module)
        self._kernels: Mapping[str, Kernel] = {
            name: loaded[symbol] for name, symbol in emitted.kernels.items()
        }
        self._messages = emitted.messages
        self._status = upload(driver, np.zeros((), I32))
        self._leading = [driver.address(self._status)] if self._messages else []

    def launch_all(self, launches: Sequence[Launch], addresses: Sequence[int]) -> None:
        for name, blocks, threads, arguments in launches:
            values = [addresses[x.memory] + x.offset if isinstance(x, Pointer) else x for x in arguments]
            self._kernels[name](blocks, threads, [*self._leading, *values])

    def check(self) -> None:
        """Raises if a kernel has failed, and clears the word for the next call."""
        status = np.zeros((), I32)
        for address in self._leading:
            self.driver.read(address, status)
            if status:
                self.driver.write(address, np.zeros((), I32))
                self.driver.finish()
                raise CheckFailed(self._messages[int(status) - 1])


@dataclass
class _Stretch:
    """Launches in a row. The second time that they have the same addresses, they become a graph."""

    launches: tuple[Launch, ...]
    graphs: OrderedDict[Hashable, Callable[[], None] | None] = field(default_factory=OrderedDict)

    def run(self, library: Library, addresses: tuple[int, ...]) -> None:
        launch_all = partial(library.launch_all, self.launches, addresses)
        graph = self.graphs.get(addresses)
        if graph is None and addresses in self.graphs and len(self.launches) > 1:
            graph = library.driver.record(launch_all)
        (_remember(self.graphs, addresses, graph, CACHED_GRAPHS) or launch_all)()


class Entry:
    """One call at a time."""

    def __init__(
        self, library: Library, interface: kernels.Interface, reserve: Callable[[int, int], int]
    ) -> None:
        """`reserve` gives the address of a numbered arena, with at least so many bytes."""
        self._library, self._reserve, self._symbols = library, reserve, interface.measured
        self._function = function = library.functions[interface.name]
        self._parameters = [
            Pointer(position) for position in range(len(function.args) - len(interface.symbols))
        ]
        # After the parameters' memory come the arenas, and then the constants. The notes stay on the host.
        self._first_arena = len(self._parameters) - bool(self._symbols)
        self._memories: dict[Operation, Pointer] = {}
        self._constants: list[DeviceArray] = []
        for op in function.walk():
            if isinstance(op, loops.DataOp):
                self._constants.append(upload(library.driver, np.frombuffer(op.value.data.data, U8)))
            if isinstance(op, loops.ArenaOp | loops.DataOp):
                number = (
                    op.number.value.data
                    if isinstance(op, loops.ArenaOp)
                    else len(self._symbols) + len(self._constants)
                )
                self._memories[op] = Pointer(self._first_arena + number)
        self._constant_addresses = tuple(map(library.driver.address, self._constants))
        self._stretches: OrderedDict[tuple[Launch, ...], _Stretch] = OrderedDict()
        self._plans: OrderedDict[tuple[int, ...], list[_Stretch]] = OrderedDict()

    def call(
        self,
        lengths: tuple[int, ...],
        parameters: Sequence[int],
        arena: int,
        commit: Callable[[], None] = lambda: None,
    ) -> None:
        """The parameters and the arena are addresses. The launches may not have run when it returns.

        `commit` is called before any variable is written.
        """
        self.commit = commit
        self._addresses = (*parameters, arena, *[0] * len(self._symbols), *self._constant_addresses)
        self.measured = dict.fromkeys(self._symbols, 0)
        if (plan := self._plans.get(lengths)) is not None:
            commit()
            for stretch in _remember(self._plans, lengths, plan, CACHED_PLANS):
                stretch.run(self._library, self._addresses)
            return
        self._pending: list[Launch] = []
        self._plan: list[_Stretch] | None = []
        HostInterpreter(self._library.functions, self._memories, self).block(
            self._function.body.block, [*lengths, *self._parameters]
        )
        self._flush()
        if self._plan is not None:  # Nothing was read back, so these lengths will always give these launches.
            _remember(self._plans, lengths, self._plan, CACHED_PLANS)

    def launch(self, launch: Launch) -> None:
        if launch.blocks > MAX_BLOCKS or len(launch.arguments) >= MAX_ARGUMENTS:
            raise NGraphError(
                f"the kernel {launch.kernel} needs more blocks or tensors than a GPU can launch"
            )
        self._pending.append(launch)
        if len(self._pending) == LONGEST_STRETCH:
            self._flush()

    def read(self, pointer: Pointer, size: int) -> int:
        self._catch_up()
        self._copy_out(pointer, value := np.zeros((), f"i{size}"))
        return int(value)

    def print(self, asked: Printout, pointer: Pointer, *lengths: int) -> None:
        self._catch_up()
        asked.show(lengths, partial(self._copy_out, pointer))

    def _catch_up(self) -> None:
        self._plan = None
        self._flush()
        self._library.check()  # A kernel that was skipped has not written its results.

    def _copy_out(self, pointer: Pointer, values: Array) -> None:
        self._library.driver.read(self._addresses[pointer.memory] + pointer.offset, values)

    def transfer(self, asked: Transfer, pointer: Pointer, size: int, rows: int) -> None:
        from ngraph.runtime.mpi.exchange import transfer

        self._plan = None
        self._flush()
        transfer(asked, self._addresses[pointer.memory] + pointer.offset, size, rows, self._library.driver)

    def note(self, measure: int, value: int) -> None:
        self.measured[self._symbols[measure]] = value

    def reserve(self, arena: int, size: int) -> None:
        """It follows a read, so no launch is waiting to use the old memory."""
        addresses = list(self._addresses)
        addresses[self._first_arena + arena] = self._reserve(arena, size)
        self._addresses = tuple(addresses)

    def _flush(self) -> None:
        if launches := tuple(self._pending):
            self._pending.clear()
            stretch = self._stretches.get(launches) or _Stretch(launches)
            _remember(self._stretches, launches, stretch, CACHED_STRETCHES).run(
                self._library, self._addresses
            )
            if self._plan is not None:
                self._plan.append(stretch)
