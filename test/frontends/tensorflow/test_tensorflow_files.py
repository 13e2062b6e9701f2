"""Reading GraphDef files as editors save them, refusing damaged ones, and enforcing the limits."""

import numpy as np
import pytest
from google.protobuf import text_format
from tensorflow_graphs import Graph, Shape
from tensorflow_models import F32, X, cond, layer, reference, variable, while_loop

import ngraph as ng
from ngraph.frontends.tensorflow import TFImporter

TEXT = f"# Modèle\n{text_format.MessageToString(layer().proto)}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "模型.PBTXT"
    path.write_bytes(TEXT.replace("  ", "\t").replace("\n", "\r").encode(encoding))
    np.testing.assert_array_equal(ng.compile(path, device="reference")(X), reference(layer())(X))


@pytest.mark.parametrize("read", [ng.load, lambda path: TFImporter().import_protobuf(path)])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<!DOCTYPE html><title>404</title>", "is an HTML page"),
        ("version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        (TEXT[:-4], r"not a whole GraphDef: \d+:\d+"),
        (TEXT.replace("tensor_content", "tensor_contents"), 'no field named "tensor_contents"'),
        ("node { " + "attr { value { func { " * 1000, "nests its messages"),
    ],
    ids=["page", "pointer", "cut", "misspelt", "nested"],
)
def test_bad_text(tmp_path, read, text, message):
    path = tmp_path / "model.pbtxt"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(ng.NGraphError, match=message):
        read(path)


def test_a_file_that_is_cut_between_nodes():
    g = layer()
    g.constant(X, name="next")
    with pytest.raises(ng.NGraphError, match="seems cut off, since it ends in the unused constant 'next'"):
        ng.load(g.proto)
    with pytest.raises(ng.NGraphError, match=r"no node 'z'.*may be cut off"):
        ng.load(g.proto, "z")
    g.proto.versions.producer = 27  # TensorFlow writes this field last, so the file is whole.
    assert [spec.name for spec in ng.load(g.proto).outputs] == ["y"]


def constant(g, shape, unknown=b"", **fields):
    """Add an f32 constant whose TensorProto has some fields, and the encoded field `unknown`."""
    name = g.Const(value=np.zeros((), F32))
    tensor = g.nodes[-1].attr["value"].tensor
    tensor.tensor_content = b""
    tensor.MergeFrom(type(tensor)(tensor_shape={"dim": [{"size": n} for n in shape]}, **fields))
    tensor.MergeFromString(unknown)
    return name


def calls(g, depth, body):
    """Add a call to a chain of functions. `body(f, x, last)` makes each one's result from the one before."""
    last = g.function("f0", ["x"], lambda f, x: [f.Neg(x)])
    for level in range(depth):
        last = g.function(f"f{level + 1}", ["x"], lambda f, x, last=last: [body(f, x, last)])
    return g.PartitionedCall("x", f=last)


def uneven_branches(g):
    one = g.function("one", ["x"], lambda f, x: [x])
    two = g.function("two", ["x"], lambda f, x: [x, x])
    return g.If(g.placeholder("p", []), "x", then_branch=one, else_branch=two)


def nested_whiles(g):
    """Add TensorFlow 2 loops that are nested too deeply."""
    less = g.function("less", ["x"], lambda f, x: [f.Less(f.Sum(x, [0, 1]), 1.0)])
    return calls(g, 30, lambda f, x, last: f.While(x, cond=less, body=last))


def nested_frames(g, x="x", depth=9):
    """Add TensorFlow 1 loops that are nested too deeply."""
    if depth == 0:
        return x
    (result,) = while_loop(g, [x], lambda _, x: g.Less(x, x), lambda _, x: [nested_frames(g, x, depth - 1)])
    return result


def nested_branches(g, x="x", depth=70):
    """Add TensorFlow 1 branches that are nested too deeply."""
    if depth == 0:
        return x
    return cond(g, g.Less(x, x), x, lambda x: nested_branches(g, x, depth - 1), g.Neg)


REFUSED = {
    "extra input": (lambda g: g.Relu("x", "y"), "has 2 inputs, but should have 1"),
    "lost input": (lambda g: g.AddN("x", "x", N=3), "has 2 inputs, but should have 3 for its N"),
    "huge N": (lambda g: g.Pack("x", N=10**9), "should have 1000000000"),
    "other type": (lambda g: g.Neg("x", T=np.int32), "'T' is int32, but its tensors hold float32"),
    "other dtype": (lambda g: g.Const(value=X, dtype=np.int32), "'dtype' is int32"),
    "no shape": (lambda g: g.Placeholder(dtype=F32, shape=3), "'shape' is not a shape"),
    "negative length": (lambda g: g.Placeholder(dtype=F32, shape=Shape([-2])), "length cannot be -2"),
    "other field": (lambda g: constant(g, [2], int_val=[1]), "float32 cannot have int_val"),
    "unknown field": (lambda g: constant(g, [2], b"\xf8\x01\x01"), "cannot have an unknown field"),
    "uneven branches": (uneven_branches, "one branch gives 1 values, and another 2"),
    "rank": (lambda g: constant(g, [1] * 33), "at most 32 axes"),
    "huge but empty": (lambda g: constant(g, [0, 2**40, 2**40]), "under 2..48 elements"),
    "filled": (lambda g: constant(g, [2**36], float_val=[1, 2]), "more than 1 GiB"),
    "num_split": (lambda g: g.Split(0, "x", num_split=10**9), "from 0 to 16,384 outputs"),
    "num": (lambda g: g.Unpack("x", num=10**9), "from 0 to 16,384 outputs"),
    "partitions": (lambda g: g.DynamicPartition("x", 0, num_partitions=10**9), "from 0 to 16,384 outputs"),
    "axes": (lambda g: g.Sum("x", np.zeros(20_000, np.int32)), "at most 16,384 numbers"),
    "deep calls": (lambda g: calls(g, 70, lambda f, x, last: f.PartitionedCall(x, f=last)), "over 64 deep"),
    "doubling calls": (
        lambda g: calls(g, 40, lambda f, x, last: f.PartitionedCall(f.PartitionedCall(x, f=last), f=last)),
        "over 1,000,000 nodes",
    ),
    "doubling branches": (
        lambda g: calls(g, 40, lambda f, x, last: f.If(x, x, then_branch=last, else_branch=last)),
        "over 1,000,000 nodes",
    ),
    "deep whiles": (nested_whiles, "loops are nested over 8 deep"),
    "deep frames": (nested_frames, "loops are nested over 8 deep"),
    "deep branches": (nested_branches, "branches are nested over 64 deep"),
}
"""The ways to spoil a graph: a function that adds nodes and returns the output, and the expected error."""


@pytest.mark.parametrize(("make", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals(make, message):
    g = layer()
    output = make(g)
    with pytest.raises(ng.NGraphError, match=message):
        ng.load(g.proto, output)


def test_one_number_over_a_huge_shape_takes_no_room():
    g = Graph()
    huge = constant(g, [2**20, 2**20], float_val=[7])
    (shape,) = reference(g, g.Shape(huge))()
    assert shape.tolist() == [2**20, 2**20]


def test_each_variable_starts_once():
    """The variables start as Fibonacci numbers, which would take exponential time without a cache."""
    g = Graph()
    a = variable(g, "a", 1.0)
    b = variable(g, "b", 1.0)
    for step in range(30):
        a, b = b, variable(g, f"v{step}", g.Add(a, b))
    assert reference(g, b)() == (2178309,)
