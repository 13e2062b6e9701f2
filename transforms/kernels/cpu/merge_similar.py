"""Keeps one function of each family of kernels that differ only in sizes, and passes it those sizes.

    launch @relu_0(%x, %a)     kernel [C:64]                launch @relu_0(%x, %a) with [size0:0]
    launch @relu_1(%y, %b)     kernel [C:96]     become     launch @relu_0(%y, %b) with [size0:1]
                                                            kernel [C:32*(?size0 mod 2) + 64]

So a network whose layers have many widths compiles as quickly as one that repeats a layer. A size is written
as the least in its family plus a bounded number of steps. Lowering thus still knows its range and its
factors, and adds up every sum in the same order.

The input and the output are at the layout level, after `parallelize`.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_high

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.rewriter import Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import AxesAttr, Bound, BoundsAttr, IndicesAttr, as_axes, fresh_name
from ngraph.dialects.functions import functions
from ngraph.dialects.scalars import LONGEST_SUM
from ngraph.dialects.symbolic.lengths import Length, ceildiv, from_term, substitute, symbol, terms, variable
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.analysis.equivalence import Form
from ngraph.transforms.rewriting import LAYOUT, Pass

MAX_STRUCTURAL = 8
"""The largest length or stride that decides a kernel's instructions, as a window's or a unit stride does."""


class _Member:
    """An outlined kernel, taken apart into the sizes that may vary in its family, and the rest."""

    def __init__(self, function: func.FuncOp, kernel: kernels.KernelOp) -> None:
        self.function = function
        self.kernel = kernel
        self.symbols = kernels.symbols_in(function)
        self.form = Form.of(function, ignored=["block"], symbols=self.symbols)
        self.sizes: list[int] = []
        """Every integer in the lengths and the indices, in the order in which `generalize` takes them."""
        fixed: list[Hashable] = []
        for scope, lengths in self.form.lengths.items():
            fixed.append(len(lengths))
            for position, length in enumerate(lengths):
                self.sizes += _integers(length)
                fixed.append(None if _may_vary(scope, position, length) else length)
        for indices in self.form.indices.values():
            for index in indices:
                self.sizes += _integers(index)
                varying_terms = [term for term in terms(index) if term[0]]
                fixed.append(tuple([(atoms, _stride_class(stride)) for atoms, stride in varying_terms]))
        if kernel.when:  # The skeleton has that condition with its symbols' own names.
            fixed += self.symbols
        self.family = function.function_type, self.form.skeleton, tuple(fixed), _block_classes(kernel)

    def generalize(self, sizes: Iterator[Length]) -> None:
        """Put some expressions in place of the kernel's sizes."""
        for scope, lengths in self.form.lengths.items():
            new_lengths = [substitute(_with_integers(length, sizes), self.form.axes) for length in lengths]
            scope.set_axes(dict(zip(scope.lengths, new_lengths, strict=True)))
        for op, indices in self.form.indices.items():
            _set_indices(op, [substitute(_with_integers(index, sizes), self.form.axes) for index in indices])


def _integers(value: Length) -> list[int]:
    """Return the coefficient of each term of an expression, and last its constant, even if that is 0."""
    coefficients = dict(terms(value))
    constant = coefficients.pop((), 0)
    return [*coefficients.values(), constant]


def _with_integers(value: Length, integers: Iterator[Length]) -> Length:
    products = [next(integers) * from_term((atoms, 1)) for atoms, _ in terms(value) if atoms]
    return sum(products, next(integers))


def _set_indices(op: kernels.BodyOp, indices: Sequence[Length]) -> None:
    if isinstance(op, kernels.GuardOp):
        op.bounds = BoundsAttr(tuple(map(Bound, indices[::2], indices[1::2])))
    else:
        remaining = iter(indices)
        op.map_indices(lambda _: next(remaining))


def _may_vary(scope: kernels.Scope, position: int, length: Length) -> bool:
    """Tell whether an axis would run as fast, and give the same bits, if its length were a parameter."""
    if not isinstance(length, int) or length <= MAX_STRUCTURAL:
        return False
    is_last = position == len(scope.axes.data) - 1
    if isinstance(scope, kernels.KernelOp):  # Tiles and strips are fitted to the number of rows.
        return is_last or not (scope.tile or scope.unroll)
    # A long sum is cut into chunks according to its lengths.
    volume = scope.volume
    is_short = isinstance(volume, int) and volume <= LONGEST_SUM
    return isinstance(scope, kernels.StageOp) and is_short and not scope.kernel.unroll


def _stride_class(stride: int) -> int:
    return max(-MAX_STRUCTURAL - 1, min(stride, MAX_STRUCTURAL + 1))


def _is_cut(kernel: kernels.KernelOp) -> list[bool]:
    """Tell of each axis of a blocked kernel whether it may have more than one block."""
    tile_sizes = (1,) * (len(kernel.lengths) - len(kernel.tile_sizes)) + kernel.tile_sizes
    per_axis = zip(kernel.lengths.values(), tile_sizes, kernel.block_sizes, strict=False)
    return [ceildiv(length, tile * block) != 1 for length, tile, block in per_axis]


def _block_classes(kernel: kernels.KernelOp) -> Hashable:
    """Return what must agree for kernels to share block sizes. Cache blocks may differ at most twofold."""
    scale = [size.bit_length() if kernel.tile else 1 for size in kernel.block_sizes]
    return tuple(each * is_cut for each, is_cut in zip(scale, _is_cut(kernel), strict=True))


def _can_take_parameters(kernel: kernels.KernelOp) -> bool:
    """Tell whether a kernel's lowering is as good for any sizes. Packing and decoding need static ones."""
    if any(isinstance(op, kernels.SoftmaxOp | kernels.SortOp | kernels.LookupOp) for op in kernel.body_ops()):
        return False
    if not kernel.tile:
        return True
    contraction = Contraction.match(kernel)
    if contraction is None or kernel.pack or kernel.pack_rows:
        return False
    return not contraction.right.decoding and not contraction.block_sum


def _merge(members: Sequence[_Member]) -> list[dict[str, Length]]:
    """Make a family's first kernel serve for all, and return the values of its parameters for each."""
    first = members[0]
    taken = {name[1:] for name in first.symbols}
    # Sizes that rise together, as a length and a stride do, share one parameter.
    parameters: dict[tuple[int, ...], str] = {}
    sizes: list[Length] = []
    for values in zip(*(member.sizes for member in members), strict=True):
        least = min(values)
        step = math.gcd(*(value - least for value in values))
        if step == 0:
            sizes.append(least)
            continue
        steps = tuple((value - least) // step for value in values)
        if steps not in parameters:
            parameters[steps] = fresh_name(f"size{len(parameters)}", taken)
            taken.add(parameters[steps])
        sizes.append(least + step * (symbol(parameters[steps]) % (max(steps) + 1)))

    if first.kernel.block:
        blocks = zip(*(member.kernel.block_sizes for member in members), strict=True)
        per_axis = zip(blocks, _is_cut(first.kernel), strict=True)
        first.kernel.block = IndicesAttr(
            tuple(median_high(n) if is_cut else max(n) for n, is_cut in per_axis)
        )
    first.generalize(iter(sizes))
    arguments = []
    for number, member in enumerate(members):
        renamed = zip(first.symbols, member.symbols, strict=True)
        symbols: dict[str, Length] = {
            ours[1:]: variable(theirs) for ours, theirs in renamed if ours != theirs
        }
        arguments.append(symbols | {name: steps[number] for steps, name in parameters.items()})
    return arguments


@dataclass(frozen=True)
class MergeSimilarKernels(Pass):
    """The `merge-similar-kernels` pass."""

    name = "merge-similar-kernels"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        launches: dict[str, list[kernels.LaunchOp]] = defaultdict(list)
        for op in kernels.host_ops(module):
            if isinstance(op, kernels.LaunchOp):
                launches[op.callee.string_value()].append(op)

        families: dict[Hashable, list[_Member]] = defaultdict(list)
        for function in functions(module):
            callers = launches[function.sym_name.data]
            match list(function.body.ops):
                case [kernels.KernelOp() as kernel, _] if callers and _can_take_parameters(kernel):
                    if not any(launch.parameters for launch in callers):  # It has been merged already.
                        member = _Member(function, kernel)
                        families[member.family].append(member)

        for members in families.values():
            if len(members) == 1:
                continue
            shared = SymbolRefAttr(members[0].function.sym_name)
            for member, values in zip(members, _merge(members), strict=True):
                for launch in launches[member.function.sym_name.data]:
                    launch.callee = shared
                    launch.parameters = AxesAttr(as_axes(values)) if values else None
            for member in members[1:]:
                Rewriter.erase_op(member.function)
