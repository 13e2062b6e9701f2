"""Running a computation over a dataset, to train or to evaluate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from ngraph.frontends.graph.checks import as_mapping, check_function
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.binding import BoundComputation, evaluating
from ngraph.frontends.neon.iterators import ITERATION, Batch, BatchIterator
from ngraph.frontends.neon.tally import Tally

Metrics: TypeAlias = dict[str, Any]
Step: TypeAlias = Callable[[Batch], Mapping[str, Any]]


class Callback:
    """What `loop_train` calls. Override any of the three."""

    def start(self, dataset: Iterable[Batch]) -> None:
        """Before the first batch is taken."""

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        """After each step, counting from 1. `metrics` is its outputs, and what earlier callbacks added."""

    def finish(self) -> None:
        """After the last step, or an error."""

    def _join(self, tally: Tally) -> Tally:
        """Before `start`. It gives the tally that the loop is to go on with."""
        return tally


def loop_train(
    dataset: Iterable[Batch], computation: Step, callbacks: Iterable[Callable[[int, Metrics], object]] | None
) -> None:
    """Call the computation on each batch. A callback is a `Callback`, or a function like its `__call__`.

    The iteration counts on from the computation's last loop.
    """
    _check_loop(dataset, computation)
    if callbacks is not None and not np.iterable(callbacks):
        raise user_error(f"callbacks must be a list or None, not a {type(callbacks).__name__}")
    callbacks = [] if callbacks is None else list(callbacks)
    for callback in callbacks:
        if isinstance(callback, type) or not callable(callback):
            raise user_error(
                f"a callback is a Callback or a function of (iteration, metrics), not {callback!r}"
            )
        check_function(callback, "a callback", 2)
    hooks = [callback for callback in callbacks if isinstance(callback, Callback)]
    _shuffle_alike(dataset, computation)
    tally = _tally_of(dataset, computation)
    for hook in hooks:
        tally = hook._join(tally)
    try:
        with ExitStack() as started:
            for hook in hooks:
                hook.start(dataset)
                started.callback(hook.finish)
            for batch in _numbered(dataset, tally):
                metrics = _as_dict(computation(batch), "computation")
                tally.steps += 1
                for callback in callbacks:
                    callback(tally.steps, metrics)
    except BaseException:
        tally.is_cut_short = True
        tally.loops.clear()
        raise
    tally.is_cut_short = False


def _check_loop(dataset: Any, computation: Any) -> None:
    """Without starting an iterator, which would reset it."""
    is_tensor = isinstance(dataset, Op) or (isinstance(dataset, np.ndarray) and not dataset.ndim)
    if is_tensor or not (isinstance(dataset, Iterable) or hasattr(dataset, "__getitem__")):
        raise user_error(
            f"a dataset gives batches, as an ArrayIterator does; a {type(dataset).__name__} does not"
        )
    if not callable(computation):
        raise user_error(f"expected the result of make_bound_computation, not a {type(computation).__name__}")
    check_function(computation, "the computation", 1)


def _as_dict(value: Any, giver: str) -> dict[str, Any]:
    return dict(as_mapping(value, f"of arrays from the {giver}"))


def _shuffle_alike(dataset: Iterable[Batch], computation: Step) -> None:
    """Ranks that share out each batch all take rank 0's order, as they do its first weights."""
    if isinstance(dataset, BatchIterator) and isinstance(computation, BoundComputation):
        transformer = computation._compiled._transformer
        dataset._seed = transformer._from_first_rank("starts a loop", lambda: dataset._seed)


def _tally_of(dataset: Iterable[Batch], computation: Step) -> Tally:
    if isinstance(computation, BoundComputation):
        return computation._tally
    return dataset._tally if isinstance(dataset, BatchIterator) else Tally()


def _numbered(dataset: Iterable[Batch], tally: Tally) -> Iterator[Batch]:
    batches, overridden = iter(dataset), False
    if isinstance(dataset, BatchIterator):
        tally.steps = tally.steps or dataset.position  # A Saver may have restored it.
        overridden = dataset._is_numbered
    for batch in (_as_dict(each, "dataset") for each in batches):
        number = {ITERATION: tally.steps}
        yield {**batch, **number} if overridden else {**number, **batch}


def loop_eval(dataset: Iterable[Batch], computation: Step) -> dict[str, float]:
    """Each output's mean, in which all examples weigh the same. A scalar counts as its batch's mean.

    A graph that was built for training is refused.
    """
    _check_loop(dataset, computation)
    if isinstance(dataset, BatchIterator):
        dataset = copy(dataset)  # It may be the one that training is in the middle of.
        dataset.reset()
    _shuffle_alike(dataset, computation)
    totals: dict[str, float] = defaultdict(float)
    examples = 0
    with evaluating():
        for batch in (_as_dict(each, "dataset") for each in dataset):
            examples += (size := _size(batch, computation))
            for key, mean in means(_as_dict(computation(batch), "computation")).items():
                totals[key] += size * mean
    if not examples:
        raise user_error("the dataset gave no batches to evaluate; a generator can be used only once")
    return {key: total / examples for key, total in totals.items()}


def means(outputs: Mapping[str, Any]) -> dict[str, float]:
    """Of those that have a value, as an assignment has not."""
    arrays = {}
    for key, value in outputs.items():
        with suppress(ValueError):  # Nor has a ragged list, which a callback may have added.
            arrays[key] = np.asarray(value)
    return {
        key: float(array.astype(float).mean())
        for key, array in arrays.items()
        if array.size and array.dtype.kind not in "OSU"
    }


def _size(batch: Batch, computation: Step) -> int:
    for key, op in computation.inputs.items() if isinstance(computation, BoundComputation) else ():
        if (axis := op.axes.batch_axis()) and np.ndim(batch.get(key, 0)) == len(op.axes):
            return int(np.shape(batch[key])[op.axes.index(axis)])
    return next((len(value) for value in batch.values() if np.ndim(value)), 1)
