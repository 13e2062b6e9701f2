"""Turning messages into a prompt, by a model's template. That is a file's code, so it is sandboxed."""

import json
import re
import secrets
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer, normalizers

from ngraph.language.description import Vocabulary
from ngraph.language.streaming import checked_text
from ngraph.support.errors import ArgumentError, NGraphError


def _refuse(message: object) -> NoReturn:
    raise TemplateError(str(message))


def _to_json(value: object, **options: Any) -> str:
    """Write JSON as templates expect it. Jinja's own filter escapes it for HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


class _GenerationTag(Extension):
    """The tag with which templates mark the assistant's text for training. It renders as its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """A model's format for a conversation."""

    def __init__(self, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
        if vocabulary.chat_template is None:
            raise NGraphError(
                "this model has no chat template, which a folder keeps in tokenizer_config.json or "
                "chat_template.jinja; use generate, or an instruction-tuned model"
            )
        self._vocabulary = vocabulary
        self._tokenizer = tokenizer
        special = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
        self._special_start = re.compile(
            "|".join(f"(?={re.escape(token)})." for token in special) or "(?!)", re.DOTALL
        )
        self._mark = secrets.token_hex()
        """A string that keeps a special token in a message from being recognised, and is then dropped."""

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        try:
            self._template = environment.from_string(vocabulary.chat_template)
        except (TemplateError, RecursionError) as error:
            raise NGraphError(f"the model's chat template cannot be read: {error}") from None

    def prompt(self, messages: Iterable[Mapping[str, Any]]) -> list[int]:
        """Return the tokens of a conversation, up to where the assistant's answer starts."""
        escaped = [{**each, "content": self._escaped(each["content"])} for each in _checked(messages)]
        try:
            text = self._template.render(
                messages=escaped, add_generation_prompt=True, **self._vocabulary.template_tokens
            )
        except Exception as error:  # A template may fail in any of Python's ways.
            raise ArgumentError(f"the model's chat template refuses these messages: {error}") from None
        tokenizer = self._dropping_marks() if self._mark in text else self._tokenizer
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    def _escaped(self, content: str) -> str:
        """Mark each special token in a message, so that it stays text, and cannot end a turn or start one."""
        return self._special_start.sub(lambda match: match[0] + self._mark, content)

    def _dropping_marks(self) -> Tokenizer:
        """Return a tokenizer that drops the marks once it has found the special tokens."""
        settings = json.loads(self._tokenizer.to_str())
        for token in settings["added_tokens"]:
            token["normalized"] &= not token["special"]
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        steps = [normalizers.Replace(self._mark, ""), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        return tokenizer


def _checked(messages: Any) -> list[Mapping[str, Any]]:
    listed = (
        list(messages) if isinstance(messages, Iterable) and not isinstance(messages, str | Mapping) else []
    )
    if not listed or not all(
        isinstance(each, Mapping) and each.keys() >= {"role", "content"} for each in listed
    ):
        raise ArgumentError(
            'messages must be a list of dicts, such as [{"role": "user", "content": "Hello"}]'
        )
    for each in listed:
        checked_text(each["role"], "a message's role")
        checked_text(each["content"], "a message's content")
    return listed
