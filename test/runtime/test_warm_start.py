"""Executables that come from the disk cache, and the progress of those that do not."""

import io
import os
import shutil
import subprocess
import sys
import time
import weakref
import zipfile
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import floats, ints, model, node, parsed

import ngraph as ng
from ngraph import loading
from ngraph.frontends.common.registry import TENSORFLOW_OPS
from ngraph.frontends.onnx import tensors, weight_files
from ngraph.frontends.tensorflow import register_converter
from ngraph.runtime.cpu import code_cache, compiler, file_index, machine_code, program_cache, runner
from ngraph.runtime.formats import mlir_file
from ngraph.support import progress
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.kernels.cpu import split_preparation

X = floats(3, 64)


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """Run each test in a scratch folder with an empty cache, and return the folder of the cache's entries."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NGRAPH_VERIFY")
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"


@pytest.fixture
def work(monkeypatch):
    """Return a function that lists each "load" and "compile" that has happened since it was last called."""
    done = []

    def spy(module, name, word):
        real = getattr(module, name)

        def record(*arguments, **keywords):
            done.append(word)
            return real(*arguments, **keywords)

        monkeypatch.setattr(module, name, record)

    def take():
        taken = done.copy()
        done.clear()
        return taken

    spy(loading, "read_path", "load")
    spy(compiler, "compile_program", "compile")
    return take


def save(proto, **options):
    onnx.save(proto, "net.onnx", **options)
    return "net.onnx"


def layer(seed=0, width=24):
    """Return a dense layer as an ONNX model. At a width of 4099 its weights are large enough to be mapped."""
    weights = {"w": floats(64, width, seed=seed), "b": floats(width)}
    return model([node("Gemm", "x w b", "h"), node("Relu", "h")], {"x": ["N", 64]}, weights)


def assert_is_layer(executable, seed=0, width=24):
    want = np.maximum(X @ floats(64, width, seed=seed) + floats(width), 0)
    np.testing.assert_allclose(executable(X)[0], want, atol=1e-4)


def behaviour(executable, feeds):
    """Return all that a user can see of an executable: its signature, stats, results and errors."""

    def bits(y):
        return list(map(bits, y)) if isinstance(y, list | tuple) else (y.dtype, y.shape, y.tobytes())

    seen = [executable.inputs, executable.outputs, executable.stats]
    for feed in feeds:
        try:
            seen += [bits(executable(*feed)), executable.stats]
        except ng.NGraphError as error:
            seen += [type(error), str(error)]
    return seen


CASES = {
    "dynamic": (
        "g (float[N] a, float[N] b) => (y) { c = Concat<axis = 0>(a, b) y = Exp(c) }",
        [(floats(3), floats(3)), (floats(0), floats(0)), (floats(2), floats(5)), (floats(2, 2), floats(2))],
    ),
    "specialised": (
        "g (float[N] a, float[M] b) => (y) { y = Add(a, b) }",
        [(floats(3), floats(3)), (floats(3), floats(1)), (floats(3), floats(2))],
    ),
    "checks": (
        "g (float[N] a, int64[2] i) => (y) { y = Gather(a, i) }",
        [(floats(3), ints(0, 2)), (floats(3), ints(0, 3))],
    ),
    "data-dependent": (
        "g (float[N] a) => (y, z) { r = Relu(a) y = NonZero(r) z = Neg(a) }",
        [(floats(9),), (floats(40),)],
    ),
    "sequence": ("g (float[N] a) => (y) { b = Neg(a) y = SequenceConstruct(a, b) }", [(floats(3),)]),
    "random": ("g (float[N] a) => (y) { y = RandomUniformLike<seed = 1.0>(a) }", [(floats(5),)] * 2),
    "bf16": ("g (bfloat16[2] a) => (y) { y = Neg(a) }", [(np.ones(2, ml_dtypes.bfloat16),), ([1, 2],)]),
}
"""Models in ONNX's text format, each with the inputs of some calls, of which some fail."""


@pytest.mark.parametrize("case", CASES)
def test_a_hit_behaves_as_a_new_executable(case, work, monkeypatch):
    text, feeds = CASES[case]
    path = save(parsed(text))
    fresh = behaviour(ng.compile(path), feeds)
    work()
    restored = ng.compile(path)
    monkeypatch.chdir("cache")
    assert behaviour(restored, feeds) == fresh
    assert "compile" not in work()  # It may read the file again, for a specialised program.


def test_code_in_several_objects_links_again(work, monkeypatch):
    """Each object file needs its own copy of the polynomial for exp."""
    counts = []

    def counting_library(code, names, real=runner.link):
        counts.append(len(code))
        return real(code, names)

    monkeypatch.setattr(machine_code, "PART_OPS", 1)
    monkeypatch.setattr(runner, "link", counting_library)
    nodes = [node("MatMul", "x w", "h"), node("Sigmoid", "h", "s"), node("MatMul", "s v", "t")]
    weights = {"w": floats(64, 24), "v": floats(24, 40)}
    path = save(model([*nodes, node("Sigmoid", "t")], {"x": ["N", 64]}, weights))
    fresh = ng.compile(path)(X)[0]
    np.testing.assert_allclose(fresh, ng.compile(path, device="reference")(X)[0], atol=1e-5)
    work()
    np.testing.assert_array_equal(ng.compile(path)(X)[0], fresh)
    assert work() == []
    assert min(counts) > 3


@pytest.mark.schedules_of("host")  # The child process has the host's schedules, and must find the entry.
def test_a_hit_imports_no_compiler():
    script = """
import sys, ngraph as ng
from ngraph.tools.cli import main
print(ng.compile("net.onnx", strict=True)([[1] * 64])[0].sum())
main(["run", "net.onnx", "--strict"])
print(sorted({"xdsl", "onnx", "google.protobuf", "ml_dtypes", "tqdm"} & set(sys.modules)))
"""
    (want,) = ng.compile(save(layer()), strict=True)([[1] * 64])
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert (lines[0], lines[-1]) == (str(want.sum()), "[]")


@pytest.mark.posix("to delete a mapped file")
def test_large_weights_are_mapped_read_only_on_cache_lines(folder):
    path = save(layer(width=4099))
    ng.compile(path)
    restored = ng.compile(path)
    for weight in restored._general.code._entry._weights:
        assert not weight.flags.writeable and weight.ctypes.data % CACHE_LINE == 0
    for entry in folder.iterdir():
        entry.unlink()
    assert_is_layer(restored, width=4099)


@pytest.mark.posix("to cut a mapped file")
def test_mapped_weights_that_are_cut_or_overwritten_are_not_read(folder):
    path = save(layer(width=4099))
    ng.compile(path)
    restored = ng.compile(path)
    (entry,) = folder.glob("*.weights")
    whole = entry.read_bytes()
    entry.chmod(0o600)
    for damaged in (b"", bytes(len(whole))):
        time.sleep(0.02)  # Files' times lag behind the clock.
        entry.write_bytes(damaged)
        with pytest.raises(ng.NGraphError, match="holds this executable's weights; compile the model again"):
            restored(X)
        entry.write_bytes(whole)
        assert_is_layer(restored, width=4099)


def test_a_file_that_is_saved_again_and_again_still_starts_warm(work):
    for seed in range(5):
        path = save(layer(seed % 2))
        ng.compile(path)
        work()
        assert_is_layer(ng.compile(path), seed % 2)
        assert work() == []


def test_a_converter_that_is_registered_or_changed_is_used():
    Path("net.pbtxt").write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } '
        'attr { key: "shape" value { shape { dim { size: 2 } } } } } node { name: "y" op: "Relu" input: "x" }'
    )
    assert ng.compile("net.pbtxt")([1, -2])[0].tolist() == [1, 0]
    with mock.patch.dict(TENSORFLOW_OPS):
        for gain in (2, 3):
            register_converter("Relu")(lambda inputs, _, gain=gain: inputs[0] * gain)
            assert ng.compile("net.pbtxt")([1, -2])[0].tolist() == [gain, -2 * gain]
    assert ng.compile("net.pbtxt")([1, -2])[0].tolist() == [1, 0]


def test_nothing_is_kept_once_the_compiler_has_changed(monkeypatch, folder):
    for module in (program_cache, code_cache):
        monkeypatch.setattr(module, "is_as_imported", lambda: False)
    assert_is_layer(ng.compile(save(layer())))
    assert {entry.suffix for entry in folder.iterdir()} <= {".o"}


@pytest.mark.parametrize("suffix", [".index", ".code", ".weights"])
def test_a_damaged_entry_is_never_used(suffix, folder, work):
    path = save(layer())
    ng.compile(path)
    (entry,) = folder.glob(f"*{suffix}")
    whole = entry.read_bytes()
    one_bit_flipped = whole[:99] + bytes([whole[99] ^ 64]) + whole[100:]
    for damaged in (whole[:-1], one_bit_flipped):
        entry.chmod(0o600)
        entry.write_bytes(damaged)
        work()
        assert_is_layer(ng.compile(path))
        assert work() == (["load"] if suffix == ".index" else ["load", "compile"])


@pytest.mark.parametrize("weights", ["net.onnx", "net.data", "net.safetensors"])
def test_new_weights_of_the_same_size_and_time_are_noticed(weights, work):
    contents = []
    for seed in (1, 0):
        Path(weights).unlink(missing_ok=True)
        path = save(layer(seed), save_as_external_data=weights == "net.data", location="net.data")
        if weights == "net.safetensors":
            ng.load(path).save("net.mlir")
            path = "net.mlir"
        contents.append(Path(weights).read_bytes())
    ng.compile(path)
    work()
    assert_is_layer(ng.compile(path))
    assert work() == []
    before = os.stat(weights)
    Path(weights).write_bytes(contents[0])
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_is_layer(ng.compile(path), seed=1)


def stored(weights):
    """Save a layer whose weights are in the named file, and give the model's path."""
    path = save(layer(), save_as_external_data=weights == "net.data", location="net.data")
    if weights == "net.safetensors":
        ng.load(path).save("net.mlir")
        path = "net.mlir"
    return path


def mapped_matrix(weights):
    """Map the layer's matrix where it lies. Later writes through it leave the file's times alone."""
    offset = Path(weights).read_bytes().index(floats(64, 24).tobytes())
    return np.memmap(weights, np.float32, "r+", offset, (64, 24))


@pytest.mark.parametrize("weights", ["net.onnx", "net.data", "net.safetensors"])
@pytest.mark.posix("to examine a file that is mapped for writing")
def test_weights_that_are_edited_through_one_mapping_are_noticed(weights, work):
    path = stored(weights)
    matrix = mapped_matrix(weights)
    for seed in (1, 2):
        matrix[:] = floats(64, 24, seed=seed)
        assert_is_layer(ng.compile(path), seed)
        work()
        assert_is_layer(ng.compile(path), seed)
        assert work() == []


@pytest.mark.parametrize(
    ("weights", "module", "reader"),
    [
        ("net.onnx", loading, "read_bytes"),
        ("net.data", weight_files, "read_recorded"),
        ("net.safetensors", mlir_file, "read_tensor"),
    ],
)
@pytest.mark.posix("to examine a file that is mapped for writing")
def test_weights_that_differ_only_while_they_are_read_do_not_poison_the_cache(weights, module, reader):
    path = stored(weights)
    matrix = mapped_matrix(weights)
    real = getattr(module, reader)

    def read(*arguments, **keywords):
        matrix[:] = floats(64, 24, seed=1)
        result = real(*arguments, **keywords)
        matrix[:] = floats(64, 24)
        return result

    with mock.patch.object(module, reader, read):
        assert_is_layer(ng.compile(path), seed=1)
    assert_is_layer(ng.compile(path), seed=0)


@pytest.mark.parametrize("position", [0, 2**15 + 7, -1])
def test_every_block_of_a_large_file_counts(position, monkeypatch):
    monkeypatch.setattr("ngraph.support.hashing.BLOCK_BYTES", 2**16)
    monkeypatch.setattr("ngraph.support.cache.store.BLOCK_BYTES", 2**16)
    zeros = np.zeros(2**16, np.float32)
    proto = model([node("Add", "x w")], {"x": zeros}, {"w": zeros})
    path = save(proto, save_as_external_data=True, location="net.data")
    ng.compile(path)
    np.memmap("net.data", np.float32, "r+")[position] = 5
    assert ng.compile(path)(zeros)[0][position] == 5


@pytest.mark.posix("symbolic links")
def test_a_link_to_an_equal_model_with_other_weights_is_noticed():
    for seed in (0, 1):
        os.mkdir(f"v{seed}")
        onnx.save(layer(seed), f"v{seed}/net.onnx", save_as_external_data=True, location="net.data")
        Path("latest.onnx").unlink(missing_ok=True)
        os.symlink(f"v{seed}/net.onnx", "latest.onnx")
        assert_is_layer(ng.compile("latest.onnx"), seed)


@pytest.mark.posix("pipes with paths")
def test_a_pipe_is_read_each_time():
    for seed in (0, 1):
        reader, writer = os.pipe()
        os.write(writer, layer(seed).SerializeToString())
        os.close(writer)
        Path("net.onnx").unlink(missing_ok=True)
        os.symlink(f"/dev/fd/{reader}", "net.onnx")
        assert_is_layer(ng.compile("net.onnx"), seed)
        os.close(reader)


def touch(path):
    os.utime(path, (1, 1))


def replace_by_a_copy(path):
    os.replace(shutil.copy(path, "copy"), path)


def replace_by_a_link(path):
    os.rename(path, f"{path}.moved")
    os.symlink(f"{path}.moved", path)


def shifted_sum(place):
    """Save a + b + w. It needs another program where b broadcasts, and w = 10 lies in net.data."""
    w = np.full(1, 10, np.float32)
    nodes = [node("Add", "a b", "c"), node("Add", "c w")]
    if place == "attribute":
        nodes.insert(0, node("Constant", "", "w", value=onnx.numpy_helper.from_array(w)))
    if place == "subgraph":
        branch = model([node("Identity", "v", "u")], {}, {"v": w}, ["u"]).graph
        nodes.insert(0, node("If", "yes", "w", then_branch=branch, else_branch=branch))
        nodes.insert(
            0,
            node("Constant", "", "yes", value=onnx.helper.make_tensor("", onnx.TensorProto.BOOL, [], [True])),
        )
    proto = model(nodes, {"a": ["N"], "b": ["M"]}, {"w": w} if place == "graph" else {})
    options = {"size_threshold": 0, "convert_attribute": True}
    return save(proto, save_as_external_data=True, location="net.data", **options)


@pytest.mark.parametrize(
    "change",
    [touch, replace_by_a_copy, pytest.param(replace_by_a_link, marks=pytest.mark.posix("symbolic links"))],
)
def test_files_of_equal_content_are_the_same_model(change, work):
    path = shifted_sum("graph")
    ng.compile(path)
    restored = ng.compile(path)
    change(path)
    change("net.data")
    assert restored([1, 2], [3])[0].tolist() == [14, 15]
    work()
    ng.compile(path)
    assert work() == (["load"] if change is replace_by_a_link else [])


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("net.onnx").write_bytes(Path("net.onnx").read_bytes().replace(b"Add", b"Sub")),
        lambda: Path("net.onnx").write_bytes(b"damaged"),
        lambda: np.float32([20]).tofile("net.data"),
        lambda: os.unlink("net.data"),
    ],
    ids=["model", "damage", "weights", "gone"],
)
def test_a_file_that_changes_is_not_mixed_with_its_old_self(change):
    path = shifted_sum("graph")
    ng.compile(path)
    restored = ng.compile(path)
    before = {name: Path(name).read_bytes() for name in (path, "net.data")}
    change()
    assert restored([1, 2], [3, 4])[0].tolist() == [14, 16]
    with pytest.raises(
        ng.NGraphError, match=r"net\.onnx must .* changed since ng\.compile; compile it again"
    ):
        restored([1, 2], [3])
    for name, content in before.items():
        Path(name).write_bytes(content)
    assert restored([1, 2], [3])[0].tolist() == [14, 15]


@pytest.mark.parametrize("place", ["graph", "attribute", "subgraph"])
def test_a_loaded_model_never_reads_its_files_again(place):
    loaded = ng.load(shifted_sum(place))
    np.memmap("net.data", np.float32, "r+")[:] = 20
    assert ng.compile(loaded, device="reference")([1, 2], [3])[0].tolist() == [14, 15]


def test_a_keras_folder_is_known_by_its_content(work):
    keras = pytest.importorskip("test_keras", reason="needs the keras extra")
    layers = [keras.layer("InputLayer", "x", batch_shape=[None, 3]), keras.layer("Dense", "d")]
    for entry in layers:
        del entry["inbound_nodes"]
    config = {"class_name": "Sequential", "config": {"layers": layers}}
    for gain in (1, 2):
        kernel = gain * np.eye(3, dtype=np.float32)
        bias = np.zeros(3, np.float32)
        saved = keras.archive(config, {"layers/dense/vars/0": kernel, "layers/dense/vars/1": bias})
        zipfile.ZipFile(io.BytesIO(saved)).extractall("net")
        ng.compile("net")
        work()
        restored = ng.compile("net")
        assert restored([[1, 2, 3]])[0].tolist() == [[gain, 2 * gain, 3 * gain]]
        assert work() == []
        assert restored(np.zeros((0, 3)))[0].shape == (0, 3)


def test_all_that_decides_the_code_is_in_the_key(monkeypatch, work):
    path = save(layer())
    ng.compile(path, threads=1)
    ng.compile(path, threads=2)
    assert work() == ["load", "compile"]
    for options in ({"strict": True}, {"disable": "fusion"}, {"outputs": "h"}, {"shapes": {"x": (3, 64)}}):
        ng.compile(path, **options)
        assert work() == ["load", "compile"]
    for name in ("compiler_version", "find_target"):
        monkeypatch.setattr(program_cache, name, lambda *_: "another")
        ng.compile(path)
        assert work() == ["load", "compile"]


def test_programs_in_memory_hit_by_their_content(work):
    for seed in (0, 1, 0):
        assert_is_layer(ng.compile(layer(seed)), seed)
    assert work().count("compile") == 2


def scaled_layer(seed, scale):
    weights = {"w": floats(64, 24, seed=seed), "b": floats(24, seed=seed), "s": scale}
    return model([node("Gemm", "x w b", "h"), node("Mul", "h s")], {"x": ["N", 64]}, weights)


def test_other_weights_reuse_the_code_unless_they_change_a_rewrite(monkeypatch):
    generated = mock.Mock(wraps=machine_code.to_objects)
    monkeypatch.setattr(machine_code, "to_objects", generated)
    # An infinite scale may not be folded into the weights.
    scales = [floats(24, seed=1), floats(24, seed=2), np.where(np.arange(24) == 3, np.inf, 1).astype("f")]
    for seed, (scale, compiles) in enumerate(zip(scales, [1, 1, 2], strict=True)):
        onnx.save(scaled_layer(seed, scale), f"{'net' * (seed + 1)}.onnx")
        (y,) = ng.compile(f"{'net' * (seed + 1)}.onnx")(X)
        np.testing.assert_allclose(
            y, (X @ floats(64, 24, seed=seed) + floats(24, seed=seed)) * scale, atol=1e-4
        )
        assert generated.call_count == compiles


def test_damaged_kernels_are_never_used(folder):
    ng.compile(layer(seed=0))
    (entry,) = folder.glob("*.kernels")
    entry.chmod(0o600)
    entry.write_bytes(entry.read_bytes()[:-9] + bytes(9 * [255]))
    assert_is_layer(ng.compile(layer(seed=1)), seed=1)


def test_weights_that_are_stored_in_the_background_are_whole_at_exit(work):
    path = save(layer(width=70001))
    subprocess.run([sys.executable, "-c", f"import ngraph; ngraph.compile({path!r})"], check=True)
    assert_is_layer(ng.compile(path), width=70001)
    assert work() == []


def test_a_second_compile_waits_for_the_weights_of_the_first(work):
    path = save(layer(width=70001))
    for _ in range(2):
        assert_is_layer(ng.compile(path), width=70001)
    assert work() == ["load", "compile"]


@pytest.mark.parametrize("batch", [len(X), "N"])
def test_a_files_weights_are_freed_stage_by_stage(batch, monkeypatch):
    monkeypatch.setattr(split_preparation, "STAGE_BYTES", 1)
    monkeypatch.setattr(file_index, "MAX_KEPT_BYTES", 1)
    weights = {f"w{k}": floats(64, 64, seed=k) / 8 for k in range(3)}
    nodes = [node("MatMul", "x w0", "a"), node("MatMul", "a w1", "b"), node("MatMul", "b w2")]
    path = save(model(nodes, {"x": [batch, 64]}, weights), save_as_external_data=True)
    arrays, alive = [], []
    read_span, call_once = tensors.read_span, runner.Function.call_once

    def reading(*arguments):
        data = read_span(*arguments)
        arrays.append(weakref.ref(data))
        return data

    def calling(*arguments):
        alive.append(sum(array() is not None for array in arrays))
        call_once(*arguments)

    monkeypatch.setattr(tensors, "read_span", reading)
    monkeypatch.setattr(runner.Function, "call_once", calling)
    (y,) = ng.compile(path)(X)
    np.testing.assert_allclose(y, X @ weights["w0"] @ weights["w1"] @ weights["w2"], atol=1e-4)
    assert alive == [3, 2, 1]


def test_a_computation_from_the_cache_has_its_own_variables(work):
    total = ng.variable((), initial_value=1)
    step = ng.sequential([ng.assign(total, total * 2), total])
    first, second = (ng.transformers.make_transformer().computation(step) for _ in range(2))
    assert [first(), first(), second()] == [2, 4, 2]
    assert work() == ["compile"]


def test_the_same_program_elsewhere_names_its_own_place():
    for name in ("one.onnx", "two.onnx"):
        onnx.save(parsed(CASES["checks"][0]), name)
        with pytest.raises(ng.NGraphError, match=name):
            ng.compile(name)(floats(3), ints(0, 3))


@pytest.mark.parametrize("setting", ["NGRAPH_CACHE_MB=0", "NGRAPH_VERIFY=1", "NGRAPH_DEBUG=2"])
def test_settings_that_make_the_passes_run(setting, monkeypatch, work):
    path = save(layer())
    ng.compile(path)
    monkeypatch.setenv(*setting.split("="))
    ng.compile(path)
    assert work() == ["load", "compile"] * 2


def test_a_model_runs_where_it_cannot_be_kept(monkeypatch, folder):
    monkeypatch.setenv("NGRAPH_CACHE_MB", "1")
    path = save(layer(width=4099))
    assert_is_layer(ng.compile(path), width=4099)
    assert {entry.suffix for entry in folder.iterdir()} <= {".o", ".kernels"}
    monkeypatch.setenv("NGRAPH_CACHE_DIR", path)
    assert_is_layer(ng.compile(path), width=4099)


@pytest.mark.parametrize("is_terminal, delay, shown", [(True, 0, True), (True, 60, False), (False, 0, False)])
def test_a_long_compile_shows_progress_on_a_terminal(is_terminal, delay, shown, monkeypatch):
    real = machine_code.to_objects
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal

    def slowly(*arguments):
        deadline = time.monotonic() + (10 if shown else 0.2)
        while "machine code" not in stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        return real(*arguments)

    monkeypatch.setattr(machine_code, "to_objects", slowly)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    monkeypatch.setattr(sys, "stderr", stream)
    ng.compile(layer())
    text = stream.getvalue()
    if shown:
        assert "machine code" in text
        assert text.endswith(" \r")  # The line has been erased.
    else:
        assert text == ""


def test_one_model_under_several_paths_keeps_one_copy_of_its_weights(folder):
    for name in ("a.onnx", "b.onnx"):
        onnx.save(layer(), name)
        assert_is_layer(ng.compile(name))
    assert len(list(folder.glob("*.weights"))) == 1
