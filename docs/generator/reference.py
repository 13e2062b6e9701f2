"""Write the reference pages from the docstrings, as plain Markdown. `make reference` runs this."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import interface
from interface import Name, own_doc
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.passes import ModulePass

from ngraph.dialects.kernels import KERNELS
from ngraph.dialects.loops import LOOPS
from ngraph.dialects.tensor_axes import AXES
from ngraph.transforms import pipeline

DIALECTS = (AXES, KERNELS, LOOPS)
DOCS = Path(__file__).parents[1]
MARKER = "*The rest of this page is made from docstrings, by `make reference`.*"
LINE_LENGTH = 100


def _markdown(doc: str | None) -> str:
    """A docstring is Markdown already, but for its lines of `argument: meaning`."""
    paragraphs = []
    for paragraph in (doc or "").split("\n\n"):
        if re.match(r"[a-z0-9_, ]+: ", paragraph):
            paragraph = re.sub(r"^([a-z_][a-z0-9_, ]*): ", r"- `\1`: ", paragraph, flags=re.MULTILINE)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _index(names: Iterable[str]) -> str:
    """List a section's entries in one paragraph."""
    return textwrap.fill(", ".join(f"`{name}`" for name in names), LINE_LENGTH)


def _member(member: Name) -> str:
    """Describe a class's member as an item of a list."""
    head = f"- `{member.name}{member.signature}`"
    if not member.doc:
        return head
    return f"{head}: {textwrap.indent(_markdown(member.doc), '  ').lstrip()}"


def _described(name: Name) -> Iterator[str]:
    yield f"### `{name.name}`"
    if name.signature:
        call = textwrap.fill(name.name + name.signature, LINE_LENGTH, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield _markdown(name.doc)
    for base in name.bases:
        yield f"A subclass of `{base}`."
    operators = [member for member in name.members if member.name.startswith("__") and not member.signature]
    yield "\n".join(_member(member) for member in name.members if member not in operators)
    if operators:
        yield "It also has " + ", ".join(f"`{member.name}`" for member in operators) + "."


def api() -> Iterator[str]:
    for module in interface.MODULES:
        names = sorted(interface.names(module), key=lambda name: name.name.lower())
        yield f"## `{module}`"
        yield _index(name.name for name in names)
        for name in names:
            yield from _described(name)
        if classes := list(interface.given_classes(module)):
            yield f"## Objects that `{module}` returns"
            for name in classes:
                yield from _described(name)


def _fields(title: str, definitions: Iterable[tuple[str, object]]) -> Iterator[str]:
    def remark(definition: object) -> str:
        if isinstance(definition, OptionalDef):
            return " (optional)"
        return " (a list)" if isinstance(definition, VariadicDef) else ""

    if listed := ", ".join(f"`{name}`{remark(definition)}" for name, definition in definitions):
        yield f"- {title}: {listed}"


def _op(op: type[IRDLOperation]) -> Iterator[str]:
    definition = op.get_irdl_definition()
    yield f"### `{op.name}`"
    yield _markdown(own_doc(op))
    if pattern := definition.assembly_format:
        pattern = re.sub(r"custom<Defined>\(\$(\w+), type\(\$\w+\)\)", r"%\1", pattern)
        yield f"```text\n{op.name} {pattern}\n```"
    yield "\n".join(
        [
            *_fields("Operands", definition.operands),
            *_fields("Properties", definition.properties.items()),
            *_fields("Regions", definition.regions),
            *_fields("Results", definition.results),
        ]
    )


def ops() -> Iterator[str]:
    for dialect in DIALECTS:
        yield f"## The `{dialect.name}` dialect"
        operations = sorted(dialect.operations, key=lambda op: op.name)
        yield _index(op.name for op in operations)
        for op in operations:
            yield from _op(op)


def pass_doc(kind: type[ModulePass]) -> str | None:
    """A pass is described at the top of its file, and a pipeline by its class."""
    if kind.__module__.startswith("xdsl."):
        return f"xDSL's `{kind.__name__}`."
    return own_doc(kind if kind in pipeline.PIPELINES else inspect.getmodule(kind))


def _pass(kind: type[ModulePass]) -> Iterator[str]:
    yield f"### `{kind.name}`"
    yield _markdown(pass_doc(kind))
    facts = [f"Options: `{listed}`"] if (listed := interface.options(kind)) else []
    facts += [f'Skipped by `disable="{name}"`' for name, group in pipeline.OPTIONAL.items() if kind in group]
    if kind in pipeline.REROUNDING:
        facts.append("Skipped by `strict=True`")
    if kind in pipeline.PIPELINES:
        facts.append("Runs " + ", ".join(f"[`{each.name}`](#{each.name})" for each in kind.passes))
    yield "\n".join(f"- {fact}" for fact in facts)


def passes() -> Iterator[str]:
    yield "## Pipelines"
    for kind in pipeline.PIPELINES:
        yield from _pass(kind)
    yield "## Single passes"
    for kind in sorted(set(pipeline.ALL) - set(pipeline.PIPELINES), key=lambda kind: kind.name):
        yield from _pass(kind)


PAGES: dict[str, Callable[[], Iterable[str]]] = {"api.md": api, "ops.md": ops, "passes.md": passes}
"""For each page, the function that gives the paragraphs below its marker."""


def page_text(page: str) -> str:
    """Return a page as it should be: its own introduction, and then the generated part."""
    introduction = (DOCS / page).read_text(encoding="utf-8").partition(MARKER)[0]
    paragraphs = [introduction.rstrip(), MARKER, *PAGES[page]()]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(page_text(page), encoding="utf-8")
