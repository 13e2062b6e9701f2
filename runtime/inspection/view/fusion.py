"""The diagram of the kernels: a box for each, which lists the ops that were fused into it.

The program is bufferized by now, so its data flow is not in SSA form. An edge joins a kernel that reads a
buffer to the kernels whose writes reach that read.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import argument_names, given_names
from ngraph.dialects.ranks import Route
from ngraph.runtime.inspection.profile.compile_trace import CompileTrace, Step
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


def _buffer_of(tensor: SSAValue) -> SSAValue:
    """Return the whole buffer of a tensor, which may be one slot of a loop's stacked values."""
    while isinstance(tensor.owner, kernels.SlotOp):
        tensor = tensor.owner.stack
    return tensor


def _buffers_accessed(step: Step, accesses: Sequence[kernels.AccessOp]) -> list[SSAValue]:
    """Return the distinct buffers of the main function that some accesses in a step's kernel go to."""
    operands = step.kernel_operands()
    buffers = [_buffer_of(operands[access.tensor]) for access in accesses if access.tensor in operands]
    return list(dict.fromkeys(buffers))


def tensors_read(step: Step) -> list[SSAValue]:
    """Return the buffers of the main function that a step reads."""
    if step.kernel is not None:
        return _buffers_accessed(step, step.kernel.reads())
    if isinstance(step.op, kernels.CollectOp):  # It only fills its operands, with what other ranks send.
        return []
    return [_buffer_of(operand) for operand in step.op.operands]


def tensors_written(step: Step) -> list[SSAValue]:
    """Return the buffers of the main function that a step writes."""
    if step.kernel is not None:
        return _buffers_accessed(step, step.kernel.writes())
    if isinstance(step.op, kernels.CollectOp):  # It fills its operands with what other ranks send.
        return [_buffer_of(operand) for operand in step.op.operands]
    return []


class _BufferState(NamedTuple):
    """The writes that reach a buffer at some point in the program."""

    writers: tuple[Box, ...] = ()
    """The boxes that wrote the contents. There may be several, as for the pieces of a concat."""
    is_read: bool = False
    """Whether the contents have been read, after which the next write replaces them."""


class FusionDiagram(Diagram):
    """The diagram of the viewer's Fusion tab."""

    def __init__(self, trace: CompileTrace, input_count: int, step_times: Mapping[str, str]) -> None:
        """Build the diagram. `step_times` has the time to show for each step, by the step's name."""
        super().__init__()
        planned = trace.planned
        assert planned is not None
        self._trace = trace
        self._step_times = step_times
        self._step_numbers = {step.op: number for number, step in enumerate(trace.steps)}
        self._states: dict[SSAValue, _BufferState] = {}
        self._reads: list[tuple[Box, SSAValue]] = []
        """Every read so far, as (reader, buffer)."""
        self._posts: dict[Route, Box] = {}
        """The box that starts each exchange with other ranks."""

        # After the graph's own arguments, the planned function has the buffers of its outputs.
        names = argument_names(trace.graph)
        output_names = given_names(planned.arg_attrs, len(planned.args))[len(names) :]
        names += [name or "an output" for name in output_names]
        self._argument_names: dict[SSAValue, str] = dict(zip(planned.args, names, strict=True))

        for argument in planned.args[:input_count]:
            name = self._argument_names[argument]
            box = self.add_box("port", None, abridged_line("title", "input", name), *type_lines([argument]))
            box.details["Name"] = [name]
            # An input counts as read, so that a write to it replaces its port as the writer.
            self._states[argument] = _BufferState((box,), is_read=True)
        self._add_block(planned.body.block, None)

    def _state(self, buffer: SSAValue) -> _BufferState:
        return self._states.get(buffer, _BufferState())

    def _add_block(self, block: Block, frame: Frame | None) -> None:
        for op in block.ops:
            if op in self._step_numbers:
                self._add_step(self._step_numbers[op], frame)
            elif op.regions:
                self._add_control_flow(op, frame)

    def _add_control_flow(self, op: Operation, frame: Frame | None) -> None:
        """Add a loop or a branch, with a frame for each of its regions."""
        condition_writers: tuple[Box, ...] = ()
        if isinstance(op, kernels.IfOp | kernels.WhileOp):
            condition_writers = self._state(_buffer_of(op.condition)).writers

        states_before = self._states
        states_after = []
        for region in op.regions:
            self._states = dict(states_before)
            first_box = len(self.boxes)
            first_read = len(self._reads)
            self._add_block(region.block, self.add_frame(body_title(region), frame))
            states_after.append(self._states)

            body = self.boxes[first_box:]
            if body:
                for writer in condition_writers:
                    self.connect(writer, body[0], "condition")
            if not isinstance(op, kernels.IfOp):
                self._add_back_edges(body, self._reads[first_read:])

        # After a branch, the writes of either side may reach a read. A loop has only one region.
        self._states = dict(states_after[-1])
        for buffer, state in states_after[0].items():
            other = self._state(buffer)
            writers = tuple(dict.fromkeys(state.writers + other.writers))
            self._states[buffer] = _BufferState(writers, state.is_read or other.is_read)

    def _add_back_edges(self, body: list[Box], reads: list[tuple[Box, SSAValue]]) -> None:
        """Connect a loop's last writes of each buffer to the reads that come before its first write."""
        positions = {box: position for position, box in enumerate(body)}
        first_write: dict[SSAValue, int] = {}
        # Each box here shows one step, whose number is the only entry in its `kernels`.
        for box, position in positions.items():
            for buffer in tensors_written(self._trace.steps[box.kernels[0]]):
                first_write.setdefault(buffer, position)

        for reader, buffer in reads:
            if buffer in first_write and positions[reader] <= first_write[buffer]:
                for writer in self._states[buffer].writers:
                    if writer in positions:
                        self.connect(writer, reader, "back")

    def _add_step(self, number: int, frame: Frame | None) -> None:
        step = self._trace.steps[number]
        written = tensors_written(step)
        box = self.add_box(
            "kernel",
            frame,
            abridged_line("title", step.name, self._step_times.get(step.name, "")),
            *self._fused_op_lines(step),
            *type_lines(written),
            *self._written_argument_lines(written),
        )
        box.kernels.append(number)

        if isinstance(step.op, kernels.PostOp):
            self._posts[step.op.route.data] = box
        elif isinstance(step.op, kernels.CollectOp) and step.op.route.data in self._posts:
            self.connect(self._posts[step.op.route.data], box)

        for buffer in tensors_read(step):
            writers = self._state(buffer).writers
            self._states[buffer] = _BufferState(writers, is_read=True)
            self._reads.append((box, buffer))
            for writer in writers:
                self.connect(writer, box)
        for buffer in written:
            state = self._state(buffer)
            earlier_writers = () if state.is_read else state.writers
            self._states[buffer] = _BufferState((*earlier_writers, box))

    def _fused_op_lines(self, step: Step) -> list[Line]:
        """Return a line for each node that a step computes, and then its ops that are in no node."""
        # Views are listed only for a step that does nothing else, such as a copy.
        ops = [op for op in step.origins if not isinstance(op, axes.ViewOp)] or step.origins
        node_titles = []
        op_titles = []
        for op in ops:
            node = node_of(op)
            if node:
                node_titles.append((mark_gradient(node.type, op in self._trace.gradients), node.name))
            else:
                op_titles.append(op_title(op))
        node_lines = [abridged_line("row", type, name) for type, name in dict.fromkeys(node_titles)]
        return limit_lines(node_lines + wrap_words("row", op_titles, ", "))

    def _written_argument_lines(self, written: list[SSAValue]) -> list[Line]:
        """Return a note such as `writes y, weight`, if any of the buffers is an output or a variable."""
        names = [self._argument_names[buffer] for buffer in written if buffer in self._argument_names]
        if not names:
            return []
        return limit_lines(wrap_words("note", [f"writes {names[0]}", *names[1:]], ", "))
