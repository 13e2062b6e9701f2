"""One call of a layer as its translation sees it, and the table of translations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.roles import check_shape
from ngraph.frontends.keras.structure import Arguments, Layer, leaves
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.values import unwrap_results
from ngraph.support.dtypes import BOOL, F32, DType, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.keras.scope import Scope


@dataclass(frozen=True)
class LostMask:
    """Only the user's own layer knows what it does to a mask."""

    layer: str


Mask: TypeAlias = SSAValue | LostMask | None


@dataclass(frozen=True)
class Flow:
    """A tensor, with the mask that Keras carries along."""

    value: SSAValue
    mask: Mask = None


def usable(mask: Mask) -> SSAValue | None:
    if isinstance(mask, LostMask):
        raise Invalid(f"it would use the mask that reached '{mask.layer}', which a converter cannot pass on")
    return mask


@dataclass(frozen=True)
class Call:
    scope: Scope
    layer: Layer
    arguments: Arguments
    half_type: DType | None = None
    """The 16-bit type that its inputs were widened from, if it computes in f32 on their behalf."""

    @property
    def build(self) -> PositionalBuilder:
        return self.scope.build

    def since(self, *version: int) -> bool:
        return self.scope.version >= version

    def argument(self, position: int | None, name: str) -> Any:
        if position is not None and position < len(self.arguments.positional):
            return self.arguments.positional[position]
        return self.arguments.named.get(name)

    def flow(self, given: Any) -> Flow:
        if isinstance(given, np.ndarray):
            return Flow(self.build.constant(given, self.layer.name))
        if not isinstance(given, Flow):
            raise Invalid(f"it takes a tensor, but got {given!r}")
        return given

    @property
    def inputs(self) -> list[Flow]:
        """The tensors of the first argument."""
        first = self.argument(0, "inputs") if self.arguments.positional else self.arguments.all(Flow)[:1]
        return [*map(self.flow, leaves(first))]

    @property
    def input(self) -> Flow:
        if len(inputs := self.inputs) != 1:
            raise Invalid(f"it takes one input, but has {len(inputs)}")
        return inputs[0]

    @property
    def x(self) -> SSAValue:
        """The only input, as a float."""
        return self.floating(self.input.value)

    def expr(self) -> Expr:
        """Return the only input, as a float with operators, which broadcast as in NumPy."""
        return self.build.expr(self.x)

    def floating(self, x: SSAValue) -> SSAValue:
        dtype = self.layer.dtype or (dtype_of(x) if kind_of(dtype_of(x)) == "f" else F32)
        return self.build.named.cast(x, dtype if self.half_type is None else F32)

    @property
    def masks(self) -> list[Mask]:
        """For each input: what the call names, or else what came with it."""
        given = leaves(self.arguments.named.get("mask"))
        if all(mask is None for mask in given):
            return [flow.mask for flow in self.inputs]
        return [*map(self.as_mask, given), *[None] * (len(self.inputs) - len(given))]

    def as_mask(self, given: Any) -> SSAValue | None:
        return None if given is None else self.build.named.cast(self.flow(given).value, BOOL)

    def masked(self, y: Expr | SSAValue) -> Flow:
        """Return a result that carries the first input's mask."""
        (value,) = unwrap_results(y)
        return Flow(value, self.masks[0])

    def has(self, role: str) -> bool:
        return role in self.layer.weights

    def weight(self, role: str, dtype: DType | None = None, rank: int | None = None) -> SSAValue:
        x = self.scope.constant(self.layer.weights[role])
        if rank not in (None, len(shape_of(x))):
            raise Invalid(f"its {role} must have {rank} axes, but has the shape {format_shape(shape_of(x))}")
        check_shape(self.layer, role)
        named = self.build.named
        if self.half_type is not None and role.endswith("kernel"):
            x = named.convert(x, self.half_type)  # So that a GPU's tensor cores can read it.
        return x if dtype is None else named.convert(x, dtype)

    def part(self, role: str) -> Call:
        return replace(self, layer=self.layer.parts[role])

    def spatial_rank(self, x: SSAValue) -> int:
        """As in the class's name. x must have that many axes between its batch and its channels."""
        rank = int(next(filter(str.isdigit, self.layer.kind), 2))
        if len(shape_of(x)) != rank + 2:
            raise Invalid(f"it takes {rank + 2} axes, but got the shape {format_shape(shape_of(x))}")
        return rank

    @property
    def has_channels_last(self) -> bool:
        return self.layer.choice("data_format", "channels_last", "channels_first") == "channels_last"


Translation: TypeAlias = Callable[[Call], Expr | SSAValue | Flow | Sequence[Expr | SSAValue | Flow]]
"""A bare value has no mask."""
TRANSLATIONS: dict[str, Translation] = {}


def translates(*kinds: str) -> Callable[[Translation], Translation]:
    """`#` stands for 1D, 2D and 3D."""

    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(_spelled_out(kinds), translation))
        return translation

    return register


ARITHMETIC: set[str] = set()


def computes(*kinds: str) -> Callable[[Translation], Translation]:
    """Register a translation that gets its 16-bit floats as f32, and whose results are then rounded once."""
    ARITHMETIC.update(_spelled_out(kinds))
    return translates(*kinds)


def _spelled_out(kinds: Sequence[str]) -> list[str]:
    return [kind.replace("#", f"{n}D") for kind in kinds for n in (1, 2, 3)]
