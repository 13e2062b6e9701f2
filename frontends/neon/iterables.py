"""The position of training in any iterable of batches, such as a PyTorch `DataLoader` or a generator.

Such an iterable cannot seek, so a resumed run reads and discards the batches that were already taken.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.iterators import BatchIterator


class CountedIterable:
    """A wrapper that gives an iterable the position and the checkpoint methods of a `BatchIterator`."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._kind = type(source).__name__
        self._length: int | None = None
        self.position = 0
        """The number of batches that training has taken in the present run."""
        self._drawn = 0
        """The number of batches that have been read, which is not `position` just after a restore."""
        self._is_counting = False
        """Whether a loop or a checkpoint has set the position, which is otherwise unknown."""
        self._is_exhausted = False
        self._is_resumed = False
        self._is_skipped = False

    def _measure(self) -> None:
        # A DataLoader always has `__len__`, which raises this error if its dataset has no length.
        with suppress(TypeError):
            self._length = len(self._source)

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self._source, Iterator):  # An iterator, such as a generator, cannot start again.
            self._drawn = 0
        if not self._is_resumed:
            self.position = self._drawn
        is_skipped = self._is_skipped
        self._is_resumed = self._is_skipped = self._is_exhausted = False
        self._is_counting = True
        _awaiting_loop.discard(self)
        batches = self._draw()
        if is_skipped:
            # Reading the whole run leaves the source's shuffling as the first run of the program left it.
            self.position = sum(1 for _ in batches)
        else:
            self._fast_forward(batches)
        return map(self._take, batches)

    def _draw(self) -> Iterator[Any]:
        for batch in self._source:
            self._drawn += 1
            yield batch
        self._drawn = 0
        self._is_exhausted = True

    def _take(self, batch: Any) -> Any:
        self.position = self._drawn
        return batch

    def _fast_forward(self, batches: Iterator[Any]) -> None:
        """Discard the batches before `position`."""
        problem = f"cannot resume after batch {self.position}, since this {self._kind}"
        missing = self.position - self._drawn
        if missing < 0:
            raise user_error(f"{problem} has already given {self._drawn}; make it anew")
        if sum(1 for _ in islice(batches, missing)) < missing:
            raise user_error(f"{problem} ends sooner; make it anew, with the data of the saved run")

    @property
    def _is_at_end(self) -> bool:
        return self._is_exhausted or self.position == self._length

    # Support for checkpoints.

    def _layout(self) -> dict[str, Any]:
        return {"batches": self._length}

    def _place(self) -> dict[str, int]:
        if not self._is_counting:
            raise user_error(
                f"cannot save the position of this {self._kind}, since only loop_train counts its batches; "
                "train with loop_train after setup_save, or leave out the dataset"
            )
        return {"seed": 0, "run": int(self._is_at_end), "position": self.position}

    def _restore_place(self, seed: int, run: int, position: int) -> None:
        self.position = position
        self._is_counting = True
        self._is_exhausted = bool(run)
        self._is_resumed = not run  # After a finished run, the next loop starts a new one.
        _awaiting_loop.add(self)

    def _continue_run(self) -> None:
        self._is_resumed = True

    def _skip_run(self) -> None:
        self._is_skipped = True


Counted: TypeAlias = BatchIterator | CountedIterable

_wrappers: WeakValueDictionary[int, CountedIterable] = WeakValueDictionary()
"""Each iterable's wrapper, by the iterable's id, since a list can hold neither an attribute nor a hash."""
_awaiting_loop: set[CountedIterable] = set()
"""The restored wrappers that no loop has used yet. Their positions must outlive the `Saver`."""


def check_dataset(dataset: Any) -> None:
    """Refuse what gives no batches. This must not call `iter` on the dataset, which would reset it."""
    is_tensor = isinstance(dataset, Op) or (isinstance(dataset, np.ndarray) and not dataset.ndim)
    if is_tensor or not (isinstance(dataset, Iterable) or hasattr(dataset, "__getitem__")):
        raise user_error(
            f"a dataset gives batches, as an ArrayIterator does; a {type(dataset).__name__} does not"
        )


def counted(dataset: Any) -> Counted:
    """Return one of neon's iterators as it is, or the wrapper that all users of another iterable share."""
    if isinstance(dataset, BatchIterator):
        return dataset
    check_dataset(dataset)
    wrapper = _wrappers.setdefault(id(dataset), CountedIterable(dataset))
    wrapper._measure()  # A list may have grown since it was last used.
    return wrapper
