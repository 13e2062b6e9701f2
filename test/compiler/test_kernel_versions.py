"""Kernels that share one function though their sizes differ, and products with a kernel for each size."""

import itertools

import numpy as np
import pytest
from graphs import TARGETS, Graph, compile_for, relative_error
from guarded_memory import guarding

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import symbol


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("widths", [(16, 48, 64, 160, 96), (5, 17, 18, 33, 70, 71)], ids=["round", "ragged"])
def test_sharing_a_function_changes_no_bit(target, widths):
    graph = Graph()
    windows = [axes.Window(Axis(tap, 3), along, 1, 1, 1, 1) for tap, along in ("RH", "SW")]
    y = graph.input(H=6, W=7, C0=widths[0])
    totals = []
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        filter = graph.weight(R=3, S=3, **{f"C{layer}": inputs, f"C{layer + 1}": outputs})
        y = graph.apply("tanh", graph.conv(y, filter, [f"C{layer}"], windows))
        totals.append(graph.reduce("sum", y, [f"C{layer + 1}"]))
    model = graph.model(y, *totals)
    feed = graph.feed()
    apart = compile_for(model, target, disable=["merge-similar-kernels"])(*feed)
    with guarding(at_end=True):
        shared = compile_for(model, target)(*feed)
    for got, want in zip(shared, apart, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("right_axes", ["KN", "NK"])
def test_a_product_of_any_shape_runs_just_one_version(target, right_axes):
    graph = Graph()
    left = graph.input(M=symbol("M"), K=symbol("K"))
    right = graph.input(**{name: symbol(name) for name in right_axes})
    bias = graph.input(N=symbol("N"))
    compiled = compile_for(graph.model(graph.apply("add", graph.dot(left, right, ["K"]), bias)), target)
    for rows, depth, columns in itertools.product((0, 1, 2, 19), (0, 1, 70), (0, 1, 2, 4, 8, 16, 17, 150)):
        a, b, c = graph.feed(M=rows, K=depth, N=columns)
        with guarding(at_end=True):
            (got,) = compiled(a, b, c)
        want = np.einsum(f"MK,{right_axes}->MN", a.astype(float), b.astype(float)) + c
        assert relative_error(got, want.astype(np.float32)) < 1e-5
