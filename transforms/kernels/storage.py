"""Changing where a tensor's elements lie, in every kernel that writes or reads them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from xdsl.ir import OpResult, SSAValue
from xdsl.rewriter import Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.symbolic.ranges import simplify


def _names_for(tensor: SSAValue) -> list[SSAValue]:
    """The values that share its memory, both as kernels' results and as their bodies know them."""
    values = kernels.sharing(tensor)
    made = [x for x in values if isinstance(x, OpResult) and isinstance(x.op, kernels.KernelOp)]
    return [*(x.op.regions[0].block.args[x.index] for x in made), *values]


def movable(makers: Iterable[kernels.KernelOp]) -> Iterator[list[OpResult]]:
    """For each memory that some kernels write and nothing pins, those of their results that lie in it."""
    results = dict.fromkeys(result for kernel in makers for result in kernel.results)
    seen: set[SSAValue] = set()
    for result in results:
        if result not in seen:
            seen.update(values := kernels.sharing(result))
            if not kernels.is_pinned(result):
                yield [x for x in values if isinstance(x, OpResult) and x in results]


def accesses(tensor: SSAValue) -> list[kernels.AccessOp]:
    """Every read and write of its memory, the writers' first."""
    return [
        use.operation
        for x in _names_for(tensor)
        for use in x.uses
        if isinstance(use.operation, kernels.AccessOp)
    ]


def relocate(
    tensor: SSAValue, type: kernels.TensorType, move: Callable[[Sequence[Length]], Sequence[Length]]
) -> SSAValue:
    """Give a tensor another type, in which `move` finds each element. Returns the value that replaces it."""
    for access in accesses(tensor):
        ranges = access.ranges()
        access.at = IndicesAttr(tuple(simplify(index, ranges) for index in move(access.at.data)))
    return {value: Rewriter.replace_value_with_new_type(value, type) for value in _names_for(tensor)}[tensor]
