"""The decoder of Llama, Mistral, Qwen and Gemma, written with named axes."""

import math
from functools import cache

import numpy as np

import ngraph as ng
from ngraph.language.config import Config, LayerKind
from ngraph.language.weights import Weights


class Decoder:
    """A graph that takes some new tokens, adds them to its key-value caches, and gives their `logits`."""

    def __init__(self, config: Config, weights: Weights, context: int) -> None:
        self.config = config
        self.tokens = ng.make_axis(name="token")  # Each call sets its length.
        self.places = ng.make_axis(context, "place")
        self.width = ng.make_axis(config.width, "width")
        self.hidden = ng.make_axis(config.hidden_width, "hidden")
        self.heads = ng.make_axis(config.key_heads, "head")
        self.group = ng.make_axis(config.heads // config.key_heads, "group")  # These share a head of keys.
        self.halves = ng.make_axis(2, "side")
        self.pairs = ng.make_axis(config.head_width // 2, "pair")
        (self.depth,) = ng.make_axes([[self.halves, self.pairs]])
        vocabulary = ng.make_axis(config.vocabulary, "vocabulary")

        self.ids = ng.placeholder([self.tokens], np.int32).named("ids")
        self.past = ng.placeholder((), np.int64).named("past")
        """The number of tokens that the caches already hold."""
        self.first_wanted = ng.placeholder((), np.int64).named("first_wanted")
        """The first of the new tokens whose logits are needed."""
        self.start = ng.value_of(self.past)
        self.end = self.start + ng.cast(ng.tensor_size(self.ids), np.int64)
        self.rotation = cache(self._rotation)

        x = weights.embed(self.ids, vocabulary, self.width) * config.embedding_scale
        for number, kind in enumerate(config.layers):
            x = self._layer(x, weights.of_layer(number), kind)
        x = ng.slice_along_axis(x, self.tokens, slice(self.first_wanted, None))
        (logits,) = weights.project(self._norm(x, weights, "output_norm"), [self.width], output=[vocabulary])
        self.logits = (
            logits if config.logit_cap is None else ng.tanh(logits / config.logit_cap) * config.logit_cap
        )

    def _layer(self, x: ng.Op, weights: Weights, kind: LayerKind) -> ng.Op:
        y = self._attention(self._norm(x, weights, "attn_norm"), weights, kind)
        x += self._norm(y, weights, "post_attention_norm") if self.config.has_output_norms else y
        y = self._feed_forward(self._norm(x, weights, "ffn_norm"), weights)
        return x + (self._norm(y, weights, "post_ffw_norm") if self.config.has_output_norms else y)

    def _norm(self, x: ng.Op, weights: Weights, name: str, axis: ng.Axis | None = None) -> ng.Op:
        axis = axis or self.width
        return x * (1 / ng.sqrt(ng.mean(x * x, axis) + self.config.epsilon)) * weights.vector(name, axis)

    def _feed_forward(self, x: ng.Op, weights: Weights) -> ng.Op:
        gate, up = weights.project(x, [self.width], ffn_gate=[self.hidden], ffn_up=[self.hidden])
        activation = ng.silu if self.config.activation == "silu" else _tanh_gelu
        (y,) = weights.project(activation(gate) * up, [self.hidden], ffn_down=[self.width])
        return y

    def _attention(self, x: ng.Op, weights: Weights, kind: LayerKind) -> ng.Op:
        query_axes = [self.heads, self.group, self.depth]
        key_axes = [self.heads, self.depth]
        query, key, value = weights.project(
            x, [self.width], attn_q=query_axes, attn_k=key_axes, attn_v=key_axes
        )
        if self.config.has_head_norms:
            query = self._norm(query, weights, "attn_q_norm", self.depth)
            key = self._norm(key, weights, "attn_k_norm", self.depth)
        mixed = ng.attention(
            self._rotate(query, kind),
            self._remember(self._rotate(key, kind)),
            self._remember(value),
            self.depth,
            self.places,
            causal_axis=self.tokens,
            window=kind.window,
            scale=self.config.attention_scale,
            soft_cap=self.config.attention_cap,
        )
        (y,) = weights.project(mixed, query_axes, attn_output=[self.width])
        return y

    def _remember(self, new: ng.Op) -> ng.Op:
        """Write the new tokens' keys or values to a cache, and return those of all tokens so far."""
        kept = ng.persistent_tensor([self.heads, self.places, self.depth], np.float16)
        write = ng.assign(kept[:, self.start : self.end], ng.map_roles(new, {self.tokens: self.places.name}))
        return ng.sequential([write, kept[:, : self.end]])

    def _rotate(self, x: ng.Op, kind: LayerKind) -> ng.Op:
        """Turn each pair of features, which has one in each half of a head, by its token's angle."""
        cosine, sine = self.rotation(kind)
        pairs = ng.unflatten(x)
        swapped = ng.slice_along_axis(pairs, self.halves, slice(None, None, -1))
        return ng.flatten(pairs * cosine + swapped * sine, x.axes)

    def _rotation(self, kind: LayerKind) -> tuple[ng.Op, ng.Op]:
        positions = ng.cast(self.start + ng.arange(self.tokens), np.float32)
        angles = positions * ng.constant(kind.frequencies, [self.pairs])
        return ng.cos(angles), ng.sin(angles) * ng.constant([-1, 1], [self.halves])


def _tanh_gelu(x: ng.Op) -> ng.Op:
    return x * (1 + ng.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
