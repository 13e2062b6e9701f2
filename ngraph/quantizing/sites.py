"""The places where a program reads weights that are worth quantizing: products, and gathers of rows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import product, size_hint
from ngraph.dialects.tensor_axes import type_of
from ngraph.support.dtypes import F32, Array, kind_of, widened
from ngraph.transforms.axes.analysis.constants import Constants
from ngraph.transforms.axes.analysis.products import summed_axes

MIN_ELEMENTS = 256
"""The fewest weights that are quantized. Fewer save nothing, beside their scales."""
MIN_TABLE_ELEMENTS = 2**14
"""The same for a table. A small one is likely to hold exact values, such as positions or frequencies."""
MIN_TERMS = 8
"""The fewest weights that share a scale."""


@dataclass(frozen=True)
class Site:
    """An op, and the one of its operands that is computed from weights alone."""

    op: axes.DotOp | axes.ConvOp | axes.GatherOp
    position: int
    """The position of the weights among the op's operands."""
    keys: tuple[str, ...]
    """The weights that they are computed from, the largest first."""
    occurrence: int
    """The number of earlier sites that have the same name."""

    @property
    def name(self) -> str:
        return self.keys[0]

    @property
    def weights(self) -> SSAValue:
        return self.op.operands[self.position]

    @property
    def activations(self) -> SSAValue:
        """The other operand of a product."""
        return self.op.operands[1 - self.position]

    @property
    def inner_axes(self) -> list[str]:
        """The axes along which weights share a scale: those that are summed, or those of a table's row."""
        return _inner_axes(self.op, self.weights)

    def evaluate(self, weights: Mapping[str, Array]) -> Array:
        """Return the weights' values, as the op takes them."""
        values: dict[SSAValue, Array] = {}
        for op in _producers(self.weights):
            if isinstance(op, axes.WeightOp):
                values[op.result] = weights[op.key.data]
            else:
                values[op.result] = op.evaluate([values[x] for x in op.operands], {})
        return values[self.weights]


def _inner_axes(op: axes.DotOp | axes.ConvOp | axes.GatherOp, weights: SSAValue) -> list[str]:
    names = type_of(weights).names
    if isinstance(op, axes.GatherOp):
        return [name for name in names if name not in op.along.data]
    return [name for name in names if name in summed_axes(op)]


def _producers(constant: SSAValue) -> list[axes.AxesOp]:
    """Return the ops that compute a constant, each after those that it reads."""
    ordered: dict[axes.AxesOp, None] = {}
    worklist = [constant]
    while worklist:
        op = worklist[-1].owner
        assert isinstance(op, axes.AxesOp)
        missing = [x for x in op.operands if x.owner not in ordered]
        if missing:
            worklist += missing
        else:
            ordered[op] = None
            worklist.pop()
    return list(ordered)


def find_sites(module: ModuleOp, weights: Mapping[str, Array]) -> Iterator[Site]:
    """Yield a module's sites, in program order."""
    constants = Constants(module, weights)
    sites = []
    seen: Counter[str] = Counter()
    rounded: Counter[str] = Counter()
    left_wide: set[str] = set()
    for op in axes.tensor_ops(module):
        if not isinstance(op, axes.DotOp | axes.ConvOp | axes.GatherOp) or op.result in constants:
            continue
        for position in {axes.DotOp: (0, 1), axes.ConvOp: (1,), axes.GatherOp: (0,)}[type(op)]:
            operand = op.operands[position]
            keys = _keys_behind(operand) if operand in constants else ()
            if not keys or kind_of(weights[keys[0]].dtype) != "f" or weights[keys[0]].itemsize == 1:
                continue
            if _is_worth_quantizing(op, operand):
                sites.append(Site(op, position, keys, seen[keys[0]]))
                seen[keys[0]] += 1
                rounded[keys[0]] += size_hint(type_of(operand).size)
            else:
                left_wide.add(keys[0])
    # If only some parts of a weight were rounded, the whole would stay beside their codes.
    for site in sites:
        if site.name not in left_wide or rounded[site.name] >= weights[site.name].size:
            yield site


def _keys_behind(constant: SSAValue) -> tuple[str, ...]:
    """Return the weights that a constant is computed from, the largest first."""
    leaves = [op for op in _producers(constant) if isinstance(op, axes.WeightOp)]
    return tuple(leaf.key.data for leaf in sorted(leaves, key=lambda leaf: -size_hint(leaf.type.size)))


def _is_worth_quantizing(op: axes.DotOp | axes.ConvOp | axes.GatherOp, weights: SSAValue) -> bool:
    type = type_of(weights)
    least = MIN_TABLE_ELEMENTS if isinstance(op, axes.GatherOp) else MIN_ELEMENTS
    terms = size_hint(product(type.lengths[name] for name in _inner_axes(op, weights)))
    return widened(type.dtype) == F32 and size_hint(type.size) >= least and terms >= MIN_TERMS
