"""A training step of today's networks with AdamW, beside eager PyTorch and Inductor.

    python benchmarks/modern_training.py [PATTERN] [--rounds N]

Eager PyTorch runs images in both layouts, and Inductor chooses its own. Memory is a process's peak resident
set, compiling included. It exits with 1 if a target is missed.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import training_kits as kits
from harness import print_heading, print_row, race, time_ratio

THREADS = 2
RATE = 1e-4
COMPARED_STEPS = 3
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_LENGTHS = (24, 57, 96, 41)
MAX_IMAGE_MEAN = 0.7


class Case(NamedTuple):
    network: Callable | None
    """The function that builds it from a kit, or None for the pretrained encoder."""
    shape: tuple[int, ...]
    max_ratio: float
    precision: str = "f32"

    @property
    def has_images(self) -> bool:
        return len(self.shape) == 4

    def batches(self) -> list[tuple[np.ndarray, ...]]:
        """Return the batches that one timed call trains on. The last array of each has the labels."""
        random = np.random.default_rng(0)
        count, *rest = self.shape
        if self.network is None:
            masks = [np.arange(n) < random.integers(n // 2, n + 1, (count, 1)) for n in ENCODER_LENGTHS]
            labels = random.integers(2, size=count)
            return [(random.integers(1000, 30_000, m.shape), m.astype(np.int64), labels) for m in masks]
        if not self.has_images:
            return [tuple(random.integers(kits.VOCABULARY, size=(2, *self.shape)))]
        label_shape = (count, *rest[1:]) if self.network is kits.unet else count
        return [
            (random.standard_normal(self.shape, np.float32), random.integers(kits.CLASSES, size=label_shape))
        ]


CASES = {
    "GPT, 8 x 256": Case(kits.gpt, (8, 256), 0.7),
    "GPT, 1 x 4096": Case(kits.gpt, (1, 4096), 0.7),
    "GPT in bf16, 8 x 256": Case(kits.gpt, (8, 256), 0.8, "bf16"),
    "GPT in bf16, 1 x 4096": Case(kits.gpt, (1, 4096), 0.8, "bf16"),
    "ResNet-20": Case(kits.resnet20, (128, 3, 32, 32), 0.9),
    "Separable": Case(kits.separable, (64, 3, 32, 32), 0.9),
    "U-Net": Case(kits.unet, (8, 3, 64, 64), 0.9),
    "MiniLM": Case(None, (16,), 0.85),
}


def encoder():
    import torch
    from transformers import AutoModelForSequenceClassification, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.manual_seed(0)
    return AutoModelForSequenceClassification.from_pretrained(ENCODER)


def ngraph_step(threads, case):
    """Return our computation of one step, which takes a batch and gives its loss."""
    import ngraph as ng
    from ngraph.frontends import neon

    *first, labels = case.batches()[0]
    neon.ax.N.length = case.shape[0]
    if case.network is None:
        import torch

        axes = [neon.ax.N, ng.make_axis(name="T")]
        inputs = [ng.placeholder(axes, np.int64) for _ in first]
        model = ng.load(encoder(), example_inputs=tuple(map(torch.from_numpy, first)))
        (logits,) = model(*inputs, trainable=True)
    else:
        axes = [neon.ax.N, *map(ng.make_axis, case.shape[1:], "CHW" if case.has_images else ["REC"])]
        inputs = [ng.placeholder(axes, first[0].dtype)]
        logits = neon.Sequential(case.network(kits.NeonKit()))(*inputs)
    targets = ng.placeholder([axis for axis in axes if axis.name != "C"][: labels.ndim], np.int64)
    loss = ng.mean(ng.cross_entropy(logits, targets), out_axes=())
    transformer = ng.transformers.make_transformer_factory("cpu", threads=threads, precision=case.precision)()
    return transformer.computation(ng.sequential([neon.AdamW(RATE)(loss), loss]), *inputs, targets)


def pytorch_step(threads, case, is_compiled=False, has_channels_last=False):
    import torch

    torch.set_num_threads(threads)
    kit = kits.TorchKit()
    layout = torch.channels_last if has_channels_last else torch.preserve_format
    model = encoder() if case.network is None else kit.chain(case.network(kit)).to(memory_format=layout)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)

    def loss_of(*batch):
        *inputs, labels = batch
        with torch.autocast("cpu", enabled=case.precision == "bf16"):
            logits = model(*inputs)
            logits = getattr(logits, "logits", logits)
            if case.network is kits.gpt:
                logits, labels = logits.flatten(0, 1), labels.flatten()
            return torch.nn.functional.cross_entropy(logits, labels)

    function = torch.compile(loss_of) if is_compiled else loss_of

    def step(x, *others):
        optimizer.zero_grad()
        loss = function(torch.from_numpy(x).to(memory_format=layout), *map(torch.from_numpy, others))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def engine(make_step, threads, case):
    """Return the function to time. Its first result is the peak memory in MB, and then the first losses."""
    step = make_step(threads, case)
    batches = case.batches()

    def train():
        return [step(*batch) for batch in batches][-1]

    losses = [train() for _ in range(COMPARED_STEPS)]
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    first_results = [[int(kilobytes) / 1024, *losses]]
    return lambda: first_results.pop() if first_results else train()


def compare(name: str, rounds: int) -> tuple[float, bool]:
    case = CASES[name]
    steps = {
        "ngraph": ngraph_step,
        "inductor": partial(pytorch_step, is_compiled=True),
        "eager": pytorch_step,
    }
    if case.has_images:
        steps["channels last"] = partial(pytorch_step, has_channels_last=True)
    engines = {label: partial(engine, step) for label, step in steps.items()}
    ours, inductor, *eagers = race(engines, THREADS, rounds, case).values()
    eager = min(eagers, key=lambda result: result.seconds)
    ratio = max(time_ratio(ours, peer) for peer in (eager, inductor))
    memory, their_memory = ours.output[0], min(eager.output[0], inductor.output[0])
    error = np.abs(ours.output[1:] / eager.output[1:] - 1).max()
    times = (f"{result.seconds * 1e3:,.0f} ms" for result in (ours, eager, inductor))
    print_row(name, *times, f"{ratio:.2f}", f"{memory:,.0f} MB", f"{their_memory:,.0f} MB", f"{error:.0e}")
    is_met = ratio <= case.max_ratio and error <= (1e-3 if case.precision == "f32" else 1e-2)
    return ratio, is_met and (case.network is not kits.gpt or memory <= their_memory)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_heading(
        "Network", "ngraph", "Eager", "Inductor", "Ratio to the faster", "Memory", "PyTorch's", "Error"
    )
    outcomes = {name: compare(name, args.rounds) for name in CASES if re.search(args.pattern, name)}
    image_ratios = [ratio for name, (ratio, _) in outcomes.items() if CASES[name].has_images]
    mean = statistics.geometric_mean(image_ratios) if image_ratios else 0
    if image_ratios:
        print(f"\nThe geometric mean for images is {mean:.2f}.")
    return 0 if mean <= MAX_IMAGE_MEAN and all(is_met for _, is_met in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
