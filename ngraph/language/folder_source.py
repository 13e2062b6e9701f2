"""A language model in a Hugging Face folder: JSON files, and weights in one safetensors file or several."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

from ngraph.language.blocks import READERS, Matrix
from ngraph.language.config import Config, Settings, read_config
from ngraph.language.description import Vocabulary
from ngraph.runtime.formats.tensor_file import open_tensor_file, read_tensor
from ngraph.runtime.memory import bytes_of
from ngraph.support.arrays import are_identical
from ngraph.support.cache.dependencies import record_bytes, record_file, record_path
from ngraph.support.dtypes import F32, HALVES, Array
from ngraph.support.errors import NGraphError
from ngraph.support.files import read_bytes, refuse_placeholder_file

_TABLE = "token_embd.weight"
_OUTPUT = "output.weight"
_MODULES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{each}_proj": f"attn_{each}" for each in "qkv"},
    **{f"self_attn.{each}_norm": f"attn_{each}_norm" for each in "qk"},
    "self_attn.o_proj": "attn_output",
    **{f"mlp.{each}_proj": f"ffn_{each}" for each in ("gate", "up", "down")},
}
"""GGUF's name for each of a decoder's modules."""
_MODULES_WITH_OUTPUT_NORMS = _MODULES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_GEMMA = {"head_dim": 256, "num_key_value_heads": 4, "query_pre_attn_scalar": 256, "sliding_window": 4096}
_QWEN: dict[str, object] = {"num_key_value_heads": 32, "sliding_window": 4096}
_DEFAULTS: dict[str, dict[str, object]] = {
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "gemma": {"head_dim": 256, "num_key_value_heads": 16},
    "gemma2": {**_GEMMA, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    "gemma3_text": dict(_GEMMA),
}
"""The defaults that differ from Llama's. A null in a config turns one off."""
_TENSOR_NAME = re.compile(r"(?:model\.)?(?:layers\.(\d+)\.)?(.+)\.(weight|bias)")


class FolderSource:
    """The parts of the model in one folder. `quantize` is "int8", "int4" or None."""

    def __init__(self, folder: Path, quantize: str | None) -> None:
        self._folder = folder
        self._quantize = quantize

    def describe(self) -> tuple[Config, Vocabulary]:
        settings = self._config()
        config = read_config(settings)
        tokenizer_settings = self._settings("tokenizer_config.json", is_optional=True)
        tokenizer = self._settings("tokenizer.json")
        tokens = {}
        for role, token in (
            self._settings("special_tokens_map.json", True).values | tokenizer_settings.values
        ).items():
            text = token.get("content") if isinstance(token, Mapping) else token
            if role.endswith("_token") and isinstance(text, str):
                tokens[role] = text

        added = [each for each in tokenizer.get("added_tokens", list, []) if isinstance(each, Mapping)]
        listed_ids = [each.get("id") for each in added if each.get("content") == tokens.get("eos_token")]
        for each in (settings, self._settings("generation_config.json", is_optional=True)):
            listed_ids += np.ravel(each.get("eos_token_id", int | list, [])).tolist()
        end_ids = sorted({id for id in listed_ids if isinstance(id, int)})
        template = self._chat_template(tokenizer_settings)
        return config, Vocabulary(json.dumps(tokenizer.values), end_ids, template, tokens)

    def load(self) -> tuple[Config, dict[str, Matrix]]:
        settings = self._config()
        config = read_config(settings)
        is_gemma = settings.get("model_type", str).startswith("gemma")
        modules = _MODULES_WITH_OUTPUT_NORMS if config.has_output_norms else _MODULES
        arrays = {}
        for name, values in self._tensors():
            if name.endswith("rotary_emb.inv_freq"):  # Old checkpoints hold these, which the config gives.
                continue
            match = _TENSOR_NAME.fullmatch(name)
            if match and match[2] in modules:
                name = (f"blk.{match[1]}." if match[1] else "") + f"{modules[match[2]]}.{match[3]}"
            # Gemma stores each norm's factors less 1.
            arrays[name] = values.astype(F32) + 1 if is_gemma and name.endswith("norm.weight") else values

        if _OUTPUT not in arrays and not settings.get("tie_word_embeddings", bool, True):
            raise NGraphError(f"{self._folder} lacks the tensor 'lm_head.weight'")
        if _OUTPUT in arrays and _TABLE in arrays and are_identical(arrays[_OUTPUT], arrays[_TABLE]):
            del arrays[_OUTPUT]
        return config, {name: self._quantized(name, arrays.pop(name)) for name in list(arrays)}

    def _config(self) -> Settings:
        """Return config.json's settings, with the defaults that `transformers` gives those that it lacks."""
        settings = self._settings("config.json")
        defaults = _DEFAULTS.get(settings.get("model_type", str), {})
        return Settings(defaults | settings.given, settings.source)

    def _quantized(self, name: str, values: Array) -> Matrix:
        """Round a matrix as `quantize` asks. The tables of tokens lose most by it, and so keep 8 bits."""
        type = GGMLQuantizationType[
            "Q4_1" if self._quantize == "int4" and name not in (_TABLE, _OUTPUT) else "Q8_0"
        ]
        run_elements, run_bytes = GGML_QUANT_SIZES[type]
        if self._quantize is None or values.ndim != 2 or values.size == 0 or values.shape[1] % run_elements:
            return values
        wide = values.astype(F32)
        if not np.abs(wide).max() <= np.finfo(np.float16).max:
            raise NGraphError(
                f"{self._folder}: '{name}' holds a NaN or a huge number, and cannot be quantized"
            )
        return READERS[type.name](quants.quantize(wide, type).reshape(len(values), -1, run_bytes))

    def _tensors(self) -> Iterator[tuple[str, Array]]:
        shards = self._settings("model.safetensors.index.json", is_optional=True).get(
            "weight_map", Mapping, None
        )
        names = (
            set(map(str, shards.values()))
            if shards and not self._has("model.safetensors")
            else ["model.safetensors"]
        )
        if (
            not shards
            and not self._has("model.safetensors")
            and any(self._folder.glob("model-*.safetensors"))
        ):
            raise NGraphError(f"{self._folder} has shards of weights, but lacks model.safetensors.index.json")
        for file_name in sorted(names):
            if Path(file_name).name != file_name:
                raise NGraphError(f"{self._folder} names the weights {file_name!r}, which are not in it")
            path = self._folder / file_name
            record_path(path)
            with open_tensor_file(path, "the weights") as file:
                record_bytes(path, 0, file.header)
                for name, entry in file.entries.items():
                    values = read_tensor(file, name, path)
                    record_bytes(path, entry.start, bytes_of(values))
                    if values.dtype not in (F32, *HALVES):
                        raise NGraphError(
                            f"{path} holds '{name}' in the weight type {entry.dtype}; "
                            "ngraph reads F32, F16, BF16"
                        )
                    yield name, values

    def _chat_template(self, tokenizer_settings: Settings) -> str | None:
        if self._has("chat_template.jinja"):
            return self._read("chat_template.jinja").decode("utf-8-sig", errors="replace")
        template: Any = tokenizer_settings.get("chat_template", str | list, None)
        if isinstance(template, list):  # There are several, each with a name.
            template = {
                each.get("name"): each.get("template") for each in template if isinstance(each, Mapping)
            }
            template = template.get("default")
        return template if isinstance(template, str) else None

    def _has(self, name: str) -> bool:
        record_path(self._folder / name)
        return (self._folder / name).is_file()

    def _read(self, name: str) -> bytes:
        path = self._folder / name
        data = read_bytes(path)
        record_file(path, data)
        refuse_placeholder_file(data, str(path))
        return data

    def _settings(self, name: str, is_optional: bool = False) -> Settings:
        path = self._folder / name
        if not self._has(name):
            if is_optional:
                return Settings({}, str(path))
            raise NGraphError(f"{self._folder} has no {name}; name a model's folder, or a .gguf file")
        try:
            return Settings(json.loads(self._read(name)), str(path))
        except (ValueError, RecursionError) as error:
            raise NGraphError(f"{path} is cut off, or is not JSON: {error}") from None
