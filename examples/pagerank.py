"""PageRank and PageRank-Delta over an edge list. The whole iteration is one native call.

Edges may come in any order. A repeated edge counts each time, and a node with no out-edge shares its rank
among all nodes. Ranks are float64: a scatter adds its terms one by one, and a hub has too many for float32.
"""

import argparse
import time

import numpy as np

import ngraph as ng


def random_graph(nodes=100_000, edges=1_000_000, seed=0):
    """Degrees follow power laws. The largest hub gets over a tenth of the edges, and some nodes get none."""
    rng = np.random.default_rng(seed)
    sources, targets = (
        rng.permutation(nodes)[(nodes * rng.random(edges) ** skew).astype(int)] for skew in (4, 6)
    )
    return sources.astype(np.int32), targets.astype(np.int32), np.arange(nodes)


def read_graph(path):
    """Lines of `source target`, with comments after #, as SNAP's are. The nodes are the ids that appear."""
    pairs = np.loadtxt(path, np.int64, usecols=(0, 1), ndmin=2)
    if not pairs.size:
        raise ValueError("it has no edges")
    ids, numbers = np.unique(pairs.T, return_inverse=True)
    return *numbers.reshape(2, -1).astype(np.int32), ids


def pagerank(sources, targets, nodes, delta=False, damping=0.85, tolerance=1e-9, max_steps=1000):
    """A computation and its inputs. It gives the ranks, its steps, and how many nodes have yet to settle."""
    V, E = ng.make_axis(nodes, "V"), ng.make_axis(len(sources), "E")
    source, target = ng.placeholder([E], dtype=sources.dtype), ng.placeholder([E], dtype=targets.dtype)
    zeros, uniform = (ng.constant(value, [V], dtype="float64") for value in (0, 1 / nodes))
    degree = ng.scatter_add(zeros, source, 1, V)
    share = ng.where(degree > 0, damping / degree, 0)

    def spread(amount):
        """What each node receives when all pass on their amounts."""
        dangling = ng.sum(ng.where(share > 0, 0, amount))
        received = ng.scatter_add(zeros, target, ng.gather(amount * share, source, V), V)
        return received + dangling * (damping / nodes)

    def frontier(rank, change):
        return ng.greater(ng.absolute(change), tolerance * rank, dtype="float64")

    def power_step(state):
        new = spread(state["rank"]) + (1 - damping) / nodes
        return {"rank": new, "active": ng.sum(frontier(new, new - state["rank"]))}

    def delta_step(state):
        """Only the frontier passes on its change, and the other nodes save theirs up.

        No length can depend on the data, so the frontier is a mask, and a step still visits every edge.
        """
        sent = state["change"] * frontier(state["rank"], state["change"])
        rank, change = state["rank"] + sent, state["change"] - sent + spread(sent)
        return {"rank": rank, "change": change, "active": ng.sum(frontier(rank, change))}

    start = {"rank": uniform, "active": ng.constant(nodes, dtype="float64"), "steps": 0}
    if delta:
        start["change"] = spread(uniform) - damping / nodes
    end = ng.while_loop(
        lambda state: (state["active"] > 0) * (state["steps"] < max_steps),
        lambda state: (delta_step if delta else power_step)(state) | {"steps": state["steps"] + 1},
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
