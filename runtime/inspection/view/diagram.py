"""Boxes, the edges between them and the frames around them: what is drawn, with no positions yet."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.tensors import named_type
from ngraph.support.dtypes import NAMES

COLUMNS = 52
"""Of text in a box."""
MOST_LINES = 8
"""Of one style in a box."""


class Line(NamedTuple):
    style: str
    text: str
    aside: str = ""
    """Follows the text, more faintly."""


@dataclass(eq=False)
class Frame:
    """The body of a loop or a branch."""

    title: str
    parent: Frame | None


@dataclass(eq=False)
class Box:
    kind: str
    frame: Frame | None
    lines: list[Line] = field(default_factory=list)
    kernels: list[int] = field(default_factory=list)
    """The numbers of the steps that compute it."""
    is_gradient: bool = False
    details: dict[str, list[str]] = field(default_factory=dict)
    """By heading, and unabridged."""


@dataclass
class Diagram:
    boxes: list[Box] = field(default_factory=list)
    """Each comes after those that it reads."""
    frames: list[Frame] = field(default_factory=list)
    edges: dict[tuple[Box, Box], str] = field(default_factory=dict)
    """The kind of each: "plain", "fused" within a kernel, "condition", or "back" to a loop's next step."""

    def add(self, kind: str, frame: Frame | None, *lines: Line) -> Box:
        self.boxes.append(Box(kind, frame, list(lines)))
        return self.boxes[-1]

    def enclose(self, title: str, parent: Frame | None) -> Frame:
        self.frames.append(Frame(title, parent))
        return self.frames[-1]

    def connect(self, tail: Box, head: Box, kind: str = "plain") -> None:
        if tail is not head and self.edges.get((tail, head)) != "plain":
            self.edges[tail, head] = kind


def printable(text: str) -> str:
    """With control characters and lone surrogates spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def abridged(text: str, room: int = COLUMNS) -> str:
    """Names in a model differ most at their ends, so more of that is kept."""
    text = printable(text)
    return text if len(text) <= room else f"{text[: room // 4]}…{text[len(text) - (room - room // 4 - 1) :]}"


def line(style: str, text: str, aside: str = "") -> Line:
    text = abridged(text)
    return Line(style, text, abridged(aside, max(COLUMNS - len(text) - 1, 12)))


def few(lines: Iterable[Line]) -> list[Line]:
    lines = list(lines)
    if len(lines) <= MOST_LINES:
        return lines
    return [*lines[: MOST_LINES - 1], Line("note", f"and {len(lines) - MOST_LINES + 1} more lines")]


def wrapped(style: str, words: Iterable[str], gap: str = " ") -> list[Line]:
    rows: list[str] = []
    for word in map(abridged, words):
        if rows and len(rows[-1] + gap + word) <= COLUMNS:
            rows[-1] += gap + word
        else:
            rows.append(word)
    return [Line(style, row) for row in rows]


def type_lines(values: Iterable[SSAValue]) -> list[Line]:
    types = Counter((*map(str, type.data.axes), NAMES[type.dtype]) for type in map(named_type, values))
    words = ([*each, *[f"({count} of them)"] * (count > 1)] for each, count in types.items())
    return few(row for each in words for row in wrapped("type", each))
