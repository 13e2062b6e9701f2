"""ONNX's branches, loops, sequences, optionals and functions, compared with ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import assert_matches_onnx_runtime, assert_same, floats, ints, onnx_runtime, parsed

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=6)

YES = np.array(True)
NO = np.array(False)


def int64(n):
    return np.array(n, np.int64)


def compilations(text, *feeds, opset=21):
    """Check a model against ONNX Runtime on each feed, and return how many programs were compiled."""
    return assert_matches_onnx_runtime(parsed(text, opset), *feeds).stats.compilations


def if_model(then, otherwise, condition="c = Identity(go)"):
    """Return the text of a model with one If. `condition` must define c, `then` p, and `otherwise` q."""
    return f"""g (float[N, 5] x, bool go) => (y) <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        {condition}
        y = If(c) <then_branch = a () => (p) {{ {then} }}, else_branch = b () => (q) {{ {otherwise} }}>
    }}"""


BOTH_WAYS = [{"x": floats(n, 5), "go": go} for n in (3, 37, 1) for go in (YES, NO)]


@pytest.mark.parametrize(
    "then, otherwise",
    [
        ("p = Tanh(x)", "q = Neg(x)"),
        ("p = Transpose(x)", "q = Concat<axis = 0>(x, x)"),
        ("p = Constant<value_floats = [1.0, 2.0]>()", "q = ReduceSum<keepdims = 0>(x, one)"),
        ("m = ArgMax<axis = 0>(x) k = ReduceMax<keepdims = 0>(m, one) p = Slice(x, zero, k)", "q = Abs(x)"),
    ],
)
def test_a_branch_compiles_once_whatever_the_lengths_of_its_sides(then, otherwise):
    assert compilations(if_model(then, otherwise), *BOTH_WAYS) == 1


def test_a_branch_between_ranks_is_compiled_for_each_side():
    assert compilations(if_model("p = Unsqueeze(x, zero)", "q = Neg(x)"), *BOTH_WAYS) == 2


def test_a_branch_on_whether_a_length_is_one_is_compiled_for_each_side():
    text = if_model("p = Squeeze(x, zero)", "q = Neg(x)", "n = Shape<end = 1>(x) c = Equal(n, one)")
    assert compilations(text, *({"x": floats(n, 5), "go": NO} for n in (4, 1, 9, 2, 1))) == 2


def test_a_side_that_cannot_work_fails_only_when_it_is_taken():
    text = if_model("seven = Constant<value_ints = [7]>() p = Expand(x, seven)", "q = Neg(x)")
    compiled = ng.compile(parsed(text))
    assert_same(compiled(floats(3, 5), NO), [-floats(3, 5)])
    with pytest.raises(ng.NGraphError, match="do not broadcast"):
        compiled(floats(3, 5), YES)


def test_a_rank_that_depends_on_large_data_is_refused():
    text = if_model(
        "p = Unsqueeze(x, zero)",
        "q = Neg(x)",
        "s = ReduceSum<keepdims = 0>(x) t = Constant<value_float = 0.0>() c = Less(s, t)",
    )
    with pytest.raises(ng.NGraphError, match=r"3 or 2 axes.*'x', which is too large"):
        ng.compile(parsed(text))(floats(100, 5), NO)


def loop_model(body, limits="most, go", stacks=True):
    """Return the text of a model with one Loop, which carries x. `limits` are its trip count and condition.

    The body gets the step number i, the condition c and the carried value h. It must define the next
    condition d, the next carried value k and, if the loop `stacks`, the value s to stack.
    """
    results = "y, ys" if stacks else "y"
    body_results = "d, k, s" if stacks else "d, k"
    return f"""g (float[N, 5] x, int64 most, bool go) => ({results})
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, float limit = {{40.0}}, float half = {{0.5}}> {{
        {results} = Loop({limits}, x) <body = b (int64 i, bool c, h) => ({body_results}) {{
            {body}
        }}>
    }}"""


def loop_feeds(*trip_counts):
    """Return the inputs of a `loop_model` for each trip count, each with another batch size."""
    batch_sizes = (3, 1, 19, 2)
    return [
        {"x": floats(n, 5), "most": int64(most), "go": YES}
        for n, most in zip(batch_sizes, trip_counts, strict=False)
    ]


UNTIL_LARGE = "t = ReduceMax<keepdims = 0>(k) d = Less(t, limit)"


@pytest.mark.parametrize(
    "body",
    [
        "d = Identity(c) m = Mul(h, half) k = Add(m, x) s = Tanh(k)",
        f"a = Abs(h) k = Add(a, half) s = Cast<to = 1>(i) {UNTIL_LARGE}",
        "d = Identity(c) k = Concat<axis = 0>(h, x) s = ReduceSum<keepdims = 0>(h, zero)",
        f"a = Abs(h) m = ReduceMax(a, zero) n = Add(m, half) k = Concat<axis = 0>(h, n) "
        f"s = Size(h) {UNTIL_LARGE}",
        "d = Identity(c) k = Transpose(h) s = ReduceMean<keepdims = 0>(h)",
        "d = Identity(c) a = Unsqueeze(i, zero) b = Add(a, one) k = Slice(x, zero, b) s = Shape(h)",
        "d = Identity(c) a = Unsqueeze(most, zero) s = Slice(h, zero, a, one) k = Neg(h)",
    ],
    ids=["counted", "until", "growing", "growing until", "transposed", "by its step", "data-dependent stack"],
)
def test_a_loop_compiles_once(body):
    assert compilations(loop_model(body), *loop_feeds(4, 200, 1, 70)) == 1


def test_a_while_loop_that_stacks_nothing_needs_no_shape_only_run():
    text = loop_model(f"a = Abs(h) k = Add(a, half) {UNTIL_LARGE}", '"", go', stacks=False)
    assert compilations(text, *loop_feeds(0, 0)) == 1
    assert str(ng.load(parsed(text))).count("axes.while") == 1


@pytest.mark.parametrize("most, go", [(0, YES), (-3, YES), (5, NO)])
def test_a_loop_may_take_no_steps(most, go):
    compiled = ng.compile(parsed(loop_model("d = Identity(c) k = Concat<axis = 0>(h, x) s = Neg(x)")))
    assert_same(compiled(floats(3, 5), int64(most), go), [floats(3, 5), floats(0, 3, 5)])


def test_a_loop_without_a_condition_ignores_the_one_from_its_body():
    compiled = ng.compile(parsed(loop_model("d = Not(c) k = Add(h, h)", 'most, ""', stacks=False)))
    assert_same(compiled(floats(3, 5), int64(3), NO), [8 * floats(3, 5)])


def test_loops_nest():
    inner = "k = Loop(i, c, h) <body = e (int64 j, bool u, v) => (w, z) { w = Identity(u) z = Add(v, x) }>"
    assert compilations(loop_model(f"d = Identity(c) {inner} s = Neg(k)"), *loop_feeds(4, 9)) == 1


def test_a_loop_that_fills_a_sequence_is_compiled_for_each_count():
    text = """g (float[N, 5] x, int64 most) => (y, all) {
        empty = SequenceEmpty()
        all = Loop(most, "", empty) <body = b (int64 i, bool c, h) => (d, k) {
            d = Identity(c) f = Cast<to = 1>(i) m = Mul(x, f) k = SequenceInsert(h, m)
        }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
    }"""
    feeds = ({"x": floats(n, 5), "most": int64(most)} for n, most in [(2, 3), (19, 3), (4, 1)])
    assert compilations(text, *feeds) == 2


def test_a_scan_in_every_direction():
    text = """g (float[N, 7] h0, float[N, T, 7] a, float[7, N, T] b) => (h, ys, zs) {
        h, ys, zs = Scan(h0, a, b) <
            num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [0, 1],
            scan_output_axes = [-1, 1], scan_output_directions = [1, 0],
            body = step (p, u, v) => (q, y, z) {
                t = Transpose(v) m = Mul(p, t) y = Add(m, u) q = Tanh(y) z = Neg(v)
            }>
    }"""
    feeds = ({"h0": floats(n, 7), "a": floats(n, t, 7), "b": floats(7, n, t)} for n, t in [(3, 11), (19, 1)])
    assert compilations(text, *feeds) == 1


def test_a_scan_of_opset_8_has_a_batch_and_its_lengths():
    text = """g (int64[N] n, float[N, 3] h0, float[N, T, 3] x) => (float[N, 3] h, float[N, T, 3] ys) {
        h, ys = Scan(n, h0, x) <num_scan_inputs = 1, directions = [1],
            body = step (float[3] p, float[3] u) => (float[3] q, float[3] y) {
                s = Add(p, p) q = Add(s, u) y = Neg(q)
            }>
    }"""
    assert compilations(text, {"n": ints(5, 2), "h0": floats(2, 3), "x": floats(2, 5, 3)}, opset=8) == 1


def test_a_scan_of_opset_8_refuses_a_state_without_a_batch():
    text = """g (int64[2] n, float h0, float[2, 5] x) => (h) {
        h = Scan(n, h0, x) <num_scan_inputs = 1, body = step (float p, float u) => (q) { q = Add(p, u) }>
    }"""
    with pytest.raises(ng.NGraphError, match=r"\(Scan\): its inputs must have one length to scan along"):
        ng.load(parsed(text, 8).SerializeToString())


def test_sequences_go_in_and_come_out_as_lists():
    text = """g (seq(float[]) xs, float[N] x, int64 i) => (ys, z, n) {
        a = SequenceInsert(xs, x, i) b = SequenceErase(a) n = SequenceLength(b) z = SequenceAt(a, i)
        ys = SequenceMap(b) <body = f (float[] u) => (float[] v) { v = Neg(u) }>
    }"""
    feeds = ({"xs": [floats(n), floats(2 * n)], "x": floats(n + 1), "i": int64(1)} for n in (3, 19))
    compiled = assert_matches_onnx_runtime(parsed(text), *feeds)
    assert compiled.stats.compilations == 1
    assert compiled.inputs[0].kind == "sequence"
    with pytest.raises(ng.NGraphError, match="expected a list of arrays"):
        compiled(floats(3), floats(3), 0)
    with pytest.raises(ng.NGraphError, match="position 5 is out of range for a sequence of 1"):
        compiled([floats(3)], floats(3), 5)


def test_an_item_of_a_sequence_is_chosen_at_run_time():
    text = "g (float[4, N] x, int64 i) => (y) { s = SplitToSequence<keepdims = 0>(x) y = SequenceAt(s, i) }"
    feeds = [{"x": floats(4, n), "i": int64(i)} for n, i in [(3, 0), (19, -1), (2, 2)]]
    assert compilations(text, *feeds) == 1


def test_parts_of_one_drop_their_axis_as_pytorch_expects():
    text = """g (float[4, N] x) => (s) {
        one = Constant<value_int = 1>() s = SplitToSequence<keepdims = 0>(x, one)
    }"""
    assert compilations(text, {"x": floats(4, 3)}) == 1


def test_a_sequence_cannot_be_saved(tmp_path):
    with pytest.raises(ng.NGraphError, match="no sequences"):
        ng.load(parsed("g (float[4, 2] x) => (s) { s = SplitToSequence(x) }")).save(tmp_path / "m.mlir")


def test_an_optional_input_may_be_left_out():
    text = """g (float[N] x, optional(float[N]) bias) => (y, same) {
        c = OptionalHasElement(bias) same = Identity(bias)
        y = If(c) <then_branch = a () => (p) { v = OptionalGetElement(bias) p = Add(x, v) },
                   else_branch = b () => (q) { q = Identity(x) }>
    }"""
    compiled = ng.compile(parsed(text))
    x = floats(19)
    assert_same(compiled(x), [x, None])
    assert_same(compiled(x, x), [2 * x, x])


FUNCTIONS = """g (float[N, 5] x) => (float[N, 5] y) { a = own.Twice<slope = 0.25>(x) y = own.Twice(a, x) }
    <domain: "own", opset_import: ["": 21, "own": 1]>
    Twice <slope: float = 3.0> (x, high) => (y) {
        a = own.Leak<by = @slope>(x) b = own.Leak(a) y = Min(b, x)
    }
    <domain: "own", opset_import: ["": 21]>
    Leak <by> (x) => (y) { y = LeakyRelu<alpha: float = @by>(x) }"""


def test_functions_take_attributes_and_call_one_another():
    def twice(x, slope):
        return np.minimum(np.where(x < 0, x * slope * np.float32(0.01), x), x)

    x = floats(19, 5)
    assert_same(ng.compile(parsed(FUNCTIONS))(x), [twice(twice(x, 0.25), 3)])


@pytest.mark.parametrize(
    "body, message",
    [("own.Leak(x)", "a function may call itself"), ("StringSplit(x)", r"not supported:\n  StringSplit")],
)
def test_a_function_is_refused(body, message):
    with pytest.raises(ng.NGraphError, match=message):
        ng.load(parsed(FUNCTIONS.replace("LeakyRelu<alpha: float = @by>(x)", body)))


def test_a_loop_that_changes_its_lengths_is_saved_and_runs_again(tmp_path):
    proto = parsed(loop_model("d = Identity(c) k = Concat<axis = 0>(h, x) s = Size(h)"))
    ng.load(proto).save(tmp_path / "m.mlir")
    (feed,) = loop_feeds(30)
    assert_same(ng.compile(tmp_path / "m.mlir")(**feed), onnx_runtime(proto, feed))
