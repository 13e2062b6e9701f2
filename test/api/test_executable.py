"""`ng.compile`, and calling what it returns."""

import os
import pickle
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from graphs import relative_error
from onnx_models import parsed
from paths import FIXTURES

import ngraph as ng
from ngraph.support import settings
from ngraph.support.platform.cgroups import cgroup_bytes, cgroup_cores
from ngraph.transforms.pipeline import OPTIONAL

MLP = FIXTURES / "mlp_v1.mlir"

ADD = """
func.func @add(%x_1: !axes.tensor<N:?, F:3, f32>, %self: !axes.tensor<N:?, i32>)
    -> !axes.tensor<N:?, F:3, f32> {
  %0 = axes.cast %self : !axes.tensor<N:?, f32>
  %1 = axes.add %x_1, %0 : !axes.tensor<N:?, F:3, f32>
  func.return %1 : !axes.tensor<N:?, F:3, f32>
}
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
K = np.array([10, 20], np.int32)
SUM = X + K[:, None].astype(np.float32)


@pytest.fixture(scope="module", params=["cpu", "reference"])
def host_device(request):
    return request.param


@pytest.fixture(scope="module")
def add(host_device):
    return ng.compile(ADD, device=host_device)


def batch(n):
    return np.random.default_rng(n).standard_normal((n, 20), np.float32)


def test_a_dynamic_batch_is_compiled_once():
    compiled, reference = ng.compile(MLP), ng.compile(MLP, device="reference")
    for n in (0, 1, 7, 128):
        (got,) = compiled(batch(n))
        (want,) = reference(batch(n))
        assert got.shape == (n, 10)
        assert relative_error(got, want) < 1e-5
        assert compiled.stats.peak_live_bytes <= compiled.stats.arena_bytes <= 256 * (n + 1)
    assert compiled.stats.compilations == 1
    assert (compiled.stats.kernels, compiled.stats.copies) == (3, 0)


@pytest.mark.parametrize("name", [*OPTIONAL, "fuse-rows"])
def test_an_optional_pass_changes_no_answer(name):
    assert relative_error(ng.compile(MLP, disable=name)(batch(9))[0], ng.compile(MLP)(batch(9))[0]) < 1e-5


def test_disabling_fusion_launches_more_kernels():
    assert ng.compile(MLP, disable=["fusion"]).stats.kernels == 10


def test_inputs_and_outputs_are_described(add):
    assert [str(spec) for spec in add.inputs] == ["x_1: float32[N, 3]", "self: int32[N]"]
    assert (add.outputs[0].name, add.outputs[0].dtype, add.outputs[0].shape) == (
        "output0",
        np.float32,
        ("N", 3),
    )


class DlpackArray:
    """An array of another library, which offers only DLPack."""

    def __dlpack__(self, **options):
        return X.__dlpack__(**options)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


@pytest.mark.parametrize(
    "x",
    [
        X.tolist(),
        X.astype(np.float64),
        X.astype(np.float16),
        X.astype(np.uint8),
        X.astype(">f4"),
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        np.frombuffer(b"?" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        DlpackArray(),
    ],
    ids=["list", "f64", "f16", "u8", "big-endian", "fortran", "reversed", "unaligned-read-only", "dlpack"],
)
def test_any_form_of_array_is_taken(add, x):
    results = add(x, self=[10, 20])
    assert isinstance(results, tuple)
    np.testing.assert_array_equal(results[0], SUM, strict=True)


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ((X.T, K), {}, "input 'x_1': expected float32[N, 3], but got float32[3, 2]"),
        ((X[0], K), {}, "input 'x_1': expected float32[N, 3], but got float32[3]"),
        ((X, K[:1]), {}, "input 'self': expected int32[N], but got int32[1], while input 'x_1' has N = 2"),
        ((X, K * 1.0), {}, "input 'self': expected int32[N], but got float64[2]; floats are never rounded"),
        ((X, [1, 2**40]), {}, "got int64[2] that holds 1099511627776, which int32 cannot"),
        ((X * 1j, K), {}, "got complex64[2, 3]; its elements are not real numbers"),
        ((X, ["a", "b"]), {}, "its elements are not real numbers"),
        ((X, None), {}, "input 'self': expected int32[N], but got object[]"),
        (([[1, 2, 3], [4]], K), {}, "input 'x_1': expected float32[N, 3], but got a list that is no array"),
        ((np.ma.masked_less(X, 1), K), {}, "it has masked elements"),
        ((X,), {}, "no value came for input 'self'; the model takes x_1: float32[N, 3]; self: int32[N]"),
        ((X, K, K), {}, "too many inputs: 3 came"),
        ((X, K), {"x": X}, "there is no input 'x'"),
        ((X, K), {"x_1": X}, "input 'x_1' is given twice"),
    ],
)
def test_a_wrong_input_is_named(add, positional, named, message):
    with pytest.raises(ng.NGraphError, match=re.escape(message)) as caught:
        add(*positional, **named)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "there is no device 'tpu'; choose from cpu, cuda, gpu, cuda-emulator, reference"),
        ({"threads": 0}, "threads must be a whole number of at least 1"),
        ({"disable": ["layout"]}, "cannot disable 'layout'; the optional passes are"),
        ({"precision": "tf32"}, "precision 'tf32' is not available on the cpu device"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ng.NGraphError, match=message):
        ng.compile(ADD, **options)


def test_results_share_no_memory(host_device):
    tensor = "!axes.tensor<A:2, f32>"
    compiled = ng.compile(
        f"""func.func @f(%x: {tensor}) -> ({tensor}, {tensor}, {tensor}, {tensor}) {{
          %c = axes.constant [1.0, 2.0] : {tensor}
          %y = axes.neg %x : {tensor}
          func.return %x, %c, %y, %y : {tensor}, {tensor}, {tensor}, {tensor}
        }}""",
        device=host_device,
    )
    x = np.array([3, 4], np.float32)
    for _ in range(2):
        for result, want in zip(compiled(x), ([3, 4], [1, 2], [-3, -4], [-3, -4]), strict=True):
            assert result.tolist() == want
            result[:] = 0


@pytest.mark.parametrize("width", [1, 40])
def test_an_index_out_of_range_fails_that_call_alone(host_device, width):
    result = f"!axes.tensor<N:?, F:{width}, f32>"
    compiled = ng.compile(
        f"""func.func @f(%t: !axes.tensor<V:5, F:{width}, f32>, %ids: !axes.tensor<N:?, i64>) -> {result} {{
          %0 = axes.gather %t at %ids along [V] : {result}
          func.return %0 : {result}
        }}""",
        device=host_device,
    )
    table = np.arange(5 * width, dtype=np.float32).reshape(5, width)
    for wrong in (5, -6, 2**62, -(2**63)):
        with pytest.raises(
            ng.NGraphError, match="<text>:2:11: an index is out of range for axis 'V', whose length is 5"
        ):
            compiled(table, [0] * 5000 + [wrong])
    np.testing.assert_array_equal(compiled(table, [4, -5, -1])[0], table[[4, 0, 4]])


def test_lengths_that_cannot_be_proved_equal_are_checked_in_each_call(host_device):
    compiled = ng.compile(
        """func.func @f(%x: !axes.tensor<F:?, f32>) -> !axes.tensor<A:2, B:?F floordiv 2, f32> {
          %0 = axes.split %x F into [A, B] : !axes.tensor<A:2, B:?F floordiv 2, f32>
          func.return %0 : !axes.tensor<A:2, B:?F floordiv 2, f32>
        }""",
        device=host_device,
    )
    assert compiled(np.arange(4))[0].tolist() == [[0, 1], [2, 3]]
    with pytest.raises(
        ng.NGraphError, match=r"<text>:2:11: axis 'F' has length \?F, but its parts .* \(here \?F = 5\)"
    ):
        compiled(np.arange(5))


@pytest.mark.parametrize("length", [2**20, 2**21, 2**22])
def test_a_tensor_too_large_for_the_machine_is_an_error(length):
    cube = "!axes.tensor<A:?, B:?A, C:?A, f32>"
    compiled = ng.compile(
        f"""func.func @f(%x: !axes.tensor<A:?, f32>) -> (!axes.tensor<f32>, !axes.tensor<f32>) {{
          %0 = axes.broadcast %x : {cube}
          %1 = axes.exp %0 : {cube}
          %2 = axes.reduce sum %1 over [A, B, C] : !axes.tensor<f32>
          %3 = axes.reduce max %1 over [A, B, C] : !axes.tensor<f32>
          func.return %2, %3 : !axes.tensor<f32>, !axes.tensor<f32>
        }}"""
    )
    with pytest.raises(ng.NGraphError, match="not enough memory"):
        compiled(np.zeros(length, np.float32))
    assert compiled(np.zeros(3)) == (27, 1)


def test_any_thread_count_gives_the_same_bits():
    results = {ng.compile(MLP, threads=threads)(batch(3001))[0].tobytes() for threads in (1, 2, 3, 7)}
    assert len(results) == 1


def test_many_threads_share_one_executable():
    compiled = ng.compile(MLP, threads=2)
    inputs = [batch(n) for n in (1, 50, 700, 2000)]
    wanted = [compiled(x)[0] for x in inputs]
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda i: np.array_equal(compiled(inputs[i % 4])[0], wanted[i % 4]), range(600)))


def run_script(script, **environment):
    """Run Python in a new process, with `ng`, `MLP` and an input `x` defined."""
    prelude = (
        f"import os, time, numpy as np, ngraph as ng\nMLP = {str(MLP)!r}\nx = np.ones((2000, 20), 'f')\n"
    )
    command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads in /proc")
@pytest.mark.posix("fork")
def test_workers_start_on_demand_sleep_when_idle_and_return_after_fork():
    done = run_script(
        """
        def threads():
            return set(os.listdir("/proc/self/task"))

        compiled, before = ng.compile(MLP), threads()
        (want,) = compiled(x)
        workers = threads() - before
        assert len(workers) == 2, workers
        while any(open(f"/proc/self/task/{t}/stat").read().rsplit(")")[1].split()[0] != "S" for t in workers):
            time.sleep(0.01)
        if os.fork() == 0:
            os._exit(0 if (compiled(x)[0] == want).all() and len(threads()) == 3 else 1)
        assert os.wait()[1] == 0
        assert (compiled(x)[0] == want).all()
        """,
        NGRAPH_NUM_THREADS="3",
    )
    assert done.returncode == 0, done.stderr


def test_each_debug_level_prints_more():
    marks = ["machine code", "kernels.launch", "// After tile", ".globl"]
    for level in range(5):
        printed = run_script("ng.compile(MLP)", NGRAPH_DEBUG=str(level)).stderr
        assert [mark in printed for mark in marks] == [position < level for position in range(4)]


def test_a_wrong_thread_setting_is_named(monkeypatch):
    monkeypatch.setenv("NGRAPH_NUM_THREADS", "many")
    with pytest.raises(
        ng.NGraphError, match="NGRAPH_NUM_THREADS must be a whole number of at least 1, but is 'many'"
    ):
        ng.compile(ADD)


# The contents of /proc/self/cgroup and /proc/self/mountinfo, under each version of cgroups.
V2 = "0::/a/b\n", "30 20 0:26 / {} rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = "3:cpuset:/\n2:cpu,cpuacct:/a/b\n0::/\n", "30 20 0:26 / {} rw - cgroup cgroup rw,cpu,cpuacct\n"


@pytest.mark.parametrize(
    ("version", "files", "cores"),
    [
        (V2, {"cpu.max": "150000 100000\n"}, 2),
        (V2, {"a/b/cpu.max": "max 100000\n"}, None),
        (V2, {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "300000 100000\n", "c/cpu.max": "1 1\n"}, 3),
        ((V2[0], V2[1].replace(" / ", " /a ")), {"b/cpu.max": "400000 100000\n"}, 4),
        (("0::/../c\n", V2[1]), {"../c/cpu.max": "1 1\n"}, None),
        (V1, {"a/cpu.cfs_quota_us": "50000\n", "a/cpu.cfs_period_us": "100000\n"}, 1),
        (V1, {"a/b/cpu.cfs_quota_us": "-1\n", "a/b/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
@pytest.mark.posix("cgroups")
def test_the_tightest_cgroup_quota_is_found(tmp_path, version, files, cores):
    cgroup, mountinfo = version
    (tmp_path / "cgroup").write_text(cgroup)
    (tmp_path / "mountinfo").write_text(mountinfo.format(tmp_path / "mount"))
    for name, text in files.items():
        (tmp_path / "mount" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mount" / name).write_text(text)
    assert cgroup_cores(tmp_path) == cores


def test_the_tightest_cgroup_memory_limit_is_found(tmp_path):
    (tmp_path / "cgroup").write_text(V2[0])
    (tmp_path / "mountinfo").write_text(V2[1].format(tmp_path))
    (tmp_path / "a" / "b").mkdir(parents=True)
    for folder, limit in {".": "9000", "a": "4000", "a/b": "max"}.items():
        (tmp_path / folder / "memory.max").write_text(f"{limit}\n")
    assert cgroup_bytes(tmp_path) == 4000


@pytest.mark.parametrize(("allowed", "quota", "threads"), [(6, None, 6), (6, 4, 4), (3, 4, 3)])
def test_the_thread_count_follows_affinity_and_the_quota(allowed, quota, threads, monkeypatch):
    monkeypatch.delenv("NGRAPH_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setattr(settings, "cgroup_cores", lambda: quota)
    assert ng.compile(ADD, device="reference")._options.threads == threads


def test_inputs_may_come_in_a_dict_and_results_go_by_name():
    text = "net (float[N] a, float[N] b) => (sum, difference) { sum = Add(a, b)  difference = Sub(a, b) }"
    compiled = ng.compile(parsed(text), shapes={"N": 1})
    results = compiled({"b": [1], "a": [3]})
    assert isinstance(results, tuple)
    assert (results[1], results["difference"], results[:1]) == ([2], [2], ([4],))
    assert ("sum" in results, "product" in results) == (True, False)
    assert dict(pickle.loads(pickle.dumps(results))) == {"sum": [4], "difference": [2]}
    assert [spec.shape for spec in compiled.inputs] == [(1,), (1,)]
    with pytest.raises(KeyError, match="no output 'product'; the outputs are sum, difference"):
        results["product"]
    with pytest.raises(ng.NGraphError, match="there is no input 'c'"):
        compiled({"a": [3], "c": [1]})
