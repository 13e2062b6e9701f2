"""Choosing the values that computations print."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TextIO

from ngraph.dialects.attributes import fresh_name
from ngraph.frontends.graph.locations import here, user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.support.arrays import Array
from ngraph.support.printing import write


class PrintValues:
    """A graph pass that makes computations print values as they compute them.

    Choose ops, or the names that `.named` gave them, which may be shell-style patterns. With no choice,
    every named op prints. The text goes to `file`, or else to standard output.
    """

    def __init__(self, *chosen: Op | str, file: TextIO | None = None) -> None:
        for choice in chosen:
            if not isinstance(choice, Op | str):
                raise user_error(
                    f"choose ops or names to print, each as an argument of its own, not {choice!r}"
                )
            if isinstance(choice, Op) and not choice._has_value:
                raise user_error(
                    f"{choice._described()} has no value to print; choose what it reads or writes"
                )
        is_stream = hasattr(file, "write") and hasattr(file, "flush")
        if file is not None and (not is_stream or isinstance(file, io.RawIOBase | io.BufferedIOBase)):
            raise user_error(f"file must be open for text, as by open(path, 'w'), not {file!r}")
        self._chosen, self._file, self._place = chosen or ("*",), file, here()
        self._unmatched = dict.fromkeys(self._chosen)

    def _chooses(self, op: Op) -> bool:
        matched = [choice for choice in self._chosen if _matches(choice, op)]
        for choice in matched:
            self._unmatched.pop(choice, None)
        return bool(matched)

    def _warn_of_unmatched(self) -> None:
        unmatched, self._unmatched = self._unmatched, {}
        for choice in unmatched:
            problem = (
                f"{choice._described()} is in no computation so far. Only what the results depend on prints"
                if isinstance(choice, Op)
                else f"no computation so far has a value named {choice!r}. Name one with .named(...)"
            )
            warnings.warn_explicit(f"PrintValues: {problem}", UserWarning, *self._place)


def _matches(choice: Op | str, op: Op) -> bool:
    if isinstance(choice, Op):
        return choice is op
    return op._is_named and (choice == op.name or fnmatchcase(str(op.name), choice))


class Prints:
    """One computation's: what each label in its IR stands for."""

    def __init__(self, passes: Sequence[PrintValues]) -> None:
        self._passes = passes
        self._meanings: dict[str, tuple[str, PrintValues]] = {}
        self._labels: dict[tuple[str, PrintValues], str] = {}

    def labels(self, op: Op) -> list[str]:
        """One for each pass that chooses the op."""
        return [self._label(op, each) for each in self._passes if each._chooses(op)]

    def _label(self, op: Op, chooser: PrintValues) -> str:
        if (meaning := (str(op.name), chooser)) not in self._labels:
            # The number in a made-up name may differ between ranks, whose programs must not.
            label = fresh_name(str(op.name) if op._is_named else op._kind, self._meanings)
            self._labels[meaning], self._meanings[label] = label, meaning
        return self._labels[meaning]

    def warn_of_unmatched(self) -> None:
        """It is for a call, by when the computation that has a name has had its chance to be compiled."""
        for each in self._passes:
            each._warn_of_unmatched()

    def write(self, label: str, axes: Sequence[str], values: Array) -> None:
        """A model that was loaded into the graph may have prints of its own."""
        name, chooser = self._meanings.get(label, (label, None))
        write(name, axes, values, chooser._file if chooser else None)
