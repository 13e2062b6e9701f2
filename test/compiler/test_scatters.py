"""Long scatters, which are fused with their gathers, checked in groups and cut into runs."""

import numpy as np
import pytest

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=6)


def compiled(result, *parameters, **options):
    return ng.transformers.make_transformer_factory("cpu", **options)().computation(result, *parameters)


def product(nodes=None, edges=None, index="int32", dtype="float32", row=(), **options):
    """table + the weighted sum over each node's in-edges of table[source]."""
    V, E = ng.make_axis(nodes, "V"), ng.make_axis(edges, "E")
    table = ng.placeholder([V, *map(ng.make_axis, row, "F")], dtype=dtype)
    source, target, weight = (ng.placeholder([E], dtype=each) for each in (index, index, dtype))
    result = ng.scatter_add(table, target, weight * ng.gather(table, source, V), V)
    return compiled(result, table, source, target, weight, **options)


def in_order(table, sources, targets, weights):
    """A sum of f32 terms that may be long is held in f64, and rounded once."""
    totals = table.astype(np.float64 if table.dtype == np.float32 else table.dtype)
    np.add.at(totals, targets, (weights * table[sources].T).T)
    return totals.astype(table.dtype)


@pytest.mark.parametrize("index", ["int8", "uint8", "int32", "uint32", "int64"])
def test_updates_are_added_in_order_whatever_the_indices(index):
    rng, run = np.random.default_rng(0), product(index=index)
    nodes, lowest = (200, 0) if index.startswith("u") else (100, -100)
    table = rng.standard_normal(nodes, np.float32)
    for edges in (0, 7, 8, 1003):
        sources, targets = rng.integers(0, nodes, (2, edges)).astype(index)
        weights, signed = rng.standard_normal(edges, np.float32), rng.integers(lowest, nodes, edges, index)
        nearly_alike = np.where(np.arange(edges) % 9 == 0, targets, 5)
        runs = np.sort(targets // 8)
        for pair in [(sources, x) for x in (targets, runs, nearly_alike, signed)] + [(signed, runs)]:
            np.testing.assert_array_equal(run(table, *pair, weights), in_order(table, *pair, weights))


@pytest.mark.parametrize(
    ("index", "bad"), [("int32", [50, -51, -(2**31)]), ("uint32", [2**32 - 1]), ("int64", [2**32 + 1])]
)
def test_every_index_is_checked(index, bad):
    run, table, weights = product(index=index), np.ones(50), np.ones(19)
    for which, step, value in ((w, s, v) for w in (0, 1) for s in range(19) for v in bad):
        pair = np.ones((2, 19), index)
        pair[which, step] = value
        with pytest.raises(ng.NGraphError, match="out of range for axis 'V'"):
            run(table, *pair, weights)
    for length, value in ((50, bad[0]), (0, 0)):  # All alike.
        with pytest.raises(ng.NGraphError, match="out of range for axis 'V'"):
            run(np.ones(length), *np.full((2, 19), value, index), weights)


@pytest.mark.parametrize(("edges", "row"), [(2**16, ()), (2**17 + 3, ()), (10_007, (20,))])
@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_runs_lose_no_update(edges, row, dtype):
    rng, run = np.random.default_rng(1), product(100, edges, dtype=dtype, row=row)
    table, weights = (rng.integers(1, 9, shape).astype(dtype) for shape in ((100, *row), edges))
    pair = rng.integers(0, 100, (2, edges), np.int32)
    np.testing.assert_array_equal(run(table, *pair, weights), in_order(table, *pair, weights))
    pair[1, -1] = 100
    with pytest.raises(ng.NGraphError, match="out of range"):
        run(table, *pair, weights)


@pytest.mark.cpu_only
def test_runs_give_the_same_bits_on_any_number_of_threads():
    rng, edges = np.random.default_rng(2), 300_001
    table = np.append(rng.standard_normal(99, np.float32), np.float32(-0.0))
    inputs = table, *rng.integers(0, 99, (2, edges), np.int32), rng.standard_normal(edges, np.float32)
    one, three = (product(100, edges, threads=threads)(*inputs) for threads in (1, 3))
    assert one.tobytes() == three.tobytes()
    assert np.signbit(one[-1])
    np.testing.assert_allclose(one, in_order(*inputs), atol=1e-3)


@pytest.mark.parametrize("kind", ["max", "min", "prod", "last"])
def test_other_scatters(kind, tmp_path):
    (path := tmp_path / "scatter.mlir").write_text(f"""
    func.func @main(%t: !axes.tensor<A:3, V:40, f32>, %i: !axes.tensor<B:7, E:5001, i64>,
                    %u: !axes.tensor<B:7, E:5001, A:3, f32>) -> !axes.tensor<A:3, V:40, f32> {{
      %0 = axes.neg %u : !axes.tensor<B:7, E:5001, A:3, f32>
      %1 = axes.scatter {kind} %0 onto %t at %i along [V] : !axes.tensor<A:3, V:40, f32>
      func.return %1 : !axes.tensor<A:3, V:40, f32>
    }}""")
    rng = np.random.default_rng(3)
    updates = rng.standard_normal((7, 5001, 3), np.float32)
    updates = np.sign(updates) if kind == "prod" else updates
    inputs = rng.standard_normal((3, 40), np.float32), np.sort(rng.integers(0, 39, (7, 5001))), updates
    got, want = (ng.compile(path, device=device)(*inputs) for device in ("cpu", "reference"))
    np.testing.assert_array_equal(got, want)
