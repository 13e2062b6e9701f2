"""The data of the viewer's Memory tab: each buffer's place in its arena, and its live range."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects import func
from xdsl.ir import Attribute, Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.functions import ARENA
from ngraph.dialects.symbolic.lengths import Length, evaluate, names
from ngraph.dialects.tensors import named_type
from ngraph.dialects.walking import nested_ops
from ngraph.runtime.inspection.profile.compile_trace import Step
from ngraph.runtime.inspection.view.titles import body_title


def memory_plan(planned: func.FuncOp, steps: Sequence[Step], lengths: Mapping[str, int]) -> dict[str, Any]:
    """Return a function's memory plan as JSON for memory.js, with sizes and offsets in bytes.

    `lengths` has the values of the dynamic dimensions. A missing value counts as 1. The result lists the
    dimensions that the plan depends on, with None for each missing value.
    A range of steps excludes its "end".
    """
    used_lengths: dict[str, int | None] = {}

    def to_bytes(size: Length) -> int:
        symbols = sorted(names(size))
        used_lengths.update({symbol: lengths.get(symbol) for symbol in symbols})
        return max(evaluate(size, {symbol: lengths.get(symbol, 1) for symbol in symbols}), 0)

    # The call has one arena, and each op that reads a data-dependent dimension may open another.
    # An allocation's owner is the op that opens its arena, or None for the call's own.
    owners = kernels.arena_owners(planned)
    arenas: dict[kernels.MeasureOp | None, dict[str, Any]] = {}
    for measure in dict.fromkeys(owners.values()):
        name = f"arena after {measure.symbol}" if measure else "arena"
        size = measure.arena if measure else planned.attributes[ARENA]
        arenas[measure] = {"name": name, "bytes": to_bytes(_length_in(size)), "buffers": []}

    op_positions = {op: position for position, op in enumerate(nested_ops(planned))}
    step_positions = [op_positions[step.op] for step in steps]
    step_numbers = {step.op: number for number, step in enumerate(steps)}
    for alloc, first_position, last_position in kernels.lifetimes(planned):
        # Convert the live range from positions of ops to numbers of steps. It lasts at least one step.
        start = min(bisect_left(step_positions, first_position), len(steps) - 1)
        end = max(bisect_right(step_positions, last_position), start + 1)
        type = named_type(alloc.result)
        buffer = {
            "name": alloc.result.name_hint or "",
            "type": type.brief(),
            "offset": to_bytes(_length_in(alloc.offset)),
            "bytes": to_bytes(type.nbytes),
            "start": start,
            "end": end,
            "kernels": sorted({step_numbers[op] for op in _users(alloc.result) if op in step_numbers}),
        }
        arenas[owners[alloc]]["buffers"].append(buffer)

    bodies = _control_flow_bodies(planned, step_numbers)
    return {"arenas": list(arenas.values()), "bodies": bodies, "lengths": used_lengths}


def _length_in(attribute: Attribute | None) -> Length:
    """Return the size or the offset in an attribute, or 0 if there is no attribute."""
    if attribute is None:
        return 0
    assert isinstance(attribute, LengthAttr)
    return attribute.data


def _users(buffer: SSAValue) -> list[Operation]:
    """Return the ops that use a buffer, or any slot of it."""
    users = []
    for use in buffer.uses:
        users.append(use.operation)
        if isinstance(use.operation, kernels.SlotOp):
            users += _users(use.operation.result)
    return users


def _control_flow_bodies(planned: func.FuncOp, step_numbers: Mapping[Operation, int]) -> list[dict[str, Any]]:
    """Return the title and the range of steps of each loop body and each side of a branch."""
    bodies = []
    for op in nested_ops(planned):
        for region in op.regions:
            numbers = [step_numbers[inner] for inner in region.walk() if inner in step_numbers]
            if numbers:
                bodies.append({"title": body_title(region), "start": numbers[0], "end": numbers[-1] + 1})
    return bodies
