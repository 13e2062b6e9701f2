"""What a language model needs beside its compiled code. It is cached, so a warm start parses little."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from ngraph.runtime.cpu.records import from_record, to_record
from ngraph.support.cache.dependencies import Dependencies, Dependency, recording
from ngraph.support.cache.store import fetch_entry, store_entry
from ngraph.support.cache.versions import compiler_version, is_as_imported


@dataclass(frozen=True)
class Vocabulary:
    """A model's means to turn text into tokens."""

    tokenizer: str
    """The tokenizer, as the JSON of the `tokenizers` library."""
    end_ids: list[int]
    """The tokens that end a text or a turn."""
    chat_template: str | None
    template_tokens: dict[str, str]
    """The special tokens that a chat template may name, such as `bos_token`."""


@dataclass(frozen=True)
class Description:
    """A model's vocabulary, and the sizes of its logits and its key-value cache."""

    vocabulary: Vocabulary
    logits: int
    context: int
    layers: int
    key_heads: int
    head_width: int


def cached_description(path: str, describe: Callable[[], Description]) -> Description:
    """Return the description of the model at a path: from the cache if its files are unchanged."""
    key = ["language model", path, compiler_version()]
    if entry := fetch_entry(key, ".description"):
        dependencies, stored = from_record(entry[:], [Dependencies, Dependency, Description, Vocabulary])
        if dependencies.are_unchanged():
            return cast(Description, stored)
    with recording() as dependencies:
        description = describe()
    if dependencies.can_be_checked() and is_as_imported():
        store_entry(key, ".description", [to_record((dependencies, description))])
    return description
