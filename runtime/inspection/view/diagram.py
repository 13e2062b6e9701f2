"""A diagram before layout: boxes of text, the edges between them, and the frames around them."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.tensors import named_type
from ngraph.runtime.inspection.profile.table import escape_unprintable
from ngraph.support.dtypes import NAMES

_MAX_COLUMNS = 52
"""The most characters in one line of a box."""
_MIN_ASIDE_COLUMNS = 12
"""The room that a line's aside gets, however long its text is."""
_MAX_LINES = 8
"""The most lines in one section of a box, such as its list of types."""


class Line(NamedTuple):
    """A line of text in a box."""

    style: str
    """The line's class in the style sheet: "title", "row", "type" or "note"."""
    text: str
    aside: str = ""
    """More text, which follows in a fainter colour."""


@dataclass(eq=False)
class Frame:
    """A titled border around the boxes of a loop or a branch."""

    title: str
    parent: Frame | None


@dataclass(eq=False)
class Box:
    """A node of a diagram."""

    kind: str
    """The box's class in the style sheet.

    A "port" is an input, an output, or an end of a loop or a branch. An "op" is a group of ops, which is
    "heavy" if it has a matrix product or a convolution. A "kernel" is a step.
    """
    frame: Frame | None
    lines: list[Line] = field(default_factory=list)
    kernels: list[int] = field(default_factory=list)
    """The numbers of the steps that compute the box's ops."""
    is_gradient: bool = False
    details: dict[str, list[str]] = field(default_factory=dict)
    """The unabridged text that the side panel shows for the box, by heading."""


@dataclass
class Diagram:
    """A directed graph of boxes, some of which lie in nested frames."""

    boxes: list[Box] = field(default_factory=list)
    """The boxes, with producers before their consumers."""
    frames: list[Frame] = field(default_factory=list)
    edges: dict[tuple[Box, Box], str] = field(default_factory=dict)
    """The kind of each (tail, head): "plain", "fused" in a kernel, "condition", or a loop's "back" edge."""

    def add_box(self, kind: str, frame: Frame | None, *lines: Line) -> Box:
        box = Box(kind, frame, list(lines))
        self.boxes.append(box)
        return box

    def add_frame(self, title: str, parent: Frame | None) -> Frame:
        frame = Frame(title, parent)
        self.frames.append(frame)
        return frame

    def connect(self, tail: Box, head: Box, kind: str = "plain") -> None:
        """Add an edge between two different boxes. A plain edge is never replaced by another kind."""
        if tail is not head and self.edges.get((tail, head)) != "plain":
            self.edges[tail, head] = kind


def display_width(text: str) -> int:
    """Return the columns that text takes in a monospaced font, where an East Asian character takes two."""
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def abridge(text: str, room: int = _MAX_COLUMNS) -> str:
    """Return printable text of at most `room` characters, with an ellipsis where its middle is cut."""
    text = escape_unprintable(text)
    if len(text) <= room:
        return text
    head = room // 4  # The names in a model differ most at their ends, so more of the end is kept.
    tail = room - head - 1
    return f"{text[:head]}…{text[-tail:]}"


def abridged_line(style: str, text: str, aside: str = "") -> Line:
    text = abridge(text)
    aside_room = max(_MAX_COLUMNS - len(text) - 1, _MIN_ASIDE_COLUMNS)
    return Line(style, text, abridge(aside, aside_room))


def limit_lines(lines: list[Line]) -> list[Line]:
    """Return the lines, or if there are too many, the first few and a count of the rest."""
    if len(lines) <= _MAX_LINES:
        return lines
    shown = lines[: _MAX_LINES - 1]
    return [*shown, Line("note", f"and {len(lines) - len(shown)} more lines")]


def wrap_words(style: str, words: Iterable[str], separator: str = " ") -> list[Line]:
    """Join words into as many lines as they need to fit in a box."""
    rows: list[str] = []
    for word in map(abridge, words):
        if rows and len(rows[-1] + separator + word) <= _MAX_COLUMNS:
            rows[-1] += separator + word
        else:
            rows.append(word)
    return [Line(style, row) for row in rows]


def type_lines(values: Iterable[SSAValue]) -> list[Line]:
    """Return lines that list the distinct types of some tensors, as in `N:8 F:32 f32 (2 of them)`."""
    counts: Counter[tuple[str, ...]] = Counter()
    for value in values:
        type = named_type(value)
        axes = [str(axis) for axis in type.data.axes]
        counts[(*axes, NAMES[type.dtype])] += 1

    lines = []
    for words, count in counts.items():
        if count > 1:
            words = (*words, f"({count} of them)")
        lines += wrap_words("type", words)
    return limit_lines(lines)
