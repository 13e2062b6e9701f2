"""The emulator catches missing barriers, bad launches and, with its sanitiser, stray memory accesses."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from graphs import Graph, relative_error

import ngraph as ng
from ngraph.backends.cuda.emulator import Emulator
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NamesAttr
from ngraph.support.dtypes import F32

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")


def edit_source(monkeypatch, change):
    """Make the emulator compile `change(source)` in place of each generated source."""
    load = Emulator.load

    def load_changed(self, source, names):
        assert change(source) != source
        return load(self, change(source), names)

    monkeypatch.setattr(Emulator, "load", load_changed)


def matches_reference(model, feed):
    (got,) = ng.compile(model, device="cuda-emulator")(*feed)
    (want,) = ng.compile(model, device="reference")(*feed)
    return not np.isnan(got).any() and relative_error(got, want) < 1e-5


def test_the_reversed_order_catches_a_missing_barrier(monkeypatch):
    """Without its barrier, the last warp still finds the others' totals, but only if it runs last."""
    g = Graph()
    model = g.model(g.reduce("sum", g.input(R=3, C=4096), "C"))
    feed = g.feed()
    # With the threads renumbered, the last warp writes the result, and not the first.
    edit_source(monkeypatch, lambda source: source.replace("threadIdx.x;", "255 - threadIdx.x;"))
    for order in ("", "reverse"):
        monkeypatch.setenv("NGRAPH_EMULATOR", order)
        assert matches_reference(model, feed)
    edit_source(monkeypatch, lambda source: source.replace("__syncthreads();", ""))
    verdicts = {}
    for order in ("", "reverse"):
        monkeypatch.setenv("NGRAPH_EMULATOR", order)
        verdicts[order] = matches_reference(model, feed)
    assert verdicts == {"": True, "reverse": False}


@pytest.mark.parametrize("order", ["", "reverse"])
def test_a_tile_needs_the_barrier_in_its_loop(monkeypatch, order):
    g = Graph()
    model = g.model(g.dot(g.input(M=64, K=96), g.input(K=96, N=64), "K"))
    monkeypatch.setenv("NGRAPH_EMULATOR", order)
    edit_source(monkeypatch, lambda source: "".join(source.rsplit("__syncthreads();", 1)))
    assert not matches_reference(model, g.feed())


@pytest.mark.parametrize(
    ("body", "grid", "arguments", "message"),
    [
        ("if (threadIdx.x < 7) __syncwarp();", (1, 32), [0], "lanes of a warp do not all reach"),
        ("if (threadIdx.x < 32) __syncthreads();", (1, 64), [0], "some warps finished while others wait"),
        ("", (1, 32), [0, 0], "wrong number of arguments"),
        ("", (0, 32), [0], "a GPU would refuse"),
        ("", (1, 2048), [0], "a GPU would refuse"),
    ],
)
def test_a_bad_launch_is_stopped_and_the_next_one_runs(body, grid, arguments, message):
    driver = Emulator()
    source = f"""
        extern "C" __global__ void bad(int *) {{ {body} }}
        extern "C" __global__ void good(float *x) {{ __syncthreads(); x[threadIdx.x] = threadIdx.x; }}
    """
    kernels = driver.load(source, ["bad", "good"])
    x = driver.empty([64], F32)
    with pytest.raises(ng.NGraphError, match=message):
        kernels["bad"](*grid, arguments)
    assert np.isnan(x).all()
    kernels["good"](1, 64, [driver.address(x)])
    np.testing.assert_array_equal(x, np.arange(64))


def programs():
    """Yield a model, its feed and a precision for each schedule, at lengths that leave partial tiles."""
    for dtype, precision in ((np.float32, None), (np.float32, "tf32"), (ml_dtypes.bfloat16, None)):
        g = Graph()
        y = g.dot(g.input(dtype, M=77, K=72), g.weight(dtype, K=72, N=50), "K")
        yield g.model(g.apply("tanh", y)), g.feed(), precision
    g = Graph()
    rows = g.make(axes.SoftmaxOp, [g.input(R=5, C=1500)], over=NamesAttr(("C",)))
    found = g.gather(g.weight(V=3, F=300), {"V": g.input(np.int32, T=7)})
    long_sum = g.reduce("sum", g.input(N=100_003), "N")
    elementwise = g.apply("exp", g.input(P=1003))
    yield g.model(rows, found, long_sum, elementwise), g.feed(), None


PLANTED = {
    "global overrun": ("< (uidx)77", "< (uidx)78", "heap-buffer-overflow"),
    "shared overrun": ("[1152];", "[1100];", "global-buffer-overflow"),
    "misalignment": ("*)(p0 + ", "*)(p0 + (threadIdx.x == 0 && blockIdx.x == 0) + ", "misaligned address"),
}
"""The text that each fault replaces in the source, its replacement, and what the sanitiser then reports."""


def run_sanitized(planted):
    """Run this file as a script under the sanitiser, with the named fault of `PLANTED`, if any."""
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(library).is_absolute():
        pytest.skip("g++ has no AddressSanitizer here")
    # Its hook for C++ exceptions needs their library to be loaded from the start.
    settings = {
        "LD_PRELOAD": f"{library} libstdc++.so.6",
        "ASAN_OPTIONS": "detect_leaks=0",
        "NGRAPH_EMULATOR": "sanitize",
    }
    command = [sys.executable, __file__, planted]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)


def test_a_sanitized_run_is_clean():
    run = run_sanitized("")
    assert (run.returncode, run.stdout, run.stderr) == (0, "ran\n" * 4, "")


@pytest.mark.parametrize("planted", PLANTED)
def test_a_sanitized_run_catches_a_fault(planted):
    run = run_sanitized(planted)
    _, _, report = PLANTED[planted]
    assert run.returncode and report in run.stderr


def test_sanitizing_says_what_it_needs(monkeypatch):
    monkeypatch.setenv("NGRAPH_EMULATOR", "sanitize")
    with pytest.raises(ng.NGraphError, match="LD_PRELOAD"):
        ng.compile(next(programs())[0], device="cuda-emulator")


def test_without_a_compiler_it_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ng.NGraphError, match=r"needs g\+\+"):
        ng.compile(next(programs())[0], device="cuda-emulator")


if __name__ == "__main__":
    if sys.argv[1]:
        old, new, _ = PLANTED[sys.argv[1]]
        edit_source(pytest.MonkeyPatch(), lambda source: source.replace(old, new))
    for model, feed, precision in programs():
        ng.compile(model, device="cuda-emulator", precision=precision)(*feed)
        print("ran")
