"""Tracing errors and IR back to the model: error prefixes, source locations and value names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import NameLoc, NoneAttr, StringAttr
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.frontends.positional import Invalid, NeedsSpecialization, PositionalBuilder
from ngraph.support.errors import NGraphError

MAX_NAMED_NODES = 5
"""The most nodes that an error message names for each unsupported op."""


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Prefix the message of any import error with a place, such as a node's name."""
    try:
        yield
    except VerifyException as error:
        raise Invalid(f"{place}: {error}") from None
    except NeedsSpecialization as error:
        raise NeedsSpecialization(f"{place}: {error}", error.unknown) from None


@contextmanager
def as_user_error(source: str) -> Iterator[None]:
    """Turn an invalid op into the `NGraphError` that users see, prefixed with the model's name."""
    try:
        yield
    except VerifyException as error:
        raise NGraphError(f"{source}: {error}") from None


@contextmanager
def source_location(build: PositionalBuilder, place: str) -> Iterator[None]:
    """Give the ops that are built meanwhile a location, which run-time errors will name."""
    outer = build.named.location
    build.named.location = NameLoc(StringAttr(place), NoneAttr())
    try:
        yield
    finally:
        build.named.location = outer


def set_name_hint(value: object, name: str) -> None:
    """Name an unnamed SSA value as the model does, as nearly as the IR can spell it. Ignore other values."""
    if not isinstance(value, SSAValue) or value.name_hint is not None:
        return
    # A dot replaces illegal characters, and the underscore of a final `_1`, which xDSL would drop.
    hint = re.sub(r"[^A-Za-z0-9_.]+|_(?=\d+$)", ".", name).lstrip("._")
    if hint:
        value.name_hint = f"t{hint}" if hint[0].isdigit() else hint


def refuse_unsupported(source: str, what: str, found: Iterable[tuple[str, str]], remedy: str = "") -> None:
    """Raise one error that lists all of a model's unsupported nodes, if it has any.

    `found` has each node's kind and name. `what` is the plural noun for them, such as "ops".
    """
    names_by_kind = defaultdict[str, list[str]](list)
    for kind, name in dict.fromkeys(found):
        names_by_kind[kind].append(f"'{name}'")
    if not names_by_kind:
        return
    lines = [f"{source} uses {what} that are not supported:"]
    for kind, names in sorted(names_by_kind.items()):
        line = f"  {kind}: {', '.join(names[:MAX_NAMED_NODES])}"
        if len(names) > MAX_NAMED_NODES:
            line += f" and {len(names) - MAX_NAMED_NODES} more"
        lines.append(line)
    raise NGraphError("\n".join([*lines, remedy]).strip())
