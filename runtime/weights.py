"""A program's named weights: reading them, replacing them, and what is known of their roles in training."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Operation

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import NAME
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array, kind_of


@dataclass(frozen=True)
class Roles:
    """What a model's source says of its weights. It is kept in the function's attributes, and so is saved."""

    frozen: frozenset[str] = frozenset()
    """The weights that are not parameters."""
    folded: frozenset[str] = frozenset()
    """The parameters that were merged with other tensors or folded into them, and so cannot be trained."""
    unclear: frozenset[str] = frozenset()
    """The weights that may or may not be parameters. They are trained only if the user names them."""
    transposed: Mapping[str, str] = field(default_factory=dict)
    """For each weight that holds the transpose of a parameter, that parameter's name."""

    @staticmethod
    def of(function: func.FuncOp) -> Roles:
        pairs = _names(function, "ng.transposed")
        if len(pairs) % 2:
            raise error_at(function, "ng.transposed must list a parameter's name after each weight's key")
        return Roles(
            frozen=frozenset(_names(function, "ng.frozen")),
            folded=frozenset(_names(function, "ng.folded")),
            unclear=frozenset(_names(function, "ng.unclear")),
            transposed=dict(zip(pairs[::2], pairs[1::2], strict=True)),
        )

    def mark(self, function: func.FuncOp) -> None:
        pairs = self.transposed.items()
        lists = {
            "ng.frozen": sorted(self.frozen),
            "ng.folded": sorted(self.folded),
            "ng.unclear": sorted(self.unclear),
            "ng.transposed": [name for pair in pairs for name in pair],
        }
        for attribute, names in lists.items():
            if names:
                function.attributes[attribute] = ArrayAttr(map(StringAttr, names))


def _names(function: func.FuncOp, attribute: str) -> list[str]:
    listed = function.attributes.get(attribute, ArrayAttr([]))
    if not isinstance(listed, ArrayAttr) or not all(isinstance(name, StringAttr) for name in listed):
        raise error_at(function, f"{attribute} must be a list of names")
    return [name.data for name in listed]


def key_of(op: Operation) -> str | None:
    """The name of a weight, which may be an inline constant. Any other op has none."""
    if isinstance(op, axes.WeightOp):
        return op.key.data
    name = op.attributes.get(NAME) if isinstance(op, axes.ConstantOp) else None
    return name.data if isinstance(name, StringAttr) else None


def float_keys(function: func.FuncOp) -> set[str]:
    """The names of the weights that hold floats."""
    return {
        key
        for op in function.walk()
        if (key := key_of(op)) is not None and kind_of(axes.type_of(op.results[0]).dtype) == "f"
    }


def weights_of(program: Program) -> dict[str, Array]:
    """The values of a program's weights, the inline ones included, in the order of their first use."""
    found = {}
    for op in program.function.walk():
        if isinstance(op, axes.AxesOp) and (key := key_of(op)) is not None:
            is_inline = isinstance(op, axes.ConstantOp)
            found[key] = np.array(op.evaluate([], {})) if is_inline else program.weights[key]
    return found


def with_values(program: Program, values: Mapping[str, Array]) -> Program:
    """A copy of a program in which some weights have other values."""
    module = program.module.clone()
    for op in module.walk():
        if isinstance(op, axes.ConstantOp) and (key := key_of(op)) is not None and key in values:
            op.value = axes.ConstantOp.of(values[key], op.type).value
    weights = {key: values.get(key, old) for key, old in program.weights.items()}
    fallback = program.fallback and with_values(program.fallback, values)
    return replace(program, module=module, weights=weights, fallback=fallback)
