"""Takes the zero points out of integer products, which leaves products of bytes. Axes level in and out.

    sum (a - za) * (w - zw)    becomes    sum a * w  -  za * sum (w - zw)  -  zw * sum a

For weights w, the first correction is a constant if za is. The second is left out if zw is 0. A convolution
is padded with za. Each operand is made signed or unsigned, as the target's microkernel takes it, by adding
128 to its codes and to its zero point. All of this is exact, since integers wrap.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import BYTES, I8, I32, NAMES, U8, Array, DType
from ngraph.support.targets import Target, find_target
from ngraph.transforms.axes.analysis.constants import Constants, splat
from ngraph.transforms.axes.analysis.products import Product, summed_axes
from ngraph.transforms.axes.editing import replace_op
from ngraph.transforms.axes.quantization.matching import dequantized_bytes
from ngraph.transforms.rewriting import AXES, Pass, rewrite

_SIGN_BIT = 0x80


class _Factor(NamedTuple):
    """One operand of a product, which is `codes - zero_point`."""

    codes: SSAValue
    zero_point: SSAValue

    def as_type(self, dtype: DType, build: AxesBuilder) -> "_Factor":
        return _Factor(_shifted(self.codes, dtype, build), _shifted(self.zero_point, dtype, build))


def _shifted(codes: SSAValue, dtype: DType, build: AxesBuilder) -> SSAValue:
    """Return bytes as u8 or as i8, with 128 added or taken away if their type is the other."""
    op = codes.owner
    if type_of(codes).dtype == dtype:
        return codes
    if isinstance(op, axes.ConstantOp):  # A bitcast is never folded.
        values = (op.array.view(U8) ^ _SIGN_BIT).view(dtype)
        return build.full(values, axes.TensorType.of(op.type.lengths, dtype))
    return (build.expr(codes).bitcast(U8) ^ _SIGN_BIT).bitcast(dtype).value


@dataclass
class RetypeActivations(RewritePattern):
    """Makes a `quantize` give the type of byte that products take, so that only one copy is ever stored."""

    dtype: DType
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.QuantizeOp, rewriter: PatternRewriter) -> None:
        # Codes with a scale for each block are left as they are, since their weights can change type instead.
        if op.type.dtype not in BYTES or op.type.dtype == self.dtype or type_of(op.scale).names:
            return
        users = _users_through_moves(op.result)
        if users is None or op.result in self.constants:
            return
        build = AxesBuilder(rewriter.insert)
        op.operands = [op.x, op.scale, _shifted(op.zero_point, self.dtype, build)]
        for user in [op, *users]:
            if isinstance(user, axes.DequantizeOp):
                rewriter.insertion_point = InsertPoint.before(user)
                user.operands = [user.x, user.scale, _shifted(user.zero_point, self.dtype, build)]
            else:
                rewriter.replace_value_with_new_type(
                    user.result, axes.TensorType.of(user.type.lengths, self.dtype)
                )


@dataclass
class FactorOutZeroPoints(RewritePattern):
    """Rewrites an i32 product of codes minus their zero points to one of the bare codes, and corrections."""

    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.DotOp | axes.ConvOp, rewriter: PatternRewriter) -> None:
        sources = dequantized_bytes(op)
        if sources is None or op.type.dtype != I32 or any(splat(source.scale) != 1 for source in sources):
            return
        left, right = (_Factor(source.x, source.zero_point) for source in sources)
        slid = [window.along for window in op.windows.data] if isinstance(op, axes.ConvOp) else []
        varying = {*type_of(left.zero_point).names, *type_of(right.zero_point).names}
        if not varying.isdisjoint([*summed_axes(op), *slid]) or not all(x.needs_no_check for x in sources):
            return
        if isinstance(op, axes.DotOp) and left.codes in self.constants:
            left, right = right, left

        build = AxesBuilder(rewriter.insert)
        left_type, right_type = self._operand_types(op, left, right)
        left = left.as_type(left_type, build)
        right = right.as_type(right_type, build)
        wide_right = build.cast(right.codes, I32)
        if isinstance(op, axes.ConvOp):
            wide_left = build.cast(self._padded(left, op.windows.data, build), I32)
            windows = [replace(window, before=0, after=0) for window in op.windows.data]
            total = build.expr(build.conv(wide_left, wide_right, op.over.data, windows))
        else:
            wide_left = build.cast(left.codes, I32)
            windows = []
            total = build.expr(build.dot(wide_left, wide_right, op.over.data))

        if self._only_value(left.zero_point) != 0:
            centred = build.dequantize(right.codes, build.scalar(1, I32), right.zero_point)
            total -= build.expr(left.zero_point).cast(I32) * build.reduce("sum", centred, summed_axes(op))
        if self._only_value(right.zero_point) != 0:
            sums = build.reduce("sum", wide_left, op.over.data)
            sums = build.pool("sum", sums, windows) if windows else sums
            total -= build.expr(right.zero_point).cast(I32) * sums
        replace_op(op, total.value, rewriter)

    def _operand_types(self, op: Product, left: _Factor, right: _Factor) -> tuple[DType, DType]:
        """Return the types in which the target multiplies two factors fastest."""
        own = type_of(left.codes).dtype, type_of(right.codes).dtype
        # Summing the activations is cheap beside storing a sum of weights for each block.
        shared = set(type_of(left.codes).names) & set(type_of(right.codes).names)
        has_blocks = isinstance(op, axes.DotOp) and not shared <= set(op.over.data)
        wanted = own if has_blocks else (own[0], I8)

        def rank(types: tuple[DType, DType]) -> tuple[int, bool, bool]:
            cost = self.target.microkernel(*(NAMES[dtype] for dtype in types)).cost
            changes_left = types[0] != wanted[0]
            changes_right = types[1] != wanted[1]
            return (cost, changes_left, changes_right) if has_blocks else (cost, changes_right, changes_left)

        return min(product(BYTES, BYTES), key=rank)

    def _only_value(self, zero_point: SSAValue) -> int | None:
        """Return the one number that a zero point is known to hold everywhere, or None."""
        values = self.constants.values(zero_point) if zero_point in self.constants else None
        if values is None or values.size == 0 or values.min() != values.max():
            return None
        return int(values.min())

    def _padded(self, image: _Factor, windows: Sequence[axes.Window], build: AxesBuilder) -> SSAValue:
        """Return an image's codes, padded with its zero point as some windows ask."""
        if not any(window.before or window.after for window in windows):
            return image.codes
        fill = self._only_value(image.zero_point)
        # A pad's fill is a constant. So for any other, the zeros are swapped with it before and after.
        padded = image.codes if fill is not None else build.apply("xor", *image)
        for window in windows:
            padded = build.pad(padded, window.along, window.before, window.after, fill or 0)
        return padded if fill is not None else build.apply("xor", padded, image.zero_point)


def _users_through_moves(codes: SSAValue) -> list[axes.AxesOp] | None:
    """Return the ops that some codes pass through, and the `dequantize` ops that they end in.

    Return None if any other op sees them.
    """
    users: list[axes.AxesOp] = []
    for use in codes.uses:
        op = use.operation
        is_move = isinstance(op, axes.ViewOp) and op.ONLY_MOVES
        is_selection = isinstance(op, axes.PoolOp) and op.kind.data in ("max", "min")
        if isinstance(op, axes.DequantizeOp) and use.index == 0:
            users.append(op)
        elif (is_move or is_selection) and (later := _users_through_moves(op.results[0])) is not None:
            users += [op, *later]
        else:
            return None
    return users


@dataclass(frozen=True)
class IntegerProducts(Pass):
    """The `integer-products` pass."""

    name = "integer-products"
    level = AXES
    target: str = "host"
    weights: Mapping[str, Array] | None = field(default=None, repr=False)
    """The weights' elements, if they are known. A zero point that is all zeros then costs nothing."""

    def run(self, module: ModuleOp) -> None:
        if not ops_of(axes.DequantizeOp, module):
            return
        target = find_target(self.target)
        constants = Constants(module, self.weights)
        costs = {dtype: target.microkernel(NAMES[dtype], "i8").cost for dtype in BYTES}
        if costs[U8] != costs[I8]:
            rewrite(module, [RetypeActivations(min(BYTES, key=costs.__getitem__), constants)], repeat=False)
        rewrite(module, [FactorOutZeroPoints(target, Constants(module, self.weights))], repeat=False)
