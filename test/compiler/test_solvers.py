"""Tests of the PBQP solver against brute force, and of the arena planner for overlaps and wasted memory."""

import itertools

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr

from ngraph.dialects import kernels
from ngraph.dialects.functions import ARENA
from ngraph.dialects.symbolic.lengths import evaluate, maximum, symbol
from ngraph.support.dtypes import F32
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.kernels.layout.pbqp import PBQP
from ngraph.transforms.kernels.memory.interval_packing import stacking_order
from ngraph.transforms.kernels.memory.plan_arena import PlanArena

NODES = 7
N, M = symbol("N"), symbol("M")


# Each of these four functions returns the edges of a graph on NODES nodes.


def chain(random):
    return list(itertools.pairwise(range(NODES)))


def tree(random):
    return [(random.integers(node), node) for node in range(1, NODES)]


def series_parallel(random):
    """Put each new node in the middle of an edge, and keep up to two parallel copies of that edge."""
    edges = [(0, 1)]
    for node in range(2, NODES):
        a, b = edges.pop(random.integers(len(edges)))
        parallel_edges = [(b, a)] * random.integers(3)
        edges += [(a, node), (node, b), *parallel_edges]
    return edges


def dense(random):
    return list(itertools.combinations(range(NODES), 2))


def random_problem(shape, seed):
    """Return random cost vectors, and edges as (node, node, cost matrix), for a graph of some shape."""
    random = np.random.default_rng(seed)
    numbers = random.permutation(NODES)
    counts = random.integers(2 if shape is dense else 1, 4, NODES)
    pairs = [(numbers[a], numbers[b]) for a, b in shape(random)]
    nodes = [random.integers(100, size=count) for count in counts]
    edges = [(a, b, random.integers(100, size=(counts[a], counts[b]))) for a, b in pairs]
    return nodes, edges


def solve(nodes, edges):
    problem = PBQP()
    for costs in nodes:
        problem.add_node(costs)
    for edge in edges:
        problem.add_edge(*edge)
    return problem.solve()


def cost(nodes, edges, chosen):
    node_costs = sum(costs[choice] for costs, choice in zip(nodes, chosen, strict=True))
    edge_costs = sum(costs[chosen[a], chosen[b]] for a, b, costs in edges)
    return node_costs + edge_costs


def every_cost(nodes, edges):
    """Return the total cost of every possible solution."""
    choices = [range(len(costs)) for costs in nodes]
    return [cost(nodes, edges, chosen) for chosen in itertools.product(*choices)]


@pytest.mark.parametrize("shape", [chain, tree, series_parallel])
def test_sparse_graphs_are_solved_optimally(shape):
    for seed in range(40):
        problem = random_problem(shape, seed)
        assert cost(*problem, solve(*problem)) == min(every_cost(*problem)), seed


def test_dense_graphs_are_solved_nearly_optimally():
    excess = []
    for seed in range(40):
        problem = random_problem(dense, seed)
        costs = every_cost(*problem)
        found = cost(*problem, solve(*problem))
        assert found < np.median(costs), seed
        excess.append(found / min(costs) - 1)
    assert np.mean(excess) < 0.05


def test_a_dense_graph_follows_the_one_node_with_a_preference():
    nodes = [np.zeros(3)] * (NODES - 1) + [np.array([5, 5, 0])]
    cost_of_disagreeing = 10 * (1 - np.eye(3))
    edges = [(a, b, cost_of_disagreeing) for a, b in dense(None)]
    assert solve(nodes, edges) == [2] * NODES


def test_of_equal_choices_the_first_is_taken():
    assert solve([np.ones(3)] * NODES, [(a, b, np.ones((3, 3))) for a, b in dense(None)]) == [0] * NODES
    assert solve([], []) == []


def test_a_long_chain_is_solved_optimally():
    """Neighbours must agree. Each node slightly prefers choice 0, but the last outweighs them all."""
    count = 3000
    nodes = [np.array([0, 1])] * (count - 1) + [np.array([2 * count, 0])]
    edges = [(a, b, 2 * count * (1 - np.eye(2))) for a, b in itertools.pairwise(range(count))]
    assert solve(nodes, edges) == [1] * count


def random_spans(random, count):
    """Return the first and the last step at which each buffer is used."""
    return [(first, first + random.integers(8)) for first in np.sort(random.integers(count, size=count))]


def planned(lengths, spans):
    """Return each buffer's offset and the arena's size, for a function with one launch at each step."""
    allocs = [kernels.AllocOp.create(result_types=[kernels.TensorType.of({"A": n}, F32)]) for n in lengths]
    function = func.FuncOp("main", ([], []))
    function.body.block.add_ops(allocs)
    for step in range(max(last for _, last in spans) + 1):
        used = [alloc.result for alloc, span in zip(allocs, spans, strict=True) if step in span]
        launch = kernels.LaunchOp.create(operands=used, properties={"callee": SymbolRefAttr("step")})
        function.body.block.add_op(launch)
    function.body.block.add_op(func.ReturnOp())
    PlanArena().apply(Context(), ModuleOp([function]))
    return [alloc.offset.data for alloc in allocs], function.attributes[ARENA].data


def assert_apart(lengths, spans, offsets, total, symbols):
    """Check that the buffers are aligned and inside the arena, and that no two live ones overlap."""
    starts = [evaluate(offset, symbols) for offset in offsets]
    ends = [start + F32.itemsize * evaluate(n, symbols) for start, n in zip(starts, lengths, strict=True)]
    assert all(start >= 0 and start % CACHE_LINE == 0 for start in starts)
    assert max(ends) <= evaluate(total, symbols)
    for a, b in itertools.combinations(range(len(spans)), 2):
        first_a, last_a = spans[a]
        first_b, last_b = spans[b]
        if max(first_a, first_b) <= min(last_a, last_b):
            assert max(starts[a], starts[b]) >= min(ends[a], ends[b]), (a, b, symbols)


def test_live_buffers_of_fixed_sizes_stay_apart_in_little_more_than_their_peak():
    for seed in range(20):
        random = np.random.default_rng(seed)
        spans = random_spans(random, 40)
        lengths = random.choice([0, 1, 17, 640, 1000, 4096], 40).tolist()
        offsets, total = planned(lengths, spans)
        assert_apart(lengths, spans, offsets, total, {})
        peak = max(
            sum(n for n, (first, last) in zip(lengths, spans, strict=True) if first <= step <= last)
            for step, _ in spans
        )
        assert total <= 1.15 * F32.itemsize * peak, seed


def test_live_buffers_stay_apart_for_any_dynamic_dimensions():
    kinds = [0, 100, N, 16 * N, 3 * M + 5, N * M, N * N, N // 2, maximum(N - 3, 0) * 32, N - N // 3]
    for seed in range(10):
        random = np.random.default_rng(seed)
        spans = random_spans(random, 25)
        lengths = [kinds[i] for i in random.integers(len(kinds), size=25)]
        offsets, total = planned(lengths, spans)
        for n, m in itertools.product([0, 1, 2, 17, 1000], [0, 1, 5000]):
            assert_apart(lengths, spans, offsets, total, {"?N": n, "?M": m})


@pytest.mark.parametrize("count", [0, 1, 2, 50, 2000])
def test_every_buffer_is_stacked_once_and_always_in_the_same_order(count):
    random = np.random.default_rng(count)
    starts = np.sort(random.integers(count + 1, size=count))
    ends = starts + random.integers(1, 20, count)
    sizes = random.integers(1, 1000, count).astype(float)
    order = stacking_order(starts, ends, sizes)
    assert sorted(order) == list(range(count))
    assert stacking_order(starts, ends, sizes) == order
