"""Loading ONNX models: unusual graphs, weights in other files, and damaged files."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import assert_matches_onnx_runtime, assert_same, floats, ints, model, node, onnx_runtime

import ngraph as ng

FEED = {"x": floats(3, 19)}
WEIGHTS = {"w": floats(19, 7), "b": floats(7)}


def dense(outputs=("y",), shape=("N", 19)):
    nodes = [node("MatMul", "x w", "h"), node("Add", "h b", "a"), node("Relu", "a")]
    return model(nodes, {"x": shape}, WEIGHTS, outputs)


def assert_is_dense(source):
    assert_same(ng.compile(source, device="reference")(**FEED), onnx_runtime(dense(), FEED))


def assert_refused(source, message, **options):
    with pytest.raises(ng.NGraphError, match=message):
        ng.load(source, **options)


def written(path, data):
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


def test_initializers_that_are_listed_as_inputs():
    proto = dense()
    proto.graph.input.insert(0, helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [19, 7]))
    assert [spec.name for spec in assert_matches_onnx_runtime(proto, FEED).inputs] == ["x"]


@pytest.mark.parametrize("outputs", ["x", "w", "b y x", "y y", "y h y x x"])
def test_any_tensor_may_be_an_output(outputs):
    compiled = assert_matches_onnx_runtime(dense(outputs.split()), FEED)
    first = compiled(**FEED)
    arrays = [*first, *compiled(**FEED), FEED["x"]]
    assert sum(np.shares_memory(a, b) for a in first for b in arrays) == len(first)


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
    proto, feed = model(nodes, {x: [h, 19]}, {w: WEIGHTS["w"]}, [y]), {x: FEED["x"]}
    compiled = assert_matches_onnx_runtime(proto, feed)
    assert [(spec.name, spec.shape[0]) for spec in compiled.inputs + compiled.outputs] == [(x, h), (y, h)]


@pytest.mark.parametrize("name", [name for name in ODD_NAMES if name != "__metadata__"])
@pytest.mark.parametrize("role", ["weight", "input", "output"])
def test_odd_names_survive_saving(role, name, tmp_path):
    w, x, y = (name if role == each else each for each in ("weight", "input", "output"))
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
    ]


# Weights in other files.


def external(location):
    """The model, and the contents of the file that it names."""
    proto, data = dense(), b"header"
    for tensor in proto.graph.initializer:
        for key, value in {"location": location, "offset": len(data), "length": len(tensor.raw_data)}.items():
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
    proto, data = external(location)
    written(tmp_path / location.replace("\\", "/"), data)
    assert_is_dense(written(tmp_path / "m.onnx", proto))
    monkeypatch.chdir(tmp_path)
    assert_is_dense("m.onnx")


def test_a_download_cache_of_links(tmp_path):
    snapshot = tmp_path / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    for name, blob, contents in zip(["m.onnx", "m.data"], ["1a", "2b"], external("m.data"), strict=True):
        written(tmp_path / "blobs" / blob, contents)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_is_dense(snapshot / "m.onnx")


def test_a_link_to_the_model_alone(tmp_path):
    proto, data = external("w.bin")
    written(tmp_path / "store" / "w.bin", data)
    (tmp_path / "m.onnx").symlink_to(written(tmp_path / "store" / "m.onnx", proto))
    assert_is_dense(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "location", ["../w.bin", "sub/../../w.bin", "..\\w.bin", "{}/w.bin", "link", "up/w.bin"]
)
def test_weights_outside_the_folder(location, tmp_path):
    proto, data = external(location.format(tmp_path))
    path = written(tmp_path / "model" / "m.onnx", proto)
    (path.parent / "link").symlink_to(written(tmp_path / "w.bin", data))
    (path.parent / "up").symlink_to(tmp_path)
    assert_refused(path, "outside the model's folder")


@pytest.mark.parametrize("location", ["w.bin", "loop", "folder", "w" * 300], ids=lambda name: name[:6])
def test_missing_weights(location, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "folder").mkdir()
    assert_refused(written(tmp_path / "m.onnx", external(location)[0]), f"{location} is missing")


def test_weights_cut_short(tmp_path):
    proto, data = external("w.bin")
    written(tmp_path / "w.bin", data[:-1])
    assert_refused(written(tmp_path / "m.onnx", proto), r"w\.bin is cut short")


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


def test_weights_that_are_an_lfs_pointer(tmp_path):
    written(tmp_path / "w.bin", LFS_POINTER)
    assert_refused(written(tmp_path / "m.onnx", external("w.bin")[0]), r"w\.bin is a Git LFS pointer")


@pytest.mark.parametrize("entry, value", [(0, ""), (0, "a\0"), (1, "-1"), (1, "one"), (2, "4")])
def test_damaged_references_to_weights(entry, value, tmp_path):
    proto, data = external("w.bin")
    proto.graph.initializer[0].external_data[entry].value = value
    written(tmp_path / "w.bin", data)
    assert_refused(written(tmp_path / "m.onnx", proto), "the tensor 'w' is damaged")


def test_a_model_in_memory_has_no_folder():
    assert_refused(external("w.bin")[0], "load the model by its path")


# Files.


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "m", "m.bin"])
def test_any_extension(name, tmp_path):
    assert_is_dense(written(tmp_path / name, dense()))


def test_a_file_cut_off_anywhere(tmp_path):
    data = dense().SerializeToString()
    for length in range(len(data)):
        assert_refused(
            written(tmp_path / "m.onnx", data[:length]), r"m\.onnx is (empty|not a whole ONNX model)"
        )


def test_an_lfs_pointer(tmp_path):
    assert_refused(written(tmp_path / "m.onnx", LFS_POINTER), "git lfs pull")


@pytest.mark.parametrize("name", [b"MatMul", b"rows", b"result"])
def test_a_name_that_is_not_text(name):
    data = model(
        [node("MatMul", "x w", "result")], {"x": ["rows", 19]}, WEIGHTS, ["result"]
    ).SerializeToString()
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


def test_shapes_fix_and_free_lengths():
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
    loaded, x = ng.load(proto), floats(3, 4, 9, 11)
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
