"""Time to a first result, from a cold cache and from a warm one, and peak memory, beside ONNX Runtime.

Every figure comes from a new process. It exits with 1 if a model misses a target.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import quantized_models as quantized
from harness import print_heading, print_row
from models import MODELS as FLOAT_MODELS

ROOT = Path(__file__).resolve().parents[1]
SOURCE = [path.parent for path in ROOT.glob("*/__init__.py")]
QUANTIZED = {
    model.name: model for model in (quantized.static("resnet50"), quantized.XENOVA, quantized.FOUR_BITS)
}
MODELS = FLOAT_MODELS | QUANTIZED
WITH_TARGETS = ["resnet50", "minilm", "minilm-xenova", *QUANTIZED]
MAX_COLD_SECONDS = 5
MAX_TIME_RATIO = 1.0
MAX_MEMORY_RATIO = 1.15
MAX_QUANTIZED_MEMORY_RATIO = 1.0

SCRIPT = """
import sys, time
start = time.monotonic()
import numpy as np
path, folder, threads, *names = sys.argv[1:]
feed = {{name: np.load(f"{{folder}}/{{name}}.npy") for name in names}}
{}
end = time.monotonic()
print(start, end, next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
NGRAPH = """
import ngraph as ng
ng.compile(path, threads=int(threads))(**feed)
"""
ONNX_RUNTIME = """
import onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = int(threads)
ort.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feed)
"""


class Start(NamedTuple):
    """The seconds to a first result, from the process's launch and from its first import, and peak memory."""

    from_process: float
    from_import: float
    megabytes: float


def start(engine: str, arguments: list[str], cache: Path) -> Start:
    environment = os.environ | {"NGRAPH_CACHE_DIR": str(cache), "NGRAPH_CACHE_MB": ""}
    command = [sys.executable, "-c", SCRIPT.format(engine), *arguments]
    launched = time.monotonic()
    importing, end, kilobytes = map(float, subprocess.check_output(command, env=environment).split())
    return Start(end - launched, end - importing, kilobytes / 1024)


def arguments_for(model, folder: Path, threads: int) -> list[str]:
    """Save a model's inputs in a folder, and return the arguments with which `start` runs it on them."""
    feed = model.feed(1)
    for key, values in feed.items():
        np.save(folder / f"{key}.npy", values)
    return [str(model.path()), str(folder), str(threads), *feed]


def measure(name: str, args: argparse.Namespace, folder: Path) -> bool:
    """Print a model's row, and tell whether it met its targets."""
    arguments = arguments_for(MODELS[name], folder, args.threads)
    caches = [folder / f"cache{number}" for number in range(args.cold_rounds)]
    cold = statistics.median(start(NGRAPH, arguments, cache).from_import for cache in caches)
    rounds = [
        [start(engine, arguments, caches[-1]) for engine in (NGRAPH, ONNX_RUNTIME)]
        for _ in range(args.rounds)
    ]
    ours, theirs = (Start(*np.median(starts, axis=0)) for starts in zip(*rounds, strict=True))
    slower = statistics.median(a.from_process / b.from_process for a, b in rounds)
    larger = ours.megabytes / theirs.megabytes
    if name in QUANTIZED:
        met = larger <= MAX_QUANTIZED_MEMORY_RATIO
    else:
        met = cold <= MAX_COLD_SECONDS and slower <= MAX_TIME_RATIO and larger <= MAX_MEMORY_RATIO
    times = f"{ours.from_process:.2f} s", f"{theirs.from_process:.2f} s", f"{slower:.2f}"
    memory = f"{ours.megabytes:.0f} MB", f"{theirs.megabytes:.0f} MB", f"{larger:.2f}"
    print_row(name, f"{cold:.1f} s", *times, *memory, "met" if met else "MISSED")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cold-rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.models) - MODELS.keys():
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    for folder in SOURCE:  # Write the bytecode, as an installation does.
        compileall.compile_dir(ROOT / folder, quiet=1)

    print_heading(
        "Model", "Cold", "Warm", "ONNX Runtime", "Ratio", "Peak memory", "ONNX Runtime", "Ratio", "Targets"
    )
    all_met = True
    for name in args.models or WITH_TARGETS:
        with tempfile.TemporaryDirectory(prefix="ngraph-start-") as folder:
            all_met &= measure(name, args, Path(folder))
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
