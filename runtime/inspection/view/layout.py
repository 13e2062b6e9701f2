"""Placing a diagram with Graphviz. It is given sizes and no text, so neither names nor fonts can upset it."""

import json
import threading
from collections import defaultdict
from contextlib import redirect_stderr
from io import StringIO
from typing import Any

from ngraph.runtime.inspection.view.diagram import Box, Diagram, abridged, columns
from ngraph.runtime.inspection.view.dot import digraph
from ngraph.support.errors import NGraphError

COLUMN, ROW, PADDING = 7.3, 16, 6
"""In pixels, as the page's style sheet sets a box's text."""
POINTS = 72
"""In an inch, which is Graphviz's unit for sizes. A point is drawn as a pixel."""
LONGEST_EDGE = 16
"""In ranks. Longer ones would make the picture wide and its layout slow."""
SHORT_WEIGHT, SPINE_WEIGHT = 12, 2000
"""How much straighter than a long edge these are kept."""
MANY_BOXES = 400
"""Beyond this, the search for a neat layout is cut short."""

_drawing = threading.Lock()
"""Graphviz has global state."""


def graphviz() -> Any:
    try:
        import pygraphviz
    except ImportError:
        raise NGraphError(
            "a page needs pygraphviz to lay out its graph: pip install pygraphviz. A .dot file needs nothing"
        ) from None
    return pygraphviz


def _forward(diagram: Diagram) -> list[tuple[Box, Box]]:
    order = {box: number for number, box in enumerate(diagram.boxes)}
    return sorted((edge for edge, kind in diagram.edges.items() if kind != "back"), key=lambda e: order[e[1]])


def _spans(diagram: Diagram) -> dict[tuple[Box, Box], int]:
    """The ranks that each edge crosses; but 1 for the shortest out of a box, which can be moved down."""
    forward = _forward(diagram)
    ranks, nearest = defaultdict[Box, int](int), dict[Box, int]()
    for tail, head in forward:
        ranks[head] = max(ranks[head], ranks[tail] + 1)
    for tail, head in forward:
        nearest[tail] = min(nearest.get(tail, ranks[head]), ranks[head])
    return {(a, b): ranks[b] - ranks[a] if ranks[b] > nearest[a] else 1 for a, b in forward}


def _spine(diagram: Diagram) -> set[Box]:
    """The longest path. Unless it is kept straight, a backward pass drifts aside at every layer."""
    paths = dict.fromkeys(diagram.boxes, 1)
    before: dict[Box, Box] = {}
    for tail, head in _forward(diagram):
        if paths[tail] >= paths[head]:
            paths[head], before[head] = paths[tail] + 1, tail
    spine, box = set(), max(paths, key=paths.__getitem__, default=None)
    while box:
        spine.add(box)
        box = before.get(box)
    return spine


def _size(box: Box) -> tuple[int, int]:
    widest = max(columns(each.text) + (columns(each.aside) + 1 if each.aside else 0) for each in box.lines)
    return round(widest * COLUMN) + 4 * PADDING, len(box.lines) * ROW + 2 * PADDING


def laid_out(diagram: Diagram) -> dict[str, Any]:
    """For the page, in pixels from the top left. An edge that is too long to route has no path."""
    spans, numbers = _spans(diagram), {edge: str(number) for number, edge in enumerate(diagram.edges)}
    spine = _spine(diagram)
    effort = "nslimit=2 nslimit1=20 mclimit=0.3" if len(diagram.boxes) > MANY_BOXES else ""

    def arrow(tail: Box, head: Box) -> tuple[Box, Box, str]:
        """Short edges are kept straight, and one that goes back is laid out as if it went on."""
        number = f"id={numbers[tail, head]}"
        if (tail, head) not in spans:
            return head, tail, f"{number} dir=back"
        weight = 1 if spans[tail, head] > 1 else SPINE_WEIGHT if {tail, head} <= spine else SHORT_WEIGHT
        return tail, head, f"{number} weight={weight}"

    source = digraph(
        diagram,
        f'graph [ranksep=0.3 nodesep=0.3 {effort}] node [shape=box label="" fixedsize=true] '
        "edge [arrowsize=0.55]",
        lambda box: "width={:.3f} height={:.3f}".format(*(n / POINTS for n in _size(box))),
        lambda _: "margin=24",
        (arrow(*edge) for edge in diagram.edges if spans.get(edge, 0) <= LONGEST_EDGE),
    )
    with _drawing, redirect_stderr(StringIO()):  # It warns that any large graph may take long.
        drawn = json.loads(graphviz().AGraph(string=source).draw(format="json0", prog="dot"))
    *_, width, height = map(float, drawn["bb"].split(","))
    objects = {each["name"]: each for each in drawn.get("objects", ())}
    splines = {each["id"]: each.get("pos") for each in drawn.get("edges", ())}

    def point(text: str) -> tuple[float, float]:
        x, y = map(float, text.split(",")[-2:])
        return round(x, 1), round(height - y, 1)

    def path(edge: tuple[Box, Box]) -> str | None:
        if not (spline := splines.get(numbers[edge])):
            return None
        tip, *points = ("{},{}".format(*point(each)) for each in spline.split())
        first, *rest = points if edge in spans else reversed(points)
        return f"M{first}C{' '.join(rest)}L{tip}"

    boxes, frames = [], []
    for number, box in enumerate(diagram.boxes):
        (x, y), (w, h) = point(objects[f"b{number}"]["pos"]), _size(box)
        content = {
            "kind": box.kind,
            "isGradient": box.is_gradient,
            "lines": box.lines,
            "kernels": box.kernels,
            "details": box.details,
        }
        boxes.append({"at": [round(x - w / 2), round(y - h / 2), w, h], **content})
    for number, frame in enumerate(diagram.frames):
        if bounds := objects.get(f"cluster{number}", {}).get("bb"):  # An empty branch has none.
            left, bottom, right, top = map(float, bounds.split(","))
            frames.append(
                {"at": [left, height - top, right - left, top - bottom], "title": abridged(frame.title)}
            )
    order = {box: number for number, box in enumerate(diagram.boxes)}
    edges = [
        {"tail": order[a], "head": order[b], "kind": kind, "path": path((a, b))}
        for (a, b), kind in diagram.edges.items()
    ]
    start = min((order[box] for box in spine), default=None)
    return {
        "width": width,
        "height": height,
        "start": start,
        "boxes": boxes,
        "frames": frames,
        "edges": edges,
    }
