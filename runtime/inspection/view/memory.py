"""The memory plan: where each buffer lies, and from which step to which."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.functions import ARENA
from ngraph.dialects.symbolic.lengths import Length, evaluate, names
from ngraph.dialects.tensors import named_type
from ngraph.dialects.walking import nested_ops
from ngraph.runtime.inspection.profile.compile_trace import Step
from ngraph.runtime.inspection.view.titles import body_title


def _users(tensor: SSAValue) -> list[Operation]:
    users = [use.operation for use in tensor.uses]
    return users + [op for slot in users if isinstance(slot, kernels.SlotOp) for op in _users(slot.result)]


def memory_plan(planned: func.FuncOp, steps: Sequence[Step], lengths: Mapping[str, int]) -> dict[str, Any]:
    """In bytes, at the given lengths. One that is not known counts as 1, and is listed."""
    used: dict[str, int | None] = {}

    def size(length: Length | LengthAttr | None) -> int:
        length = length.data if isinstance(length, LengthAttr) else length or 0
        used.update({name: lengths.get(name) for name in sorted(names(length))})
        return max(evaluate(length, {name: lengths.get(name, 1) for name in names(length)}), 0)

    positions = {op: position for position, op in enumerate(nested_ops(planned))}
    numbers = {step.op: number for number, step in enumerate(steps)}
    times, owners = [positions[step.op] for step in steps], kernels.arena_owners(planned)
    own = planned.attributes[ARENA]
    assert isinstance(own, LengthAttr)
    arenas: dict[kernels.MeasureOp | None, dict[str, Any]] = {}
    for measure in dict.fromkeys(owners.values()):
        name = f"arena after {measure.symbol}" if measure else "arena"
        arenas[measure] = {"name": name, "bytes": size(measure.arena if measure else own), "buffers": []}
    for alloc, first, last in kernels.lifetimes(planned):
        arenas[owners[alloc]]["buffers"].append(
            {
                "name": alloc.result.name_hint or "",
                "type": named_type(alloc.result).brief(),
                "offset": size(alloc.offset),
                "bytes": size(named_type(alloc.result).nbytes),
                "start": (start := min(bisect_left(times, first), len(steps) - 1)),
                "end": max(bisect_right(times, last), start + 1),
                "kernels": sorted({numbers[op] for op in _users(alloc.result) if op in numbers}),
            }
        )
    bodies = []
    for body in (body for op in positions for body in op.regions):
        if inside := [numbers[op] for op in body.walk() if op in numbers]:
            bodies.append({"title": body_title(body), "start": inside[0], "end": inside[-1] + 1})
    return {"arenas": list(arenas.values()), "bodies": bodies, "lengths": used}
