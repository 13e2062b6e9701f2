"""PageRank and PageRank-Delta over an edge list. The whole iteration is one native call.

Edges may come in any order. A repeated edge counts each time, and a node with no out-edge shares its rank
among all nodes. Ranks are float64: a scatter adds its terms one by one, and a hub has too many for float32.
"""

import argparse
import time

import numpy as np

import ngraph as ng


def random_graph(nodes=100_000, edges=1_000_000, seed=0):
    """Return the edges' sources and targets, and the nodes' ids, of a graph whose degrees follow power laws.

    The largest hub gets over a tenth of the edges, and some nodes get none.
    """
    rng = np.random.default_rng(seed)

    def endpoints(skew):
        by_popularity = rng.permutation(nodes)
        places = (nodes * rng.random(edges) ** skew).astype(int)
        return by_popularity[places].astype(np.int32)

    return endpoints(skew=4), endpoints(skew=6), np.arange(nodes)


def read_graph(path):
    """Return the edges' sources and targets as node numbers from 0, and each node's id in the file.

    The file has lines of `source target`, with comments after #, as SNAP's datasets do.
    """
    pairs = np.loadtxt(path, np.int64, usecols=(0, 1), ndmin=2)
    if not pairs.size:
        raise ValueError("it has no edges")
    ids, numbers = np.unique(pairs.T, return_inverse=True)
    sources, targets = numbers.reshape(2, -1).astype(np.int32)
    return sources, targets, ids


def pagerank(sources, targets, nodes, delta=False, damping=0.85, tolerance=1e-9, max_steps=1000):
    """Return a computation and its inputs. It gives the ranks, its steps, and the nodes yet to settle."""
    V = ng.make_axis(nodes, "V")
    E = ng.make_axis(len(sources), "E")
    source = ng.placeholder([E], dtype=sources.dtype)
    target = ng.placeholder([E], dtype=targets.dtype)
    zeros = ng.constant(0, [V], dtype="float64")
    uniform = ng.constant(1 / nodes, [V], dtype="float64")
    degree = ng.scatter_add(zeros, source, 1, V)
    share = ng.where(degree > 0, damping / degree, 0)

    def spread(amount):
        """Return what each node receives when all pass on their amounts."""
        dangling = ng.sum(ng.where(share > 0, 0, amount))
        received = ng.scatter_add(zeros, target, ng.gather(amount * share, source, V), V)
        return received + dangling * (damping / nodes)

    def frontier(rank, change):
        """Return 1 for each node whose rank is still changing, and 0 for the others."""
        return ng.greater(ng.absolute(change), tolerance * rank, dtype="float64")

    def power_step(state):
        new = spread(state["rank"]) + (1 - damping) / nodes
        return {"rank": new, "active": ng.sum(frontier(new, new - state["rank"]))}

    def delta_step(state):
        """Take a step in which only the frontier passes on its change, and the other nodes save theirs up.

        An axis's length cannot depend on the data, so the frontier is a mask, and every edge is visited.
        """
        sent = state["change"] * frontier(state["rank"], state["change"])
        rank = state["rank"] + sent
        change = state["change"] - sent + spread(sent)
        return {"rank": rank, "change": change, "active": ng.sum(frontier(rank, change))}

    start = {"rank": uniform, "active": ng.constant(nodes, dtype="float64"), "steps": 0}
    if delta:
        start["change"] = spread(uniform) - damping / nodes
    step = delta_step if delta else power_step
    end = ng.while_loop(
        lambda state: (state["active"] > 0) * (state["steps"] < max_steps),  # The product means "and".
        lambda state: step(state) | {"steps": state["steps"] + 1},
        start,
    )
    results = [end["rank"], ng.cast(end["steps"], "int32"), ng.cast(end["active"], "int64")]
    return ng.transformers.make_transformer().computation(results, source, target), (sources, targets)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edges", nargs="?", help="a text file, perhaps gzipped; by default a random graph")
    parser.add_argument("--delta", action="store_true", help="use PageRank-Delta")
    parser.add_argument("--profile", action="store_true", help="print each kernel's time, work and energy")
    args = parser.parse_args()
    try:
        sources, targets, ids = read_graph(args.edges) if args.edges else random_graph()
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.edges} as lines of two whole numbers: {error}")

    computation, inputs = pagerank(sources, targets, len(ids), args.delta)
    start = time.perf_counter()
    ranks, steps, unsettled = computation(*inputs)
    seconds = time.perf_counter() - start
    print(f"{len(ids):,} nodes and {len(sources):,} edges: {steps} steps in {seconds * 1e3:.1f} ms")
    for node in np.argsort(-ranks, kind="stable")[:5]:
        print(f"node {ids[node]}: {ranks[node]:.6g}")
    if args.profile:
        print(ng.profile(computation, inputs))
    if unsettled:
        raise SystemExit(f"{unsettled} nodes have not settled")


if __name__ == "__main__":
    main()
