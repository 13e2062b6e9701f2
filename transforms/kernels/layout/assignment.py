"""Poses layout assignment as a PBQP, and applies its solution.

Each tensor is a node that chooses among some candidate layouts. Each kernel is a node that chooses the axis
it expects to vectorize. Each access is an edge between the two, with a cost for every pair of their choices.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import OpResult

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import as_variable, size_hint
from ngraph.support.dtypes import Array
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.editing import split_divided_axes
from ngraph.transforms.kernels.layout.costs import AttentionLayoutCost, LayoutCost, VectorChoice
from ngraph.transforms.kernels.layout.layouts import Layout
from ngraph.transforms.kernels.layout.pbqp import PBQP
from ngraph.transforms.kernels.storage import accesses_to, relocatable_buffers

CHANGE_PENALTY = 0.02
"""The cost per element of leaving the proposed layout, whose outer axes are in a good order as well."""


class _TensorNode(NamedTuple):
    """A tensor's node in the PBQP, with the layout that each of its choices stands for."""

    node: int
    layouts: list[Layout]


def choose_layouts(
    costs: Mapping[kernels.KernelOp, LayoutCost], constants: Constants
) -> dict[kernels.KernelOp, VectorChoice]:
    """Give the kernels' results their cheapest layouts, and return each kernel's assumed vector axis."""
    problem = PBQP()
    tensor_nodes: dict[OpResult, _TensorNode] = {}
    nodes_by_access: dict[kernels.AccessOp, _TensorNode] = {}
    # The pieces of a concat share one buffer, and so one layout. The first stands for them all.
    for tensor, *_other_pieces in relocatable_buffers(costs):
        accesses = accesses_to(tensor)
        if not accesses:
            continue
        layouts = _candidate_layouts(accesses, costs)
        penalties = np.full(len(layouts), CHANGE_PENALTY * size_hint(kernels.type_of(tensor).size))
        penalties[0] = 0  # The first candidate is the proposed layout.
        tensor_nodes[tensor] = _TensorNode(problem.add_node(penalties), layouts)
        nodes_by_access |= dict.fromkeys(accesses, tensor_nodes[tensor])

    # One node with a single choice stands for all the tensors whose layout cannot change.
    pinned_node = problem.add_node(np.zeros(1))
    kernel_nodes = {
        kernel: problem.add_node(np.zeros(len(cost.vector_choices))) for kernel, cost in costs.items()
    }
    for kernel, cost in costs.items():
        for access in kernel.body_ops():
            # A constant can be converted ahead of the call, so its layout costs nothing.
            if not isinstance(access, kernels.AccessOp) or access.tensor in constants:
                continue
            node, layouts = nodes_by_access.get(access) or _TensorNode(pinned_node, [Layout.current(access)])
            # If neither end has a choice, the cost is fixed and cannot affect the solution.
            if len(cost.vector_choices) > 1 or len(layouts) > 1:
                problem.add_edge(kernel_nodes[kernel], node, _cost_matrix(cost, access, layouts))

    solution = problem.solve()
    for tensor, (node, layouts) in tensor_nodes.items():
        _apply_layout(tensor, layouts[solution[node]])
    return {kernel: costs[kernel].vector_choices[solution[node]] for kernel, node in kernel_nodes.items()}


def _candidate_layouts(
    accesses: Sequence[kernels.AccessOp], costs: Mapping[kernels.KernelOp, LayoutCost]
) -> list[Layout]:
    """Return a tensor's present layout, followed by those that its accesses would prefer."""
    layouts = [Layout.current(accesses[0])]
    # A kernel with no cost model could not price a change, so the tensor stays as it is.
    if any(access.kernel not in costs for access in accesses):
        return layouts
    for access in accesses:
        layouts += costs[access.kernel].preferred_layouts(access)

    # Attention steps through its operands with fixed strides, which a blocked axis does not have.
    has_attention = any(isinstance(costs[access.kernel], AttentionLayoutCost) for access in accesses)

    def is_allowed(layout: Layout) -> bool:
        if layout.blocked is None:
            return True
        return not has_attention and all(_walks_whole_axis(access, layout.blocked) for access in accesses)

    return [layout for layout in dict.fromkeys(layouts) if is_allowed(layout)]


def _walks_whole_axis(access: kernels.AccessOp, dimension: int) -> bool:
    """Tell whether one loop runs through a whole dimension, so that blocking it adds no division."""
    axis = as_variable(access.at.data[dimension])
    return axis is not None and access.ranges().get(axis) == kernels.type_of(access.tensor).shape[dimension]


def _cost_matrix(cost: LayoutCost, access: kernels.AccessOp, layouts: Sequence[Layout]) -> Array:
    """Return an access's costs, with a row for each of its kernel's vector choices and a column per layout.

    No entry exceeds the cost of converting the tensor and then reading the copy.
    """
    rows = []
    for choice in cost.vector_choices:
        converted = cost.after_conversion(access, choice)
        ceiling = converted.cost + cost.conversion_cost(access) if converted else np.inf
        rows.append([min(cost.access_cost(access, choice, layout), ceiling) for layout in layouts])
    return np.array(rows, float)


def _apply_layout(tensor: OpResult, layout: Layout) -> None:
    users = dict.fromkeys(access.kernel for access in accesses_to(tensor))
    layout.apply(tensor)
    if layout.blocked is not None:  # The indices now divide by the block's size.
        for kernel in users:
            split_divided_axes(kernel)
