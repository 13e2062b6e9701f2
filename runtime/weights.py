"""A program's named weights: reading them, replacing them, and what is known of their roles in training."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.ir import Operation

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import NAME
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array, kind_of
from ngraph.transforms.rewriting import remove_dead_ops


@dataclass(frozen=True)
class Roles:
    """The roles in training that a model's source gives its weights. They are saved in the IR."""

    frozen: frozenset[str] = frozenset()
    """The weights that are not parameters."""
    folded: frozenset[str] = frozenset()
    """The parameters that were merged with other tensors or folded into them, and so cannot be trained."""
    unclear: frozenset[str] = frozenset()
    """The weights that may or may not be parameters. They are trained only if the user names them."""
    transposed: Mapping[str, str] = field(default_factory=dict)
    """The name of the parameter that each transposed weight came from, by the weight's key."""
    custom_gradient: frozenset[str] = frozenset()
    """The parameters whose gradient passes through code that the model does not hold, and so is unknown."""
    state_dict: Mapping[str, str] | None = None
    """The key of the weight or variable behind each entry of a PyTorch module's `state_dict`.

    Such a source says what is a parameter, so no weight's role is guessed from its name or its values.
    """

    @staticmethod
    def of(function: func.FuncOp) -> Roles:
        """Read the roles from a function's attributes."""
        has_state_dict = "ng.state_dict" in function.attributes
        return Roles(
            frozen=frozenset(_listed_names(function, "ng.frozen")),
            folded=frozenset(_listed_names(function, "ng.folded")),
            unclear=frozenset(_listed_names(function, "ng.unclear")),
            transposed=_listed_pairs(function, "ng.transposed", "a parameter's name after each weight's key"),
            custom_gradient=frozenset(_listed_names(function, "ng.custom_gradient")),
            state_dict=_listed_pairs(function, "ng.state_dict", "a key after each name")
            if has_state_dict
            else None,
        )

    def mark(self, function: func.FuncOp) -> None:
        """Write the roles to a function's attributes."""
        lists = {
            "ng.frozen": sorted(self.frozen),
            "ng.folded": sorted(self.folded),
            "ng.unclear": sorted(self.unclear),
            "ng.transposed": list(chain.from_iterable(self.transposed.items())),
            "ng.custom_gradient": sorted(self.custom_gradient),
        }
        lists = {attribute: names for attribute, names in lists.items() if names}
        if self.state_dict is not None:
            lists["ng.state_dict"] = list(chain.from_iterable(self.state_dict.items()))
        for attribute, names in lists.items():
            function.attributes[attribute] = ArrayAttr(map(StringAttr, names))


def _listed_pairs(function: func.FuncOp, attribute: str, contents: str) -> dict[str, str]:
    names = _listed_names(function, attribute)
    if len(names) % 2:
        raise error_at(function, f"{attribute} must list {contents}")
    return dict(zip(names[::2], names[1::2], strict=True))


def _listed_names(function: func.FuncOp, attribute: str) -> list[str]:
    listed = function.attributes.get(attribute, ArrayAttr([]))
    if not isinstance(listed, ArrayAttr) or not all(isinstance(name, StringAttr) for name in listed):
        raise error_at(function, f"{attribute} must be a list of names")
    return [name.data for name in listed]


def key_of(op: Operation) -> str | None:
    """Return the name of the weight, or named inline constant, that an op is, or None for any other op."""
    if isinstance(op, axes.WeightOp):
        return op.key.data
    name = op.attributes.get(NAME) if isinstance(op, axes.ConstantOp) else None
    return name.data if isinstance(name, StringAttr) else None


def remove_dead_ops_but_weights(module: ModuleOp, function: func.FuncOp, keys: Collection[str]) -> None:
    """Remove a program's dead ops, except for some weights, such as those that a `state_dict` needs."""
    listed = {key: op.clone() for op in function.body.ops if (key := key_of(op)) in keys}
    remove_dead_ops(module)
    used = {key_of(op) for op in function.body.ops}
    terminator = function.body.block.last_op
    assert terminator is not None
    function.body.block.insert_ops_before([op for key, op in listed.items() if key not in used], terminator)


def float_keys(function: func.FuncOp) -> set[str]:
    """Return the names of the weights that hold floats."""
    keys = set()
    for op in function.walk():
        key = key_of(op)
        if key is not None and kind_of(axes.type_of(op.results[0]).dtype) == "f":
            keys.add(key)
    return keys


def weights_of(program: Program) -> dict[str, Array]:
    """Return the values of a program's weights, the inline ones included, in the order of their first use."""
    found = {}
    for op in program.function.walk():
        key = key_of(op)
        if key is None:
            continue
        if isinstance(op, axes.ConstantOp):
            found[key] = np.array(op.evaluate([], {}))
        else:
            found[key] = program.weights[key]
    return found


def with_values(program: Program, values: Mapping[str, Array]) -> Program:
    """Return a copy of a program in which some weights have other values."""
    module = program.module.clone()
    for op in module.walk():
        key = key_of(op)
        if isinstance(op, axes.ConstantOp) and key is not None and key in values:
            op.value = axes.ConstantOp.of(values[key], op.type).value
    weights = {key: values.get(key, old) for key, old in program.weights.items()}
    fallback = with_values(program.fallback, values) if program.fallback else None
    return replace(program, module=module, weights=weights, fallback=fallback)
