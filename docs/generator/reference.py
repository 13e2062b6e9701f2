"""The generated parts of the manual, as Markdown."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator

import interface
from interface import Name, own_doc
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.passes import ModulePass

from ngraph.dialects.kernels import KERNELS
from ngraph.dialects.loops import LOOPS
from ngraph.dialects.tensor_axes import AXES
from ngraph.transforms import pipeline

DIALECTS = (AXES, KERNELS, LOOPS)


def _markdown(doc: str | None) -> str:
    """A docstring is Markdown already, but for its lines of `argument: meaning`."""
    paragraphs = []
    for paragraph in (doc or "").split("\n\n"):
        if re.match(r"[a-z_, ]+: ", paragraph):
            paragraph = re.sub(r"^([a-z_][a-z_, ]*): ", r"- `\1`: ", paragraph, flags=re.MULTILINE)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _described(name: Name, fence: str = "~~~~") -> str:
    special = [m.name for m in name.members if m.name.startswith("__") and not m.signature]
    parts = [
        _markdown(name.doc),
        *(f"A subclass of `{base}`." for base in name.bases),
        *(_described(member, "~~~") for member in name.members if member.name not in special),
        "It also has " + ", ".join(f"`{each}`" for each in special) + "." if special else "",
    ]
    return "\n\n".join([f"{fence}{{py:{name.kind}}} {name.name}{name.signature}", *parts, fence])


def api() -> Iterator[str]:
    for module in interface.MODULES:
        yield f"## `{module}`\n\n```{{py:module}} {module}\n```"
        yield from map(_described, sorted(interface.names(module), key=lambda each: each.name.lower()))
        if given := list(interface.given_classes(module)):
            yield f"### What `{module}` gives\n\n```{{py:currentmodule}} None\n```"
            yield from map(_described, given)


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
        for op in sorted(dialect.operations, key=lambda op: op.name):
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


PAGES: dict[str, Callable[[], Iterable[str]]] = {"docs/api": api, "docs/ops": ops, "docs/passes": passes}
"""The paragraphs that follow each of these pages' own."""
