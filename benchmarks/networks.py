"""Pretrained networks beside ONNX Runtime and OpenVINO, in f32 on the same number of threads.

It exits with 1 if a model misses a target.
"""

import argparse
import statistics
import sys

from harness import print_heading, print_row, race, relative_error, time_ratio
from models import MODELS
from peak import operations, peak

TIME_RATIOS = {
    "resnet18": 0.75,
    "resnet50": 0.9,
    "resnet50-batch8": 0.9,
    "minilm": 0.95,
    "minilm-xenova": 0.95,
    "distilgpt2-64": 1.0,
    "distilgpt2": 1.05,
    **dict.fromkeys(["squeezenet", "densenet121", "inception_v2"], 1.0),
    **dict.fromkeys(["mobilenet_v2", "shufflenet", "efficientnet_b0", "resnext50"], 0.85),
}
"""The most time that each model may take, as a share of the faster peer's."""
OTHERS = [
    "dinov2-small",
    "vit-base",
    "detr",
    "distilbert",
    "wav2vec2",
    "whisper-tiny-encoder",
]
"""The models with a joint target: a geometric mean of at most 1. Each has `MAX_COMPILE_SECONDS` too."""
MAX_COMPILE_SECONDS = 8
LEAST_SPEED_UP = 1.8
MAX_ERROR = 1e-4


def ngraph(threads, path, feed, precision=None):
    import ngraph as ng

    executable = ng.compile(path, threads=threads, precision=precision)
    return lambda: executable(**feed)[0]


def one_thread(_, path, feed):
    return ngraph(1, path, feed)


def onnxruntime(threads, path, feed):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def openvino(threads, path, feed, precision="f32"):
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feed.items()})
    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    if precision:  # Left to itself it takes bf16 where the CPU has it.
        config["INFERENCE_PRECISION_HINT"] = precision
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    if unknown := set(args.models) - MODELS.keys():
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    paths = {name: MODELS[name].path() for name in args.models or [*TIME_RATIOS, *OTHERS]}

    names = "Model", "ngraph", "ONNX Runtime", "OpenVINO", "To the faster"
    print_heading(*names, "Share of the peak", "Compile", "Error", "Targets")
    all_met = True
    other_ratios = []
    peak_rates = []
    speed_up = None
    for name, path in paths.items():
        feed = MODELS[name].feed(1)
        engines = {"ngraph": ngraph, "onnxruntime": onnxruntime, "openvino": openvino, "peak": peak}
        if name == "resnet50" and args.threads == 2:
            engines["one_thread"] = one_thread
        results = race(engines, args.threads, args.rounds, path, feed)
        ours = results["ngraph"]
        peers = results["onnxruntime"], results["openvino"]
        ratio = max(time_ratio(ours, peer) for peer in peers)
        error = relative_error(ours.output, peers[0].output)
        compiling = ours.first_result_seconds

        peak_operations = results["peak"].output
        share = operations(path, feed) / peak_operations / time_ratio(ours, results["peak"])
        peak_rates.append(peak_operations / results["peak"].seconds)
        if "one_thread" in results:
            speed_up = time_ratio(results["one_thread"], ours)

        if name in TIME_RATIOS:
            met = ratio <= TIME_RATIOS[name]
        else:
            met = compiling <= MAX_COMPILE_SECONDS
            other_ratios.append(ratio)
        met &= error <= MAX_ERROR
        all_met &= met
        times = (f"{result.seconds * 1e3:.1f} ms" for result in (ours, *peers))
        figures = f"{ratio:.2f}", f"{share:.0%}", f"{compiling:.1f} s", f"{error:.0e}"
        print_row(name, *times, *figures, "met" if met else "MISSED")
    print(f"\nThe peak: {statistics.median(peak_rates) / 1e9:.0f} GFLOP/s")
    if speed_up:
        print(f"ResNet-50 on two threads, to one: {speed_up:.2f} times as fast")
        all_met &= speed_up >= LEAST_SPEED_UP
    if other_ratios:
        mean = statistics.geometric_mean(other_ratios)
        print(f"Geometric mean of the others: {mean:.2f}")
        all_met &= mean <= 1
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
