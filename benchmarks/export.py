"""Exported models: from C beside the JIT, and as WebAssembly under Node beside onnxruntime-web.

It needs cc, wasm-ld, node and npm, and exits with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from harness import print_heading, print_row, race, relative_error, time_ratio
from models import MODELS
from networks import ngraph

import ngraph as ng

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "test" / "helpers"))
from exported import c_arguments, c_program, c_results, exported  # noqa: E402

FOLDER = ROOT / "build" / "export"
ONNXRUNTIME_WEB = "onnxruntime-web@1.31.1"
MINILM_LENGTHS = (16, 50, 128, 300)
MAX_C_RATIO = 1.05
MAX_ERROR = 1e-4

# SERVE is a Node program that runs the model once for each line of input. OURS or THEIRS defines its `run`.
SERVE = """
const fs = await import("node:fs"), input = fs.readFileSync("input0");
const data = new Float32Array(input.buffer, input.byteOffset, input.length / 4);
const [name, ...shape] = process.argv.slice(1);
%s
fs.writeFileSync("output0.0", await run());
for await (const line of (await import("node:readline")).createInterface(process.stdin)) {
  await run();
  console.log("done");
}"""
OURS = """
const net = await (await import("./net.mjs")).load();
const run = () => Object.values(net.run({ [name]: { data, shape: shape.map(Number) } }))[0].data;"""
THEIRS = """
const ort = await import("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(fs.readFileSync("model.onnx"));
const feed = { [name]: new ort.Tensor(data, shape.map(Number)) };
const run = async () => Object.values(await session.run(feed))[0].data;"""


def served(command, folder, like):
    """Start a server, and return a function that has it run the model once, by a line each way.

    `like` has arrays with the outputs' types and shapes.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    server = subprocess.Popen(command, cwd=folder, env=os.environ | {"SERVE": "1"}, **pipes)

    def run_once():
        server.stdin.write(b"\n")
        assert server.stdout.read(5) == b"done\n"

    run_once()
    output = c_results(folder, like)[0]

    def call():
        run_once()
        return output

    return call


def from_c(_, path, feed, folder, arguments, like):
    return served([folder / "driver", *arguments], folder, like)


def jit(threads, path, feed, *_):
    return ngraph(threads, path, feed)


def _node(script, feed, folder, like):
    ((name, x),) = feed.items()
    x.tofile(folder / "input0")
    command = ["node", "--input-type=module", "-e", SERVE % script, name, *map(str, x.shape)]
    return served(command, folder, like)


def wasm(_, *arguments):
    return _node(OURS, *arguments)


def onnxruntime_web(_, *arguments):
    return _node(THEIRS, *arguments)


def race_c(name, feeds, threads, rounds):
    """Time a model from C beside the JIT, and tell whether it met the targets.

    The program is also run once under AddressSanitizer, with two contexts on two threads.
    """
    path = MODELS[name].path()
    model = ng.load(path)
    folder = FOLDER / name
    compiled = ng.compile(model)
    all_met = True
    sanitized = c_program(model, exported(model, folder), "-fsanitize=address").rename(folder / "sanitized")
    c_program(model, folder)
    for label, feed in feeds.items():
        like = compiled(**feed)
        inputs = [feed[spec.name] for spec in model.inputs]
        arguments = c_arguments(model, folder, inputs, like, threads=2, contexts=2)
        subprocess.run([sanitized, *arguments], cwd=folder, check=True)
        results = [*c_results(folder, like, context=0), *c_results(folder, like, context=1)]
        is_same = all(map(np.array_equal, results, [*like, *like]))
        arguments = c_arguments(model, folder, inputs, like, threads)
        engines = {"C": from_c, "JIT": jit}
        ours, theirs = race(engines, threads, rounds, path, feed, folder, arguments, like).values()
        ratio = time_ratio(ours, theirs)
        all_met &= is_same and ratio <= MAX_C_RATIO
        times = (f"{each.seconds * 1e3:.2f} ms" for each in (ours, theirs))
        print_row(label, *times, f"{ratio:.2f}", "yes" if is_same else "NO")
    return all_met


def race_wasm(rounds):
    """Time ResNet-18 as WebAssembly beside onnxruntime-web, and tell whether it met the targets."""
    import onnx

    path = MODELS["resnet18"].path()
    feed = MODELS["resnet18"].feed(1)
    model = ng.load(path)
    folder = exported(model, FOLDER / "wasm", "wasm32")
    like = ng.compile(model)(**feed)
    onnx.save(onnx.load(path), folder / "model.onnx")  # This puts the weights in the same file.
    if not (folder / "node_modules").exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, ONNXRUNTIME_WEB]
        subprocess.run(install, check=True)
    ours, theirs = race({"ours": wasm, "theirs": onnxruntime_web}, 1, rounds, feed, folder, like).values()
    ratio = time_ratio(ours, theirs)
    error = relative_error(ours.output, like[0])
    print_heading("Model", "WebAssembly", "onnxruntime-web", "Ratio", "Error")
    print_row(
        "ResNet-18",
        *(f"{each.seconds * 1e3:.0f} ms" for each in (ours, theirs)),
        f"{ratio:.2f}",
        f"{error:.0e}",
    )
    return ratio <= 1 and error <= MAX_ERROR


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=["c", "wasm"])
    args = parser.parse_args()
    met = []
    if args.only != "wasm":
        print_heading("Model", "From C", "JIT", "Ratio", "The same bits")
        met.append(race_c("resnet18", {"ResNet-18": MODELS["resnet18"].feed(1)}, args.threads, args.rounds))
        words = MODELS["minilm-xenova"].feed(1)
        feeds = {
            f"MiniLM, {n} tokens": {name: np.resize(x, (1, n)) for name, x in words.items()}
            for n in MINILM_LENGTHS
        }
        met.append(race_c("minilm-xenova", feeds, args.threads, args.rounds))
        print()
    if args.only != "c":
        met.append(race_wasm(args.rounds))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
