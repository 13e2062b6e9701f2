"""`ng.LanguageModel` beside llama.cpp on the same GGUF files: speed, perplexity, start-up and memory.

    python benchmarks/generation.py [PATTERN] [--rounds N] [--text FILE]

llama.cpp runs with flash attention and without, and each figure takes the better. The text is by default the
Penn Treebank's validation set. It exits with 1 if a target is missed.
"""

import argparse
import compileall
import ctypes
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import SETTLE_SECONDS, print_heading, print_row
from models import MODEL_DIR
from quantizing import DEFAULT_TEXT
from start_up import ROOT, SOURCE

sys.path.append(str(ROOT / "test" / "helpers"))

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
BILLION = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "max_position_embeddings": 8192,
}
"""The sizes of Llama 3.2 1B."""
CONTEXT = 2048
PROMPT = 512
DEPTH = 1536
STEPS = 32
READ_BYTES = 2**29
PERPLEXITY_WINDOWS = 8
MAX_PERPLEXITY_CHANGE = 0.01
MAX_COLD_SECONDS = 8
MAX_WARM_SECONDS = 1
MAX_MEMORY_RATIO = 1.15


class Case(NamedTuple):
    model: str
    type: str
    max_prompt_ratio: float
    max_step_ratio: float

    def __str__(self) -> str:
        return f"{self.model} {self.type}"

    def path(self) -> Path:
        """Return the file, which is made on first use. llama.cpp quantizes it."""
        path = MODEL_DIR / self.model / f"{self.type}.gguf"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            if self.type == "F16":
                write_halves(self.model, partial)
            else:
                quantize(self._replace(type="F16").path(), partial, self.type)
            partial.rename(path)
        return path


CASES = [
    Case("smollm2", "F16", 0.95, 0.95),
    Case("smollm2", "Q8_0", 0.6, 0.8),
    Case("smollm2", "Q4_0", 0.6, 0.8),
    Case("billion", "Q4_K_M", 1.0, 1.0),
]


def write_halves(model: str, path: Path) -> None:
    from huggingface_hub import snapshot_download
    from language_models import encoded_as, write_gguf, write_llama

    with tempfile.TemporaryDirectory() as temporary:
        if model == "smollm2":
            folder = Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "*.safetensors"]))
        else:
            folder = write_llama(Path(temporary), np.float16, **BILLION)
        write_gguf(folder, path, encoded_as("F16"), splitting="smollm")


def quantize(source: Path, path: Path, type: str) -> None:
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{type}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not write {path}")


class Ngraph:
    def __init__(self, path: Path, threads: int, all_logits: bool = False) -> None:
        import ngraph as ng

        self.model = ng.LanguageModel(path, context=CONTEXT, threads=threads)
        self.encode = self.model.encode

    def feed(self, ids: list[int]) -> None:
        self.model.feed(ids)

    def keep(self, count: int) -> None:
        del self.model._tokens[count:]

    def logits(self, ids: list[int]) -> np.ndarray:
        self.keep(0)
        return self.model.feed(ids, all_logits=True)


class LlamaCpp:
    has_flash_attention = False

    def __init__(self, path: Path, threads: int, all_logits: bool = False) -> None:
        from llama_cpp import Llama

        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": self.has_flash_attention}
        self.model = Llama(str(path), n_ctx=CONTEXT, logits_all=all_logits, verbose=False, **options)
        self.feed = self.model.eval

    def encode(self, text: str) -> list[int]:
        return self.model.tokenize(text.encode(), special=True)

    def keep(self, count: int) -> None:
        self.model.n_tokens = count

    def logits(self, ids: list[int]) -> np.ndarray:
        self.keep(0)
        self.feed(ids)
        return self.model.scores[: len(ids)]


class FlashLlamaCpp(LlamaCpp):
    has_flash_attention = True


class MemoryReader:
    """A stand-in for an engine that only reads memory. It takes its turns too, as the bandwidth drifts."""

    def __init__(self, threads: int) -> None:
        import ngraph as ng

        self.values = np.ones((READ_BYTES // 2**17, 2**15), np.float32)
        x = ng.placeholder(map(ng.make_axis, self.values.shape))
        transformer = ng.transformers.make_transformer_factory("cpu", threads=threads)()
        self.add_up = transformer.computation(ng.sum(x, out_axes=x.axes[0]), x)

    def feed(self, ids: list[int]) -> None:
        self.add_up(self.values)

    def keep(self, count: int) -> None:
        pass


ENGINES = (Ngraph, LlamaCpp, FlashLlamaCpp)
IDS = np.random.default_rng(0).integers(20, 30_000, DEPTH).tolist()
_engine = None
"""The engine of a worker process."""


def open_engine(kind, *arguments) -> None:
    global _engine
    _engine = kind(*arguments)


def time_prompt(length: int = PROMPT) -> float:
    _engine.keep(0)
    start = time.perf_counter()
    _engine.feed(IDS[:length])
    return (time.perf_counter() - start) / length


def time_steps(depth: int) -> float:
    _engine.keep(depth)
    times = []
    for id in IDS[:STEPS]:
        start = time.perf_counter()
        _engine.feed([id])
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def perplexity(text: str) -> tuple[float, list[int]]:
    ids = _engine.encode(text)
    losses = []
    for start in range(0, PERPLEXITY_WINDOWS * PROMPT, PROMPT):
        window = ids[start : start + PROMPT]
        logits = _engine.logits(window)[:-1]
        shifted = logits - logits.max(1, keepdims=True)
        losses += list(np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(shifted)), window[1:]])
    return float(np.exp(np.mean(losses, dtype=float))), ids


def worker(kind, *arguments) -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(open_engine, kind, *arguments).result()
    return pool


def in_turn(workers: list[ProcessPoolExecutor], rounds: int, function, *arguments) -> np.ndarray:
    """Return each worker's result in each round, as [worker, round]."""
    results = []
    for _ in range(rounds):
        for each in workers:
            time.sleep(SETTLE_SECONDS)
            results.append(each.submit(function, *arguments).result())
    return np.reshape(results, (rounds, -1)).T


def compare_speed(case: Case, args: argparse.Namespace) -> bool:
    workers = [worker(kind, case.path(), args.threads) for kind in ENGINES]
    prompt = in_turn(workers, args.rounds, time_prompt)
    in_turn(workers, 1, time_prompt, DEPTH)
    deep = in_turn(workers, args.rounds, time_steps, DEPTH)
    workers.append(worker(MemoryReader, args.threads))
    *shallow, reading = in_turn(workers, args.rounds, time_steps, 0)
    for each in workers:
        each.shutdown()

    cells = []
    is_met = True
    limits = case.max_prompt_ratio, case.max_step_ratio, case.max_step_ratio
    for (ours, *peers), limit in zip((prompt, shallow, deep), limits, strict=True):
        theirs = min(peers, key=np.median)
        ratio = np.median(ours / theirs)
        cells.append(f"{1 / np.median(ours):,.0f} / {1 / np.median(theirs):,.0f} = {ratio:.2f}")
        is_met &= ratio <= limit
    share = np.median(case.path().stat().st_size / shallow[0] / (READ_BYTES / reading))
    bandwidth = f"{share:.0%} of {READ_BYTES / np.median(reading) / 1e9:.0f} GB/s"
    print_row(case, *cells, bandwidth, "met" if is_met else "MISSED")
    return is_met


def compare_perplexity(case: Case, args: argparse.Namespace) -> bool:
    text = args.text.read_text(encoding="utf-8")
    results = []
    for kind in (Ngraph, LlamaCpp):
        with worker(kind, case.path(), args.threads, True) as pool:
            results.append(pool.submit(perplexity, text).result())
    (ours, our_ids), (theirs, their_ids) = results
    is_met = abs(ours / theirs - 1) <= MAX_PERPLEXITY_CHANGE and our_ids == their_ids
    tokens = f"{len(our_ids):,}, {'the same' if our_ids == their_ids else 'DIFFERENT'}"
    print_row(case, f"{ours:.2f}", f"{theirs:.2f}", tokens, "met" if is_met else "MISSED")
    return is_met


SCRIPT = """
import sys, time
path, threads, context = sys.argv[1], *map(int, sys.argv[2:])
{}
first = time.monotonic()
{}
print(first, next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
OUR_START = SCRIPT.format(
    "import ngraph as ng; model = ng.LanguageModel(path, context=context, threads=threads)\n"
    "model.feed(model.encode('Hello'))",
    f"model.feed({IDS[:PROMPT]}); [model.feed([id]) for id in {IDS[:STEPS]}]",
)
THEIR_START = SCRIPT.format(
    "from llama_cpp import Llama\n"
    "model = Llama(path, n_ctx=context, n_threads=threads, n_threads_batch=threads, flash_attn=True, "
    "verbose=False)\n"
    "model.eval(model.tokenize(b'Hello'))",
    f"model.eval({IDS[:PROMPT]}); [model.eval([id]) for id in {IDS[:STEPS]}]",
)


def compare_start(case: Case, args: argparse.Namespace) -> bool:
    """Time the first token from the start of a process. Memory is its peak, after a prompt and some steps."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NGRAPH_CACHE_DIR": cache, "NGRAPH_CACHE_MB": ""}

        def start(script: str) -> tuple[float, float]:
            command = [sys.executable, "-c", script, str(case.path()), str(args.threads), str(CONTEXT)]
            launched = time.monotonic()
            first, kilobytes = map(float, subprocess.check_output(command, env=environment).split())
            return first - launched, kilobytes / 1024

        cold, _ = start(OUR_START)
        warm, memory = start(OUR_START)
        their_time, their_memory = start(THEIR_START)
    is_met = (
        cold <= MAX_COLD_SECONDS and warm <= MAX_WARM_SECONDS and memory <= MAX_MEMORY_RATIO * their_memory
    )
    times = f"{cold:.1f} s", f"{warm:.2f} s", f"{their_time:.2f} s"
    print_row(case, *times, f"{memory:,.0f} MB", f"{their_memory:,.0f} MB", "met" if is_met else "MISSED")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path, default=DEFAULT_TEXT)
    parser.add_argument("--only-speed", action="store_true")
    args = parser.parse_args()
    cases = [case for case in CASES if re.search(args.pattern, str(case))]

    print("Tokens a second: ours / llama.cpp's = the ratio of times.\n")
    print_heading("File", f"Prompt of {PROMPT}", "Generating", f"After {DEPTH:,}", "Bandwidth", "Targets")
    outcomes = [compare_speed(case, args) for case in cases]
    if not args.only_speed:
        print_heading("File", "Perplexity", "llama.cpp's", "Tokens", "Targets")
        outcomes += [compare_perplexity(case, args) for case in cases if case.model == "smollm2"]
        for folder in SOURCE:  # Write the bytecode, as an installation does.
            compileall.compile_dir(ROOT / folder, quiet=1)
        print_heading("File", "Cold", "Warm", "llama.cpp", "Memory", "llama.cpp's", "Targets")
        outcomes += [compare_start(case, args) for case in cases]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
