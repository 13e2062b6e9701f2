"""`ngraph generate` and `ngraph chat`, which stream a language model's text to the terminal."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any, TextIO

import ngraph as ng
from ngraph.support.errors import ArgumentError
from ngraph.support.terminal import printable


def add_commands(commands: Any) -> None:
    """Add both commands to the subparsers of `ngraph`."""
    flags = argparse.ArgumentParser(add_help=False)
    flags.add_argument("model", metavar="MODEL", help="a .gguf file, a Hugging Face folder, or a name there")
    flags.add_argument("--quantize", choices=["int8", "int4"], help="round a folder's weights on loading")
    flags.add_argument("--context", type=int, metavar="N", help="the most tokens to hold")
    flags.add_argument("--device", default="cpu", help="default: cpu")
    flags.add_argument("--threads", type=int, metavar="N", help="default: every core")
    flags.add_argument("-n", "--max-new-tokens", type=int, metavar="N", help="default: until the model ends")
    flags.add_argument("--temperature", type=float, default=0, help="default: 0, for the likeliest token")
    flags.add_argument("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    flags.add_argument("--top-p", type=float, metavar="P", help="draw from this share of the probability")
    flags.add_argument("--seed", type=int, help="make the draws repeatable")
    flags.add_argument("--stop", action="append", metavar="TEXT", help="end before this text; repeatable")

    generate = commands.add_parser("generate", parents=[flags], help="continue a text with a language model")
    generate.add_argument("prompt", metavar="PROMPT", help="the text so far, or - to read standard input")
    generate.set_defaults(command=_generate)

    chat = commands.add_parser("chat", parents=[flags], help="talk with a language model, a line at a time")
    chat.add_argument("--system", metavar="TEXT", help="instructions that open the conversation")
    chat.set_defaults(command=_chat)


def _load(args: argparse.Namespace) -> "ng.LanguageModel":
    return ng.LanguageModel(
        args.model, quantize=args.quantize, context=args.context, device=args.device, threads=args.threads
    )


def _choices(args: argparse.Namespace) -> dict[str, Any]:
    names = ("max_new_tokens", "temperature", "top_k", "top_p", "seed", "stop")
    return {name: getattr(args, name) for name in names}


def _stream(model: "ng.LanguageModel", pieces: Iterable[str], shown: list[str]) -> None:
    """Print each piece as it comes, and add it to `shown`, which so has the text up to any Ctrl-C."""
    try:
        for piece in pieces:
            shown.append(piece)
            print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)
    finally:
        print(flush=True)
    if len(model.tokens) == model.context:
        print(f"The context of {model.context:,} tokens is full.", file=sys.stderr)


def _standard_input() -> TextIO:
    if sys.stdin is None:
        raise ArgumentError("standard input is closed")
    return sys.stdin


def _read(read: Any) -> str:
    try:
        return str(read())
    except UnicodeDecodeError as error:
        raise ArgumentError(f"standard input is not text in {error.encoding}") from None


def _generate(args: argparse.Namespace) -> None:
    prompt = args.prompt
    if prompt == "-":
        prompt = _read(_standard_input().read).removeprefix("\ufeff").replace("\r\n", "\n")
    model = _load(args)
    _stream(model, model.generate(prompt, **_choices(args)), [])


def _chat(args: argparse.Namespace) -> None:
    """Answer each line of standard input. At a terminal, Ctrl-C only cuts an answer short."""
    model = _load(args)
    is_interactive = _standard_input().isatty()
    messages = [] if args.system is None else [{"role": "system", "content": args.system}]
    while True:
        try:
            line = _read(lambda: input("> " if is_interactive else "")).removeprefix("\ufeff").strip()
        except EOFError:
            return
        if not line:
            continue
        question = {"role": "user", "content": line}
        answer: list[str] = []
        try:
            _stream(model, model.chat([*messages, question], **_choices(args)), answer)
        except KeyboardInterrupt:
            if not is_interactive:
                raise
        messages += [question, {"role": "assistant", "content": "".join(answer)}]
