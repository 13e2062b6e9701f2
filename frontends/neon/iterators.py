"""Batches from arrays. Each is a function of a seed and its number, so a run can resume anywhere."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ngraph.frontends.graph.axes import BATCH, RECURRENT, Axis, fresh_axis
from ngraph.frontends.graph.checks import flag, whole
from ngraph.frontends.graph.leaves import placeholder
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.randomness import generator
from ngraph.frontends.neon.axes import ax
from ngraph.frontends.neon.tally import Tally
from ngraph.support.dtypes import F32, I64, Array, DType, kind_of
from ngraph.support.platform.memory_limit import allocating

Batch: TypeAlias = dict[str, Any]
ITERATION = "iteration"
EXACT_IN_F32 = 2**24


def _column(key: str, entry: Any) -> tuple[Array, list[str] | None]:
    """The array, and the names of its axes after the first, if it has any."""
    if not isinstance(entry, Mapping):
        entry = {"data": entry}
    try:
        array = np.asarray(entry["data"])
    except (KeyError, ValueError):
        raise user_error(f"'{key}' must be an array, or {{'data': array, 'axes': names}}") from None
    if not array.ndim or kind_of(array.dtype) not in "fiub":
        raise user_error(f"'{key}' must be an array of numbers, but is {array.dtype.name}{list(array.shape)}")
    given = entry.get("axes")
    if given is None:
        return array, None
    listed = given if np.iterable(given) and not isinstance(given, str) else [given]
    names = [name.name if isinstance(name, Axis) else name for name in listed]
    if not all(isinstance(name, str) for name in names):
        raise user_error(f"the axes of '{key}' must be names or axes, not {given!r}")
    own = names[1:] if len(names) == array.ndim else names
    if len(own) != array.ndim - 1 or {BATCH, "batch"} & set(own):
        raise user_error(
            f"the axes {tuple(names)} do not fit '{key}', whose shape is {array.shape}; "
            "put the examples along the first axis, and name each axis"
        )
    return array, own


def _placeholder_type(array: Array) -> DType:
    """Float32, so that arithmetic on pixels neither wraps nor widens, unless that would round integers."""
    if array.dtype.kind in "iu" and max(-int(array.min(initial=0)), int(array.max(initial=0))) > EXACT_IN_F32:
        return array.dtype
    return F32


class BatchIterator:
    """Each `for` loop over it is a run, of `total_iterations` batches or else of one pass."""

    nbatches: int
    """In one pass."""
    _batch_bytes: int

    def __init__(self, data_arrays: Mapping[str, Any], batch_size: int, total_iterations: int | None) -> None:
        if not isinstance(data_arrays, Mapping) or not data_arrays:
            raise user_error("data_arrays must be a dict such as {'image': {'data': array, 'axes': names}}")
        self._columns = {key: _column(key, entry) for key, entry in data_arrays.items()}
        lengths = {key: len(array) for key, (array, _) in self._columns.items()}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            raise user_error(
                f"the arrays must be equally long, and not empty, but their lengths are {lengths}"
            )
        self.ndata = max(lengths.values())
        self.batch_size = whole(batch_size, "batch_size")
        self.total_iterations = (
            None if total_iterations is None else whole(total_iterations, "total_iterations", least=0)
        )
        self.position = 0
        """How many of this run's batches have been given."""
        self._seed = self._run = 0
        self._is_resumed = self._is_numbered = False
        self._tally = Tally()

    def make_placeholders(self, include_iteration: bool = False) -> dict[str, Op]:
        """One for each key. It sets the lengths of `ax.N` and, for sequences, `ax.REC`."""
        leading = self._leading_axes()
        inputs = {}
        for key, (array, names) in self._columns.items():
            if names is None:
                own = [fresh_axis(array.shape[i], name=f"{key}_{i}") for i in range(1, array.ndim)]
            else:
                own = list(map(Axis, array.shape[1:], names))
            inputs[key] = placeholder([*leading, *own], _placeholder_type(array)).named(key)
            if names and RECURRENT in names:
                ax.REC.length = own[names.index(RECURRENT)].length
        if flag(include_iteration, "include_iteration"):
            self._is_numbered = True
            inputs[ITERATION] = placeholder((), I64).named(ITERATION)
        return inputs

    def reset(self) -> None:
        """Go back to the first batch. After a whole run, the next is shuffled anew."""
        self._run += self.position >= len(self)
        self.position, self._is_resumed = 0, False

    def __len__(self) -> int:
        return self.nbatches if self.total_iterations is None else self.total_iterations

    def __iter__(self) -> Iterator[Batch]:
        if not self._is_resumed:
            self.reset()
        self._is_resumed = False
        return map(self._give, range(self.position, len(self)))

    def __next__(self) -> Batch:
        if self.position >= len(self):
            raise StopIteration
        return self._give(self.position)

    def _give(self, iteration: int) -> Batch:
        with allocating(self._batch_bytes, "for a batch", user_error):
            batch = self._batch(iteration)
        self.position = iteration + 1
        return batch | ({ITERATION: iteration} if self._is_numbered else {})

    def _bytes_of(self, rows: int) -> int:
        return rows * sum(array[:1].nbytes for array, _ in self._columns.values())

    def _leading_axes(self) -> list[Axis]:
        ax.N.length = self.batch_size
        return [ax.N]

    def _batch(self, iteration: int) -> Batch:
        raise NotImplementedError

    # What a checkpoint holds.

    def _layout(self) -> dict[str, Any]:
        """What a position means nothing without."""
        return {"ndata": self.ndata, "batch_size": self.batch_size}

    def _place(self) -> dict[str, int]:
        return {"seed": self._seed, "run": self._run, "position": self.position}

    def _resume(self, seed: int, run: int, position: int) -> None:
        self._seed, self._run, self.position = seed, run, position
        # After a single pass comes the next, but a run of `total_iterations` that has ended stays so.
        self._is_resumed = self.total_iterations is not None or position < len(self)

    def _stay(self) -> None:
        """The next loop gives what is left of this run, be it nothing."""
        self._is_resumed = True

    def _skip(self) -> None:
        """The next loop gives nothing, but counts as a whole run."""
        self.reset()
        self.position, self._is_resumed = len(self), True


class ArrayIterator(BatchIterator):
    """Batches of examples from `{key: {"data": array, "axes": names}}`, whose first axis is the batch.

    One pass ends with a smaller batch. With `total_iterations`, batches are full and run into the next pass.
    """

    def __init__(
        self,
        data_arrays: Mapping[str, Any],
        batch_size: int,
        total_iterations: int | None = None,
        shuffle: bool = False,
    ) -> None:
        super().__init__(data_arrays, batch_size, total_iterations)
        self.nbatches, self.shuffle = -(-self.ndata // self.batch_size), flag(shuffle, "shuffle")
        self._seed = int(generator().integers(2**63)) if shuffle else 0
        rows = min(self.batch_size, self.ndata) if total_iterations is None else self.batch_size
        self._batch_bytes = self._bytes_of(rows)
        self._latest_order: dict[tuple[int, int, int], Array] = {}

    def _batch(self, iteration: int) -> Batch:
        start = iteration * self.batch_size
        stop = start + self.batch_size
        if self.total_iterations is None:
            stop = min(stop, self.ndata)
        passes = range(start // self.ndata, (stop - 1) // self.ndata + 1)
        chosen = np.concatenate(
            [self._order(n)[max(start - n * self.ndata, 0) : stop - n * self.ndata] for n in passes]
        )
        return {key: array[chosen] for key, (array, _) in self._columns.items()}

    def _order(self, pass_number: int) -> Array:
        key = (self._seed, self._run, pass_number)
        if key not in self._latest_order:
            order = np.random.default_rng(key).permutation if self.shuffle else np.arange
            self._latest_order = {key: order(self.ndata)}
        return self._latest_order[key]

    def _layout(self) -> dict[str, Any]:
        return super()._layout() | {"shuffle": self.shuffle}


class SequentialArrayIterator(BatchIterator):
    """(N, REC) batches from long sequences. Each row goes on in the next batch, so state can be carried.

    What is left over after the last whole batch is not used.
    """

    def __init__(
        self,
        data_arrays: Mapping[str, Any],
        time_steps: int,
        batch_size: int,
        total_iterations: int | None = None,
    ) -> None:
        super().__init__(data_arrays, batch_size, total_iterations)
        self.time_steps = whole(time_steps, "time_steps")
        self.nbatches = self.ndata // (self.batch_size * self.time_steps)
        self._batch_bytes = self._bytes_of(self.batch_size * self.time_steps)
        if not self.nbatches:
            raise user_error(
                f"a sequence of {self.ndata} is too short for {batch_size} rows of {time_steps} steps; "
                "lower batch_size or time_steps"
            )

    def _leading_axes(self) -> list[Axis]:
        ax.REC.length = self.time_steps
        return [*super()._leading_axes(), ax.REC]

    def _batch(self, iteration: int) -> Batch:
        pieces = np.arange(self.batch_size) * self.nbatches + iteration % self.nbatches
        chosen = pieces[:, None] * self.time_steps + np.arange(self.time_steps)
        return {key: array[chosen] for key, (array, _) in self._columns.items()}

    def _layout(self) -> dict[str, Any]:
        return super()._layout() | {"time_steps": self.time_steps}
