"""Loading and saving axes-level text."""

import json
import math
import os
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from paths import FIXTURES, FOLDER_ERROR
from safetensors.numpy import load_file, save_file

import ngraph as ng
from ngraph.dialects.literals import Literal
from ngraph.frontends.neon.saver import read_checkpoint
from ngraph.runtime.formats.mlir_file import load_text
from ngraph.runtime.formats.tensor_file import open_tensor_file, read_tensor
from ngraph.runtime.inspection.profile.hardware import load_hardware
from ngraph.support.targets import CACHE_LINE
from ngraph.tools import opt

MLP = FIXTURES / "mlp_v1.mlir"
WEIGHTS = load_file(MLP.with_suffix(".safetensors"))
X = np.linspace(-1, 1, 60, dtype=np.float32).reshape(3, 20)
HIDDEN = np.tanh(X @ WEIGHTS["w1"] + WEIGHTS["b1"])
LOGITS = HIDDEN @ WEIGHTS["w2"]


def assert_is_the_mlp(source, device="reference"):
    (y,) = ng.compile(source, device=device)(x=X)
    np.testing.assert_allclose(y, np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True), rtol=1e-5)


def refused(message):
    return pytest.raises(ng.NGraphError, match=re.escape(message))


@pytest.fixture
def copy(tmp_path):
    """Copy the MLP's text and weights to a scratch folder, and return the text's path."""
    shutil.copy(MLP.with_suffix(".safetensors"), tmp_path / "net.safetensors")
    return Path(shutil.copy(MLP, tmp_path / "net.mlir"))


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_version_1_keeps_its_meaning(device):
    assert_is_the_mlp(MLP, device)
    x = np.array([[1, -2, 3, 0.5], [-4, -1, 0, -2]], np.float32)
    first, second, third = ng.compile(FIXTURES / "every_op_v1.mlir", device=device)(**{"the input": x})

    padded = np.pad(x, [(0, 0), (1, 2)])
    conv = np.stack([padded[:, 0:5:2], padded[:, 2:7:2]], -1) @ np.array([[1, -2], [0.5, 0.3]])
    pool = np.maximum(conv[:, :2], conv[:, 1:])
    powers = np.exp(pool * (1 + np.vectorize(math.erf)(pool / math.sqrt(2))) / 2)
    np.testing.assert_allclose(first, (powers / powers.sum(2, keepdims=True) * pool).sum(1), rtol=1e-5)
    assert second.tolist() == [-2, -1, 0, -4, 0.5, -2, 3, 1, -np.inf, 2, 2]
    np.testing.assert_allclose(third, [0.375 / math.sqrt(x[0].var() + 0.01), -7], rtol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("shapes", [None, {"xs": [3]}])
def test_version_1_of_regions_keeps_its_meaning(device, shapes):
    results = ng.compile(FIXTURES / "control_v1.mlir", device=device, shapes=shapes)([3, 1, 2], 0)
    # The noise is the top 24 bits of SplitMix64's first two outputs from 0.
    noise = [0xE220A8 / 2**24, 0x6E789E / 2**24]
    assert [x.tolist() for x in results] == [[2, 6, 3], [4, 3, 4], 0.75, noise]


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("shapes", [None, {"x": [5]}])
def test_version_1_of_data_dependent_dimensions_keeps_its_meaning(device, shapes):
    compiled = ng.compile(FIXTURES / "measured_v1.mlir", device=device, shapes=shapes)
    assert [spec.name for spec in compiled.inputs] == ["x", "codes"]
    x, codes = np.array([3, -4, 0.5, -2, 1], np.float32), np.array([1, 2, -3, 4, 0.5], ml_dtypes.float8_e5m2)
    angles, chosen, their_bytes, bits, by_sign, noise = compiled(x, codes)
    np.testing.assert_allclose(angles, [1.2490458, 0.4636476, math.pi / 4], rtol=1e-6)
    assert (chosen.dtype, chosen.tolist()) == (codes.dtype, [1, -3, 0.5])
    assert their_bytes.tolist() == [0x3C, 0xC2, 0x38]
    assert bits.tolist() == [0x40400000, 0x3F000000, 0x3F800000]
    assert by_sign.reshape(4, 2).tolist() == [[-2, 1], [-8, 3], [-1, 3], [-4, 0.5]]
    # The noise is the top 24 bits of SplitMix64's first two outputs from the call's number.
    assert noise.tolist() == [0xE220A8 / 2**24, 0x6E789E / 2**24]
    assert compiled(x, codes)[-1].tolist() == [0x910A2D / 2**24, 0xBEEB8D / 2**24]
    with refused("nothing is positive"):
        compiled(-abs(x), codes)


def test_saving_and_loading_changes_nothing(tmp_path):
    model = ng.load(MLP)
    path = tmp_path / "naïve net.mlir"
    model.save(path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["naïve net.mlir", "naïve net.safetensors"]
    assert str(ng.load(path)) == str(model) == path.read_text()
    assert_is_the_mlp(path)


def test_inline_constants_keep_every_bit():
    bits = np.random.default_rng(0).integers(0, 2**32, 58).astype(np.uint32)
    values = np.concatenate(
        [bits.view(np.float32), np.array([0, -0.0, np.inf, -np.inf, 1e-45, 1e16], np.float32)]
    )
    values = values[~np.isnan(values)]
    tensor = f"!axes.tensor<A:{values.size}, f32>"
    text = f"""func.func @f() -> {tensor} {{
      %0 = axes.constant {Literal.of(values)} : {tensor}
      func.return %0 : {tensor}
    }}"""
    assert ng.compile(str(ng.load(text)))()[0].tobytes() == values.tobytes()


def test_a_failed_save_leaves_the_old_files(copy):
    model = ng.load(copy, outputs="logits")
    before = copy.read_bytes()
    copy.with_suffix(".safetensors").unlink()
    copy.with_suffix(".safetensors").mkdir()
    with refused("cannot write"):
        model.save(copy)
    assert copy.read_bytes() == before
    assert len(list(copy.parent.iterdir())) == 2
    with refused("the name must end in .mlir"):
        model.save(copy.with_suffix(".txt"))


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("// Größe\n" + text.rstrip()).encode(),
    ],
    ids=["crlf", "cr", "tabs", "bom", "utf-16", "non-ascii"],
)
def test_text_as_editors_save_it(copy, encode):
    copy.write_bytes(encode(MLP.read_text()))
    assert_is_the_mlp(copy)


@pytest.mark.parametrize(
    ("data", "place"),
    [
        ("\n// Größe".encode("latin-1"), "2:6"),
        (b"\xef\xbb\xbf//\n\xff", "2:1"),
    ],
    ids=["latin-1", "after-a-bom"],
)
def test_text_must_be_utf_8(copy, data, place):
    copy.write_bytes(data)
    with refused(f"{copy}:{place}: this is not UTF-8 text; the file must be saved as UTF-8"):
        ng.load(copy)


@pytest.mark.parametrize("name", ["net.MLIR", "net", "net.txt"])
def test_the_format_comes_from_the_name_or_else_the_content(copy, name):
    assert_is_the_mlp(str(copy.rename(copy.with_name(name))))


@pytest.mark.posix("symbolic links")
def test_weights_are_found_through_a_symlink(tmp_path):
    (tmp_path / "link.mlir").symlink_to(MLP)
    assert_is_the_mlp(tmp_path / "link.mlir")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("axes.tanh", "axes.tan", "8:15: there is no op 'axes.tan'; did you mean 'axes.tanh'?"),
        ("%0, %b1", "%0, %b9", "7:21: %b9 is not defined before this use"),
        ("over [F]", "over [Q]", "6:3: axes.dot: <N:?, F:20, f32> has no axis 'Q'"),
        ("over [F]", "over F", "6:30: '[' expected"),
        (
            "<H:37, f32>",
            "<H:36, f32>",
            "7:3: axes.add: axis 'H' has different lengths in <N:?, H:37, f32> and",
        ),
        ("<H:37, f32>", "<H:37, float>", "4:47: expected an axis such as N:8, or an element type"),
        ('"b1"', '"b2"', "4:3: axes.weight: "),
        ("\n}", "", "12:1: expected another op, or the closing }"),
    ],
)
def test_a_mistake_is_reported_at_its_line_and_column(copy, old, new, message):
    copy.write_text(MLP.read_text().replace(old, new))
    with refused(f"{copy}:{message}") as caught:
        ng.load(copy)
    assert len(str(caught.value).splitlines()) <= 3


def test_faults_in_the_weights_file(copy):
    weights = copy.with_suffix(".safetensors")
    save_file(WEIGHTS | {"w2": WEIGHTS["w2"][:5]}, weights)
    with refused(f"'w2' is declared <H:37, Y:10, f32>, but {weights} holds float32[5, 10]"):
        ng.load(copy)
    weights.write_bytes(weights.read_bytes()[:-9])
    with refused(f"cannot read the weights in {weights}"):
        ng.load(copy)
    weights.unlink()
    with refused(f"its values should be in {weights}, which does not exist"):
        ng.load(copy)
    with refused("so load the IR from a file"):
        ng.load(MLP.read_text())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (b"<!DOCTYPE html>\n<title>404</title>", "is an HTML page"),
    ],
)
def test_what_a_failed_download_leaves(copy, capsys, content, message):
    for file, read in [
        (copy.with_suffix(".safetensors"), lambda _: ng.load(copy)),
        (copy, ng.load),
        (copy.with_name("state"), read_checkpoint),
        (copy.with_name("chip.toml"), load_hardware),
    ]:
        file.write_bytes(content)
        with refused(f"{file} {message}"):
            read(file)
    if content:
        assert opt.main([str(copy)]) == 1 and message in capsys.readouterr().err


def test_a_folder_in_place_of_the_weights(copy):
    copy.with_suffix(".safetensors").unlink()
    copy.with_suffix(".safetensors").mkdir()
    with refused("net.safetensors: " + FOLDER_ERROR):
        ng.load(copy)


def one_weight(path, type, values):
    """Write a model that returns one weight, declared as two elements of `type`, and return its path."""
    tensor = f"!axes.tensor<A:2, {type}>"
    path.write_text(f'func.func @f() -> {tensor} {{ %w = axes.weight "w" : {tensor} return %w : {tensor} }}')
    save_file({"w": values}, path.with_suffix(".safetensors"))
    return path


def test_weights_that_cannot_be_used(copy):
    with refused("holds 'w' as F8_E5M2, which cannot be read; store its bytes as U8"):
        ng.load(one_weight(copy, "u8", np.ones(2, ml_dtypes.float8_e5m2)))
    with refused("'w' holds bools that are neither 0 nor 1"):
        ng.load(one_weight(copy, "bool", np.array([1, 2], np.uint8).view(bool)))


def test_weights_are_read_into_aligned_arrays(copy):
    weights = load_text(copy.read_text(), copy, None, {}).weights
    np.testing.assert_equal(weights, WEIGHTS)
    assert all(weight.ctypes.data % CACHE_LINE == 0 for weight in weights.values())


ENTRY = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


@pytest.mark.parametrize(
    ("header", "data_bytes", "message"),
    [
        ({"w": ENTRY}, 7, "it is cut off after"),
        ({"w": ENTRY}, 9, "it goes on after its last tensor"),
        ({"w": ENTRY, "v": ENTRY}, 16, "its tensors overlap or leave gaps"),
        ({"w": ENTRY | {"data_offsets": [4, 12]}}, 12, "its tensors overlap or leave gaps"),
        ({"w": ENTRY | {"data_offsets": [0, 2**62]}}, 8, "it is cut off after"),
        ({"w": ENTRY | {"data_offsets": [8, 0]}}, 8, "its header cannot be read"),
        ({"w": ENTRY | {"shape": [-1]}}, 8, "its header cannot be read"),
        ({"w": ENTRY | {"shape": [3]}}, 8, "a shape that its bytes cannot have"),
        ({"w": ENTRY | {"shape": [2**62, 2**62]}}, 8, "a shape that its bytes cannot have"),
        ({"w": ENTRY, "__metadata__": {"key": 1}}, 8, "its header cannot be read"),
        ([ENTRY], 8, "its header cannot be read"),
    ],
)
def test_a_weights_header_that_does_not_fit_its_data_is_refused(copy, header, data_bytes, message):
    one_weight(copy, "f32", np.ones(2, np.float32))
    text = json.dumps(header).encode()
    copy.with_suffix(".safetensors").write_bytes(len(text).to_bytes(8, "little") + text + bytes(data_bytes))
    with refused(message):
        ng.load(copy)


def test_a_file_that_shrinks_while_it_is_open_gives_no_uninitialised_weights(copy):
    weights = copy.with_suffix(".safetensors")
    with refused("cut off while it was read"), open_tensor_file(weights, "the weights in") as stored:
        os.truncate(weights, len(stored.header) + 1)
        read_tensor(stored, "w1", weights)


def test_sources_that_are_no_model(tmp_path):
    for content, message in [(b"", "is empty"), (b"hello", "neither ngraph IR nor an ONNX")]:
        (tmp_path / "file").write_bytes(content)
        with refused(message):
            ng.load(tmp_path / "file")
    with refused("No such file"):
        ng.load(str(tmp_path / "absent.onnx"))
    with refused("is a folder, with neither"):
        ng.load(tmp_path)
    with refused("cannot load a float"):
        ng.load(1.5)


def test_any_value_can_be_an_output():
    compiled = ng.compile(MLP, outputs=["logits", "%hidden_1"])
    assert [spec.name for spec in compiled.outputs] == ["logits", "hidden_1"]
    for got, want in zip(compiled(X), (LOGITS, HIDDEN), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
    with refused("the model has no value 'z'; its results are y"):
        ng.load(MLP, outputs=["z"])


def test_shapes_fix_a_dynamic_dimension():
    model = ng.load(MLP, shapes={"x": (3, 20)})
    assert "?" not in str(model)
    assert_is_the_mlp(model, "cpu")
    for shapes, message in [
        ({"x": (3, 21)}, "axis 'F' of input 'x' must have length 20"),
        ({"x": (3, None)}, "axis 'F' of input 'x' must have length 20"),
        ({"x": (3,)}, "1 lengths came for the input x: float32[N, 20]"),
        ({"x": (2.5, 20)}, "a length is a whole number"),
        ({"x": (2**60, 20)}, "too many elements"),
        ({"z": (3, 20)}, "there is no input 'z'"),
        ([3, 20], "shapes must map inputs to their lengths"),
    ]:
        with refused(message):
            ng.load(MLP, shapes=shapes)


def test_a_stored_check_opens_in_the_generic_form():
    text = """func.func @main(%x: !axes.tensor<N:?N, f32>) -> !axes.tensor<N:?N, f32> {
      "axes.require"() <{slack = #ng<length ?N - 2>, complaint = "needs two rows"}> : () -> ()
      func.return %x : !axes.tensor<N:?N, f32>
    }"""
    with pytest.raises(ng.NGraphError, match="needs two rows"):
        ng.compile(text, device="reference")(np.ones(1, np.float32))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_is_known_without_an_extension(tmp_path, encoding):
    text = "// Nothing.\n"
    text += "func.func @f(%x: !axes.tensor<f32>) -> !axes.tensor<f32> "
    text += "{ func.return %x : !axes.tensor<f32> }"
    (tmp_path / "net").write_text(text, encoding=encoding)
    assert ng.compile(tmp_path / "net", device="reference")(3) == (3,)
