"""A variable over all the ranks. Each computation keeps it in the sharding that suits it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ngraph.dialects.ranks import Route
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.tensor_axes import Group
from ngraph.runtime.devices import Device
from ngraph.runtime.mpi.exchange import communicate
from ngraph.runtime.mpi.job import job
from ngraph.support.dtypes import Array, DType
from ngraph.transforms.axes.partition.sharding import Sharding


class Form(NamedTuple):
    """The same on every rank."""

    sharding: Sharding
    axis: int | None
    """The position of the one that is shared out."""
    devices: tuple[str, ...]


class Variable:
    """A form is brought up to date only when it is next used, so a run of training steps moves nothing."""

    def __init__(self, shape: Sequence[int], dtype: DType) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self.identity: tuple[int, int] | None = None
        """The first computation that used it, and its position there. It is the same on every rank."""
        self._memories: dict[Form, tuple[Device, Array]] = {}
        self._current: list[Form] = []
        self._whole: Array | None = None
        """On the host, while no form is current."""
        self.is_agreed = False
        """Whether the ranks are known to have the same value. If not, rank 0's counts."""
        self._is_first_value = True

    def memory(self, form: Form, device: Device, shape: Sequence[int]) -> Array:
        if form not in self._memories:
            self._memories[form] = device, device.allocate(shape, self.dtype)
        return self._memories[form][1]

    def write(self, values: Array) -> None:
        self._is_first_value = self._whole is None and not self._current
        self._whole = np.array(np.broadcast_to(values, self.shape), self.dtype, order="C")
        self._current, self.is_agreed = [], False

    def read(self) -> Array:
        """Every rank must ask, unless each has the whole. First values may have been drawn unseeded."""
        everyone = Sharding(tuple(range(job().size)))
        if self._whole is not None and (self.is_agreed or not self._is_first_value):
            return self._whole.copy()
        if whole := next((form for form in self._current if form.sharding == everyone), None):
            return self._own(whole)
        with job().lock:
            job().agree(
                "reads a variable that is sharding over the ranks",
                f"{self.identity} {self.shape} {self.dtype}".encode(),
                "read different ones",
            )
            return self._assembled().copy()

    def bring(self, form: Form) -> None:
        """Every rank must, in the same order."""
        if form not in self._current:
            whole, (device, memory) = self._assembled(), self._memories[form]
            if job().rank in form.sharding.ranks:
                device.write(
                    memory, whole if form.axis is None else self._share(whole, form).reshape(memory.shape)
                )
            self._current.append(form)
            self._whole = None

    def written(self, form: Form) -> None:
        self._current = [form]

    def _own(self, form: Form) -> Array:
        device, memory = self._memories[form]
        return device.read(memory)

    def _unflattened(self, values: Array, form: Form, length: int) -> Array:
        assert form.axis is not None
        outer, _, inner = (evaluate(factor, {}) for factor in form.sharding.factors)
        before, after = (
            np.prod(self.shape[: form.axis], dtype=int),
            np.prod(self.shape[form.axis + 1 :], dtype=int),
        )
        return values.reshape(before * outer, length, inner * after)

    def _share(self, whole: Array, form: Form) -> Array:
        group, length = Group(form.sharding.ranks, job().rank), evaluate(form.sharding.factors[1], {})
        start, count = evaluate(group.start(length), {}), evaluate(group.share(length), {})
        return self._unflattened(whole, form, length)[:, start : start + count]

    def _assembled(self) -> Array:
        rank, everyone = job().rank, tuple(range(job().size))
        if self._whole is not None:
            whole, holders = self._whole, everyone if self.is_agreed else everyone[:1]
        else:
            form = max(self._current, key=lambda form: (form.axis is None, len(form.sharding.ranks)))
            holders = form.sharding.ranks
            whole = self._joined(form) if rank in holders else np.empty(self.shape, self.dtype)
        if len(holders) < len(everyone):
            route = Route("broadcast", (holders[0], *(other for other in everyone if other != holders[0])))
            communicate(route, *(([whole], []) if rank == holders[0] else ([], [whole])))
        self.is_agreed = True
        return whole

    def _joined(self, form: Form) -> Array:
        if form.axis is None:
            return self._own(form)
        length = evaluate(form.sharding.factors[1], {})
        own = self._unflattened(
            self._own(form), form, evaluate(Group(form.sharding.ranks, job().rank).share(length), {})
        )
        whole = np.empty((length, *own.shape[::2]), self.dtype)
        communicate(Route("gather", form.sharding.ranks), [np.ascontiguousarray(own.swapaxes(0, 1))], [whole])
        return np.ascontiguousarray(whole.swapaxes(0, 1)).reshape(self.shape)
