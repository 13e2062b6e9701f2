"""A solver for the partitioned boolean quadratic problem (PBQP), for layout assignment.

A PBQP is a graph in which each node must take one of its choices. A node has a cost vector, with an entry for
each choice. An edge has a cost matrix, with an entry for each pair. The aim is the least total cost.

The solver removes one node at a time by the usual reductions, and then back-propagates the choices in the
reverse order. R0, RI and RII remove a node of degree 0, 1 or 2 and are optimal, so chains, trees and residual
blocks are solved exactly. The heuristic RN is used only when none of those applies.
"""

import heapq

import numpy as np

from ngraph.support.dtypes import Array

MAX_OPTIMAL_DEGREE = 2
"""The most neighbours that a node can have and still be reduced optimally."""

_Edges = dict[int, Array]
"""A node's cost matrices, by neighbour. Each has a row for each of the node's own choices."""


class PBQP:
    """A PBQP graph, whose nodes are numbered in the order in which they are added."""

    def __init__(self) -> None:
        self._cost_vectors: list[Array] = []
        self._edges: list[_Edges] = []

    def add_node(self, costs: Array) -> int:
        """Add a node with a cost for each of its choices, and return its number."""
        self._cost_vectors.append(np.array(costs, float))
        self._edges.append({})
        return len(self._cost_vectors) - 1

    def add_edge(self, a: int, b: int, costs: Array) -> None:
        """Add a cost matrix: `costs[i, j]` is paid if `a` takes its choice i and `b` its choice j."""
        a_choices, b_choices = costs.shape
        # An edge to a node that has only one choice folds into the other node's cost vector.
        if b_choices == 1:
            self._cost_vectors[a] += costs[:, 0]
        elif a_choices == 1:
            self._cost_vectors[b] += costs[0]
        else:
            self._edges[a][b] = self._edges[a].get(b, 0) + costs
            self._edges[b][a] = self._edges[a][b].T

    def solve(self) -> list[int]:
        """Return each node's choice, taking the first of equally cheap ones. This consumes the graph."""
        return self._back_propagate(self._reduce_graph())

    def _reduce_graph(self) -> dict[int, _Edges]:
        """Remove every node, and return them in order of removal, with the edges that they had by then."""
        worklist = [(self._priority(node), node) for node in range(len(self._cost_vectors))]
        heapq.heapify(worklist)
        removed: dict[int, _Edges] = {}
        while worklist:
            priority, node = heapq.heappop(worklist)
            is_stale = node in removed or priority != self._priority(node)
            if is_stale:
                continue
            removed[node] = self._reduce_node(node)
            for neighbour in removed[node]:
                heapq.heappush(worklist, (self._priority(neighbour), neighbour))
        return removed

    def _priority(self, node: int) -> tuple[bool, int]:
        """Return a sort key that puts the optimal reductions first, and then the nodes of highest degree."""
        degree = len(self._edges[node])
        needs_heuristic = degree > MAX_OPTIMAL_DEGREE
        return (True, -degree) if needs_heuristic else (False, degree)

    def _reduce_node(self, node: int) -> _Edges:
        """Disconnect a node, fold its costs into its neighbours', and return the edges that it had."""
        edges = self._edges[node]
        costs = self._cost_vectors[node]
        for neighbour in edges:
            del self._edges[neighbour][node]
        match list(edges.items()):
            case []:  # R0: there is nothing to fold.
                pass
            case [(a, to_a)]:  # RI: each of the neighbour's choices pays for this node's best reply.
                self._cost_vectors[a] += (costs[:, None] + to_a).min(axis=0)
            case [(a, to_a), (b, to_b)]:  # RII: so does each pair of the two neighbours' choices.
                totals = costs[:, None, None] + to_a[:, :, None] + to_b[:, None, :]
                self.add_edge(a, b, totals.min(axis=0))
            case many:  # RN: assume the choice that would be best if each neighbour gave its best reply.
                replies = sum((matrix + self._cost_vectors[other]).min(axis=1) for other, matrix in many)
                assumed = np.argmin(costs + replies)
                for other, matrix in many:
                    self._cost_vectors[other] += matrix[assumed]
        return edges

    def _back_propagate(self, removed: dict[int, _Edges]) -> list[int]:
        """Give each node its best choice, given those of the neighbours that were removed after it."""
        solution = [0] * len(self._cost_vectors)
        for node, edges in reversed(removed.items()):
            edge_costs = sum(matrix[:, solution[neighbour]] for neighbour, matrix in edges.items())
            solution[node] = int(np.argmin(self._cost_vectors[node] + edge_costs))
        return solution
