"""`PrintValues`, which chooses the values that computations print as they run."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TextIO

from ngraph.dialects.attributes import fresh_name
from ngraph.frontends.graph.locations import user_error, user_location
from ngraph.frontends.graph.nodes import Op
from ngraph.support.arrays import Array
from ngraph.support.printing import write


class PrintValues:
    """A graph pass that makes computations print values as they compute them.

    chosen: the ops to print, or the names that `.named` gave them, which may be shell-style patterns.
        With no choice, every named op prints.
    file: a text stream to write to, by default standard output.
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
        if file is not None and not _is_text_stream(file):
            raise user_error(f"file must be open for text, as by open(path, 'w'), not {file!r}")
        self._choices = chosen or ("*",)
        self._file = file
        self._place = user_location()
        self._unmatched = dict.fromkeys(self._choices)
        """The choices that have matched no op so far, as an ordered set."""

    def _selects(self, op: Op) -> bool:
        """Tell whether an op is to be printed, and record which choices it matches."""
        matched = [choice for choice in self._choices if _matches(choice, op)]
        for choice in matched:
            self._unmatched.pop(choice, None)
        return bool(matched)

    def _warn_of_unmatched(self) -> None:
        """Warn once of each choice that has matched no op, at the line that made this pass."""
        unmatched = self._unmatched
        self._unmatched = {}
        for choice in unmatched:
            problem = (
                f"{choice._described()} is in no computation so far. Only what the results depend on prints"
                if isinstance(choice, Op)
                else f"no computation so far has a value named {choice!r}. Name one with .named(...)"
            )
            warnings.warn_explicit(f"PrintValues: {problem}", UserWarning, self._place.file, self._place.line)


def _is_text_stream(file: object) -> bool:
    is_stream = hasattr(file, "write") and hasattr(file, "flush")
    return is_stream and not isinstance(file, io.RawIOBase | io.BufferedIOBase)


def _matches(choice: Op | str, op: Op) -> bool:
    if isinstance(choice, Op):
        return choice is op
    return op._is_named and (choice == op.name or fnmatchcase(str(op.name), choice))


class _Request(NamedTuple):
    """One pass's request to print the ops of one name."""

    op_name: str
    print_pass: PrintValues


class Printer:
    """The link between the labels of one computation's `axes.print` ops and the passes that chose them."""

    def __init__(self, passes: Sequence[PrintValues]) -> None:
        self._passes = passes
        self._requests: dict[str, _Request] = {}
        self._labels: dict[_Request, str] = {}

    def labels(self, op: Op) -> list[str]:
        """Return a label for each pass that selects the op."""
        return [self._label(op, each) for each in self._passes if each._selects(op)]

    def _label(self, op: Op, print_pass: PrintValues) -> str:
        request = _Request(str(op.name), print_pass)
        if request not in self._labels:
            # The number in a default name may differ between MPI ranks, whose programs must be the same.
            stem = str(op.name) if op._is_named else op._kind
            label = fresh_name(stem, self._requests)
            self._labels[request] = label
            self._requests[label] = request
        return self._labels[request]

    def warn_of_unmatched(self) -> None:
        """Warn of choices that match nothing. This waits for a call, since a later computation may match."""
        for each in self._passes:
            each._warn_of_unmatched()

    def write(self, label: str, axes: Sequence[str], values: Array) -> None:
        """Write the values that a running program prints under a label."""
        if request := self._requests.get(label):
            write(request.op_name, axes, values, request.print_pass._file)
        else:  # The print belongs to a loaded model that the graph calls.
            write(label, axes, values, None)
