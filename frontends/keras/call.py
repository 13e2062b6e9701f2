"""One call of a layer as its translation sees it, and the table of translations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.arguments import Arguments, leaves
from ngraph.frontends.keras.structure import Layer
from ngraph.frontends.keras.weight_roles import check_weight_shape
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.values import unwrap_results
from ngraph.support.dtypes import BOOL, F32, DType, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.keras.scope import Scope


@dataclass(frozen=True)
class LostMask:
    """A stand-in for a mask that reached a user's converter, which cannot say what happens to a mask."""

    layer: str
    """The name of the layer that the converter stands for."""


Mask: TypeAlias = SSAValue | LostMask | None
"""A boolean tensor that is false at the steps to ignore, such as a sequence's padding. None means no mask."""


@dataclass(frozen=True)
class MaskedTensor:
    """A tensor, with any mask that Keras carries along with it from layer to layer."""

    value: SSAValue
    mask: Mask = None


def known_mask(mask: Mask) -> SSAValue | None:
    """Return a mask, or None, for a layer to compute with. A lost mask is refused."""
    if isinstance(mask, LostMask):
        raise Invalid(f"it would use the mask that reached '{mask.layer}', which a converter cannot pass on")
    return mask


@dataclass(frozen=True)
class Call:
    """A layer and the arguments of one of its calls, with the helpers that translations share."""

    scope: Scope
    layer: Layer
    arguments: Arguments
    half_type: DType | None = None
    """The 16-bit type that the inputs were widened from, or None if they were not widened."""

    @property
    def build(self) -> PositionalBuilder:
        return self.scope.build

    @property
    def keras_version(self) -> tuple[int, ...]:
        """The major and minor version of the Keras that saved the model, whose behaviour is imitated."""
        return self.scope.keras_version

    def for_sublayer(self, attribute: str) -> Call:
        """Return a call of one of the layer's sublayers, with the same arguments."""
        return replace(self, layer=self.layer.sublayers[attribute])

    # Arguments.

    def argument(self, name: str, position: int | None = None) -> Any:
        """Return an argument that is passed by name, or perhaps at a position. None means it is absent."""
        if position is not None and position < len(self.arguments.positional):
            return self.arguments.positional[position]
        return self.arguments.named.get(name)

    def as_tensor(self, argument: Any) -> MaskedTensor:
        """Check that an argument is a tensor, and return it. An array from the config becomes a constant."""
        if isinstance(argument, np.ndarray):
            return MaskedTensor(self.build.constant(argument, self.layer.name))
        if not isinstance(argument, MaskedTensor):
            raise Invalid(f"it takes a tensor, but got {argument!r}")
        return argument

    @property
    def inputs(self) -> list[MaskedTensor]:
        """The tensors of the first argument, or just the first tensor if all arguments are passed by name."""
        if not self.arguments.positional:
            return self.arguments.all(MaskedTensor)[:1]
        return [self.as_tensor(leaf) for leaf in leaves(self.arguments.positional[0])]

    @property
    def input(self) -> SSAValue:
        """The only input, without its mask."""
        inputs = self.inputs
        if len(inputs) != 1:
            raise Invalid(f"it takes one input, but has {len(inputs)}")
        return inputs[0].value

    def float_input(self) -> SSAValue:
        """Return the only input, as a float."""
        return self.to_float(self.input)

    def expr(self) -> Expr:
        """Return the only input, as a float with operators, which broadcast as in NumPy."""
        return self.build.expr(self.float_input())

    def to_float(self, x: SSAValue) -> SSAValue:
        """Cast a tensor to the layer's float type. Without one, a float stays and all else becomes f32."""
        dtype = self.layer.dtype
        if dtype is None:
            dtype = dtype_of(x) if kind_of(dtype_of(x)) == "f" else F32
        # If the inputs were widened, the layer computes in f32, and its results are rounded afterwards.
        return self.build.named.cast(x, dtype if self.half_type is None else F32)

    # Masks.

    @property
    def masks(self) -> list[Mask]:
        """The mask of each input: from the `mask` argument if there is one, or else from the input itself."""
        explicit = leaves(self.argument("mask"))
        if all(mask is None for mask in explicit):
            return [x.mask for x in self.inputs]
        masks: list[Mask] = [self.as_mask(mask) for mask in explicit]
        missing_count = len(self.inputs) - len(masks)
        return masks + [None] * missing_count

    def as_mask(self, argument: Any) -> SSAValue | None:
        """Return an argument as a boolean tensor, or None if it is None."""
        if argument is None:
            return None
        return self.build.named.cast(self.as_tensor(argument).value, BOOL)

    def with_input_mask(self, y: Expr | SSAValue) -> MaskedTensor:
        """Return a result that carries the first input's mask."""
        (value,) = unwrap_results(y)
        return MaskedTensor(value, self.masks[0])

    # Weights.

    def has_weight(self, role: str) -> bool:
        return role in self.layer.weights

    def weight(self, role: str, dtype: DType | None = None, rank: int | None = None) -> SSAValue:
        """Return a weight such as "kernel", converted to any `dtype`. It must have `rank` axes, if given."""
        x = self.scope.weight_value(self.layer.weights[role])
        if rank is not None and len(shape_of(x)) != rank:
            raise Invalid(f"its {role} must have {rank} axes, but has the shape {format_shape(shape_of(x))}")
        check_weight_shape(self.layer, role)
        named = self.build.named
        if self.half_type is not None and role.endswith("kernel"):
            # Keras too rounds the kernel to the layer's type. Even if it is widened again below, a GPU's
            # tensor cores can then read it in 16 bits.
            x = named.convert(x, self.half_type)
        return x if dtype is None else named.convert(x, dtype)

    # Images.

    def spatial_rank(self, x: SSAValue) -> int:
        """Return the 1, 2 or 3 in the class's name, or else 2. Check that x has that many spatial axes."""
        # The classes without a digit, such as Resizing, work on 2D images.
        digits = [character for character in self.layer.builtin_class if character.isdigit()]
        rank = int(digits[0]) if digits else 2
        if len(shape_of(x)) != rank + 2:
            raise Invalid(f"it takes {rank + 2} axes, but got the shape {format_shape(shape_of(x))}")
        return rank

    def spatial_axes(self, x: SSAValue) -> range:
        """Return the positions of x's axes other than its batch and its channels."""
        first = 1 if self.has_channels_last else 2
        return range(first, first + self.spatial_rank(x))

    @property
    def has_channels_last(self) -> bool:
        return self.layer.choice("data_format", "channels_last", "channels_first") == "channels_last"


Translation: TypeAlias = Callable[
    [Call], Expr | SSAValue | MaskedTensor | Sequence[Expr | SSAValue | MaskedTensor]
]
"""A function that builds a call's IR and returns its outputs. Only a `MaskedTensor` passes a mask on."""
TRANSLATIONS: dict[str, Translation] = {}
"""The translation of each supported layer and op, by `Layer.operator`."""
COMPUTED_IN_F32: set[str] = set()
"""The keys of the translations that `translates_in_f32` registered."""


def translates(*operators: str) -> Callable[[Translation], Translation]:
    """Return a decorator that registers a translation. In a name, `#` stands for 1D, 2D and 3D."""

    def register(translation: Translation) -> Translation:
        for operator in _expand_ranks(operators):
            TRANSLATIONS[operator] = translation
        return translation

    return register


def translates_in_f32(*operators: str) -> Callable[[Translation], Translation]:
    """Return a decorator like `translates`, for a translation that gets its 16-bit floats as f32."""
    COMPUTED_IN_F32.update(_expand_ranks(operators))
    return translates(*operators)


def _expand_ranks(operators: Sequence[str]) -> list[str]:
    """Spell out each name such as `Conv#` as `Conv1D`, `Conv2D` and `Conv3D`.

    A name without `#` just comes three times, which is harmless since the names become keys.
    """
    return [operator.replace("#", f"{rank}D") for operator in operators for rank in (1, 2, 3)]
