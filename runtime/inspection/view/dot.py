"""A diagram in Graphviz's language."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ngraph.runtime.inspection.view.diagram import Box, Diagram, Frame, abridged, few, wrapped
from ngraph.runtime.inspection.view.graph import Graph

_BOXES = {"port": 'fillcolor="#eeeeee"', "heavy": 'fillcolor="#e4edfb"', "op": 'fillcolor="white"'}
_EDGES = {
    "plain": "",
    "fused": 'color="#2563c9" penwidth=2.5',
    "back": "style=dashed constraint=false",
    "condition": "style=dashed",
}


def digraph(
    diagram: Diagram,
    preamble: str,
    of_box: Callable[[Box], str],
    of_frame: Callable[[Frame], str],
    edges: Iterable[tuple[Box, Box, str]],
) -> str:
    """Boxes are `b0`, `b1`, ... and frames `cluster0`, ... The callers give the attributes."""
    numbers = {box: number for number, box in enumerate(diagram.boxes)}
    boxes, frames = defaultdict(list), defaultdict(list)
    for box in diagram.boxes:
        boxes[box.frame].append(box)
    for number, frame in enumerate(diagram.frames):
        frames[frame.parent].append((number, frame))

    def inside(around: Frame | None, indent: str) -> Iterator[str]:
        yield from (f"{indent}b{numbers[box]} [{of_box(box)}]" for box in boxes[around])
        for number, frame in frames[around]:
            yield f"{indent}subgraph cluster{number} {{"
            yield f"{indent}  graph [{of_frame(frame)}]"
            yield from inside(frame, f"{indent}  ")
            yield f"{indent}}}"

    arrows = (f"  b{numbers[tail]} -> b{numbers[head]} [{style}]" for tail, head, style in edges)
    return "\n".join(["digraph {", f"  {preamble}", *inside(None, "  "), *arrows, "}", ""])


def _label(rows: Iterable[str]) -> str:
    """Graphviz gives a meaning to backslashes and to HTML's entities, even in a quoted string."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return 'label="' + "".join(f"{row.translate(escapes)}\\l" for row in rows) + '"'


def to_dot(diagram: Graph) -> str:
    """Each box ends with the names of its kernels."""

    def of_box(box: Box) -> str:
        lines = [
            *box.lines,
            *few(wrapped("note", (f"@{diagram.kernel_names[number]}" for number in box.kernels))),
        ]
        return f"{_label(f'{each.text} {each.aside}'.rstrip() for each in lines)} {_BOXES[box.kind]}"

    return digraph(
        diagram,
        'node [shape=box style="rounded,filled" fontname="monospace" fontsize=10]',
        of_box,
        lambda frame: f'{_label([abridged(frame.title)])} labeljust=l style=dashed fontname="monospace"',
        ((tail, head, _EDGES[kind]) for (tail, head), kind in diagram.edges.items()),
    )
