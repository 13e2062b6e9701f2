"""A decoder's sizes and settings, from the keys of a Hugging Face `config.json`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph.support.arrays import Array
from ngraph.support.errors import NGraphError

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text")
MAX_LAYERS = 512
_MAX_SIZE = 2**31 - 1
_ROPE_SCALINGS = ("default", "linear", "llama3")
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu", "gelu_new": "gelu"}
_FULL = "full_attention"
_SLIDING = "sliding_attention"
_REQUIRED: Any = object()


@dataclass(frozen=True)
class LayerKind:
    """What sets some layers' attention apart from that of others."""

    window: int | None
    """The most tokens that one token sees, or None for all before it."""
    frequencies: tuple[float, ...]
    """The angle by which each pair of a head's features turns from one position to the next."""


@dataclass(frozen=True)
class Config:
    """All that the decoder needs to know beside its weights."""

    layers: tuple[LayerKind, ...]
    vocabulary: int
    context: int
    width: int
    hidden_width: int
    heads: int
    key_heads: int
    head_width: int
    epsilon: float
    activation: str
    """The gate's activation: "silu", or "gelu" in its tanh form."""
    embedding_scale: float
    attention_scale: float
    attention_cap: float | None
    logit_cap: float | None
    has_head_norms: bool
    """Whether each head's queries and keys are normalised."""
    has_output_norms: bool
    """Whether the results of attention and of the feed-forward network are normalised."""


class Settings:
    """A model's settings by name, with their types checked as they are read. A null counts as absent."""

    def __init__(self, values: object, source: str) -> None:
        if not isinstance(values, Mapping):
            raise NGraphError(f"{source} must hold settings by name, but has {values!r:.80}")
        self.given = dict(values)
        """The settings with their nulls."""
        self.values = {key: value for key, value in values.items() if value is not None}
        self.source = source

    def get(self, key: str, kinds: Any, default: Any = _REQUIRED) -> Any:
        if key not in self.values and default is _REQUIRED:
            raise NGraphError(f"{self.source} lacks the setting '{key}'")
        value = self.values.get(key, default)
        if key in self.values and not isinstance(value, kinds):
            raise self.invalid(key)
        return value

    def size(self, key: str, default: Any = _REQUIRED) -> Any:
        return self._positive(key, int, default, _MAX_SIZE)

    def number(self, key: str, default: Any = _REQUIRED) -> Any:
        return self._positive(key, int | float, default, float(np.finfo(np.float32).max))

    def _positive(self, key: str, kinds: Any, default: Any, limit: float) -> Any:
        value = self.get(key, kinds, default)
        if key in self.values and (isinstance(value, bool) or not 0 < value <= limit):
            raise self.invalid(key)
        return value

    def invalid(self, key: str) -> NGraphError:
        return NGraphError(f"{self.source}: '{key}' cannot be {self.values[key]!r:.80}")

    def unsupported(self, what: str) -> NGraphError:
        return NGraphError(f"{self.source} has {what}, which is not supported")


def read_config(settings: Settings, frequency_divisors: Array | None = None) -> Config:
    """Return the config that some settings describe. GGUF gives its rope scaling as `frequency_divisors`."""
    architecture = settings.get("model_type", str)
    if architecture not in ARCHITECTURES:
        raise unknown_architecture(settings, architecture, ARCHITECTURES)
    for key in ("quantization_config", "use_bidirectional_attention"):
        if settings.values.get(key):
            raise settings.unsupported(f"the setting '{key}'")
    is_gemma = architecture.startswith("gemma")
    width = settings.size("hidden_size")
    heads = settings.size("num_attention_heads")
    key_heads = settings.size("num_key_value_heads", heads)
    head_width = settings.size("head_dim", width // heads)
    if heads % key_heads or head_width % 2 or not 0 < head_width <= 2**12:
        raise settings.unsupported(f"{heads} heads of {head_width} features, over {key_heads} heads of keys")

    layer_types = _layer_types(settings, architecture)
    kinds = {}
    for layer_type in set(layer_types):
        frequencies = _frequencies(_rope_settings(settings, architecture, layer_type), head_width)
        if frequency_divisors is not None:
            if frequency_divisors.shape != frequencies.shape or not (frequency_divisors > 0).all():
                raise NGraphError(
                    f"{settings.source}: its rope factors do not fit heads of {head_width} features"
                )
            frequencies = frequencies / frequency_divisors
        window = settings.size("sliding_window") if layer_type == _SLIDING else None
        kinds[layer_type] = LayerKind(window, tuple(frequencies.tolist()))

    return Config(
        layers=tuple(kinds[layer_type] for layer_type in layer_types),
        vocabulary=settings.size("vocab_size"),
        context=settings.size("max_position_embeddings"),
        width=width,
        hidden_width=settings.size("intermediate_size"),
        heads=heads,
        key_heads=key_heads,
        head_width=head_width,
        epsilon=settings.number("rms_norm_eps", 1e-6),
        activation=_activation(settings, is_gemma),
        embedding_scale=math.sqrt(width) if is_gemma else 1,
        attention_scale=settings.number("query_pre_attn_scalar", head_width) ** -0.5,
        attention_cap=settings.number("attn_logit_softcapping", None) if architecture == "gemma2" else None,
        logit_cap=settings.number("final_logit_softcapping", None),
        has_head_norms=architecture in ("qwen3", "gemma3_text"),
        has_output_norms=architecture in ("gemma2", "gemma3_text"),
    )


def unknown_architecture(settings: Settings, name: str, known: tuple[str, ...]) -> NGraphError:
    return NGraphError(f"{settings.source} has the architecture {name!r}; ngraph runs {', '.join(known)}")


def _activation(settings: Settings, is_gemma: bool) -> str:
    name = settings.get("hidden_activation", str, None)
    name = name or settings.get("hidden_act", str, "gelu_pytorch_tanh" if is_gemma else "silu")
    # The first Gemma's configs say so, but it was trained with the tanh form.
    if is_gemma and name == "gelu":
        return "gelu"
    if name not in _ACTIVATIONS:
        raise settings.unsupported(f"the activation {name!r}")
    return _ACTIVATIONS[name]


def _layer_types(settings: Settings, architecture: str) -> list[str]:
    """Tell which layers have a sliding window. Older configs leave that to the architecture."""
    count = settings.size("num_hidden_layers")
    if count > MAX_LAYERS:
        raise NGraphError(f"{settings.source} has {count:,} layers, but the limit is {MAX_LAYERS}")
    if listed := settings.get("layer_types", list, None):
        if len(listed) != count or not all(each in (_FULL, _SLIDING) for each in listed):
            raise settings.invalid("layer_types")
        return list(listed)

    def is_sliding(layer: int) -> bool:
        match architecture:
            case "mistral":
                return "sliding_window" in settings.values
            case "qwen2" | "qwen3":
                is_used = (
                    settings.get("use_sliding_window", bool, False) and "sliding_window" in settings.values
                )
                return bool(is_used and layer >= settings.get("max_window_layers", int, 28))
            case "gemma2":
                return layer % 2 == 0
            case "gemma3_text":
                return bool((layer + 1) % settings.size("sliding_window_pattern", 6))
        return False

    return [_SLIDING if is_sliding(layer) else _FULL for layer in range(count)]


def _rope_settings(settings: Settings, architecture: str, layer_type: str) -> Settings:
    """Return one kind of layer's rotary settings, which `transformers` has spelled in several ways."""
    is_gemma_3 = architecture == "gemma3_text"
    theta = settings.number("rope_theta", 1e6 if is_gemma_3 else 1e4)
    given = settings.get("rope_parameters", Mapping, {})
    added = settings.get("rope_scaling", Mapping, {})
    if is_gemma_3 and layer_type == _SLIDING:
        theta = settings.number("rope_local_base_freq", 1e4)
        given = given.get(_SLIDING, {})
        added = added.get(_SLIDING, {})
    own = Settings(given.get(layer_type, given), settings.source).values
    if added:  # People add this older key to a saved config, to extend its context.
        own = {key: value for key, value in own.items() if key not in ("rope_type", "type")}
        own |= Settings(added.get(layer_type, added), settings.source).values
    share = settings.number("partial_rotary_factor", 1)
    return Settings({"rope_theta": theta, "partial_rotary_factor": share, **own}, settings.source)


def _frequencies(rope: Settings, head_width: int) -> Array:
    scaling = rope.get("rope_type", str, None) or rope.get("type", str, "default")
    if scaling not in _ROPE_SCALINGS:
        raise NGraphError(f"{rope.source} has the rope scaling {scaling!r}; ngraph knows linear and llama3")
    if rope.number("partial_rotary_factor") != 1:
        raise rope.unsupported("a rope over only some of a head's features")
    frequencies: Array = rope.number("rope_theta") ** (-np.arange(0, head_width, 2) / head_width)
    if scaling == "default":
        return frequencies
    slowed: Array = frequencies / rope.number("factor")
    if scaling == "linear":
        return slowed
    # Llama 3 slows the pairs that make few turns within its original context, and keeps those that make many.
    turns = rope.size("original_max_position_embeddings") * frequencies / (2 * math.pi)
    kept = np.interp(turns, [rope.number("low_freq_factor"), rope.number("high_freq_factor")], [0, 1])
    return np.asarray(kept * frequencies + (1 - kept) * slowed)
