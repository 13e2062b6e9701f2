"""Fine-tune a Hugging Face encoder to classify sentences, and hand the result back to PyTorch.

It needs PyTorch and transformers: pip install torch transformers
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import ngraph as ng
from ngraph.frontends import neon

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder")
parser.add_argument(
    "--data",
    type=Path,
    default=Path(__file__).with_name("sentences.tsv"),
    help="a file whose lines each have a label, a tab and a sentence",
)
parser.add_argument("--lora", type=int, metavar="RANK", help="train only low-rank updates, and the head")
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--batch_size", type=int, default=8)
parser.add_argument("--rate", type=float, help="the learning rate; by default 1e-4, or 3e-3 with --lora")
parser.add_argument("--output", help="a folder to save the tuned model in, for from_pretrained")
args = parser.parse_args()
for flag in ("lora", "epochs", "batch_size", "rate"):
    if getattr(args, flag) is not None and getattr(args, flag) <= 0:
        parser.error(f"--{flag} must be positive")


class LoRA(torch.nn.Module):
    """A linear layer plus a low-rank update, which starts at zero."""

    def __init__(self, linear, rank):
        super().__init__()
        self.linear = linear
        self.lora_down = torch.nn.Linear(linear.in_features, rank, bias=False)
        self.lora_up = torch.nn.Linear(rank, linear.out_features, bias=False)
        torch.nn.init.zeros_(self.lora_up.weight)

    def forward(self, x):
        return self.linear(x) + self.lora_up(self.lora_down(x))

    def merged(self):
        """Add the update to the linear layer's weight, and return that layer."""
        self.linear.weight.data += self.lora_up.weight.data @ self.lora_down.weight.data
        return self.linear


def replace_layers(module, kind, replacement):
    """Put `replacement(layer)` in the place of each layer of one kind."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, kind):
            module.set_submodule(name, replacement(layer))


def read_sentences(path):
    """Return a file's sentences, the number of each one's class, and the names of the classes."""
    rows = [line.split("\t", 1) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
    for row in rows:
        if len(row) != 2:
            parser.error(f"{path} has a line without a tab: {row[0]!r}")
    names, classes = np.unique([label for label, _ in rows], return_inverse=True)
    if len(names) < 2 or len(rows) < 5:
        parser.error(f"{path} needs at least five sentences, and two different labels")
    return [sentence for _, sentence in rows], classes, names.tolist()


def batches(rows):
    """Yield the tokens, masks and classes of some rows. A batch is as long as its longest sentence."""
    for start in range(0, len(rows), args.batch_size):
        chosen = rows[start : start + args.batch_size]
        texts = [sentences[row] for row in chosen]
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        yield tokens.input_ids, tokens.attention_mask, classes[chosen]


torch.manual_seed(0)
random = np.random.default_rng(0)
sentences, classes, names = read_sentences(args.data)
held_out, training = np.split(random.permutation(len(sentences)), [len(sentences) // 5])

# The encoder is pretrained, and its classification head is new.
tokenizer = AutoTokenizer.from_pretrained(args.model)
network = AutoModelForSequenceClassification.from_pretrained(
    args.model, id2label=dict(enumerate(names)), ignore_mismatched_sizes=True, dtype=torch.float32
)
longest = min(tokenizer.model_max_length, network.config.max_position_embeddings)
trainable = True
if args.lora:
    replace_layers(network.base_model, torch.nn.Linear, lambda linear: LoRA(linear, args.lora))
    trainable = ["*.lora_*", "*classifier.*"]

# A trace follows one path through the network, so its example is like a real batch, with padding.
example = tokenizer(["a short one", "and one that is longer"], padding=True, return_tensors="pt")
model = ng.load(network, example_inputs=(example.input_ids, example.attention_mask))

# These axes have no lengths, so one compilation serves every batch.
N = ng.make_axis(name="N")
T = ng.make_axis(name="T")
ids = ng.placeholder([N, T], np.int64)
mask = ng.placeholder([N, T], np.int64)
labels = ng.placeholder([N], np.int64)
(logits,) = model(ids, mask, trainable=trainable)
losses = ng.cross_entropy(logits, labels)
optimizer = neon.AdamW(args.rate or (3e-3 if args.lora else 1e-4))

transformer = ng.transformers.make_transformer()
step = transformer.computation([losses, optimizer(losses)], ids, mask, labels)
for epoch in range(1, args.epochs + 1):
    seen = [step(*batch)[0] for batch in batches(random.permutation(training))]
    print(f"epoch {epoch}: loss {np.concatenate(seen).mean():.4f}")
print(f"compilations of the training step: {step.stats.compilations}")

predict = transformer.computation(logits, ids, mask)
ours = np.concatenate([predict(tokens, masks) for tokens, masks, _ in batches(held_out)])
print(f"accuracy on {len(held_out)} held-out sentences: {np.mean(ours.argmax(1) == classes[held_out]):.0%}")

# With the updates merged, the network has its original layers again.
weights = model.with_weights(transformer).state_dict()
network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
replace_layers(network, LoRA, LoRA.merged)
with torch.no_grad():
    theirs = np.concatenate([network(tokens, masks).logits for tokens, masks, _ in batches(held_out)])
if args.output:
    network.save_pretrained(args.output)
    tokenizer.save_pretrained(args.output)
print(f"greatest difference from PyTorch's logits: {np.abs(ours - theirs).max():.0e}")
sys.exit(0 if np.allclose(ours, theirs, rtol=1e-4, atol=1e-4) else 1)
