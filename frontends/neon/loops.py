"""Running a computation over a dataset, to train or to evaluate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from ngraph.frontends.graph.checks import check_function, checked_mapping
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.neon.binding import BoundComputation, evaluating
from ngraph.frontends.neon.counters import LoopCounters
from ngraph.frontends.neon.iterables import Counted, check_dataset, counted
from ngraph.frontends.neon.iterators import ITERATION, Batch, BatchIterator

Metrics: TypeAlias = dict[str, Any]
Step: TypeAlias = Callable[[Batch], Mapping[str, Any]]


class Callback:
    """The base class of callbacks for `loop_train`. Override any of the three methods."""

    def start(self, dataset: Iterable[Batch]) -> None:
        """Prepare for a loop, before its first batch is taken."""

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        """React to one training step.

        iteration: the number of steps done, counting from 1.
        metrics: the step's outputs, and whatever earlier callbacks have added to them.
        """

    def finish(self) -> None:
        """Clean up after a loop's last step, or after an error."""

    def _after_last_step(self, iteration: int, metrics: Metrics) -> None:
        """React to the end of the batches. An iterable with no length shows its last step only by this."""

    def _share_counters(self, counters: LoopCounters) -> LoopCounters:
        """Return the counters that the loop is to use in place of its own. This is called before `start`."""
        return counters


def loop_train(
    dataset: Iterable[Any], computation: Step, callbacks: Iterable[Callable[[int, Metrics], object]] | None
) -> None:
    """Train by calling a computation on each batch of a dataset.

    dataset: any iterable of batches, such as an `ArrayIterator`, a PyTorch `DataLoader` or a generator. A
        batch is a dict of arrays, or a tuple or list of them in the order of a bound computation's inputs.
    computation: a bound computation, or any function from a batch to a dict.
    callbacks: the `Callback` objects, or functions of `(iteration, metrics)`, to call after each step.

    The iteration counts on from the computation's previous loop.
    """
    _check_loop(dataset, computation)
    callbacks = _checked_callbacks(callbacks)
    hooks = [callback for callback in callbacks if isinstance(callback, Callback)]
    _share_shuffle_seed(dataset, computation)
    counters = _counters_of(dataset, computation)
    # A `Checkpoint` substitutes the counters of the first loop that it was used in.
    for hook in hooks:
        counters = hook._share_counters(counters)
    batches = counters.batches = counted(dataset)
    try:
        with ExitStack() as started:
            for hook in hooks:
                hook.start(dataset)
                started.callback(hook.finish)
            metrics = None
            for batch in _numbered_batches(batches, computation, counters):
                metrics = _as_dict(computation(batch), "computation")
                counters.steps += 1
                for callback in callbacks:
                    callback(counters.steps, metrics)
            if metrics is not None:
                for hook in hooks:
                    hook._after_last_step(counters.steps, metrics)
    except BaseException:
        # By this, a `Checkpoint` with no file yet makes the next loop go on from the present batch.
        counters.was_interrupted = True
        # A `Checkpoint` then numbers the loops from 0 again, as it would in a restarted program.
        counters.loops.clear()
        raise
    counters.was_interrupted = False


def _checked_callbacks(callbacks: Any) -> list[Callable[[int, Metrics], object]]:
    if callbacks is not None and not np.iterable(callbacks):
        raise user_error(f"callbacks must be a list or None, not a {type(callbacks).__name__}")
    checked: list[Any] = [] if callbacks is None else list(callbacks)
    for callback in checked:
        if isinstance(callback, type) or not callable(callback):
            raise user_error(
                f"a callback is a Callback or a function of (iteration, metrics), not {callback!r}"
            )
        check_function(callback, "a callback", 2)
    return checked


def _check_loop(dataset: Any, computation: Any) -> None:
    check_dataset(dataset)
    if not callable(computation):
        raise user_error(f"expected the result of make_bound_computation, not a {type(computation).__name__}")
    check_function(computation, "the computation", 1)


def _as_dict(value: Any, source: str) -> dict[str, Any]:
    return dict(checked_mapping(value, f"of arrays from the {source}"))


def _as_batch(value: Any, computation: Step) -> Batch:
    """Return what a dataset gave as a dict, naming the items of a tuple or a list by the computation."""
    if not isinstance(value, tuple | list):
        return _as_dict(value, "dataset")
    if not isinstance(computation, BoundComputation):
        raise user_error(
            f"a batch from the dataset is a {type(value).__name__}, whose items only a bound computation "
            "can name; give dicts, or use make_bound_computation"
        )
    return computation._name_values(value)


def _share_shuffle_seed(dataset: Iterable[Batch], computation: Step) -> None:
    """Give every MPI rank the first one's order of examples, since they all shard the same batches."""
    if isinstance(dataset, BatchIterator) and isinstance(computation, BoundComputation):
        dataset._seed = computation._state.on_first_rank("starts a loop", lambda: dataset._seed)


def _counters_of(dataset: Iterable[Batch], computation: Step) -> LoopCounters:
    """Return the bound computation's counters, or else the iterator's, or else new ones."""
    if isinstance(computation, BoundComputation):
        return computation._counters
    return dataset._counters if isinstance(dataset, BatchIterator) else LoopCounters()


def _numbered_batches(dataset: Counted, computation: Step, counters: LoopCounters) -> Iterator[Batch]:
    """Yield each batch with the step count under `iteration`, unless the user's own data has that key."""
    if dataset._is_resumed:
        counters.steps = counters.steps or dataset.position  # A Saver may have restored the position.
    has_iterator_count = isinstance(dataset, BatchIterator) and dataset._includes_iteration
    for each in dataset:
        batch = _as_batch(each, computation)
        if has_iterator_count:  # The iterator counts within one run, but training counts across them.
            yield {**batch, ITERATION: counters.steps}
        else:
            yield {ITERATION: counters.steps, **batch}


def loop_eval(dataset: Iterable[Any], computation: Step) -> dict[str, float]:
    """Call a computation on each batch of a dataset, and return each output's mean over the examples.

    A scalar output counts as the mean of its batch. Carried recurrent state starts afresh, and is put back
    afterwards. A graph that was built for training is refused.
    """
    _check_loop(dataset, computation)
    if isinstance(dataset, BatchIterator):
        dataset = copy(dataset)  # It may be the one that training is in the middle of.
        dataset.reset()
    _share_shuffle_seed(dataset, computation)
    totals: dict[str, float] = defaultdict(float)
    examples = 0
    with evaluating():
        for each in dataset:
            batch = _as_batch(each, computation)
            size = _batch_size(batch, computation)
            examples += size
            outputs = _as_dict(computation(batch), "computation")
            for key, mean in mean_values(outputs).items():
                totals[key] += size * mean
    if not examples:
        raise user_error("the dataset gave no batches to evaluate; a generator can be used only once")
    return {key: total / examples for key, total in totals.items()}


def mean_values(outputs: Mapping[str, Any]) -> dict[str, float]:
    """Return the mean of each output that holds numbers. An assignment's None, for one, is left out."""
    arrays = {}
    for key, value in outputs.items():
        with suppress(ValueError):  # A callback may have added a ragged list.
            arrays[key] = np.asarray(value)
    return {
        key: float(array.astype(float).mean())
        for key, array in arrays.items()
        if array.size and array.dtype.kind not in "OSU"  # Those are objects, bytes and strings.
    }


def _batch_size(batch: Batch, computation: Step) -> int:
    """Return a batch's length along N, or else the length of its first array."""
    if isinstance(computation, BoundComputation):
        for key, op in computation.inputs.items():
            axis = op.axes.batch_axis()
            if axis is not None and np.ndim(batch.get(key, 0)) == len(op.axes):
                return int(np.shape(batch[key])[op.axes.index(axis)])
    return next((len(value) for value in batch.values() if np.ndim(value)), 1)
