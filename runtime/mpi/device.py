"""The `hetr` device: all the ranks of an MPI job, each of which runs its part on a device of its own."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

import xxhash

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import updates
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.text.io import to_text
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import Device, Options, Stats
from ngraph.runtime.memory import bytes_of
from ngraph.runtime.mpi import exchange
from ngraph.runtime.mpi.job import job
from ngraph.runtime.mpi.variables import Form, Variable
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array, DType
from ngraph.support.errors import CheckFailed
from ngraph.transforms import pipeline
from ngraph.transforms.axes.partition import partition, placements

Around = Callable[[Device, str], Device]
"""From a rank's device and its name to what compiles the rank's program, which may be a profiler."""

_computation_numbers = count(1)
"""Ranks compile in step, so a number means the same computation on each."""


class MpiDevice:
    def __init__(self, default: str = "cpu", around: Around = lambda device, name: device) -> None:
        """`default` is this rank's device, where a program gives it none."""
        self.default, self._around = default, around
        job()

    def compile(self, program: Program, options: Options) -> MpiRunner:
        with job().lock:
            return MpiRunner(program, options, self.default, self._around)

    def adopt(self, value: object) -> None:
        return None

    def allocate(self, shape: Sequence[int], dtype: DType) -> Any:
        return Variable(shape, dtype)

    def write(self, memory: Any, values: Array) -> None:
        memory.write(values)

    def read(self, memory: Any) -> Array:
        values: Array = memory.read()
        return values


def _digest(program: Program) -> bytes:
    """Without what may differ between ranks that built one graph: paths, and the numbers in made-up names."""
    seen: dict[str, str] = {}
    text = re.sub(r'ng\.name = "(\\.|[^"\\])*"', "", to_text(program.module))
    text = re.sub(
        r"(axis_|nout_|model_|handle)\d+", lambda found: seen.setdefault(found[0], f"#{len(seen)}"), text
    )
    variables = [variable.identity for variable in list[Any](program.state)]
    return _hash_arrays(program.weights.values(), f"{text} {variables}")


def _hash_arrays(arrays: Iterable[Array], prefix: str = "") -> bytes:
    """Hash each array's type, its shape and every one of its bytes."""
    digest = xxhash.xxh3_128(prefix.encode())
    for array in arrays:
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(bytes_of(array))
    return digest.digest()


def _devices(program: Program, default: str) -> tuple[str, ...]:
    """Each rank's."""
    defaults, chosen = job().world.allgather("cuda" if default == "gpu" else default), dict[int, str]()
    for placement, op in placements(program.function).items():
        ranks, names = placement.ranks or range(job().size), placement.devices
        names = names * len(ranks) if len(names) == 1 else names
        if len(names) not in (0, len(ranks)):
            raise error_at(op, f"it lists {len(names)} devices for {len(ranks)} ranks")
        for rank, name in zip(ranks, names, strict=False):
            if name not in DEVICES or name == "hetr":
                raise error_at(op, f"a rank cannot use the device '{name}'")
            if chosen.setdefault(rank, name := "cuda" if name == "gpu" else name) != name:
                raise error_at(op, f"rank {rank} is given both {chosen[rank]} and {name}; give each a rank")
    return tuple(chosen.get(rank, name) for rank, name in enumerate(defaults))


@cache
def _device(name: str) -> Device:
    if name == "cuda":
        from ngraph.backends.cuda.cupy_driver import choose_gpu

        choose_gpu(job().place_on_machine)
    return DEVICES[name]()


@cache
def _between_gpus() -> exchange.Exchange | None:
    """NCCL, if each rank has a GPU to itself."""
    from ngraph.runtime.mpi import nccl

    gpus = set(job().world.allgather(nccl.own_gpu())) - {None}
    return exchange.Exchange(nccl.NcclLink()) if len(gpus) == job().size > 1 else None


class MpiRunner:
    def __init__(self, program: Program, options: Options, default: str, around: Around) -> None:
        self._job, self._guards = job(), program.shape_guards()
        self._job.agree(
            "compiles a computation",
            _digest(program),
            "have built different graphs. "
            "Give them the same ops, lengths, constants, variables and placements",
        )
        self._number = next(_computation_numbers)
        for position, variable in enumerate[Any](program.state):
            variable.identity = variable.identity or (self._number, position)
        devices, module = _devices(program, default), program.module.clone()
        # Promoting first keeps f32's range in what the ranks exchange. All must do it for the same target.
        has_gpu = any(name.startswith("cuda") for name in devices)
        pipeline.run(pipeline.DEFINE, module, "sm_90" if has_gpu else "host", options.skipped)
        (shardings,) = partition(module, self._job.rank, self._job.size)
        own, device = replace(program, module=module), _device(devices[self._job.rank])
        self._exchange = _between_gpus() if set(devices) == {"cuda"} else None
        self._variables: list[tuple[Any, Form, bool]] = []
        memories, written = [], updates(own.function)
        for position, variable in enumerate[Any](program.state, len(shardings) - len(program.state)):
            type, sharding = axes.type_of(own.function.args[position]), shardings[position]
            names = axes.type_of(program.function.args[position]).names
            form = Form(sharding, None if sharding.axis is None else names.index(sharding.axis), devices)
            memories.append(variable.memory(form, device, [evaluate(length, {}) for length in type.shape]))
            self._variables.append((variable, form, position in written))
        self._runner = around(device, devices[self._job.rank]).compile(replace(own, state=memories), options)
        self._agree("has compiled a computation", b"")
        for variable, form, _ in self._variables:
            variable.bring(form)

    def _agree(self, action: str, detail: bytes) -> None:
        pending = [i for i, (variable, _, _) in enumerate(self._variables) if not variable.is_agreed]
        self._job.agree(
            f"{action} (number {self._number})" + f", having set {len(pending)} variables" * bool(pending),
            repr(pending).encode() + detail,
            "were given different inputs. Pass the same whole arrays on every rank, and call ng.seed before "
            "anything is shuffled",
        )

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        with self._job.lock:
            self._agree("calls a computation", _hash_arrays(inputs) if self._job.size > 1 else b"")
            if message := self._guards.first_message(lengths):  # On every rank, so the job can go on.
                raise CheckFailed(message)
            token = exchange.chosen.set(None)
            try:
                for variable, form, _ in self._variables:
                    variable.bring(form)
                exchange.chosen.set(self._exchange)
                results = self._runner.run(inputs, lengths)
            except BaseException as error:
                if self._job.size == 1:
                    raise
                self._job.abort(error)
            finally:
                exchange.chosen.reset(token)
            for variable, form, is_written in self._variables:
                if is_written:
                    variable.written(form)
        return results

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        """This rank's."""
        return self._runner.stats(lengths)
