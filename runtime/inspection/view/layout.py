"""Positioning a diagram's boxes and routing its edges with Graphviz, for the page to draw.

Graphviz is given only sizes and no text, so neither a model's names nor the installed fonts can upset it.
It arranges the boxes in rows, which it calls ranks.
"""

import json
import threading
from collections import defaultdict
from contextlib import redirect_stderr
from io import StringIO
from typing import Any

from ngraph.runtime.inspection.view.diagram import Box, Diagram, abridge, display_width
from ngraph.runtime.inspection.view.dot import digraph
from ngraph.support.errors import NGraphError

# The size of a box's text in pixels, as page.css sets it.
_CHARACTER_WIDTH = 7.3
_LINE_HEIGHT = 16
_PADDING_X = 12
_PADDING_Y = 6

_POINTS_PER_INCH = 72
"""Graphviz takes sizes in inches and returns points. The page draws a point as a pixel."""
_MAX_ROUTED_SPAN = 16
"""The most ranks that a routed edge may cross. Longer ones make the picture wide and its layout slow."""
_MAX_BOXES_FOR_FULL_SEARCH = 400
"""The number of boxes above which Graphviz's search for a neat layout is cut short."""

# The weights of edges. Graphviz keeps a heavier edge shorter and straighter.
_LONG_EDGE_WEIGHT = 1
_SHORT_EDGE_WEIGHT = 12
_LONGEST_PATH_WEIGHT = 2000

_graphviz_lock = threading.Lock()
"""A lock around each layout, since Graphviz has global state."""

_Edge = tuple[Box, Box]


def import_pygraphviz() -> Any:
    """Import and return pygraphviz, or raise an error that says how to install it."""
    try:
        import pygraphviz
    except ImportError:
        raise NGraphError(
            "a page needs pygraphviz to lay out its graph: pip install pygraphviz. A .dot file needs nothing"
        ) from None
    return pygraphviz


def lay_out(diagram: Diagram) -> dict[str, Any]:
    """Return a diagram as JSON for diagram.js, with positions in pixels from the top left.

    An edge that is too long to route has None for its path. "start" is the box to show first.
    """
    longest_path = _longest_path(diagram)
    drawing = _run_graphviz(_dot_source(diagram, longest_path))
    *_, width, height = map(float, drawing["bb"].split(","))
    objects = {each["name"]: each for each in drawing.get("objects", ())}
    splines = {each["id"]: each.get("pos") for each in drawing.get("edges", ())}

    boxes = []
    for number, box in enumerate(diagram.boxes):
        center_x, center_y = _parse_point(objects[f"b{number}"]["pos"], height)
        box_width, box_height = _box_size(box)
        boxes.append(
            {
                "at": [
                    round(center_x - box_width / 2),
                    round(center_y - box_height / 2),
                    box_width,
                    box_height,
                ],
                "kind": box.kind,
                "isGradient": box.is_gradient,
                "lines": box.lines,
                "kernels": box.kernels,
                "details": box.details,
            }
        )

    frames = []
    for number, frame in enumerate(diagram.frames):
        bounds = objects.get(f"cluster{number}", {}).get("bb")
        if bounds:  # An empty branch has none.
            left, bottom, right, top = map(float, bounds.split(","))
            rectangle = [left, height - top, right - left, top - bottom]
            frames.append({"at": rectangle, "title": abridge(frame.title)})

    box_numbers = {box: number for number, box in enumerate(diagram.boxes)}
    edges = []
    for number, ((tail, head), kind) in enumerate(diagram.edges.items()):
        spline = splines.get(str(number))
        path = _svg_path(spline, height, is_back_edge=kind == "back") if spline else None
        edges.append({"tail": box_numbers[tail], "head": box_numbers[head], "kind": kind, "path": path})

    return {
        "width": width,
        "height": height,
        "start": min((box_numbers[box] for box in longest_path), default=None),
        "boxes": boxes,
        "frames": frames,
        "edges": edges,
    }


def _forward_edges(diagram: Diagram) -> list[_Edge]:
    """Return all edges but the loops' back edges, in topological order of their heads."""
    positions = {box: position for position, box in enumerate(diagram.boxes)}
    edges = [edge for edge, kind in diagram.edges.items() if kind != "back"]
    return sorted(edges, key=lambda edge: positions[edge[1]])


def _edge_spans(diagram: Diagram) -> dict[_Edge, int]:
    """Estimate how many ranks each forward edge will cross."""
    edges = _forward_edges(diagram)
    ranks: defaultdict[Box, int] = defaultdict(int)
    for tail, head in edges:
        ranks[head] = max(ranks[head], ranks[tail] + 1)
    nearest_consumer_rank: dict[Box, int] = {}
    for tail, head in edges:
        nearest_consumer_rank[tail] = min(nearest_consumer_rank.get(tail, ranks[head]), ranks[head])

    spans = {}
    for tail, head in edges:
        # Graphviz can move a box down to just above its nearest consumer.
        is_nearest = ranks[head] == nearest_consumer_rank[tail]
        spans[tail, head] = 1 if is_nearest else ranks[head] - ranks[tail]
    return spans


def _longest_path(diagram: Diagram) -> set[Box]:
    """Return the boxes on the longest path. Unless that is kept straight, a backward pass drifts sideways."""
    depths = dict.fromkeys(diagram.boxes, 1)
    predecessors: dict[Box, Box] = {}
    for tail, head in _forward_edges(diagram):
        if depths[tail] >= depths[head]:
            depths[head] = depths[tail] + 1
            predecessors[head] = tail

    path = set()
    box = max(depths, key=depths.__getitem__, default=None)
    while box:
        path.add(box)
        box = predecessors.get(box)
    return path


def _box_size(box: Box) -> tuple[int, int]:
    """Return a box's width and height in pixels."""
    texts = [f"{line.text} {line.aside}" if line.aside else line.text for line in box.lines]
    text_width = round(max(map(display_width, texts)) * _CHARACTER_WIDTH)
    return text_width + 2 * _PADDING_X, len(texts) * _LINE_HEIGHT + 2 * _PADDING_Y


def _dot_source(diagram: Diagram, longest_path: set[Box]) -> str:
    """Return Graphviz's input. Each edge's `id` is its position among the diagram's edges."""
    spans = _edge_spans(diagram)
    edges = []
    for number, ((tail, head), kind) in enumerate(diagram.edges.items()):
        if kind == "back":  # It is laid out as a forward edge, with the arrowhead at its other end.
            edges.append((head, tail, f"id={number} dir=back"))
            continue
        if spans[tail, head] > _MAX_ROUTED_SPAN:
            continue
        if spans[tail, head] > 1:
            weight = _LONG_EDGE_WEIGHT
        elif tail in longest_path and head in longest_path:
            weight = _LONGEST_PATH_WEIGHT
        else:
            weight = _SHORT_EDGE_WEIGHT
        edges.append((tail, head, f"id={number} weight={weight}"))

    def box_attributes(box: Box) -> str:
        width, height = _box_size(box)
        return f"width={width / _POINTS_PER_INCH:.3f} height={height / _POINTS_PER_INCH:.3f}"

    is_large = len(diagram.boxes) > _MAX_BOXES_FOR_FULL_SEARCH
    # These cap the iterations that place boxes across, that rank them, and that reduce crossings.
    search_limits = "nslimit=2 nslimit1=20 mclimit=0.3" if is_large else ""
    preamble = (
        f'graph [ranksep=0.3 nodesep=0.3 {search_limits}] node [shape=box label="" fixedsize=true] '
        "edge [arrowsize=0.55]"
    )
    return digraph(diagram, preamble, box_attributes, lambda frame: "margin=24", edges)


def _run_graphviz(source: str) -> Any:
    """Lay out a dot graph, and return Graphviz's JSON output, parsed."""
    with _graphviz_lock, redirect_stderr(StringIO()):  # It warns that any large graph may take long.
        return json.loads(import_pygraphviz().AGraph(string=source).draw(format="json0", prog="dot"))


def _parse_point(text: str, height: float) -> tuple[float, float]:
    """Convert Graphviz's `x,y` or `e,x,y`, whose y runs upwards, to the page's coordinates."""
    x, y = map(float, text.split(",")[-2:])
    return round(x, 1), round(height - y, 1)


def _svg_path(spline: str, height: float, is_back_edge: bool) -> str:
    """Convert a Graphviz spline, which is the arrow's tip and then Bézier control points, to an SVG path."""
    points = [_parse_point(text, height) for text in spline.split()]
    tip, *controls = (f"{x},{y}" for x, y in points)
    if is_back_edge:
        controls.reverse()
    return f"M{controls[0]}C{' '.join(controls[1:])}L{tip}"
