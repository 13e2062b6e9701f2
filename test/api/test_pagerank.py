"""examples/pagerank.py, against SciPy."""

import gzip
import runpy
import sys

import numpy as np
import pytest
from paths import ROOT

import ngraph as ng

sparse = pytest.importorskip("scipy.sparse")
linalg = pytest.importorskip("scipy.sparse.linalg")

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "pagerank.py"))
each_method = pytest.mark.parametrize("delta", [False, True], ids=["power", "delta"])


def exact_ranks(sources, targets, nodes):
    """Return the exact ranks, by solving the linear system.

    Dangling nodes and teleports add the same to every node, so scaling the solution accounts for both.
    """
    degrees = np.bincount(sources, minlength=nodes)
    matrix = sparse.csr_array((0.85 / degrees[sources], (targets, sources)), (nodes, nodes))
    ranks, failure = linalg.gmres(sparse.eye_array(nodes) - matrix, np.ones(nodes), rtol=1e-11)
    assert not failure
    return ranks / ranks.sum()


def check(computation, inputs, want):
    ranks, _, unsettled = computation(*inputs)
    assert unsettled == 0
    np.testing.assert_allclose(ranks, want, rtol=1e-6)


@pytest.fixture(scope="module")
def large():
    sources, targets, ids = EXAMPLE["random_graph"]()
    out_degrees, in_degrees = (np.bincount(x, minlength=len(ids)) for x in (sources, targets))
    assert len(sources) == 10**6 and in_degrees.max() > 10**5
    assert (out_degrees + in_degrees == 0).any() and (in_degrees[out_degrees == 0] > 0).any()
    return sources, targets, exact_ranks(sources, targets, len(ids))


@each_method
def test_a_million_edges_in_any_order(large, delta):
    sources, targets, want = large
    computation, inputs = EXAMPLE["pagerank"](sources, targets, len(want), delta)
    for order in (slice(None), np.argsort(targets), np.argsort(sources)):
        check(computation, [x[order] for x in inputs], want)


@pytest.mark.on_devices(one_in=4)
@each_method
@pytest.mark.parametrize(
    ("edges", "nodes"),
    [([], 3), ([(0, 0)], 1), ([(0, 1), (1, 1), (0, 1), (0, 2), (3, 0), (4, 5), (5, 4), (3, 4)], 7)],
    ids=["no edges", "one loop", "repeats, a cycle, dangling and isolated nodes"],
)
def test_small_graphs(edges, nodes, delta):
    sources, targets = np.array(edges, np.int64).reshape(-1, 2).T
    check(*EXAMPLE["pagerank"](sources, targets, nodes, delta), exact_ranks(sources, targets, nodes))


def test_it_reports_unsettled_nodes_and_bad_edges():
    computation, inputs = EXAMPLE["pagerank"](np.array([0, 1]), np.array([1, 1]), 3, max_steps=2)
    assert computation(*inputs)[1:] == (2, 3)
    with pytest.raises(ng.NGraphError, match="out of range for axis 'V'"):
        computation([0, 1], [1, 3])


def test_it_can_be_profiled():
    computation, inputs = EXAMPLE["pagerank"](*EXAMPLE["random_graph"](100, 1000)[:2], 100)
    _, steps, _ = computation(*inputs)
    profile = ng.profile(computation, inputs, seconds=0)
    each_step = [kernel for kernel in profile.kernels if kernel.launches == steps]
    assert max(kernel.bytes for kernel in each_step) >= steps * sum(x.nbytes for x in inputs)
    assert all("pagerank.py:" in source for kernel in each_step for source in kernel.sources)


def test_both_kernels_of_a_split_scatter_have_its_line():
    computation, inputs = EXAMPLE["pagerank"](*EXAMPLE["random_graph"](100, 70_000)[:2], 100, max_steps=2)
    scattering, adding, *_ = ng.profile(computation, inputs, seconds=0).kernels
    assert "part" in scattering.results[0]
    assert adding.sources == scattering.sources != ()


def test_an_edge_list_file(tmp_path, monkeypatch, capsys):
    text = b"# Directed graph\r\n# FromNodeId\tToNodeId\r\n7\t9000000000\r\n\r\n30 9000000000\r\n"
    path = tmp_path / "edges.txt.gz"
    path.write_bytes(gzip.compress(text))
    monkeypatch.setattr(sys, "argv", ["pagerank.py", str(path), "--delta"])
    EXAMPLE["main"]()
    heading, *rows = capsys.readouterr().out.splitlines()
    assert heading.startswith("3 nodes and 2 edges")
    assert rows == [f"node 9000000000: {2.7 / 4.7:.6g}", f"node 7: {1 / 4.7:.6g}", f"node 30: {1 / 4.7:.6g}"]

    path.write_bytes(gzip.compress(b"1 2\n3\n"))
    with pytest.raises(SystemExit):
        EXAMPLE["main"]()
    assert "as lines of two whole numbers" in capsys.readouterr().err
