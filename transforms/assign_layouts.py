"""Decides the order of each tensor's axes in memory, and converts where a kernel needs another.

Layout level in and out. Kernels are visited in order, so a choice flows on to those that follow:

- A tiled contraction writes its columns innermost, which is channels-last for a convolution.
- Any other kernel writes in the order in which its largest input lies.
- Arguments, results and the values that loops carry stay row-major.

A tiled contraction's right operand is packed into panels, and its left one is copied only if no pointer
can walk it. Conversions are ordinary kernels: `hoist-constants` moves those of weights out of the call.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Bound, IndicesAttr, LiteralAttr, fresh_name
from ngraph.dialects.diagnostics import error_at
from ngraph.support.lengths import Length, ceildiv, is_symbol, names, stride, substitute, typical, variable
from ngraph.transforms.kernel_tools.building import Body, copy_of, kernel_of
from ngraph.transforms.kernel_tools.constants import Constants
from ngraph.transforms.kernel_tools.contractions import Contraction, Operand
from ngraph.transforms.kernel_tools.editing import bound_names, reindex
from ngraph.transforms.kernel_tools.inlining import tidy
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

PACK_ABOVE_BYTES = 2**16
"""A smaller right operand stays in cache however it lies, so it is read in place if its columns adjoin."""


def _permute_result(kernel: kernels.KernelOp, position: int, order: Sequence[int]) -> None:
    result, out = kernel.results[position], kernel.body.block.args[position]
    if list(order) == sorted(order) or kernels.is_pinned(result):
        return
    old = kernels.type_of(result)
    new = kernels.TensorType.of(dict(old.data.axes[axis] for axis in order), old.dtype)
    for value in (result, out):
        for use in Rewriter.replace_value_with_new_type(value, new).uses:
            access = use.operation
            assert isinstance(access, kernels.AccessOp)
            access.at = IndicesAttr(tuple(access.at.data[axis] for axis in order))


def _writes(kernel: kernels.KernelOp) -> list[tuple[int, kernels.WriteOp]]:
    """The position of each result, with the last write to it."""
    last = {write.tensor: write for write in kernel.writes()}
    return [(out.index, last[out]) for out in kernel.body.block.args if out in last]


@dataclass
class _Converting(RewritePattern):
    constants: Constants

    def insert(self, conversion: kernels.KernelOp, rewriter: PatternRewriter) -> SSAValue:
        rewriter.insert(conversion)
        reindex(conversion, {})
        tidy(conversion, rewriter)
        self.constants.consider(conversion)
        return conversion.results[0]

    def make_innermost(self, read: kernels.ReadOp, axis: str, rewriter: PatternRewriter) -> bool:
        """Read from a copy in which `axis` moves one element at a time, if a reordering gives that."""
        moved = [i for i, index in enumerate(read.at.data) if axis in names(index)]
        if len(moved) != 1 or stride(read.at.data[moved[0]], axis) != 1:
            return False
        order = [i for i in range(len(read.at.data)) if i not in moved] + moved
        source = kernels.type_of(read.tensor).names
        read.operands[0] = self.insert(copy_of(read.tensor, [source[i] for i in order]), rewriter)
        read.at = IndicesAttr(tuple(read.at.data[i] for i in order))
        return True


class FollowInput(_Converting):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if op.tile:
            return
        for position, write in _writes(op):
            near = [r for r in op.reads() if r.tensor in op.inputs() and next(write.scopes()).is_ancestor(r)]
            if lead := max(near, key=self._claim, default=None):
                _permute_result(op, position, self._order_like(write, lead))
        if op in self.constants or not op.results:
            return
        # Constants are free to convert, so they follow the result: a depthwise filter goes channels-last.
        write = op.writes()[-1]
        fastest = next((name for name in op.lengths if stride(write.offset, name) == 1), None)
        for read in op.reads():
            looked_up = any(isinstance(scope, kernels.LookupOp) for scope in read.scopes())
            if fastest and read.tensor in self.constants and read.distance(fastest) > 1 and not looked_up:
                self.make_innermost(read, fastest, rewriter)

    def _claim(self, read: kernels.ReadOp) -> tuple[bool, int]:
        return read.tensor not in self.constants, typical(kernels.type_of(read.tensor).size)

    @staticmethod
    def _order_like(write: kernels.WriteOp, lead: kernels.ReadOp) -> list[int]:
        """Sort the result's axes by their distances in `lead`. Those that do not move it stay put."""
        distances = [
            min(
                (
                    d
                    for name in names(index)
                    if not is_symbol(name) and 0 < (d := lead.distance(name)) < kernels.UNEVEN
                ),
                default=0,
            )
            for index in write.at.data
        ]
        moving = iter(sorted((i for i, d in enumerate(distances) if d), key=lambda i: -distances[i]))
        return [next(moving) if distance else i for i, distance in enumerate(distances)]


class LayOutContraction(_Converting):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.tile or not op.results:
            return
        if (contraction := Contraction.match(op)) is None:
            raise error_at(op, "has a tile, but is not a sum of products of two reads")
        column = op.axes.data[-1].name
        for position, write in _writes(op):
            indices = write.at.data
            _permute_result(
                op, position, sorted(range(len(indices)), key=lambda i: column in names(indices[i]))
            )
        self._stream_left(contraction, rewriter)
        if not self._streams_in_place(contraction):
            self._pack_right(contraction, rewriter)

    def _stream_left(self, contraction: Contraction, rewriter: PatternRewriter) -> None:
        """Order the sum so that its last axis is one along which a pointer can walk each row."""
        stage, left = contraction.stage, contraction.left
        lengths = {name: length for name, length in stage.axes.data if length != 1} or stage.lengths
        if not lengths:  # An outer product.
            lengths = {fresh_name("once", bound_names(stage)): 1}
        reindex(stage, dict.fromkeys(stage.lengths.keys() - lengths.keys(), 0))
        order = sorted(lengths, key=lambda name: -left.read.distance(name))
        walkable = [name for name in order if left.step(name) is not None]
        if left.bounds:  # A row outside them walks a run of zeros instead, which has a fixed size.
            walkable = [name for name in walkable if isinstance(lengths[name], int)]
        inner = max(
            walkable, key=lambda name: (min(typical(lengths[name]), 16), order.index(name)), default=None
        )
        if inner and len(order) > 1 and left.step(order[-1]) == 1 and not left.bounds:
            inner = order[-1]  # Short or not, `order-loops` can often join it to the axis outside it.
        if inner and (
            not left.bounds or left.step(inner) == 1 or self.make_innermost(left.read, inner, rewriter)
        ):
            order.sort(key=lambda name: name == inner)
        else:
            kept = [axis for axis in stage.kernel.axes.data if axis.name in left.axes]
            axes = dict(kept) | {name: lengths[name] for name in order}
            self._replace_with_copy(left, axes, {}, [], [variable(name) for name in axes], rewriter)
        stage.set_axes({name: lengths[name] for name in order})

    def _streams_in_place(self, contraction: Contraction) -> bool:
        kernel, right = contraction.stage.kernel, contraction.right
        (column, columns), inner = kernel.axes.data[-1], contraction.stage.axes.data[-1].name
        size = contraction.stage.volume * columns * contraction.dtype.itemsize
        if right.bounds or right.read.tensor in self.constants or not isinstance(size, int):
            return False
        whole = columns % kernel.tile_sizes[1] == 0
        return (
            whole and size <= PACK_ABOVE_BYTES and right.step(column) == 1 and right.step(inner) is not None
        )

    def _pack_right(self, contraction: Contraction, rewriter: PatternRewriter) -> None:
        """`[batch..., panel, sum..., lane]`: a tile reads straight through. Spare lanes are zero."""
        kernel, right = contraction.stage.kernel, contraction.right
        *outer, _, (column, columns) = kernel.axes.data
        width = kernel.tile_sizes[1]
        panel, lane = (fresh_name(name, bound_names(kernel)) for name in ("panel", "lane"))
        batch = {name: length for name, length in outer if name in right.axes}
        axes = batch | {panel: ceildiv(columns, width)} | contraction.stage.lengths | {lane: width}
        position = variable(panel) * width + variable(lane)
        where = {panel: variable(column) // width, lane: variable(column) % width}
        indices = [where.get(name, variable(name)) for name in axes]
        self._replace_with_copy(
            right, axes, {column: position}, [Bound(position, columns)], indices, rewriter
        )

    def _replace_with_copy(
        self,
        operand: Operand,
        axes: Mapping[str, Length],
        values: Mapping[str, Length],
        bounds: Sequence[Bound],
        indices: Sequence[Length],
        rewriter: PatternRewriter,
    ) -> None:
        """Copy an operand into a tensor over `axes`, and read that at `indices` instead."""
        read, dtype = operand.read, kernels.dtype_of(operand.read.tensor)
        inside = [
            *bounds,
            *(Bound(substitute(position, values), length) for position, length in operand.bounds),
        ]

        def element(body: Body) -> SSAValue:
            source = [substitute(index, values) for index in read.at.data]
            return body.guard(inside, LiteralAttr.of(0, dtype), lambda inner: inner.read(read.tensor, source))

        copy = self.insert(kernel_of(kernels.TensorType.of(axes, dtype), element), rewriter)
        rewriter.replace(operand.root, kernels.ReadOp.of(copy, indices))


@dataclass(frozen=True)
class AssignLayouts(Pass):
    name = "assign-layouts"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        constants = Constants(module)
        rewrite(module, [LayOutContraction(constants), FollowInput(constants)], repeat=False)
