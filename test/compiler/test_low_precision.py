"""Products of narrow types: exact on every target, and no wider in memory than they were stored."""

import shutil
import subprocess

import fuzz_quantized
import numpy as np
import pytest
from exported import c_arguments, c_program, c_results, exported, in_node
from fuzz import outcomes
from graphs import Graph, compile_for, count_ops, runnable_targets

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.runtime.cpu.compiler import compile_program
from ngraph.runtime.devices import Options
from ngraph.runtime.export.description import ErrorCode
from ngraph.support.dtypes import BF16, F16, F32, I8, I32, U8
from ngraph.support.targets import find_target

HAS_BF16 = find_target("host").multiplies_bf16


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def stored(g, values, names):
    weight = g.weight(values.dtype, **dict(zip(names, values.shape, strict=True)))
    g.weights[weight.owner.key.data] = values
    return weight


@pytest.mark.posix("fork")
def test_random_products():
    assert [outcome for outcome in outcomes(range(90), check=fuzz_quantized.check) if outcome.failure] == []


@pytest.mark.on_devices
@pytest.mark.parametrize("seed", range(1000, 1006))
def test_random_products_on_each_device(seed, device):
    fuzz_quantized.check(seed, device.partition(":")[0])


@pytest.fixture(scope="module")
def extreme_layers():
    """Return a model, its input and its exact results, with codes that would saturate a 16-bit sum of two.

    It has a padded convolution of bytes, and a product with 4-bit weights in blocks.
    """
    g = Graph()
    x = g.random.choice([0, 255, 254], (6, 7, 32)).astype(U8)
    filter = g.random.choice([-128, 127], (3, 32, 40)).astype(I8)
    packed = g.random.choice([0, 255, 0xF0, 0x3C], (70, 7, 16)).astype(U8)
    scales = 2.0 ** g.random.integers(-3, 0, (70, 7)).astype(F32)

    codes = g.input(U8, H=6, W=7, C=32)
    one = g.scalar(1, I32)
    image = g.dequantize(codes, one, g.scalar(3, U8))
    weights = g.dequantize(stored(g, filter, "SCK"), one, g.scalar(0, I8))
    convolved = g.conv(image, weights, "C", [axes.Window(Axis("S", 3), "W", before=1, after=1)])
    rows = g.dequantize(g.split(codes, "C", {"J": 16, "F": 2}), g.scalar(1, F32), g.scalar(0, U8))
    nibbles = g.dequantize(
        g.unpack(stored(g, packed, "KWJ"), "F", 4), stored(g, scales, "KW"), g.scalar(8, U8)
    )
    model = g.model(g.reorder(convolved, "HWK"), g.dot(rows, nibbles, "WJF"))

    patches = np.lib.stride_tricks.sliding_window_view(
        np.pad(x - np.int32(3), [(0, 0), (1, 1), (0, 0)]), 3, 1
    )
    unpacked = np.stack([packed % 16, packed // 16], -1).reshape(70, 7, 32) - np.float32(8)
    return (
        model,
        [x],
        [
            np.einsum("hwcs,sck->hwk", patches, filter.astype(I32)),
            np.einsum("hwc,kwc->hk", x.astype(F32), unpacked * scales[..., None]),
        ],
    )


def assert_equal(results, wanted):
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@needs("cc")
@pytest.mark.parametrize("target", runnable_targets())
def test_each_microkernel_of_this_machine_is_exact(extreme_layers, target, tmp_path):
    model, feed, wanted = extreme_layers
    driver = c_program(model, exported(model, tmp_path, target))
    subprocess.run([driver, *c_arguments(model, tmp_path, feed, wanted)], cwd=tmp_path, check=True)
    assert_equal(c_results(tmp_path, wanted), wanted)


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.parametrize(
    ("target", "old_cpu_status"), [("aarch64", 0), ("aarch64-dotprod", -ErrorCode.WRONG_CPU)]
)
def test_neon_is_exact(extreme_layers, target, old_cpu_status, tmp_path):
    model, feed, wanted = extreme_layers
    driver = c_program(model, exported(model, tmp_path, target), "-static", compiler="aarch64-linux-gnu-gcc")
    command = [driver, *c_arguments(model, tmp_path, feed, wanted)]
    subprocess.run(["qemu-aarch64", "-cpu", "neoverse-n1", *command], cwd=tmp_path, check=True)
    assert_equal(c_results(tmp_path, wanted), wanted)
    assert (
        subprocess.run(["qemu-aarch64", "-cpu", "cortex-a53", *command], cwd=tmp_path).returncode
        == old_cpu_status
    )


@needs("cc", "qemu-x86_64")
@pytest.mark.skipif("x86-64-v2" not in runnable_targets(), reason="needs an x86 machine")
def test_a_cpu_without_vnni_is_refused(extreme_layers, tmp_path):
    model, feed, wanted = extreme_layers
    driver = c_program(model, exported(model, tmp_path, "x86-64-v3-vnni"))
    command = ["qemu-x86_64", "-cpu", "Haswell", driver, *c_arguments(model, tmp_path, feed, wanted)]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == -ErrorCode.WRONG_CPU


@needs("node", "wasm-ld")
def test_webassembly_is_exact(extreme_layers, tmp_path):
    model, (x,), wanted = extreme_layers
    script = f"return net.run({{ {model.inputs[0].name!r}: Uint8Array.from({x.ravel().tolist()}) }});"
    results = in_node(exported(model, tmp_path, "wasm32"), script).values()
    assert [y["data"] for y in results] == [y.ravel().tolist() for y in wanted]


def narrow_layer(kind, rows):
    """Return a model of two products that share their input and a gather, all with weights of one kind."""
    g = Graph()

    def weights(names):
        if kind in (F16, BF16):
            return g.cast(stored(g, g.values([256, 256], kind), names), F32)
        if kind == I8:
            return g.dequantize(
                g.weight(I8, **dict.fromkeys(names, 256)), g.weight(**{names[0]: 256}), g.scalar(0, I8)
            )
        codes = g.unpack(g.weight(U8, **{names[0]: 256}, B=8, J=16), "F", 4)
        scales = g.cast(g.weight(F16, **{names[0]: 256}, B=8), F32)
        return g.merge(g.dequantize(codes, scales, g.scalar(8, U8)), "BJF", names[1])

    x = g.gather(weights("VK"), {"V": g.input(I32, M=rows)})
    return g.model(
        g.apply("mul", g.dot(x, weights("NK"), "K"), g.apply("mul", g.dot(x, weights("NK"), "K"), 0.5))
    )


@pytest.mark.parametrize("rows", [1, 64, symbol("M")], ids=str)
@pytest.mark.parametrize("kind", [F16, BF16, I8, "4 bits"], ids=str)
def test_weights_keep_their_width(kind, rows):
    program = narrow_layer(kind, rows)._runtime_model.program()
    prepared = compile_program(program, Options(1)).weights
    # Each scale of 4 bits is small enough to be kept in f32.
    assert sum(x.nbytes for x in prepared) <= 1.12 * sum(x.nbytes for x in program.weights.values())


def test_a_product_of_blocks_stores_no_block_sum():
    g = Graph()
    x = g.dequantize(g.input(I8, M=20, B=64, J=32), g.input(M=20, B=64), g.scalar(0, I8))
    w = g.dequantize(g.weight(I8, N=96, B=64, J=32), g.weight(N=96, B=64), g.scalar(0, I8))
    model = g.model(g.dot(x, w, "BJ"))
    assert compile_for(model).stats.arena_bytes < 20 * 64 * 96
    assert count_ops(model, kernels.DecodeOp) == 0


def test_a_sum_that_could_overflow_i32_stays_in_floats():
    g = Graph()
    depth = 40_000
    one = g.scalar(1, F32)
    x = g.dequantize(g.input(U8, M=2, K=depth), one, g.scalar(0, U8))
    w = g.dequantize(stored(g, np.full((depth, 16), 255, U8), "KN"), one, g.scalar(0, U8))
    (y,) = compile_for(g.model(g.dot(x, w, "K")))(np.full((2, depth), 255, U8))
    np.testing.assert_allclose(y, 255.0 * 255 * depth, rtol=1e-4)


@pytest.mark.on_devices
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_quantize_rounds_to_even_and_saturates(dtype, device):
    g = Graph()
    model = g.model(g.quantize(g.input(N=12), g.scalar(0.5, F32), g.scalar(5, np.dtype(dtype))))
    x = np.float32([0.25, 0.75, -0.25, -0.75, 1.25, -0.0, 1e9, -1e9, np.inf, -np.inf, np.nan, 3e38])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for each in (device, "reference"):
        (codes,) = ng.compile(model, device=each)(x)
        assert codes.tolist() == [5, 7, 5, 3, 7, 5, high, low, high, low, low, high]


def layer():
    g = Graph()
    return g, g.model(g.dot(g.input(M=symbol("M"), K=67), g.weight(K=67, N=40), "K"))


@pytest.mark.skipif(not HAS_BF16, reason="needs a CPU with products of bf16")
def test_bf16_rounds_both_operands_and_sums_in_f32():
    g, model = layer()
    (x,) = g.feed(M=9)
    rounded = [values.astype(BF16).astype(float) for values in (x, g.weights["w0"])]
    np.testing.assert_allclose(ng.compile(model, precision="bf16")(x)[0], np.matmul(*rounded), atol=1e-5)
    np.testing.assert_allclose(ng.compile(model)(x)[0], x.astype(float) @ g.weights["w0"], atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_bf16_says_so_where_it_gains_nothing(device, monkeypatch):
    monkeypatch.setattr("ngraph.options.find_target", lambda _: find_target("x86-64-v3"))
    g, model = layer()
    (x,) = g.feed(M=9)
    with pytest.warns(UserWarning, match="no fast products of bf16, so the model stays in f32"):
        executable = ng.compile(model, device=device, precision="bf16")
    np.testing.assert_array_equal(executable(x), ng.compile(model, device=device)(x))
