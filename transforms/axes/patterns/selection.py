"""Chooses how an argsort is computed, by its keys, by how many of its positions are used, and by the device.

A CPU sorts i64, each of which packs a 32-bit key above its position. Wider keys take two such sorts. A GPU
has only the network that `axes.argsort` decomposes into. Without a filter such as the CPU's, the first k
positions are found by sorting only the k blocks that have the lowest minima.
"""

from dataclasses import dataclass
from math import isqrt

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NameAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, TensorType, type_of
from ngraph.dialects.tensor_axes.sorting import sort_keys
from ngraph.support.dtypes import I32, I64, extremes
from ngraph.transforms.axes.editing import replace_op

MAX_FULL_SORT = 256
"""The longest axis that is never cut into blocks."""
DEFAULT_BLOCK_SIZE = 32
"""The block size where the length or k is dynamic."""
MIN_BLOCK_SIZE = 4
"""The smallest block size that is faster than sorting the whole axis."""


@dataclass
class ChooseSort(RewritePattern):
    """Rewrites an argsort, with any slice of its first positions, to the best method for a device."""

    is_for_cpu: bool

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ArgsortOp, rewriter: PatternRewriter) -> None:
        along = op.along.data
        length = op.type.lengths[along]
        build = AxesBuilder(rewriter.insert)
        sorter = _Sorter(build, along, self.is_for_cpu)
        prefixes = _prefix_slices(op)
        if not prefixes and self.is_for_cpu:
            replace_op(op, sorter.by_sorting(sort_keys(build.expr(op.x)).value, length), rewriter)
        for prefix in prefixes:
            # The new ops take the slice's place, where its length is known, and still check that length.
            rewriter.insertion_point = InsertPoint.before(prefix)
            build.require(axes.Requirement.at_most(prefix.count, length, _too_few(prefix)))
            replace_op(prefix, sorter.lowest(sort_keys(build.expr(op.x)).value, prefix.count), rewriter)


class SortByPositions(RewritePattern):
    """Rewrites an `axes.sort` to a gather at an argsort, for a device that has no other way to sort."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.SortOp, rewriter: PatternRewriter) -> None:
        build = AxesBuilder(rewriter.insert)
        along = op.along.data
        positions = build.slice(build.argsort(op.x, along), along, 0, op.count)
        replace_op(op, build.reorder(build.gather(op.x, {along: positions}), op.type.names), rewriter)


def _prefix_slices(op: axes.ArgsortOp) -> list[axes.SliceOp]:
    """Return an argsort's users, if each takes its first few positions, and none is in a loop."""
    users = [use.operation for use in op.result.uses]
    prefixes = [
        user
        for user in users
        if isinstance(user, axes.SliceOp)
        and (user.along, user.start.data, user.step.data) == (op.along, 0, 1)
        and _runs_at_most_once(user, op)
    ]
    return prefixes if len(prefixes) == len(users) else []


def _runs_at_most_once(user: Operation, producer: Operation) -> bool:
    """Tell whether only branches, and no loops, lie between a producer's block and a user."""
    if user.parent is producer.parent:
        return True
    owner = user.parent_op()
    return isinstance(owner, axes.IfOp) and _runs_at_most_once(owner, producer)


def _too_few(prefix: axes.SliceOp) -> str:
    return list(prefix.requirements())[-1].message


@dataclass
class _Sorter:
    """Builds the i32 positions of the k lowest integer keys along an axis, in stable order."""

    build: AxesBuilder
    along: str
    is_for_cpu: bool

    def lowest(self, keys: SSAValue, k: Length) -> SSAValue:
        block_size = _block_size(type_of(keys).lengths[self.along], k)
        has_filter = self.is_for_cpu and type_of(keys).dtype.itemsize == I32.itemsize
        if has_filter or block_size < MIN_BLOCK_SIZE:
            return self.by_sorting(keys, k)
        return self._by_blocks(keys, k, block_size)

    def by_sorting(self, keys: SSAValue, k: Length) -> SSAValue:
        build = self.build
        type = type_of(keys)
        length = type.lengths[self.along]
        if not self.is_for_cpu:
            return build.slice(build.argsort(keys, self.along), self.along, 0, k)
        if length in (0, 1):
            return build.full(0, TensorType.of(type.lengths | {self.along: k}, I32))
        signed = build.expr(keys)
        if type.dtype.kind == "u":
            # Flipping the top bit turns the order of unsigned numbers into a signed one.
            bits = 8 * type.dtype.itemsize
            signed = (signed ^ 2 ** (bits - 1)).bitcast(I32 if bits == 32 else I64)
        if signed.dtype == I32:
            return self._sort_packed(signed.cast(I64) * 2**32, k)
        by_low_half = self._sort_packed((signed ^ 2**31) * 2**32, length)
        high_halves = build.expr(build.gather(signed.value, {self.along: by_low_half})) & -(2**32)
        return build.gather(by_low_half, {self.along: self._sort_packed(high_halves, k)})

    def _sort_packed(self, keys: Expr, k: Length) -> SSAValue:
        """Sort i64 keys whose low halves are zero, with their positions there to break ties."""
        build = self.build
        lengths = type_of(keys.value).lengths
        packed = keys | build.iota(Axis(self.along, lengths[self.along]), I64)
        result = TensorType.of(lengths | {self.along: k}, I64)
        return build.cast(build.make(axes.SortOp, [packed.value], result, along=NameAttr(self.along)), I32)

    def _by_blocks(self, keys: SSAValue, k: Length, block_size: int) -> SSAValue:
        build = self.build
        along = self.along
        type = type_of(keys)
        in_block = fresh_name("in_block", type.names)
        block_count = ceildiv(type.lengths[along], block_size)
        # The padding has the highest key, and loses every tie because it comes last.
        _, highest = extremes(type.dtype)
        padded = build.slice(
            build.pad(keys, along, 0, block_size, highest), along, 0, block_count * block_size
        )
        blocks = build.split(padded, along, {along: block_count, in_block: block_size})

        chosen_count = minimum(k, block_count)
        chosen = self.by_sorting(build.reduce("min", blocks, [in_block]), chosen_count)
        # The blocks return to their original order, so that ties still go by position.
        chosen = build.gather(chosen, {along: self.by_sorting(chosen, chosen_count)})

        by_block = build.expr(chosen) * block_size + build.iota(Axis(in_block, block_size), I32)
        indices = build.reorder(build.merge(by_block.value, [along, in_block], along), type.names)
        candidates = build.reorder(build.gather(padded, {along: indices}), type.names)
        return build.gather(indices, {along: self.by_sorting(candidates, k)})


def _block_size(length: Length, k: Length) -> int:
    """Return a power of two that gives about as many blocks as there are elements in k of them."""
    if isinstance(length, int) and length <= MAX_FULL_SORT:
        return 1
    if not isinstance(length, int) or not isinstance(k, int):
        return DEFAULT_BLOCK_SIZE
    ideal = isqrt(length // max(k, 1))
    return 1 << max(ideal.bit_length() - 1, 0)
