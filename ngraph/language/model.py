"""`ng.LanguageModel`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ngraph.language.loading import compile_decoder, describe, locate
from ngraph.language.sampling import Sampler, checked_count
from ngraph.language.streaming import checked_text, until_stop, whole_characters
from ngraph.options import as_list, checked_options
from ngraph.support.arguments import is_among
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.progress import showing_progress

if TYPE_CHECKING:
    from ngraph.language.chat import ChatTemplate

DEFAULT_CONTEXT = 8192
"""The context of a model whose own is longer, unless the caller asks for more."""
TOKENS_PER_CALL = 256
"""The most tokens that are fed at once. This bounds the working memory, and the wait after Ctrl-C."""
_PACKAGES = ("gguf", "huggingface_hub", "jinja2", "tokenizers")


class LanguageModel:
    """A compiled language model, with its tokenizer and its key-value cache.

    source: a `.gguf` file, a Hugging Face folder, or a model's name there, which is downloaded.
    quantize: "int8" or "int4", to round a folder's weights as they are loaded.
    context: the most tokens that the cache holds. The default is the model's limit, up to 8,192.
    device, threads: the same arguments as `compile` takes.
    """

    context: int
    """The most tokens that the cache holds."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        quantize: str | None = None,
        context: int | None = None,
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        options = checked_options(device, threads)
        if device == "hetr":
            raise ArgumentError("a language model cannot be spread over MPI ranks; choose another device")
        if not is_among(quantize, (None, "int8", "int4")):
            raise ArgumentError(f"cannot quantize to {quantize!r}; choose from int8, int4")
        context = checked_count(context, "context", 1)
        if missing := [name for name in _PACKAGES if find_spec(name) is None]:
            raise NGraphError(
                f"language models need {missing[0]}: pip install '.[language]' in ngraph's clone"
            )

        with forks_deferred(), showing_progress():
            path = locate(source)
            if quantize and os.path.isfile(path):
                raise ArgumentError(f"quantize is for a folder; {path} is run in the types that it has")
            self._description = description = describe(path)
            if context is not None and context > description.context:
                raise ArgumentError(
                    f"context is {context:,}, but the model's limit is {description.context:,}"
                )
            self.context = context or min(description.context, DEFAULT_CONTEXT)
            self._tokenizer = _parse_tokenizer(description.vocabulary.tokenizer, str(path))
            self._decoder = compile_decoder(path, description, quantize, self.context, device, options)
        self._lock = threading.RLock()
        self._tokens: list[int] = []
        """The tokens whose keys and values the cache holds. Whatever lies beyond them there is never read."""
        self._last_prompt: tuple[list[int], Array] | None = None
        """The latest prompt and its logits. With them, a second answer to it starts from the same bits."""

    @property
    def tokens(self) -> list[int]:
        """The ids of the tokens in the cache."""
        return list(self._tokens)

    def encode(self, text: str) -> list[int]:
        """Return a text's token ids, with any special tokens that the model's own tokenizer adds."""
        return list(self._tokenizer.encode(checked_text(text, "text")).ids)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of some token ids, special ones included."""
        return str(self._tokenizer.decode(self._checked_ids(ids), skip_special_tokens=False))

    def feed(self, ids: Iterable[int], all_logits: bool = False) -> Array:
        """Append tokens to the cache, and return the logits of the token that follows them.

        all_logits: whether to return a row for each of the tokens, and not only the last one's logits.
        """
        new = self._checked_ids(ids)
        if not new:
            raise ArgumentError("feed needs at least one token")
        with forks_deferred(), self._lock:
            past = len(self._tokens)
            self._check_room(past + len(new), f"the cache would have {past + len(new):,} tokens")
            rows = []
            for start in range(0, len(new), TOKENS_PER_CALL):
                part = new[start : start + TOKENS_PER_CALL]
                first_wanted = 0 if all_logits else min(len(new) - 1 - start, len(part))
                (logits,) = self._decoder(np.array(part, np.int32), past + start, first_wanted)
                rows.append(logits)
            result: Array = np.concatenate(rows) if all_logits else rows[-1][0]
            if not np.isfinite(result.max()):
                raise NGraphError(
                    "the logits are not finite: the weights are damaged, or a key exceeds f16's range"
                )
            self._tokens += new  # This comes last, so a call that fails or is interrupted adds nothing.
            return result

    def reset(self) -> None:
        """Empty the cache."""
        with self._lock:
            self._tokens = []
            self._last_prompt = None

    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
    ) -> Iterator[str]:
        """Empty the cache, and yield the text that follows a prompt, in pieces of whole characters.

        prompt: a text, or token ids.
        max_new_tokens: the most tokens to make. By default it goes on until the model or the context ends.
        temperature: what the logits are divided by before a token is drawn. With 0, the likeliest is taken.
        top_k: the number of likeliest tokens to draw from.
        top_p: a share of the probability. Only the fewest tokens that make it up are drawn from.
        seed: a number that makes the draws repeatable.
        stop: one string or several. The text ends just before the first to appear.
        """
        ids = self.encode(prompt) if isinstance(prompt, str) else self._checked_ids(prompt)
        pieces = self._continuation(ids, max_new_tokens, Sampler(temperature, top_k, top_p, seed), stop)
        self.reset()
        return pieces

    def chat(
        self,
        messages: Iterable[Mapping[str, Any]],
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
    ) -> Iterator[str]:
        """Yield the assistant's answer to a conversation. What the cache holds is not computed again.

        messages: a dict for each message so far, with its "role" and its "content".

        The other arguments are those of `generate`.
        """
        ids = self._chat_template.prompt(messages)
        return self._continuation(ids, max_new_tokens, Sampler(temperature, top_k, top_p, seed), stop)

    def __reduce__(self) -> NoReturn:
        raise NGraphError(
            "a language model cannot be pickled or copied; load it again, which the cache makes quick"
        )

    @cached_property
    def _chat_template(self) -> ChatTemplate:
        from ngraph.language.chat import ChatTemplate

        return ChatTemplate(self._description.vocabulary, self._tokenizer)

    def _continuation(
        self, prompt: list[int], limit: int | None, sampler: Sampler, stop: object
    ) -> Iterator[str]:
        """Check a request at once, and return the generator of its text."""
        limit = checked_count(limit, "max_new_tokens", 0)
        stops = [] if stop is None else [checked_text(each, "a stop string") for each in as_list(stop)]
        if "" in stops:
            raise ArgumentError("a stop string cannot be empty")
        if not prompt:
            raise ArgumentError("the prompt is empty")
        self._check_room(len(prompt), f"the prompt has {len(prompt):,} tokens")
        decode = partial(self._tokenizer.decode, skip_special_tokens=True)
        return until_stop(whole_characters(self._new_tokens(prompt, limit, sampler), decode, prompt), stops)

    def _new_tokens(self, prompt: list[int], limit: int | None, sampler: Sampler) -> Iterator[int]:
        tokens = list(prompt)
        room = self.context + 1 - len(prompt)  # The last token is not fed.
        for step in range(room if limit is None else min(limit, room)):
            token = sampler.choose(self._logits_after(tokens) if step else self._prompt_logits(prompt))
            if token in self._description.vocabulary.end_ids:
                return
            tokens.append(token)
            yield token

    def _prompt_logits(self, prompt: list[int]) -> Array:
        with self._lock:
            if self._last_prompt is None or self._last_prompt[0] != prompt:
                self._last_prompt = prompt, self._logits_after(prompt)
            return self._last_prompt[1]

    def _logits_after(self, tokens: list[int]) -> Array:
        """Make the cache hold some tokens, feeding those that differ. Another text may have used it."""
        with self._lock:
            kept = min(len(self._tokens), len(tokens) - 1)
            if self._tokens[:kept] != tokens[:kept]:
                kept = next(n for n in range(kept) if self._tokens[n] != tokens[n])
            del self._tokens[kept:]
            return self.feed(tokens[kept:])

    def _check_room(self, count: int, problem: str) -> None:
        if count > self.context:
            limit = self._description.context
            remedy = f"; the model allows a context of up to {limit:,}" if limit > self.context else ""
            raise ArgumentError(f"{problem}, but the context is {self.context:,}{remedy}")

    def _checked_ids(self, ids: Any) -> list[int]:
        listed = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(listed, str | bytes) or not isinstance(listed, Iterable):
            raise ArgumentError(f"expected a list of token ids, not a {type(listed).__name__}")
        checked = list(listed)
        count = self._description.logits
        for id in checked:
            if isinstance(id, bool) or not isinstance(id, int | np.integer) or not 0 <= id < count:
                raise ArgumentError(f"a token id is a whole number from 0 to {count - 1:,}, not {id!r:.40}")
        return list(map(int, checked))


def _parse_tokenizer(text: str, source: str) -> Any:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # The library raises nothing more specific.
        raise NGraphError(f"the tokenizer of {source} cannot be read: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
