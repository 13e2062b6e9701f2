"""Compiling does work in proportion to the program. Work is counted here; benchmarks/scaling.py times it."""

import cProfile
import pstats
from contextlib import contextmanager

import numpy as np
import pytest
from graphs import Graph, assert_matches_reference

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.functions import argument_names
from ngraph.dialects.kernels import joining
from ngraph.dialects.tensor_axes.indexing import MAX_PIECES
from ngraph.dialects.walking import ops_of
from ngraph.runtime.cpu import compiler, machine_code
from ngraph.runtime.devices import Options
from ngraph.transforms import pipeline


def after(passes, model, **options):
    pipeline.run(passes, module := model._runtime_model.general.module.clone(), "host", **options)
    return module


def calls_in(last, model):
    """Of Python functions, in the first run of one pass."""
    profile = cProfile.Profile()

    @contextmanager
    def watch(kind, module):
        if kind is last:
            profile.enable()
        yield
        profile.disable()

    after(pipeline.CPU_SCHEDULE[: pipeline.CPU_SCHEDULE.index(last) + 1], model, watch=watch)
    return pstats.Stats(profile).total_calls


def gradients(count):
    g = Graph()
    x, one = g.input(), g.scalar(1, np.dtype("f4"))
    return g.model(*(g.make(axes.GradOp, [g.apply("neg", x), one, x]) for _ in range(count)))


def pairs_of_dots_that_stay_apart(count):
    g = Graph()
    x, a, b = g.input(F=2), g.weight(F=2, G=2), g.weight(F=2, G=2)
    for _ in range(count):
        x = g.rename(g.apply("mul", g.dot(x, a, "F"), g.dot(x, b, "F")), {"G": "F"})
    return g.model(x)


def outputs(count):
    g = Graph()
    return g.model(*(g.input(F=2) for _ in range(count)))


@pytest.mark.parametrize(
    ("program", "last"),
    [
        (gradients, pipeline.Differentiate),
        (pairs_of_dots_that_stay_apart, pipeline.MergeSiblings),
        (outputs, pipeline.AxesToKernels),
        (outputs, pipeline.ElideCopies),
    ],
)
def test_each_further_op_costs_a_pass_the_same(program, last):
    _, few, more, most = (calls_in(last, program(count)) for count in (1, 10, 40, 70))
    assert most - more <= 1.005 * (more - few)


def test_the_pieces_of_a_wide_concat_do_not_each_visit_all_the_others(monkeypatch):
    visited, aliases_of = [], joining.aliases_of

    def counted(tensor):
        visited.extend(values := aliases_of(tensor))
        return values

    for module in (joining, kernels):
        monkeypatch.setattr(module, "aliases_of", counted)
    g, count = Graph(), 2 * MAX_PIECES + 1
    model = g.model(g.concat([g.apply("neg", g.input(N=2, F=1)) for _ in range(count)], "F"))
    module = after(pipeline.CPU_LAYOUT, model)
    assert len(visited) <= 20 * count
    assert len(ops_of(kernels.KernelOp, module)) == count  # The tree adds no copy.


@pytest.mark.parametrize("is_grown", [False, True])
def test_no_concat_stays_or_becomes_too_wide(is_grown):
    g = Graph()
    y, *pieces = (g.input(F=1) for _ in range(2 * MAX_PIECES + 3))
    for piece in pieces if is_grown else ():
        y = g.concat([y, piece], "F")
    model = g.model(y if is_grown else g.make(axes.ConcatOp, [y, *pieces], along=NameAttr("F")))
    widths = [len(op.operands) for op in ops_of(axes.ConcatOp, after([pipeline.Canonicalize], model))]
    assert max(widths) == MAX_PIECES and len(widths) <= 4
    assert_matches_reference(model, g.feed(), tolerance=0)


def test_siblings_merge_behind_a_chain_of_constants_deeper_than_the_stack():
    g = Graph()
    x, w = g.input(F=2), g.weight(F=2, G=2)
    dots = [g.dot(x, g.weight(F=2, G=2), "F") for _ in range(2)]
    for _ in range(1100):
        w = g.apply("sin", w)
    model = g.model(g.apply("mul", g.apply("mul", *dots), g.dot(x, w, "F")))
    assert len(ops_of(axes.DotOp, after([pipeline.MergeSiblings], model))) == 1


def test_a_long_entry_function_is_compiled_alone_and_plainly(monkeypatch):
    monkeypatch.setattr(machine_code, "PART_OPS", 40)
    g = Graph()
    model = g.model(*(g.apply("neg", g.input(F=3)) for _ in range(10)))
    module = compiler.lower(model._runtime_model.general, Options(1)).module
    with monkeypatch.context() as patched:
        patched.setattr(machine_code, "to_objects", lambda sources, *_: list(sources))
        (entry, kernel), _ = machine_code.generate(module, threads=1)
    assert entry.count("define ") == 1 and "optnone" in entry and "optnone" not in kernel
    assert_matches_reference(model, g.feed(), tolerance=0)


def test_tensors_that_share_a_name_are_numbered_apart():
    xs = [ng.placeholder(()).named(name) for name in ("w", "w2", "w", "w", "w1")]
    compiled = ng.transformers.make_transformer_factory("reference")().computation(xs, *xs)
    assert argument_names(compiled._program.function) == ["w", "w2", "w1", "w3", "w11"]
