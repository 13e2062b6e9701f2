"""Tests of IR that verifies yet could overflow generated code's arithmetic, and of IR beyond the limits."""

import re

import numpy as np
import pytest
from onnx_models import floats, model, node

import ngraph as ng

X = np.ones(4, np.float32)
MANY_AXES = ", ".join(f"A{n}:?" for n in range(30))
SUM_OF_SYMBOLS = " + ".join(f"?A{n}" for n in range(30))


def program(op, result="f32", axes="N:?", before=""):
    """Return the text of a function of `%x` that runs the ops in `before`, and returns `op`'s result."""
    result = f"!axes.tensor<{result}>"
    return f"""func.func @f(%x: !axes.tensor<{axes}, f32>) -> {result} {{
      {before}
      %y = axes.{op} : {result}
      func.return %y : {result}
    }}"""


def refused(message):
    return pytest.raises(ng.NGraphError, match=re.escape(message))


MEASURE = "%n = axes.length ?N : !axes.tensor<i64> axes.measure ?K = %n"
TOKEN = "%token = axes.constant 0.0 : !axes.tensor<f32>"


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    "text",
    [
        program("constant 1.0", f"A:3 - {2**54}*?N*?N*?N*?N*?N, f32"),
        program("constant 1.0", f"A:({2**62}*?N) mod 5, f32"),
        program(f"slice %x along N from 0 step {2**54}*?N*?N*?N*?N*?N", "N:2, f32"),
        program(f"slice %x along N from 0 step {2**54}*?K*?K*?K*?K*?K", "N:2, f32", before=MEASURE),
        program(f"length {2**62}*?N"),
    ],
    ids=["negative", "mod", "step", "measured", "number"],
)
def test_a_length_that_would_wrap_round_fails_the_call(text, device):
    compiled = ng.compile(text, device=device)
    with refused("<text>:3:7: one of its lengths is too large to work out in 64 bits"):
        compiled(X)


def test_large_lengths_that_fit_are_exact():
    assert ng.compile(program(f"length ({2**59}*?N + 1) mod 7", "i64"))(X) == ((2**61 + 1) % 7,)
    assert ng.compile(program(f"length (?N floordiv {2**62}) floordiv 16", "i64"))(X) == (0,)


def test_an_onnx_slice_with_the_largest_step_fits():
    x = floats(5)
    ends = {"starts": np.array([1]), "ends": np.array([2**63 - 1]), "axes": np.array([0])}
    sliced = model([node("Slice", "x starts ends axes ends")], {"x": x}, ends)
    assert ng.compile(sliced, shapes={"x": [None]})(x)[0].tolist() == [x[1]]


def test_an_empty_input_cannot_give_a_length_beyond_the_limit():
    compiled = ng.compile(program("length (1000*?N) mod 7", "i64", axes="N:?, E:0"))
    assert compiled(np.empty((2**48, 0), np.float32)) == (1000 * 2**48 % 7,)
    with refused(f"above the limit of {2**48:,}"):
        compiled(np.empty((2**60, 0), np.float32))


def test_receiving_a_tensor_of_negative_length_fails_the_call():
    with refused("axis 'A' would have a negative length"):
        ng.compile(program("receive %token from 0", "A:?N - 5, f32", before=TOKEN), device="reference")(X)


def test_a_gather_along_no_axis_copies():
    type = "!axes.tensor<N:?, f32>"
    op = f'%z = "axes.gather"(%x) <{{along = #ng<names []>}}> : ({type}) -> {type}'
    assert ng.compile(program("neg %z", "N:?, f32", before=op))(X)[0].tolist() == [-1] * 4


def test_a_huge_splat_is_never_materialized():
    splat = f"%c = axes.constant 7.0 : !axes.tensor<A:{10**12}, f32>"
    assert ng.compile(program("slice %c along A from 5", "A:2, f32", before=splat))(X)[0].tolist() == [7, 7]


def test_a_length_of_many_terms_compiles():
    text = program("length " + " + ".join(f"{n}*(?N floordiv {n})" for n in range(2, 50)), "i64")
    assert ng.compile(text)(X) == (4 + 3 + 4,)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("length " + "*".join([f"({SUM_OF_SYMBOLS})"] * 8), "multiplies out to more than 2048 terms"),
        ("length " + "+".join(f"?A0 floordiv {n}" for n in range(2, 3000)), "more than 2048 terms"),
        ("length " + "*".join(["(?A0 + 1)"] * 300), "more than 64 factors"),
        ("length ?A0" + " floordiv 2*3" * 3000, "more than 100 deep"),
        ("length " + "(" * 30 + "?A0" + ") floordiv 3 * (?A0 + 1)" * 30, "more than 65536 characters"),
        ("length 0x" + "f" * 50000, "at most 400 ASCII digits"),
        (f"pool max %x sliding [R:1 along A0 stride {2**70}]", "above the limit of 2**62"),
    ],
    ids=["product", "sum", "power", "depth", "spelling", "digits", "stride"],
)
def test_exceeding_a_limit_reports_the_limit_and_the_line(op, message):
    with refused(message) as caught:
        ng.load(program(op, axes=MANY_AXES))
    assert str(caught.value).startswith("<text>:3:")


def test_many_dynamic_dimensions_whose_size_hint_is_beyond_64_bits():
    x = ng.placeholder([ng.make_axis(None, f"A{n}") for n in range(12)])
    total = ng.transformers.make_transformer().computation(ng.dot(x, x), x)
    assert total(X.reshape(2, 2, *[1] * 10)) == 4


def test_a_limit_that_is_exceeded_in_a_pass_reports_the_users_line():
    x = ng.placeholder([ng.make_axis(None, f"A{n}") for n in range(30)])
    padded = ng.tanh(ng.pad(x, [(0, 1)] * 12 + [0] * 18))
    with pytest.raises(ng.NGraphError, match=r"test_ir_limits.py:\d+: .* more than 2048 terms"):
        ng.transformers.make_transformer().computation(padded, x)


def test_a_graph_has_the_limits_that_text_has():
    def nested(depth):
        if depth == 0:
            return x
        return ng.cond(x > 0, lambda: nested(depth - 1), lambda: x) + 1

    x = ng.placeholder(())
    transformer = ng.transformers.make_transformer_factory("reference")()
    assert transformer.computation(nested(64), x)(1) == 65
    with refused("nest at most 64 deep"):
        nested(65)
    with refused("at most 32 axes, but this placeholder has 33"):
        ng.placeholder([ng.make_axis(1) for _ in range(33)])


def test_argmax_of_a_dynamic_dimension_that_turns_out_empty(transformer):
    x = ng.placeholder(ng.make_axis(None, "K"))
    position = transformer.computation(ng.argmax(x), x)
    assert position([1, 3, 2]) == 1
    with refused("argmax: axis 'K' has no elements"):
        position([])
