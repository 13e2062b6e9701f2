"""The kernels as a diagram: a box for each, which lists what was fused into it, and edges through memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import argument_names, given_names
from ngraph.dialects.ranks import Route
from ngraph.runtime.inspection.profile.compile_trace import Inspection, Step
from ngraph.runtime.inspection.view.diagram import Box, Diagram, Frame, Line, few, line, type_lines, wrapped
from ngraph.runtime.inspection.view.titles import body_title, node_of, node_title, title_of


def _whole(tensor: SSAValue) -> SSAValue:
    return _whole(tensor.owner.stack) if isinstance(tensor.owner, kernels.SlotOp) else tensor


def tensors_of(step: Step) -> tuple[list[SSAValue], list[SSAValue]]:
    """Those that it reads, and those that it writes."""
    operands = list(map(_whole, step.op.operands))
    if step.kernel is None:
        return ([], operands) if isinstance(step.op, kernels.CollectOp) else (operands, [])
    assert step.kernel.parent is not None
    given = dict[SSAValue, SSAValue](zip(step.kernel.parent.args, operands, strict=True))

    def among(accesses: list[kernels.ReadOp] | list[kernels.WriteOp]) -> list[SSAValue]:
        return list(dict.fromkeys(given[each.tensor] for each in accesses if each.tensor in given))

    return among(step.kernel.reads()), among(step.kernel.writes())


class _Contents(NamedTuple):
    """Of a tensor. Several kernels may write it before any reads it, as the pieces of a concat do."""

    writers: tuple[Box, ...] = ()
    is_read: bool = False


class Fusion(Diagram):
    def __init__(self, inspection: Inspection, inputs: int, times: Mapping[str, str]) -> None:
        """`times` says how long each step takes, by its name."""
        super().__init__()
        planned, self._inspection, self._times = inspection.planned, inspection, times
        assert planned is not None
        self._numbers = {step.op: number for number, step in enumerate(inspection.steps)}
        names = argument_names(inspection.graph)  # The further arguments are the outputs' memory.
        names += [
            name or "an output" for name in given_names(planned.arg_attrs, len(planned.args))[len(names) :]
        ]
        self._names = dict[SSAValue, str](zip(planned.args, names, strict=True))
        self._contents: dict[SSAValue, _Contents] = {}
        self._reads: list[tuple[Box, SSAValue]] = []
        self._posts: dict[Route, Box] = {}
        for arg in planned.args[:inputs]:
            box = self.add("port", None, line("title", "input", self._names[arg]), *type_lines([arg]))
            box.details["Name"] = [self._names[arg]]
            self._contents[arg] = _Contents((box,), True)
        self._add_block(planned.body.block, None)

    def _add_block(self, block: Block, frame: Frame | None) -> None:
        for op in block.ops:
            if op in self._numbers:
                self._add_step(self._numbers[op], frame)
            elif op.regions:
                self._add_control(op, frame)

    def _add_control(self, op: Operation, frame: Frame | None) -> None:
        before, outcomes = self._contents, []
        for body in op.regions:
            self._contents, first, reads = dict(before), len(self.boxes), len(self._reads)
            self._add_block(body.block, self.enclose(body_title(body), frame))
            outcomes.append(self._contents)
            inside = self.boxes[first:]
            if inside and isinstance(op, kernels.IfOp | kernels.WhileOp):
                for tail in before.get(_whole(op.condition), _Contents()).writers:
                    self.connect(tail, inside[0], "condition")
            if not isinstance(op, kernels.IfOp):
                self._add_back_edges(inside, self._reads[reads:])
        self._contents = dict(outcomes[-1])
        for x, (writers, is_read) in outcomes[0].items():
            other = self._contents.get(x, _Contents())
            self._contents[x] = _Contents(
                tuple(dict.fromkeys(writers + other.writers)), is_read or other.is_read
            )

    def _add_back_edges(self, inside: list[Box], reads: list[tuple[Box, SSAValue]]) -> None:
        """From a loop's last write of a tensor, to the reads that come before its first."""
        order = {box: number for number, box in enumerate(inside)}
        written = {
            x: box for box in reversed(inside) for x in tensors_of(self._inspection.steps[box.kernels[0]])[1]
        }
        for head, x in reads:
            if x in written and order[head] <= order[written[x]]:
                for tail in (tail for tail in self._contents[x].writers if tail in order):
                    self.connect(tail, head, "back")

    def _add_step(self, number: int, frame: Frame | None) -> None:
        step = self._inspection.steps[number]
        read, written = tensors_of(step)
        named = [self._names[x] for x in written if x in self._names]
        box = self.add(
            "kernel",
            frame,
            line("title", step.name, self._times.get(step.name, "")),
            *self._fused(step),
            *type_lines(written),
            *few(wrapped("note", [f"writes {named[0]}", *named[1:]] if named else [], ", ")),
        )
        box.kernels.append(number)
        if isinstance(step.op, kernels.PostOp):
            self._posts[step.op.route.data] = box
        elif isinstance(step.op, kernels.CollectOp) and step.op.route.data in self._posts:
            self.connect(self._posts[step.op.route.data], box)
        for x in read:
            self._contents[x] = self._contents.get(x, _Contents())._replace(is_read=True)
            self._reads.append((box, x))
            for tail in self._contents[x].writers:
                self.connect(tail, box)
        for x in written:
            writers, is_read = self._contents.get(x, _Contents())
            self._contents[x] = _Contents((box,) if is_read else (*writers, box))

    def _fused(self, step: Step) -> list[Line]:
        ops = [op for op in step.origins if not isinstance(op, axes.ViewOp)] or step.origins
        gradients = self._inspection.gradients
        nodes = dict.fromkeys(node_title(node, op in gradients) for op in ops if (node := node_of(op)))
        others = wrapped("row", (title_of(op) for op in ops if not node_of(op)), ", ")
        return few([*(line("row", *title) for title in nodes), *others])
