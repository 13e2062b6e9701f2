"""Changes where a tensor's elements are stored, in every kernel that writes or reads them.

Several SSA values may alias one buffer: the pieces of a `kernels.join`, its result, and the block arguments
through which kernels write them. They must all change together.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from xdsl.ir import OpResult, SSAValue
from xdsl.rewriter import Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.symbolic.ranges import simplify


def _aliases(tensor: SSAValue) -> list[SSAValue]:
    """Return every value that refers to a tensor's buffer, starting with its writers' block arguments."""
    values = kernels.aliases_of(tensor)
    block_arguments = [
        value.op.body.block.args[value.index]
        for value in values
        if isinstance(value, OpResult) and isinstance(value.op, kernels.KernelOp)
    ]
    return [*block_arguments, *values]


def relocatable_buffers(writers: Iterable[kernels.KernelOp]) -> Iterator[list[OpResult]]:
    """Yield the buffers that some kernels write and whose layout may change.

    Each is given as the kernels' results that share it. A buffer is pinned, and so left out, if it is passed
    on whole, as a function's result is.
    """
    results = dict.fromkeys(result for kernel in writers for result in kernel.results)
    seen: set[SSAValue] = set()
    for result in results:
        if result in seen:
            continue
        values = kernels.aliases_of(result)
        seen.update(values)
        if not kernels.is_pinned(result):
            yield [value for value in values if isinstance(value, OpResult) and value in results]


def accesses_to(tensor: SSAValue) -> list[kernels.AccessOp]:
    """Return every read and write of a tensor's buffer, starting with those in the kernels that write it."""
    users = (use.operation for alias in _aliases(tensor) for use in alias.uses)
    return [user for user in users if isinstance(user, kernels.AccessOp)]


def relocate(
    tensor: SSAValue, type: kernels.TensorType, new_indices: Callable[[Sequence[Length]], Sequence[Length]]
) -> SSAValue:
    """Give a tensor a new type, update all its accesses, and return the value that replaces it.

    `new_indices` maps an element's indices in the old type to its indices in the new one.
    """
    for access in accesses_to(tensor):
        ranges = access.ranges()
        access.at = IndicesAttr(tuple(simplify(index, ranges) for index in new_indices(access.at.data)))
    replacements = {alias: Rewriter.replace_value_with_new_type(alias, type) for alias in _aliases(tensor)}
    return replacements[tensor]
