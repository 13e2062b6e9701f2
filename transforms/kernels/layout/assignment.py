"""Choosing every tensor's layout and every kernel's vector axis together, for the least cost in all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import OpResult

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import as_variable, size_hint
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.editing import split_divided_axes
from ngraph.transforms.kernels.layout.costs import AttentionDemand, Demand, Vector
from ngraph.transforms.kernels.layout.layouts import Layout
from ngraph.transforms.kernels.layout.pbqp import Choices
from ngraph.transforms.kernels.storage import accesses, movable

RELUCTANCE = 0.02
"""For each element, to leave the proposed layout, whose outer axes were put in order too."""


def as_it_lies(access: kernels.AccessOp) -> Layout:
    return Layout(tuple(range(len(access.at.data))))


@dataclass
class _Tensor:
    node: int
    layouts: list[Layout]


def solve(demands: Mapping[kernels.KernelOp, Demand], constants: Constants) -> dict[kernels.KernelOp, Vector]:
    """Lays the tensors out, and returns what each kernel is expected to choose."""
    problem = Choices()
    tensors: dict[OpResult, _Tensor] = {}
    owners: dict[kernels.AccessOp, _Tensor] = {}
    for result, *_ in movable(demands):
        if users := accesses(result):
            layouts = _candidates(users, demands)
            reluctance = RELUCTANCE * size_hint(kernels.type_of(result).size)
            tensors[result] = _Tensor(
                problem.add_node(np.sign(np.arange(len(layouts))) * reluctance), layouts
            )
            owners |= dict.fromkeys(users, tensors[result])

    fixed = problem.add_node(np.zeros(1))
    nodes = {kernel: problem.add_node(np.zeros(len(demand.vectors))) for kernel, demand in demands.items()}
    for kernel, demand in demands.items():
        for access in kernel.body_ops():
            # A constant can be converted ahead of time, at no cost.
            if isinstance(access, kernels.AccessOp) and access.tensor not in constants:
                tensor = owners.get(access) or _Tensor(fixed, [as_it_lies(access)])
                if len(demand.vectors) * len(tensor.layouts) > 1:
                    costs = [_costs(demand, access, vector, tensor.layouts) for vector in demand.vectors]
                    problem.add_edge(nodes[kernel], tensor.node, np.array(costs, float))

    chosen = problem.solve()
    for result, tensor in tensors.items():
        layout, users = tensor.layouts[chosen[tensor.node]], accesses(result)
        layout.apply(result)
        for user in dict.fromkeys(access.kernel for access in users) if layout.blocked is not None else ():
            split_divided_axes(user)
    return {kernel: demand.vectors[chosen[nodes[kernel]]] for kernel, demand in demands.items()}


def _candidates(
    users: Sequence[kernels.AccessOp], demands: Mapping[kernels.KernelOp, Demand]
) -> list[Layout]:
    """The layout that a tensor has, and then those that its kernels wish for."""
    layouts = [as_it_lies(users[0])]
    if all(access.kernel in demands for access in users):
        layouts += [layout for access in users for layout in demands[access.kernel].wishes(access)]

    def suits_all(axis: int) -> bool:
        """Blocks cost nothing only where a loop runs through whole ones."""
        length = kernels.type_of(users[0].tensor).shape[axis]
        if any(isinstance(demands[access.kernel], AttentionDemand) for access in users):
            return False
        return all(access.ranges().get(as_variable(access.at.data[axis]) or "") == length for access in users)

    return [
        layout for layout in dict.fromkeys(layouts) if layout.blocked is None or suits_all(layout.blocked)
    ]


def _costs(
    demand: Demand, access: kernels.AccessOp, vector: Vector, layouts: Sequence[Layout]
) -> list[float]:
    """For each layout, the cheaper of reading it as it is and converting it first."""
    converted = demand.converted_cost(access, vector)
    limit = converted[1] + demand.conversion_cost(access) if converted else np.inf
    return [min(demand.cost(access, vector, layout), limit) for layout in layouts]
