"""What the machine cannot hold is refused before it is allocated."""

import re
import tracemalloc

import numpy as np
import pytest
from graphs import Graph

import ngraph as ng
from ngraph.frontends import neon
from ngraph.support.dtypes import I64
from ngraph.support.platform import memory_limit
from ngraph.tools import cli


@pytest.fixture
def small_machine(monkeypatch):
    """Pretend that the machine has 100 MB. The real one would grant each of these tests' requests."""
    monkeypatch.setattr(memory_limit, "_memory_and_swap", lambda: 10**8)


def outer(x):
    """Return a vector's outer product with itself."""
    return x * ng.cast_axes(x, ng.make_axis(x.axes[0].length, "B"))


def test_results_that_fit_only_one_at_a_time_are_refused(small_machine):
    x = ng.placeholder(ng.make_axis(name="A"))
    three = ng.transformers.make_transformer().computation([outer(x) + k for k in range(3)], x)
    tracemalloc.start()
    try:
        with pytest.raises(ng.NGraphError) as refusal:
            three(np.ones(4000, np.float32))
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert re.search("(192|256) MB is needed, and this process may use 100 MB", str(refusal.value))
    assert re.search(r"largest tensor is <A:.*B:.*f32>, from .*test_capacity.py:\d+", str(refusal.value))
    assert three(np.ones(2))[2].tolist() == [[3, 3], [3, 3]]


@pytest.mark.on_devices
def test_every_device_refuses_a_huge_tensor(transformer):
    x = ng.placeholder(ng.make_axis(2**20, "A"))
    with pytest.raises(ng.NGraphError, match="not enough memory"):
        transformer.computation(outer(x), x)(np.ones(2**20, np.float32))


def test_a_data_dependent_size_is_held_to_the_limit(small_machine):
    g = Graph()
    length = g.measure(g.input(I64), "K")
    compiled = ng.compile(g.model(g.position({"A": length}, I64)))
    with pytest.raises(ng.NGraphError, match="not enough memory"):
        compiled(2 * 10**7)
    assert compiled(3)[0].tolist() == [0, 1, 2]


def test_a_huge_variable_is_refused_by_name(small_machine, transformer):
    table = ng.variable([ng.make_axis(10**4), ng.make_axis(10**4)], initial_value=1).named("table")
    with pytest.raises(ng.NGraphError, match=r"^\S*test_capacity.py:.*'table'.* 400 MB is needed"):
        transformer.computation(ng.sum(table))


def square():
    """Return the axes of a matrix that takes 400 MB as float32."""
    return [ng.make_axis(10**4), ng.make_axis(10**4)]


def ones(dtype):
    """Return such a matrix of ones that takes no memory until it is copied."""
    return np.broadcast_to(np.ones((), dtype), (10**4, 10**4))


def summed(values, dtype):
    x = ng.placeholder([ng.make_axis(), ng.make_axis()], dtype)
    return ng.transformers.make_transformer_factory("reference")().computation(ng.sum(x), x)(values)


def stacked():
    steps, width = square()
    _, stack = ng.scan(lambda x, _: (x, x), ng.constant(1, [width]), None, steps)
    return ng.transformers.make_transformer_factory("reference")().computation(stack)()


HUGE = {
    "constant": lambda: ng.constant(ones("float32")),
    "initial array": lambda: ng.variable(square(), "int32", ones("int64")),
    "initial function": lambda: ng.variable(square(), initial_value=lambda axes: np.ones(axes.lengths)),
    "initialiser": lambda: neon.GlorotInit()(square()),
    "layer": lambda: neon.Linear(neon.ConstantInit(1), 10**4)(ng.placeholder(ng.make_axis(10**4))),
    "batch": lambda: next(neon.ArrayIterator({"x": np.ones(3)}, 10**8, total_iterations=1)),
    "strided input": lambda: summed(ones("float32"), "float32"),
    "converted input": lambda: summed(ones("int64"), "int32"),
    "the reference's stack": stacked,
}
"""The ways in which a user can ask for an array that is too large."""


@pytest.mark.parametrize("route", HUGE)
def test_a_huge_array_is_refused_before_it_is_made(small_machine, route):
    tracemalloc.start()
    try:
        with pytest.raises(ng.NGraphError, match=r"not enough memory .* MB is needed"):
            HUGE[route]()
        assert tracemalloc.get_traced_memory()[1] < 5 * 10**7
    finally:
        tracemalloc.stop()


def test_a_huge_input_is_not_made_up(tmp_path, capsys):
    huge = "!axes.tensor<A:1000000, B:1000000, f32>"
    path = tmp_path / "f.mlir"
    path.write_text(f"func.func @f(%x: {huge}) -> {huge} {{ func.return %x : {huge} }}")
    assert cli.main(["run", str(path)]) == 1
    assert "not enough memory to make up input 'x'" in capsys.readouterr().err


MB = 2**20
CGROUPS = {
    1: ("4:memory:/pod/box\n0::/\n", "30 20 0:26 / {} rw - cgroup cgroup rw,memory\n"),
    2: ("0::/pod/box\n", "30 20 0:26 / {} rw - cgroup2 cgroup2 rw\n"),
}
"""The text of /proc/self/cgroup and of /proc/self/mountinfo, for each version of cgroups."""
V1_UNLIMITED = 2**63 - 4096


@pytest.mark.parametrize(
    ("version", "files", "megabytes"),
    [
        (2, {"box/memory.max": 100 * MB, "box/memory.swap.max": 0}, 100),
        (2, {"box/memory.max": 100 * MB, "box/memory.swap.max": "max", "memory.swap.max": 0}, 100),
        (2, {"memory.max": 100 * MB, "box/memory.max": "max", "box/memory.swap.max": 30 * MB}, 130),
        (2, {"box/memory.max": 100 * MB, "box/memory.swap.max": 900 * MB}, 600),
        (2, {"box/memory.max": 100 * MB, "box/memory.swap.max": "max"}, 600),
        (2, {"box/memory.max": "max", "box/memory.swap.max": 0}, 1000),
        (2, {}, 1500),
        (1, {"box/memory.limit_in_bytes": 100 * MB, "box/memory.memsw.limit_in_bytes": 100 * MB}, 100),
        (1, {"box/memory.limit_in_bytes": 100 * MB, "memory.memsw.limit_in_bytes": 130 * MB}, 130),
        (1, {"box/memory.limit_in_bytes": 100 * MB, "box/memory.memsw.limit_in_bytes": V1_UNLIMITED}, 600),
        (1, {"box/memory.limit_in_bytes": 100 * MB, "box/memory.swappiness": 0}, 100),
        (1, {"memory.limit_in_bytes": 100 * MB, "memory.swappiness": 0, "box/memory.swappiness": 60}, 600),
        (1, {"box/memory.limit_in_bytes": V1_UNLIMITED, "box/memory.swappiness": 0}, 1500),
    ],
)
def test_a_container_counts_only_the_swap_that_it_may_use(tmp_path, monkeypatch, version, files, megabytes):
    """The host has 1,000 MB of memory, and 500 MB of swap in two areas."""
    groups, mount = CGROUPS[version]
    (tmp_path / "self").mkdir()
    (tmp_path / "self" / "cgroup").write_text(groups)
    (tmp_path / "self" / "mountinfo").write_text(mount.format(tmp_path))
    (tmp_path / "swaps").write_text(
        "Filename Type Size Used Priority\n/a file 204800 0 -2\n/b file 307200 0 -3\n"
    )
    (tmp_path / "pod" / "box").mkdir(parents=True)
    for name, value in files.items():
        (tmp_path / "pod" / name).write_text(f"{value}\n")
    with monkeypatch.context() as patch:
        patch.setattr(memory_limit.os, "sysconf", {"SC_PHYS_PAGES": 1000, "SC_PAGE_SIZE": MB}.get)
        usable = memory_limit._memory_and_swap(tmp_path)
    monkeypatch.setattr(memory_limit, "_memory_and_swap", lambda: usable)
    memory_limit.require_memory(megabytes * MB)
    with (
        pytest.raises(ng.NGraphError, match="not enough memory"),
        memory_limit.allocating(megabytes * MB + 1, ""),
    ):
        pass
