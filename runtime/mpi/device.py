"""The `hetr` device: all the ranks of an MPI job, each of which runs its part on a local device of its own.

Every rank runs the same script. To compile, each partitions the same global program, and hands its own part
to its local device. Before each compilation and each call the ranks check that they are in step, so that a
script that diverges gets an error instead of a deadlock.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any, NamedTuple, cast

import xxhash
from xdsl.ir import Operation

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import updated_arguments
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.text.io import to_text
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import Device, Options, Stats
from ngraph.runtime.memory import bytes_of
from ngraph.runtime.mpi import exchange
from ngraph.runtime.mpi.job import job
from ngraph.runtime.mpi.variables import DistributedVariable, Distribution
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array, DType
from ngraph.support.errors import CheckFailed
from ngraph.transforms import pipeline
from ngraph.transforms.axes.partition import partition, placements
from ngraph.transforms.axes.partition.sharding import Sharding

DeviceWrapper = Callable[[Device, str], Device]
"""A function from a rank's local device and its name to the device to compile with, such as a profiler."""

_NAME_ATTRIBUTE = re.compile(r'ng\.name = "(\\.|[^"\\])*"')
_GENERATED_NAME = re.compile(r"(axis_|model_|handle)\d+")
"""The names that front ends make up from a counter, whose value may differ between ranks."""

_computation_numbers = count(1)
"""The source of computations' numbers. Ranks compile in step, so a number means the same one on each."""


class MpiDevice:
    """A `Device` that partitions each program over the job's ranks. Its memory is `DistributedVariable`s.

    `default` names this rank's local device, for programs whose placements give it none.
    """

    def __init__(self, default: str = "cpu", wrap: DeviceWrapper = lambda device, name: device) -> None:
        self.default = default
        self._wrap = wrap
        job()  # This starts MPI, and waits for every rank.

    def compile(self, program: Program, options: Options) -> MpiRunner:
        with job().lock:
            return MpiRunner(program, options, self.default, self._wrap)

    def adopt(self, value: object) -> None:
        """Return None, since this device takes its inputs only from the host's memory."""
        return

    def allocate(self, shape: Sequence[int], dtype: DType) -> Any:
        return DistributedVariable(shape, dtype)

    def write(self, memory: Any, values: Array) -> None:
        memory.write(values)

    def read(self, memory: Any) -> Array:
        values: Array = memory.read()
        return values


def _variables_of(program: Program) -> Sequence[DistributedVariable]:
    """Return a program's state, which `MpiDevice.allocate` made."""
    return cast(Sequence[DistributedVariable], program.state)


def _program_digest(program: Program) -> bytes:
    """Hash a program, its weights and the identities of its variables, for the ranks to compare.

    Ranks that built the same graph may still differ in ops' names, which can hold paths, and in the numbers
    in generated names. So the first are left out, and the second are numbered in order of appearance.
    """
    canonical_names: dict[str, str] = {}

    def canonical_name(match: re.Match[str]) -> str:
        return canonical_names.setdefault(match[0], f"#{len(canonical_names)}")

    text = _NAME_ATTRIBUTE.sub("", to_text(program.module))
    text = _GENERATED_NAME.sub(canonical_name, text)
    identities = [variable.identity for variable in _variables_of(program)]
    return _hash_arrays(program.weights.values(), f"{text} {identities}")


def _hash_arrays(arrays: Iterable[Array], prefix: str = "") -> bytes:
    """Hash each array's type, its shape and every one of its bytes."""
    digest = xxhash.xxh3_128(prefix.encode())
    for array in arrays:
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(bytes_of(array))
    return digest.digest()


def _canonical_device_name(name: str) -> str:
    return "cuda" if name == "gpu" else name


def _placed_devices(placement: axes.Placement, op: Operation) -> list[tuple[int, str]]:
    """Return the pairs of a rank and a device name that a placement gives. Errors are reported at `op`."""
    # A placement that lists no ranks means them all. It may list no device, one for all, or one for each
    # rank.
    ranks = placement.ranks or range(job().size)
    names = placement.devices
    if not names:
        return []
    if len(names) == 1:
        return [(rank, names[0]) for rank in ranks]
    if len(names) != len(ranks):
        raise error_at(op, f"it lists {len(names)} devices for {len(ranks)} ranks")
    return list(zip(ranks, names, strict=True))


def _device_names(program: Program, default: str) -> tuple[str, ...]:
    """Return the name of every rank's local device: the one that a placement gives it, or its default."""
    defaults = job().world.allgather(_canonical_device_name(default))
    placed: dict[int, str] = {}
    for placement, op in placements(program.function).items():
        for rank, given_name in _placed_devices(placement, op):
            if given_name not in DEVICES or given_name == "hetr":
                raise error_at(op, f"a rank cannot use the device '{given_name}'")
            name = _canonical_device_name(given_name)
            earlier = placed.setdefault(rank, name)
            if earlier != name:
                raise error_at(op, f"rank {rank} is given both {earlier} and {name}; give each a rank")
    return tuple(placed.get(rank, name) for rank, name in enumerate(defaults))


@cache
def _local_device(name: str) -> Device:
    """Open this rank's device of the given name. The ranks on one machine take its GPUs in turn."""
    if name == "cuda":
        from ngraph.backends.cuda.cupy_driver import choose_gpu

        choose_gpu(job().local_rank)
    return DEVICES[name]()


@cache
def _nccl_exchange() -> exchange.Exchange | None:
    """Return an exchange over NCCL if there are several ranks and each has a GPU to itself, or else None."""
    from ngraph.runtime.mpi import nccl

    gpus = set(job().world.allgather(nccl.gpu_identity())) - {None}
    if job().size == 1 or len(gpus) != job().size:
        return None
    return exchange.Exchange(nccl.NcclLink())


class _VariableUse(NamedTuple):
    """How one computation uses a variable."""

    variable: DistributedVariable
    distribution: Distribution
    is_updated: bool


class MpiRunner:
    """This rank's part of a compiled computation. All ranks must create and call runners in one order."""

    def __init__(self, program: Program, options: Options, default: str, wrap: DeviceWrapper) -> None:
        self._job = job()
        self._guards = program.shape_guards()
        self._job.agree(
            "compiles a computation",
            _program_digest(program),
            "have built different graphs. "
            "Give them the same ops, lengths, constants, variables and placements",
        )
        self._number = next(_computation_numbers)
        for position, variable in enumerate(_variables_of(program)):
            if variable.identity is None:
                variable.identity = (self._number, position)

        device_names = _device_names(program, default)
        local_program, shardings = self._partition(program, options, device_names)
        device_name = device_names[self._job.rank]
        device = _local_device(device_name)
        self._exchange = _nccl_exchange() if set(device_names) == {"cuda"} else None
        """The exchange for the program's collectives, or None for the default, through the host's memory."""

        # The variables are the function's last arguments.
        self._uses: list[_VariableUse] = []
        buffers = []
        targets = updated_arguments(local_program.function)
        first_variable = len(shardings) - len(program.state)
        for position, variable in enumerate(_variables_of(program), first_variable):
            global_type = axes.type_of(program.function.args[position])
            local_type = axes.type_of(local_program.function.args[position])
            sharding = shardings[position]
            dimension = None if sharding.axis is None else global_type.names.index(sharding.axis)
            distribution = Distribution(sharding, dimension, device_names)
            local_shape = [evaluate(length, {}) for length in local_type.shape]
            buffers.append(variable.local_buffer(distribution, device, local_shape))
            self._uses.append(_VariableUse(variable, distribution, position in targets))

        self._runner = wrap(device, device_name).compile(replace(local_program, state=buffers), options)
        self._check_in_step("has compiled a computation", b"")
        self._reshard_variables()

    def _partition(
        self, program: Program, options: Options, device_names: Sequence[str]
    ) -> tuple[Program, list[Sharding]]:
        """Return this rank's part of a program, and the shardings of its arguments."""
        module = program.module.clone()
        # Promoting 16-bit floats first keeps f32's range in the values that the ranks exchange. They must all
        # promote for the same target, or they would partition different programs.
        # The promotion asks only whether its target has tensor cores, so "sm_90" stands for any GPU.
        has_gpu = any(name.startswith("cuda") for name in device_names)
        pipeline.run(pipeline.DEFINE, module, "sm_90" if has_gpu else "host", options.skipped)
        (shardings,) = partition(module, self._job.rank, self._job.size)
        return replace(program, module=module), shardings

    def _check_in_step(self, action: str, input_digest: bytes) -> None:
        """Raise on every rank unless all are taking the same action, on the same inputs.

        They must also have written the same variables, since each such variable is about to be broadcast.
        """
        # A variable is unsynchronized from when the script sets it until the ranks have shared its value.
        written = [position for position, use in enumerate(self._uses) if not use.variable.is_synchronized]
        description = f"{action} (number {self._number})"
        if written:
            description += f", having set {len(written)} variables"
        self._job.agree(
            description,
            repr(written).encode() + input_digest,
            "were given different inputs. Pass the same whole arrays on every rank, and call ng.seed before "
            "anything is shuffled",
        )

    def _reshard_variables(self) -> None:
        """Bring each variable up to date in the distribution in which this computation needs it."""
        for use in self._uses:
            use.variable.reshard(use.distribution)

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        """Call the computation. A failure in it ends the job, since other ranks may be in a collective."""
        with self._job.lock:
            # A lone rank has nobody to compare with, and is spared the hashing.
            input_digest = _hash_arrays(inputs) if self._job.size > 1 else b""
            self._check_in_step("calls a computation", input_digest)
            # The global program's shape guards fail on every rank alike, so the job can survive them.
            message = self._guards.failed_entry_check(lengths)
            if message:
                raise CheckFailed(message)

            # Variables are resharded through the host's memory, even if the program uses NCCL.
            token = exchange.current_exchange.set(None)
            try:
                self._reshard_variables()
                exchange.current_exchange.set(self._exchange)
                results = self._runner.run(inputs, lengths)
            except BaseException as error:
                if self._job.size == 1:  # No other rank can be left waiting.
                    raise
                self._job.abort(error)
            finally:
                exchange.current_exchange.reset(token)

            for use in self._uses:
                if use.is_updated:
                    use.variable.mark_updated(use.distribution)
        return results

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        """Return the statistics of this rank's part."""
        return self._runner.stats(lengths)
