"""The tokenizer that a GGUF file holds, rebuilt with the `tokenizers` library."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ngraph.language.config import Settings
from ngraph.language.description import Vocabulary
from ngraph.support.errors import NGraphError

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
"""SentencePiece's stand-in for a space."""
_END_TOKENS = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
}
"""The special tokens that end a turn, of which a file may name only one."""


class _Splitting(NamedTuple):
    """How a family of byte-level tokenizers cuts text into words, which GGUF gives only by name."""

    patterns: Sequence[str]
    takes_whole_words: bool = False
    """Whether a word that is a token needs no merges. Such a family also adds a token to start a text."""


_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_LLAMA_3 = _Splitting([rf"{_WORDS}|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"], takes_whole_words=True)
_QWEN_2 = _Splitting([rf"{_WORDS}|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"])
_SPLITTINGS = {
    "gpt-2": _Splitting([_GPT_2]),
    "smollm": _Splitting([r"\p{N}", _GPT_2]),
    "llama-bpe": _LLAMA_3,
    "llama3": _LLAMA_3,
    "llama-v3": _LLAMA_3,
    "qwen2": _QWEN_2,
    "deepseek-r1-qwen": _QWEN_2,
    "tekken": _Splitting([rf"{_CASED_WORDS}|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"], takes_whole_words=True),
}


def read_vocabulary(file_settings: Settings) -> Vocabulary:
    values = {key.removeprefix("tokenizer.ggml."): value for key, value in file_settings.values.items()}
    settings = Settings(values, file_settings.source)
    kind = file_settings.get("tokenizer.ggml.model", str)
    if kind not in ("gpt2", "llama"):
        raise NGraphError(f"{settings.source} has the tokenizer {kind!r}; ngraph reads gpt2 and llama")
    tokens = _list_of(settings, "tokens", str)
    types = _list_of(settings, "token_type", int, [TokenType.NORMAL] * len(tokens))
    build = _byte_level if kind == "gpt2" else _sentence_piece
    tokenizer, adds_start = build(settings, tokens, types)

    special_types = (TokenType.CONTROL, TokenType.UNKNOWN)
    tokenizer.add_tokens(
        [
            AddedToken(token, normalized=False, special=type in special_types)
            for token, type in zip(tokens, types, strict=True)
            if type in (*special_types, TokenType.USER_DEFINED)
        ]
    )
    ids = {role: _token_id(settings, role, tokens) for role in ("bos", "eos", "eot", "eom")}
    template = ["$A"]
    if settings.get("add_bos_token", bool, adds_start) and ids["bos"] is not None:
        template.insert(0, "bos")
    if settings.get("add_eos_token", bool, False) and ids["eos"] is not None:
        template.append("eos")
    added = [{"id": role, "ids": [id], "tokens": [tokens[id]]} for role, id in ids.items() if id is not None]
    tokenizer.post_processor = processors.TemplateProcessing(single=template, special_tokens=added)

    end_ids = {id for role, id in ids.items() if role != "bos" and id is not None}
    end_ids |= {id for id, token in enumerate(tokens) if token in _END_TOKENS}
    return Vocabulary(
        tokenizer.to_str(),
        sorted(end_ids),
        settings.get("tokenizer.chat_template", str, None),
        {f"{role}_token": tokens[id] for role, id in ids.items() if id is not None},
    )


def _list_of(settings: Settings, key: str, kind: type, default: list[Any] | None = None) -> list[Any]:
    """Return an array of the file's. One that has a default must be as long as that."""
    items: list[Any] = settings.get(key, list) if default is None else settings.get(key, list, default)
    if (items and not isinstance(items[0], kind)) or (default is not None and len(items) != len(default)):
        raise settings.invalid(key)
    return items


def _token_id(settings: Settings, role: str, tokens: Sequence[str]) -> int | None:
    id: int | None = settings.get(f"{role}_token_id", int, None)
    if id is not None and id not in range(len(tokens)):
        raise settings.invalid(f"{role}_token_id")
    return id


def _byte_level(settings: Settings, tokens: list[str], types: list[int]) -> tuple[Tokenizer, bool]:
    """Return a tokenizer in GPT-2's manner, and whether it adds a first token by default."""
    name = settings.get("pre", str, "default")
    if name not in _SPLITTINGS:
        raise NGraphError(
            f"{settings.source} has the pre-tokenizer {name!r}; ngraph knows {', '.join(_SPLITTINGS)}"
        )
    splitting = _SPLITTINGS[name]
    ids = {token: id for id, token in enumerate(tokens)}
    merges = [merge.partition(" ")[::2] for merge in _list_of(settings, "merges", str)]
    if not all(left in ids and right in ids and left + right in ids for left, right in merges):
        raise NGraphError(f"{settings.source} is damaged: its tokenizer merges tokens that it lacks")

    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=splitting.takes_whole_words))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, splitting.takes_whole_words


def _sentence_piece(settings: Settings, tokens: list[str], types: list[int]) -> tuple[Tokenizer, bool]:
    """Return a tokenizer that first merges the pair whose result scores highest, as SentencePiece does."""
    scores = _list_of(settings, "scores", float, [0.0] * len(tokens))
    ids = {token: id for id, token in enumerate(tokens)}
    merges = []
    for id in sorted(range(len(tokens)), key=lambda id: -scores[id]):
        token = tokens[id]
        pairs = [(token[:cut], token[cut:]) for cut in range(len(token) - 1, 0, -1)]
        merges += [(left, right) for left, right in pairs if left in ids and right in ids]
    unknown = tokens[types.index(TokenType.UNKNOWN)] if TokenType.UNKNOWN in types else None

    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    encoding: list[normalizers.Normalizer] = [normalizers.Replace(" ", _SPACE)]
    decoding = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if settings.get("add_space_prefix", bool, True):
        encoding.insert(0, normalizers.Prepend(_SPACE))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding)
    return tokenizer, True
