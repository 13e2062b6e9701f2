"""Small language models with random weights as Hugging Face folders, and any such folder as a GGUF file."""

import json
import re
from functools import cache

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXT = "The quick brown fox can't jump over 12345 lazy dogs.\n\n  Grüße, 世界! 🙂 naïve café"
LLAMA = {
    "model_type": "llama",
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,
    "eos_token_id": 1,
}


@cache
def tokenizer_json():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    special = ["<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=300, initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    return tokenizer.to_str()


def write_tokenizer(folder):
    (folder / "tokenizer.json").write_text(tokenizer_json(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": TEMPLATE, "eos_token": "<|im_end|>"})
    )


def llama_shapes(config):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    queries, keys = (
        config[name] * config["head_dim"] for name in ("num_attention_heads", "num_key_value_heads")
    )
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    shapes = {"embed_tokens": (config["vocab_size"], width), "norm": (width,)}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{number}.{name}": shape for name, shape in layer.items()}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def write_llama(folder, dtype=np.float32, seed=0, **changes):
    """Write a Llama with random weights, and return its folder."""
    config = LLAMA | changes
    random = np.random.default_rng(seed)
    tensors = {}
    for name, shape in llama_shapes(config).items():
        values = random.standard_normal(shape, np.float32)
        tensors[name] = (1 + values / 8 if len(shape) == 1 else values * shape[1] ** -0.5).astype(dtype)
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder


def write_gguf(folder, path, encode=None, splitting="gpt-2", changes=None):
    """Convert a folder, and return the path. `encode(name, matrix)` gives a matrix's bytes and their type."""
    config = json.loads((folder / "config.json").read_text())
    architecture = {"mistral": "llama", "gemma3_text": "gemma3"}.get(
        config["model_type"], config["model_type"]
    )
    writer = gguf.GGUFWriter(path, architecture)
    head_width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    _add_settings(writer, config, head_width)
    _add_tokenizer(writer, folder, config, splitting)
    if changes:
        changes(writer)

    (kind,) = [kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(kind, config["num_hidden_layers"])
    for own_name, stored in load_file(folder / "model.safetensors").items():
        name = names.get_name(own_name, try_suffixes=(".weight", ".bias"))
        values = stored.astype(np.float32)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            values = values + 1
        if architecture == "llama" and re.search(r"attn_[qk]\.", name):
            values = (
                values.reshape(-1, 2, head_width // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
            )
        data, type = encode(name, values) if encode and values.ndim == 2 else (values, None)
        writer.add_tensor(name, data, raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def encoded_as(type_name):
    """Return the `encode` for a type that the `gguf` library can round to."""
    type = gguf.GGMLQuantizationType[type_name]
    return lambda name, values: (gguf.quants.quantize(values, type), type)


def _add_settings(writer, config, head_width):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    rope = config.get("rope_parameters", config)
    rope = rope.get("full_attention", rope)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope.get("rope_type") == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    if config["model_type"].startswith("gemma") and config.get("sliding_window"):
        writer.add_sliding_window(config["sliding_window"])
    if config.get("attn_logit_softcapping"):
        writer.add_attn_logit_softcapping(config["attn_logit_softcapping"])
    if config.get("final_logit_softcapping"):
        writer.add_final_logit_softcapping(config["final_logit_softcapping"])


def _add_tokenizer(writer, folder, config, splitting):
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    by_id = {id: token for token, id in tokenizer["model"]["vocab"].items()}
    types = dict.fromkeys(by_id, gguf.TokenType.NORMAL)
    types |= {token["id"]: gguf.TokenType.CONTROL for token in tokenizer["added_tokens"]}
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list([by_id.get(id, f"[PAD{id}]") for id in ids])
    writer.add_token_types([types.get(id, gguf.TokenType.UNUSED) for id in ids])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config.get("bos_token_id") or 0)
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])


def llama_logits(folder, ids, tensors=None):
    """Compute a Llama's logits in f64, position by position, as its paper gives it."""
    config = json.loads((folder / "config.json").read_text())
    stored = tensors or load_file(folder / "model.safetensors")
    weights = {
        name.removeprefix("model.").removesuffix(".weight"): x.astype(float) for name, x in stored.items()
    }
    size = config["head_dim"]
    turns = np.exp(
        1j * np.outer(np.arange(len(ids)), config["rope_theta"] ** (-np.arange(0, size, 2) / size))
    )

    def norm(x, name):
        return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + config["rms_norm_eps"]) * weights[name]

    def heads(x, name):
        y = (x @ weights[name].T).reshape(len(ids), -1, size)
        return np.repeat(y, config["num_attention_heads"] // y.shape[1], 1)

    def rotated(x):
        return (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns[:, None]

    x = weights["embed_tokens"][ids]
    for number in range(config["num_hidden_layers"]):
        layer = f"layers.{number}."
        y = norm(x, layer + "input_layernorm")
        q, k, v = (heads(y, f"{layer}self_attn.{each}_proj") for each in "qkv")
        scores = np.einsum("qhd,khd->hqk", rotated(q), rotated(k).conj()).real / size**0.5
        shares = np.tril(np.exp(scores))
        mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v)
        x = x + mixed.reshape(len(ids), -1) @ weights[layer + "self_attn.o_proj"].T
        y = norm(x, layer + "post_attention_layernorm")
        gate, up = (y @ weights[f"{layer}mlp.{each}_proj"].T for each in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[layer + "mlp.down_proj"].T
    return norm(x, "norm") @ weights["embed_tokens"].T


BF16 = ml_dtypes.bfloat16
"""Importing this also lets safetensors read the type."""
