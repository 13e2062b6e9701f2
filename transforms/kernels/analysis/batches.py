"""Tells which axes are dynamic batches. They often have one element, and would leave vector lanes empty."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects import kernels
from ngraph.dialects.attributes import NamesAttr
from ngraph.dialects.functions import functions
from ngraph.dialects.symbolic.lengths import Length, as_variable, names, size_hint, substitute
from ngraph.dialects.tensors import named_type

BATCHES = "ng.batches"
"""The attribute of a module that lists the symbols of its batches."""
MIN_RANK = 3
"""The fewest axes of an input whose first is taken for a batch. The rows of a matrix are often many."""
MIN_ITEM_WORK = 256
"""The work for each item of a batch from which the other axes can fill the lanes."""


def mark_batches(module: ModuleOp) -> None:
    """Record the dynamic dimensions that are only ever the first axis of an input."""
    shapes = [named_type(argument).shape for function in functions(module) for argument in function.args]
    first = {as_variable(shape[0]) for shape in shapes if len(shape) >= MIN_RANK}
    later = {name for shape in shapes for length in shape[1:] for name in names(length)}
    if batches := sorted(name for name in first - later if name):
        module.attributes[BATCHES] = NamesAttr(tuple(batches))


def for_one_item(length: Length, kernel: kernels.KernelOp) -> Length:
    """Return what a length is when each batch has one item."""
    batches = kernel.get_toplevel_object()
    marked = batches.attributes.get(BATCHES) if isinstance(batches, ModuleOp) else None
    return substitute(length, dict.fromkeys(marked.data, 1)) if isinstance(marked, NamesAttr) else length


def without_batches(kernel: kernels.KernelOp, axes: Iterable[str]) -> list[str]:
    """Return those of a kernel's axes that may go in vector lanes."""
    lengths = kernel.lengths
    batches = [
        name for name, length in lengths.items() if names(length) and for_one_item(length, kernel) == 1
    ]
    if batches:
        steps = sum(stage.volume for stage in kernel.stages()) or 1
        if size_hint(for_one_item(kernel.volume * steps, kernel)) >= MIN_ITEM_WORK:
            return [name for name in axes if name not in batches]
    return list(axes)
