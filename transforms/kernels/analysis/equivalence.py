"""Structural equivalence: telling whether two kernels are the same apart from their names."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, substitute, symbol, variable
from ngraph.dialects.walking import nested_ops

_PROPERTIES_WITH_AXIS_NAMES = ("axes", "at", "bounds", "position")


class Form(NamedTuple):
    """A kernel or a function, with its values and axes numbered in order of appearance."""

    skeleton: Hashable
    """All but the lengths and the indices."""
    lengths: dict[kernels.Scope, tuple[Length, ...]]
    indices: dict[kernels.BodyOp, tuple[Length, ...]]
    """The indices of each op that has any, in terms of the numbered axes."""
    axes: dict[str, Length]
    """The axis or the symbol that each numbered one stands for."""

    @staticmethod
    def of(root: Operation, ignored: Collection[str] = (), symbols: Sequence[str] = ()) -> "Form":
        """Return the form of `root`'s body, leaving out the properties that are `ignored`.

        The given `symbols` are numbered too.
        """
        value_numbers: dict[SSAValue, int] = {arg: arg.index for arg in root.regions[0].block.args}
        numbered_axes: dict[str, Length] = {name: symbol(str(number)) for number, name in enumerate(symbols)}
        parts: list[Hashable] = []
        lengths = {}
        indices = {}
        axes: dict[str, Length] = {f"?{number}": variable(name) for number, name in enumerate(symbols)}
        for op_number, op in enumerate((root, *nested_ops(root))):
            if isinstance(op, kernels.Scope):
                for axis_number, (name, _) in enumerate(op.axes.data):
                    numbered_axes[name] = variable(f"{op_number}.{axis_number}")
                    axes[f"{op_number}.{axis_number}"] = variable(name)
                lengths[op] = tuple([substitute(length, numbered_axes) for _, length in op.axes.data])
            if isinstance(op, kernels.BodyOp) and op.indices():
                indices[op] = tuple([substitute(index, numbered_axes) for index in op.indices()])
            # The root's other properties, such as a function's name, are no part of what it computes.
            if op is root:
                continue
            # An index op's `value` names axes, whereas a scalar op's `value` is a literal that counts.
            recorded = ("value",) if isinstance(op, kernels.IndexOp) else _PROPERTIES_WITH_AXIS_NAMES
            kept = [pair for pair in op.properties.items() if pair[0] not in (*recorded, *ignored)]
            values = (*op.operands, *op.results)
            numbers = [value_numbers.setdefault(value, len(value_numbers)) for value in values]
            parts.append((op.name, frozenset(kept), *numbers, *[result.type for result in op.results]))
        return Form(tuple(parts), lengths, indices, axes)


def structural_key(root: Operation) -> Hashable:
    """Return a key that is equal for two kernels, or two functions, whose bodies compute the same thing."""
    form = Form.of(root)
    return form.skeleton, tuple(form.lengths.values()), tuple(form.indices.values())
