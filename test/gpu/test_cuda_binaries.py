"""Checks on the machine code that NVRTC makes of the kernels. They need no GPU."""

import re
import subprocess
from importlib.metadata import files
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from graphs import Graph
from networks import cnn_training_step, minilm, resnet18
from paths import FIXTURES
from random_graphs import RandomGraph

import ngraph as ng
from ngraph.backends.cuda import nvrtc
from ngraph.backends.cuda.emitter import emit
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NamesAttr
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.transforms import pipeline
from ngraph.transforms.kernels.time_kernels import TimeKernels

pytest.importorskip("cupy_backends", reason="NVRTC is reached through cupy")

each_architecture = pytest.mark.parametrize(
    "architecture", [pytest.param("sm_80", marks=pytest.mark.long), "sm_90"]
)


def emit_cuda(program, architecture, precision="f32"):
    module = program.module.clone()
    pipeline.run(pipeline.CudaPipeline.passes, module, architecture, precision=precision)
    return emit(module)


@pytest.fixture
def assemble(tmp_path, monkeypatch):
    """Return a function that gives each kernel's disassembly, after checking that no contraction spills."""
    monkeypatch.setenv("NGRAPH_VERIFY", "0")
    nvdisasm = next(path for path in files("nvidia-cuda-nvdisasm") if path.name == "nvdisasm").locate()

    def assemble(program, architecture, precision="f32"):
        emitted = emit_cuda(program, architecture, precision)
        cubin, log = nvrtc.compile_cubin(emitted.source, architecture, ["--ptxas-options=-v", "--no-cache"])
        usage = dict(re.findall(r"properties for (k_\w+)\n\D*(\d+ bytes stack frame, .* spill loads)", log))
        assert usage.keys() == set(emitted.kernels.values())
        for name, local_memory in usage.items():
            if "contract" in name:
                assert set(re.findall(r"\d+", local_memory)) == {"0"}, name
        (tmp_path / "kernels.cubin").write_bytes(cubin)
        listing = subprocess.check_output([nvdisasm, "-c", tmp_path / "kernels.cubin"], text=True)
        return {name: listing.split(f".text.{name}:")[1].split(".section")[0] for name in usage}

    return assemble


@each_architecture
@pytest.mark.parametrize("network", [resnet18, minilm])
def test_a_network_compiles_without_spills(assemble, architecture, network):
    proto, feed = network()
    program = ng.load(proto, shapes={name: x.shape for name, x in feed.items()})._runtime_model.general
    contractions = [code for name, code in assemble(program, architecture).items() if "contract" in name]
    assert len(contractions) >= 6
    for code in contractions:
        assert "FFMA" in code and "HMMA" not in code and "LDS.128" in code
    assert all("LDG.E.128" in code for code in contractions)


@each_architecture
@pytest.mark.parametrize("precision", ["f32", "tf32"])
def test_training_steps_compile_without_spills(assemble, architecture, precision):
    reference = ng.transformers.make_transformer_factory("reference")()
    for widths in ([], [32, 64]):  # With no convolutions it is one dense layer.
        step, _ = cnn_training_step(reference, 64, 16, widths, True)
        codes = assemble(step._program, architecture, precision)
        assert {"HMMA" in code for name, code in codes.items() if "contract" in name} == {precision == "tf32"}


@each_architecture
@pytest.mark.parametrize("rows", [4096, symbol("M")], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("dtype", "precision", "instructions"),
    [
        (np.float32, "f32", ["FFMA", "LDS.128", "STG.E.128"]),
        (np.float32, "tf32", ["HMMA.1688.F32.TF32"]),
        (np.float16, "f32", ["HMMA.16816.F32 ", "LDSM.16.M88.4", "LDSM.16.MT88.4"]),
        (ml_dtypes.bfloat16, "f32", ["HMMA.16816.F32.BF16", "LDSM.16.M88.4", "LDSM.16.MT88.4"]),
        (np.float64, "f32", ["DFMA"]),
    ],
)
def test_a_large_matmul(assemble, architecture, rows, dtype, precision, instructions):
    g = Graph()
    y = g.dot(g.input(dtype, M=rows, K=4096), g.input(dtype, K=4096, N=4096), "K")
    (code,) = assemble(g.model(y)._runtime_model.general, architecture, precision).values()
    assert [each for each in instructions if each not in code] == []
    assert {load.removesuffix(".CONSTANT") for load in re.findall(r"LDG[\w.]*", code)} == {"LDG.E.128"}


@each_architecture
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_kernels_bound_by_memory_move_128_bits_at_a_time(assemble, architecture, dtype):
    g = Graph()
    x, y, z = (g.input(dtype, R=2048, C=2048) for _ in range(3))
    softmax = g.make(axes.SoftmaxOp, [y], over=NamesAttr(("C",)))
    codes = assemble(
        g.model(g.apply("relu", x), softmax, g.reduce("sum", z, "C"))._runtime_model.general, architecture
    )
    assert len(codes) == 3
    for name, code in codes.items():
        assert all(".128" in load for load in re.findall(r"LDG[\w.]*", code)), name
        assert "SHFL" in code or "STG.E.128" in code


@pytest.mark.long
def test_random_graphs_compile():
    for seed in range(2000, 2020):
        source = emit_cuda(RandomGraph(seed).program(), "sm_80").source
        assert nvrtc.compile_cubin(source, "sm_80").cubin.startswith(b"\x7fELF")


def test_a_cubin_is_compiled_once(monkeypatch, tmp_path):
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path))
    source = 'extern "C" __global__ void one(float *x) { *x = 1; }'
    first = nvrtc.cubin_file(source, "sm_90")
    other = nvrtc.cubin_file(source, "sm_80")
    monkeypatch.setattr(nvrtc, "compile_cubin", None)
    assert nvrtc.cubin_file(source, "sm_90") == first != other


@each_architecture
def test_what_a_profile_runs_compiles(architecture):
    module = ng.load(FIXTURES / "mlp_v1.mlir")._runtime_model.general.module
    pipeline.run([*pipeline.GPU_SCHEDULE, TimeKernels, *pipeline.GPU_LOOPS], module, architecture)
    probes = Path(nvrtc.__file__).with_name("probes.cuh").read_text()
    for source, name in ((emit(module).source, b"k_ngX2emark"), (probes, b"stream")):
        assert name in nvrtc.compile_cubin(source, architecture).cubin
