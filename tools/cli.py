"""`ngraph`: runs, imports, exports, times, verifies, profiles and draws models."""

import argparse
import json
import math
import statistics
import sys
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import ngraph as ng
from ngraph.runtime.signature import Shapes, arrange, describe
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError
from ngraph.support.files import replacing
from ngraph.support.settings import default_threads
from ngraph.support.terminal import printable
from ngraph.tools.commands import exit_status
from ngraph.tools.inputs import gather_inputs, name_and_value
from ngraph.tools.version import project_version

BENCH_SECONDS = 2
LEAST_CALLS = 5


def _parser() -> argparse.ArgumentParser:
    source = argparse.ArgumentParser(add_help=False)
    source.add_argument(
        "model", metavar="MODEL", type=Path, help="a .onnx, .pb, .h5, .keras, .mlir or .ngraph file"
    )
    source.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=1x128",
        help="fix an input's lengths; ? leaves one free, as in ?x128",
    )
    source.add_argument(
        "--outputs", action="append", metavar="NAME", help="return this tensor, which may be any; repeatable"
    )
    model = argparse.ArgumentParser(add_help=False, parents=[source])
    model.add_argument(
        "--input", action="append", default=[], metavar="NAME=FILE.npy", help="default: random inputs"
    )
    model.add_argument(
        "--device", default="cpu", help="cpu (the default), cuda, cuda-emulator, hetr or reference"
    )
    model.add_argument("--precision", help="tf32, for a GPU's tensor cores")
    model.add_argument("--threads", type=int, help="default: NGRAPH_NUM_THREADS, or every core")
    model.add_argument(
        "--disable", action="append", default=[], metavar="PASS", help="skip passes, such as fusion"
    )
    model.add_argument("--strict", action="store_true", help="forbid rewrites that round differently")

    parser = argparse.ArgumentParser("ngraph", description="Compile a model to native code and run it.")
    parser.add_argument("--version", action="version", version=f"ngraph {project_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", parents=[model], help="run a model once")
    run.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the outputs, by name")
    run.set_defaults(command=_run)
    write = commands.add_parser("import", parents=[source], help="write a model as IR or as a .ngraph file")
    write.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="OUT.ngraph; or OUT.mlir, whose weights go to OUT.safetensors",
    )
    write.set_defaults(command=_import)
    export = commands.add_parser("export", parents=[source], help="make a C library, or WebAssembly")
    export.add_argument("--name", default="net", help="of the files and the functions; default: net")
    export.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to"
    )
    export.add_argument(
        "--target",
        default="host",
        help="host (the default), x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or wasm32",
    )
    export.add_argument("--strict", action="store_true", help="forbid rewrites that round differently")
    export.set_defaults(command=_export)
    bench = commands.add_parser("bench", parents=[model], help="measure compile time, latency and memory")
    bench.add_argument("--json", action="store_true", help="print JSON")
    bench.set_defaults(command=_bench)
    check = commands.add_parser(
        "verify", parents=[model], help="compare with the reference, and find the first difference or NaN"
    )
    check.add_argument(
        "--tolerance", type=float, help="of an output's largest value; default: 1e-4, more for 16-bit floats"
    )
    check.set_defaults(command=_verify)
    profiled = argparse.ArgumentParser(add_help=False, parents=[model])
    profiled.add_argument(
        "--hardware",
        action="append",
        metavar="NAME",
        help="for energy: 7nm (the default), 7nm-hbm2, 45nm, hammerblade or a TOML file; repeatable",
    )
    profiled.add_argument(
        "--seconds", type=float, default=1.0, help="how long to repeat the call for; default: 1"
    )
    profile = commands.add_parser(
        "profile", parents=[profiled], help="show each kernel's time, work and energy"
    )
    profile.add_argument("--json", action="store_true", help="print JSON")
    profile.add_argument("--trace", type=Path, metavar="OUT.json", help="also write a Chrome trace")
    profile.set_defaults(command=_profile)
    view = commands.add_parser(
        "view", parents=[profiled], help="draw the graph, kernels, memory plan, IR and profile as one page"
    )
    view.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="OUT.html; or OUT.dot, for the graph alone",
    )
    view.set_defaults(command=_view)
    return parser


def _shapes(args: argparse.Namespace) -> Shapes:
    shapes = {}
    for name, text in (name_and_value("--shape", option) for option in args.shape):
        lengths = [length.strip() for length in text.replace(",", "x").split("x")]
        if not all(length.isdecimal() or length == "?" for length in lengths):
            raise ArgumentError(f"--shape takes lengths such as {name}=1x128, but got '{text}'")
        shapes[name] = [None if length == "?" else int(length) for length in lengths]
    return shapes


def _load(args: argparse.Namespace) -> "ng.Model":
    return ng.load(args.model, args.outputs, _shapes(args))


def _options(args: argparse.Namespace) -> dict[str, Any]:
    disable = [name for names in args.disable for name in names.split(",")]
    return {key: getattr(args, key) for key in ("device", "threads", "strict", "precision")} | {
        "disable": disable
    }


def _compile(args: argparse.Namespace, part: "ng.Model | None" = None) -> "ng.Executable":
    """The file goes by its path, which the cache knows."""
    if part:
        return ng.compile(part, **_options(args))
    return ng.compile(args.model, outputs=args.outputs, shapes=_shapes(args), **_options(args))


def _spare_the_model(args: argparse.Namespace, output: Path | None) -> None:
    with suppress(OSError):
        if output and output.samefile(args.model):
            raise ArgumentError(f"{output} is the model; write to another file")


def _run(args: argparse.Namespace) -> None:
    _spare_the_model(args, args.output)
    executable = _compile(args)
    inputs = gather_inputs(executable.inputs, args.input)
    outputs: dict[str, Array] = {}
    for spec, y in zip(executable.outputs, executable(**inputs), strict=True):
        if isinstance(y, list):
            outputs |= {f"{spec.name}[{k}]": item for k, item in enumerate(y)}
        elif y is not None:
            outputs[spec.name] = y
    if args.output:
        _save(outputs, args.output)
    for name, values in outputs.items():
        print(f"{printable(name)}: {describe(values.dtype, values.shape)}")
        print(np.array2string(values, threshold=40, edgeitems=3, max_line_width=100))


def _save(arrays: dict[str, Array], path: Path) -> None:
    """As `np.savez` does, which would take an output called `file` for its own argument."""
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, values in arrays.items():
            is_foreign = values.dtype.type.__module__ != "numpy"  # Such as bf16, which f32 holds exactly.
            with archive.open(f"{printable(name)}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values.astype(np.float32) if is_foreign else values)


def _import(args: argparse.Namespace) -> None:
    _load(args).save(args.output)


def _export(args: argparse.Namespace) -> None:
    from ngraph.runtime.devices import Options
    from ngraph.runtime.export import export

    options = Options(default_threads(), target=args.target, strict=args.strict)
    if advice := export(_load(args)._runtime_model, args.name, args.output, options):
        print(advice, file=sys.stderr)


def _bench(args: argparse.Namespace) -> None:
    start = time.perf_counter()
    executable = _compile(args)
    compiling = time.perf_counter() - start
    inputs = gather_inputs(executable.inputs, args.input)
    start = time.perf_counter()
    executable(**inputs)  # A model that is compiled for each shape is compiled here.
    first_result = compiling + time.perf_counter() - start

    times: list[float] = []
    deadline = time.perf_counter() + BENCH_SECONDS
    while (start := time.perf_counter()) < deadline or len(times) < LEAST_CALLS:
        executable(**inputs)
        times.append(time.perf_counter() - start)
    median, stats, threads = statistics.median(times), executable.stats, executable._options.threads
    if args.json:
        figures = {"compile_seconds": first_result, "median_seconds": median, "best_seconds": min(times)}
        json.dump(figures | {"calls": len(times), "threads": threads} | asdict(stats), sys.stdout, indent=2)
        print()
        return
    print(f"compile  {first_result:.2f} s to the first result")
    print(f"latency  {median * 1e3:.3f} ms, the median of {len(times)} calls on {threads} threads")
    print(f"kernels  {stats.kernels}, of which {stats.copies} only copy")
    print(f"memory   {stats.arena_bytes:,} bytes of arena, for a peak of {stats.peak_live_bytes:,} live")


def _verify(args: argparse.Namespace) -> int:
    from ngraph.runtime.inspection.verify.comparison import Comparison
    from ngraph.tools.verify import verify

    if args.tolerance is not None and not 0 <= args.tolerance < math.inf:
        raise ArgumentError(f"--tolerance takes a finite number of at least 0, but got {args.tolerance}")
    model = _load(args)
    inputs = arrange(model.inputs, (), gather_inputs(model.inputs, args.input))
    comparison = Comparison(lambda part: _compile(args, ng.Model(part)), inputs, args.tolerance, args.strict)
    return 0 if verify(model._runtime_model, comparison) else 1


def _profile(args: argparse.Namespace) -> None:
    from ngraph.profiling import checked_hardware, prepare
    from ngraph.runtime.inspection.profile.hardware import DEFAULT

    _spare_the_model(args, args.trace)
    hardware = checked_hardware(args.hardware or DEFAULT)
    prepared = prepare(args.model, _options(args) | {"outputs": args.outputs, "shapes": _shapes(args)})
    profile = prepared.profile(
        gather_inputs(prepared.profiler.executable.inputs, args.input), hardware, args.seconds
    )
    if args.trace:
        profile.save_trace(args.trace)
    print(profile.to_json() if args.json else printable(str(profile)))


def _view(args: argparse.Namespace) -> None:
    from ngraph.profiling import prepare
    from ngraph.runtime.inspection.profile.hardware import DEFAULT
    from ngraph.viewing import Viewer

    viewer = Viewer(args.output, args.hardware or DEFAULT, args.seconds)
    options = _options(args) | {"outputs": args.outputs, "shapes": _shapes(args)}
    prepared = replace(prepare(args.model, options, viewer.is_page), inputs_option="--input")
    inputs = gather_inputs(prepared.profiler.executable.inputs, args.input) if args.input else None
    viewer.write(prepared, args.model.name, inputs)


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    return exit_status(lambda: args.command(args) or 0)
