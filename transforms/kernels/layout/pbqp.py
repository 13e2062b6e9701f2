"""Making many choices at once, where each has a cost and so has each pair of neighbours' choices.

This is the partitioned boolean quadratic problem. A node with at most two neighbours folds into them with
no loss, so chains, trees and residual blocks are solved exactly. Only where none is left is one decided by
its neighbours' best cases.
"""

import heapq

import numpy as np

from ngraph.support.dtypes import Array


class Choices:
    def __init__(self) -> None:
        self._costs: list[Array] = []
        self._edges: list[dict[int, Array]] = []

    def add_node(self, costs: Array) -> int:
        self._costs.append(np.array(costs, float))
        self._edges.append({})
        return len(self._costs) - 1

    def add_edge(self, a: int, b: int, costs: Array) -> None:
        """`costs[i, j]` is paid if a takes its choice i and b its choice j."""
        if costs.shape[1] == 1:
            self._costs[a] += costs[:, 0]
        elif costs.shape[0] == 1:
            self._costs[b] += costs[0]
        else:
            self._edges[a][b] = self._edges[a].get(b, 0) + costs
            self._edges[b][a] = self._edges[a][b].T

    def solve(self) -> list[int]:
        """Each node's choice. Of equals, the first. This uses the problem up."""
        queue = [(self._urgency(node), node) for node in range(len(self._costs))]
        heapq.heapify(queue)
        removed: dict[int, dict[int, Array]] = {}
        while queue:
            urgency, node = heapq.heappop(queue)
            if node not in removed and urgency == self._urgency(node):
                removed[node] = self._remove(node)
                for neighbour in removed[node]:
                    heapq.heappush(queue, (self._urgency(neighbour), neighbour))
        chosen = [0] * len(self._costs)
        for node, edges in reversed(removed.items()):
            chosen[node] = int(
                np.argmin(self._costs[node] + sum(e[:, chosen[other]] for other, e in edges.items()))
            )
        return chosen

    def _urgency(self, node: int) -> tuple[bool, int]:
        """Those that fold exactly go first, and then the one that frees the most others."""
        degree = len(self._edges[node])
        return (True, -degree) if degree > 2 else (False, degree)

    def _remove(self, node: int) -> dict[int, Array]:
        edges, costs = self._edges[node], self._costs[node]
        for other in edges:
            del self._edges[other][node]
        match list(edges.items()):
            case [(a, first)]:
                self._costs[a] += (costs[:, None] + first).min(axis=0)
            case [(a, first), (b, second)]:
                self.add_edge(
                    a, b, (costs[:, None, None] + first[:, :, None] + second[:, None, :]).min(axis=0)
                )
            case many:
                guess = np.argmin(
                    costs + sum((edge + self._costs[other]).min(axis=1) for other, edge in many)
                )
                for other, edge in many:
                    self._costs[other] += edge[guess]
        return edges
