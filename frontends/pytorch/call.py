"""One call of an ATen operator as its translation sees it, and the table of those translations.

A translation is a function of the `Call` and then of the operator's arguments, in the order of its schema:

    @translates("transpose", "swapaxes")
    def transpose(op: Call, x: SSAValue, first: int, second: int) -> SSAValue:

A name stands for all of an operator's overloads, unless it has one, as "max.dim" does. Arguments that say
where and how the result is stored, such as `device` and `dtype`, are left out. `op.dtype` is the result's.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, SymInt
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Integer, PositionalBuilder, normalize_axis, shape_of
from ngraph.frontends.pytorch.tensors import real_dtype
from ngraph.support.dtypes import DType, kind_of, widened
from ngraph.support.third_party.torch import schema_of, tree_leaves

if TYPE_CHECKING:
    from ngraph.frontends.pytorch.translation import Translator

Scalar: TypeAlias = Integer | float
"""A Python number, a symbolic length, or a scalar that the program computes."""
Function = TypeVar("Function", bound=Callable[..., Any])

_STORAGE_ARGUMENTS = frozenset(
    [
        "dtype",
        "generator",
        "layout",
        "device",
        "pin_memory",
        "memory_format",
        "non_blocking",
        "cudnn_enable",
        "cudnn_enabled",
    ]
)


class Complex(NamedTuple):
    """A complex tensor, which exists only while importing."""

    real: SSAValue
    imag: SSAValue


class Operands(Enum):
    """The ways in which an operator's arguments are prepared for its translation."""

    AS_GIVEN = auto()
    WIDENED = auto()
    """16-bit floats become f32, and the results are rounded back."""
    PROMOTED = auto()
    """Each tensor and `Scalar` becomes an `Expr` of the type that PyTorch computes the operator in."""


class Translation(NamedTuple):
    function: Callable[..., Any]
    operands: Operands


TRANSLATIONS: dict[str, Translation] = {}
COMPLEX_TRANSLATIONS: dict[str, Translation] = {}
"""The translations for calls that take or return a complex tensor."""


def register(
    names: Sequence[str], operands: Operands, table: dict[str, Translation] = TRANSLATIONS
) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        for name in names:
            assert name not in table, f"{name} has two translations"
            table[name] = Translation(function, operands)
        return function

    return add


def translates(*names: str) -> Callable[[Function], Function]:
    return register(names, Operands.AS_GIVEN)


def translates_in_f32(*names: str) -> Callable[[Function], Function]:
    return register(names, Operands.WIDENED)


def translates_pointwise(*names: str) -> Callable[[Function], Function]:
    return register(names, Operands.PROMOTED)


def operator_name(target: Any) -> str:
    """Return the name of a node's target, such as "add.Tensor", "prims.add.default" or "operator.mul"."""
    if schema_of(target) is not None:
        return str(target).removeprefix("aten.")
    if isinstance(target, torch.library.CustomOpDef) or not hasattr(target, "namespace"):
        module = getattr(target, "__module__", "").lstrip("_")
        return f"{module}.{getattr(target, '__name__', target)}"
    return f"{target.namespace}.{target.name()}"


def traced(argument: Any) -> Any:
    """Return what an argument of a node was in the trace: fake tensors and symbolic numbers for its nodes."""
    return torch.fx.node.map_arg(argument, lambda node: node.meta.get("val"))


def traced_tensors(node: torch.fx.Node) -> list[torch.Tensor]:
    """Return the fake tensors that a node takes and returns."""
    values = tree_leaves(traced([node, *node.all_input_nodes]))
    return [value for value in values if isinstance(value, torch.Tensor)]


def translation_of(node: torch.fx.Node) -> Translation | None:
    """Return the translation for a node's overload, or else for its operator, or None if it has neither."""
    tensors = traced_tensors(node)
    if any(real_dtype(x.dtype) is None or x.layout != torch.strided or x.is_nested for x in tensors):
        return None
    if node.kwargs.get("generator") is not None:
        return None
    table = COMPLEX_TRANSLATIONS if any(x.is_complex() for x in tensors) else TRANSLATIONS
    name = operator_name(node.target)
    if name in table or schema_of(node.target) is None:
        return table.get(name)
    translation = table.get(name.rpartition(".")[0])
    return translation if translation and _takes_arguments(translation.function, node.target) else None


@cache
def _takes_arguments(function: Callable[..., Any], overload: Any) -> bool:
    """Tell whether an operator's translation has the parameters of one overload, which may be a rare one."""
    parameters = [each for each in schema_of(overload).arguments if each.name not in _STORAGE_ARGUMENTS]
    positional = [each for each in parameters if not each.kwarg_only]
    named = {each.name: each for each in parameters if each.kwarg_only}
    try:
        inspect.signature(function).bind(None, *positional, **named)
    except TypeError:
        return False
    return True


def schema_arguments(node: torch.fx.Node) -> list[tuple[Any, Any]]:
    """Return each parameter of a node's operator that a translation takes, with the argument or default."""
    pairs = []
    for position, parameter in enumerate(schema_of(node.target).arguments):
        if position < len(node.args):
            argument = node.args[position]
        else:
            argument = node.kwargs.get(parameter.name, parameter.default_value)
        if parameter.name not in _STORAGE_ARGUMENTS:
            pairs.append((parameter, argument))
    return pairs


@dataclass(frozen=True)
class Call:
    """The node that is being translated, with the conversions that many translations need."""

    build: PositionalBuilder
    node: torch.fx.Node
    translator: Translator

    @property
    def name(self) -> str:
        """The operator's name without its overload or its namespace, such as "add"."""
        return str(schema_of(self.node.target).name.partition("::")[2])

    @property
    def dtype(self) -> DType:
        """The element type of the first result."""
        first = next(x for x in tree_leaves(traced(self.node)) if isinstance(x, torch.Tensor))
        dtype = real_dtype(first.dtype)
        assert dtype is not None
        return dtype

    @property
    def working_dtype(self) -> DType:
        """The type in which the first result is computed, before it is rounded."""
        return widened(self.dtype)

    def is_used(self, result: int) -> bool:
        """Tell whether the graph reads one of the operator's several results."""
        return any(user.op == "output" or user.args[1] == result for user in self.node.users)

    def tensor(self, value: Scalar, dtype: DType) -> SSAValue:
        """Return a tensor or a number as a tensor of some type. An integer that is out of range wraps."""
        named = self.build.named
        if isinstance(value, SSAValue):
            return named.convert(value, dtype)
        if isinstance(value, SymInt):
            return self.build.evaluator.tensor(value, dtype)
        with np.errstate(all="ignore"):
            exact = np.array(value, np.float64 if kind_of(dtype) == "f" else None)
            return named.scalar(exact.astype(dtype), dtype)

    def expr(self, value: Scalar, dtype: DType | None = None) -> Expr:
        """Return a tensor or a number as an expression, by default in the working type."""
        return self.build.expr(self.tensor(value, dtype or self.working_dtype))

    def length(self, number: Integer) -> Length:
        return self.build.evaluator.length(number)

    def shape(self, numbers: Sequence[Integer]) -> list[Length]:
        return [self.length(number) for number in numbers]

    def at_least_1d(self, x: SSAValue) -> SSAValue:
        """Give a scalar one axis, as PyTorch does for an operator that takes a `dim`."""
        return x if shape_of(x) else self.build.unsqueeze(x, [0])

    def along(self, x: SSAValue, dim: int | None) -> tuple[SSAValue, int]:
        """Return x with at least one axis, and the position of `dim`. For a `dim` of None, x is flattened."""
        if dim is None:
            return self.build.reshape(x, [-1] if 0 not in shape_of(x) else [0]), 0
        x = self.at_least_1d(x)
        return x, normalize_axis(dim, len(shape_of(x)))


def reduced_axes(x: SSAValue, dims: int | Sequence[int] | None) -> list[int]:
    """Return the positions of the axes that a reduction's `dim` lists. None and [] mean all of them."""
    rank = len(shape_of(x))
    listed = [dims] if isinstance(dims, int) else dims
    if not listed or rank == 0:
        return list(range(rank))
    return [normalize_axis(dim, rank) for dim in listed]


def is_empty_list(dims: object) -> bool:
    return isinstance(dims, Sequence) and not dims


def per_axis(values: Any, rank: int) -> list[Any]:
    """Return a setting such as a stride for each spatial axis. PyTorch lets one number stand for all."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * rank if len(listed) == 1 else listed
