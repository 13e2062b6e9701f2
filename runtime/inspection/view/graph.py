"""The diagram of the graph: a box for each node or layer, or else for each op or chain of elementwise ops.

Views, variables and whatever is constant get no box. They are "folded": listed in the boxes that use them.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from io import StringIO

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import argument_names, result_names, updated_arguments
from ngraph.dialects.tensors import named_type
from ngraph.dialects.text.io import TextPrinter
from ngraph.runtime.inspection.profile.compile_trace import CompileTrace
from ngraph.runtime.inspection.profile.provenance import source_of
from ngraph.runtime.inspection.view.diagram import (
    Box,
    Diagram,
    Frame,
    Line,
    abridged_line,
    limit_lines,
    type_lines,
    wrap_words,
)
from ngraph.runtime.inspection.view.titles import body_title, mark_gradient, node_of, op_title

_MAX_OPS_IN_TITLE = 4
"""The most ops that the first line of a box names."""


class GraphDiagram(Diagram):
    """The diagram of the viewer's Graph tab, and of a `.dot` file."""

    def __init__(self, trace: CompileTrace, input_count: int) -> None:
        """Build the diagram. The first `input_count` arguments are inputs, and the rest are variables."""
        super().__init__()
        self.kernel_names = [step.name for step in trace.steps]
        self._gradients = trace.gradients

        self._producers: dict[SSAValue, Box] = {}
        """The box that each value comes from, whether directly or through views."""
        self._view_sources: dict[SSAValue, SSAValue] = {}
        """The value in a box that each folded view is a view of."""
        self._box_outputs: set[SSAValue] = set()
        """The values that another box reads."""
        self._stored_names: dict[SSAValue, dict[str, None]] = {}
        """The names of the variables and weights behind each value that has no box, as an ordered set."""
        self._constants: set[SSAValue] = set()
        """The values that depend on no input and no variable."""
        self._unlisted_ops: set[Operation] = set()
        """The folded ops that no box lists yet."""

        self._own_ops: defaultdict[Box, list[Operation]] = defaultdict(list)
        self._folded_ops: defaultdict[Box, list[Operation]] = defaultdict(list)
        self._names_read: defaultdict[Box, dict[str, None]] = defaultdict(dict)
        """The names of the variables and weights that each box reads, as an ordered set."""

        self._op_texts: dict[Operation, str] = {}
        """The IR text of each op without regions, in program order."""
        self._stream = StringIO()
        self._printer = TextPrinter(self._stream)  # One printer gives each value one name throughout.

        self._add_function(trace.graph, input_count)
        self._assign_kernels(trace)
        self._fill_boxes()

    def _add_function(self, function: func.FuncOp, input_count: int) -> None:
        names = argument_names(function)
        for name, argument in zip(names, function.args, strict=True):
            if argument.index < input_count:
                self._producers[argument] = self._add_port("input", name, argument)
            else:
                self._stored_names[argument] = {name: None}

        results = self._add_block(function.body.block, None)
        for name, value, updated in zip(
            result_names(function), results, updated_arguments(function), strict=True
        ):
            if updated is None:
                box = self._add_port("output", name, value)
            else:
                box = self._add_port("update", names[updated], value)
            self._add_reads(box, [value])

    def _add_port(self, role: str, name: str, value: SSAValue) -> Box:
        box = self.add_box("port", None, abridged_line("title", role, name), *type_lines([value]))
        box.details["Name"] = [name]
        return box

    def _add_block(self, block: Block, frame: Frame | None) -> Sequence[SSAValue]:
        """Add boxes for a block's ops, and return the values that the block returns or yields.

        Only consecutive ops share a box. If a node's gradient joined the node's box, that would make a cycle.
        """
        *ops, terminator = block.ops
        box = None
        for op in ops:
            if op.regions:
                self._add_control_flow(op, frame)
                box = None
                continue
            self._op_texts[op] = self._print(op)
            if self._try_fold(op):
                continue
            if box is None or not self._belongs_in(op, box):
                box = self.add_box("op", frame)
                box.is_gradient = op in self._gradients
            self._own_ops[box].append(op)
            self._add_reads(box, op.operands)
            self._producers |= dict.fromkeys(op.results, box)
        return terminator.operands

    def _belongs_in(self, op: Operation, box: Box) -> bool:
        """Tell whether an op continues a box: it is of the same node, or extends an elementwise chain."""
        previous = self._own_ops[box][-1]
        if source_of(op) != source_of(previous) or (op in self._gradients) != box.is_gradient:
            return False
        if node_of(op):
            return True
        are_elementwise = isinstance(op, axes.ElementwiseOp) and isinstance(previous, axes.ElementwiseOp)
        return are_elementwise and any(self._producers.get(operand) is box for operand in op.operands)

    def _add_control_flow(self, op: Operation, frame: Frame | None) -> None:
        """Add a loop or a branch as a frame, which starts with its arguments and ends with its results."""
        is_loop = not isinstance(op, axes.IfOp)
        op_frame = self.add_frame(body_title(op.regions[0]) if is_loop else "if", frame)
        start = self.add_box("port", op_frame, abridged_line("title", op_title(op), _display_name(op)))
        start.lines += type_lines(op.regions[0].block.args)
        self._own_ops[start].append(op)
        self._add_reads(start, op.operands)

        yielded: list[SSAValue] = []
        for region in op.regions:
            self._producers |= dict.fromkeys(region.block.args, start)
            region_frame = op_frame if is_loop else self.add_frame(body_title(region), op_frame)
            first_box = len(self.boxes)
            yielded += self._add_block(region.block, region_frame)
            if not is_loop and first_box < len(self.boxes):
                self.connect(start, self.boxes[first_box], "condition")

        end = self.add_box("port", op_frame, Line("title", f"end of {op_title(op)}"), *type_lines(op.results))
        self._add_reads(end, yielded)
        self._producers |= dict.fromkeys(op.results, end)
        if is_loop:
            self.connect(end, start, "back")
        else:
            self.connect(start, end, "condition")

    def _try_fold(self, op: Operation) -> bool:
        """Fold an op if it is a view or is constant, and tell whether it was folded."""
        if not isinstance(op, axes.AxesOp):
            return False
        is_constant = self._constants.issuperset(op.operands)
        # After autodiff, `stop_gradient` is the identity.
        is_view = isinstance(op, axes.ViewOp) or op_title(op) == "stop_gradient"
        if not (is_constant or is_view):
            return False

        self._unlisted_ops.add(op)
        if is_constant:
            self._constants.add(op.result)
        if isinstance(op, axes.WeightOp):
            self._stored_names[op.result] = {op.key.data: None}
        for operand in op.operands:
            if operand in self._producers:
                self._producers[op.result] = self._producers[operand]
                self._view_sources[op.result] = self._view_sources.get(operand, operand)
            elif operand in self._stored_names:
                self._stored_names.setdefault(op.result, {}).update(self._stored_names[operand])
        return True

    def _add_reads(self, box: Box, values: Sequence[SSAValue]) -> None:
        """Record that a box reads some values: add its edges, and list the folded ops behind them in it."""
        for value in values:
            if value in self._producers:
                producer = self._producers[value]
                if producer is not box:
                    self.connect(producer, box)
                    self._box_outputs.add(self._view_sources.get(value, value))
            elif value in self._stored_names:
                self._names_read[box] |= self._stored_names[value]

        worklist = [value.owner for value in values]
        while worklist:  # A folded op is listed only by its first user.
            op = worklist.pop()
            if isinstance(op, Operation) and op in self._unlisted_ops:
                self._unlisted_ops.remove(op)
                self._folded_ops[box].append(op)
                worklist += [operand.owner for operand in op.operands]

    def _assign_kernels(self, trace: CompileTrace) -> None:
        """Record the steps that compute each box, and mark an edge as fused if its ends share a step."""
        owning_box = {op: box for box, ops in self._own_ops.items() for op in ops}
        listing_box = {op: box for box, ops in self._folded_ops.items() for op in ops}
        for number, step in enumerate(trace.steps):
            boxes = [owning_box[op] for op in step.origins if op in owning_box]
            if not boxes:  # The step computes only folded ops, as a copy of a view does.
                boxes = [listing_box[op] for op in step.origins if op in listing_box]
            for box in dict.fromkeys(boxes):
                box.kernels.append(number)

        for (tail, head), kind in self.edges.items():
            if kind == "plain" and tail.kind == head.kind == "op" and set(tail.kernels) & set(head.kernels):
                self.edges[tail, head] = "fused"

    def _fill_boxes(self) -> None:
        """Write each box's text and details, now that its ops and its readers are known."""
        positions = {op: position for position, op in enumerate(self._op_texts)}
        for box in self.boxes:
            own_ops = self._own_ops[box]
            outputs = [result for op in own_ops for result in op.results if result in self._box_outputs]
            if box.kind == "op":
                box.lines += _heading_lines(own_ops, box.is_gradient)
                box.lines += type_lines(outputs or own_ops[-1].results)
                if any(isinstance(op, axes.DotOp | axes.ConvOp) for op in own_ops):
                    box.kind = "heavy"
            box.lines += limit_lines(wrap_words("note", self._names_read[box], ", "))

            listed_ops = [op for op in (*own_ops, *self._folded_ops[box]) if op in positions]
            listed_ops.sort(key=lambda op: positions[op])
            sources = dict.fromkeys(source_of(op) for op in (*own_ops, *listed_ops))
            box.details |= {
                "Axes": [named_type(value).brief() for value in outputs],
                "From": [source for source in sources if source],
                "Weights and variables": list(self._names_read[box]),
                "Ops": [self._op_texts[op] for op in listed_ops],
            }

    def _print(self, op: Operation) -> str:
        """Return an op's IR text, without the dialect's name."""
        self._stream.seek(0)
        self._stream.truncate()
        self._printer.print_op(op)
        return self._stream.getvalue().replace("!axes.tensor", "").replace("axes.", "", 1)


def _heading_lines(ops: Sequence[Operation], is_gradient: bool) -> list[Line]:
    """Return the first lines of a box, which name its node, or its ops, or both."""
    node = node_of(ops[0])
    op_titles = list(dict.fromkeys(map(op_title, ops)))
    if node is None:
        title = mark_gradient(", ".join(op_titles[:_MAX_OPS_IN_TITLE]), is_gradient)
        further_lines = limit_lines(wrap_words("title", op_titles[_MAX_OPS_IN_TITLE:], ", "))
        return [abridged_line("title", title, _display_name(ops[-1])), *further_lines]

    heading = abridged_line("title", mark_gradient(node.type, is_gradient), node.name)
    if node.is_imported and not is_gradient:
        return [heading]  # The node's type already says what it computes.
    return [heading, *limit_lines(wrap_words("row", op_titles, ", "))]


def _display_name(op: Operation) -> str:
    """Return the name of an op's node, or else of its result, or else its source line."""
    node = node_of(op)
    if node:
        return node.name
    for result in op.results:
        if result.name_hint:
            return result.name_hint
    return os.path.basename(source_of(op))
