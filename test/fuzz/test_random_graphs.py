"""Random programs give the reference's answers, and the fuzzer would notice if they did not."""

from contextlib import closing

import numpy as np
import pytest
from fuzz import MAX_INCONCLUSIVE, inconclusive_share, outcomes
from random_graphs import RandomGraph
from random_motifs import MOTIFS

from ngraph.dialects import kernels, scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import updated_arguments
from ngraph.dialects.symbolic.lengths import minimum
from ngraph.support.dtypes import F64, NAMES
from ngraph.transforms.kernels.fusion.inlining import Producer

QUICK = range(240)


@pytest.mark.parametrize("part", range(4))
def test_agrees_with_the_reference(part):
    results = list(outcomes(QUICK[part::4]))
    failures = [f"seed {outcome.seed} {outcome.failure}" for outcome in results if outcome.failure]
    assert not failures, "\n".join([*failures, "To see one: make fuzz ARGS='--seed N'"])
    assert inconclusive_share(results) <= MAX_INCONCLUSIVE


def test_the_reference_keeps_the_precision_of_a_tiny_sigmoid():
    assert scalars.apply("sigmoid", [np.array(-28.0)], F64) == pytest.approx(6.914400106935422e-13, 3e-16, 0)


def test_the_quick_seeds_cover_everything():
    graphs = [RandomGraph(seed) for seed in QUICK]
    functions = [graph.program().function for graph in graphs]
    ops = [op for function in functions for op in function.body.walk()]
    types = [type for op in ops for type in op.result_types]
    # Only partitioning makes collectives, which fuzz_ranks.py checks, and a print has no result to compare.
    # Each argsort becomes a sort.
    elsewhere = axes.SortOp | axes.CollectiveOp | axes.RankScatterOp | axes.PrintOp
    alone = {op.name for op in axes.AXES.operations if not issubclass(op, elsewhere)}
    assert {op.name for op in ops} >= alone
    assert {type.dtype for type in types} == set(NAMES)
    assert {step for graph in graphs for step in graph.taken} >= set(MOTIFS)
    for kind in (axes.ReduceOp, axes.PoolOp):
        assert {op.kind.data for op in ops if isinstance(op, kind)} == {"sum", "prod", "max", "min"}
    assert {op.kind.data for op in ops if isinstance(op, axes.ScatterOp)} == {"last", "prod", "max", "min"}
    measuring = {op.parent_op().name for op in ops if isinstance(op, axes.MeasureOp)}
    assert measuring == {"func.func", "axes.scan", "axes.if"}
    assert {op.is_splat for op in ops if isinstance(op, axes.ConstantOp)} == {False, True}
    assert any(len(op.indices) > 1 for op in ops if isinstance(op, axes.GatherOp))
    assert any(0 in type.shape for type in types)
    assert any(not isinstance(type.size, int) for type in types)
    assert any(position is not None for function in functions for position in updated_arguments(function))


def assert_caught(monkeypatch):
    """Assert that a quick seed gives a wrong answer with the planted bug, and the right one without it."""
    with closing(outcomes(QUICK)) as results:
        seed = next((each.seed for each in results if (each.failure or "").startswith("differs")), None)
    assert seed is not None
    monkeypatch.undo()
    assert [outcome.failure for outcome in outcomes([seed])] == [None]


def test_catches_a_fusion_bug(monkeypatch):
    """The bug: an inlined producer repeats its last element but one, on axes longer than 16."""
    point = Producer.point

    def wrong_point(self, indices):
        values = point(self, indices)
        for name, length in self.kernel.lengths.items():
            if isinstance(length, int) and length > 16:
                values[name] = minimum(values[name], length - 2)
        return values

    monkeypatch.setattr(Producer, "point", wrong_point)
    assert_caught(monkeypatch)


def test_catches_a_lifetime_bug(monkeypatch):
    """The bug: a buffer is reused for the results of the last kernel that reads it."""
    lifetimes = kernels.lifetimes

    def short_lifetimes(function):
        return [each._replace(last=max(each.first, each.last - 1)) for each in lifetimes(function)]

    monkeypatch.setattr(kernels, "lifetimes", short_lifetimes)
    assert_caught(monkeypatch)
