"""Small ONNX models that would expand enormously. Loading must refuse them, or succeed, in little memory."""

import numpy as np
import onnx
import pytest
from fuzz import outcomes
from fuzz_files import cap_memory
from onnx import helper, numpy_helper
from onnx_models import floats, ints, model, node, parsed, single

import ngraph as ng
from ngraph.frontends.onnx import inlining_budget
from ngraph.frontends.positional import partial_evaluator

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
FUNCTION_HEADER = '<domain: "own", opset_import: ["": 21, "own": 1]>'


def run_with_capped_memory(action):
    """Run an action in a forked process that may take 1 GiB of memory, and check that it succeeds."""

    def check(_):
        cap_memory(2**30)
        action()
        return []

    assert [outcome.failure for outcome in outcomes([0], check=check)] == [None]


def assert_refused(proto, message):
    """Check that a model is refused in little memory, and with a message of a readable length."""

    def load():
        with pytest.raises(ng.NGraphError, match=message) as caught:
            str(ng.load(proto))
        assert len(str(caught.value)) < 4000

    run_with_capped_memory(load)


def function_chain(depth, body):
    """Return a model with a chain of functions that have one body, in which NEXT names the next function."""
    texts = ["g (float[2] x, int64 n) => (float[2] y) { y = own.F0(x, n) }"]
    for i in range(depth + 1):
        own_body = body.replace("NEXT", f"own.F{i + 1}") if i < depth else "y = Neg(x)"
        texts.append(f"{FUNCTION_HEADER} F{i} (x, n) => (y) {{ {own_body} }}")
    return parsed(" ".join(texts))


# These are bodies for `function_chain`.
CALL = "y = NEXT(x, n)"
TWO_CALLS = "h = NEXT(x, n) y = NEXT(h, n)"
LOOP = """y = Loop(n, , x) <body = b (int64 i, bool c, float[2] s) => (bool c, float[2] t) {
    t = NEXT(s, n) }>"""
BRANCH = """c = Cast<to = 9>(n) y = If(c) <then_branch = a () => (float[2] t) { t = NEXT(x, n) },
    else_branch = b () => (float[2] e) { h = Neg(x) e = NEXT(h, n) }>"""
UNROLLED = """most = Constant<value_int = 1000>() none = SequenceEmpty()
    all = Loop(most, , none) <body = b (int64 i, bool c, seq(float[2]) s) => (bool c, seq(float[2]) t) {
        item = NEXT(x, n) t = SequenceInsert(s, item) }>
    y = SequenceAt(all, n)"""


def test_the_limit_on_nested_functions():
    x = floats(2)
    np.testing.assert_array_equal(ng.compile(function_chain(63, CALL), device="reference")(x, 0)[0], -x)
    assert_refused(function_chain(64, CALL), "nested over 64 deep")


@pytest.mark.parametrize("body", [CALL, BRANCH, LOOP], ids=["call", "branch", "loop"])
def test_a_function_that_calls_itself(body):
    assert_refused(function_chain(1, body.replace("NEXT", "own.F0")), "a function may call itself")


@pytest.mark.parametrize(
    ("depth", "body"),
    [(60, TWO_CALLS), (31, LOOP), (31, BRANCH), (3, UNROLLED)],
    ids=["calls", "loops", "branches", "unrolled"],
)
def test_exponential_inlining_is_refused(depth, body, monkeypatch):
    monkeypatch.setattr(inlining_budget, "MAX_NODES", 100)
    assert_refused(function_chain(depth, body), "the limit is .* nodes, and 16 more for each in the file")


def weights_of(proto):
    return ng.load(proto)._runtime_model.program().weights.values()


def test_an_unrolled_body_has_its_weights_once():
    body = UNROLLED.replace("1000", "5").replace("NEXT(x, n)", "Add(x, w)").replace("float[2]", "float[999]")
    proto = parsed(f"g (float[999] x, int64 n) => (float[999] y) {{ {body} }}")
    w = floats(999)
    loop_body = proto.graph.node[2].attribute[0].g
    loop_body.initializer.append(numpy_helper.from_array(w, "w"))
    assert [each.tolist() for each in weights_of(proto)] == [w.tolist()]
    np.testing.assert_array_equal(ng.compile(proto)(w, 4)[0], 2 * w)


def test_a_function_has_each_of_its_constants_once():
    proto = parsed(f"""g (float[999] x) => (float[999] y) {{ a = own.F(x) b = own.F(a) y = own.F(b) }}
        {FUNCTION_HEADER} F <w> (x) => (y) {{ w = Constant<value: tensor = @w>() y = Add(x, w) }}""")
    for call, fill in zip(proto.graph.node, (1, 2, 2), strict=True):
        call.attribute.append(helper.make_attribute("w", numpy_helper.from_array(np.full(999, fill, "f"))))
    assert sorted(each[0] for each in weights_of(proto)) == [1, 2]
    assert set(ng.compile(proto)(np.zeros(999, "f"))[0]) == {5}


def nested_branches(depth):
    """Return a model of Ifs, each within the `then_branch` of the one before."""
    proto = model([], {"x": [2], "c": np.array(True)})
    graph = proto.graph
    for _ in range(depth):
        graph.node.append(node("If", "c", else_branch=model([node("Neg", "x")], {}).graph))
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name="y")
    graph.node.append(node("Abs", "x"))
    return proto


def test_the_limit_on_nested_subgraphs():
    x = floats(2)
    np.testing.assert_array_equal(ng.compile(nested_branches(31), device="reference")(x, True)[0], abs(x))
    assert_refused(nested_branches(33), "nests subgraphs over 31 deep")


@pytest.mark.parametrize(
    "proto",
    [
        model([node("Relu", "x")], {"x": [1] * 5000}),
        model([node("Relu", "w")], {}, {"w": np.zeros([1] * 33, np.float32)}),
        single("Reshape", floats(1), np.ones(5000, np.int64))[0],
        single("Expand", floats(1), np.ones(5000, np.int64))[0],
        single("Unsqueeze", floats(1), np.arange(5000))[0],
    ],
    ids=["input", "weight", "Reshape", "Expand", "Unsqueeze"],
)
def test_too_many_axes(proto):
    assert_refused(proto, "at most 32")


@pytest.mark.parametrize("operator", ["Reshape", "Expand", "Tile", "Unsqueeze", "Split", "SplitToSequence"])
@pytest.mark.parametrize("count", [2**24, 10**9])
def test_a_list_of_too_many_lengths(operator, count):
    ones = node("ConstantOfShape", "count", "ones", value=numpy_helper.from_array(ints(1)))
    proto = model([ones, node(operator, "x ones")], {"x": [count]}, {"count": ints(count)})
    assert_refused(proto, "at most 16,384 numbers")


def test_a_sequence_of_too_many_items():
    assert_refused(model([node("SplitToSequence", "x")], {"x": [10**9]}), "at most 4096 tensors")
    assert_refused(model([node("SequenceConstruct", "x " * 4097)], {"x": [1]}), "at most 4096 tensors")


@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT, onnx.TensorProto.INT4, onnx.TensorProto.UINT2])
@pytest.mark.parametrize("count", [2**40, 1])
def test_a_shape_that_does_not_match_the_data(kind, count):
    proto = model([node("Cast", "w", to=1)], {}, opset=25)
    proto.graph.initializer.add(name="w", dims=[count], data_type=kind, raw_data=bytes(8))
    assert_refused(proto, "the tensor 'w' is damaged")


def test_sparse_tensors_are_counted_together():
    values = numpy_helper.from_array(floats(1), "v")
    indices = numpy_helper.from_array(ints(0))
    sparse = helper.make_sparse_tensor(values, indices, [2**28])
    nodes = [node("Constant", "", name, sparse_value=sparse) for name in "abc"]
    assert_refused(model([*nodes, node("Sum", "a b c")], {}), "more than the limit, 2 GiB")


def model_that_needs_big(text):
    """Return a model whose result's shape depends on the values of `big`, which `text` must define."""
    return parsed(f"""g (float[2] x) => (float[A, B] y) {{
        {text}
        top = ReduceMax<keepdims = 0>(big) low = Sign(top) axis = Cast<to = 7>(low) y = Unsqueeze(x, axis)
    }}""")


def ones(name, *shape):
    """Return the text of the nodes that define `name` as a tensor of ones."""
    return f"""{name}_shape = Constant<value_ints = {list(shape)}>()
        {name} = ConstantOfShape<value = float[1] {{1}}>({name}_shape)"""


@pytest.mark.parametrize(
    "text",
    [
        ones("big", 2**20, 2**20),
        f"{ones('a', 1)} n = Constant<value_ints = [{2**40}]>() big = Expand(a, n)",
        f"{ones('a', 2)} n = Constant<value_ints = [{2**40}]>() big = Tile(a, n)",
        "a = Constant<value_float = 1.0>() b = Constant<value_float = 1e12>() big = Range(a, b, a)",
        f"{ones('a', 4096, 4096)} big = MatMul(a, a)",
        f"{ones('a', 1, 1, 2048, 2048)} big = MaxPool<kernel_shape = [1024, 1024]>(a)",
        f"{ones('a', 1, 1, 2048, 2048)} {ones('w', 1, 1, 1024, 1024)} big = Conv(a, w)",
        " ".join([ones("a0", 2**22), *(f"a{i + 1} = Abs(a{i})" for i in range(200)), "big = Abs(a200)"]),
    ],
    ids=["ConstantOfShape", "Expand", "Tile", "Range", "MatMul", "MaxPool", "Conv", "chain"],
)
def test_constants_that_are_too_large_to_evaluate(text):
    assert_refused(model_that_needs_big(text), "up to 16,777,216 elements, and 67,108,864 in all")


def test_small_constants_are_evaluated_even_when_the_budget_is_spent(monkeypatch):
    monkeypatch.setattr(partial_evaluator, "MAX_EVALUATED_IN_ALL", 0)
    assert ng.load(model_that_needs_big(ones("big", 8, 8))).outputs[0].shape == (2, 1)


def test_an_integer_convolution_of_very_many_channels():
    example = np.broadcast_to(np.uint8(0), (1, 2**40, 1))
    proto = model([node("ConvInteger", "x w")], {"x": example, "w": example})
    run_with_capped_memory(lambda: ng.load(proto))
