"""The `ngraph` command, which runs, converts and inspects models, and generates text."""

import argparse
import math
import os
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import ngraph as ng
from ngraph.runtime.signature import ShapesOrLengths, convert_inputs, describe
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError
from ngraph.support.files import replacing
from ngraph.support.settings import default_threads
from ngraph.support.targets import cpu_names
from ngraph.support.terminal import printable
from ngraph.tools import bench, generating
from ngraph.tools.commands import run_command
from ngraph.tools.inputs import gather_inputs, read_samples, split_assignment
from ngraph.tools.version import project_version


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    return run_command(lambda: args.command(args) or 0)  # Only `verify` has a status of its own.


def _loading_flags() -> argparse.ArgumentParser:
    """Return a parent parser with the arguments of every subcommand: which model to load, and how."""
    flags = argparse.ArgumentParser(add_help=False)
    flags.add_argument(
        "model", metavar="MODEL", type=Path, help="a .onnx, .pb, .h5, .keras, .mlir or .ngraph file"
    )
    flags.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=1x128",
        help="fix an input's lengths, where ? leaves one dynamic; or a dimension's, as in batch=8",
    )
    flags.add_argument(
        "--outputs", action="append", metavar="NAME", help="return this tensor, which may be any; repeatable"
    )
    return flags


def _running_flags() -> argparse.ArgumentParser:
    """Return a parent parser for the subcommands that compile and run the model."""
    flags = argparse.ArgumentParser(add_help=False, parents=[_loading_flags()])
    flags.add_argument(
        "--input", action="append", default=[], metavar="NAME=FILE.npy", help="default: random inputs"
    )
    flags.add_argument(
        "--device", default="cpu", help="cpu (the default), cuda, cuda-emulator, hetr or reference"
    )
    flags.add_argument("--precision", help="bf16, for products with weights; or tf32, on a GPU")
    flags.add_argument("--threads", type=int, help="default: NGRAPH_NUM_THREADS, or every core")
    flags.add_argument(
        "--disable", action="append", default=[], metavar="PASS", help="skip passes, such as fusion"
    )
    flags.add_argument("--strict", action="store_true", help="forbid rewrites that round differently")
    return flags


def _profiling_flags() -> argparse.ArgumentParser:
    """Return a parent parser for the subcommands that profile the model."""
    flags = argparse.ArgumentParser(add_help=False, parents=[_running_flags()])
    flags.add_argument(
        "--hardware",
        action="append",
        metavar="NAME",
        help="for energy: 7nm (the default), 7nm-hbm2, 45nm, hammerblade or a TOML file; repeatable",
    )
    flags.add_argument(
        "--seconds", type=float, default=1.0, help="how long to repeat the call for; default: 1"
    )
    return flags


def _parser() -> argparse.ArgumentParser:
    """Return the command's parser. It sets `args.command` to the function of the chosen subcommand."""
    loading = _loading_flags()
    running = _running_flags()
    profiling = _profiling_flags()
    parser = argparse.ArgumentParser("ngraph", description="Compile a model to native code and run it.")
    parser.add_argument("--version", action="version", version=f"ngraph {project_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    info = commands.add_parser("info", parents=[loading], help="list inputs, outputs, operators and weights")
    info.set_defaults(command=_info)

    run = commands.add_parser("run", parents=[running], help="run a model once")
    run.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the outputs, by name")
    run.set_defaults(command=_run)

    import_ = commands.add_parser(
        "import", parents=[loading], help="write a model as IR or as a .ngraph file"
    )
    import_.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="OUT.ngraph; or OUT.mlir, whose weights go to OUT.safetensors",
    )
    import_.set_defaults(command=_import)

    quantize = commands.add_parser(
        "quantize", parents=[loading], help="make the weights small integers, and report what is lost"
    )
    quantize.add_argument("--to", required=True, choices=["int8", "int4"], help="the type of the weights")
    quantize.add_argument(
        "--calibration", type=Path, metavar="DATA.npz", help="samples of each input, along its first axis"
    )
    quantize.add_argument(
        "--skip", action="append", default=[], metavar="NAME", help="leave these weights alone; repeatable"
    )
    quantize.add_argument(
        "--input", action="append", default=[], metavar="NAME=FILE.npy", help="to measure the error on"
    )
    quantize.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="OUT.ngraph or OUT.mlir"
    )
    quantize.set_defaults(command=_quantize)

    export = commands.add_parser("export", parents=[loading], help="make a C library, or WebAssembly")
    export.add_argument("--name", default="net", help="of the files and the functions; default: net")
    export.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to"
    )
    export.add_argument(
        "--target",
        default="host",
        help=f"host (the default), {', '.join(cpu_names())}",
    )
    export.add_argument(
        "--precision", choices=["f32", "bf16"], default="f32", help="of products with weights"
    )
    export.add_argument("--strict", action="store_true", help="forbid rewrites that round differently")
    export.set_defaults(command=_export)

    timing = commands.add_parser("bench", parents=[running], help="measure compile time, latency and memory")
    timing.add_argument("--json", action="store_true", help="print JSON")
    timing.set_defaults(command=_bench)

    verify = commands.add_parser(
        "verify", parents=[running], help="compare with the reference, and find the first difference or NaN"
    )
    verify.add_argument(
        "--tolerance", type=float, help="of an output's largest value; default: 1e-4, more for 16-bit floats"
    )
    verify.set_defaults(command=_verify)

    profile = commands.add_parser(
        "profile", parents=[profiling], help="show each kernel's time, work and energy"
    )
    profile.add_argument("--json", action="store_true", help="print JSON")
    profile.add_argument("--trace", type=Path, metavar="OUT.json", help="also write a Chrome trace")
    profile.set_defaults(command=_profile)

    view = commands.add_parser(
        "view", parents=[profiling], help="draw the graph, kernels, memory plan, IR and profile as one page"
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

    flags = commands.add_parser("flags", help="print a C compiler's flags for a program that uses ngraph.h")
    flags.add_argument("--header", action="store_true", help="print only those that find the header")
    flags.set_defaults(command=_flags)
    generating.add_commands(commands)
    return parser


def _shapes(args: argparse.Namespace) -> ShapesOrLengths:
    """Parse the `--shape` options: `ids=?x128` becomes `{"ids": [None, 128]}`, and `N=8` `{"N": 8}`."""
    shapes: dict[str, list[int | None] | int] = {}
    for option in args.shape:
        name, text = split_assignment("--shape", option)
        lengths = [length.strip() for length in text.replace(",", "x").split("x")]
        if not all(length.isdecimal() or length == "?" for length in lengths):
            raise ArgumentError(f"--shape takes lengths such as {name}=1x128, but got '{text}'")
        if name in shapes:
            raise ArgumentError(f"--shape gives '{name}' twice")
        shape = [None if length == "?" else int(length) for length in lengths]
        shapes[name] = shape[0] if len(shape) == 1 and shape[0] is not None else shape
    return shapes


def _load(args: argparse.Namespace) -> "ng.Model":
    return ng.load(args.model, args.outputs, _shapes(args))


def _device_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `ng.compile` that say how to compile."""
    disabled = [name for names in args.disable for name in names.split(",")]
    return {
        "device": args.device,
        "threads": args.threads,
        "strict": args.strict,
        "precision": args.precision,
        "disable": disabled,
    }


def _all_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `ng.compile` that say how to load a file and how to compile it."""
    return _device_options(args) | {"outputs": args.outputs, "shapes": _shapes(args)}


def _compile(args: argparse.Namespace) -> "ng.Executable":
    # Given a path instead of a loaded model, `ng.compile` can find it in the cache without importing it.
    return ng.compile(args.model, **_all_options(args))


def _refuse_overwriting(model: Path, output: Path | None) -> None:
    if output and os.path.exists(output) and os.path.exists(model) and output.samefile(model):
        raise ArgumentError(f"{output} is the model; write to another file")


def _run(args: argparse.Namespace) -> None:
    _refuse_overwriting(args.model, args.output)
    executable = _compile(args)
    inputs = gather_inputs(executable.inputs, args.input)
    results = executable(**inputs)

    outputs: dict[str, Array] = {}
    for spec, result in zip(executable.outputs, results, strict=True):
        if isinstance(result, list):  # The output is an ONNX sequence.
            outputs |= {f"{spec.name}[{k}]": item for k, item in enumerate(result)}
        elif result is not None:  # None is an optional output that is absent.
            outputs[spec.name] = result
    if args.output:
        _save_npz(outputs, args.output)
    for name, values in outputs.items():
        print(f"{printable(name)}: {describe(values.dtype, values.shape)}")
        print(np.array2string(values, threshold=40, edgeitems=3, max_line_width=100))


def _save_npz(arrays: dict[str, Array], path: Path) -> None:
    """Write a `.npz` file. `np.savez` would mistake an output called `file` for its own argument."""
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, values in arrays.items():
            if values.dtype.type.__module__ != "numpy":
                # `.npy` lacks types such as bf16, which f32 holds exactly.
                values = values.astype(np.float32)
            # A member's size is not known when it is opened, and without ZIP64 it could not pass 2 GB.
            with archive.open(f"{printable(name)}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values)


def _import(args: argparse.Namespace) -> None:
    _load(args).save(args.output)


def _quantize(args: argparse.Namespace) -> None:
    from ngraph.quantizing.calibration import converted_samples
    from ngraph.quantizing.report import output_errors

    _refuse_overwriting(args.model, args.output)
    model = _load(args)
    calibration = read_samples(args.calibration, model.inputs) if args.calibration else None
    quantized = ng.quantize(model, args.to, calibration=calibration, skip=args.skip)
    report = quantized.quantization
    assert report is not None
    if args.input or not calibration:
        original = model._runtime_model
        samples = converted_samples(original, [gather_inputs(model.inputs, args.input)])
        report = replace(report, output_errors=output_errors(original, quantized._runtime_model, samples))
    quantized.save(args.output)
    print(report)


def _export(args: argparse.Namespace) -> None:
    from ngraph.options import gainful_precision
    from ngraph.runtime.devices import Options
    from ngraph.runtime.export import export

    precision = gainful_precision(args.precision, args.target) or "f32"
    options = Options(default_threads(), target=args.target, precision=precision, strict=args.strict)
    # `ng.Model` is the public wrapper of the runtime's own model, which is what the exporter takes.
    linking_advice = export(_load(args)._runtime_model, args.name, args.output, options)
    if linking_advice:
        print(linking_advice, file=sys.stderr)


def _info(args: argparse.Namespace) -> None:
    from ngraph.tools.info import describe_model

    print(describe_model(_load(args)._runtime_model))


def _bench(args: argparse.Namespace) -> None:
    def inputs_for(executable: "ng.Executable") -> dict[str, Array]:
        return gather_inputs(executable.inputs, args.input, bench.realistic_lengths(executable.inputs))

    print(bench.report(bench.measure(lambda: _compile(args), inputs_for), args.json))


def _flags(args: argparse.Namespace) -> None:
    from ngraph.c_api.flags import compiler_flags

    print(*compiler_flags(args.header))


def _verify(args: argparse.Namespace) -> int:
    from ngraph.runtime.inspection.verify.comparison import Comparison
    from ngraph.tools.verify import verify

    if args.tolerance is not None and not 0 <= args.tolerance < math.inf:
        raise ArgumentError(f"--tolerance takes a finite number of at least 0, but got {args.tolerance}")
    model = _load(args)
    named_inputs = gather_inputs(model.inputs, args.input)
    # To find the first difference, `verify` compiles prefixes of the program, each of which is a `part`.
    comparison = Comparison(
        compile=lambda part: ng.compile(ng.Model(part), **_device_options(args)),
        inputs=convert_inputs(model.inputs, positional=(), named=named_inputs),
        tolerance=args.tolerance,
        precision=args.precision,
        strict=args.strict,
    )
    return 0 if verify(model._runtime_model, comparison) else 1


def _profile(args: argparse.Namespace) -> None:
    from ngraph.profiling import checked_hardware, prepare
    from ngraph.runtime.inspection.profile.hardware import DEFAULT_HARDWARE

    _refuse_overwriting(args.model, args.trace)
    hardware = checked_hardware(args.hardware or DEFAULT_HARDWARE)
    # `prepare` compiles the model with timers in it.
    prepared = prepare(args.model, _all_options(args))
    inputs = gather_inputs(prepared.profiler.executable.inputs, args.input)
    profile = prepared.profile(inputs, hardware, args.seconds)
    if args.trace:
        profile.save_trace(args.trace)
    print(profile.to_json() if args.json else printable(str(profile)))


def _view(args: argparse.Namespace) -> None:
    from ngraph.profiling import prepare
    from ngraph.runtime.inspection.profile.hardware import DEFAULT_HARDWARE
    from ngraph.viewing import Viewer

    viewer = Viewer(args.output, args.hardware or DEFAULT_HARDWARE, args.seconds)
    options = _all_options(args)
    # Only an HTML page shows the IR after each pass, so only then is it kept. `inputs_option` is the flag
    # that messages name for giving real inputs.
    prepared = replace(prepare(args.model, options, keeps_text=viewer.is_page), inputs_option="--input")
    inputs = gather_inputs(prepared.profiler.executable.inputs, args.input) if args.input else None
    viewer.write(prepared, args.model.name, inputs)
