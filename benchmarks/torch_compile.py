"""`torch.compile(backend="ngraph")` beside eager and Inductor, and the time to compile a language model.

    python benchmarks/torch_compile.py [CASE ...]

Inference is compared with the faster of eager and Inductor with freezing. A training step includes AdamW,
which runs in eager mode for all three. Inductor starts from an empty cache, as ngraph does.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
from harness import print_heading, print_row, race, relative_error, time_ratio

THREADS = len(os.sched_getaffinity(0))
ROUNDS = 5
INFERENCE_RATIO = 0.8
TRAINING_RATIO = 0.9
EXTRA_COMPILE_SECONDS = 10
START_SECONDS = 2
COMPARED_STEPS = 4
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

INFERENCE = {
    "resnet50": ("microsoft/resnet-50", (1, 3, 224, 224)),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", (1, 128)),
    "distilbert": ("distilbert/distilbert-base-uncased", (1, 128)),
    "distilgpt2": ("distilbert/distilgpt2", (1, 64)),
    "dinov2": ("facebook/dinov2-small", (1, 3, 224, 224)),
}
"""Each model's name on the hub, and the shape of its input."""

NO_DROPOUT = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], 0)
GPT2 = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 8192, "use_cache": False}
BERT = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
VIT = {"hidden_size": 192, "num_hidden_layers": 6, "num_attention_heads": 3, "intermediate_size": 768}
RESNET18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
TRAINING = {
    "gpt2": (
        "GPT2LMHeadModel",
        GPT2 | dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0),
        (8, 128),
    ),
    "resnet18": ("ResNetForImageClassification", RESNET18, (8, 3, 224, 224)),
    "bert": ("BertForSequenceClassification", BERT | NO_DROPOUT, (8, 64)),
    "vit": ("ViTForImageClassification", VIT | {"image_size": 32, "patch_size": 4}, (32, 3, 32, 32)),
}
"""Each model's class and configuration, and the shape of its batch."""


def start_torch(threads):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ["BENCHMARK_FOLDER"])
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    return torch, transformers


def random_input(torch, shape):
    return torch.randint(1000, 8000, shape) if len(shape) == 2 else torch.randn(shape)


def inference(backend, threads, name):
    torch, transformers = start_torch(threads)
    source, shape = INFERENCE[name]
    model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32).eval()
    model.config.use_cache = False
    x = random_input(torch, shape)
    options = {"freezing": True} if backend == "inductor" else None
    function = torch.compile(model, backend=backend, options=options) if backend else model
    torch.set_grad_enabled(False)
    return lambda: function(x)[0].numpy()


def training(backend, threads, name):
    """Return a step. Its first result is the seconds that the first step took, and then the first losses."""
    torch, transformers = start_torch(threads)
    class_name, config, shape = TRAINING[name]
    kind = getattr(transformers, class_name)
    model = kind(kind.config_class(**config)).train()
    x = random_input(torch, shape)
    labels = x if name == "gpt2" else torch.randint(2, shape[:1])
    function = torch.compile(model, backend=backend) if backend else model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        loss = function(x, labels=labels).loss
        loss.backward()
        optimizer.step()
        return loss.item()

    start = time.perf_counter()
    losses = [step()]
    first_results = [[time.perf_counter() - start, *losses, *(step() for _ in range(COMPARED_STEPS - 1))]]
    return lambda: first_results.pop() if first_results else step()


def engines(task):
    return {
        "ngraph": partial(task, "ngraph"),
        "eager": partial(task, None),
        "inductor": partial(task, "inductor"),
    }


def milliseconds(results):
    return [f"{result.seconds * 1e3:.1f} ms" for result in results.values()]


def compare_inference(names):
    print_heading("Inference", "ngraph", "Eager", "Inductor", "Ratio to the faster", "Error")
    ratios = []
    errors = []
    for name in names:
        results = race(engines(inference), THREADS, ROUNDS, name)
        ours, *peers = results.values()
        ratios.append(max(time_ratio(ours, peer) for peer in peers))
        errors.append(relative_error(ours.output, results["eager"].output))
        print_row(name, *milliseconds(results), f"{ratios[-1]:.2f}", f"{errors[-1]:.0e}")
    print(f"Geometric mean: {geometric_mean(ratios):.2f}\n")
    return geometric_mean(ratios) <= INFERENCE_RATIO and max(errors) < 1e-4


def compare_training(names):
    print_heading(
        "Training", "ngraph", "Eager", "Inductor", "Ratio to eager", "First step", "Inductor's", "Error"
    )
    ratios = []
    is_met = True
    for name in names:
        results = race(engines(training), THREADS, ROUNDS, name)
        ours, eager, inductor = results.values()
        ratios.append(time_ratio(ours, eager))
        error = np.abs(ours.output[1:] / eager.output[1:] - 1).max()
        first_steps = [f"{result.output[0]:.1f} s" for result in (ours, inductor)]
        print_row(name, *milliseconds(results), f"{ratios[-1]:.2f}", *first_steps, f"{error:.0e}")
        is_met &= error < 1e-3 and ours.output[0] < inductor.output[0]
    print(f"Geometric mean: {geometric_mean(ratios):.2f}\n")
    return is_met and geometric_mean(ratios) <= TRAINING_RATIO


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_language_model(folder):
    torch, transformers = start_torch(THREADS)
    import ngraph as ng

    model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32)
    model.config.use_cache = False
    ids = torch.ones(2, 16, dtype=torch.int64)
    dynamic = (dict.fromkeys([0, 1], torch.export.Dim.AUTO),)
    # ngraph goes first, and so pays for PyTorch's own warming up.
    compiling = seconds_of(lambda: ng.compile(model, example_inputs=ids)(ids))
    exporting = seconds_of(lambda: torch.export.export(model, (ids,), dynamic_shapes=dynamic))
    # The model takes another path for a batch of 1, so that example is traced twice.
    compiling_one = seconds_of(lambda: ng.compile(model, example_inputs=ids[:1])(ids[:1]))
    path = os.path.join(folder, "model.ngraph")
    ng.load(model, example_inputs=ids[:1]).save(path)

    script = f"import sys, ngraph; ngraph.compile({path!r})([[1, 2, 3]]); assert 'torch' not in sys.modules"
    environment = os.environ | {"NGRAPH_CACHE_DIR": os.path.join(folder, "cache"), "NGRAPH_CACHE_MB": "4000"}
    start = partial(subprocess.run, [sys.executable, "-c", script], env=environment, check=True)
    first_start = seconds_of(start)
    later_start = seconds_of(start)
    print_heading("torch.export", "ng.compile", "At batch 1", "First start of its file", "Later starts")
    times = exporting, compiling, compiling_one, first_start, later_start
    print_row(*(f"{seconds:.1f} s" for seconds in times))
    return compiling <= exporting + EXTRA_COMPILE_SECONDS and later_start <= START_SECONDS


def main():
    wanted = sys.argv[1:] or [*INFERENCE, *TRAINING, "smollm2"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BENCHMARK_FOLDER"] = folder
        outcomes = []
        for compare, cases in ((compare_inference, INFERENCE), (compare_training, TRAINING)):
            if names := [name for name in cases if name in wanted]:
                outcomes.append(compare(names))
        if "smollm2" in wanted:
            outcomes.append(time_language_model(folder))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
