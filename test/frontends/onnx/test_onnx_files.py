"""Loading ONNX models: unusual graphs, weights in other files, and damaged files."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import (
    assert_matches_onnx_runtime,
    assert_same,
    floats,
    ints,
    model,
    node,
    onnx_runtime,
    parsed,
    single,
)

import ngraph as ng
from ngraph.frontends.onnx.structure import needed_nodes

FEED = {"x": floats(3, 19)}
WEIGHTS = {"w": floats(19, 7), "b": floats(7)}


def dense(outputs=("y",), shape=("N", 19)):
    """Return the model that most tests here load: a dense layer, `y = relu(x @ w + b)`."""
    nodes = [node("MatMul", "x w", "h"), node("Add", "h b", "a"), node("Relu", "a")]
    return model(nodes, {"x": shape}, WEIGHTS, outputs)


def assert_is_dense(source):
    """Check that a source loads, and computes what `dense` does."""
    assert_same(ng.compile(source, device="reference")(**FEED), onnx_runtime(dense(), FEED))


def assert_refused(source, message, **options):
    with pytest.raises(ng.NGraphError, match=message):
        ng.load(source, **options)


def write_file(path, data):
    """Write bytes or a model to a path, whose folders are made if need be, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
    return path


# Unusual graphs.


def test_declared_output_types_are_not_needed():
    proto = dense()
    assert str(ng.load(proto).outputs[0]) == "y: float32[N, 7]"
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 1]))
    assert_is_dense(proto)


def test_unsorted_nodes():
    proto = dense()
    proto.graph.node.reverse()
    assert_matches_onnx_runtime(proto, FEED)


def test_nodes_keep_the_files_order_as_far_as_they_can():
    nodes = [node("Neg", "b", "c"), node("Neg", "x", "b"), node("Neg", "x", "a"), node("Add", "a c")]
    ordered, _ = needed_nodes(nodes, ["y"], {"x"}.__contains__)
    assert [each.output[0] for each in ordered] == ["b", "c", "a", "y"]


def test_initializers_that_are_listed_as_inputs():
    proto = dense()
    proto.graph.input.insert(0, helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [19, 7]))
    assert [spec.name for spec in assert_matches_onnx_runtime(proto, FEED).inputs] == ["x"]


@pytest.mark.parametrize("outputs", ["x", "w", "b y x", "y y", "y h y x x"])
def test_any_tensor_may_be_an_output(outputs):
    compiled = assert_matches_onnx_runtime(dense(outputs.split()), FEED)
    first = compiled(**FEED)
    arrays = [*first, *compiled(**FEED), FEED["x"]]
    for result in first:
        overlapping = [array for array in arrays if np.shares_memory(result, array)]
        assert len(overlapping) == 1, "a result must share memory only with itself"


def test_unused_inputs_and_nodes():
    proto = model([node("Relu", "x"), node("Det", "z", "unused")], {"x": [3, 19], "z": [2, 2]})
    assert_matches_onnx_runtime(proto, FEED | {"z": floats(2, 2)})


ODD_NAMES = [
    "0",
    "a_1",
    "/a/b:0",
    "a b",
    "größe 名",
    '"\\',
    "%x\n",
    "_",
    "-",
    "self",
    "__metadata__",
    "a_1_2",
]


@pytest.mark.parametrize("first", range(len(ODD_NAMES)))
def test_odd_names(first):
    x, w, h, y = (ODD_NAMES * 2)[first : first + 4]
    nodes = [helper.make_node("MatMul", [x, w], [h], name=w), helper.make_node("Relu", [h], [y], name=x)]
    proto = model(nodes, {x: [h, 19]}, {w: WEIGHTS["w"]}, [y])
    compiled = assert_matches_onnx_runtime(proto, {x: FEED["x"]})
    assert [(spec.name, spec.shape[0]) for spec in compiled.inputs + compiled.outputs] == [(x, h), (y, h)]


@pytest.mark.parametrize("name", [name for name in ODD_NAMES if name != "__metadata__"])
@pytest.mark.parametrize("role", ["weight", "input", "output"])
def test_odd_names_survive_saving(role, name, tmp_path):
    w = name if role == "weight" else "weight"
    x = name if role == "input" else "input"
    y = name if role == "output" else "output"
    proto = model([helper.make_node("MatMul", [x, w], [y])], {x: [name, 19]}, {w: WEIGHTS["w"]}, [y])
    loaded = ng.load(proto)
    loaded.save(tmp_path / "odd.mlir")
    reloaded = ng.load(tmp_path / "odd.mlir")
    assert (reloaded.inputs, reloaded.outputs) == (loaded.inputs, loaded.outputs)


def test_any_byte_but_zero_is_true():
    proto = model([node("Xor", "x w")], {"x": np.ones(100, bool)}, {"w": np.ones(100, bool)})
    proto.graph.initializer[0].raw_data = bytes(range(100))
    assert ng.compile(proto)(np.ones(100, bool))[0].view(np.uint8).tolist() == [1] + [0] * 99


@pytest.mark.parametrize(
    "nodes, message",
    [
        ([node("Add", "x z")], "'z' is used, but nothing makes it"),
        ([node("Add", "x z"), node("Relu", "y", "z")], "in a cycle"),
        ([node("Relu", "x"), node("Neg", "x")], "2 tensors are called 'y'"),
        ([node("Relu", "x"), node("Neg", "y", "x")], "2 tensors are called 'x'"),
        ([node("Softmax", "x", axis=1.0)], r"node 'y' \(Softmax\): the attribute 'axis' must be of type int"),
    ],
)
def test_malformed_graphs(nodes, message):
    assert_refused(model(nodes, FEED), message)


def test_every_unsupported_operator_is_listed():
    branch = helper.make_graph(
        [node("ImageDecoder", "x", "s")], "branch", [], [onnx.ValueInfoProto(name="s")]
    )
    nodes = [
        node("StringSplit", "x", "a", name="first"),
        node("StringSplit", "a", "b"),
        node("Relu", "b", "c", domain="com.example"),
        node("If", "c", then_branch=branch, else_branch=branch),
    ]
    with pytest.raises(ng.NGraphError) as caught:
        ng.load(model(nodes, FEED))
    assert str(caught.value).splitlines()[1:] == [
        "  ImageDecoder: 's'",
        "  StringSplit: 'first', 'b'",
        "  com.example.Relu: 'c'",
        "If the model should define them as functions, it may be cut off.",
        "Otherwise give each a converter with ngraph.frontends.onnx.register_converter.",
    ]


@pytest.mark.parametrize(
    "operator, attribute, message",
    [
        ("Softmax", {"name": "axis", "type": "INT", "f": 1.0}, "not of its own type"),
        ("Transpose", {"name": "perm", "type": "INTS", "i": 1}, "not of its own type"),
        ("Swish", {"name": "alpha", "type": "INT", "i": 1}, "must be of type float"),
        ("Dropout", {"name": "seed", "type": "STRING", "s": b"1"}, "must be of type int"),
    ],
)
def test_an_attribute_of_another_type(operator, attribute, message):
    proto = model([node(operator, "x")], {"x": [2, 2]}, opset=24)
    proto.graph.node[0].attribute.add(**attribute)
    assert_refused(proto, message)


@pytest.mark.parametrize(
    "operator, operands, attribute",
    [
        ("NegativeLogLikelihoodLoss", [floats(2, 3), ints(0, 1)], {"reduction": "average"}),
        ("SoftmaxCrossEntropyLoss", [floats(2, 3), ints(0, 1)], {"reduction": "Mean"}),
        ("Attention", [floats(1, 1, 2, 4)] * 3, {"is_causal": 2}),
        ("RotaryEmbedding", [floats(1, 1, 2, 4), *[floats(1, 2, 2)] * 2], {"rotary_embedding_dim": -4}),
    ],
)
def test_an_illegal_value_that_the_standard_body_would_accept(operator, operands, attribute):
    proto, _ = single(operator, *operands, opset=23, **attribute)
    (name,) = attribute
    assert_refused(proto, f"{name}(.* is not supported|' must be 0 or 1)")


def test_a_branch_with_no_results():
    sides = {
        "then_branch": model([], {}, outputs=()).graph,
        "else_branch": model([node("Neg", "x")], {}).graph,
    }
    proto = model([node("If", "c", **sides)], {"c": np.array(True), "x": [2]})
    assert_refused(proto, "same number of results")


def test_a_constant_of_two_values():
    assert_refused(model([node("Constant", "", value_int=1, value_string="a")], {}), "more than one value")


@pytest.mark.parametrize("opset", [-(2**63), -(2**31), -1, 2**40])
def test_an_opset_that_does_not_exist(opset):
    assert_refused(model([node("Sin", "x")], {"x": [2]}, opset=opset), f"has opset {opset}")


def test_two_weights_of_one_name():
    proto = dense()
    proto.graph.initializer.append(numpy_helper.from_array(floats(7, seed=1), "b"))
    assert_refused(proto, "2 tensors are called 'b'")


def model_with_function(call, *bodies):
    """Return a model that makes one call, and that defines a function `own.F` for each of the bodies."""
    own = [f'<domain: "own", opset_import: ["": 21]> F <slope> (p) => (r) {{ {body} }}' for body in bodies]
    return parsed(" ".join([f"g (float[2] x) => (float[2] y) {{ y = {call}(x) }}", *own]))


@pytest.mark.parametrize(
    "proto, message",
    [
        (model_with_function("own.F<slop = 0.5>", "r = Neg(p)"), "no attribute 'slop' in its function"),
        (model_with_function("own.F", "r = Neg(p) r = Abs(p)"), "2 tensors are called 'r'"),
        (model_with_function("own.F", "r = Neg(p)", "r = Abs(p)"), "two of its functions have one name"),
    ],
    ids=["attribute", "tensor", "function"],
)
def test_malformed_functions(proto, message):
    assert_refused(proto, message)


@pytest.mark.parametrize(
    "indices, message",
    [
        (ints(0, 1, 2), "an integer position for each"),
        (np.array([0.0, 1.0]), "an integer position for each"),
        (ints([0], [1]), "an integer position for each"),
        (ints(0, -1), "outside its shape"),
        (ints([0, 0], [0, 3]), "outside its shape"),
        (ints(4, 4), "two values for one position"),
    ],
)
def test_a_damaged_sparse_tensor(indices, message):
    proto = model([node("Neg", "w")], {})
    values = numpy_helper.from_array(floats(2), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices, "p"), [2, 3])
    proto.graph.sparse_initializer.append(sparse)
    assert_refused(proto, f"the tensor 'w' is damaged: .*{message}")


# Weights in other files.


def dense_with_external_data(location):
    """Return the `dense` model with its weights in the file at `location`, and that file's contents."""
    proto = dense()
    data = b"header"
    for tensor in proto.graph.initializer:
        reference = {"location": location, "offset": len(data), "length": len(tensor.raw_data)}
        for key, value in reference.items():
            tensor.external_data.add(key=key, value=str(value))
        data += tensor.raw_data
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.ClearField("raw_data")
    return proto, data


@pytest.mark.parametrize("one_file", [True, False])
def test_weights_as_onnx_saves_them(one_file, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(dense(), path, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0)
    assert_is_dense(path)


@pytest.mark.parametrize("location", ["w.bin", "./w.bin", "sub/w.bin", "sub\\w.bin"])
def test_weights_beside_the_model(location, tmp_path, monkeypatch):
    proto, data = dense_with_external_data(location)
    write_file(tmp_path / location.replace("\\", "/"), data)
    assert_is_dense(write_file(tmp_path / "m.onnx", proto))
    monkeypatch.chdir(tmp_path)
    assert_is_dense("m.onnx")


@pytest.mark.posix("symbolic links")
def test_a_download_cache_of_links(tmp_path):
    snapshot = tmp_path / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    proto, data = dense_with_external_data("m.data")
    for name, blob, contents in [("m.onnx", "1a", proto), ("m.data", "2b", data)]:
        write_file(tmp_path / "blobs" / blob, contents)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_is_dense(snapshot / "m.onnx")


@pytest.mark.posix("symbolic links")
def test_a_link_to_the_model_alone(tmp_path):
    proto, data = dense_with_external_data("w.bin")
    write_file(tmp_path / "store" / "w.bin", data)
    (tmp_path / "m.onnx").symlink_to(write_file(tmp_path / "store" / "m.onnx", proto))
    assert_is_dense(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "location",
    [
        "../w.bin",
        "sub/../../w.bin",
        "..\\w.bin",
        "{}/w.bin",
        pytest.param("link", marks=pytest.mark.posix("symbolic links")),
        pytest.param("up/w.bin", marks=pytest.mark.posix("symbolic links")),
    ],
)
def test_weights_outside_the_folder(location, tmp_path):
    proto, data = dense_with_external_data(location.format(tmp_path))
    path = write_file(tmp_path / "model" / "m.onnx", proto)
    (path.parent / "link").symlink_to(write_file(tmp_path / "w.bin", data))
    (path.parent / "up").symlink_to(tmp_path)
    assert_refused(path, "outside the model's folder")


@pytest.mark.parametrize("location", ["w.bin", "loop", "folder", "w" * 300], ids=lambda name: name[:6])
def test_missing_weights(location, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "folder").mkdir()
    proto, _ = dense_with_external_data(location)
    assert_refused(write_file(tmp_path / "m.onnx", proto), f"{location} is missing")


def test_weights_cut_short(tmp_path):
    proto, data = dense_with_external_data("w.bin")
    write_file(tmp_path / "w.bin", data[:-1])
    assert_refused(write_file(tmp_path / "m.onnx", proto), r"w\.bin is cut short")


@pytest.mark.parametrize("one_file", [True, False])
@pytest.mark.parametrize("line_end", [rb"\n", rb"\r?\n"])
def test_weights_that_were_copied_as_text(one_file, line_end, tmp_path):
    proto = dense()
    path = tmp_path / "m.onnx"
    first = proto.graph.initializer[0]
    first.raw_data = b"\n\r\n" + first.raw_data[3:]
    onnx.save(proto, path, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0)
    for file in set(tmp_path.iterdir()) - {path}:
        file.write_bytes(re.sub(line_end, b"\r\n", file.read_bytes()))
    assert_refused(path, "was copied as text")


@pytest.mark.parametrize("rest", [b"\0" * 64, b"\n", b"\r\n"])
def test_a_weights_file_may_hold_more_than_the_model_names(rest, tmp_path):
    proto, data = dense_with_external_data("w.bin")
    write_file(tmp_path / "w.bin", data + rest)
    assert_is_dense(write_file(tmp_path / "m.onnx", proto))


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


# A failed download leaves one of these in place of the file.
placeholder_files = pytest.mark.parametrize(
    "data, message",
    [
        (LFS_POINTER, "is a Git LFS pointer.*git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html>" + b" " * 1000, "is an HTML page"),
        (b"", "is empty"),
    ],
    ids=["lfs", "html", "empty"],
)


@placeholder_files
def test_weights_that_were_not_downloaded(data, message, tmp_path):
    write_file(tmp_path / "w.bin", data)
    proto, _ = dense_with_external_data("w.bin")
    assert_refused(write_file(tmp_path / "m.onnx", proto), rf"w\.bin {message}")


@pytest.mark.parametrize(
    "key, value",
    [
        ("location", ""),
        pytest.param("location", "a\0", marks=pytest.mark.posix("a path with a null to be an error")),
        ("offset", "-1"),
        ("offset", "one"),
        ("length", "4"),
    ],
)
def test_damaged_references_to_weights(key, value, tmp_path):
    proto, data = dense_with_external_data("w.bin")
    (entry,) = [entry for entry in proto.graph.initializer[0].external_data if entry.key == key]
    entry.value = value
    write_file(tmp_path / "w.bin", data)
    assert_refused(write_file(tmp_path / "m.onnx", proto), "the tensor 'w' is damaged")


def test_a_model_in_memory_has_no_folder():
    assert_refused(dense_with_external_data("w.bin")[0], "load the model by its path")


# Files.


@pytest.mark.parametrize(
    "name", ["m.onnx", "M.ONNX", "m", "m.bin", "m.pb", "m.h5", "m.pt", "m.mlir", "m.ngraph"]
)
def test_any_extension(name, tmp_path):
    assert_is_dense(write_file(tmp_path / name, dense()))


@pytest.mark.parametrize("suffix", [".mlir", ".ngraph"])
def test_another_format_that_is_called_onnx(suffix, tmp_path):
    path = tmp_path / f"m{suffix}"
    ng.load(dense()).save(path)
    assert_is_dense(path.rename(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    "name",
    ["模型 é", pytest.param("caf\udce9", marks=pytest.mark.posix("names that are not text"))],
    ids=["utf-8", "undecodable"],
)
def test_any_path(name, tmp_path):
    proto, data = dense_with_external_data("重み.bin")
    write_file(tmp_path / name / "重み.bin", data)
    path = write_file(tmp_path / name / f"{name}.onnx", proto)
    for _ in range(2):  # The second compilation may come from the disk cache.
        assert_same(ng.compile(path)(**FEED), onnx_runtime(dense(), FEED))
    ng.load(path).save(tmp_path / "m.ngraph")
    assert_is_dense(tmp_path / "m.ngraph")


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.packed"])
@pytest.mark.parametrize("kind", ["zip", "tar", "gzip", "bzip2", "xz"])
def test_an_archive_of_the_model(kind, name, tmp_path):
    path = write_file(tmp_path / "in" / "m.onnx", dense())
    compressors = {"gzip": gzip, "bzip2": bz2, "xz": lzma}
    if kind in compressors:
        write_file(tmp_path / name, compressors[kind].compress(path.read_bytes()))
    else:
        os.rename(shutil.make_archive(tmp_path / "a", kind, path.parent), tmp_path / name)
    assert_refused(tmp_path / name, f"is a {kind} archive; unpack it")


@pytest.mark.parametrize(
    "make, message",
    [
        (os.mkdir, "is a folder, with neither"),
        pytest.param(
            lambda path: path.symlink_to("gone.onnx"), "No such file", marks=pytest.mark.posix("links")
        ),
        pytest.param(
            lambda path: os.mkfifo(path), "it is a pipe, and nothing is", marks=pytest.mark.posix("pipes")
        ),
    ],
    ids=["folder", "link", "pipe"],
)
def test_a_path_that_is_not_a_regular_file(make, message, tmp_path):
    make(tmp_path / "m.onnx")
    assert_refused(tmp_path / "m.onnx", message)


def test_a_name_that_no_file_can_have():
    assert_refused("m\0.onnx", "embedded null")


@pytest.mark.posix("pipes with paths")
def test_a_pipe_that_is_written_late():
    """A shell passes such a pipe for `<(zcat m.onnx.gz)`."""
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb") as file:

        def write_and_close():
            file.write(dense().SerializeToString())
            file.close()

        threading.Timer(0.05, write_and_close).start()
        assert_is_dense(f"/dev/fd/{reader}")


def test_a_file_cut_off_anywhere(tmp_path):
    data = dense().SerializeToString()
    for length in range(len(data)):
        path = write_file(tmp_path / "m.onnx", data[:length])
        assert_refused(path, r"m\.onnx is (empty|not a whole ONNX model)")


def test_a_file_cut_off_before_its_functions():
    data = model_with_function("own.F", "r = Neg(p)").SerializeToString()
    for length in range(1, len(data)):
        assert_refused(data[:length], "not a whole ONNX model|may be cut off")


@placeholder_files
def test_a_model_that_was_not_downloaded(data, message, tmp_path):
    assert_refused(write_file(tmp_path / "m.onnx", data), rf"m\.onnx {message}")


@pytest.mark.parametrize("name", [b"MatMul", b"rows", b"result"])
def test_a_name_that_is_not_text(name):
    proto = model([node("MatMul", "x w", "result")], {"x": ["rows", 19]}, WEIGHTS, ["result"])
    data = proto.SerializeToString()
    assert_refused(data.replace(name, b"\xff" + name[1:]), "not UTF-8")


def test_a_tensor_with_too_few_values():
    proto = dense()
    proto.graph.initializer[0].dims[0] += 1
    assert_refused(proto, "the tensor 'w' is damaged")


# Choosing outputs and shapes, and saving.


def test_outputs_may_be_any_tensors():
    assert_same(ng.compile(dense(), outputs=["a", "h"])(**FEED), onnx_runtime(dense(["a", "h"]), FEED))
    assert_refused(dense(), "no tensor 'z'; its outputs are y", outputs="z")


def test_outputs_cut_off_what_they_do_not_need():
    proto = model([node("Relu", "x", "r"), node("Unknown", "r z")], FEED | {"z": [2]})
    assert [spec.name for spec in ng.load(proto, outputs="r").inputs] == ["x"]


def test_shapes_make_dimensions_static_or_dynamic():
    assert ng.load(dense(), shapes={"x": (5, 19)}).outputs[0].shape == (5, 7)
    assert ng.load(dense(shape=None), shapes={"x": ("B", 19)}).outputs[0].shape == ("B", 7)
    assert_is_dense(ng.load(dense(shape=(1, 19)), shapes={"x": (None, 19)}))
    assert_refused(dense(), "no input 'z'", shapes={"z": (1,)})
    assert_refused(dense(), "1 lengths came", shapes={"x": (1,)})
    assert_refused(dense(), "cannot multiply", shapes={"x": (1, 20)})


def test_fixing_a_named_length_fixes_it_in_every_input():
    proto = model([node("Add", "a b")], {"a": ["N", 2], "b": ["N", 1]})
    assert [spec.shape for spec in ng.load(proto, shapes={"a": (4, 2)}).inputs] == [(4, 2), (4, 1)]


def test_saving_and_reloading_keeps_the_results(tmp_path):
    nodes = [
        node("Conv", "x w", "c", group=2, pads=[1, 0, 1, 2]),
        node("Clip", "c low", "r"),
        node("AveragePool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Reshape", "p shape", "f"),
        node("Gather", "f chosen", "g", axis=1),
        node("LogSoftmax", "g"),
    ]
    weights = {
        "w": floats(6, 2, 3, 3),
        "low": np.float32(-1e-5),
        "shape": ints(0, -1),
        "chosen": ints(4, -1, 9),
    }
    proto = model(nodes, {"x": ["N", 4, 9, 11]}, weights, ["y", "f", "y"])
    loaded = ng.load(proto)
    x = floats(3, 4, 9, 11)
    loaded.save(tmp_path / "x.mlir")
    assert "axes.conv" in str(loaded)
    for got, want in zip(ng.compile(tmp_path / "x.mlir")(x), ng.compile(loaded)(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_the_text_of_a_small_model_is_the_whole_model():
    proto = model([node("Add", "x b")], {"x": ["2*s0 + 1", 19]}, {"b": floats(19)})
    assert_same(ng.compile(str(ng.load(proto)))(**FEED), onnx_runtime(proto, FEED))


def test_a_model_that_needs_its_lengths_says_how_to_get_text():
    proto = model([node("Squeeze", "x")], {"x": ["N", 19]})
    with pytest.raises(ng.NGraphError, match=r"\(Squeeze\).*the length \?N.*shapes="):
        str(ng.load(proto))
    assert "d0:3, d1:19" in str(ng.load(proto, shapes={"x": (3, 19)}))
