"""Iterators over batches. A batch depends only on a seed and its number, so a run can resume anywhere."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ngraph.frontends.graph.axes import BATCH, RECURRENT, Axis, fresh_axis
from ngraph.frontends.graph.checks import checked_flag, checked_int
from ngraph.frontends.graph.leaves import placeholder
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.randomness import host_generator
from ngraph.frontends.neon.axes import ax
from ngraph.frontends.neon.counters import LoopCounters
from ngraph.support.dtypes import F32, I64, Array, DType, kind_of
from ngraph.support.platform.memory_limit import allocating

Batch: TypeAlias = dict[str, Any]
ITERATION = "iteration"
EXACT_IN_F32 = 2**24
"""The bound up to which float32 holds every integer."""


def _checked_entry(key: str, entry: Any) -> tuple[Array, list[str] | None]:
    """Return an entry's array, and the names of its axes after the first, or None if it gives no names."""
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
    # The name of the first axis, which holds the examples, may be left out. No other may be the batch.
    own = names[1:] if len(names) == array.ndim else names
    if len(own) != array.ndim - 1 or {BATCH, "batch"} & set(own):
        raise user_error(
            f"the axes {tuple(names)} do not fit '{key}', whose shape is {array.shape}; "
            "put the examples along the first axis, and name each axis"
        )
    return array, own


def _placeholder_type(array: Array) -> DType:
    """Return float32, so that arithmetic on pixels does not wrap, unless that would round the integers."""
    if array.dtype.kind not in "iu":
        return F32
    magnitude = max(-int(array.min(initial=0)), int(array.max(initial=0)))
    return array.dtype if magnitude > EXACT_IN_F32 else F32


class BatchIterator:
    """The base of the iterators. Each `for` loop is a run: `total_iterations` batches, or else one pass."""

    nbatches: int
    """The number of batches in one pass over the data."""
    _batch_bytes: int
    """The size of a full batch, which is checked against the memory before each is made."""

    def __init__(self, data_arrays: Mapping[str, Any], batch_size: int, total_iterations: int | None) -> None:
        if not isinstance(data_arrays, Mapping) or not data_arrays:
            raise user_error("data_arrays must be a dict such as {'image': {'data': array, 'axes': names}}")
        self._entries = {key: _checked_entry(key, entry) for key, entry in data_arrays.items()}
        lengths = {key: len(array) for key, (array, _) in self._entries.items()}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            raise user_error(
                f"the arrays must be equally long, and not empty, but their lengths are {lengths}"
            )
        self.ndata = max(lengths.values())
        """The length of the arrays' first axis."""
        self.batch_size = checked_int(batch_size, "batch_size")
        self.total_iterations = (
            None if total_iterations is None else checked_int(total_iterations, "total_iterations", least=0)
        )
        self.position = 0
        """The number of batches that the present run has given."""
        self._seed = 0
        self._run = 0
        """The number of runs that have been completed. With the seed, it decides the shuffled order."""
        self._is_resumed = False
        """Whether the next `for` loop goes on from `position`, rather than start a new run."""
        self._includes_iteration = False
        self._counters = LoopCounters()
        """The counters that `loop_train` uses if its computation is not a bound one, and so has none."""

    def make_placeholders(self, include_iteration: bool = False) -> dict[str, Op]:
        """Return a dict with a placeholder for each key, and set the lengths of `ax.N` and any `ax.REC`.

        include_iteration: whether to add `iteration`, an int64 scalar that counts the batches from 0.
        """
        leading = self._leading_axes()
        inputs = {}
        for key, (array, names) in self._entries.items():
            if names is None:
                own = [fresh_axis(array.shape[i], name=f"{key}_{i}") for i in range(1, array.ndim)]
            else:
                own = [Axis(length, name) for length, name in zip(array.shape[1:], names, strict=True)]
            inputs[key] = placeholder([*leading, *own], _placeholder_type(array)).named(key)
            inputs[key]._gets_short_batches = self._has_short_batch
            if names and RECURRENT in names:
                ax.REC.length = own[names.index(RECURRENT)].length
        if checked_flag(include_iteration, "include_iteration"):
            if ITERATION in inputs:
                raise user_error(f"the data has its own '{ITERATION}', which include_iteration would replace")
            self._includes_iteration = True
            inputs[ITERATION] = placeholder((), I64).named(ITERATION)
        return inputs

    @property
    def _has_short_batch(self) -> bool:
        return False

    def reset(self) -> None:
        """Go back to the first batch. After a whole run, the next is shuffled anew."""
        if self.position >= len(self):
            self._run += 1
        self.position = 0
        self._is_resumed = False

    def __len__(self) -> int:
        return self.nbatches if self.total_iterations is None else self.total_iterations

    def __iter__(self) -> Iterator[Batch]:
        if not self._is_resumed:
            self.reset()
        self._is_resumed = False
        return map(self._take, range(self.position, len(self)))

    def __next__(self) -> Batch:
        if self.position >= len(self):
            raise StopIteration
        return self._take(self.position)

    def _take(self, iteration: int) -> Batch:
        """Return the batch of that number, and advance `position` past it."""
        with allocating(self._batch_bytes, "for a batch", user_error):
            batch = self._make_batch(iteration)
        self.position = iteration + 1
        if self._includes_iteration:
            batch[ITERATION] = iteration
        return batch

    @property
    def _is_at_end(self) -> bool:
        """Whether the present run has given its last batch."""
        return self.position >= len(self)

    def _bytes_of(self, rows: int) -> int:
        return rows * sum(array[:1].nbytes for array, _ in self._entries.values())

    def _leading_axes(self) -> list[Axis]:
        """Return the axes that replace the arrays' first one in a batch, after setting their lengths."""
        # `ax` holds the process-wide axes, which the user's model is built with too.
        ax.N.length = self.batch_size
        return [ax.N]

    def _make_batch(self, iteration: int) -> Batch:
        raise NotImplementedError

    # Support for checkpoints.

    def _layout(self) -> dict[str, Any]:
        """Return the settings that must be the same for a saved position to mean the same batch."""
        return {"ndata": self.ndata, "batch_size": self.batch_size}

    def _place(self) -> dict[str, int]:
        """Return what `_restore_place` needs to go on from the present batch."""
        return {"seed": self._seed, "run": self._run, "position": self.position}

    def _restore_place(self, seed: int, run: int, position: int) -> None:
        self._seed = seed
        self._run = run
        self.position = position
        # An unfinished run goes on. If a single pass had finished, the next loop starts a new one. If a run
        # of `total_iterations` had finished, training is over, so the next loop gives nothing.
        self._is_resumed = self.total_iterations is not None or position < len(self)

    def _continue_run(self) -> None:
        """Make the next loop give what is left of this run, even if that is nothing."""
        self._is_resumed = True

    def _skip_run(self) -> None:
        """Make the next loop give nothing, but count as a whole run."""
        self.reset()
        self.position = len(self)
        self._is_resumed = True


class ArrayIterator(BatchIterator):
    """An iterator over batches of examples. Each batch is a dict of arrays.

    data_arrays: `{key: array}` or `{key: {"data": array, "axes": names}}`, with the examples along each
        array's first axis.
    total_iterations: the number of batches in a loop, which are all full and run on into the next pass. By
        default a loop is one pass, whose last batch may be smaller.
    shuffle: whether each pass is in a new random order, which follows `ng.seed`.
    """

    def __init__(
        self,
        data_arrays: Mapping[str, Any],
        batch_size: int,
        total_iterations: int | None = None,
        shuffle: bool = False,
    ) -> None:
        super().__init__(data_arrays, batch_size, total_iterations)
        self.nbatches = (self.ndata + self.batch_size - 1) // self.batch_size
        """The number of batches in one pass over the data, counting a last one that is smaller."""
        self.shuffle = checked_flag(shuffle, "shuffle")
        self._seed = int(host_generator().integers(2**63)) if shuffle else 0
        rows = min(self.batch_size, self.ndata) if total_iterations is None else self.batch_size
        self._batch_bytes = self._bytes_of(rows)
        self._latest_order: dict[tuple[int, int, int], Array] = {}

    @property
    def _has_short_batch(self) -> bool:
        return self.total_iterations is None and self.ndata % self.batch_size != 0

    def _make_batch(self, iteration: int) -> Batch:
        start = iteration * self.batch_size
        stop = start + self.batch_size
        if self.total_iterations is None:
            stop = min(stop, self.ndata)
        pieces = []
        for pass_number in range(start // self.ndata, (stop - 1) // self.ndata + 1):
            offset = pass_number * self.ndata
            pieces.append(self._order(pass_number)[max(start - offset, 0) : stop - offset])
        chosen = np.concatenate(pieces)
        return {key: array[chosen] for key, (array, _) in self._entries.items()}

    def _order(self, pass_number: int) -> Array:
        """Return the order of the examples in one pass. The latest order is cached."""
        key = (self._seed, self._run, pass_number)
        if key not in self._latest_order:
            order = np.random.default_rng(key).permutation if self.shuffle else np.arange
            self._latest_order = {key: order(self.ndata)}
        return self._latest_order[key]

    def _layout(self) -> dict[str, Any]:
        return super()._layout() | {"shuffle": self.shuffle}


class SequentialArrayIterator(BatchIterator):
    """An iterator over batches of (N, REC) that are cut from long sequences.

    data_arrays: the arrays, as `ArrayIterator` takes them, with the sequence along each one's first axis.
    time_steps: the length of REC.
    total_iterations: the number of batches in a loop, by default one pass.

    Each row continues in the next batch, so that recurrent state can be carried. What is left over after the
    last whole batch is not used.
    """

    def __init__(
        self,
        data_arrays: Mapping[str, Any],
        time_steps: int,
        batch_size: int,
        total_iterations: int | None = None,
    ) -> None:
        super().__init__(data_arrays, batch_size, total_iterations)
        self.time_steps = checked_int(time_steps, "time_steps")
        self.nbatches = self.ndata // (self.batch_size * self.time_steps)
        """The number of whole batches in one pass over the data."""
        self._batch_bytes = self._bytes_of(self.batch_size * self.time_steps)
        if not self.nbatches:
            raise user_error(
                f"a sequence of {self.ndata} is too short for {batch_size} rows of {time_steps} steps; "
                "lower batch_size or time_steps"
            )

    def _leading_axes(self) -> list[Axis]:
        ax.REC.length = self.time_steps
        return [*super()._leading_axes(), ax.REC]

    def _make_batch(self, iteration: int) -> Batch:
        # The sequence is cut into pieces of `time_steps`, and each row has `nbatches` consecutive pieces.
        pieces = np.arange(self.batch_size) * self.nbatches + iteration % self.nbatches
        chosen = pieces[:, None] * self.time_steps + np.arange(self.time_steps)
        return {key: array[chosen] for key, (array, _) in self._entries.items()}

    def _layout(self) -> dict[str, Any]:
        return super()._layout() | {"time_steps": self.time_steps}
