"""Stress tests with many threads, forks, and dropped executables. LOAD_ROUNDS=10 lengthens each test."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import under_load
from onnx_models import floats, ints, model, node, parsed
from under_load import ROUNDS, scaling

import ngraph as ng
from ngraph.backends.llvm import jit
from ngraph.support.gc_pause import collection_paused
from ngraph.support.threads import map_in_threads

THREADS = 8
CALLS = 10_000
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


@pytest.fixture(autouse=True)
def as_users_run(monkeypatch, tmp_path):
    """Switch off verification, so that programs can come from the cache, and start with an empty cache."""
    monkeypatch.delenv("NGRAPH_VERIFY")
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path / "cache"))


def together(work):
    """Return `work(number)` from each of several threads, which start at once and are switched often."""
    start = threading.Barrier(THREADS)

    def wait_and_work(thread):
        start.wait()
        return work(thread)

    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(wait_and_work, range(THREADS)))
    finally:
        sys.setswitchinterval(usual_interval)


def test_threads_call_one_executable_while_they_compile_and_drop_others():
    w = floats(16, 16)
    shared = ng.compile(model([node("MatMul", "x w")], {"x": ["N", 16]}, {"w": w}), threads=2)
    inputs = [floats(n, 16) for n in (0, 1, 5, 64, 999)]
    wanted = [x.astype(np.float64) @ w for x in inputs]

    def work(thread):
        for number in range(CALLS // THREADS):
            which = (thread + number) % len(inputs)
            assert np.abs(shared(inputs[which])[0] - wanted[which]).max(initial=0) < 1e-4
            if number % (CALLS // THREADS // ROUNDS) == thread:
                gain = np.float32(number)
                other = ng.compile(model([node("Mul", "x g")], {"x": ["N", 16]}, {"g": gain}))
                np.testing.assert_array_equal(other(inputs[which])[0], inputs[which] * gain)

    together(work)
    assert shared.stats.compilations == 1 and gc.isenabled()


def test_threads_share_a_model_that_is_imported_for_each_input():
    loaded = ng.load(parsed("g (float[A, B] x, int64[1] axis) => (y) { y = ReduceSum(x, axis) }"))
    executables = [ng.compile(loaded) for _ in range(2)]

    def work(thread):
        for number in range(50 * ROUNDS):
            x = floats(2 + number % 7, 3 + thread)
            axis = (thread + number) % 2
            (y,) = executables[thread // 4](x, ints(axis))
            np.testing.assert_allclose(y, x.sum(axis, keepdims=True), atol=1e-5)

    together(work)
    assert [each.stats.compilations for each in executables] == [2, 2]


def test_threads_build_graphs_that_share_a_variable():
    transformer = ng.transformers.make_transformer()
    total = ng.variable([ng.make_axis(1000)])

    def work(thread):
        names = []
        with ng.metadata(thread=thread):
            for length in range(30 * ROUNDS):
                axis = ng.make_axis(1)
                x = ng.placeholder([ng.make_axis(9), axis])
                flat = ng.flatten(x)
                axis.length = length
                assert (flat.shape, flat.metadata) == ((9 * length,), {"thread": thread})
                names += [flat.name, axis.name]
        step = transformer.computation(ng.assign(total, total + 1 + thread % 2))
        for _ in range(100 * ROUNDS):
            step()
        return names

    names = [name for each in together(work) for name in each]
    assert len(set(names)) == len(names)
    assert set(transformer.get_tensor_view_value(total)) == {150 * ROUNDS * THREADS}


def test_a_pause_that_ends_as_another_begins_leaves_the_collector_on(monkeypatch):
    first = collection_paused()
    first.__enter__()

    def end_first_pause_after_answering():
        first.__exit__(None, None, None)
        return False

    monkeypatch.setattr(gc, "isenabled", end_first_pause_after_answering)
    with collection_paused():
        monkeypatch.undo()
    assert gc.isenabled()


@pytest.mark.parametrize("most", [0, 3])
def test_work_in_threads_keeps_its_order_and_its_errors(most):
    before = threading.active_count()
    assert map_in_threads(str, range(20), most) == list(map(str, range(20)))
    with pytest.raises(ZeroDivisionError):  # The function fails.
        map_in_threads(lambda n: 1 // n, range(-5, 5), most)
    with pytest.raises(ZeroDivisionError):  # Producing an item fails.
        map_in_threads(str, (1 // n for n in range(-5, 5)), most)
    assert threading.active_count() == before


@on_linux
@pytest.mark.parametrize("scenario", ["forks", "pools", "exits", "no_threads", "far_holes"])
def test_in_a_process_of_its_own(scenario):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", under_load.__file__, scenario]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120 * ROUNDS)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_what_cannot_be_pickled_says_what_to_do(duplicate):
    loaded = ng.load(scaling(2))
    transformer = ng.transformers.make_transformer_factory("reference")()
    for thing in (loaded, ng.compile(loaded, device="reference"), transformer.computation(ng.constant(1))):
        with pytest.raises(ng.NGraphError, match=r"cannot be pickled or copied\. .* path"):
            duplicate(thing)


@on_linux
def test_a_dropped_executable_is_freed_at_once(tmp_path):
    def held():
        """Count this process's bytes of JIT code, mapped cache entries, descriptors and threads."""
        maps = Path("/proc/self/maps").read_text().splitlines()
        code_bytes = 0
        for line in maps:
            addresses, permissions, _, _, inode, *_ = line.split()
            if permissions == "r-xp" and inode == "0":
                start, end = addresses.split("-")
                code_bytes += int(end, 16) - int(start, 16)
        cache_entries = [line for line in maps if str(tmp_path) in line]
        descriptors = os.listdir("/proc/self/fd")
        threads = os.listdir("/proc/self/task")
        return code_bytes, len(cache_entries), len(descriptors), len(threads)

    def use():
        weights = {"w": floats(64, 4099)}
        nodes = [node("MatMul", "x w", "h"), node("Gather", "h i")]
        executable = ng.compile(model(nodes, {"x": ["N", 64], "i": ints(0)}, weights), threads=1)
        x = floats(3, 64)
        executable(x, ints(2))
        for wrong in ((x, ints(3)), (x[0], ints(0))):
            with pytest.raises(ng.NGraphError):
                executable(*wrong)
        return held(), weakref.ref(executable), weakref.ref(x)

    use()
    gc.collect()
    with collection_paused():
        before = held()
        during, *references = use()
        assert [reference() for reference in references] == [None, None]
        assert all(np.greater(during, before)[:3])  # It starts no thread.
        assert all(np.less_equal(held(), before))


def test_an_executable_outlives_the_jit_that_linked_it(monkeypatch):
    monkeypatch.setattr(jit, "LIBRARIES_IN_A_JIT", 1)
    first = ng.compile(scaling(2))
    jits = jit._jit.cache_info().misses
    for _ in range(3):
        under_load.compile_and_call(2)
    assert jit._jit.cache_info().misses >= jits + 3 and first([1, 2])[0].tolist() == [2, 4]


def test_a_dropped_computation_is_freed_at_once():
    with collection_paused():
        transformer = ng.transformers.make_transformer()
        total = ng.variable([ng.make_axis(9)])
        step = transformer.computation(ng.assign(total, total + 1))
        step()
        references = list(map(weakref.ref, (step._code, transformer._state.memory_of(total), transformer)))
        del transformer, step
        assert [reference() for reference in references] == [None] * 3


def test_no_thread_sees_the_batch_axis_made_dynamic_for_a_short_batch(monkeypatch):
    batch = ng.make_axis(4, "N")
    batch._allows_short_batch = True
    x = ng.placeholder(batch)
    padded = ng.pad(x, [1])
    transformer = ng.transformers.make_transformer_factory("reference")()
    capture = transformer._state.capture
    seen = []
    readers = []

    def watched(*arguments):
        """Have another thread read the shapes while the graph is being captured."""
        readers.append(threading.Thread(target=lambda: seen.append((batch.length, padded.shape))))
        readers[-1].start()
        readers[-1].join(0.1)
        return capture(*arguments)

    monkeypatch.setattr(transformer._state, "capture", watched)
    assert transformer.computation(padded, x)([1, 2]).tolist() == [0, 1, 2, 0]
    for reader in readers:
        reader.join()
    assert seen == [(4, (6,))] * 2


def test_closing_a_transformer_frees_its_variables_though_a_computation_is_kept():
    total = ng.variable(ng.make_axis(4), initial_value=0)
    with ng.transformers.make_transformer() as transformer:
        step = transformer.computation(ng.assign(total, total + 1))
        step()
        memory = weakref.ref(transformer._state.memory_of(total))
        stats = step.stats
    gc.collect()
    assert (memory(), step.stats) == (None, stats)
    with pytest.raises(ng.NGraphError, match="closed"):
        step()
