"""A language model in a GGUF file: its settings as those of a Hugging Face config, and its weights."""

from pathlib import Path

import numpy as np

from ngraph.language.blocks import Matrix
from ngraph.language.config import Config, Settings, read_config, unknown_architecture
from ngraph.language.description import Vocabulary
from ngraph.language.gguf_file import GgufFile, open_gguf
from ngraph.language.gguf_tokenizer import read_vocabulary

_MODEL_TYPES = {name: name for name in ("llama", "qwen2", "qwen3", "gemma", "gemma2")} | {
    "gemma3": "gemma3_text"
}
"""Hugging Face's name for each architecture. GGUF calls Mistral "llama" too."""
_ROPE_FACTORS = "rope_freqs.weight"
_LAYERS_OF_27B = {"gemma2": 46, "gemma3": 62}
"""GGUF leaves out Gemma's scale of the scores, which is unusual only in the models of this many layers."""


class GgufSource:
    """The parts of the model in one file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def describe(self) -> tuple[Config, Vocabulary]:
        with open_gguf(self._path) as file:
            return _config(file), read_vocabulary(file.settings)

    def load(self) -> tuple[Config, dict[str, Matrix]]:
        with open_gguf(self._path) as file:
            config = _config(file)
            tensors = {name: file.read(name) for name in file.tensors if name != _ROPE_FACTORS}
            if file.settings.get("general.architecture", str) == "llama":
                _separate_pairs(tensors, config.head_width)
        return config, tensors


def _separate_pairs(tensors: dict[str, Matrix], head_width: int) -> None:
    """Put each head's even features before its odd ones, where the file rotates adjacent pairs."""
    for name, tensor in tensors.items():
        rows = tensor.shape[0]
        if (".attn_q." in name or ".attn_k." in name) and rows % head_width == 0:
            tensors[name] = tensor[np.arange(rows).reshape(-1, head_width // 2, 2).swapaxes(1, 2).ravel()]


def _config(file: GgufFile) -> Config:
    if file.settings.get("split.count", int, 0) > 1:
        raise file.settings.unsupported("only a part of a model that is split among several files")
    architecture = file.settings.get("general.architecture", str)
    if architecture not in _MODEL_TYPES:
        raise unknown_architecture(file.settings, architecture, tuple(_MODEL_TYPES))
    prefix = f"{architecture}."
    values = {key.removeprefix(prefix): value for key, value in file.settings.values.items()}
    own = Settings(values, file.settings.source)
    if own.values.get("expert_count") or own.values.get("attention.causal") is False:
        raise own.unsupported("a mixture of experts, or attention that is not causal")

    width = own.size("embedding_length")
    heads = own.size("attention.head_count")
    head_width = own.size("attention.key_length", width // heads)
    layers = own.size("block_count")
    table = file.tensors.get("token_embd.weight")
    settings = {
        "model_type": _MODEL_TYPES[architecture],
        "vocab_size": table.shape[0] if table else 1,
        "max_position_embeddings": own.size("context_length"),
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": own.size("feed_forward_length"),
        "num_attention_heads": heads,
        "num_key_value_heads": own.size("attention.head_count_kv", heads),
        "head_dim": head_width,
        "rms_norm_eps": own.number("attention.layer_norm_rms_epsilon"),
        "query_pre_attn_scalar": width // heads if _LAYERS_OF_27B.get(architecture) == layers else None,
        "attn_logit_softcapping": own.values.get("attn_logit_softcapping") or None,
        "final_logit_softcapping": own.values.get("final_logit_softcapping") or None,
        "sliding_window": own.values.get("attention.sliding_window") or None,
        "sliding_window_pattern": own.size("attention.sliding_window_pattern", None),
        "rope_theta": own.number("rope.freq_base", 1e4),
        "rope_local_base_freq": own.number("rope.freq_base_swa", None),
        "partial_rotary_factor": own.size("rope.dimension_count", head_width) / max(head_width, 1),
        "rope_scaling": _rope_scaling(own),
    }
    factors = file.read(_ROPE_FACTORS) if _ROPE_FACTORS in file.tensors else None
    return read_config(Settings(settings, own.source), None if factors is None else np.asarray(factors))


def _rope_scaling(own: Settings) -> dict[str, object]:
    kind = own.get("rope.scaling.type", str, "linear")
    factor = own.values.get("rope.scaling.factor") or own.values.get("rope.scale_linear") or 1
    return {"rope_type": "default" if kind == "none" else kind, "factor": factor}
