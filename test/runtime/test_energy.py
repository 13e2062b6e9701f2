"""The energy estimate with its cache model and hardware profiles, the energy meters, and the roofline."""

import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from onnx_models import floats, model, node

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects.text.io import parse
from ngraph.dialects.walking import ops_of
from ngraph.runtime.inspection.profile import meters, profiler, roofline
from ngraph.runtime.inspection.profile.hardware import load_hardware
from ngraph.runtime.inspection.profile.traffic import LoopNest

OWN_PROFILE = """name = "mine"
[operations]
f32 = { add = 1, multiply = 2.5 }
[[memory]]
name = "near"
bytes = 1024
access = 3
[[memory]]
name = "far"
access = 100
"""


@pytest.fixture(autouse=True)
def without_measuring_the_machine(monkeypatch):
    monkeypatch.setattr(profiler, "cpu_roofline", lambda threads: roofline.Roofline(1e11, {1: 1e10}))


def matmul(**options):
    """Profile a 4x8 by 8x16 matrix product."""
    inputs = {"a": floats(4, 8), "b": floats(8, 16)}
    return ng.profile(model([node("MatMul", "a b")], inputs), inputs, **{"seconds": 0} | options)


@pytest.mark.schedules_of("x86-64-v3")
@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_a_small_matmul_by_hand(name):
    """One register tile does 512 multiply-adds. Its 32 + 128 + 64 floats are 112 accesses at every level."""
    picojoules = {
        "7nm": 512 * (1.31 + 0.38) + 112 * (7.5 + 8.5 + 14 + 1300),
        "7nm-hbm2": 512 * (1.31 + 0.38) + 112 * (7.5 + 8.5 + 14 + 350),
        "45nm": 512 * (3.7 + 0.9) + 112 * (10 + 20 + 100 + 1300),
        "hammerblade": (1024 + 224) * 5 + 224 * 32 * 3.6,
    }
    profile = matmul(hardware=list(picojoules), device=name)
    assert (profile.flops, profile.bytes) == (1024, 896)
    assert {name: each.joules * 1e12 for name, each in profile.estimates.items()} == pytest.approx(picojoules)
    assert matmul(device=name).joules == pytest.approx(149_825.28e-12, abs=0, rel=1e-9)


def elements_fetched(kernel, sizes, *capacities):
    """Return, for each cache capacity, how many elements of each buffer miss.

    `sizes` has each buffer's number of elements. The buffer `at` holds i32, and the others f32.
    """
    buffers = ", ".join(f"%{name}: !kernels.buffer<{'i32' if name == 'at' else 'f32'}>" for name in sizes)
    text = f"func.func private @k({buffers}) {{\n kernels.kernel {kernel}\n func.return\n}}"
    (op,) = ops_of(kernels.KernelOp, parse(text, "<text>"))
    nest = LoopNest(op, dict(zip(op.parent.args, sizes.values(), strict=True)), {})
    return [[size / 4 for size in nest.traffic(capacity).values()] for capacity in capacities]


def test_a_tiled_product_rereads_what_its_blocks_cannot_keep():
    kernel = """[M:96, N:64] tile [6, 16] block [4, 1] {
      %sum = kernels.stage [K:100] reduce [sum] {
        %0 = kernels.read %a[100*M + K] : f32
        %1 = kernels.read %b[64*K + N] : f32
        %2 = kernels.apply mul %0, %1 : f32
        kernels.yield %2
      } : f32
      kernels.write %sum to %y[64*M + N]
    }"""
    a, b, y = 9600, 6400, 6144
    assert elements_fetched(kernel, {"a": a, "b": b, "y": y}, 0, 10_000, 20_000, 50_000) == [
        [4 * a, 16 * b, y],  # Each of 4 panels meets each of 16 tiles.
        [4 * a, 4 * b, y],  # A tile's 9,184 bytes fit, so a panel stays for its block.
        [a, 4 * b, y],  # A block's 17,536 fit, so its rows stay for the next panel.
        [a, b, y],
    ]


def test_windows_share_what_they_overlap():
    kernel = """[H:30, W:30] {
      %sum = kernels.stage [R:3, S:3] reduce [sum] {
        %0 = kernels.read %x[32*H + 32*R + W + S] : f32
        kernels.yield %0
      } : f32
      kernels.write %sum to %y[30*H + W]
    }"""
    reads = [x for x, _ in elements_fetched(kernel, {"x": 1024, "y": 900}, 0, 100, 1000)]
    assert reads == [9 * 900, 30 * 3 * 32, 32 * 32]


def test_a_gather_misses_as_often_as_its_table_does_not_fit():
    kernel = """[E:10000] {
      %0 = kernels.read %at[E] : i32
      %1 = kernels.lookup %0 as [V:1000] {
        %2 = kernels.read %x[V] : f32
        kernels.yield %2
      } else ["outside"] : f32
      kernels.write %1 to %y[E]
    }"""
    reads = [x for _, x, _ in elements_fetched(kernel, {"at": 10000, "x": 1000, "y": 10000}, 0, 1000, 4000)]
    assert reads == [10000, 7500, 1000]


def test_a_loop_finds_its_weights_where_the_last_step_left_them():
    time, old, new = ng.make_axis(50), ng.make_axis(64), ng.make_axis(64)
    h, w = ng.placeholder(old), ng.placeholder([old, new])
    last, _ = ng.scan(lambda h, _: (ng.cast_axes(ng.tanh(ng.dot(h, w)), old), None), h, (), time)
    profile = ng.profile(ng.transformers.make_transformer().computation(last, h, w), seconds=0)
    traffic, weights = profile.estimates["7nm"].traffic, 64 * 64 * 4
    assert traffic["32 KB"] >= 50 * weights  # They do not fit in 8 KB.
    assert weights < traffic["DRAM"] < 2.5 * weights  # Twice, if they are packed first.


@pytest.mark.schedules_of("x86-64-v3")
@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_profile_of_ones_own(tmp_path, encode):
    path = tmp_path / "größe.TOML"
    path.write_bytes(encode(OWN_PROFILE))
    assert matmul(hardware=path).estimates["mine"].joules * 1e12 == pytest.approx(512 * 3.5 + 112 * 103)


def test_an_unlisted_type_is_scaled_from_the_nearest():
    hardware = load_hardware("45nm")
    assert [hardware._costs(type) for type in ("f64", "bf16", "i64", "u8", "bool")] == [
        (1.8, 14.8),
        (0.4, 1.1),
        (0.2, 12.4),
        *[(0.03, 0.2)] * 2,
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= 100", "= 1,300", "line 10"),
        ("= 100", '= "100"', "in memory 2, access must be a number of at least 0, not '100'"),
        ("= 100", "= nan", "access must be a number"),
        ("= 3", "= -3", "access must be a number"),
        ("bytes = 1024\n", "", "memory 1 lacks bytes"),
        ('"far"', '"near"', "memory 2 needs a name of its own"),
        ("f32", "float", "no type 'float'"),
        ("multiply", "mul", "operations.f32 has the unknown key 'mul'; choose from add, multiply"),
        ("[operations]\nf32 = { add = 1, multiply = 2.5 }", "", "arithmetic would be free"),
        ("[[memory]]", "[[memories]]", "unknown key 'memories'"),
        pytest.param("= 100", "= " + "[" * 5000, "tables nest at most 2 deep", id="deep"),
        pytest.param("name", "a." * 10**5 + "a", "at most 16,384 bytes", id="long"),
    ],
)
def test_a_bad_profile_is_refused(tmp_path, old, new, message):
    path = tmp_path / "bad.toml"
    path.write_text(OWN_PROFILE.replace(old, new))
    with pytest.raises(ng.NGraphError, match=f"bad.toml: .*{message}"):
        load_hardware(path)


def test_rapl_adds_packages_and_their_dram_across_a_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr("ngraph.support.platform.rapl.POWERCAP", tmp_path)
    assert meters.rapl() is None
    zones = {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "psys"}

    def write_counters(microjoules):
        for number, name in zones.items():
            zone = tmp_path / f"intel-rapl:{number}"
            zone.mkdir(exist_ok=True)
            for file, text in {"name": name, "energy_uj": microjoules, "max_energy_range_uj": 10**7}.items():
                (zone / file).write_text(f"{text}\n")

    write_counters(9_000_000)
    meter = meters.rapl()
    before = meter.read()
    write_counters(2_000_000)
    assert meter.since(before) == pytest.approx(2 * 3)
    (tmp_path / "intel-rapl:0" / "energy_uj").unlink()
    assert meters.rapl() is None


def test_measured_energy_stands_beside_the_estimate(monkeypatch):
    readings = iter([0, 1000, 7000])
    library = SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByPciBusId={"0000:01:00.0": "handle"}.get,
        nvmlDeviceGetTotalEnergyConsumption=lambda handle: {"handle": next(readings)}[handle],
    )
    gpu = SimpleNamespace(Device=lambda: SimpleNamespace(pci_bus_id="0000:01:00.0"))
    monkeypatch.setitem(sys.modules, "pynvml", library)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=gpu))
    monkeypatch.setattr(meters, "rapl", meters.nvml)
    monkeypatch.setattr(profiler, "MOST_CALLS", 3)
    profile = matmul(seconds=1000)
    assert profile.measured_joules == {"NVML": 2}
    assert "(NVML, measured)" in str(profile)


def test_the_probes_do_the_work_that_they_count():
    """A round of `spin` halves each value's distance to 1, and a round of `stream` flips each sign."""
    probes = roofline.CpuProbes(2)
    with probes.pool:
        for name, floats_used, after in (("spin", probes.lanes // 3, 0.875), ("stream", 128, -0.0)):
            memory = np.zeros((2, max(probes.lanes, 128)), np.float32)
            probes.run(name, memory, 3)
            assert memory[:, :floats_used].tobytes() == np.full((2, floats_used), after, np.float32).tobytes()


@pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")
def test_a_gpu_has_a_roofline():
    from ngraph.backends.cuda.emulator import Emulator

    found = roofline.gpu_roofline(Emulator(), [2**12, 2**14], blocks=1)
    assert found.flops_per_second > 0
    assert found._bandwidth(1) >= found._bandwidth(2**13) >= found._bandwidth(2**40) > 0
