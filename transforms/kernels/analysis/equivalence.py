"""Structural equivalence: telling whether two kernels are the same apart from their names."""

from collections.abc import Hashable

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, substitute, variable

_PROPERTIES_WITH_AXIS_NAMES = ("axes", "at", "bounds", "position")


def structural_key(root: Operation) -> Hashable:
    """Return a key that is equal for two kernels, or two functions, whose bodies compute the same thing.

    Values and axes are numbered in order of appearance, so their names do not matter.
    """
    value_numbers: dict[SSAValue, int] = {arg: arg.index for arg in root.regions[0].block.args}
    canonical_axes: dict[str, Length] = {}
    parts: list[Hashable] = []
    for op_number, op in enumerate(root.walk()):
        if isinstance(op, kernels.Scope):
            for axis_number, name in enumerate(op.lengths):
                canonical_axes[name] = variable(f"{op_number}.{axis_number}")
            parts.append(tuple(op.lengths.values()))
        if isinstance(op, kernels.BodyOp):
            parts.append(tuple(substitute(index, canonical_axes) for index in op.indices()))
        # The root's other properties, such as a function's name, are no part of what it computes.
        if op is root:
            continue
        # The properties that name axes have just been recorded in canonical form.
        # An index op's `value` is such a property, whereas a scalar op's `value` is a literal that counts.
        recorded = ("value",) if isinstance(op, kernels.IndexOp) else _PROPERTIES_WITH_AXIS_NAMES
        properties = frozenset((name, value) for name, value in op.properties.items() if name not in recorded)
        values = (*op.operands, *op.results)
        numbers = tuple(value_numbers.setdefault(value, len(value_numbers)) for value in values)
        parts.append((op.name, properties, numbers, op.result_types))
    return tuple(parts)
