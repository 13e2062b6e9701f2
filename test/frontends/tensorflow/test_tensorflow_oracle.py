"""Control flow, variables and training, against TensorFlow itself. `make conformance` runs these."""

import numpy as np
import pytest
from tensorflow_oracle import agrees, assert_match, tf

import ngraph as ng
from ngraph.frontends.tensorflow import TFImporter, register_converter
from ngraph.frontends.tensorflow.arities import ARITIES
from ngraph.frontends.tensorflow.node import TRANSLATIONS

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def counted(x, w):
    return tf.while_loop(
        lambda i, h: i < tf.shape(x)[0], lambda i, h: (i + 1, tf.tanh(h @ w + x[i])), (0, x[0])
    )


def until_large(x, _):
    return tf.while_loop(lambda h: tf.reduce_sum(h * h) < 1000, lambda h: [h * 2], [x])


def nested(x, _):
    def outer(i, total):
        inner = tf.while_loop(lambda j, t: j < i, lambda j, t: (j + 1, t + x[j]), (0, total))[1]
        return i + 1, tf.cond(i % 2 > 0, lambda: inner * 2, lambda: -inner)

    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], outer, (0, x[0]))


def growing(x, _):
    invariants = (tf.TensorShape([]), tf.TensorShape([None, None]))
    return tf.while_loop(
        lambda i, _: i < 3, lambda i, h: (i + 1, tf.concat([h, x[i]], 0)), (0, x[0]), invariants
    )


def mapped(x, w):
    return tf.map_fn(lambda row: tf.nn.softmax(row @ w), x)


def scanned(x, w):
    return tf.scan(lambda h, row: tf.sigmoid(h @ w + row), x, reverse=True), tf.foldl(tf.add, x)


def collected(x, _):
    def step(i, kept):
        is_kept = tf.reduce_sum(x[i]) > 0
        return i + 1, tf.cond(is_kept, lambda: kept.write(kept.size(), x[i]), lambda: kept)

    start = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False).write(0, x[0])
    kept = tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, start))[1]
    return kept.stack(), kept.concat(), kept.size()


def branches(x, w):
    total = tf.reduce_sum(x)
    inner = lambda: tf.cond(total > 1, lambda: (x[:1], x @ w), lambda: (x[1:], x))  # noqa: E731
    return tf.cond(total > 0, inner, lambda: (x[:2] * 3, -x))


def cases(x, _):
    index = tf.cast(tf.reduce_sum(x), tf.int32) % 7 - 1
    chosen = tf.switch_case(index, [lambda k=k: x * k for k in range(5)])
    return chosen, tf.case([(tf.equal(index, k), lambda k=k: x + k) for k in range(4)], lambda: x)


def arrays(x, _):
    array = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).unstack(x)
    return array.read(1), array.gather([2, 0]), array.stack()


def uneven(x, _):
    array = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False)
    array = array.split(x, [1, tf.shape(x)[0] - 1])
    other = tf.TensorArray(tf.float32, 0, True, infer_shape=False).write(0, x[:1]).write(1, x[1:]).write(2, x)
    return array.read(0), array.read(1), array.concat(), other.concat()


def gradient_of(function):
    def gradient(x, w):
        results = [y for y in tf.nest.flatten(function(x, w)) if y.dtype.is_floating]
        total = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in results])
        return [*map(tf.convert_to_tensor, tf.gradients(total, [x, w], unconnected_gradients="zero"))]

    gradient.__name__ = f"gradient_of_{function.__name__}"
    return gradient


FLOWS = [counted, until_large, nested, growing, mapped, scanned, collected, branches, cases, arrays, uneven]
FLOWS += map(gradient_of, [counted, until_large, mapped, scanned, arrays])


@pytest.fixture
def first_generation():
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, v1.Session(graph=graph) as session:
        yield session
    v1.enable_control_flow_v2()


class TestFlows:
    @pytest.mark.parametrize("function", FLOWS, ids=lambda function: function.__name__)
    def test_functional(self, function):
        x, w = floats(4, 2, 3), floats(3, 3)
        agrees(function, x, w, device="cpu", tolerance=1e-4)
        agrees(function, -x, w, tolerance=1e-4)

    @pytest.mark.parametrize("steps", [4, None])
    @pytest.mark.parametrize(
        "function", [*FLOWS, *map(gradient_of, [branches, nested])], ids=lambda f: f.__name__
    )
    def test_switches_and_frames(self, function, steps, first_generation):
        x, w = v1.placeholder(tf.float32, (steps, 2, 3), "x"), v1.placeholder(tf.float32, (3, 3), "w")
        results = [tf.identity(y) for y in tf.nest.flatten(function(x, w))]
        compiled = ng.compile(first_generation.graph.as_graph_def(), outputs=[y.name for y in results])
        for _ in range(4):
            feed = {"x": floats(4, 2, 3), "w": floats(3, 3)}
            wanted = first_generation.run(results, {f"{name}:0": value for name, value in feed.items()})
            assert_match(compiled(*(feed[spec.name] for spec in compiled.inputs)), wanted, 1e-4)


def perceptron(x, weight, _):
    hidden = tf.nn.relu(tf.reshape(x, [-1, 24]) @ weight(24, 7) + weight(7))
    return hidden @ weight(7, 3)


def convolutional(x, weight, is_training):
    y = tf.nn.conv2d(x[..., None], weight(3, 3, 1, 4), 1, "SAME")
    scale, offset, mean = weight(4), weight(4), weight(4, trainable=False)

    def training():
        normal, seen, _ = v1.nn.fused_batch_norm(y, scale, offset)
        with tf.control_dependencies([v1.assign_sub(mean, 0.1 * (mean - seen))]):
            return tf.identity(normal)

    y = tf.cond(is_training, training, lambda: (y - mean) * scale + offset)
    return tf.reshape(tf.nn.max_pool2d(tf.nn.relu(y), 2, 2, "VALID"), [-1, 24]) @ weight(24, 3)


def recurrent(x, weight, _):
    w, u = weight(4, 5), weight(5, 5)
    start = tf.zeros([tf.shape(x)[0], 5])
    states = tf.scan(lambda h, step: tf.tanh(step @ w + h @ u), tf.transpose(x, [1, 0, 2]), start)
    return tf.reduce_mean(states, 0) @ weight(5, 3)


def embedding(x, weight, _):
    return tf.reduce_sum(tf.gather(weight(5, 3), tf.cast(tf.abs(x), tf.int32) % 5), [1, 2])


TRAINED = [
    (perceptron, lambda: v1.train.GradientDescentOptimizer(0.1)),
    (convolutional, lambda: v1.train.MomentumOptimizer(0.05, 0.9)),
    (recurrent, lambda: v1.train.AdamOptimizer(0.01)),
    (embedding, lambda: v1.train.AdagradOptimizer(0.1)),
]


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize(("network", "optimizer"), TRAINED, ids=[network.__name__ for network, _ in TRAINED])
def test_a_training_graph_trains(network, optimizer, use_resource, first_generation):
    def weight(*shape, **options):
        return v1.Variable(floats(*shape) / 3, use_resource=use_resource, **options)

    x, labels = v1.placeholder(tf.float32, (None, 6, 4), "x"), v1.placeholder(tf.int32, (None,), "labels")
    logits = network(x, weight, v1.placeholder_with_default(True, (), "is_training"))
    decay = 1e-3 * tf.add_n([tf.nn.l2_loss(w) for w in v1.trainable_variables()[1:]] or [0.0])
    tf.add(tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)), decay, "loss")
    session = first_generation
    step = optimizer().minimize(session.graph.get_tensor_by_name("loss:0"), v1.train.create_global_step())
    session.run(start := v1.global_variables_initializer())

    importer = TFImporter()
    importer.import_graph_def(session.graph.as_graph_def())
    handle, transformer = importer.get_op_handle_by_name, ng.transformers.make_transformer()
    transformer.computation(handle(start.name))()
    by_handles = transformer.computation([handle(step.name), handle("loss")], handle("x"), handle("labels"))
    compiled = ng.compile(session.graph.as_graph_def(), outputs=[step.name, "loss"])
    for batch in (8, 8, 5, 1, 8):
        feed = floats(batch, 6, 4), RANDOM.integers(0, 3, batch, np.int32)
        wanted = session.run([step, "loss:0"], {x: feed[0], labels: feed[1]})[1]
        assert_match([by_handles(*feed)[1], compiled(*feed)[1]], [wanted] * 2, 2e-3)
    for variable in v1.global_variables():
        assert_match(
            [transformer.get_tensor_view_value(handle(variable.name))], [session.run(variable)], 1e-4
        )


class Counter(tf.Module):
    def __init__(self):
        self.weights, self.calls = tf.Variable(floats(3, 2)), tf.Variable(0)
        self.table = tf.constant(floats(300, 2))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="features")])
    def __call__(self, x):
        for _ in tf.range(tf.shape(x)[0]):
            self.calls.assign_add(1)
        return {"scores": x @ self.weights + self.table[self.calls], "calls": self.calls.read_value()}


def test_a_saved_model_keeps_its_variables(tmp_path):
    tf.saved_model.save(module := Counter(), tmp_path)
    sources = [tmp_path, tmp_path / "saved_model.pb", tf.saved_model.load(tmp_path), module.__call__, module]
    models = [ng.compile(source) for source in sources]
    for rows in (2, 5):
        wanted = module(x := floats(rows, 3))
        for model in models:
            assert [spec.name for spec in model.outputs] == ["calls", "scores"]
            assert_match(model(features=x), [wanted["calls"], wanted["scores"]])


@pytest.mark.parametrize("name", ["model [1]", "why?", "a\\b", "modèle"])
def test_a_saved_model_in_a_folder_of_any_name(name, tmp_path):
    tf.saved_model.save(module := Counter(), tmp_path / "model")
    model = ng.compile((tmp_path / "model").rename(tmp_path / name))
    wanted = module(x := floats(2, 3))
    assert_match(model(features=x), [wanted["calls"], wanted["scores"]])


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_first_generation_saved_model(use_resource, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, [None, 3]), v1.Variable(tf.zeros([3, 2]), use_resource=use_resource)
        session.run(w.assign(trained := floats(3, 2)))
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": x @ w})
    assert_match(ng.compile(tmp_path / "model", device="reference")(x=np.eye(3)), [trained])


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: {10: x + 1, 2: x, 5: None}, {"2": 0, "10": 1}),
        (lambda x: {"a": None, "b": (x, x + 1)}, {"output_0": 0, "output_1": 1}),
        (lambda x: {f"output_{i}": x + i for i in range(12)}, {f"output_{i}": i for i in range(12)}),
    ],
)
def test_the_names_and_the_order_of_outputs(function, wanted):
    run = ng.compile(tf.function(function, [tf.TensorSpec([])]), device="reference")
    assert [(spec.name, y) for spec, y in zip(run.outputs, run(0), strict=True)] == [*wanted.items()]


def test_a_function_without_results_is_run_for_its_effects():
    check = tf.function(lambda x: (tf.debugging.assert_positive(x), None)[1], [tf.TensorSpec([])])
    with pytest.raises(ng.NGraphError, match="assertion failed"):
        ng.compile(check, device="reference")(-1)


def test_functions_that_are_used_as_ops():
    agrees(
        lambda x: tf.nn.ctc_loss([[1, 2], [2, 1]], x, [2, 2], [5, 4], blank_index=0),
        floats(5, 2, 4),
        free=False,
    )


def test_a_keras_model_exported_as_a_saved_model(tmp_path):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input([None], dtype="int32"),
            layers.Embedding(9, 4, mask_zero=True),
            layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
            layers.GRU(3),
            layers.Dense(2, "gelu"),
        ]
    )
    model.export(tmp_path / "model", verbose=False)
    ids = np.array([[1, 2, 3, 0], [4, 5, 0, 0]], np.int32)
    assert_match(ng.compile(tmp_path / "model")(ids), [model(ids)])


def test_only_the_needed_part_of_a_call_is_imported():
    both = tf.function(lambda x: (x + 1, tf.linalg.svd(x)[0]))
    traced = tf.function(lambda x: both(x)).get_concrete_function(tf.TensorSpec([2, 2]))
    assert ng.compile(traced, outputs="output_0")(np.eye(2))[0].tolist() == [[2, 1], [1, 2]]
    with pytest.raises(ng.NGraphError, match="Svd: 'PartitionedCall/Svd'"):
        ng.load(traced)


def test_a_converter_names_the_outputs_that_a_function_uses(monkeypatch):
    monkeypatch.setattr("ngraph.frontends.tensorflow.node.TENSORFLOW_OPS", table := {})
    monkeypatch.setattr("ngraph.frontends.graph.converters.TENSORFLOW_OPS", table)
    register_converter("Qr", outputs=["q", "r"])(lambda inputs, _: [inputs[0] + 1, inputs[0] + 2])
    second = tf.function(lambda x: tf.linalg.qr(x)[1])
    traced = tf.function(lambda x: second(x)).get_concrete_function(tf.TensorSpec([1, 1]))
    assert ng.compile(traced)([[0]])[0].item() == 2


def test_a_function_needs_a_signature():
    with pytest.raises(ng.NGraphError, match="no input_signature"):
        ng.load(tf.function(lambda x: x))


def test_the_numbers_of_inputs_are_tensorflows():
    from tensorflow.python.framework import op_def_registry

    import ngraph.frontends.tensorflow.operators  # noqa: F401

    wanted = {}
    for op in filter(None, map(op_def_registry.get, TRANSLATIONS)):
        if not op.name.endswith("Merge") and not any(each.type_list_attr for each in op.input_arg):
            lists = sum(bool(each.number_attr) for each in op.input_arg)
            wanted[op.name] = len(op.input_arg) - lists, lists
    assert wanted == ARITIES
