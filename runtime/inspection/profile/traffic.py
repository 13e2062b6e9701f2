"""The bytes that a kernel draws through a cache of some size, under its own loop order, blocks and tiles.

A loop's data is fetched once if one of its steps fits in the cache, since then each step finds what the last
one left. So the outermost such loop decides: its footprint, times how often it runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Atom, Length, evaluate, is_symbol, names, substitute, terms

Box = Mapping[str, int]
"""How far along each axis one run of a loop goes."""


def _spread(index: Length, box: Box) -> tuple[float, float]:
    """About how many values an index takes within a box, and the width of their range."""
    count = span = 1.0
    steps = [(abs(factor), math.prod(_values(atom, box) for atom in atoms)) for atoms, factor in terms(index)]
    for step, values in sorted(each for each in steps if each[1] > 1):
        # Steps shorter than what is covered so far overlap it, as a window's positions do its taps.
        wider = span + (values - 1) * step if step < span else values * step
        count, span = count * min(values, wider / span), wider
    return count, span


def _values(atom: Atom, box: Box) -> float:
    if atom.function is None:
        return box[atom.name]
    (count, span), divisor = _spread(atom.args[0], box), atom.args[1]
    if isinstance(divisor, int) and divisor > 0 and atom.function in ("floordiv", "mod"):
        return min(count, math.ceil(span / divisor) if atom.function == "floordiv" else divisor)
    return count * _spread(divisor, box)[0]


def _axes_behind(value: SSAValue) -> set[str]:
    """Those along which a scalar may change."""
    found, pending, seen = set[str](), [value.owner], set[object]()
    while pending:
        if isinstance(op := pending.pop(), kernels.BodyOp) and op not in seen:
            seen.add(op)
            found.update(name for index in op.indices() for name in names(index) if not is_symbol(name))
            pending += [*(x.owner for x in op.operands), *kernels.ops_within(op)]
    return found


@dataclass
class _Access:
    buffer: SSAValue
    offset: Length
    ranges: dict[str, int]
    """Of the loops around it."""
    looked_up: dict[str, tuple[int, set[str]]]
    """Each such axis's length, and the loop axes that move it."""
    part: Length
    """Accesses with the same go through the same elements at a point of the kernel."""

    @property
    def moving(self) -> set[str]:
        return set(names(self.offset)).union(*(axes for _, axes in self.looked_up.values()))

    def elements(self, box: Box) -> float:
        box = {name: box.get(name, length) for name, length in self.ranges.items()}
        for name, (length, axes) in self.looked_up.items():
            box[name] = min(length, math.prod(box.get(axis, 1) for axis in axes))
        return min(
            _spread(self.offset, box)[0],
            math.prod(box.get(name, 1) for name in self.moving - self.looked_up.keys()),
        )

    def runs(self, box: Box) -> float:
        """How many such boxes it goes through. A last, short one reads less only of what moves with it."""
        moving, counts = (
            self.moving,
            ((name, self.ranges[name] / n) for name, n in box.items() if name in self.ranges),
        )
        return math.prod(count if name in moving else math.ceil(count) for name, count in counts)


class Nest:
    """An outlined kernel at some lengths."""

    def __init__(
        self, kernel: kernels.KernelOp, sizes: Mapping[SSAValue, int], lengths: Mapping[str, int]
    ) -> None:
        """`sizes` has the elements of the tensor behind each buffer."""
        self._kernel, self._sizes, self._lengths = kernel, sizes, lengths
        usual = [op for op in kernel.body_ops() if not op.is_rare]
        accesses = {op: self._access(op) for op in usual if isinstance(op, kernels.AccessOp)}
        self._accesses: dict[Operation, _Access] = {
            op: access for op, access in accesses.items() if all(access.ranges.values())
        }
        self.written = {write.tensor for write in kernel.writes()}

    def touched(self) -> dict[SSAValue, int]:
        """The distinct bytes of each buffer."""
        return {x: round(size) for x, size in self._footprints(self._accesses.values(), {}, False).items()}

    def moved(self, capacity: float) -> dict[SSAValue, float]:
        """For each buffer, from a cold start. With no capacity it is what the registers load and store."""
        moved = dict.fromkeys(self._sizes, 0.0)
        for x, size in self._moved(self._kernel, {}, capacity):
            moved[x] += size
        for x, size in (touched := self.touched()).items():
            # Steps that go where their data says do not find what the last one left, except by chance.
            scattered = sum(
                math.prod(a.ranges.values()) for a in self._accesses.values() if a.buffer is x and a.looked_up
            )
            missed = scattered * kernels.dtype_of(x).itemsize * (1 - capacity / max(touched[x], 1))
            moved[x] = max(moved[x], size, missed)
        return moved

    def _length(self, length: Length) -> int:
        return max(evaluate(length, self._lengths), 0)

    def _access(self, op: kernels.AccessOp) -> _Access:
        ranges, looked_up = dict[str, int](), {}
        for scope in op.scopes():
            if isinstance(scope, kernels.LookupOp):
                for (name, length), position in zip(scope.axes.data, scope.positions, strict=True):
                    looked_up[name] = self._length(length), _axes_behind(position)
            else:
                ranges |= {name: self._length(length) for name, length in scope.axes.data}
        offset = substitute(op.offset, self._lengths)
        inner = dict.fromkeys(op.ranges().keys() - self._kernel.lengths.keys(), 0)
        return _Access(op.tensor, offset, ranges, looked_up, substitute(offset, inner))

    def _footprints(self, accesses: Iterable[_Access], box: Box, in_all: bool) -> dict[SSAValue, float]:
        """Bytes within one box, or `in_all` such boxes."""
        parts: dict[SSAValue, dict[Length, tuple[float, float]]] = {}
        for access in accesses:
            known = parts.setdefault(access.buffer, {})
            known[access.part] = max(
                known.get(access.part, (0, 0)), (access.elements(box), access.runs(box) if in_all else 1)
            )
        return {
            x: min(
                sum(n * runs for n, runs in own.values()),
                self._sizes[x] * max(runs for _, runs in own.values()),
            )
            * kernels.dtype_of(x).itemsize
            for x, own in parts.items()
        }

    def _moved(self, op: Operation, box: Box, capacity: float) -> Iterator[tuple[SSAValue, float]]:
        within = [self._accesses[inner] for inner in (op, *kernels.ops_within(op)) if inner in self._accesses]
        for name, piece in _pieces(op) if within and isinstance(op, kernels.Loop) else ():
            step = {**box, name: min(piece, box.get(name) or within[0].ranges[name])}
            if sum(self._footprints(within, step, False).values()) <= capacity:
                break
            box = step
        else:
            if op.regions:
                for inner in op.regions[0].ops:
                    yield from self._moved(inner, box, capacity)
                return
        yield from self._footprints(within, box, True).items()


def _pieces(loop: kernels.Loop) -> Sequence[tuple[str, int]]:
    """Its loops from the outside in: each one's axis, and how far along it one step goes."""
    axes, blocks, last = list(loop.lengths), tuple[int, ...](), loop.width
    if isinstance(loop, kernels.KernelOp):
        blocks = loop.block_sizes
        if loop.tile:
            tile = (*[1] * (len(axes) - 2), *loop.tile_sizes)
            *batch, rows, columns = within = list(zip(axes, tile, strict=True))
            return [
                *((name, size * n) for (name, size), n in zip(within, blocks, strict=True)),
                *batch,
                columns,
                rows,
            ]
    elif loop.parent and isinstance(loop.parent_op(), kernels.KernelOp):
        # Attention's register tiles take some keys, and then as many features, for a vector of queries.
        last = next((op.height for op in loop.parent.ops if isinstance(op, kernels.SoftmaxOp)), last)
    return [*zip(axes, blocks, strict=False), *((name, last if name == axes[-1] else 1) for name in axes)]
