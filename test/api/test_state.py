"""Variables, the order of reads and writes, and the transformers that keep them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from onnx_models import model, node
from xdsl.passes import ModulePass

import ngraph as ng
import ngraph.transformers as ngt

pytestmark = pytest.mark.on_devices(one_in=4)

A, B = ng.make_axis(2, "A"), ng.make_axis(3, "B")


def scalar(value):
    return ng.variable((), initial_value=value)


def run(transformer, results):
    """Compute some results once, and return them as Python lists and numbers."""
    values = transformer.computation(results)()
    return [None if value is None else value.tolist() for value in values]


def test_a_sequence_runs_in_order_and_each_use_reads_afresh(transformer):
    x = scalar(1)
    before = x + 10
    twice = x * 2
    steps = [before, ng.assign(x, twice), ng.assign(x, x + twice), before + x]
    assert run(transformer, [ng.sequential(steps), x]) == [15, 4]  # `twice` runs once.
    assert run(transformer, [x]) == [4]


def test_a_sequence_binds_ops_that_are_listed_before_it(transformer):
    x = scalar(0)
    y = x + 1
    assert run(transformer, [y * 2, y, ng.sequential([ng.assign(x, 5), y])]) == [12, 6, 6]


def test_an_op_that_an_earlier_one_needs_runs_with_it(transformer):
    x = scalar(1)
    y = x + 1
    z = y * 2
    assert run(transformer, [z, ng.sequential([z, ng.assign(x, 5), y])]) == [4, 2]


def test_other_results_run_as_listed_and_a_variable_gives_its_last_value(transformer):
    x = scalar(1)
    results = [x, x + 0, ng.value_of(x), ng.sequential([x]), ng.assign(x, 7), x + 0]
    assert run(transformer, results) == [7, 1, 1, 1, None, 7]


def test_an_assignment_runs_once_in_a_call(transformer):
    x = scalar(0)
    bump = ng.assign(x, x + 1)
    step = transformer.computation([bump, ng.sequential([bump, bump]), ng.doall([bump]), x])
    assert [step()[-1] for _ in range(3)] == [1, 2, 3]


def test_doall_reads_before_it_writes(transformer):
    x, y, z = scalar(1), scalar(2), scalar(0)
    inner = ng.sequential([ng.assign(z, x), ng.assign(z, z + y)])
    swap = ng.doall([ng.assign(x, y), ng.doall([ng.assign(y, x)]), inner])
    assert run(transformer, [swap, x, y, z]) == [None, 2, 1, 3]


def test_nested_sequences_and_doalls_bind_too(transformer):
    x, z = scalar(1), scalar(0)
    y = x * 10
    copy = ng.assign(z, x)
    steps = ng.sequential([ng.assign(x, 2), ng.doall([copy]), ng.sequential([ng.sequential([y])])])
    assert run(transformer, [y, copy, steps, z]) == [20, None, 20, 2]


def test_the_ops_of_a_doall_see_a_step_that_they_share(transformer):
    count, first, second, third = (scalar(0) for _ in range(4))
    bump = ng.sequential([ng.assign(count, count + 1), 0])
    arms = [
        ng.sequential([bump, ng.assign(first, count)]),
        ng.assign(second, bump + count),
        ng.assign(third, count),
    ]
    assert run(transformer, [ng.doall(arms), count, first, second, third]) == [None, 1, 1, 1, 0]


def test_a_doall_keeps_every_write_to_a_slice(transformer):
    x = ng.variable(B)
    arms = [ng.sequential([ng.assign(x[i], i + 1)]) for i in (0, 1)]
    assert run(transformer, [ng.doall(arms), x]) == [None, [1, 2, 0]]


def test_asking_for_one_gradient_changes_no_other(transformer):
    w = scalar(2)
    scratch = ng.temporary(())
    logits = ng.variable(B, initial_value=[0, 200, 0])
    y = ng.sequential([ng.assign(scratch, w * w), scratch * 3])
    assert run(transformer, [ng.deriv(y, w), ng.deriv(y, scratch)]) == [12, 3]
    prediction = ng.softmax(logits)
    sure = ng.sigmoid(scalar(20))
    cost = ng.cross_entropy_multi(prediction, ng.constant([1, 1, 0], B))
    miss = ng.cross_entropy_binary(sure, 0)
    results = [ng.deriv(cost, logits), ng.deriv(cost, prediction), miss, ng.deriv(miss, sure)]
    assert run(transformer, results)[:3] == [[-1, 1, 0], [0, -1, 0], 20]


@pytest.mark.parametrize("length", [4, 37, 300])
def test_updates_that_permute_or_mix_their_own_elements(transformer, length):
    R, S = ng.make_axis(length, "R"), ng.make_axis(length, "S")
    start = np.random.default_rng(0).standard_normal((length, length)).astype(np.float32)
    cases = [
        (lambda x: x[::-1], start[::-1]),
        (lambda x: ng.cast_axes(x, [S, R]), start.T),
        (lambda x: x - ng.mean(x, R), start - start.mean(0)),
        (lambda x: x - x[0], start - start[0]),
        (lambda x: ng.softmax(x, S), np.exp(start) / np.exp(start).sum(1, keepdims=True)),
        (
            lambda x: x + ng.dot(ng.map_roles(x, {"S": "K"}), ng.map_roles(x, {"R": "K"})),
            start + start @ start,
        ),
    ]
    variables = [ng.variable([R, S], initial_value=start) for _ in cases]
    transformer.computation(
        [ng.assign(x, change(x)) for x, (change, _) in zip(variables, cases, strict=True)]
    )()
    for x, (_, want) in zip(variables, cases, strict=True):
        np.testing.assert_allclose(transformer.get_tensor_view_value(x), want, atol=1e-4)


def test_a_training_step_updates_its_weights_in_place():
    N, F, H = ng.make_axis(8, "N"), ng.make_axis(300, "F"), ng.make_axis(320, "H")
    x = ng.placeholder([N, F])
    w = ng.variable([F, H], initial_value=0.01)
    loss = ng.sum(ng.tanh(ng.dot(x, w)), out_axes=())
    step = ngt.make_transformer().computation(ng.assign(w, w - ng.deriv(loss, w)), x)
    # There is no room for a gradient or a new value of the weights' size.
    assert step.stats.arena_bytes < 300 * 320 * 4 / 2


def test_assigning_to_slices(transformer):
    x = ng.variable([B, ng.make_axis(7, "D")], initial_value=np.nan)
    want = np.full((3, 7), np.nan)
    row = ng.constant([1, 2, 3], ng.make_axis(3, "D"))
    steps = [
        ng.fill(x[0], 9),
        ng.set_item(x, (slice(1, None), slice(5, None, -2)), row),
        ng.assign(x[1:][1, :2], 4),
    ]
    want[0] = 9
    want[1:, 5::-2] = [1, 2, 3]
    want[2, :2] = 4
    steps.append(ng.doall([ng.assign(x[0, 0], x[1, 1]), ng.assign(x[1, 1], x[0, 0])]))
    want[0, 0], want[1, 1] = 3, 9
    np.testing.assert_array_equal(transformer.computation(ng.sequential([*steps, x]))(), want)


def test_assign_broadcasts_and_converts(transformer):
    x = ng.persistent_tensor([A, B], np.int32)
    assert run(transformer, [ng.assign(x, ng.constant([1.5, -2.5], A)), x])[1] == [[1] * 3, [-2] * 3]


def test_a_placeholder_and_a_temporary_can_be_written(transformer):
    x = ng.placeholder(A)
    scratch = ng.temporary(A)
    given = np.ones(2, np.float32)
    steps = [ng.assign(x, x * 3), ng.assign(scratch, scratch + x), scratch]
    step = transformer.computation(ng.sequential(steps), x)
    assert [step(given).tolist() for _ in range(2)] == [[3, 3]] * 2
    assert given.tolist() == [1, 1]


def test_a_gradient_uses_what_its_dependent_read(transformer):
    x = scalar(3)
    scratch = ng.temporary(())
    before = x * x
    after = x * x
    through = ng.sequential([ng.assign(scratch, x * 5), scratch * 2])
    steps = ng.sequential([before, ng.assign(x, x * 2), after, through, ng.assign(x, 100)])
    assert run(transformer, [steps, *(ng.deriv(y, x) for y in (before, after, through))]) == [None, 6, 12, 10]


def test_a_cost_from_logits_uses_the_logits_that_its_prediction_read(transformer):
    x = ng.variable(A, initial_value=[0, 0])
    y = ng.softmax(x)
    p = ng.sigmoid(x)
    costs = ng.cross_entropy_multi(y, ng.constant([1, 0], A)) + ng.cross_entropy_binary(p, 1)
    steps = [y, p, ng.assign(x, ng.constant([9, -9], A)), costs]
    np.testing.assert_allclose(transformer.computation(ng.sequential(steps))(), 3 * np.log(2), rtol=1e-6)


def test_a_failed_call_leaves_every_variable_as_it_was(transformer):
    first = scalar(1)
    second = ng.variable(B, initial_value=[1, 2, 3])
    index, free = ng.placeholder((), np.int32), ng.placeholder(ng.make_axis(name="B"))
    steps = [
        ng.assign(first, first + 1),
        ng.assign(second, ng.scatter_add(second + free, index, 10, B)),
        ng.gather(ng.constant([5, 6], A), index, A),
    ]
    step = transformer.computation(ng.sequential(steps), index, free)
    for arguments, message in [
        ((7, [0, 0, 0]), r"test_state.py:\d+: an index is out of range for axis 'B'"),
        ((2, [0, 0, 0]), "out of range for axis 'A'"),
        ((0, [0, 0]), "axis 'B' has different lengths"),
        ((0.5, [0, 0, 0]), "floats are never rounded"),
    ]:
        with pytest.raises(ng.NGraphError, match=message):
            step(*arguments)
        assert run(transformer, [first, second]) == [1, [1, 2, 3]]
    assert step(1, [0, 0, 0]) == 6
    assert run(transformer, [first, second]) == [2, [1, 12, 3]]


def test_the_forms_of_results_and_of_calls(transformer):
    x, y, unused = (ng.placeholder(()) for _ in range(3))
    total = x + y
    state = scalar(0)
    one = transformer.add_computation(ng.computation(total, x, y, unused))
    assert (type(one(1, 2, 0)), one(1, 2, 0).shape) == (np.ndarray, ())
    assert one(1, 2, 0) == one(feed_dict={y: 2, x: 1, unused: 0}) == one(1, feed_dict={y: 2, unused: 0}) == 3
    assert transformer.computation([total, None, 4], x, y)(1, 2) == (3, None, 4)
    assert transformer.computation({total, x}, x, y)(1, 2) == {total: 3, x: 1}
    assert transformer.computation(ng.assign(state, x), x)(5) is None
    assert transformer.computation(None)() is None
    assert transformer.computation([])() == ()


def test_a_variable_as_a_parameter_keeps_its_argument(transformer):
    x = scalar(1)
    assert transformer.computation(x * 2, x)(4) == 8
    assert transformer.get_tensor_view_value(x) == 4


def test_state_belongs_to_one_transformer_and_results_are_copies(transformer):
    x = ng.variable(A, initial_value=lambda axes: np.random.default_rng().standard_normal(axes.lengths))
    first = transformer.get_tensor_view_value(x)
    transformer.computation(x)()[:] = 0
    transformer.get_tensor_view_value(x)[:] = 0
    transformer.computation(ng.assign(x, x + 1))()
    transformer.initialize()
    np.testing.assert_array_equal(transformer.get_tensor_view_value(x), first + 1)
    np.testing.assert_array_equal(ngt.make_transformer().get_tensor_view_value(x), first)


def test_calls_that_share_variables_take_turns():
    transformer = ngt.make_transformer()
    x = ng.variable(ng.make_axis(50_000))
    steps = [transformer.computation(ng.assign(x, x + amount)) for amount in (1, 2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: steps[i % 2](), range(400)))
    assert set(transformer.get_tensor_view_value(x)) == {600}


def test_user_errors_with_computations(transformer):
    x = ng.placeholder(A).named("image")
    free = ng.make_axis(name="Free")
    double = transformer.computation(x * 2, x)
    for attempt, message in [
        (lambda: transformer.computation(x * 2), "needs the placeholder 'image', made at .*test_state.py"),
        (lambda: transformer.computation(x, ng.temporary(A)), "a parameter is a placeholder, a variable or"),
        (lambda: transformer.computation(x, x + 1), "a parameter is a placeholder"),
        (lambda: transformer.computation(x, x, x), "is a parameter twice"),
        (lambda: transformer.computation(ng.variable(free)), "each of its axes .* needs a length"),
        (lambda: transformer.computation(ng.constant(1, free)), "axis 'Free' has no length"),
        (lambda: double(), "no value came for input 'image'"),
        (lambda: double([1, 2], [1, 2]), "too many inputs"),
        (lambda: double([1, 2, 3]), r"input 'image': expected float32\[2\], but got int64\[3\]"),
        (lambda: double(feed_dict={}), "has no value in feed_dict"),
        (lambda: ng.assign(x + 1, 0), "cannot assign to"),
        (lambda: ng.assign(x, ng.constant(0, B)), "with axis 'B', which the target lacks"),
        (lambda: ng.assign(x, 0) + 1, "has no value"),
        (lambda: ngt.make_transformer_factory("abacus"), "there is no device 'abacus'"),
        (lambda: ngt.make_transformer_factory("cpu", thread=2), "there is no option 'thread'"),
        (lambda: (transformer.close(), double([1, 2])), "transformer is closed"),
    ]:
        with pytest.raises(ValueError, match=message) as caught:
            attempt()
        assert isinstance(caught.value, ng.NGraphError)


def test_the_factory_chooses_the_device(monkeypatch):
    monkeypatch.setattr(ngt, "_factory", None)
    assert (ngt.make_transformer().device, ng.transformers.transformer_choices()) == (
        "cpu",
        ["cpu", "cuda", "gpu", "cuda-emulator", "reference", "hetr"],
    )
    factory = ngt.make_transformer_factory("reference")
    ngt.set_transformer_factory(factory)
    assert ngt.make_transformer().device == factory.name == "reference"


@dataclass(frozen=True)
class Recording(ModulePass):
    """A pass that logs its label and the names of the ops that it sees."""

    name = "recording"
    label: str
    log: list

    def apply(self, ctx, op):
        self.log.append((self.label, {inner.name for inner in op.walk()}))


def test_graph_passes_run_in_their_positions_and_see_gradients_expanded(transformer):
    log = []
    x = scalar(0)
    transformer.register_graph_pass(Recording("second", log))
    transformer.register_graph_pass(Recording("first", log), 0)
    assert transformer.computation(ng.deriv(ng.sin(x), x))() == 1
    assert [label for label, _ in log] == ["first", "second"]
    assert "axes.cos" in log[0][1]


def test_a_graph_pass_that_breaks_the_ir_is_named(transformer):
    class Breaking(ModulePass):
        name = "breaking"

        def apply(self, ctx, op):
            next(inner for inner in op.walk() if inner.name == "axes.sin").operands = []

    transformer.register_graph_pass(Breaking())
    with pytest.raises(ng.NGraphError, match="the graph pass Breaking left invalid IR"):
        transformer.computation(ng.sin(scalar(0)))


def test_a_long_chain_needs_no_recursion(monkeypatch):
    monkeypatch.delenv("NGRAPH_VERIFY")
    x = y = ng.placeholder(A)
    for _ in range(1500):
        y = 1 - y
    value, slope = ngt.make_transformer().computation([y, ng.deriv(y, x, 1)], x)([1, 2])
    assert (value.tolist(), slope.tolist()) == ([1, 2], [1, 1])


def test_an_onnx_model_joins_a_graph_and_trains(transformer):
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((3, 2), np.float32), "b": np.zeros(2, np.float32)}
    loaded = ng.load(model([node("Gemm", "x w b", "h"), node("Tanh", "h")], {"x": ["batch", 3]}, weights))
    N = ng.make_axis(name="N")
    data = random.standard_normal((5, 3), np.float32)
    x = ng.placeholder([N, B])
    (frozen,) = loaded(x)
    (y,) = loaded(x=x, trainable=True)
    (again,) = loaded(x * 1, trainable=True)
    assert (y.axes[0], y.shape[1], list(frozen.variables())) == (N, 2, [])
    assert [v.name for v in y.variables()] == ["w", "b"]
    assert y.variables() == again.variables()

    loss = ng.sum(y, out_axes=())
    update = ng.doall(ng.assign(v, v - ng.deriv(loss, v)) for v in loss.variables())
    step = transformer.computation([frozen, update, *loss.variables()], x)
    want = np.tanh(data @ weights["w"])
    _, _, w, b = step(data)
    np.testing.assert_allclose(w, weights["w"] - data.T @ (1 - want**2), atol=1e-5)
    np.testing.assert_allclose(b, -(1 - want**2).sum(0), atol=1e-5)
    np.testing.assert_allclose(step(data)[0], want, atol=1e-6)
    with pytest.raises(ng.UnmatchedAxesError, match=r"the model takes x: float32\[batch, 3\]"):
        loaded(ng.placeholder([N, A]))
