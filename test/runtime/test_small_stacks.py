"""Kernels whose scratch buffers exceed the calling thread's stack still run, since none is on the stack."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from graphs import Graph, compile_for, relative_error

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NamesAttr
from ngraph.transforms import pipeline

TARGET = "x86-64-v4"


def large_tasks():
    """Return a model and its inputs. Its matmul packs 256 KB for each panel, and attention keeps 200 KB."""
    g = Graph()
    product = g.dot(g.input(M=384, K=1000), g.input(N=384, K=1000), "K")
    scores = g.apply("mul", g.dot(g.input(M=70, K=512), g.input(N=40, K=512), "K"), 0.05)
    weights = g.make(axes.SoftmaxOp, [scores], over=NamesAttr(("N",)))
    return g.model(product, g.dot(weights, g.input(N=40, D=512), "N")), g.feed()


def call_from_a_small_stack():
    model, feed = large_tasks()
    module = model._runtime_model.general.module.clone()
    pipeline.run(pipeline.CPU_LAYOUT, module, TARGET)
    assert any(
        isinstance(op, kernels.KernelOp) and op.pack and op.tile_sizes[1] == 64 for op in module.walk()
    )
    assert any(isinstance(op, kernels.SoftmaxOp) for op in module.walk())
    wanted = ng.compile(model, device="reference")(*feed)
    compiled = compile_for(model, TARGET)
    threading.stack_size(128 * 1024)
    with ThreadPoolExecutor(2) as pool:  # One caller finds the workers busy, and runs every task itself.
        for results in pool.map(lambda _: compiled(*feed), range(4)):
            assert np.max(list(map(relative_error, results, wanted))) < 1e-5


def test_a_thread_with_a_stack_of_128_kb():
    """The check runs in a process of its own, which a stack overflow would end."""
    subprocess.run([sys.executable, __file__], check=True)


if __name__ == "__main__":
    call_from_a_small_stack()
