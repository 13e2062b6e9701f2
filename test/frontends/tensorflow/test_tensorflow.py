"""Reading GraphDefs: files, names, control flow, variables, TFImporter and converters."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow_cases
from google.protobuf import text_format
from tensorboard.compat.proto import meta_graph_pb2, types_pb2
from tensorflow_graphs import Function, Graph, Shape
from tensorflow_models import F32, X, cond, layer, recurrence, reference, regression, variable, while_loop

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.common.registry import TENSORFLOW_OPS
from ngraph.frontends.tensorflow import TFImporter, register_converter
from ngraph.tools.cli import main


def reference_transformer():
    return ng.transformers.make_transformer_factory("reference")()


def write_model(folder, g):
    """Save a graph as a binary GraphDef in a folder, and return the file's path."""
    path = folder / "model.pb"
    path.write_bytes(g.proto.SerializeToString())
    return path


# Files and names.


@pytest.mark.parametrize("name", ["model.pb", "MODEL.PB", "model.pbtxt", "model"])
@pytest.mark.parametrize("form", ["binary", "text", "windows"])
def test_binary_and_text(tmp_path, name, form):
    proto = layer().proto
    text = f"# A layer\n{text_format.MessageToString(proto)}"
    data = {
        "binary": proto.SerializeToString(),
        "text": text.encode(),
        "windows": text.replace("\n", "\r\n").encode("utf-8-sig"),
    }
    (tmp_path / name).write_bytes(data[form])
    model = ng.load(tmp_path / name)
    assert repr(model) == "<Model (x: float32[x.0, 3]) -> (y: float32[x.0, 2])>"
    np.testing.assert_array_equal(ng.compile(model, device="reference")(X)[0], np.maximum(X @ (X.T - 2), 0))


def test_the_commands_need_no_tensorflow(tmp_path):
    path = write_model(tmp_path, layer())
    script = (
        "import sys; from ngraph.tools.cli import main; sys.modules['tensorflow'] = None; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "run", path, "--outputs", "product:0"]
    assert "product:0" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("cut", [1, 40, -3])
def test_a_cut_off_file(tmp_path, cut):
    (tmp_path / "model.pb").write_bytes(layer().proto.SerializeToString()[:cut])
    with pytest.raises(ng.NGraphError, match=r"model\.pb is not a whole"):
        ng.load(tmp_path / "model.pb")


def test_a_meta_graph_is_read_and_a_saved_model_is_recognised(tmp_path):
    meta = meta_graph_pb2.MetaGraphDef(graph_def=layer().proto, meta_info_def={"tags": ["serve"]})
    path = tmp_path / "model.meta"
    path.write_bytes(meta.SerializeToString())
    assert [spec.name for spec in ng.load(path).outputs] == ["y"]
    path.write_bytes(b"\x08\x01\x12\x00")  # This is a SavedModel of version 1, with one empty MetaGraphDef.
    with pytest.raises(ng.NGraphError, match="part of a SavedModel"):
        ng.load(path)


def test_what_is_only_printed_is_left_out():
    g = layer()
    g.Print("y", g.AsString("x"), "^" + g.PrintV2(g.StringFormat("x")), name="z")
    assert reference(g, "z")(X)[0].shape == (2, 2)


def test_a_function_that_is_used_as_an_op_names_its_outputs():
    g = Graph()
    g.function("Both", ["a"], lambda f, a: [a, f.Neg(a)])
    second = g.function("second", ["a"], lambda f, a: [f.Both(a) + ":result1:0"])
    assert reference(g, g.PartitionedCall(3.0, f=second))() == (-3,)


def test_unsupported_ops_are_listed_at_once_and_only_if_needed():
    g = layer()
    body = g.function("body", ["a"], lambda f, a: [f.Qr(a, name="inner") + ":q:0"])
    g.AddN(g.Svd("y", name="s"), g.Svd("x", name="t"), g.PartitionedCall("y", f=body, name="call"))
    with pytest.raises(ng.NGraphError, match="not supported:\n  Qr: 'call/inner'\n  Svd: 's', 't'\n"):
        ng.load(g.proto)
    g.placeholder("unused", [])
    assert [spec.name for spec in ng.load(g.proto, "y").inputs] == ["x"]


def add_recursive_call(g):
    g.function("recursive", [], lambda f: [f.recursive()])
    g.recursive("x", name="z")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g.Neg("absent", name="z"), "'absent' is used, but is not in the graph"),
        (lambda g: g.Neg("y:2", name="z"), r"node 'z' \(Neg\): node 'y' \(Relu\) has no output 2"),
        (lambda g: g.Neg("z", name="z"), "cycle"),
        (lambda g: g.Neg(g.Neg("y", name="x"), name="z"), "several nodes are called 'x'"),
        (lambda g: g.MatMul("x", "x", name="z", transpose_a="yes"), "'transpose_a' cannot be 'yes'"),
        (lambda g: g.Neg(g.Switch("x", True), name="z"), "inside a branch"),
        (lambda g: g.Merge("x", "y", name="z"), "two sides of one condition"),
        (lambda g: g.Enter("x", frame_name="loop", name="z"), "inside a loop"),
        (lambda g: g.If(True, then_branch=Function("gone"), name="z"), "'gone' is called, but is not"),
        (add_recursive_call, "may call itself"),
        (lambda g: g.Neg(g.VariableV2(name="v", dtype=F32), name="z"), "no value for the variable 'v'"),
        (lambda g: g, "has no node 'z'; it ends in y"),
    ],
)
def test_a_bad_graph(change, message):
    g = layer()
    change(g)
    with pytest.raises(ng.NGraphError, match=message):
        ng.load(g.proto, "z")


def test_a_constant_repeats_its_last_listed_number():
    g = Graph()
    g.constant(np.zeros((2, 2), F32), name="y")
    tensor = g.nodes[0].attr["value"].tensor
    tensor.tensor_content = b""
    tensor.float_val.extend([1, 2])
    assert reference(g)()[0].tolist() == [[1, 2], [2, 2]]


def test_a_placeholder_with_a_default_is_fed_if_shapes_names_it():
    g = Graph()
    g.Neg(g.PlaceholderWithDefault(3.0, name="rate", dtype=F32, shape=Shape()))
    assert reference(g)() == (-3,)
    assert reference(g, shapes={"rate:0": ()})(rate=5) == (-5,)


# Control flow.


@pytest.mark.on_devices(one_in=4)
def test_only_the_live_side_runs():
    g = Graph()
    x = g.placeholder("x", [None])
    index = g.placeholder("index", [], np.int32)
    y = cond(g, g.Less(index, g.Size(x)), x, lambda x: g.GatherV2(x, g.Pack(index), 0), g.Neg)
    run = ng.compile(g.proto, outputs=[y, f"{y}:1"])
    assert [each.tolist() for each in run([1, 2], 1)] == [[2], 1]
    assert [each.tolist() for each in run([1, 2], 7)] == [[-1, -2], 0]


def test_deeply_nested_branches():
    g = Graph()

    def count_down(x, depth):
        if depth == 30:
            return x
        return cond(g, g.Greater(x, 0.0), x, lambda x: count_down(g.Sub(x, 1.0), depth + 1), g.Neg)

    run = reference(g, count_down(g.placeholder("x", []), 0))
    assert (run(2.5), run(32)) == ((0.5,), (2,))


def test_constants_of_one_name_in_two_functions_stay_apart_in_a_graph():
    g = Graph()
    then = g.function("one", [], lambda f: [f.constant([1.0], name="c")])
    otherwise = g.function("two", [], lambda f: [f.constant([2.0], name="c")])
    g.If(g.placeholder("x", []), then_branch=then, else_branch=otherwise)
    x = ng.placeholder(())
    run = reference_transformer().computation(ng.load(g.proto)(x)[0], x)
    assert (run(1), run(0)) == (1, 2)


def test_an_older_tensor_array():
    g = Graph()
    array = g.TensorArrayV2(2, dtype=F32)
    flow = g.TensorArrayScatterV2(array, [1, 0], X, 0.0)
    assert reference(g, g.TensorArrayReadV2(array, 0, flow))()[0].tolist() == [3, 4, 5]


def test_an_assertion_in_a_branch_fails_the_call():
    g = Graph()
    x = g.placeholder("x", [])
    g.Const(name="words")
    words = g.nodes[-1].attr["value"].tensor
    words.dtype = types_pb2.DT_STRING
    words.string_val.append(b"x must be positive")
    holds = g.Greater(x, 0.0)
    guard = cond(g, holds, holds, g.Identity, lambda p: g.Identity(p, "^" + g.Assert(p, "words")))
    run = ng.compile(g.proto, outputs=g.Sqrt(x, f"^{guard}"))
    assert run(4) == (2,)
    with pytest.raises(ng.NGraphError, match="assertion failed: x must be positive"):
        run(-1)


@pytest.mark.on_devices(one_in=4)
def test_a_frame_with_a_tensor_array():
    g = Graph()
    run = ng.compile(g.proto, outputs=recurrence(g, g.placeholder("x", [None]), 2.0))
    assert [run(x)[0].tolist() for x in ([1, 1, 1, 1], [5], [])] == [[1, 3, 7, 15], [5], []]


def test_a_counted_loop_has_a_gradient():
    g = Graph()
    model = ng.load(g.proto, recurrence(g, g.placeholder("x", [3]), 2.0))
    x = ng.placeholder(ng.make_axis(3))
    gradient = ng.deriv(ng.sum(model(x)[0]), x)
    assert ng.transformers.make_transformer().computation(gradient, x)([1, 1, 1]).tolist() == [7, 3, 1]


def test_functional_loops_and_branches_with_a_list():
    g = Graph()

    def step(f, n, seen):
        halve = g.function("halve", ["n"], lambda f, n: [f.FloorDiv(n, 2)])
        triple = g.function("triple", ["n"], lambda f, n: [f.Add(f.Mul(n, 3), 1)])
        n = f.StatelessIf(f.FloorMod(n, 2), n, then_branch=triple, else_branch=halve) + ":output:0"
        return n, f.TensorListPushBack(seen, n)

    empty = g.EmptyTensorList(-1, -1, element_dtype=np.int32)
    goes_on = g.function("goes_on", ["n", "seen"], lambda f, n, _: [f.Greater(n, 1)])
    start = g.placeholder("n", [], np.int32)
    body = g.function("step", ["n", "seen"], step)
    loop = g.While(start, empty, cond=goes_on, body=body)
    run = ng.compile(g.proto, outputs=g.TensorListStack(f"{loop}:1", -1))
    assert run(6)[0].tolist() == [3, 10, 5, 16, 8, 4, 2, 1]
    assert len(run(27)[0]) == 111


# Variables.


def imported(g, **options):
    """Import a graph with TFImporter, and return the function that gives its ops by name."""
    importer = TFImporter()
    importer.import_graph_def(g.proto, **options)
    return importer.get_op_handle_by_name


@pytest.mark.on_devices(one_in=4)
def test_each_executable_keeps_its_own_variables(tmp_path):
    path = write_model(tmp_path, regression())
    for run in [ng.compile(path, outputs=["train", "loss"]) for _ in range(2)]:
        assert [run([[4, 0]] * rows) for rows in (2, 1, 3)] == [(None, 8), (None, 4), (None, 3.5)]


def test_verify_compares_the_variables_too(tmp_path, capsys):
    path = write_model(tmp_path, regression())
    command = ["verify", str(path), "--outputs", "train", "--outputs", "loss", "--device", "reference"]
    assert main(command) == 0
    assert "w afterwards: float32[2] agrees" in capsys.readouterr().out


def test_a_model_with_variables_draws_afresh():
    g = Graph()
    variable(g, "total", np.zeros(3, F32))
    drawn = g.RandomUniform([3], dtype=F32)
    run = ng.compile(g.proto, outputs=[drawn, g.AssignAdd("total", drawn)])
    first, _ = run()
    second, total = run()
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(total, first + second)


def test_a_check_of_no_elements_holds():
    g = Graph()
    g.CheckNumerics(g.placeholder("x", [None]), message="x")
    assert ng.compile(g.proto)([])[0].shape == (0,)


def test_random_starts_are_not_taken_for_trained_weights():
    g = Graph()
    g.Neg(variable(g, "w", np.zeros(2, F32)), name="y")
    assert reference(g)()[0].tolist() == [0, 0]
    (initializer,) = (node for node in g.nodes if node.op == "Assign")
    initializer.input[1] = g.RandomUniform([2], dtype=F32)
    with pytest.raises(ng.NGraphError, match="no trained weights"):
        ng.load(g.proto)


def test_writes_in_branches_and_loops():
    g = Graph()
    variable(g, "total", 0.0)

    def step(enter, i):
        def add_to_total(i):
            update = g.AssignAdd(enter("total"), g.Cast(i, DstT=F32))
            return g.Identity(i, f"^{update}")

        i = cond(g, g.Greater(i, enter(1)), i, add_to_total, g.Identity)
        return [g.Add(i, enter(1))]

    n = g.placeholder("n", [], np.int32)
    (end,) = while_loop(g, [0], lambda enter, i: g.Less(i, enter(n)), step)
    run = ng.compile(g.proto, outputs=g.Identity("total", f"^{end}"))
    assert [run(n)[0] for n in (5, 0, 3)] == [9, 9, 11]


def test_a_later_branch_does_not_write_again():
    g = Graph()
    variable(g, "count", 0.0)
    x = g.placeholder("x", [])
    is_positive = g.Greater(x, 0.0)
    switch = g.Switch(x, is_positive)
    increment = g.AssignAdd(g.RefSwitch("count", is_positive) + ":1", 1.0)
    counted = g.Identity(f"{switch}:1", f"^{increment}")
    later = cond(g, is_positive, g.Merge(switch, counted), lambda y: g.Mul(y, counted), g.Neg)
    assert reference(g, later, "count")(3) == (9, 1)


def test_handles_train(transformer):
    handle = imported(regression())
    step = transformer.computation([handle("train"), handle("loss:0")], handle("x"))
    assert [step([[4, 0]]) for _ in range(3)] == [(None, 8), (None, 4), (None, 3.5)]
    assert transformer.get_tensor_view_value(handle("w")).tolist() == [3.5, 0]
    doubled_after_reset = ng.sequential([handle("init"), handle("loss") * 2])
    assert transformer.computation(doubled_after_reset, handle("x"))([[4, 0]]) == 16


def test_handles_are_ordinary_ops(transformer):
    handle = imported(regression())
    loss = handle("loss")
    x = handle("x")
    assert list(loss.variables()) == [handle("w")]
    assert list(loss.placeholders()) == [x]
    assert handle("loss:0") is loss
    by_w, by_error = (ng.deriv(loss + ng.sum(handle("error")), handle(name)) for name in ("w", "error"))
    results = transformer.computation([by_w, by_error], x)([[4, 0]])
    assert [each.tolist() for each in results] == [[-2, 2], [-3, 1]]


def test_handles_follow_their_placeholders_lengths(transformer):
    g = layer()
    g.Where(g.Greater("y", 0.0), name="places")
    g.Reshape("y", [-1], name="flat")
    handle = imported(g)
    assert handle("y").axes[0] is handle("x").axes[0]
    flat = handle("flat")
    places = handle("places")
    handle("x").axes[0].length = 2
    assert (flat.shape, places.shape) == ((4,), (None, 2))
    run = transformer.computation(places + ng.constant(1, places.axes), handle("x"))
    assert run(X).tolist() == [[1, 2], [2, 2]]


def test_handles_share_a_draw_and_a_write(transformer):
    g = Graph()
    variable(g, "count", 0.0)
    increment = g.AssignAdd("count", 1.0)
    g.RandomUniform([4], f"^{increment}", dtype=F32, name="drawn")
    g.Neg("drawn", name="negated")
    handle = imported(g)
    run = transformer.computation([handle("drawn"), handle("negated"), handle("count")])
    first_draw, negated, _ = run()
    second_draw, _, count = run()
    assert first_draw.tolist() == (-negated).tolist()
    assert count == 2
    assert not np.array_equal(first_draw, second_draw)


@pytest.mark.parametrize("how", ["node", "ng.assign", "checkpoint"])
def test_a_variable_without_a_first_value_must_be_assigned_before_it_is_read(how, tmp_path):
    g = Graph()
    g.Neg(variable_from(g, "v", g.placeholder("start", [2, 3])), name="y")
    handle = imported(g)
    transformer = reference_transformer()
    other = reference_transformer()
    read = transformer.computation(handle("y"))
    for attempt in (
        read,
        lambda: read.save(tmp_path / "read.ngraph"),
        lambda: transformer.get_tensor_view_value(handle("v")),
    ):
        with pytest.raises(ng.NGraphError, match="'v' is read before it has a value"):
            attempt()
    if how == "node":
        transformer.computation(handle("v/Assign"), handle("start"))(X)
    elif how == "ng.assign":
        transformer.computation(ng.assign(handle("v"), ng.constant(X, handle("v").axes)))()
    else:
        other.computation(handle("v/Assign"), handle("start"))(X)
        saver = neon.Saver()
        saver.setup_save(other, handle("y"))
        saver.save(tmp_path / "v.safetensors")
        saver.setup_restore(transformer, handle("y"), tmp_path / "v.safetensors")
        saver.restore()
    np.testing.assert_array_equal(read(), -X)


def variable_from(g, name, start):
    """Add a variable of X's shape that starts from another node, and return its name."""
    g.Assign(g.VariableV2(name=name, dtype=F32, shape=Shape(X.shape)), start, name=f"{name}/Assign")
    return name


def test_initial_values_do_not_stand_in_for_a_checkpoint():
    g = Graph()
    g.Neg(variable(g, "w", np.zeros(2, F32)), name="y")
    g.Assign("w", g.RestoreV2(name="save/RestoreV2"), name="save/Assign")
    with pytest.raises(ng.NGraphError, match=r"trained value of 'w' is in a checkpoint.*freeze the graph"):
        reference(g, "y")


def test_variables_of_one_name_in_two_containers_are_apart():
    g = Graph()
    for name, first in (("a", X), ("b", 10 * X)):
        made = g.VariableV2(name=name, dtype=F32, shape=Shape(X.shape), shared_name="v", container=name)
        g.Assign(made, first, name=f"{name}/Assign")
    g.Add("a", "b", name="y")
    np.testing.assert_array_equal(reference(g, "y")()[0], 11 * X)


def test_a_placeholder_without_a_shape():
    g = Graph()
    g.Neg(g.Placeholder(name="x", dtype=F32), name="y")
    assert reference(g)(X)[0].shape == (2, 3)
    assert imported(g)("y").shape == ()
    handle = imported(g)
    with pytest.raises(ng.NGraphError, match="'x'"):
        reference_transformer().computation(handle("y"), handle("x"))(X)
    assert imported(g, shapes={"x": (None, 3)})("y").shape == (None, 3)
    g.MatMul("y", X, name="product")
    with pytest.raises(ng.NGraphError, match="'x' counted as scalars; give others in shapes="):
        imported(g)("product")


@pytest.mark.parametrize("rows", [None, 2])
def test_handles_of_one_shape_share_their_axes(rows):
    g = layer()
    g.placeholder("bias", [2])
    handle = imported(g)
    handle("x").axes[0].length = rows
    assert (handle("y") - handle("product") + handle("bias")).shape == (rows, 2)


def test_a_gradient_by_the_first_handle_that_runs():
    w = imported(layer())("w")
    gradient = ng.deriv(ng.sum(w * w), w)
    transformer = reference_transformer()
    np.testing.assert_array_equal(transformer.computation(gradient)(), 2 * (X.T - 2))


def test_a_variable_starts_from_what_another_has_just_drawn():
    g = Graph()
    for name in "ab":
        first = g.RandomUniform([3], dtype=F32) if name == "a" else g.Neg("a")
        g.Assign(g.VariableV2(name=name, dtype=F32, shape=Shape([3])), first, name=f"{name}/Assign")
    g.NoOp("^a/Assign", "^b/Assign", name="init")
    handle = imported(g)
    transformer = reference_transformer()
    transformer.computation(handle("init"))()
    a, b = (transformer.get_tensor_view_value(handle(name)) for name in "ab")
    np.testing.assert_array_equal(a, -b)


# Converters.


def test_a_converter_comes_before_the_cache_and_our_own_translation(tmp_path, monkeypatch):
    monkeypatch.delenv("NGRAPH_VERIFY")
    g = layer()
    g.Shift("y", np.ones(2, F32), by=2.0, name="shifted")
    path = write_model(tmp_path, g)
    before = ng.compile(path, outputs="y")(X)[0]
    try:
        register_converter("Shift")(lambda inputs, attributes: inputs[0] + inputs[1] * attributes["by"])
        np.testing.assert_array_equal(ng.compile(path)(X)[0], before + 2)
        register_converter("Relu")(lambda inputs, _: -inputs[0])
        np.testing.assert_array_equal(ng.compile(path, outputs="y")(X)[0], X @ (2 - X.T))
        register_converter("Shift")(lambda inputs, _: inputs[0] * ng.variable(()))
        with pytest.raises(ng.NGraphError, match=r"node 'shifted' .* may use only constants"):
            ng.load(path)
    finally:
        TENSORFLOW_OPS.clear()


@pytest.mark.skipif(not tensorflow_cases.ARCHIVE.exists(), reason="../shared/data is absent")
def test_a_sample_of_the_recorded_cases():
    cases = list(tensorflow_cases.read_cases().items())[::16]
    outcomes = {name: tensorflow_cases.check(files, disable="folding") for name, files in cases}
    assert {name: why for name, (outcome, why) in outcomes.items() if outcome in ("wrong", "error")} == {}
    matches = [name for name, (outcome, _) in outcomes.items() if outcome == "match"]
    assert len(matches) > 0.9 * len(cases)
