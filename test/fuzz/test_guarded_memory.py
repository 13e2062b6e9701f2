"""The fuzzer's guards work: stray accesses fault, unwritten memory shows, and a crash names its seed."""

import ctypes

import numpy as np
import pytest
from fuzz import outcomes
from graphs import Graph, compile_for
from guarded_memory import guarded, guarding, poison

from ngraph.runtime.cpu import runner as cpu
from ngraph.support.dtypes import BY_NAME, kind_of

FAULTS = ("crashed with SIGSEGV", "crashed with SIGBUS")


def faults(action, cases):
    """Run each case in a worker, and return those that fault. The rest must pass."""
    results = list(outcomes(cases, check=lambda case: action(case) or ()))
    assert [outcome.seed for outcome in results] == list(cases)
    assert all(outcome.failure in (None, *FAULTS) for outcome in results), results
    return [outcome.seed for outcome in results if outcome.failure]


@pytest.mark.parametrize(("at_end", "outside"), [(True, 10), (False, -1)])
def test_one_byte_outside_faults(at_end, outside):
    def read(offset):
        array = guarded(np.zeros(10, np.uint8), at_end)
        ctypes.string_at(array.ctypes.data + offset, 1)

    assert faults(read, [0, outside, 9]) == [outside]


def test_writing_what_is_read_only_faults():
    def write(writable):
        array = guarded(np.zeros(10, np.uint8), True, writable)
        ctypes.memset(array.ctypes.data, 1, 1)

    assert faults(write, [False, True]) == [False]


def two_layers():
    g = Graph()
    hidden = g.dot(g.input(N=16, F=16), g.weight(F=16, H=16), ["F"])
    return g, g.model(g.dot(hidden, g.weight(H=16, K=16), ["H"]))


def test_generated_code_faults_in_an_arena_that_is_too_small():
    def run(missing):
        g, model = two_layers()
        with guarding(at_end=True):
            start = cpu.Context.__init__  # `guarding` has put its own subclass under this name.

            def start_short(context, *arguments):
                start(context, *arguments)
                reserve = context._reserve
                context._short = type(reserve)(
                    lambda address, arena, count: reserve(address, arena, count - missing)
                )
                context.reserve = ctypes.cast(context._short, ctypes.c_void_p)

            cpu.Context.__init__ = start_short
            compile_for(model)(*g.feed())

    assert faults(run, [0, 4]) == [4]


def test_generated_code_faults_past_the_end_of_an_input():
    def run(claimed):
        g = Graph()
        model = g.model(g.apply("neg", g.input(N=claimed)))
        with guarding(at_end=True):
            runner = compile_for(model)._general.code
            runner.run([np.zeros(20, np.float32)], {})

    assert faults(run, [20, 21]) == [21]


def test_poison_is_nan_in_every_float_type():
    for dtype in BY_NAME.values():
        assert kind_of(dtype) != "f" or np.isnan(poison(16).view(dtype)).all()
