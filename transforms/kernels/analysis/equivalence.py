"""Telling whether two kernels do the same."""

from collections.abc import Hashable

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, substitute, variable

_HOLD_NAMES = ("axes", "at", "bounds", "position")


def structure(root: Operation) -> Hashable:
    """All that decides what the ops inside another do, with values and axes numbered as they appear."""
    numbers: dict[SSAValue, int] = {arg: arg.index for arg in root.regions[0].block.args}
    axes: dict[str, Length] = {}
    parts: list[Hashable] = []
    for position, op in enumerate(root.walk()):
        if isinstance(op, kernels.Scope):
            axes |= {name: variable(f"{position}.{i}") for i, name in enumerate(op.lengths)}
            parts.append(tuple(op.lengths.values()))
        if isinstance(op, kernels.BodyOp):
            parts.append(tuple(substitute(index, axes) for index in op.indices()))
        if op is not root:
            named = ("value",) if isinstance(op, kernels.IndexOp) else _HOLD_NAMES
            properties = frozenset(item for item in op.properties.items() if item[0] not in named)
            values = tuple(numbers.setdefault(x, len(numbers)) for x in (*op.operands, *op.results))
            parts.append((op.name, properties, values, op.result_types))
    return tuple(parts)
