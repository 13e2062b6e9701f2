"""Makes attention one kernel, whose scores never reach memory. Layout level in and out, after fusion.

    s[M, N] = f(sum q[M, K] * k[N, K])              kernel [M] {
    p[M, N] = softmax of s along N       becomes      w = softmax [N] { f(sum q[M, K] * k[N, K]) }
    y[M, D] = g(sum p[M, N] * v[N, D])                stage [D] { y[M, D] = g(sum w[N] * v[N, D]) }
                                                    }

Scales and masks are whatever f is. The queries M will run in vector lanes, so it also sets the schedule.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, FusedLoc, ModuleOp, NoneAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr, LengthAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, as_variable, names, size_hint, substitute, variable
from ngraph.support.dtypes import F32
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import ROW_LANES, Contraction
from ngraph.transforms.kernels.analysis.covering import Cover
from ngraph.transforms.kernels.builder import Body
from ngraph.transforms.kernels.editing import bound_names, drop_proven_guards, replace_axes
from ngraph.transforms.kernels.fusion.inlining import Producer, copy_body, has_room
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

FEWEST = 8
"""Of queries, keys and features. Fewer leave lanes or tiles mostly idle."""

_SOFTMAX = "max read yield:1 1 sum read sub:5,0 exp:6 write:7 yield:7 div:3,4 stage read mul:12,10"
_ENDINGS = {" write:13 yield": False, " not_equal:13,13 0 where:14,15,13 write:16 yield": True}
"""As `fuse-rows` leaves it: each op, with the positions of those that it uses. The second zeroes NaN."""


class _Softmax(NamedTuple):
    scores: Producer
    at: list[Length]
    """Where the scores are that give the weights that were asked for."""
    is_lenient: bool


def _spelling(kernel: kernels.KernelOp) -> str:
    words = []
    numbers: dict[object, int] = {op: number for number, op in enumerate(kernel.body_ops())}
    for op in kernel.body_ops():
        word = op.name.removeprefix("kernels.")
        if isinstance(op, kernels.ApplyOp | kernels.StageOp):
            word = op.function.data if isinstance(op, kernels.ApplyOp) else "".join(op.kinds.data) or word
        elif isinstance(op, kernels.ScalarOp):
            word = f"{float(op.value.data.array(kernels.dtype_of(op.result))):.17g}"
        used = [str(numbers[x.owner]) for x in op.operands if x.owner in numbers]
        words.append(f"{word}:{','.join(used)}" if used else word)
    return " ".join(words)


def _along_stage(access: kernels.AccessOp) -> tuple[object, ...]:
    """Equal for accesses that stages of one length make alike."""
    lengths = next(access.scopes()).lengths
    own: dict[str, Length] = {name: 0 if n == 1 else variable("#") for name, n in lengths.items()}
    return [n for n in lengths.values() if n != 1], [substitute(index, own) for index in access.at.data]


def _softmax_behind(weights: kernels.ReadOp, key: str) -> _Softmax | None:
    """If only this read sees a softmax, and takes the whole of each row along `key`."""
    kernel = weights.tensor.owner
    if (
        not isinstance(kernel, kernels.KernelOp)
        or len(kernel.results) != 1
        or not weights.tensor.has_one_use()
    ):
        return None
    spelling = _spelling(kernel)
    if not spelling.startswith(_SOFTMAX) or (is_lenient := _ENDINGS.get(spelling[len(_SOFTMAX) :])) is None:
        return None
    (first, second, parked), (parking, write) = kernel.reads(), kernel.writes()
    if _along_stage(first) != _along_stage(second) or not (
        _along_stage(parking) == _along_stage(parked) == _along_stage(write)
    ):
        return None
    source, cover = first.tensor.owner, Cover.match(parking, parking.ranges())
    scores = Producer.match(source) if isinstance(source, kernels.KernelOp) else None
    if not scores or not cover or second.tensor is not first.tensor or parked.tensor is not write.tensor:
        return None
    point, row = cover.point(weights.at.data), next(parking.scopes()).lengths
    moving = {name: index for name, index in point.items() if key in names(index)}
    if list(map(as_variable, moving.values())) != [key] or {n: row.get(n) for n in moving} != {
        name: weights.ranges()[key] for name, length in row.items() if length != 1
    }:
        return None
    if scores.consumer() is not kernel or kernel.parent is not weights.kernel.parent:
        return None
    return _Softmax(scores, [substitute(index, point) for index in second.at.data], is_lenient)


@dataclass
class Attend(RewritePattern):
    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = Contraction.match(op)
        if found is None or found.dtype != F32 or found.widens or op.block or op in self.constants:
            return
        for mixing in (found, found.swapped()) if len(found.stage.lengths) == 1 else ():
            (key,) = mixing.stage.lengths
            if mixing.left.bounds or mixing.left.read.tensor in self.constants:
                continue
            softmax = _softmax_behind(mixing.left.read, key)
            if softmax and has_room(op, softmax.scores.kernel) and self._fuse(mixing, softmax, rewriter):
                return

    def _fuse(self, mixing: Contraction, softmax: _Softmax, rewriter: PatternRewriter) -> bool:
        """It tries on a copy, since only in one kernel's terms is it clear which axis moves what."""
        old, scores, (height, width) = mixing.stage.kernel, softmax.scores, self._tile()
        _, rows, columns = mixing.axis_groups()
        rows, columns = ([name for name in group if old.lengths[name] != 1] for group in (rows, columns))
        if not rows or len(columns) != 1:
            return False
        rewriter.insert(kernel := old.clone())
        block, query = kernel.body.block, max(reversed(rows), key=lambda name: size_hint(old.lengths[name]))
        copy = Contraction.match(kernel)
        assert copy is not None
        read = copy.left.read if copy.left.read.tensor is mixing.left.read.tensor else copy.right.read
        ((key, keys),), own = mixing.stage.axes.data, fresh_name("key", bound_names(kernel))

        ops = [block.detach_op(inner) for inner in list(block.ops)]
        weights = Body(block).softmax({own: keys}, height, softmax.is_lenient)
        each = Body(block).stage({columns[0]: old.lengths[columns[0]]}, serial=True)
        each.block.add_ops(ops)
        each.end()
        kept = [name for name, length in old.axes.data if length != 1 and name not in (query, *columns)]
        units: dict[str, Length] = {name: 0 for name, length in old.axes.data if length == 1}
        rewriter.replace(read, kernels.PickOp.of(weights.result, variable(key)))
        at = [substitute(index, {key: variable(own)}) for index in softmax.at]
        weights.body.block.add_op(end := kernels.YieldOp.create())
        copies = copy_body(scores.kernel, list(scores.kernel.body.ops)[:-1], scores.point(at), end)
        end.operands = [copies[scores.write.value]]
        replace_axes(kernel, {name: old.lengths[name] for name in (*kept, query)}, units)
        drop_proven_guards(kernel, rewriter)

        attention = Attention.match(kernel)
        if attention is None or not all(size_hint(n) >= FEWEST for n in attention.lengths):
            rewriter.erase(kernel)
            return False
        kernel.vector, kernel.block = LengthAttr(width), IndicesAttr((*[1] * len(kept), width))
        normalising = mixing.left.read.tensor.owner
        assert isinstance(normalising, kernels.KernelOp)
        merged = dict.fromkeys(op.location for op in normalising.body_ops())
        weights.location = FusedLoc(ArrayAttr(merged), NoneAttr())
        rewriter.replace(old, [], kernel.results)
        rewriter.erase(normalising)
        rewriter.erase(scores.kernel)
        return True

    def _tile(self) -> tuple[int, int]:
        """The keys and the queries in a register tile, whose sums fill most of the registers."""
        lanes, registers = self.target.lanes(F32), self.target.vector_registers
        vectors = 4 if lanes < ROW_LANES and registers > 16 else 2
        return min((registers - vectors - 1) // vectors, ROW_LANES), vectors * lanes


@dataclass(frozen=True)
class FuseAttention(Pass):
    name = "fuse-attention"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [Attend(find_cpu(self.target), Constants(module))], repeat=False)
