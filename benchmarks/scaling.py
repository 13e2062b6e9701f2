"""What ten times the ops, or ten times the weights, costs in compile time and memory.

Each case builds and compiles a program, in a process of its own. Names on the command line choose among the
cases. It exits with 1 if a target is missed.
"""

import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from harness import print_heading, print_row
from onnx import helper

import ngraph as ng
from ngraph.frontends import neon

MAX_RATIO = 12
NOISE_MB = 8
"""The least memory that a case counts as using. Less is lost in what the allocators already hold."""

N, F, G = ng.make_axis(16, "N"), ng.make_axis(8, "F"), ng.make_axis(8, "G")


def weight(*axes):
    return ng.constant(np.random.default_rng(0).standard_normal([a.length for a in axes], np.float32), axes)


def compiled(results, *parameters):
    return ng.transformers.make_transformer().computation(results, *parameters)


def chain(steps):
    x = y = ng.placeholder([N, F])
    for i in range(steps):
        y = ng.absolute(y * (1 + i / steps) - x) + x
    compiled(y, x)


def mlp(layers):
    x = y = ng.placeholder([N, F])
    for i, width in enumerate(random.Random(0).choices(range(24, 88), k=layers)):
        H = ng.make_axis(width, f"H{i}")
        y = ng.relu(ng.dot(y, weight(*y.axes - N, H)) + weight(H))
    compiled(y, x)


def residual_cnn(blocks):
    H, W, C, K, R, S = map(ng.make_axis, (14, 14, 16, 16, 3, 3), "HWCKRS")

    def layer(x):
        y = ng.conv(x, weight(R, S, C, K), {H: R, W: S}, padding=1)
        return ng.map_roles(y * weight(K) + weight(K), {"K": "C"})

    x = y = ng.placeholder([H, W, C])
    for _ in range(blocks):
        y = ng.relu(layer(ng.relu(layer(y))) + y)
    compiled(y, x)


def transformer(layers):
    B, T, D, A, E, H = map(ng.make_axis, (None, None, 32, 2, 16, 64), "BTDAEH")

    def normalized(x):
        centred = x - ng.mean(x, D)
        return centred / ng.sqrt(ng.mean(ng.square(centred), D) + 1e-5) * weight(D) + weight(D)

    x = y = ng.placeholder([B, T, D])
    for _ in range(layers):
        q, k, v = (ng.dot(y, weight(D, A, E)) + weight(A, E) for _ in range(3))
        k, v = (ng.map_roles(each, {"T": "U"}) for each in (k, v))
        U = k.axes - q.axes
        attended = ng.dot(ng.softmax(ng.dot(q, k, E) / 4, U), v, U)
        y = normalized(y + ng.dot(attended, weight(A, E, D)))
        y = normalized(y + ng.dot(ng.gelu(ng.dot(y, weight(D, H))), weight(H, D)))
    compiled(y, x)


def concat(pieces):
    x = ng.placeholder([N, F])
    compiled(ng.concat_along_axis([ng.maximum(x, i) for i in range(pieces)], F), x)


def siblings(count):
    x = ng.placeholder([N, F])
    compiled(sum(ng.relu(ng.dot(x, weight(F, G))) for _ in range(count)), x)


def inputs_and_outputs(count):
    xs = [ng.placeholder([N, F]) for _ in range(count)]
    compiled([x * x for x in xs], *xs)


def adam(layers):
    x = y = ng.placeholder([N, F])
    for _ in range(layers):
        y = ng.tanh(ng.cast_axes(ng.dot(y, ng.variable([F, G])) + ng.variable(G), x.axes))
    cost = ng.sum(ng.square(y), F)
    compiled(ng.sequential([neon.Adam()(cost), ng.mean(cost, out_axes=())]), x)


def loops_and_branches(count):
    x = ng.placeholder([N, F])
    y = x[0]
    for _ in range(count):
        y, _ = ng.scan(lambda h, row: (h * row + 1, None), y, x, N)
        y = ng.cond(ng.sum(y) > 0, ng.negative, ng.square, y)
    compiled(y, x)


def unrolled_rnn(steps):
    T = ng.make_axis(steps, "REC")
    x, w, u = ng.placeholder([T, N, F]), ng.variable([F, G]), ng.variable([F, G])
    h, states = ng.constant(0, [N, F]), []
    for i in range(steps):
        h = ng.cast_axes(ng.tanh(ng.dot(h, w) + ng.dot(x[i], u)), [N, F])
        states.append(h)
    loss = ng.sum(ng.square(ng.stack(states, T)), out_axes=())
    compiled([ng.deriv(loss, w), ng.deriv(loss, u)], x)


def ir_text(steps):
    row, rows = "!axes.tensor<N:?, f32>", "!axes.tensor<N:?, F:8, f32>"
    lines = [f"func.func @main(%x0: {rows}) -> {rows} {{"]
    for i in range(steps):
        lines += [
            f"%s{i} = axes.reduce sum %x{i} over [F] : {row}",
            f"%d{i} = axes.sub %x{i}, %s{i} : {rows}",
            f"%x{i + 1} = axes.tanh %d{i} : {rows}",
        ]
    ng.compile("\n".join([*lines, f"func.return %x{steps} : {rows}", "}"]))


def onnx_mlp(layers, width=16):
    """Return an ONNX perceptron. Each layer reshapes by its dynamic batch, as in exported models."""
    nodes, stored = [], {"last": np.array([width])}
    for i in range(layers):
        stored[f"w{i}"] = np.full((width, width), i + 1, np.float32)
        nodes += [
            helper.make_node("Shape", [f"x{i}"], [f"first{i}"], end=1),
            helper.make_node("Concat", [f"first{i}", "last"], [f"shape{i}"], axis=0),
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"product{i}"]),
            helper.make_node("Reshape", [f"product{i}", f"shape{i}"], [f"shaped{i}"]),
            helper.make_node("Softmax", [f"shaped{i}"], [f"soft{i}"]),
            helper.make_node("Add", [f"soft{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
    x, y = (helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["N", width]) for i in (0, layers))
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()]
    graph = helper.make_graph(nodes, "mlp", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def onnx_nodes(layers):
    ng.compile(onnx_mlp(layers))


def width_for(megabytes):
    """Return the width at which 8 square f32 matrices take this much memory."""
    return int((megabytes * 2**20 / 4 / 8) ** 0.5)


def onnx_weights(megabytes):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        onnx.save(onnx_mlp(8, width_for(megabytes)), path)
        start_measuring()
        ng.compile(path)


def graph_weights(megabytes):
    width = width_for(megabytes)
    A, B = ng.make_axis(width, "A"), ng.make_axis(width, "B")
    x = y = ng.placeholder([N, A])
    for _ in range(8):
        y = ng.cast_axes(ng.relu(ng.dot(y, weight(A, B)) * weight(B)), x.axes)
    compiled(y, x)


SIZES = {
    chain: 150,
    mlp: 25,
    residual_cnn: 25,
    transformer: 6,
    concat: 200,
    siblings: 200,
    inputs_and_outputs: 200,
    adam: 10,
    loops_and_branches: 30,
    unrolled_rnn: 15,
    ir_text: 100,
    onnx_nodes: 50,
    onnx_weights: 40,
    graph_weights: 40,
}
"""The smaller size of each case. The larger is ten times that."""

_start = {}
"""The CPU time and the resident memory when measuring started."""


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def start_measuring() -> None:
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    _start.update(seconds=time.process_time(), megabytes=megabytes("VmRSS"))


def measure(case, size: int) -> tuple[float, float]:
    """Return the CPU seconds of all threads, and the peak of resident megabytes above the start."""
    case(1)  # It imports all that the case needs.
    start_measuring()
    case(size)
    return time.process_time() - _start["seconds"], megabytes("VmHWM") - _start["megabytes"]


def both_sizes(case, size: int) -> tuple[tuple[float, float], tuple[float, float]]:
    """Measure a case at a size and at ten times that.

    The small one is repeated while the large one runs, on the same core, so a slow spell slows both.
    """
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        large = processes.submit(measure, case, 10 * size)
        small = []
        while not (small and large.done()):
            small.append(processes.submit(measure, case, size).result())
        return tuple(np.mean(small, axis=0)), large.result()


def main() -> int:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print_heading("Case", "Sizes", "CPU time", "Ratio", "Memory", "Ratio", "")
    all_met = True
    for case, size in SIZES.items():
        if sys.argv[1:] and case.__name__ not in sys.argv[1:]:
            continue
        (seconds, memory), (more_seconds, more_memory) = both_sizes(case, size)
        ratios = more_seconds / seconds, more_memory / max(memory, NOISE_MB)
        met = max(ratios) <= MAX_RATIO
        all_met &= met
        print_row(
            case.__name__,
            f"{size}, {10 * size}",
            f"{seconds:.2f} s, {more_seconds:.2f} s",
            f"{ratios[0]:.1f}",
            f"{memory:.0f} MB, {more_memory:.0f} MB",
            f"{ratios[1]:.1f}",
            "met" if met else "MISSED",
        )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
