"""Writing a diagram in Graphviz's dot language."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ngraph.runtime.inspection.view.diagram import Box, Diagram, Frame, abridge, limit_lines, wrap_words
from ngraph.runtime.inspection.view.graph import GraphDiagram

_BOX_STYLES = {"port": 'fillcolor="#eeeeee"', "heavy": 'fillcolor="#e4edfb"', "op": 'fillcolor="white"'}
_EDGE_STYLES = {
    "plain": "",
    "fused": 'color="#2563c9" penwidth=2.5',
    "back": "style=dashed constraint=false",
    "condition": "style=dashed",
}


def digraph(
    diagram: Diagram,
    preamble: str,
    box_attributes: Callable[[Box], str],
    frame_attributes: Callable[[Frame], str],
    edges: Iterable[tuple[Box, Box, str]],
) -> str:
    """Return a dot graph whose nodes are `b0`, `b1`, ... and whose frames are `cluster0`, `cluster1`, ...

    The numbers are positions in the diagram. `edges` has each edge's tail, head and attributes.
    """
    box_numbers = {box: number for number, box in enumerate(diagram.boxes)}
    boxes_in = defaultdict(list)
    for box in diagram.boxes:
        boxes_in[box.frame].append(box)
    frames_in = defaultdict(list)
    for number, frame in enumerate(diagram.frames):
        frames_in[frame.parent].append((number, frame))

    def contents(parent: Frame | None, indent: str) -> Iterator[str]:
        for box in boxes_in[parent]:
            yield f"{indent}b{box_numbers[box]} [{box_attributes(box)}]"
        for number, frame in frames_in[parent]:
            yield f"{indent}subgraph cluster{number} {{"
            yield f"{indent}  graph [{frame_attributes(frame)}]"
            yield from contents(frame, f"{indent}  ")
            yield f"{indent}}}"

    arrows = [f"  b{box_numbers[tail]} -> b{box_numbers[head]} [{style}]" for tail, head, style in edges]
    return "\n".join(["digraph {", f"  {preamble}", *contents(None, "  "), *arrows, "}", ""])


def _label(rows: Iterable[str]) -> str:
    """Return a `label` attribute that shows the rows literally and left-aligned."""
    # Graphviz interprets backslashes and HTML entities, even in a quoted string.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return 'label="' + "".join(f"{row.translate(escapes)}\\l" for row in rows) + '"'


def to_dot(diagram: GraphDiagram) -> str:
    """Return the graph as a `.dot` file, in which each box ends with the names of its kernels."""

    def box_attributes(box: Box) -> str:
        kernel_names = [f"@{diagram.kernel_names[number]}" for number in box.kernels]
        lines = box.lines + limit_lines(wrap_words("note", kernel_names))
        rows = [f"{line.text} {line.aside}".rstrip() for line in lines]
        return f"{_label(rows)} {_BOX_STYLES[box.kind]}"

    def frame_attributes(frame: Frame) -> str:
        return f'{_label([abridge(frame.title)])} labeljust=l style=dashed fontname="monospace"'

    preamble = 'node [shape=box style="rounded,filled" fontname="monospace" fontsize=10]'
    edges = [(tail, head, _EDGE_STYLES[kind]) for (tail, head), kind in diagram.edges.items()]
    return digraph(diagram, preamble, box_attributes, frame_attributes, edges)
