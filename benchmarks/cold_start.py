"""Time from the first import to a first result with an empty cache, beside the released commit.

Every figure comes from a new process, and the two versions take turns. It also times a model whose
architecture is in the cache with other weights, and a model of 2.2 GB beside ONNX Runtime. It exits with 1 if
a target is missed.
"""

import argparse
import compileall
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from harness import print_heading, print_row
from models import MODELS
from networks import OTHERS, TIME_RATIOS
from revisions import package_of
from start_up import NGRAPH, ONNX_RUNTIME, Start, arguments_for, start

RELEASED = "f62ed33"
MAX_MEAN_RATIO = 0.55
SLOW_MODELS = ["densenet121", "piper", "differing_widths"]
MAX_SLOW_RATIO = 0.4
RETRAINED_MODELS = ["resnet50", "minilm", "densenet121"]
MAX_RETRAINED_SECONDS = 1.5
LARGE_MODEL = "xlm-roberta-large"
MAX_LARGE_MEMORY_RATIO = 1.3


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ngraph-cold-") as folder:
        yield Path(folder)


def cold_start(engine: str, name: str, threads: int) -> Start:
    with temporary_folder() as folder:
        return start(engine, arguments_for(MODELS[name], folder, threads), folder / "cache")


def engine_of(commit: str | None) -> str:
    package = package_of(commit)
    root = Path(package, "ngraph")
    # Write the bytecode, as an installation does.
    for folder in (root, *filter(Path.is_dir, root.iterdir())):
        compileall.compile_dir(folder, quiet=1)
    return f"sys.path.insert(0, {package!r}){NGRAPH}"


def against_release(names: list[str], args: argparse.Namespace) -> bool:
    engines = engine_of(None), engine_of(RELEASED)
    print_heading("Model", "Now", RELEASED, "Ratio")
    ratios = {}
    for name in names:
        rounds = [
            [cold_start(x, name, args.threads).from_import for x in engines] for _ in range(args.rounds)
        ]
        now, then = map(statistics.median, zip(*rounds, strict=True))
        ratios[name] = statistics.median(a / b for a, b in rounds)
        print_row(name, f"{now:.1f} s", f"{then:.1f} s", f"{ratios[name]:.2f}")
    met = all(ratios.get(name, 0) <= MAX_SLOW_RATIO for name in SLOW_MODELS)
    if networks := [ratios[name] for name in (*TIME_RATIOS, *OTHERS) if name in ratios]:
        mean = statistics.geometric_mean(networks)
        print(f"\nGeometric mean of the networks: {mean:.2f}")
        met &= mean <= MAX_MEAN_RATIO
    return met


def write_retrained(source: Path, destination: Path) -> None:
    """Write a model whose weights are all a little different."""
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype.kind == "f" and values.size > 1:
            tensor.CopyFrom(onnx.numpy_helper.from_array(values * values.dtype.type(1.01), tensor.name))
    onnx.save(model, destination, save_as_external_data=True)


def with_other_weights(args: argparse.Namespace) -> bool:
    print_heading("Model", "With other weights")
    met = True
    for name in RETRAINED_MODELS:
        times = []
        with temporary_folder() as folder:
            arguments = arguments_for(MODELS[name], folder, args.threads)
            write_retrained(MODELS[name].path(), folder / "retrained.onnx")
            for number in range(args.rounds):
                cache = folder / f"cache{number}"
                start(NGRAPH, arguments, cache)
                times.append(
                    start(NGRAPH, [str(folder / "retrained.onnx"), *arguments[1:]], cache).from_import
                )
        print_row(name, f"{statistics.median(times):.2f} s")
        met &= statistics.median(times) <= MAX_RETRAINED_SECONDS
    return met


def large_model(args: argparse.Namespace) -> bool:
    megabytes = sum(path.stat().st_size for path in MODELS[LARGE_MODEL].path().parent.iterdir()) / 2**20
    engines = {"ngraph": NGRAPH, "ONNX Runtime": ONNX_RUNTIME}
    rounds = [
        [cold_start(x, LARGE_MODEL, args.threads) for x in engines.values()] for _ in range(args.rounds)
    ]
    print_heading(LARGE_MODEL, "First result", "Peak memory, to the weights' size")
    figures = []
    for name, starts in zip(engines, zip(*rounds, strict=True), strict=True):
        seconds = statistics.median(each.from_import for each in starts)
        memory = max(each.megabytes for each in starts) / megabytes
        print_row(name, f"{seconds:.1f} s", f"{memory:.2f}")
        figures.append((seconds, memory))
    (our_seconds, our_memory), (their_seconds, _) = figures
    return our_seconds <= their_seconds and our_memory <= MAX_LARGE_MEMORY_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="time only these, beside the release")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.models) - MODELS.keys():
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    met = against_release(args.models or list(dict.fromkeys([*TIME_RATIOS, *OTHERS, *SLOW_MODELS])), args)
    if not args.models:
        for part in (with_other_weights, large_model):
            print()
            met &= part(args)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
