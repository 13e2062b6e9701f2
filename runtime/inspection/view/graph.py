"""The graph as a diagram: a box for each node or layer, or else for each op or run of elementwise ops.

Views, variables and whatever is constant get no box. They are listed in the boxes that use them.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from io import StringIO

from xdsl.ir import Block, Operation, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import argument_names, result_names, updates
from ngraph.dialects.tensors import named_type
from ngraph.dialects.text.io import TextPrinter
from ngraph.runtime.inspection.profile.compile_trace import Inspection
from ngraph.runtime.inspection.profile.provenance import source_of
from ngraph.runtime.inspection.view.diagram import (
    Box,
    Diagram,
    Frame,
    Line,
    few,
    line,
    type_lines,
    wrapped,
)
from ngraph.runtime.inspection.view.titles import body_title, node_of, node_title, title_of

TITLED_OPS = 4
"""On the first line of a box."""


class Graph(Diagram):
    def __init__(self, inspection: Inspection, inputs: int) -> None:
        """The function's first arguments are so many `inputs`, and the rest are variables."""
        super().__init__()
        self._makers: dict[SSAValue, Box] = {}
        self._viewed: dict[SSAValue, SSAValue] = {}
        self._given: set[SSAValue] = set()
        """The values that leave their boxes."""
        self._gradients = inspection.gradients
        self._stored: dict[SSAValue, dict[str, None]] = {}
        """The names of the variables and weights behind each value that has no box."""
        self._constants: set[SSAValue] = set()
        self._unclaimed: set[Operation] = set()
        self._own: defaultdict[Box, list[Operation]] = defaultdict(list)
        self._folded: defaultdict[Box, list[Operation]] = defaultdict(list)
        self._notes: defaultdict[Box, dict[str, None]] = defaultdict(dict)
        self._stream, self._texts = StringIO(), dict[Operation, str]()
        self._printer = TextPrinter(self._stream)

        function = inspection.graph
        names, self.kernel_names = argument_names(function), [step.name for step in inspection.steps]
        for name, arg in zip(names, function.args, strict=True):
            if arg.index < inputs:
                self._makers[arg] = self._port("input", name, arg)
            else:
                self._stored[arg] = {name: None}
        results = self._add_block(function.body.block, None)
        for name, value, updated in zip(result_names(function), results, updates(function), strict=True):
            box = self._port(*(("output", name) if updated is None else ("update", names[updated])), value)
            self._read(box, [value])
        self._find_kernels(inspection)
        self._describe()

    def _port(self, kind: str, name: str, value: SSAValue) -> Box:
        box = self.add("port", None, line("title", kind, name), *type_lines([value]))
        box.details["Name"] = [name]
        return box

    def _add_block(self, block: Block, frame: Frame | None) -> Sequence[SSAValue]:
        """Returns what it gives. Only neighbours share a box, so that a node's gradient makes no cycle."""
        *ops, last = block.ops
        box = None
        for op in ops:
            if op.regions:
                self._add_control(op, frame)
                box = None
                continue
            self._texts[op] = self._text(op)
            if self._folds(op):
                self._unclaimed.add(op)
                continue
            if box is None or not self._joins(op, box):
                box = self.add("op", frame)
                box.is_gradient = op in self._gradients
            self._own[box].append(op)
            self._read(box, op.operands)
            self._makers |= dict.fromkeys(op.results, box)
        return last.operands

    def _joins(self, op: Operation, box: Box) -> bool:
        last = self._own[box][-1]
        if source_of(op) != source_of(last) or (op in self._gradients) != box.is_gradient:
            return False
        is_run = isinstance(op, axes.ElementwiseOp) and isinstance(last, axes.ElementwiseOp)
        return bool(node_of(op)) or (is_run and box in map(self._makers.get, op.operands))

    def _add_control(self, op: Operation, frame: Frame | None) -> None:
        """A box at the start gives the body its arguments, and one at the end gives the results."""
        is_loop = not isinstance(op, axes.IfOp)
        around = self.enclose(body_title(op.regions[0]) if is_loop else "if", frame)
        start = self.add("port", around, line("title", title_of(op), self._name(op)))
        start.lines += type_lines(op.regions[0].block.args)
        self._own[start].append(op)
        self._read(start, op.operands)
        given: list[SSAValue] = []
        for body in op.regions:
            self._makers |= dict.fromkeys(body.block.args, start)
            first = len(self.boxes)
            given += self._add_block(
                body.block, around if is_loop else self.enclose(body_title(body), around)
            )
            if not is_loop and first < len(self.boxes):
                self.connect(start, self.boxes[first], "condition")
        end = self.add("port", around, Line("title", f"end of {title_of(op)}"), *type_lines(op.results))
        self._read(end, given)
        self._makers |= dict.fromkeys(op.results, end)
        self.connect(*((end, start, "back") if is_loop else (start, end, "condition")))

    def _folds(self, op: Operation) -> bool:
        if not isinstance(op, axes.AxesOp):
            return False
        if isinstance(op, axes.WeightOp):
            self._stored[op.result] = {op.key.data: None}
        if self._constants.issuperset(op.operands):
            self._constants.add(op.result)
        elif not isinstance(op, axes.ViewOp) and title_of(op) != "stop_gradient":  # Which has done its work.
            return False
        for x in op.operands:
            if x in self._makers:
                self._makers[op.result], self._viewed[op.result] = self._makers[x], self._viewed.get(x, x)
            elif x in self._stored:
                self._stored.setdefault(op.result, {}).update(self._stored[x])
        return True

    def _read(self, box: Box, values: Iterable[SSAValue]) -> None:
        pending = []
        for x in values:
            if x in self._makers:
                self.connect(self._makers[x], box)
                if self._makers[x] is not box:
                    self._given.add(self._viewed.get(x, x))
            elif x in self._stored:
                self._notes[box] |= self._stored[x]
            pending.append(x.owner)
        while pending:  # A folded op is listed once, by its first user.
            if isinstance(op := pending.pop(), Operation) and op in self._unclaimed:
                self._unclaimed.remove(op)
                self._folded[box].append(op)
                pending += [x.owner for x in op.operands]

    def _find_kernels(self, inspection: Inspection) -> None:
        own, folded = ({op: box for box in each for op in each[box]} for each in (self._own, self._folded))
        for number, step in enumerate(inspection.steps):
            boxes = [own[op] for op in step.origins if op in own]
            for box in dict.fromkeys(boxes or [folded[op] for op in step.origins if op in folded]):
                box.kernels.append(number)
        for (tail, head), kind in self.edges.items():
            if kind == "plain" and tail.kind == head.kind == "op" and set(tail.kernels) & set(head.kernels):
                self.edges[tail, head] = "fused"

    def _describe(self) -> None:
        order = {op: position for position, op in enumerate(self._texts)}
        for box in self.boxes:
            own = self._own[box]
            if box.kind == "op":
                box.lines += self._heading(own, box.is_gradient)
                box.lines += type_lines(
                    [x for op in own for x in op.results if x in self._given] or own[-1].results
                )
                box.kind = "heavy" if any(isinstance(op, axes.DotOp | axes.ConvOp) for op in own) else "op"
            box.lines += few(wrapped("note", self._notes[box], ", "))
            ops = sorted((op for op in (*own, *self._folded[box]) if op in order), key=order.__getitem__)
            box.details |= {
                "Axes": [named_type(x).brief() for op in own for x in op.results if x in self._given],
                "From": list(dict.fromkeys(filter(None, map(source_of, [*own, *ops])))),
                "Weights and variables": list(self._notes[box]),
                "Ops": [self._texts[op] for op in ops],
            }

    def _heading(self, ops: Sequence[Operation], is_gradient: bool) -> list[Line]:
        """A model's node needs no list of its ops, unlike a layer or a gradient."""
        node, titles = node_of(ops[0]), list(dict.fromkeys(map(title_of, ops)))
        if node is None:
            first = line("title", "∇ " * is_gradient + ", ".join(titles[:TITLED_OPS]), self._name(ops[-1]))
            return [first, *few(wrapped("title", titles[TITLED_OPS:], ", "))]
        listed = few(wrapped("row", titles, ", ")) if is_gradient or not node.is_imported else []
        return [line("title", *node_title(node, is_gradient)), *listed]

    def _name(self, op: Operation) -> str:
        if node := node_of(op):
            return node.name
        return next((x.name_hint for x in op.results if x.name_hint), os.path.basename(source_of(op)))

    def _text(self, op: Operation) -> str:
        self._stream.seek(0)
        self._stream.truncate()
        self._printer.print_op(op)
        return self._stream.getvalue().replace("!axes.tensor", "").replace("axes.", "", 1)
