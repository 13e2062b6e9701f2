"""Uses of the graph API and neon that invite a silent wrong answer. Each gets the right one, or an error."""

import re

import numpy as np
import pytest
from graph_checks import BF16
from onnx_models import floats, model, node, parsed
from tensorflow_graphs import Graph, Shape

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.tensorflow import TFImporter

on_devices = pytest.mark.on_devices(one_in=2)
N, F, Y, REC = ng.make_axis(4, "N"), ng.make_axis(5, "F"), ng.make_axis(3, "Y"), ng.make_axis(6, "REC")
C, H, W = ng.make_axis(3, "C"), ng.make_axis(2, "H"), ng.make_axis(7, "W")


@pytest.fixture(autouse=True)
def shared_axes():
    yield
    neon.ax.N.length = None


def run(transformer, results, feed=None):
    feed = feed or {}
    return transformer.computation(results, *feed)(*feed.values())


def reference():
    return ng.transformers.make_transformer_factory("reference")()


def assert_close(got, want, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(got, float), want, rtol=tolerance, atol=tolerance / 100)


def log_softmax(z, axis=-1):
    z = np.asarray(z, float)
    return z - np.logaddexp.reduce(z, axis, keepdims=True)


def affine(nout, x, seed=0):
    """Return the output of a new `Affine` layer, and its weight."""
    weight = floats(nout, F.length, seed=seed)
    return neon.Affine(weight, nout=nout)(x), weight.astype(float)


# == and !=


@on_devices
def test_equality_makes_a_mask(transformer):
    ids = ng.placeholder(N, np.int32)
    loss = ng.constant([1, 2, 3, 4], N)
    masks = [ids != 0, ids == 0, np.int64(7) == ids, ids == ng.constant([5, 0, 0, 1], N), ids != [5, 7, 0, 1]]
    got = run(transformer, [loss * mask for mask in masks], {ids: [5, 7, 0, 0]})
    assert np.array(got).tolist() == [[1, 2, 0, 0], [0, 0, 3, 4], [0, 2, 0, 0], [1, 0, 3, 0], [0, 0, 0, 4]]


def test_containers_find_an_op_among_any_others():
    x, twin, longer = ng.placeholder(N), ng.placeholder(N), ng.placeholder(ng.make_axis(9, "N"))
    others = [twin, longer, ng.assign(twin, 0), ng.constant([1, 2]), x > 0, None, "x", N, [twin]]
    assert x not in others
    assert [*others, x].index(x) == len(others)
    assert [(*others, x).count(each) for each in others[:4]] == [1] * 4
    assert {x: 1, twin: 2}[twin] == 2
    assert {x, twin} - {x} == {twin}
    assert (x == None, x != None) == (False, True)  # noqa: E711
    assert [x, twin] != [twin, x]


def test_a_comparison_is_no_python_condition():
    x = ng.placeholder(())
    for condition in (x == 0, x != 0, x > 0, x == np.zeros(()), ng.max(x == 0), (x > 0) * (x < 1)):
        with pytest.raises(ng.NGraphError, match=r"ng\.where"):
            bool(condition)


@pytest.mark.parametrize("use", [lambda y: y * 2, ng.sum, lambda y: reference().computation(y)])
def test_a_comparison_that_does_not_fit_fails_when_it_is_used(use):
    with pytest.raises(ng.UnmatchedAxesError, match="different lengths"):
        use(ng.placeholder(N) == ng.placeholder(ng.make_axis(9, "N")))


# Fresh axes.


@on_devices
def test_a_layers_outputs_match_element_by_element(transformer):
    x = ng.placeholder([N, F])
    y = ng.placeholder([N, Y])
    values = floats(4, 5)
    targets = floats(4, 3)
    a, first = affine(3, x)
    b, second = affine(3, x, seed=1)
    results = [a - y, a * b, ng.where(a > b, a, y), a - targets, ng.dot(a, b, a.axes[0]), ng.dot(a, y)]
    assert [each.axes.names for each in results[::2]] == [("N", "Y"), ("N", "Y"), ("N",)]
    got = run(transformer, results, {x: values, y: targets})
    a = values @ first.T
    b = values @ second.T
    want = [
        a - targets,
        (a * b).T,
        np.where(a > b, a, targets),
        a - targets,
        (a * b).sum(1),
        (a * targets).sum(),
    ]
    for pair in zip(got, want, strict=True):
        assert_close(*pair, 1e-4)


def test_a_fresh_axis_matches_wherever_a_value_must_fit():
    values = floats(3)
    kept = ng.variable(Y)
    row = ng.constant(values, Y)
    two = ng.make_axis(2)
    results = {
        "dot": (ng.dot(ng.constant(np.eye(5, 3), [F, Y]), values), [*values, 0, 0]),
        "stack": (ng.stack([row, values], two), [values, values]),
        "concat": (ng.concat_along_axis([values, row], Y), [*values, *values]),
        "assign": (ng.sequential([ng.assign(kept, values), kept]), values),
        "error": (ng.deriv(row * 2, row, values), 2 * values),
        "carry": (ng.scan(lambda h, _: (h + row, None), np.zeros(3), None, two)[0], 2 * values),
        "branch": (ng.cond(0, lambda: row * 0, lambda: values), values),
        "scatter": (ng.scatter_add(ng.constant(0, [two, Y]), 1, values, two), [0 * values, values]),
        "slice": (ng.constant(np.arange(5))[2:] * row, values * [2, 3, 4]),
        "flatten": (ng.flatten(np.ones((1, 3))) * row, values),
        "square arrays": (ng.constant(np.tri(2)) * np.eye(2), np.eye(2)),
    }
    got = run(reference(), [op for op, _ in results.values()])
    for found, (name, (_, want)) in zip(got, results.items(), strict=True):
        np.testing.assert_allclose(found, np.array(want, np.float32), 1e-6, err_msg=name, strict=True)


def test_embeddings_add_though_the_batch_is_as_long_as_they_are_wide():
    words = neon.LookupTable(9, N.length, 1)(ng.placeholder([N, REC]))
    places = neon.LookupTable(9, N.length, 1)(ng.placeholder(REC))
    assert (words + places).axes.is_equal_set(words.axes)


def test_an_iterators_arrays_match_a_layer():
    inputs = neon.ArrayIterator({"x": floats(8, 5), "y": floats(8, 2)}, 2).make_placeholders()
    assert (neon.Affine(1, nout=2)(inputs["x"]) - inputs["y"]).shape == (2, 2)


def test_a_models_outputs_match():
    weight, values, targets = floats(5, 3), floats(4, 5), floats(4, 3)
    net = ng.load(model([node("MatMul", "x w")], {"x": ("batch", 5)}, {"w": weight}))
    x = ng.constant(values, [N, F])
    got = run(reference(), [net(x)[0] - ng.constant(targets, [N, Y]), net(x)[0] * net(x)[0]])
    assert_close(got[0], values @ weight - targets, 1e-4)
    assert_close(got[1], (values @ weight) ** 2, 1e-4)


def test_tensorflow_handles_match_along_their_batches():
    g = Graph()
    importer = TFImporter()
    for name in "ab":
        g.Placeholder(name=name, dtype=np.float32, shape=Shape((None, 3)))
    importer.import_graph_def(g.proto)
    a, b = map(importer.get_op_handle_by_name, "ab")
    subtract = reference().computation(a - b - np.arange(3), a, b)
    assert_close(subtract(floats(4, 3), np.ones((4, 3))), floats(4, 3) - 1 - np.arange(3))
    with pytest.raises(ng.NGraphError):
        subtract(floats(4, 3), floats(2, 3))


def layer_output(nout):
    return affine(nout, ng.placeholder([N, F]))[0]


AMBIGUOUS = {
    "an image's channels": lambda: ng.placeholder([N, C, H, W]) - np.array([0.48, 0.45, 0.4]),
    "an unnamed image's": lambda: ng.constant(np.ones((3, 2, 7))) - np.ones(3),
    "two axes that fit": lambda: ng.placeholder([C, Y]) * np.ones((3, 3)),
    "the batch or a feature": lambda: ng.placeholder([N, ng.make_axis(4, "F")]) * np.ones(4),
    "a row and a column": lambda: ng.constant(np.ones((3, 1))) * np.ones((1, 3)),
    "other lengths": lambda: layer_output(2) - ng.placeholder([N, Y]),
    "two layers": lambda: layer_output(2) * layer_output(3),
    "a layer and time": lambda: layer_output(6) * ng.placeholder([N, REC]),
    "where": lambda: ng.where(np.ones(2), ng.placeholder(Y), 0),
    "a cost": lambda: ng.cross_entropy_multi(ng.softmax(layer_output(2)), ng.placeholder([N, Y])),
    "a dot with nothing to sum": lambda: ng.dot(ng.placeholder([N, F]), np.ones(2)),
    "a dot with two ways to sum": lambda: ng.dot(ng.placeholder([N, F]), np.ones((5, 5))),
    "a dot of layers over the batch": lambda: ng.dot(layer_output(2), layer_output(2), N),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_a_fresh_axis_with_no_clear_match_is_refused(case):
    with pytest.raises(ng.UnmatchedAxesError, match=r"nobody named(.|\n)*ng\.constant\(array, axes\)"):
        AMBIGUOUS[case]()


def test_axes_that_the_user_made_form_an_outer_product():
    a, b = ng.placeholder(ng.make_axis(3)), ng.placeholder(ng.make_axis(3))
    assert (a * b).shape == ng.dot(a, b).shape == (3, 3)
    assert (ng.cast_axes(layer_output(3), [C, N]) * ng.placeholder(Y)).shape == (3, 4, 3)
    assert (layer_output(1) * ng.placeholder([N, F])).shape == (1, 4, 5)


def test_a_bare_filter_is_matched_with_the_channels():
    filter = ng.constant(np.ones((3, 2, 8)))
    assert ng.conv(ng.placeholder([C, W, N]), filter, {W: filter.axes[1]}).shape == (8, 6, 4)


# Costs.


@pytest.mark.parametrize("cost", [ng.cross_entropy_multi, ng.cross_entropy_binary])
@pytest.mark.parametrize("labels", [ng.placeholder(N, np.int32), ng.placeholder(N), np.array([0, 1, 1, 0])])
def test_labels_are_no_target(cost, labels):
    with pytest.raises(ng.UnmatchedAxesError, match=r"ng\.one_hot|no clear match"):
        cost(ng.softmax(ng.placeholder([N, Y])), labels)


@on_devices
def test_a_cost_checks_its_values_and_a_refused_step_changes_nothing(transformer):
    y = ng.placeholder(Y)
    t = ng.placeholder(Y)
    whole = ng.placeholder(Y, np.int32)
    gain = ng.variable((), initial_value=1)
    chances = np.array([0.5, 0.25, 0.25])
    truth = np.array([0, 1, 0])
    costs = [ng.cross_entropy_multi(y * gain, whole), ng.cross_entropy_binary(y * gain, t)]
    step = transformer.computation(neon.GradientDescentMomentum(0.1)(sum(costs)), y, t, whole)
    for message, values in {
        "prediction .* must be probabilities": ([2, 1, 0.5], truth, truth),
        "if it holds logits": ([-0.5, 0.5, 0.5], truth, truth),
        "binary .* from 0 to 1": (chances, [1, -1, 1], truth),
        "integer target": (chances, truth, [0, 2, 1]),
    }.items():
        with pytest.raises(ng.NGraphError, match=f"{re.escape(__file__)}:.*{message}") as caught:
            step(*values)
        assert "an index" not in str(caught.value)
    got = run(transformer, costs, {y: chances, t: truth, whole: truth})
    assert_close(got, [-np.log(0.25), -np.log(0.5 * 0.25 * 0.75)])


@on_devices
@pytest.mark.parametrize("length", [1, 67])
def test_one_hot_refuses_what_is_no_class(transformer, length):
    labels = ng.placeholder(ng.make_axis(length, "N"))
    strict = transformer.computation(ng.one_hot(labels, Y), labels)
    lenient = transformer.computation([ng.one_hot(labels, Y, ignore_index=n) for n in (-1, 2)], labels)
    for label in (3, -1, 1.5, np.nan, 2**32):
        with pytest.raises(ng.NGraphError, match=r"label of one_hot.*ignore_index"):
            strict([*[0] * (length - 1), label])
    with pytest.raises(ng.NGraphError, match="label of one_hot"):
        lenient([-1] * length)
    assert [each[:, -1].tolist() for each in lenient([2] * length)] == [[0, 0, 1], [0, 0, 0]]
    assert not run(transformer, ng.one_hot(labels, Y, ignore_index=-100), {labels: [-100] * length}).any()


def test_one_hot_refuses_a_constant_label():
    with pytest.raises(ng.NGraphError, match="label of one_hot"):
        run(ng.transformers.make_transformer(), ng.one_hot(ng.constant([0, 3, 1, 1], N), Y))


VIEWS = [
    lambda y: y,
    lambda y: ng.cast_axes(y, C),
    lambda y: ng.Transpose(ng.expand_dims(ng.map_roles(y, {"Y": "C"}), ng.make_axis(1), 0))[:, 0],
    lambda y: ng.unflatten(ng.flatten(ng.value_of(y), [[Y]])),
    lambda y: ng.cast(ng.sequential([y]), np.float64),
    lambda y: ng.concat_along_axis([y[:1], y[1:]], Y),
    lambda y: ng.gather(y, ng.constant([0, 1, 2], C), Y),
]


@on_devices
@pytest.mark.parametrize(
    ("cost", "squash", "logits"),
    [(ng.cross_entropy_multi, ng.softmax, [0, 1, 0]), (ng.cross_entropy_binary, ng.sigmoid, [-0.5, 0.5, -1])],
)
def test_a_cost_is_exact_through_any_view(transformer, cost, squash, logits):
    z = ng.placeholder(Y)
    results = []
    for view in VIEWS:
        y = view(squash(z))
        loss = cost(y, ng.constant([1, 0, 0], y.axes))
        results += [loss, ng.deriv(loss, z)]
    compute = transformer.computation(results, z)
    for scale in (60, 600):
        got = compute(np.multiply(logits, scale))
        assert_close(got[::2], [scale] * len(VIEWS))
        np.testing.assert_allclose(got[1::2], [[-1, 1, 0]] * len(VIEWS), atol=1e-6)


def test_a_gradient_by_a_view_of_the_prediction():
    inner = ng.softmax(ng.constant([0, 1, 2], Y))
    outer = ng.cast_axes(inner, C)
    loss = ng.cross_entropy_multi(outer, ng.constant([1, 0, 0], C))
    want = [-np.exp(-log_softmax([0, 1, 2])[0]), 0, 0]
    assert_close(run(reference(), [ng.deriv(loss, inner), ng.deriv(loss, outer)]), [want, want])


@on_devices
def test_a_class_that_is_masked_out_costs_nothing(transformer):
    z = ng.placeholder(Y)
    t = ng.constant([1, 0, 0], Y)
    loss = ng.cross_entropy_multi(ng.softmax(z), t)
    got = run(transformer, [loss, ng.deriv(loss, z)], {z: [0, 0, -np.inf]})
    assert_close(np.hstack(got), [np.log(2), -0.5, 0.5, 0])


# neon.


@on_devices
@pytest.mark.parametrize("activation", [neon.Softmax(), ng.softmax])
def test_a_convolutions_softmax_is_over_each_pixel(transformer, activation):
    weight = floats(3, 1, 1, 5)
    values = floats(4, 3, 2, 7)
    image = ng.placeholder([N, C, H, W])
    y = neon.Convolution((1, 1, 5), weight, activation=activation)(image)
    want = np.exp(log_softmax(np.einsum("nchw,ck->nkhw", values, weight[:, 0, 0]), 1))
    assert_close(run(transformer, y, {image: values}), want, 1e-4)


@pytest.mark.parametrize("kind", [neon.BatchNorm, neon.Dropout])
def test_evaluating_a_training_graph_is_refused(kind):
    batches = neon.ArrayIterator({"x": np.ones((4, 2))}, 2)
    transformer = reference()
    layer = kind()
    inputs = batches.make_placeholders()
    training = neon.make_bound_computation(transformer, {"y": layer(inputs["x"])}, inputs)
    for attempt in (
        lambda: neon.loop_eval(batches, training),
        lambda: neon.loop_eval(batches, lambda batch: training(batch)),
        lambda: neon.make_default_callbacks(transformer, None, 1, dict, 1, batches, training),
    ):
        with pytest.raises(ng.NGraphError, match="inference_mode_on"):
            attempt()
    with neon.Layer.inference_mode_on():
        inference = neon.make_bound_computation(transformer, {"y": layer(inputs["x"])}, inputs)
    assert neon.loop_eval(batches, inference)["y"] == pytest.approx(1, 1e-3)


def test_evaluating_an_optimisers_step_is_refused():
    w = ng.variable((), initial_value=1)
    step = neon.make_bound_computation(reference(), {"step": neon.Adam()(w * w)}, {})
    with pytest.raises(ng.NGraphError, match="leave out the optimiser"):
        neon.loop_eval([{}], step)


def test_a_learning_rate_takes_effect_or_is_refused():
    w = ng.variable((), initial_value=1)
    optimizer = neon.GradientDescentMomentum(0.1)
    optimizer.learning_rate = 0.25
    assert run(reference(), ng.sequential([optimizer(w * w), w])) == 0.5
    with pytest.raises(ng.NGraphError, match=r"cannot set learning_rate.*placeholder"):
        optimizer.learning_rate = 0.01
    assert optimizer.learning_rate == 0.25


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (neon.Adam, "beta_1"),
        (neon.RMSProp, "gradient_clip_norm"),
        (neon.Adam, "lr"),
        (neon.Dropout, "keep"),
        (neon.Rectlinclip, "slope"),
        (lambda: neon.LSTM(2, 1), "backward"),
        (lambda: neon.Affine(1, nout=2), "nout"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(make, name):
    made = make()
    made(ng.variable([F, REC, N]))
    with pytest.raises(ng.NGraphError, match=name):
        setattr(made, name, 0.5)


def test_a_layer_of_ones_own_keeps_its_own_attributes():
    class Counting(neon.Dropout):
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return super().__call__(x)

    layer = Counting()
    layer(layer(ng.placeholder(N)))
    assert layer.calls == 2


# 16-bit floats.


@on_devices
@pytest.mark.parametrize("dtype", [np.float16, BF16], ids=["f16", "bf16"])
def test_no_sum_count_square_or_scale_is_held_in_16_bits(transformer, dtype):
    long, batch = ng.make_axis(70_000, "L"), ng.make_axis(2, "N")
    x, big = ng.placeholder(long, dtype), ng.placeholder(batch, dtype)
    values = np.resize([199, 201], 70_000)
    spread = np.array([-1, 1])
    weight = ng.variable((), dtype, 2**-10)
    decay = neon.GradientDescentMomentum(5e5, wdecay=1e-6)(ng.stop_gradient(weight), weight)
    results = [
        (ng.mean(x), 200),
        (ng.variance(x), 1),
        (ng.L2_norm(x), 200 * 70_000**0.5),
        (ng.pool(x, {long: 70_000}, "avg"), [200]),
        (ng.max(ng.softmax(x * 0)) * 70_000, 1),
        (ng.cross_entropy_multi(ng.softmax(x * 0), 1 / 70_000), np.log(70_000)),
        (ng.sequential([decay, weight]), 2**-11),
        (big / 100_000, spread * 0.00512),
        (big / ng.constant(100_000, dtype=np.int32), spread * 0.00512),
        (neon.BatchNorm()(big), spread),
        (neon.LayerNorm()(ng.cast_axes(big, H)), spread),
    ]
    got = run(transformer, [op for op, _ in results], {x: values, big: 512 * spread})
    for found, (_, want) in zip(got, results, strict=True):
        assert_close(found, want, 1e-2)


def test_an_axis_that_a_model_passes_through_forms_no_outer_product():
    loaded = ng.load(parsed("g (float[4, 3] x) => (float[4, 3] y) { y = Relu(x) }"))
    batch = ng.make_axis(4, "N")
    x, target = (ng.placeholder([batch, ng.make_axis(3, name)]) for name in "FY")
    (y,) = loaded(x)
    assert (y - target).axes == target.axes
    assert (y - x).axes == x.axes


def test_flattened_axes_match_only_if_their_parts_are_in_the_same_order():
    batch = ng.make_axis(4, "N")
    x, target = (ng.placeholder([batch, ng.make_axis(3, name)]) for name in "FY")
    y = neon.Linear(np.eye(3), nout=3)(x)
    with pytest.raises(ng.NGraphError, match="no clear match"):
        ng.flatten(y) - ng.flatten(target)
    assert (ng.flatten(ng.Transpose(y)) - ng.flatten(target)).shape == (12,)


def test_the_largest_integer_is_less_than_a_number_beyond_its_type(transformer):
    x = ng.placeholder([ng.make_axis(2)], np.int64)
    results = transformer.computation([x < 2**63, x == 2**63, x > -(2**63) - 1], x)([2**63 - 1, -(2**63)])
    assert [result.tolist() for result in results] == [[1, 1], [0, 0], [1, 1]]


def test_a_shape_is_not_both_equal_and_unequal_to_its_axes():
    x = ng.placeholder([N, F])
    assert (x.shape == x.axes, x.shape != x.axes) == (True, False)


def test_a_remainder_of_zero_has_the_divisors_sign(transformer):
    x, y = (ng.placeholder([ng.make_axis(4, "F")]) for _ in range(2))
    a, b = np.float32([-4, 4, -4, 4]), np.float32([2, -2, -2, 2])
    np.testing.assert_array_equal(np.signbit(transformer.computation(x % y, x, y)(a, b)), np.signbit(a % b))


def test_the_step_count_does_not_replace_the_users_data():
    iterator = neon.ArrayIterator({"iteration": np.arange(4)}, 2)
    with pytest.raises(ng.NGraphError, match="has its own 'iteration'"):
        iterator.make_placeholders(include_iteration=True)


def test_a_branch_must_return_the_same_keys_at_every_depth():
    x = ng.placeholder(())
    with pytest.raises(ng.NGraphError, match="must be like"):
        ng.cond(x > 0, lambda: ({"a": x, "b": -x},), lambda: ({"b": x, "c": -x},))
