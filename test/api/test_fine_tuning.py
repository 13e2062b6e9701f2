"""Which of a loaded model's weights train, and where the trained values go."""

import gc

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_models import floats, ints, model, node, onnx_runtime, parsed

import ngraph as ng
from ngraph.frontends import neon

X = floats(5, 3)
RATE, DECAY = 0.1, 0.5
CURE = r"torch\.onnx\.export\(\.\.\., dynamo=True, optimize=False\)"


@pytest.fixture
def reference():
    return ng.transformers.make_transformer_factory("reference")()


def placeholder(shape=X.shape):
    return ng.placeholder([ng.make_axis(n) for n in shape])


def trained_names(loaded, trainable=True, shape=X.shape):
    (y,) = loaded(placeholder(shape), trainable=trainable)
    return sorted(v.name for v in y.variables())


def training_step(transformer, loaded, trainable=True, shape=X.shape):
    """Compile one step of gradient descent, with weight decay, on the sum of the model's output."""
    x = placeholder(shape)
    (y,) = loaded(x, trainable=trainable)
    loss = ng.sum(y, out_axes=())
    updates = [ng.assign(v, v - RATE * (ng.deriv(loss, v) + DECAY * v)) for v in loss.variables()]
    return transformer.computation(ng.doall(updates), x)


def stepped(values, gradient):
    """Return the values that `training_step` should leave."""
    return values - RATE * (gradient + DECAY * values)


def predict(loaded, x=X):
    return ng.compile(loaded, device="reference")(x)[0]


def copies(loaded, folder):
    """Return the model, and a reloaded copy for each format that it can be saved in."""
    for name in ("net.mlir", "net.ngraph"):
        loaded.save(folder / name)
    return [loaded, ng.load(folder / "net.mlir"), ng.load(folder / "net.ngraph")]


W, B = floats(3, 30), floats(30)
"""The matrix is kept outside the IR, and the bias inline."""
NEW_W, NEW_B = stepped(W, X.sum(0)[:, None]), stepped(B, len(X))


def affine(shape=("N", 3)):
    return ng.load(model([node("Gemm", "x fc.w fc.b")], {"x": shape}, {"fc.w": W, "fc.b": B}))


# Which weights are parameters.


@pytest.mark.on_devices
def test_weight_decay_leaves_a_batch_norms_statistics(transformer):
    weights = {"scale": floats(3), "shift": floats(3, seed=1), "m": floats(3, seed=2)}
    weights["v"] = np.full(3, 1.44, np.float32)
    loaded = ng.load(model([node("BatchNormalization", "x scale shift m v")], {"x": X}, weights))
    training_step(transformer, loaded)(X)
    got = loaded.with_weights(transformer).state_dict()
    normalized = (X - weights["m"]) / np.sqrt(1.44 + 1e-5)
    np.testing.assert_allclose(got["scale"], stepped(weights["scale"], normalized.sum(0)), atol=1e-5)
    np.testing.assert_allclose(got["shift"], stepped(weights["shift"], len(X)), atol=1e-5)
    np.testing.assert_equal([got["m"], got["v"]], [weights["m"], weights["v"]])


def constant_node(values):
    return helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(values))


TRIANGLE = np.tril(np.ones((5, 30), np.float32))
POSITIVE = np.abs(floats(30))
NOT_PARAMETERS = {
    "additive mask": ([node("Add", "h c")], {"c": (1 - TRIANGLE) * -1e4}),
    "mask with a bias": ([node("Add", "h c")], {"c": np.where(TRIANGLE, floats(5, 30), -np.inf)}),
    "causal mask": ([node("Mul", "h c")], {"c": TRIANGLE}),
    "named mask": ([node("Mul", "h keep_mask")], {"keep_mask": (B > 0).astype(np.float32)}),
    "table": ([constant_node(floats(5, 30)), node("Add", "h c")], {}),
    "scalar": ([node("Mul", "h c")], {"c": np.float32(2)}),
    "exponent": ([node("Pow", "h c")], {"c": np.float32([2])}),
    "threshold": ([node("Less", "h c", "low"), node("Where", "low h h")], {"c": floats(30)}),
    "statistic": ([node("Sub", "h bn.running_mean")], {"bn.running_mean": floats(30)}),
    "resize": (
        [node("Identity", "c", "scales"), node("Resize", "h _ scales", mode="linear")],
        {"c": np.float32([1, 1.5])},
    ),
    "dequantize": (
        [node("DequantizeLinear", "q c", "d"), node("Add", "h d")],
        {"q": np.ones((5, 30), np.int8), "c": POSITIVE},
    ),
    "dynamic quantization": (
        [node("DynamicQuantizeLinear", "x", "q s z"), node("Mul", "s c", "d"), node("Mul", "h d")],
        {"c": POSITIVE},
    ),
}


@pytest.mark.parametrize("case", NOT_PARAMETERS)
def test_only_parameters_train_even_after_a_save(case, tmp_path):
    nodes, weights = NOT_PARAMETERS[case]
    proto = model([node("Gemm", "x w b", "h"), *nodes], {"x": X}, {"w": W, "b": B, **weights})
    for each in copies(ng.load(proto), tmp_path):
        assert trained_names(each) == ["b", "w"]


def test_a_setting_is_followed_into_a_function():
    proto = parsed(
        """g (float[5, 3] x) => (float[5, 3] y) <float[3] w = {1, 2, 3}, float[3] s = {1, 2, 3}> {
            y = own.Scaled(x, w, s)
        }
        <domain: "own", opset_import: ["": 21]>
        Scaled (a, b, c) => (y) { q = Cast <to = 3> (a)  d = DequantizeLinear(q, c)  y = Mul(d, b) }"""
    )
    assert trained_names(ng.load(proto)) == ["w"]


def test_a_saved_computation_trains_only_its_variables(reference, tmp_path):
    x = placeholder()
    mean = ng.persistent_tensor(x.axes, initial_value=X).named("mean")
    scale = ng.variable(x.axes, initial_value=X).named("scale")
    y = (x - mean) * scale * ng.constant(floats(70), [ng.make_axis(70)])
    reference.computation(y, x).save(tmp_path / "net.ngraph")
    assert trained_names(ng.load(tmp_path / "net.ngraph")) == ["scale"]


def graph_def(*nodes):
    """Return a text GraphDef, from strings of a name, an op and its inputs. A Const holds three floats."""
    shape = "dim { size: 3 }"
    value = f"dtype: DT_FLOAT tensor_shape {{ {shape} }} float_val: [1, 2, 3]"
    attributes = {
        "Const": f'attr {{ key: "value" value {{ tensor {{ {value} }} }} }}',
        "Placeholder": f'attr {{ key: "shape" value {{ shape {{ dim {{ size: 5 }} {shape} }} }} }}',
    }
    text = "".join(
        f'node {{ name: "{name}" op: "{op}" input: {inputs} {attributes.get(op, "")} '
        'attr { key: "dtype" value { type: DT_FLOAT } } }'
        for name, op, *inputs in map(str.split, nodes)
    )
    return text.encode()


def test_a_frozen_tensorflow_graph_trains_what_were_its_variables():
    nodes = ["x Placeholder", "w Const", "w/read Identity w", "c Const", "a Mul x w/read", "b Sub a c"]
    nodes += ["bn/moving_mean Const", "bn/moving_mean/read Identity bn/moving_mean"]
    assert trained_names(ng.load(graph_def(*nodes, "y Sub b bn/moving_mean/read"))) == ["w"]


def test_any_constant_may_train_if_a_tensorflow_graph_shows_no_variables():
    nodes = ["x Placeholder", "w Const", "c Const", "s StopGradient c", "a Mul x w", "y Add a s"]
    assert trained_names(ng.load(graph_def(*nodes))) == ["w"]


# Choosing among them.


@pytest.mark.parametrize(
    ("trainable", "names"),
    [("fc.b", ["fc.b"]), (["fc.*"], ["fc.b", "fc.w"]), ({"*.w"}, ["fc.w"]), (False, []), (None, [])],
)
def test_names_and_patterns_choose(trainable, names):
    assert trained_names(affine(), trainable) == names


@pytest.mark.parametrize(
    ("trainable", "message"),
    [
        (["fc.w", "head.*"], r"'head\.\*' matches no parameter"),
        ("fc", r"'fc' matches no parameter. The model has 'fc.b', 'fc.w'"),
        ([], "one or more names"),
        ([1], "one or more names"),
        (2, "True or False"),
    ],
)
def test_a_choice_of_nothing_is_an_error(trainable, message):
    with pytest.raises(ng.NGraphError, match=message):
        trained_names(affine(), trainable)


def test_what_is_no_parameter_cannot_be_chosen():
    loaded = ng.load(model([node("Pow", "x c")], {"x": X}, {"c": np.float32([2])}))
    with pytest.raises(ng.NGraphError, match="matches only 'c', which cannot be trained"):
        trained_names(loaded, "c")
    with pytest.raises(ng.NGraphError, match="has no parameters"):
        trained_names(loaded)


# Files with the traits of PyTorch's exporters.


def from_fx(proto, target, arguments):
    """Annotate an ONNX node with the FX call that PyTorch's exporter would say it came from."""
    call = f"%y : [num_users=1] = call_function[target=torch.ops.aten.{target}.default](args = ({arguments}))"
    helper.set_metadata_props(proto, {"pkg.torch.onnx.fx_node": call})
    return proto


def exported(nodes, weights, parameters, buffers="", folded_from=None):
    """Load a model as PyTorch's default exporter writes it. FX calls `a.weight` `%p_a_weight`."""
    proto = model(nodes, {"x": X}, weights)
    lines = [f"p_{name.replace('.', '_')}: PARAMETER target='{name}'" for name in parameters.split()]
    lines += [f"b_{name}: BUFFER target='{name}' persistent=True" for name in buffers.split()]
    signature = {"pkg.torch.export.ExportedProgram.graph_signature": "\n".join(["# inputs", *lines])}
    helper.set_metadata_props(proto.graph, signature)
    for name, sources in (folded_from or {}).items():
        value = proto.graph.value_info.add(name=name)
        helper.set_metadata_props(value, {"pkg.onnxscript.optimizer.folded_from": repr(sources)})
    return ng.load(proto)


def traced(nodes, weights):
    """Load a model as PyTorch's older, tracing exporter writes it."""
    proto = model(nodes, {"x": X}, weights)
    proto.producer_name = "pytorch"
    return ng.load(proto)


ONES = np.ones(3, np.float32)
SQUARE = floats(3, 3)


def test_the_exporters_list_tells_parameters_from_buffers():
    nodes = [node("Mul", "x t", "a"), node("Add", "a pe", "b"), node("Add", "b val_3")]
    weights = {"t": np.float32(2), "pe": floats(3), "val_3": floats(5, 3)}
    assert trained_names(exported(nodes, weights, "t unused.weight unused.bias", "pe")) == ["t"]


HEAD = from_fx(node("Gemm", "h head.weight"), "linear", "%h, %p_head_weight")
ALTERED = {
    "merged": (
        [
            from_fx(node("Mul", "x a.weight", "g"), "mul", "%x, %p_a_weight"),
            from_fx(node("Mul", "g a.weight", "h"), "mul", "%g, %p_b_weight"),
        ],
        {"a.weight": ONES},
        "a.weight b.weight",
    ),
    "zero bias dropped": (
        [from_fx(node("Gemm", "x b.weight", "h"), "linear", "%x, %p_b_weight, %p_a_bias")],
        {"b.weight": SQUARE},
        "b.weight a.bias",
    ),
    "batch norm folded": (
        [from_fx(node("Gemm", "x a.weight", "h"), "_native_batch_norm_legit_no_training", "%linear")],
        {"a.weight": SQUARE},
        "a.weight",
    ),
    "table folded": ([node("Add", "x table", "h")], {"table": X}, "a.weight", "", {"table": ["a.weight"]}),
    "factor of one dropped": ([node("Relu", "x", "h")], {}, "a.gain"),
}


@pytest.mark.parametrize("case", ALTERED)
def test_parameters_that_the_exporter_altered_are_refused(case, tmp_path):
    nodes, weights, parameters, *more = ALTERED[case]
    loaded = exported([*nodes, HEAD], {**weights, "head.weight": W}, f"{parameters} head.weight", *more)
    for each in copies(loaded, tmp_path):
        for trainable in (True, "a.*"):
            with pytest.raises(ng.NGraphError, match=f"cannot train 'a\\..*{CURE}"):
                trained_names(each, trainable)
        assert trained_names(each, "head.*") == ["head.weight"]


@pytest.mark.on_devices
def test_a_tied_weight_and_its_transpose_are_one_variable(transformer, tmp_path):
    nodes = [
        from_fx(node("MatMul", "x tied.weight", "h"), "matmul", "%x, %p_tied_weight"),
        from_fx(node("MatMul", "h val_7"), "linear", "%h, %p_tied_weight"),
    ]
    loaded = copies(exported(nodes, {"tied.weight": W, "val_7": W.T}, "tied.weight"), tmp_path)[-1]
    training_step(transformer, loaded)(X)
    tuned = loaded.with_weights(transformer)
    ones = np.ones_like(X)
    wanted = stepped(W, X.T @ ones @ W + ones.T @ X @ W)
    assert list(tuned.state_dict()) == ["tied.weight"]
    np.testing.assert_allclose(tuned.state_dict()["tied.weight"], wanted, atol=1e-5)
    np.testing.assert_allclose(predict(tuned), X @ wanted @ wanted.T, atol=1e-3)


def test_an_alias_is_a_parameter_of_its_own(reference):
    nodes = [node("Identity", "a.bias", "b.bias"), node("Add", "x a.bias", "h"), node("Sub", "h b.bias")]
    loaded = traced(nodes, {"a.bias": ONES})
    training_step(reference, loaded)(X)
    got = loaded.with_weights(reference).state_dict()
    np.testing.assert_allclose([got["a.bias"], got["b.bias"]], [stepped(ONES, 5), stepped(ONES, -5)], 1e-6)


def test_a_traced_linear_layer_gets_its_name_and_its_shape_back():
    nodes = [
        node("MatMul", "x onnx::MatMul_8", "h", name="/layers/layers.0/MatMul"),
        node("MatMul", "h onnx::MatMul_9", "g"),
        node("Add", "fc.bias g"),
    ]
    loaded = traced(nodes, {"onnx::MatMul_8": SQUARE, "onnx::MatMul_9": W, "fc.bias": B})
    assert trained_names(loaded) == ["fc.bias", "fc.weight", "layers.0.weight"]
    np.testing.assert_equal(
        loaded.state_dict(), {"layers.0.weight": SQUARE.T, "fc.weight": W.T, "fc.bias": B}
    )


def test_a_traced_weight_that_may_be_tied_is_refused():
    nodes = [node("MatMul", "x wte.weight", "h"), node("MatMul", "h onnx::MatMul_9")]
    with pytest.raises(ng.NGraphError, match=f"cannot train .*'wte.weight'.*{CURE}"):
        trained_names(traced(nodes, {"wte.weight": W, "onnx::MatMul_9": W.T}))


def test_a_traced_convolution_with_a_folded_batch_norm_is_refused():
    nodes = [node("Reshape", "x shape", "h"), node("Conv", "h onnx::Conv_5", name="/conv/Conv")]
    loaded = traced(nodes, {"shape": ints(5, 3, 1), "onnx::Conv_5": floats(2, 3, 1)})
    with pytest.raises(ng.NGraphError, match=f"cannot train 'conv.weight'.*{CURE}"):
        trained_names(loaded)
    assert trained_names(loaded, "onnx::Conv_*") == ["onnx::Conv_5"]


@pytest.mark.parametrize("name", ["pe", "onnx::Add_4"])
def test_what_may_be_a_buffer_trains_only_if_it_is_named(name):
    loaded = traced([node("Add", f"x {name}", "h"), node("Mul", "h a.weight")], {name: X, "a.weight": ONES})
    with pytest.raises(ng.NGraphError, match=f"does not show whether '{name}'.*{CURE}"):
        trained_names(loaded)
    assert trained_names(loaded, ["a.weight", name]) == ["a.weight", name]


def test_a_scale_that_is_also_a_variance_is_refused():
    weights = {"ones": ONES, "zeros": 0 * ONES}
    proto = model([node("BatchNormalization", "x ones zeros zeros ones")], {"x": X}, weights)
    with pytest.raises(ng.NGraphError, match="cannot train 'ones', 'zeros'"):
        trained_names(ng.load(proto))


# After training.


@pytest.mark.on_devices
def test_with_weights_gives_a_whole_model(transformer, tmp_path):
    loaded = affine()
    step = training_step(transformer, loaded)
    np.testing.assert_equal(loaded.with_weights(transformer).state_dict(), {"fc.w": W, "fc.b": B})
    step(X)
    tuned = loaded.with_weights(transformer)
    step(X)
    for each in copies(tuned, tmp_path):
        np.testing.assert_allclose(predict(each, X[:2]), X[:2] @ NEW_W + NEW_B, atol=1e-5)
    training_step(transformer, tuned, "fc.b")(X)
    again = tuned.with_weights(transformer).state_dict()
    np.testing.assert_allclose(again["fc.w"], NEW_W, atol=1e-6)
    np.testing.assert_allclose(again["fc.b"], stepped(NEW_B, len(X)), atol=1e-6)


# Each use of a model that needs its weights, given the model and a folder.
USES = {
    "call": lambda m, _: m(placeholder()),
    "call with other variables": lambda m, _: m(placeholder(), trainable="fc.b"),
    "compile": lambda m, _: ng.compile(m, device="reference"),
    "save": lambda m, folder: m.save(folder / "net.ngraph"),
    "save as text": lambda m, folder: m.save(folder / "net.mlir"),
    "state_dict": lambda m, _: m.state_dict(),
    "str": lambda m, _: str(m),
    "profile": lambda m, _: ng.profile(m, seconds=0),
    "view": lambda m, folder: ng.view(m, folder / "net.dot"),
}


@pytest.mark.parametrize("use", USES)
def test_the_untrained_weights_are_refused_once_a_step_has_run(use, tmp_path):
    loaded = affine()
    step = training_step(ng.transformers.make_transformer_factory("reference")(), loaded)
    USES[use](loaded, tmp_path)
    step(X)
    del step
    gc.collect()
    with pytest.raises(ng.NGraphError, match=r"has been trained.*with_weights"):
        USES[use](loaded, tmp_path)


def test_an_evaluation_graph_shares_the_variables_or_is_refused(reference, tmp_path):
    loaded = affine()
    x = placeholder()
    (frozen,) = loaded(x)
    stale = reference.computation(frozen, x)
    step = training_step(reference, loaded)
    reference.computation(loaded(x, trainable=True), x)(X)
    np.testing.assert_allclose(stale(X), X @ W + B, atol=1e-5)
    step(X)
    (y,) = loaded(x, trainable=True)
    np.testing.assert_allclose(reference.computation(y, x)(X), X @ NEW_W + NEW_B, atol=1e-5)
    for use in (
        lambda: stale(X),
        lambda: stale.save(tmp_path / "a.ngraph"),
        lambda: reference.computation(frozen, x),
    ):
        with pytest.raises(ng.NGraphError, match="with_weights"):
            use()


def test_with_weights_needs_the_transformer_that_trained_the_model(reference):
    loaded = affine()
    with pytest.raises(ng.NGraphError, match="has no variables"):
        loaded.with_weights(reference)
    training_step(reference, loaded)(X)
    with pytest.raises(ng.NGraphError, match="trained by another transformer"):
        loaded.with_weights(ng.transformers.make_transformer())
    with pytest.raises(ng.NGraphError, match="takes the transformer"):
        loaded.with_weights("cpu")
    reference.close()
    with pytest.raises(ng.NGraphError, match="closed"):
        loaded.with_weights(reference)


def test_programs_that_are_imported_again_get_the_trained_weights(reference, tmp_path):
    proto = model([node("MatMul", "x w", "h"), node("Add", "h b")], {"x": None}, {"w": W, "b": B})
    loaded = ng.load(proto)
    training_step(reference, loaded)(X)
    tuned = loaded.with_weights(reference)
    batches = floats(2, 4, 3)
    np.testing.assert_allclose(predict(tuned, batches), batches @ NEW_W + NEW_B, atol=1e-5)
    for each in copies(tuned, tmp_path):
        np.testing.assert_allclose(predict(each), X @ NEW_W + NEW_B, atol=1e-5)


def test_weights_of_one_name_in_two_branches_stay_apart(reference):
    proto = parsed(
        """g (float[N, 3] x) => (float[N, 3] y) <int64 few = {6}> {
            size = Size(x)
            small = Less(size, few)
            y = If(small) <
                then_branch = a () => (float[N, 3] p) <float[3] w = {1, 2, 3}> { p = Mul(x, w) },
                else_branch = b () => (float[N, 3] q) <float[3] w = {1, 2, 3}> { q = Add(x, w) }
            >
        }"""
    )
    loaded = ng.load(proto)
    training_step(reference, loaded)(X)
    tuned = loaded.with_weights(reference)
    w = np.float32([1, 2, 3])
    np.testing.assert_allclose(predict(tuned), X + stepped(w, len(X)), atol=1e-6)
    np.testing.assert_allclose(predict(tuned, X[:1]), stepped(onnx_runtime(proto, {"x": X[:1]})[0], 0), 1e-6)


def test_a_state_dict_is_a_copy():
    loaded = affine()
    loaded.state_dict()["fc.w"][:] = 0
    np.testing.assert_allclose(predict(loaded), X @ W + B, atol=1e-5)


def test_a_transformer_that_only_evaluated_has_no_trained_weights(reference):
    loaded = ng.load(affine())
    training_step(reference, loaded)(X)
    other = ng.transformers.make_transformer_factory("reference")()
    x = placeholder()
    other.computation(loaded(x, trainable=True)[0], x)(X)
    with pytest.raises(ng.NGraphError, match="trained by another transformer"):
        loaded.with_weights(other)


def test_restoring_a_checkpoint_counts_as_training(reference, tmp_path):
    saver = neon.Saver()
    step = training_step(reference, ng.load(affine()))
    step(X)
    saver.setup_save(reference, step)
    saver.save(tmp_path / "run.safetensors")
    loaded = ng.load(affine())
    other = ng.transformers.make_transformer_factory("reference")()
    saver.setup_restore(other, training_step(other, loaded), tmp_path / "run.safetensors")
    saver.restore()
    with pytest.raises(ng.NGraphError, match="with_weights"):
        loaded.save(tmp_path / "net.ngraph")
    np.testing.assert_allclose(predict(loaded.with_weights(other)), X @ NEW_W + NEW_B, rtol=1e-4, atol=1e-4)
