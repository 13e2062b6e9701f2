"""Memory over many compiles and calls, idle workers, and two processes on two cores. Exits 1 on a miss.

Each case runs in a process of its own. Arguments choose cases by the start of their names.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from harness import SETTLE_SECONDS, print_heading, print_row

import ngraph as ng

CYCLES = 1000
CALLS = 100_000
WARM_UP = 10
IDLE_SECONDS = 2
BUSY_SECONDS = 1
ROUNDS = 5
SPAWN = multiprocessing.get_context("spawn")


def layers(width: int, depth: int = 1, rows: int | str = "N") -> onnx.ModelProto:
    steps = " ".join(f"p{i} = MatMul(h{i}, w) h{i + 1} = Tanh(p{i})" for i in range(depth))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> g (float[{rows}, {width}] h0) => (h{depth}) {{ {steps} }}'
    )
    weights = np.random.default_rng(width).standard_normal((width, width), np.float32) / width**0.5
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def megabytes_grown(step, count: int) -> float:
    """Return the growth of resident memory over many steps, with no forced garbage collection."""

    def resident() -> float:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

    for number in range(WARM_UP):
        step(number)
    before = resident()
    for number in range(WARM_UP, WARM_UP + count):
        step(number)
    return resident() - before


def compile_model(number: int) -> None:
    width = 192 + number % 64
    ng.compile(layers(width, rows=8 + number // 64))(np.ones((8 + number // 64, width), np.float32))


def compile_step(number: int) -> None:
    features = ng.make_axis(2**16 + number)
    x, weights = ng.placeholder([features]), ng.variable([features], initial_value=1)
    gradient = ng.deriv(ng.sum(ng.tanh(x * weights), out_axes=()), weights)
    step = ng.transformers.make_transformer().computation(ng.assign(weights, weights - gradient), x)
    step(np.ones(features.length, np.float32))


def cycles(compile_and_drop, distinct: bool, cached: bool) -> float:
    """Return the memory that many compilations leave behind, of distinct programs or of the same one."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(NGRAPH_CACHE_DIR=folder, NGRAPH_CACHE_MB="4096" if cached else "0")
        return megabytes_grown(lambda number: compile_and_drop(number if distinct else 0), CYCLES)


def calls(kind: str) -> float:
    """Return the memory that many calls leave behind, with inputs that are steady, changing or failing."""
    executable = ng.compile(
        """func.func @f(%t: !axes.tensor<V:?, f32>, %ids: !axes.tensor<N:?, i64>) -> !axes.tensor<N:?, f32> {
          %0 = axes.gather %t at %ids along [V] : !axes.tensor<N:?, f32>
          func.return %0 : !axes.tensor<N:?, f32>
        }"""
    )

    def call(number: int) -> None:
        table, ids = np.ones(50_000, np.float32), np.zeros(100, np.int64)
        if kind == "failing":  # Odd calls fail in native code, and even ones before it.
            with suppress(ng.NGraphError):
                executable(table, ids + len(table) if number % 2 else ids[None])
                sys.exit("a wrong call did not fail")
        elif kind == "changing":
            executable(table[: 1 + number // 100], ids[: number % 100])
        else:
            executable(table, ids)

    return megabytes_grown(call, CALLS)


def steps() -> float:
    """Return the memory that many updates of a variable leave behind."""
    features = ng.make_axis(100)
    weights = ng.variable([features], initial_value=0)
    step = ng.transformers.make_transformer().computation(ng.assign(weights, ng.uniform(weights, 0, 1)))
    return megabytes_grown(lambda _: step(), CALLS)


def network(width: int):
    return partial(ng.compile(layers(width, depth=8), threads=2), np.ones((width, width), np.float32))


def idle() -> float:
    """Return the percentage of a core that the thread pool uses between calls."""
    network(256)()
    time.sleep(SETTLE_SECONDS)
    before = time.process_time()
    time.sleep(IDLE_SECONDS)
    return 100 * (time.process_time() - before) / IDLE_SECONDS


def _serve(connection, width: int) -> None:
    """For each request, call a network for that many seconds, and send the mean time of a call."""
    call = network(width)
    while seconds := connection.recv():
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            call()
            count += 1
        connection.send(elapsed / count)


def sharing(width: int) -> float:
    """Return the mean call of the slower of two processes, over that of one alone. Each has two threads."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    pipes = [SPAWN.Pipe() for _ in range(2)]
    for _, theirs in pipes:
        SPAWN.Process(target=_serve, args=(theirs, width), daemon=True).start()
        theirs.close()

    def slowest(processes: int) -> float:
        for ours, _ in pipes[:processes]:
            ours.send(BUSY_SECONDS)
        return max(ours.recv() for ours, _ in pipes[:processes])

    slowest(2)  # This waits until both have compiled.
    ratio = statistics.median(slowest(2) / slowest(1) for _ in range(ROUNDS))
    for ours, _ in pipes:
        ours.send(0)
    return ratio


def cases():
    """Yield each case's name, its measuring function, the most that it may measure, and the unit."""
    for what, work in (("models", compile_model), ("computations", compile_step)):
        for distinct, cached in product((False, True), repeat=2):
            name = f"compiles: {'distinct' if distinct else 'same'} {what}, cache {'on' if cached else 'off'}"
            yield name, partial(cycles, work, distinct, cached), 50, "MB"
    for kind in ("steady", "changing", "failing"):
        yield f"calls: {kind}", partial(calls, kind), 5, "MB"
    yield "calls: with variables", steps, 5, "MB"
    yield "idle", idle, 0.1, "% of a core"
    for width in (128, 512):
        yield f"sharing: products of {width}", partial(sharing, width), 2.5, "times"


def main() -> None:
    print_heading("Case", "Measured", "At most", "Unit")
    missed = []
    for name, measure, most, unit in cases():
        if name.startswith(tuple(sys.argv[1:]) or ""):
            with ProcessPoolExecutor(1, SPAWN) as process:
                figure = process.submit(measure).result()
            print_row(name, f"{figure:.2f}", most, unit)
            if figure > most:
                missed.append(name)
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
