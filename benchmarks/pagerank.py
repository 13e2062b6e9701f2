"""A step of examples/pagerank.py beside SciPy's CSR product. It exits with 1 if one is too slow or wrong.

A step is the whole call over its number of steps, so it includes counting the degrees and the test for
convergence. SciPy's matrix is built beforehand, and its product runs on one thread.
"""

import argparse
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import print_heading, print_row, race, relative_error, time_ratio
from scipy import sparse

import ngraph as ng

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "pagerank.py"))
DAMPING = 0.85
MAX_TIME_RATIO = 1.5
MAX_ERROR = 1e-6


def graph(path):
    sources, targets, ids = EXAMPLE["read_graph"](path) if path else EXAMPLE["random_graph"]()
    return sources, targets, len(ids)


def transitions(sources, targets, nodes):
    """Return the sparse matrix that passes each node's rank along its out-edges."""
    degrees = np.bincount(sources, minlength=nodes)
    return sparse.csr_array((1 / degrees[sources], (targets, sources)), (nodes, nodes))


def exact_ranks(path):
    """Return the converged ranks, by SciPy.

    Dangling nodes and teleports add the same to every node, so scaling the result accounts for both.
    """
    matrix = transitions(*graph(path))
    ranks = np.ones(matrix.shape[0])
    for _ in range(250):
        ranks = 1 + DAMPING * (matrix @ ranks)
    return ranks / ranks.sum()


def ours(delta, is_sorted, threads, path):
    sources, targets, nodes = graph(path)
    order = np.argsort(targets, kind="stable") if is_sorted else slice(None)
    ng.transformers.set_transformer_factory(ng.transformers.make_transformer_factory("cpu", threads=threads))
    computation, inputs = EXAMPLE["pagerank"](sources[order], targets[order], nodes, delta, DAMPING)

    def call():
        ranks, steps, _ = computation(*inputs)
        return np.append(ranks, steps)  # An engine gives one array.

    return call


def product(threads, path):
    matrix = transitions(*graph(path))
    return partial(matrix.__matmul__, np.full(matrix.shape[0], 1 / matrix.shape[0]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edges", nargs="?", help="an edge list; by default a random graph of a million edges")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    cases = {
        (method, order): partial(ours, method == "PageRank-Delta", order != "unsorted")
        for method in ("PageRank", "PageRank-Delta")
        for order in ("unsorted", "by destination")
    }
    results = race({"SciPy": product} | cases, args.threads, args.rounds, args.edges)
    scipy = results.pop("SciPy")
    want = exact_ranks(args.edges)
    passed = True
    print_heading("Method", "Edges", "Steps", "A step", "SciPy's product", "Ratio", "Error")
    for case, result in results.items():
        ranks, steps = result.output[:-1], int(result.output[-1])
        ratio = time_ratio(result, scipy) / steps
        error = relative_error(ranks, want)
        times = (f"{seconds * 1e3:.2f} ms" for seconds in (result.seconds / steps, scipy.seconds))
        print_row(*case, steps, *times, f"{ratio:.2f}", f"{error:.0e}")
        passed &= error <= MAX_ERROR and ratio <= MAX_TIME_RATIO
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
