"""The `ngraph` command, and the demo."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import Graph
from paths import ROOT

import ngraph as ng
from ngraph.runtime.inspection.profile import profiler
from ngraph.runtime.inspection.profile.roofline import Roofline
from ngraph.runtime.signature import TensorSpec
from ngraph.tools import bench, cli, opt

MLP = str(ROOT / "test" / "fixtures" / "mlp_v1.mlir")
X = np.linspace(-1, 1, 60).reshape(3, 20)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.asfortranarray(X.astype(">f8")))


def test_run_saves_its_outputs_by_name(capsys):
    assert cli.main(["run", MLP, "--input", "x=x.npy", "-o", "out.npz", "--disable", "fusion,folding"]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("y: float32[3, 10]\n")
    assert not printed.err
    with np.load("out.npz") as saved:
        np.testing.assert_allclose(saved["y"], ng.compile(MLP, device="reference")(X)[0], rtol=1e-5)


def test_run_says_when_its_inputs_are_random_and_repeats_them(capsys):
    runs = []
    for _ in range(2):
        assert cli.main(["run", MLP, "--shape", "x=2x20"]) == 0
        runs.append(capsys.readouterr())
    assert runs[0] == runs[1]
    assert "random inputs (seed 0): x: float32[2, 20]" in runs[0].err


@pytest.fixture
def layer():
    """Write a one-layer ONNX model with names such as exporters write, and return its path."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        g (float[batch, 20] "input.1") => (float[batch, 50] "/fc/Tanh_output_0") {
            product = MatMul("input.1", "fc.weight")
            "/fc/Tanh_output_0" = Tanh(product)
        }""")
    weight = np.random.default_rng(0).standard_normal((20, 50), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "fc.weight"))
    onnx.save(model, "layer.onnx")
    return "layer.onnx"


def test_import_keeps_the_names_and_the_results(layer, capsys):
    assert cli.main(["import", layer, "-o", "layer.mlir"]) == 0
    assert capsys.readouterr() == ("", "")
    assert Path("layer.safetensors").exists()
    text = Path("layer.mlir").read_text()
    assert all(name in text for name in ("%input.1", "%fc.weight", "%product", "%fc.Tanh_output", "batch"))
    original, imported = ng.compile(layer), ng.compile("layer.mlir")
    assert (imported.inputs, imported.outputs) == (original.inputs, original.outputs)
    for x in (X, X[:1]):
        np.testing.assert_array_equal(imported(x)[0], original(x)[0], strict=True)


@pytest.mark.parametrize(("shape", "batch"), [("3x20", 3), ("?x20", "batch")])
def test_import_takes_shapes_and_outputs(layer, shape, batch):
    options = ["--shape", f"input.1={shape}", "--outputs", "product", "--outputs", "input.1"]
    assert cli.main(["import", layer, "-o", "part.mlir", *options]) == 0
    outputs = [(spec.name, spec.shape) for spec in ng.load("part.mlir").outputs]
    assert outputs == [("product", (batch, 50)), ("input.1", (batch, 20))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "out.txt"], "the name must end in .mlir"),
        (["-o", "absent/out.mlir"], "cannot write absent"),
        (["-o", "out.mlir", "--outputs", "sum"], "has no tensor 'sum'"),
    ],
)
def test_a_failed_import_writes_nothing(layer, capsys, arguments, message):
    assert cli.main(["import", layer, *arguments]) == 1
    assert message in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {layer, "x.npy"}


def test_bench(capsys, monkeypatch):
    monkeypatch.setattr("ngraph.tools.bench.BENCH_SECONDS", 0)
    assert cli.main(["bench", MLP, "--json", "--threads", "1"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["kernels"], figures["threads"], figures["calls"]) == (3, 1, bench.LEAST_CALLS)
    assert 0 < figures["best_seconds"] <= figures["median_seconds"] <= figures["p99_seconds"]
    assert cli.main(["bench", MLP]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "compile",
        "latency",
        "percentiles",
        "throughput",
        "kernels",
        "memory",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "cannot read absent.onnx: No such file"),
        (["x.npy"], "x.npy is neither ngraph IR nor an ONNX"),
        ([MLP, "--input", "x.npy"], "--input takes NAME=VALUE, but got 'x.npy'"),
        ([MLP, "--input", "z=x.npy"], "there is no input 'z'; the model takes x: float32[N, 20]"),
        ([MLP, "--input", "x=absent.npy"], "input 'x': cannot read absent.npy"),
        ([MLP, "--input", f"x={MLP}"], "is not a whole .npy file of numbers"),
        ([MLP, "--input", "x=x.npy", "--input", "x=x.npy"], "input 'x' is given twice"),
        ([MLP, "--input", "x=x.npy", "--shape", "x=4x20"], "expected float32[4, 20], but got float64[3, 20]"),
        ([MLP, "--shape", "x=big"], "--shape takes lengths such as x=1x128"),
        ([MLP, "-o", "absent/out.npz"], "cannot write absent"),
        ([MLP, "--device", "abacus"], "there is no device 'abacus'"),
    ],
)
def test_a_failure_is_one_message(capsys, arguments, message):
    assert cli.main(["run", *arguments]) == 1
    printed = capsys.readouterr()
    assert not printed.out
    assert printed.err.splitlines()[-1].startswith("error: ")
    assert message in printed.err


def save_a_huge_header(file):
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**40, 20)})


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda file: np.savez(file, x=X), "is an archive such as .npz"),
        (lambda file: np.save(file, X.astype(object)), "it holds pickled Python objects"),
        (lambda file: np.save(file, X.astype(str)), "its elements are not real numbers"),
        (lambda file: file.write(Path("x.npy").read_bytes()[:-1]), "479 bytes do not fit its header"),
        (lambda file: file.write(Path("x.npy").read_bytes().replace(b"}", b" ")), "is not a whole .npy file"),
        (save_a_huge_header, "0 bytes do not fit its header, float32[1099511627776, 20]"),
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1"), "is a Git LFS pointer"),
    ],
    ids=["npz", "objects", "strings", "cut", "header", "huge", "lfs"],
)
def test_a_bad_input_file_is_refused(capsys, save, message):
    with open("é.NPY", "wb") as file:
        save(file)
    assert cli.main(["run", MLP, "--input", "x=é.NPY", "--device", "reference"]) == 1
    printed = capsys.readouterr().err
    assert "input 'x': " in printed
    assert message in printed


@pytest.mark.parametrize("command", [["ngraph", "run"], ["ngraph", "bench"], ["ngraph-opt"]])
def test_the_installed_commands_print_no_traceback(command):
    Path("bad.mlir").write_text("func.func @f() {\n  axes.nothing\n}\n")
    program = shutil.which(command[0], path=sysconfig.get_path("scripts"))
    done = subprocess.run([program, *command[1:], "bad.mlir"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: bad.mlir:2:3: ")
    assert "Traceback" not in done.stderr


def test_the_demo():
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "demo.py"], capture_output=True, text=True, check=True
    )
    assert "reference  matches" in done.stdout
    assert {"kernels", "memory", "time"} <= {line.split()[0] for line in done.stdout.splitlines()}


def test_ngraph_opt_says_how_to_convert_a_model(layer, capsys):
    assert opt.main([layer]) == 1
    assert "is a model, not IR; convert it with `ngraph import`" in capsys.readouterr().err


def test_info_lists_what_the_file_has(layer, capsys):
    assert cli.main(["info", layer, "--shape", "batch=7"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    graph = onnx.load(layer).graph
    elements = sum(np.prod(tensor.dims) for tensor in graph.initializer)
    assert ["input", "input.1", "float32[7,", "20]"] in rows
    assert all([node.op_type, "1"] in rows for node in graph.node)
    assert rows[-1][:3] == ["Total", str(len(graph.initializer)), f"{elements:,}"]


def test_a_dimension_that_no_input_has_is_refused(layer, capsys):
    assert cli.main(["info", layer, "--shape", "length=7"]) == 1
    assert "no input or dynamic dimension 'length'" in capsys.readouterr().err


def test_bench_says_when_the_cache_served(layer, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(bench, "BENCH_SECONDS", 0)
    monkeypatch.setenv("NGRAPH_VERIFY", "0")
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    runs = []
    for _ in range(2):
        assert cli.main(["bench", layer, "--json"]) == 0
        runs.append(json.loads(capsys.readouterr().out))
    assert [figures["cached"] for figures in runs] == ["nothing", "everything"]
    assert runs[0]["weight_bytes"] == runs[1]["weight_bytes"] >= 20 * 50 * 4


@pytest.mark.parametrize(
    ("dtype", "shape", "lengths"),
    [
        (np.int64, ("batch_size", "sequence_length"), [1, 128]),
        (np.float32, ("a", "num_channels", "p", "q"), [1, 3, 224, 224]),
        (np.float32, ("batch", "num_samples"), [1, 16000]),
        (np.float32, ("batch", 12, "past_sequence_length", 64), [1, 0]),
    ],
)
def test_bench_guesses_usual_lengths(dtype, shape, lengths):
    assert list(bench.realistic_lengths([TensorSpec("x", np.dtype(dtype), shape)]).values()) == lengths


@pytest.mark.parametrize("columns", [60, 80, 140])
def test_a_profile_fits_the_terminal_and_groups_repeated_layers(capsys, monkeypatch, columns):
    g = Graph()
    y = g.input(N=8, F0=64)
    for i in range(3):
        y = g.apply("tanh", g.dot(y, g.weight(**{f"F{i}": 64, f"F{i + 1}": 64}), [f"F{i}"]))
    g.model(y).save("layers.mlir")
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(profiler, "cpu_roofline", lambda threads: Roofline(1e11, {2**15: 1e11}))
    assert cli.main(["profile", "layers.mlir", "--seconds", "0.01"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= columns
    assert [line.split()[1] for line in lines if "tanh" in line] == ["x3"]
