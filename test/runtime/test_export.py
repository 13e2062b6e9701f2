"""`ngraph export`: C libraries for this machine and others, and WebAssembly."""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from exported import c_arguments, c_program, c_results, exported, in_node
from graphs import Graph, count_ops, relative_error
from paths import ROOT
from tensorflow_graphs import Graph as TensorFlowGraph

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.frontends import neon
from ngraph.runtime.export.description import ErrorCode
from ngraph.support.platform.cgroups import USUAL_FILES
from ngraph.tools import cli

EXAMPLES = ROOT / "examples"
MNIST = EXAMPLES.parents[1] / "shared" / "data" / "mnist"
ODD_NAME = "int */ </script> ??/\n"


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


@pytest.fixture(scope="module")
def network():
    """Return a model, its inputs and its reference results.

    The model has a Winograd convolution, a depthwise one, a matmul, and attention to any number of keys.
    """
    g = Graph()
    windows = [axes.Window(Axis(tap, 3), along, before=1, after=1) for tap, along in ("RH", "SW")]
    x = g.conv(g.input(H=23, W=22, I=32), g.weight(R=3, S=3, I=32, C=33), "I", windows)
    x = g.conv(g.apply("tanh", g.apply("mul", x, 0.05)), g.weight(R=3, S=3, C=33), [], windows)
    q = g.dot(g.merge(x, "HW", "M"), g.weight(C=33, K=18), "C")
    scores = g.apply("mul", g.dot(q, g.input(N=symbol("N"), K=18), "K"), 0.05)
    model = g.model(
        g.dot(g.make(axes.SoftmaxOp, [scores], over=NamesAttr(("N",))), g.input(N=symbol("N"), D=21), "N")
    )
    feed = g.feed(N=150)
    return model, feed, ng.compile(model, device="reference")(*feed)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """Return a model with a variable, random numbers, a check, a libm call and a data-dependent output."""
    g = TensorFlowGraph()
    g.Assign(g.VariableV2(name="total", dtype=np.float32), 0.0, name="total/Assign")
    x, place = g.placeholder(ODD_NAME, [None]), g.placeholder("place", [], np.int64)
    g.AssignAdd("total", g.Sin(g.GatherV2(x, place, 0)), name="sum")
    g.Where(g.Greater(x, 0.0), name="positive")
    g.RandomUniform([2], dtype=np.float32, name="noise")
    used = ng.compile(g.proto, outputs=["sum", "positive", "noise"], device="reference")
    used([1], 0)
    path = tmp_path_factory.mktemp("saved") / "counter.ngraph"
    used.save(path)
    return ng.load(path)


@needs("cc")
def test_two_contexts_give_the_jits_bits_and_free_everything(network, tmp_path):
    model, feed, _ = network
    wanted = ng.compile(model)(*feed)
    driver = c_program(model, exported(model, tmp_path), "-fsanitize=address")
    subprocess.run([driver, *c_arguments(model, tmp_path, feed, wanted, 3, 2)], cwd=tmp_path, check=True)
    for context in range(2):
        np.testing.assert_array_equal(c_results(tmp_path, wanted, context), wanted)
    listing = subprocess.check_output(["nm", "net.o"], cwd=tmp_path, text=True)
    defined = sorted(re.findall(r" [A-TV-Z] (\S+)", listing))
    assert defined == ["net_create", "net_destroy", "net_error", "net_output_shape", "net_run"]
    assert re.findall(r" b (\S+)", listing) == ["is_locked", "latest"]  # Only the weights are global.


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_aarch64(network, tmp_path):
    model, feed, wanted = network
    assert [count_ops(model, kind, "aarch64") for kind in (kernels.MixOp, kernels.SoftmaxOp)] == [3, 1]
    driver = c_program(
        model, exported(model, tmp_path, "aarch64"), "-static", compiler="aarch64-linux-gnu-gcc"
    )
    subprocess.run(
        ["qemu-aarch64", driver, *c_arguments(model, tmp_path, feed, wanted)], cwd=tmp_path, check=True
    )
    assert relative_error(c_results(tmp_path, wanted)[0], wanted[0]) < 1e-4


@needs("cc", "qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 machine")
@pytest.mark.parametrize(
    ("target", "fits", "lacks"),
    [
        ("x86-64-v2", "Nehalem", "Penryn"),
        ("x86-64-v3", "Haswell", "IvyBridge"),
        ("x86-64-v4", None, "Haswell"),
    ],
)
def test_a_cpu_that_lacks_the_instructions_is_refused(tmp_path, target, fits, lacks):
    g = Graph()
    model = g.model(g.apply("exp", g.input(N=100)))
    feed = g.feed()
    command = [c_program(model, exported(model, tmp_path, target)), *c_arguments(model, tmp_path, feed, feed)]
    for cpu, code in {fits: 0, lacks: -ErrorCode.WRONG_CPU}.items():
        if cpu:
            done = subprocess.run(["qemu-x86_64", "-cpu", cpu, *command], cwd=tmp_path, capture_output=True)
            assert done.returncode == code


class Library:
    """An exported library. `library("run", ...)` calls its `NAME_run`."""

    def __init__(self, folder, name):
        self._library = ctypes.CDLL(str(folder / f"lib{name}.so"))
        self._name = name
        getattr(self._library, f"{name}_error").restype = ctypes.c_char_p

    def __call__(self, function, *arguments):
        def to_c(argument):
            if isinstance(argument, np.ndarray):
                return ctypes.c_void_p(argument.ctypes.data)
            if isinstance(argument, int):
                return ctypes.c_int64(argument)
            return bytes(argument) if isinstance(argument, Path) else argument

        return getattr(self._library, f"{self._name}_{function}")(*map(to_c, arguments))


@needs("cc")
def test_state_data_dependent_outputs_and_errors(counter, tmp_path):
    call = Library(exported(counter, tmp_path, name="tally"), "tally")
    jit = ng.compile(counter)
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", "-std=c99", tmp_path / "tally.h"], check=True)
    context = ctypes.c_void_p()
    weights = (tmp_path / "tally.weights").read_bytes()
    altered = weights[:-64] + b"\x01" + weights[-63:]
    for wrong in (weights[:-1], weights + b"\0", altered, b""):
        (tmp_path / "wrong").write_bytes(wrong)
        assert call("create", ctypes.byref(context), tmp_path / "wrong", 1) == ErrorCode.WRONG_WEIGHTS
    for unreadable in (tmp_path / "absent", tmp_path):
        assert (call("create", ctypes.byref(context), unreadable, 1), context.value) == (
            ErrorCode.CANNOT_READ,
            None,
        )
    assert call("create", ctypes.byref(context), tmp_path / "tally.weights", 0) == 0

    x = np.float32([1, -2, 3])
    # The library writes its results into these.
    total = np.zeros((), np.float32)
    noise = np.zeros(2, np.float32)
    places = np.zeros(3, np.int64)
    count = np.zeros((), np.int64)
    shape = np.zeros(2, np.int64)

    def run(length=3, place=2, capacity=3, context=context, x=x, places=places, noise=noise):
        return call("run", context, length, x, np.array(place), total, places, capacity, count, noise)

    for _ in range(2):
        assert b"out of range" in call("error", run(place=3))
        assert (run(), call("output_shape", context, 3, 1, shape)) == (0, 0)
        for got, wanted in zip((total, places[:count].reshape(shape), noise), jit(x, 2), strict=True):
            np.testing.assert_array_equal(got, wanted)
    assert (run(capacity=1), count) == (ErrorCode.TOO_SMALL, 2)
    assert [run(-1), run(2**62), run(context=None)] == [
        ErrorCode.BAD_LENGTH,
        ErrorCode.BAD_LENGTH,
        ErrorCode.BAD_ARGUMENT,
    ]
    assert [run(x=None), run(places=None), run(noise=None)] == [ErrorCode.BAD_ARGUMENT] * 3
    assert run(places=None, capacity=0) == ErrorCode.TOO_SMALL
    assert b"out of range" in call("error", run(length=0, x=None))
    assert call("output_shape", context, 3, 3, shape) == ErrorCode.BAD_ARGUMENT
    assert [call("error", code) for code in (0, 999, -999)] == [
        b"success",
        *[b"there is no such error code"] * 2,
    ]
    call("destroy", context)


@needs("cc")
def test_a_call_on_a_busy_context_is_refused_and_disturbs_nothing(tmp_path):
    g = Graph()
    hidden = g.apply("tanh", g.dot(g.input(N=512, K=64), g.input(K=64, M=512), "K"))
    call = Library(exported(g.model(g.dot(hidden, g.input(M=512, D=64), "M")), tmp_path), "net")
    context = ctypes.c_void_p()
    refusals = []
    assert call("create", ctypes.byref(context), tmp_path / "net.weights", 2) == 0

    def work(sign):
        x, w, v = g.feed()
        wanted = sign * np.tanh(np.float64(x) @ w) @ v
        x = x * np.float32(sign)
        for _ in range(5000):
            y = np.zeros((512, 64), np.float32)
            if code := call("run", context, x, w, v, y):
                refusals.append((code, y.any()))
            else:
                assert relative_error(y, np.float32(wanted)) < 1e-4
            if len(refusals) >= 20:
                return

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (1, -1)))
    assert set(refusals) == {(ErrorCode.BUSY, False)}
    assert b"another call is using this context" in call("error", ErrorCode.BUSY)
    assert call("run", context, *g.feed(), np.zeros((512, 64), np.float32)) == 0
    call("destroy", context)


@needs("cc")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_by_default_there_is_a_thread_for_each_allowed_core(tmp_path):
    g = Graph()
    model = g.model(g.apply("exp", g.input(N=2**20)))
    call = Library(exported(model, tmp_path), "net")
    (x,) = g.feed()
    y = np.empty_like(x)
    allowed = os.sched_getaffinity(0)
    context = ctypes.c_void_p()
    for cores in (1, 2):
        os.sched_setaffinity(0, sorted(allowed)[:cores])
        try:
            assert call("create", ctypes.byref(context), tmp_path / "net.weights", 0) == 0
        finally:
            os.sched_setaffinity(0, allowed)
        before = set(os.listdir("/proc/self/task"))
        assert call("run", context, x, y) == 0
        assert len(set(os.listdir("/proc/self/task")) - before) == cores - 1
        call("destroy", context)


@pytest.mark.parametrize("name", ["m", "timer", "pthread", "ngraph"])
def test_a_name_that_the_system_uses_is_refused(counter, tmp_path, name):
    with pytest.raises(ng.NGraphError, match="that no library has"):
        exported(counter, tmp_path, name=name)


def test_a_file_in_place_of_the_folder_is_refused(counter, tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(ng.NGraphError, match="a file has that name"):
        exported(counter, tmp_path / "out")


def test_without_a_linker_the_object_is_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CC", "absent-cc")
    text = "func.func @f(%x: !axes.tensor<f32>) -> !axes.tensor<f32> { func.return %x : !axes.tensor<f32> }"
    (tmp_path / "f.mlir").write_text(text)
    arguments = ["export", str(tmp_path / "f.mlir"), "-o", str(tmp_path / "out"), "--name"]
    assert (cli.main([*arguments, "my-net"]), cli.main([*arguments, "net"])) == (1, 0)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["net.h", "net.o", "net.weights"]
    assert re.search(
        r"C identifier.*Link it with:\n  absent-cc .*net.o -shared", capsys.readouterr().err, re.DOTALL
    )


@needs("node", "wasm-ld")
def test_webassembly(network, tmp_path):
    model, feed, (wanted,) = network
    inputs = ", ".join(
        f"{spec.name}: {{ data: new Float32Array({x.ravel().tolist()}), shape: {list(x.shape)} }}"
        for spec, x in zip(model.inputs, feed, strict=True)
    )
    swapped = inputs.replace("[150, 21]", "[21, 150]")
    mismatch = f"try {{ net.run({{ {swapped} }}); }} catch (error) {{ return error.message; }}"
    assert "has the shape [21,150], not [150,21]" in in_node(exported(model, tmp_path, "wasm32"), mismatch)
    (y,) = in_node(tmp_path, f"return net.run({{ {inputs} }});").values()
    assert relative_error(np.float32(y["data"]).reshape(y["shape"]), wanted) < 1e-4


@needs("node", "wasm-ld")
def test_webassembly_state_data_dependent_outputs_and_errors(counter, tmp_path):
    script = f"""
        const x = {{ data: Float32Array.of(1, -2, 3), shape: [3] }};
        const run = (x, place) => net.run({{ {ODD_NAME!r}: x, place: BigInt64Array.of(place) }});
        const refusal = async (act) => {{ try {{ await act(); }} catch (error) {{ return error.message; }} }};
        const weights = (await import("node:fs")).readFileSync("net.weights");
        weights[70] ^= 1;
        const acts = [() => run(x, 3n), () => run(x.data, 0n), () => run([1], 0n), () => load({{ weights }})];
        return [await Promise.all(acts.map(refusal)), run(x, 2n), run(x, 2n)];"""
    refusals, *calls = in_node(exported(counter, tmp_path, "wasm32"), script)
    for message, words in zip(
        refusals, ["out of range", "needs a shape", "a Float32Array", "altered"], strict=True
    ):
        assert words in message
    jit = ng.compile(counter)
    for results in calls:
        for got, wanted in zip(results.values(), jit([1, -2, 3], 2), strict=True):
            np.testing.assert_allclose(np.reshape(got["data"], got["shape"]), wanted, 1e-6)


@needs("cc")
@pytest.mark.skipif(not MNIST.exists(), reason="needs MNIST in ../shared/data/mnist")
def test_the_c_example_classifies_with_a_trained_network(tmp_path):
    training = [sys.executable, EXAMPLES / "mnist" / "mnist_mlp.py", "-w", MNIST, "-r", "0", "-t", "400"]
    subprocess.run([*training, "--save", "digits.ngraph"], cwd=tmp_path, check=True, capture_output=True)
    exported(ng.load(tmp_path / "digits.ngraph"), tmp_path)
    building = [
        "cc",
        "-Wall",
        "-Werror",
        EXAMPLES / "deploy" / "classify.c",
        "-I.",
        "-L.",
        "-lnet",
        "-Wl,-rpath,.",
    ]
    subprocess.run(building, cwd=tmp_path, check=True)
    test = neon.MNIST(MNIST).load_data()[1]
    for i, image in enumerate(test["image"]["data"][:4]):
        (tmp_path / f"{i}.pgm").write_bytes(b"P5\n28 28\n255\n" + image.astype(np.uint8).tobytes())
    printed = subprocess.check_output(
        ["./a.out", "net.weights", *(f"{i}.pgm" for i in range(4))], cwd=tmp_path
    )
    digits = [int(digit) for digit in re.findall(rb": (\d)", printed)]
    assert digits == test["label"]["data"][:4].tolist()


def weighty_library(folder):
    """Return a library with 4 MB of weights, and a function that calls it, checks, and gives the code."""
    g = Graph()
    call = Library(exported(g.model(g.dot(g.input(K=1024), g.weight(K=1024, N=1024), "K")), folder), "net")
    (x,) = g.feed()

    def run(context):
        y = np.zeros(1024, np.float32)
        code = call("run", context, x, y)
        assert code or relative_error(y, np.float32(np.float64(x) @ g.weights["w0"])) < 1e-5
        return code

    return call, run


def created(call, weights, threads=1):
    context = ctypes.c_void_p()
    assert call("create", ctypes.byref(context), weights, threads) == 0
    return context


@needs("cc")
def test_contexts_share_one_mapping_until_the_last_is_destroyed(tmp_path):
    call, run = weighty_library(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        contexts = list(pool.map(lambda _: created(call, tmp_path / "net.weights"), range(8)))
    for context in contexts:
        assert Path("/proc/self/maps").read_text().count(str(tmp_path / "net.weights")) == 1
        assert run(context) == 0
        call("destroy", context)
    assert str(tmp_path / "net.weights") not in Path("/proc/self/maps").read_text()


@needs("cc")
def test_a_weights_file_that_is_overwritten_or_cut_is_not_used(tmp_path):
    call, run = weighty_library(tmp_path)
    weights = tmp_path / "net.weights"
    copy = Path(shutil.copy(weights, tmp_path / "copy"))
    first = created(call, weights)
    second = created(call, copy)
    os.utime(weights, (1, 1))
    assert run(first) == 0
    for damaged in (bytes(copy.stat().st_size), b""):
        weights.write_bytes(damaged)
        assert run(first) == ErrorCode.WRONG_WEIGHTS
    copy.unlink()
    assert run(second) == 0
    for context in (first, second):
        call("destroy", context)


@needs("cc")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("membership", "files", "is_one_core"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, True),
        ("0::/", {"cpu.max": "100000 100000"}, True),
        ("0::/a", {"a/cpu.max": "100001 100000"}, False),
        ("3:cpu,cpuacct:/hidden", {"cpu/cpu.cfs_quota_us": "1000", "cpu/cpu.cfs_period_us": "1000"}, True),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, False),
        ("3:cpuset:/a", {"a/cpu.max": "1 100000"}, False),
    ],
)
def test_the_default_threads_respect_a_quota(tmp_path, monkeypatch, membership, files, is_one_core):
    for name, path in USUAL_FILES.items():
        monkeypatch.setitem(USUAL_FILES, name, re.sub("^/sys/fs/cgroup|^/proc/self", str(tmp_path), path))
    for name, content in (files | {"cgroup": f"5:memory:/x\n{membership}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    call, run = weighty_library(tmp_path)
    context = created(call, tmp_path / "net.weights", threads=0)
    before = set(os.listdir("/proc/self/task"))
    assert run(context) == 0
    assert (set(os.listdir("/proc/self/task")) <= before) == is_one_core
    call("destroy", context)
