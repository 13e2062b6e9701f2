"""Generate text with distilgpt2 and a key-value cache. Its shapes are dynamic, so it is compiled once.

It needs PyTorch and transformers: pip install torch transformers
"""

import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import ngraph as ng

NAME = "distilbert/distilgpt2"
NEW_TOKENS = 32


class Step(torch.nn.Module):
    """One step of generation: from new tokens and the cache, to the next token's logits and the new cache.

    The cache is one tensor: (layer, key or value, batch, head, position, feature).
    """

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, input_ids, past):
        cache = DynamicCache()
        for layer in range(self.network.config.n_layer):
            cache.update(past[layer, 0], past[layer, 1], layer)
        logits = self.network(input_ids, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        return logits, torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers])


tokenizer = AutoTokenizer.from_pretrained(NAME)
network = AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="eager")
prompt = tokenizer(" ".join(sys.argv[1:]) or "The first compiler was written by", return_tensors="pt")

ids = prompt.input_ids
past = np.zeros((6, 2, 1, 12, 0, 64), np.float32)  # The cache starts with no positions.
step = ng.compile(Step(network), example_inputs=(ids, past))
tokens, compilations = [], []
while len(tokens) < NEW_TOKENS and tokenizer.eos_token_id not in tokens:
    logits, past = step(ids, past)
    tokens.append(int(logits[0, -1].argmax()))
    compilations.append(step.stats.compilations)
    ids = [[tokens[-1]]]  # The cache holds all the earlier tokens.

# Check the tokens against PyTorch's own generation.
whole = network.generate(
    **prompt, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=tokenizer.eos_token_id
)
same = tokens == whole[0, prompt.input_ids.shape[1] :].tolist()
late_compilations = compilations[-1] - max(compilations[:2])
print(tokenizer.decode([*prompt.input_ids[0], *tokens]))
print(f"{len(tokens)} tokens, {'the same as' if same else 'NOT the same as'} PyTorch's")
print(f"compilations: {compilations[-1]}, of which {late_compilations} after the first two steps")
sys.exit(0 if same and not late_compilations else 1)
