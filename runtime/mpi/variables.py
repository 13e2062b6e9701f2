"""A variable that is distributed over the ranks, in whichever sharding suits each computation."""

import math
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


class Distribution(NamedTuple):
    """A way to store a variable over the ranks: its sharding and their devices. All ranks have the same."""

    sharding: Sharding
    dimension: int | None
    """The position of the sharded axis in the variable's shape, or None if the variable is replicated."""
    device_names: tuple[str, ...]


class DistributedVariable:
    """A variable with one local buffer for each distribution in which some computation uses it.

    The buffers work like a cache. An update to one makes the others stale, and a stale one is resharded only
    when it is next used. So a run of training steps moves nothing.
    """

    def __init__(self, shape: Sequence[int], dtype: DType) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype
        self.identity: tuple[int, int] | None = None
        """A name that all ranks agree on: the number of the first computation to use it, and its position."""
        self.is_synchronized = False
        """Whether the ranks are known to hold the same value. Until they are, rank 0's is the true one."""
        self._buffers: dict[Distribution, tuple[Device, Array]] = {}
        self._up_to_date: list[Distribution] = []
        self._host_value: Array | None = None
        """The whole value that was last written, until some distribution has been brought up to date."""
        self._is_initial_value = True
        """Whether the last write was the first, and so gave the initial value, which may differ by rank."""

    def local_buffer(self, distribution: Distribution, device: Device, local_shape: Sequence[int]) -> Array:
        """Return the device memory for this rank's shard in a distribution. It is allocated on first use."""
        if distribution not in self._buffers:
            self._buffers[distribution] = device, device.allocate(local_shape, self.dtype)
        _, buffer = self._buffers[distribution]
        return buffer

    def write(self, values: Array) -> None:
        """Set the whole value. It stays on the host, and nothing is communicated until it is needed."""
        self._is_initial_value = self._host_value is None and not self._up_to_date
        self._host_value = np.array(np.broadcast_to(values, self.shape), self.dtype, order="C")
        self._up_to_date = []
        self.is_synchronized = False

    def read(self) -> Array:
        """Return the whole value. Unless every rank already holds it, all must call this together."""
        # An initial value may have been drawn without a seed, so rank 0's has to be broadcast first.
        may_differ = self._is_initial_value and not self.is_synchronized
        if self._host_value is not None and not may_differ:
            return self._host_value.copy()

        fully_replicated = Sharding.replicated(range(job().size))
        for distribution in self._up_to_date:
            if distribution.sharding == fully_replicated:
                return self._read_local(distribution)

        with job().lock:
            job().agree(
                "reads a variable that is spread over the ranks",
                f"{self.identity} {self.shape} {self.dtype}".encode(),
                "read different ones",
            )
            return self._replicate().copy()

    def reshard(self, distribution: Distribution) -> None:
        """Bring a distribution's buffer up to date. Every rank must call this, in the same order."""
        if distribution in self._up_to_date:
            return
        whole = self._replicate()
        device, buffer = self._buffers[distribution]
        # A rank outside the sharding helps to replicate the value, but holds no part of it.
        if job().rank in distribution.sharding.ranks:
            if distribution.dimension is None:
                device.write(buffer, whole)
            else:
                device.write(buffer, self._take_shard(whole, distribution).reshape(buffer.shape))
        self._up_to_date.append(distribution)
        self._host_value = None

    def mark_updated(self, distribution: Distribution) -> None:
        """Record that a computation has written one distribution's buffer, which makes the others stale."""
        self._up_to_date = [distribution]

    def _read_local(self, distribution: Distribution) -> Array:
        device, buffer = self._buffers[distribution]
        return device.read(buffer)

    def _replicate(self) -> Array:
        """Return the whole value on the host. This is a collective: every rank must call it."""
        rank = job().rank
        all_ranks = tuple(range(job().size))
        if self._host_value is not None:
            whole = self._host_value
            holders = all_ranks if self.is_synchronized else (0,)
        else:
            # The cheapest source needs no all-gather, and leaves the fewest ranks to broadcast to.
            replicated = [each for each in self._up_to_date if each.dimension is None]
            source = max(replicated or self._up_to_date, key=lambda each: len(each.sharding.ranks))
            holders = source.sharding.ranks
            whole = self._all_gather(source) if rank in holders else np.empty(self.shape, self.dtype)

        if len(holders) < len(all_ranks):
            root = holders[0]
            receivers = [other for other in all_ranks if other != root]
            route = Route("broadcast", (root, *receivers))
            if rank == root:
                communicate(route, posted=[whole], collected=[])
            else:
                communicate(route, posted=[], collected=[whole])
        self.is_synchronized = True
        return whole

    def _as_three_axes(self, values: Array, distribution: Distribution, length: int) -> Array:
        """Reshape the whole value or a shard to [outer, length, inner]. The middle axis is sharded."""
        assert distribution.dimension is not None
        # An axis that was flattened from several has the length `outer * sharded * inner`, of which only the
        # middle factor is divided among the ranks.
        factors = distribution.sharding.factors
        outer = math.prod(self.shape[: distribution.dimension]) * evaluate(factors.outer, {})
        inner = evaluate(factors.inner, {}) * math.prod(self.shape[distribution.dimension + 1 :])
        return values.reshape(outer, length, inner)

    def _take_shard(self, whole: Array, distribution: Distribution) -> Array:
        """Return this rank's shard of the whole value, with three axes."""
        group = Group(distribution.sharding.ranks, job().rank)
        length = evaluate(distribution.sharding.factors.sharded, {})
        start = evaluate(group.shard_start(length), {})
        stop = start + evaluate(group.shard_length(length), {})
        return self._as_three_axes(whole, distribution, length)[:, start:stop]

    def _all_gather(self, distribution: Distribution) -> Array:
        """Return the whole value from an up-to-date distribution. All of its ranks must call this."""
        local = self._read_local(distribution)
        if distribution.dimension is None:
            return local
        ranks = distribution.sharding.ranks
        length = evaluate(distribution.sharding.factors.sharded, {})
        shard_length = evaluate(Group(ranks, job().rank).shard_length(length), {})
        shard = self._as_three_axes(local, distribution, shard_length)

        # A gather joins the shards along their first axis, so the sharded one goes first for the trip.
        outer, _, inner = shard.shape
        posted = np.ascontiguousarray(shard.swapaxes(0, 1))
        gathered = np.empty((length, outer, inner), self.dtype)
        communicate(Route("gather", ranks), [posted], [gathered])
        return np.ascontiguousarray(gathered.swapaxes(0, 1)).reshape(self.shape)
