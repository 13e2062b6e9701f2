"""What generating text needs of the compiler: attention, one dynamic row, and updates in place.

    python benchmarks/attention.py

The ONNX cases run beside ONNX Runtime, each from one compilation for all lengths. It exits with 1 if a target
is missed.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
from harness import print_heading, print_row, race, relative_error, time_ratio
from networks import ngraph, onnxruntime

import ngraph as ng

THREADS = 2
ROUNDS = 5
HEADS = 12
DEPTH = 64
WIDTH = 2048
LONG = 4096
MAX_ARENA_BYTES = 60e6
MAX_TIME_RATIO = 1.1
MAX_ERROR = 1e-4
MAX_UPDATE_GROWTH = 1.5
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def write_model(path: Path, graph: str, **weights: np.ndarray) -> Path:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path)
    return path


def write_attention(path: Path, is_causal: bool) -> Path:
    queries, keys = (f"float[1, {HEADS}, {length}, {DEPTH}]" for length in "QK")
    body = f"y = Attention<is_causal = {int(is_causal)}>(q, k, v)"
    return write_model(path, f"g ({queries} q, {keys} k, {keys} v) => ({queries} y) {{ {body} }}")


def attention_feed(queries: int, keys: int) -> dict[str, np.ndarray]:
    lengths = {"q": queries, "k": keys, "v": keys}
    return {name: floats(1, HEADS, length, DEPTH) for name, length in lengths.items()}


def compare(name: str, path: Path, feed: dict[str, np.ndarray]) -> bool:
    ours, theirs = race({"ours": ngraph, "theirs": onnxruntime}, THREADS, ROUNDS, path, feed).values()
    ratio = time_ratio(ours, theirs)
    print_row(name, f"{ours.seconds * 1e3:.2f} ms", f"{theirs.seconds * 1e3:.2f} ms", f"{ratio:.2f}")
    return ratio <= MAX_TIME_RATIO and relative_error(ours.output, theirs.output) <= MAX_ERROR


def update_seconds(rows: int) -> float:
    """Return the time to write one row of a variable."""
    table = ng.persistent_tensor([ng.make_axis(rows), ng.make_axis(DEPTH)])
    row = ng.placeholder((), np.int64)
    write = ng.transformers.make_transformer().computation(ng.assign(table[row], 1), row)
    return min(timeit.repeat(lambda: write(7), number=1000, repeat=10)) / 1000


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        causal = write_attention(Path(folder, "causal.onnx"), is_causal=True)
        plain = write_attention(Path(folder, "plain.onnx"), is_causal=False)
        rows = f"float[N, {WIDTH}]"
        graph = f"g ({rows} x) => ({rows} y) {{ y = MatMul(x, w) }}"
        product = write_model(Path(folder, "product.onnx"), graph, w=floats(WIDTH, WIDTH))

        print_heading("Case", "ngraph", "ONNX Runtime", "Ratio")
        outcomes = [
            compare(f"Causal attention, {LONG:,} tokens", causal, attention_feed(LONG, LONG)),
            compare(f"One query, {LONG:,} keys", plain, attention_feed(1, LONG)),
            compare("A product with 1 row", product, {"x": floats(1, WIDTH)}),
            compare("The same with 500 rows", product, {"x": floats(500, WIDTH)}),
        ]
        arena = ng.compile(causal, shapes={name: [1, HEADS, LONG, DEPTH] for name in "qkv"}).stats.arena_bytes
    small, large = update_seconds(16), update_seconds(2**20)
    print(f"\nThe causal attention's arena has {arena:,} bytes.")
    print(f"Writing a row takes {small * 1e6:.1f} µs among 16, and {large * 1e6:.1f} µs among 2^20.")
    return 0 if all(outcomes) and arena < MAX_ARENA_BYTES and large <= MAX_UPDATE_GROWTH * small else 1


if __name__ == "__main__":
    sys.exit(main())
