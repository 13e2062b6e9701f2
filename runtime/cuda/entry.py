"""Calls an entry function on a GPU, with less work for the host each time that a call repeats.

1. The host interpreter runs the function. Its launches are gathered into *batches*, each of which ends where
   the host must wait for the GPU, as to read a loop's condition.
2. If the host never had to wait, the batches depend only on the lengths. They are kept as the *trace* for
   those lengths, and later calls replay it without the interpreter.
3. A batch that runs a second time at the same addresses is recorded as a CUDA graph.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ngraph.backends.cuda.driver import MAX_ARGUMENTS, MAX_BLOCKS, DeviceArray, Driver, Kernel
from ngraph.backends.cuda.emitter import emit
from ngraph.dialects import kernels, loops
from ngraph.dialects.functions import functions_by_name
from ngraph.dialects.ranks import Transfer
from ngraph.runtime.cuda.host_interpreter import HostInterpreter, Launch, Pointer
from ngraph.runtime.specialization import SpecializationCache
from ngraph.support.dtypes import I32, U8, Array
from ngraph.support.errors import CheckFailed, NGraphError
from ngraph.support.printing import PrintSpec
from ngraph.support.settings import Debug, debug

MAX_BATCH_LAUNCHES = 4096
CACHED_TRACES = 64
CACHED_BATCHES = 256
CACHED_GRAPHS = 8
"""The most CUDA graphs that one batch keeps, each for other addresses."""

Addresses = tuple[int, ...]
"""The device address of each block of memory that a `Pointer` can name."""
Graph = Callable[[], None]
"""A CUDA graph, which runs its launches when it is called."""


def upload(driver: Driver, values: Array) -> DeviceArray:
    """Copy an array from the host into new memory on the GPU."""
    array = driver.empty(values.shape, values.dtype)
    driver.write(driver.address(array), np.require(values, requirements="C"))
    return array


class Library:
    """A module's kernels, loaded on the GPU, with the status word in which they report a failed check."""

    def __init__(self, module: ModuleOp, driver: Driver) -> None:
        emitted = emit(module)
        debug(Debug.ASSEMBLY, lambda: emitted.source)
        loaded = driver.load(emitted.source, emitted.kernels.values()) if emitted.kernels else {}
        self.driver = driver
        self.functions = functions_by_name(module)
        self._kernels: Mapping[str, Kernel] = {
            name: loaded[symbol] for name, symbol in emitted.kernels.items()
        }
        self._messages = emitted.messages
        self._status = upload(driver, np.zeros((), I32))
        self._status_address = driver.address(self._status)

    def launch_all(self, launches: Sequence[Launch], addresses: Sequence[int]) -> None:
        # If any kernel can fail, every kernel takes the status word as its first argument.
        leading = [self._status_address] if self._messages else []
        for name, blocks, threads, arguments in launches:
            values = [addresses[x.memory] + x.offset if isinstance(x, Pointer) else x for x in arguments]
            self._kernels[name](blocks, threads, [*leading, *values])

    def check(self) -> None:
        """Raise CheckFailed if a kernel has failed, and clear the status word for the next call."""
        if not self._messages:
            return
        status = np.zeros((), I32)
        self.driver.read(self._status_address, status)
        if status:
            self.driver.write(self._status_address, np.zeros((), I32))
            self.driver.finish()
            raise CheckFailed(self._messages[int(status) - 1])


class _Batch:
    """Consecutive launches, which become a CUDA graph the second time that they run at the same addresses."""

    def __init__(self, launches: tuple[Launch, ...]) -> None:
        self._launches = launches
        self._graphs = SpecializationCache[Addresses, Graph | None](CACHED_GRAPHS)
        """The graph for each set of addresses, or None where the batch has run but was not recorded."""

    def run(self, library: Library, addresses: Addresses) -> None:
        graph = self._graphs.get(addresses)
        if graph is None:
            launch_all = partial(library.launch_all, self._launches, addresses)
            # A graph saves the cost of issuing launches one by one, so a single launch is never recorded.
            if addresses not in self._graphs or len(self._launches) == 1:
                self._graphs.add(addresses, None)
                launch_all()
                return
            graph = library.driver.record(launch_all)
            self._graphs.add(addresses, graph)
        graph()


class Entry:
    """An entry function on a GPU, which takes one call at a time. It is the host interpreter's `Handler`.

    Pointers number the blocks of memory in this order:

        tensor parameters..., arena 0, an arena for each data-dependent dimension..., constants...
    """

    def __init__(
        self, library: Library, interface: kernels.Interface, reserve: Callable[[int, int], int]
    ) -> None:
        """`reserve(number, size)` returns the address of a numbered arena of at least `size` bytes."""
        self._library = library
        self._reserve = reserve
        self._function = library.functions[interface.name]
        self._measured_symbols = interface.measured
        memref_count = len(self._function.args) - len(interface.symbols)
        self._parameters = [Pointer(position) for position in range(memref_count)]
        # A last parameter receives any data-dependent dimensions. Those stay on the host, so it has no block.
        self._first_arena = memref_count - 1 if interface.measured else memref_count
        first_constant = self._first_arena + 1 + len(interface.measured)
        self._memories: dict[Operation, Pointer] = {}
        self._constants: list[DeviceArray] = []
        for op in self._function.walk():
            if isinstance(op, loops.ArenaOp):
                self._memories[op] = Pointer(self._first_arena + op.number.value.data)
            elif isinstance(op, loops.DataOp):
                self._memories[op] = Pointer(first_constant + len(self._constants))
                self._constants.append(upload(library.driver, np.frombuffer(op.value.data.data, U8)))
        self._constant_addresses = tuple(map(library.driver.address, self._constants))
        self._batches = SpecializationCache[tuple[Launch, ...], _Batch](CACHED_BATCHES)
        self._traces = SpecializationCache[tuple[int, ...], list[_Batch]](CACHED_TRACES)

    def call(
        self,
        lengths: tuple[int, ...],
        parameters: Sequence[int],
        arena: int,
        before_commit: Callable[[], None] = lambda: None,
    ) -> None:
        """Issue a call's launches, which may not have run yet when this returns.

        `parameters` and `arena` are addresses. `before_commit` is called before any variable is written.
        """
        self._before_commit = before_commit
        unreserved_arenas = [0] * len(self._measured_symbols)
        self._addresses: Addresses = (*parameters, arena, *unreserved_arenas, *self._constant_addresses)
        self.measured = dict.fromkeys(self._measured_symbols, 0)
        """The data-dependent dimensions of this call."""
        trace = self._traces.get(lengths)
        if trace is None:
            self._interpret(lengths)
            return
        before_commit()  # A trace does not record where the first write to a variable comes.
        for batch in trace:
            batch.run(self._library, self._addresses)

    def _interpret(self, lengths: tuple[int, ...]) -> None:
        """Run the function in the host interpreter, and keep its trace if that can be replayed."""
        self._pending: list[Launch] = []
        self._trace: list[_Batch] | None = []
        """The batches of this call so far, or None once the host has had to wait for the GPU."""
        interpreter = HostInterpreter(self._library.functions, self._memories, self)
        interpreter.run_block(self._function.body.block, [*lengths, *self._parameters])
        self._flush()
        if self._trace is not None:
            self._traces.add(lengths, self._trace)

    # The methods of `Handler`.

    def launch(self, launch: Launch) -> None:
        # One argument is kept free for the status word.
        if launch.blocks > MAX_BLOCKS or len(launch.arguments) >= MAX_ARGUMENTS:
            raise NGraphError(
                f"the kernel {launch.kernel} needs more blocks or tensors than a GPU can launch"
            )
        self._pending.append(launch)
        if len(self._pending) == MAX_BATCH_LAUNCHES:
            self._flush()

    def read_integer(self, pointer: Pointer, size: int) -> int:
        self._synchronize()
        value = np.zeros((), f"i{size}")
        self._copy_to_host(pointer, value)
        return int(value)

    def record_dimension(self, index: int, value: int) -> None:
        self.measured[self._measured_symbols[index]] = value

    def reserve_arena(self, arena: int, size: int) -> None:
        # The arena may move. That is safe: its size has just been read, so no launch is pending.
        addresses = list(self._addresses)
        addresses[self._first_arena + arena] = self._reserve(arena, size)
        self._addresses = tuple(addresses)

    def commit(self) -> None:
        self._before_commit()

    def transfer(self, request: Transfer, pointer: Pointer, size: int, rows: int) -> None:
        from ngraph.runtime.mpi.exchange import transfer

        self._trace = None  # A trace holds only launches, so its replay would skip the transfer.
        self._flush()
        transfer(request, self._address_of(pointer), size, rows, self._library.driver)

    def print(self, printout: PrintSpec, pointer: Pointer, *shape: int) -> None:
        self._synchronize()
        printout.show(shape, partial(self._copy_to_host, pointer))

    # Running the pending launches, and reading what they wrote.

    def _flush(self) -> None:
        """Issue the pending launches as one batch."""
        if not self._pending:
            return
        launches = tuple(self._pending)
        self._pending.clear()
        batch = self._batches.get(launches)
        if batch is None:
            batch = _Batch(launches)
            self._batches.add(launches, batch)
        batch.run(self._library, self._addresses)
        if self._trace is not None:
            self._trace.append(batch)

    def _synchronize(self) -> None:
        """Prepare for the host to read what the launches so far have written."""
        self._trace = None
        self._flush()
        self._library.check()  # After a failure kernels are skipped, and have not written their results.

    def _copy_to_host(self, pointer: Pointer, values: Array) -> None:
        self._library.driver.read(self._address_of(pointer), values)

    def _address_of(self, pointer: Pointer) -> int:
        return self._addresses[pointer.memory] + pointer.offset
