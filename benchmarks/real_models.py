"""Whole models give the answers of PyTorch or ONNX Runtime, without compiling again for a new size.

It exits with 1 if one does not.
"""

import argparse
import math
import re
import sys
from functools import cache, partial

import numpy as np
import onnxruntime as ort
from harness import print_heading, print_row, relative_error
from models import LIGHT, MODELS, image, speech, with_random_weights

import ngraph as ng

MAX_ERROR = 1e-4
NEW_TOKENS = 32


def against_onnx_runtime(source, feeds, device):
    """Return the first output for each feed, whether the targets were met, and the figures as text."""
    executable = ng.compile(source, device=device)
    session = ort.InferenceSession(source, providers=["CPUExecutionProvider"])
    results = [executable(**feed) for feed in feeds]
    errors = [
        relative_error(got, want) if (got.shape, got.dtype) == (want.shape, want.dtype) else math.inf
        for outputs, feed in zip(results, feeds, strict=True)
        for got, want in zip(outputs, session.run(None, feed), strict=True)
    ]
    error = np.max(errors)
    compilations = executable.stats.compilations
    met = error <= MAX_ERROR and compilations == 1
    return [outputs[0] for outputs in results], met, f"error {error:.0e}, compilations {compilations}"


def at_two_sizes(name, feeds, device):
    return against_onnx_runtime(MODELS[name].path(), feeds, device)[1:]


@cache
def prompt_and_continuation():
    """Return a prompt's token ids, and those that PyTorch generates after it."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    network = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = tokenizer("The first compiler was written by", return_tensors="pt")
    whole = network.generate(
        **prompt, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )
    return prompt.input_ids.numpy(), whole[0, prompt.input_ids.shape[1] :].tolist()


def generates(name, device):
    """Check that distilgpt2 generates PyTorch's tokens, with no compilation after its second step."""
    step = ng.compile(MODELS[name].path(), device=device)
    ids, wanted = prompt_and_continuation()
    past = np.zeros((6, 2, 1, 12, 0, 64), np.float32)
    tokens, compilations = [], []
    for _ in range(NEW_TOKENS):
        logits, past = step(ids, past)
        tokens.append(int(logits[0, -1].argmax()))
        compilations.append(step.stats.compilations)
        ids = [tokens[-1:]]
    same = sum(ours == theirs for ours, theirs in zip(tokens, wanted, strict=True))
    met = same == NEW_TOKENS and compilations[-1] == compilations[1]
    return met, f"{same} of {NEW_TOKENS} tokens the same, compilations {compilations[-1]}"


def light(path, device):
    """Check one of ONNX's light models, and that its output does depend on its input."""
    model = with_random_weights(path)
    (name,) = (value.name for value in model.graph.input)
    feeds = [{name: image(seed)["pixel_values"] + seed} for seed in range(2)]
    outputs, met, figures = against_onnx_runtime(model.SerializeToString(), feeds, device)
    apart = relative_error(*outputs)
    return met and apart > 100 * MAX_ERROR, f"{figures}, two inputs {apart:.0e} apart"


def checks():
    """Yield each check's name, and a function of the device that gives (met, figures)."""
    sounds = [speech(1, 1, 16001), speech(2, 3, 9377)]
    pictures = [image(1, 1, 301, 427), image(2, 2, 230, 197)]
    for suffix in ("", "-legacy"):
        yield f"distilgpt2{suffix}", partial(generates, f"distilgpt2{suffix}")
        for name, feeds in ((f"wav2vec2{suffix}", sounds), (f"detr{suffix}", pictures)):
            yield name, partial(at_two_sizes, name, feeds)
    for path in sorted(LIGHT.glob("*.onnx")):
        yield path.stem, partial(light, path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="check the names that this regex is found in")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    chosen = {name: check for name, check in checks() if re.search(args.pattern, name)}
    if not chosen:
        parser.error(f"no model matches {args.pattern!r}")
    print_heading("Model", "Result", "Targets")
    all_met = True
    for name, check in chosen.items():
        try:
            met, figures = check(args.device)
        except ng.NGraphError as error:
            met, figures = False, " ".join(str(error).split())
        all_met &= met
        print_row(name, figures, "met" if met else "MISSED")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
