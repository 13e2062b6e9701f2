"""Compiling works out only so much of a program. The rest is left to the call, which gives the same."""

import numpy as np
import onnx_models
import pytest
from graphs import Graph, assert_matches_reference
from onnx import helper, numpy_helper
from onnx_models import ints, node

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.functions import PREPARE, functions
from ngraph.dialects.walking import ops_of
from ngraph.frontends.positional import partial_evaluator
from ngraph.support.dtypes import F32
from ngraph.transforms import pipeline
from ngraph.transforms.axes.analysis import constants
from ngraph.transforms.axes.analysis.folding_budget import NEGLIGIBLE_WORK, evaluation_work
from ngraph.transforms.kernels import hoist_constants

HUGE = 2**20


@pytest.fixture
def evaluated(monkeypatch):
    """The work of each op that NumPy is given. It stops a huge one from starting."""
    amounts, evaluate = [], axes.AxesOp.evaluate

    def counted(op, inputs, lengths):
        amounts.append(evaluation_work(op))
        assert amounts[-1] <= 2**24
        return evaluate(op, inputs, lengths)

    monkeypatch.setattr(axes.AxesOp, "evaluate", counted)
    return amounts


def prepared(model):
    """The kernels that run at compile time, and the bytes that they leave."""
    pipeline.run(pipeline.CPU_LAYOUT, module := model._runtime_model.general.module.clone(), "host")
    found = [function for function in functions(module) if function.sym_name.data == PREPARE]
    left = sum(type.nbytes for function in found for type in function.function_type.outputs)
    return [kernel for function in found for kernel in ops_of(kernels.KernelOp, function)], left


def ramp(g, **lengths):
    return g.position(lengths, F32)


def window(taps):
    return axes.Window(Axis("R", taps), "H", before=taps - 1)


HARD_WORK = {
    "reduction": lambda g: g.reduce("sum", g.apply("sin", ramp(g, H=HUGE * HUGE)), ["H"]),
    "dot": lambda g: g.dot(
        ramp(g, H=HUGE * HUGE), g.full(2, axes.TensorType.of({"H": HUGE * HUGE}, F32)), "H"
    ),
    "conv": lambda g: g.conv(ramp(g, H=2**14), ramp(g, R=HUGE * 8), [], [window(HUGE * 8)]),
    "pool": lambda g: g.pool("sum", ramp(g, H=4), [window(HUGE * HUGE)]),
}


@pytest.mark.parametrize("kind", HARD_WORK)
def test_a_small_constant_that_takes_huge_work_is_left_to_the_call(kind, evaluated):
    g = Graph()
    scale = HARD_WORK[kind](g)
    scale = g.reduce("max", scale, axes.type_of(scale).names)
    ng.compile(g.model(g.apply("mul", g.dot(g.input(F=8), g.weight(F=8, G=8), "F"), scale)))
    assert max(evaluated, default=0) <= constants.MAX_EVALUATED


def test_work_counts_terms_and_taps():
    g = Graph()
    assert evaluation_work(g.dot(g.input(M=3, K=5), g.input(K=5, N=7), "K").owner) == 3 * 5 * 7
    assert evaluation_work(g.pool("max", g.input(H=4), [window(100)]).owner) == 4 * 100
    assert evaluation_work(g.reduce("sum", g.input(H=9), ["H"]).owner) == 9


def test_the_scales_that_are_looked_into_are_bounded_in_all(evaluated):
    g = Graph()
    scales = [g.apply("add", ramp(g, G=constants.MAX_EVALUATED), i) for i in range(100)]
    small = g.apply("add", ramp(g, G=NEGLIGIBLE_WORK), 1)
    known = constants.Constants(g.model(*scales, small)._runtime_model.general.module)
    first, *_, last, slight = map(known.values, [*scales, small])
    assert first is not None and last is None and slight is not None
    assert sum(amount for amount in evaluated if amount > NEGLIGIBLE_WORK) <= constants.MAX_EVALUATED_IN_ALL


def test_an_extreme_scale_that_is_too_large_to_look_into_is_not_folded():
    g, count = Graph(), constants.MAX_EVALUATED + 1
    weights = g.apply("add", g.apply("mul", g.weight(F=2, G=count), 0), 1e20)
    scale = g.apply("add", g.apply("mul", g.weight(G=count), 0), 1e20)
    model = g.model(g.apply("mul", g.dot(g.input(F=2), weights, "F"), scale))
    (got,) = ng.compile(model)(np.full(2, 1e-20, np.float32))
    np.testing.assert_allclose(got, 2e20, rtol=1e-6)


def test_loops_on_constants_never_run_at_compile_time():
    one, T = ng.constant(1.0), ng.make_axis(HUGE * HUGE, "T")
    endless = ng.while_loop(lambda x: x > 0, lambda x: ng.absolute(x) + 1, one)
    long, _ = ng.scan(lambda h, x: (h * h + x, None), one, ng.constant(2.0, [T]), T)
    go = ng.placeholder(())
    y = ng.cond(go > 0, lambda: ng.while_loop(lambda x: x > 0, lambda x: x + 1, one), lambda: one)
    transformer = ng.transformers.make_transformer()
    transformer.computation([endless, long])
    assert transformer.computation(y, go)(0) == 1


def test_prepared_tensors_are_bounded_in_all(monkeypatch):
    """Each is small enough to keep."""
    monkeypatch.setattr(hoist_constants, "SPARE_BYTES", 3 * 4 * 2**14)
    g = Graph()
    model = g.model(
        *(g.apply("mul", g.input(F=2**14), g.apply("add", ramp(g, F=2**14), i)) for i in range(1, 7))
    )
    assert 0 < prepared(model)[1] <= hoist_constants.SPARE_BYTES
    assert_matches_reference(model, g.feed())


def test_a_weight_that_doubles_again_and_again_is_not_prepared_whole():
    g = Graph()
    w = g.weight(F=2**10)
    for _ in range(24):
        w = g.concat([w, w], "F")
    made, left = prepared(g.model(g.gather(w, {"F": g.input(np.int32)})))
    assert made and left <= hoist_constants.SPARE_BYTES + hoist_constants.BYTES_PER_BYTE * 4 * 2**10


def test_memory_that_preparing_is_done_with_serves_again(monkeypatch):
    monkeypatch.setattr(hoist_constants, "SPARE_BYTES", 0)
    g = Graph()
    w, steps = g.weight(F=100), 2 * hoist_constants.BYTES_PER_BYTE
    for _ in range(steps):
        w = g.cumsum(w, "F")
    made, _ = prepared(g.model(g.apply("mul", g.input(F=100), w)))
    assert len(made) == steps


def test_the_work_of_preparing_is_bounded_in_all():
    g = Graph()
    sums = [g.pool("sum", ramp(g, H=2), [window(2**27 + i)]) for i in range(6)]
    made, _ = prepared(g.model(*(g.apply("mul", g.input(), total) for total in sums)))
    runs = sum(op.trip_count() for kernel in made for op in kernel.body_ops())
    assert hoist_constants.SPARE_WORK / 4 < runs <= hoist_constants.SPARE_WORK


def conditions(nodes, count):
    """An ONNX model with a branch on each of some constants `c0`, `c1` ..., which `nodes` make."""

    def branch(operator):
        return helper.make_graph(
            [node(operator, "x", "z")], "b", [], [helper.make_empty_tensor_value_info("z")]
        )

    for i in range(count):
        nodes += [
            node("ReduceMax", f"c{i}", f"top{i}", keepdims=0),
            helper.make_node("Cast", [f"top{i}"], [f"go{i}"], to=9),
            node("If", f"go{i}", f"y{i}", then_branch=branch("Neg"), else_branch=branch("Abs")),
        ]
    one = numpy_helper.from_array(np.ones(1, np.int32))
    nodes.insert(0, node("ConstantOfShape", "shape", "ones", value=one))
    return lambda side: onnx_models.model(
        nodes, {"x": [2]}, {"shape": ints(side, side)}, [f"y{i}" for i in range(count)]
    )


def test_importing_leaves_a_huge_product_to_the_call(evaluated):
    model = ng.load(conditions([node("MatMul", "ones ones", "c0")], 1)(4096))
    assert ops_of(axes.IfOp, model._runtime_model.general.module)


def test_importing_is_bounded_in_all(evaluated, monkeypatch):
    monkeypatch.setattr(partial_evaluator, "MAX_EVALUATED_IN_ALL", 2**18)
    nodes = [node("Neg", f"c{i - 1}" if i else "ones", f"c{i}") for i in range(12)]
    model = ng.load(conditions(nodes, 12)(128))
    assert sum(amount for amount in evaluated if amount > NEGLIGIBLE_WORK) <= 2**18
    assert 0 < len(ops_of(axes.IfOp, model._runtime_model.general.module)) < 12
    np.testing.assert_array_equal(
        ng.compile(model, device="reference")(np.ones(2, np.float32)), -np.ones((12, 2))
    )
