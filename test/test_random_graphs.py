"""Random programs give the reference's answers, whatever the target's schedules and the optional passes."""

import numpy as np
import pytest
from graphs import TARGETS, compile_for
from random_graphs import RandomGraph

import ngraph as ng
from ngraph.transforms.pipeline import OPTIONAL


def check(seed):
    graph = RandomGraph(seed)
    model = graph.model(*graph.results)
    disable = [name for name in OPTIONAL if graph.choose.random() < 0.05]
    compiled = compile_for(model, graph.choose.choice(TARGETS), disable=disable)
    reference = ng.compile(model, device="reference")
    for n, m in ((7, 19), (1, 33), (0, 2), (40, 1)):
        feed = graph.feed(N=n, M=m)
        try:
            wanted = reference(*feed)
        except ng.NGraphError:
            with pytest.raises(ng.NGraphError, match="does not fit in a length"):
                compiled(*feed)
            continue
        for got, want in zip(compiled(*feed), wanted, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            # A sum that cancels is only as exact as its terms, which are about 1.
            limit = 2e-4 * max(np.abs(want).max(initial=0), 1) if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, want, rtol=0, atol=limit)


@pytest.mark.parametrize("seed", range(300))
def test_agrees_with_the_reference(seed):
    check(seed)
