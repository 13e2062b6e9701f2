"""Ctrl-C stops a compile or a call, and leaves everything whole."""

import io
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import ngraph as ng
from ngraph.runtime.cpu import machine_code
from ngraph.support.gc_pause import collection_paused


class Alarm(Exception):
    """The tests' stand-in for KeyboardInterrupt."""


@contextmanager
def alarm(seconds, handler=None):
    """Raise `Alarm` in the block after some time, or call `handler`. Like Ctrl-C, it comes as a signal."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread is interrupted")

    def ring(*_):
        raise Alarm

    old = signal.signal(signal.SIGALRM, handler or ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, 5)  # It repeats, in case a finaliser swallows the first.
    try:
        with collection_paused():  # Python ignores an exception that lands in a collection's callbacks.
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old)


def count_to(end):
    return ng.while_loop(lambda n: n < end, lambda n: n + 1, ng.constant(0, dtype="float64"))


@pytest.mark.on_devices
@pytest.mark.parametrize("loop", ["while", "scan"])
def test_an_endless_loop_is_stopped_and_no_variable_changes(transformer, loop):
    before, after = (ng.variable(ng.make_axis(n), initial_value=0) for n in (3, 5))
    # The input is empty, so its first length, which is the number of steps, can be huge.
    end = ng.placeholder([ng.make_axis(name="T"), ng.make_axis(0)])
    steps = ng.cast(ng.tensor_size(end, reduction_axes=end.axes[:1]), "float64")
    if loop == "while":
        counted = count_to(steps)
    else:
        counted, _ = ng.scan(lambda n, _: (n + 1, None), ng.constant(0, dtype="float64"), None, end.axes[0])
    updates = [ng.assign(before, before + 1), ng.assign(after, after + ng.cast(counted, "float32"))]
    step = transformer.computation(ng.sequential(updates), end)

    def state():
        return [set(transformer.get_tensor_view_value(x)) for x in (before, after)]

    step(np.zeros((4, 0)))
    with pytest.raises(Alarm), alarm(0.2):
        step(np.zeros((2**40, 0)))
    assert state() == [{1}, {4}]
    step(np.zeros((2, 0)))
    assert state() == [{2}, {6}]


@pytest.mark.parametrize("threads", [1, 3])
def test_one_long_kernel_is_stopped(threads):
    """Uninterrupted, the first call would take many minutes."""
    x = ng.placeholder(ng.make_axis(name="A"))
    other = ng.make_axis(name="B")
    y = ng.sum(ng.tanh(x * ng.cast_axes(x, other)), reduction_axes=other)
    sums = ng.transformers.make_transformer_factory("cpu", threads=threads)().computation(y, x)
    with pytest.raises(Alarm), alarm(0.2):
        sums(np.ones(2**20, np.float32))
    np.testing.assert_allclose(sums(np.ones(1000)), np.full(1000, 1000 * np.tanh(1)), rtol=1e-5)


PAIRWISE_REDUCTIONS = {
    "sum": lambda x, y: ng.sum(ng.tanh(x * y), out_axes=()),
    "max": lambda x, y: ng.max(ng.tanh(x * y), out_axes=()),
    "nested": lambda x, y: ng.sum(ng.tanh(ng.sum(ng.tanh(x * y), y.axes)), out_axes=()),
}
"""Reductions to one scalar over every pair of two vectors' elements."""


@pytest.mark.parametrize(
    ("kind", "a", "b", "is_fixed", "threads"),
    [
        ("sum", 2**22, 2**22, False, 1),
        ("sum", 2**26, 2**14, False, 1),
        ("max", 2**14, 2**26, False, 1),
        ("max", 2**22, 2**22, True, 2),
        ("nested", 2**26, 2**14, False, 1),
    ],
)
def test_one_long_task_is_stopped(kind, a, b, is_fixed, threads):
    """Uninterrupted, each first call would take from many minutes to days."""
    x, y = (ng.placeholder(ng.make_axis(n if is_fixed else None)) for n in (a, b))
    transformer = ng.transformers.make_transformer_factory("cpu", threads=threads)()
    total = transformer.computation(PAIRWISE_REDUCTIONS[kind](x, y), x, y)
    with pytest.raises(Alarm), alarm(0.2):
        total(np.zeros(a, np.float32), np.zeros(b, np.float32))
    if not is_fixed:
        expected = {"max": 1, "nested": 300}.get(kind, 300 * 2000)
        np.testing.assert_allclose(total(np.full(300, 5), np.full(2000, 5)), expected, rtol=1e-5)


def test_a_handler_that_returns_lets_the_call_go_on():
    end = ng.placeholder((), "float64")
    rings = []
    counted = ng.transformers.make_transformer().computation(count_to(end), end)

    def ring(*_):
        rings.append(counted(len(rings)))
        if len(rings) == 3:
            raise Alarm
        signal.setitimer(signal.ITIMER_REAL, 0.01, 5)

    with pytest.raises(Alarm), alarm(0.05, ring):
        counted(np.inf)
    assert rings == [0, 1, 2]


def test_variables_are_all_written_once_the_first_is():
    """The signal comes in the second of two long kernels, each of which writes a variable in place."""
    axis = ng.make_axis(name="A")
    x = ng.placeholder(axis)
    a, b = (ng.variable(ng.make_axis(n), initial_value=0) for n in (4096, 4097))
    transformer = ng.transformers.make_transformer()
    sums = [ng.sum(ng.tanh(x + (v * 0 + 20)), reduction_axes=axis) for v in (a, b)]
    step = transformer.computation([ng.assign(v, total) for v, total in zip((a, b), sums, strict=True)], x)
    with pytest.raises(Alarm), alarm(0.05):
        while True:
            step(np.zeros(2**16, np.float32))
    values = {value for v in (a, b) for value in transformer.get_tensor_view_value(v)}
    assert values in ({0}, {2**16})


def test_a_signal_that_comes_just_before_a_print_is_not_lost():
    axis = ng.make_axis(2**12)
    x = ng.placeholder(axis)
    pairs = ng.cast_axes(x, ng.make_axis(2**12)) * x

    def body(n):
        return (n + ng.sum(ng.tanh(pairs + n), out_axes=()) / axis.length**2).named("n")

    transformer = ng.transformers.make_transformer()
    transformer.register_graph_pass(ng.passes.PrintValues("n", file=io.StringIO()))
    endless = transformer.computation(ng.while_loop(lambda n: n > 0, body, ng.constant(1)), x)
    with pytest.raises(Alarm), alarm(0.05):
        endless(np.ones(2**12))


def test_an_interrupted_compile_can_be_made_again(monkeypatch):
    in_parts = machine_code._in_parts

    def interrupted(*arguments):
        yield next(in_parts(*arguments))
        raise KeyboardInterrupt

    text = "func.func @f(%x: T) -> T {\n %y = axes.neg %x : T\n func.return %y : T\n}"
    text = text.replace("T", "!axes.tensor<N:2, f32>")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(machine_code, "_in_parts", interrupted)
        ng.compile(text)
    assert ng.compile(text)([1, 2])[0].tolist() == [-1, -2]


def test_ctrl_c_ends_the_command_without_a_traceback(tmp_path):
    x = ng.placeholder((), "float64")
    endless = ng.while_loop(lambda n: n > -1e9, lambda n: n + 1, x)
    path = tmp_path / "endless.ngraph"
    ng.transformers.make_transformer().computation(endless, x).save(path)
    with subprocess.Popen(
        [os.path.join(os.path.dirname(sys.executable), "ngraph"), "run", path],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        try:
            assert b"random inputs" in process.stderr.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (130, b"")
        finally:
            process.kill()


def test_a_variable_whose_first_write_is_interrupted_still_gets_its_initial_value(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    v = ng.variable(ng.make_axis(3), initial_value=7)
    transformer = ng.transformers.make_transformer()
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(type(transformer._state.device), "write", interrupted)
        transformer.computation(v + 1)
    assert transformer.get_tensor_view_value(v).tolist() == [7, 7, 7]
