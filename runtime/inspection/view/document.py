"""One HTML file: the files in `page`, and all that they show as JSON.

A model's names reach the page only in that JSON, and its scripts set them only as text.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

from xdsl.ir import Operation

from ngraph.dialects import kernels
from ngraph.dialects.tensors import named_type
from ngraph.runtime.inspection.profile.compile_trace import Step
from ngraph.runtime.inspection.profile.provenance import source_of
from ngraph.runtime.inspection.profile.report import Profile
from ngraph.runtime.inspection.profile.table import brief
from ngraph.runtime.inspection.profile.timing import TimedRunner
from ngraph.runtime.inspection.view.diagram import printable
from ngraph.runtime.inspection.view.fusion import Fusion, tensors_of
from ngraph.runtime.inspection.view.graph import Graph
from ngraph.runtime.inspection.view.layout import laid_out
from ngraph.runtime.inspection.view.memory import memory_plan
from ngraph.runtime.inspection.view.titles import title_of
from ngraph.support.units import amount

PAGE = Path(__file__).with_name("page")
SCRIPTS = ["shared.js", "diagram.js", "memory.js", "passes.js", "profile.js", "main.js"]


def to_html(title: str, runner: TimedRunner, graph: Graph, profile: Profile | str, is_random: bool) -> str:
    """In place of a profile there may be the reason why there is none."""
    inspection, lengths = (
        runner.inspection,
        profile._lengths if isinstance(profile, Profile) else runner.lengths,
    )
    steps, planned = inspection.steps, inspection.planned
    measured = profile.kernels if isinstance(profile, Profile) else []
    times = {kernel.name: amount(kernel.seconds, "s") for kernel in measured}
    fusion = Fusion(inspection, runner.inputs, times) if planned else None
    content = {
        "title": title,
        "device": runner.device.name,
        "isRandom": is_random,
        "lengths": dict(lengths),
        "graph": laid_out(graph),
        "fusion": fusion and laid_out(fusion),
        "kernels": [_kernel(step, inspection.gradients) for step in steps],
        "memory": planned and memory_plan(planned, steps, lengths),
        "passes": _passes(inspection.texts),
        "profile": json.loads(profile.to_json()) if isinstance(profile, Profile) else None,
        "failure": profile.splitlines() if isinstance(profile, str) else None,
    }
    return Template(_read("page.html")).substitute(
        style=_read("page.css"),
        script="\n".join(map(_read, SCRIPTS)),
        content=json.dumps(_printable(content), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _read(name: str) -> str:
    return (PAGE / name).read_text(encoding="utf-8")


def _kernel(step: Step, gradients: set[Operation]) -> dict[str, Any]:
    """On the reference device it is an op, which has results of its own."""
    written = [*tensors_of(step)[1], *step.op.results]
    sources = ("∇ " * (op in gradients) + brief(source_of(op)) for op in step.origins if source_of(op))
    return {
        "name": step.name,
        "code": step.op.callee.string_value() if isinstance(step.op, kernels.LaunchOp) else None,
        "sources": step.sources,
        "from": ", ".join(dict.fromkeys(sources)),
        "ops": list(map(title_of, step.origins)),
        "results": [named_type(x).brief() for x in written],
    }


def _passes(texts: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """A pass that changed nothing has no text."""

    def packed(text: str) -> str:
        return base64.b64encode(zlib.compress(text.encode(errors="backslashreplace"))).decode()

    return [
        {"name": name, "lines": text.count("\n"), "text": None if text == before else packed(text)}
        for (name, text), before in zip(texts, [None, *(text for _, text in texts)], strict=False)
    ]


def _printable(content: Any) -> Any:
    match content:
        case str():
            return printable(content)
        case dict():
            return {_printable(key): _printable(value) for key, value in content.items()}
        case list() | tuple():
            return list(map(_printable, content))
    return content
