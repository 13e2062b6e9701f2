"""Assembling the viewer's HTML file from the files in page/ and the data that they show, as JSON.

A model's names reach the page only in that JSON, and the scripts insert them only as text, never as markup.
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
from ngraph.runtime.inspection.profile.table import escape_unprintable, short_source
from ngraph.runtime.inspection.profile.timing import TimedRunner
from ngraph.runtime.inspection.view.fusion import FusionDiagram, tensors_written
from ngraph.runtime.inspection.view.graph import GraphDiagram
from ngraph.runtime.inspection.view.layout import lay_out
from ngraph.runtime.inspection.view.memory import memory_plan
from ngraph.runtime.inspection.view.titles import mark_gradient, op_title
from ngraph.support.units import format_si

_PAGE_FOLDER = Path(__file__).with_name("page")
_SCRIPTS = ["shared.js", "diagram.js", "memory.js", "passes.js", "profile.js", "main.js"]
"""The scripts, in the order in which they are joined into one module."""


def to_html(
    title: str, runner: TimedRunner, graph: GraphDiagram, profile: Profile | str, is_random: bool
) -> str:
    """Return the page. `profile` may be a string that says why there is none.

    `is_random` tells whether the program ran on random inputs.
    """
    trace = runner.compile_trace
    if isinstance(profile, Profile):
        lengths = profile._lengths
        step_times = {kernel.name: format_si(kernel.seconds, "s") for kernel in profile.kernels}
        profile_json = json.loads(profile.to_json())
        failure = None
    else:
        lengths = dict(runner.lengths)
        step_times = {}
        profile_json = None
        failure = profile.splitlines()

    fusion = memory = None
    if trace.planned:  # The reference device has no kernels and no memory plan.
        fusion = lay_out(FusionDiagram(trace, runner.input_count, step_times))
        memory = memory_plan(trace.planned, trace.steps, lengths)

    content = {
        "title": title,
        "device": runner.device.name,
        "isRandom": is_random,
        "lengths": lengths,
        "graph": lay_out(graph),
        "fusion": fusion,
        "kernels": [_describe_step(step, trace.gradients) for step in trace.steps],
        "memory": memory,
        "passes": _describe_passes(trace.texts),
        "profile": profile_json,
        "failure": failure,
    }
    content_json = json.dumps(_escape_strings(content), separators=(",", ":"))
    return Template(_read_page_file("page.html")).substitute(
        style=_read_page_file("page.css"),
        script="\n".join(map(_read_page_file, _SCRIPTS)),
        content=content_json.replace("<", "\\u003c"),  # A name such as "</script>" must not end the element.
    )


def _read_page_file(name: str) -> str:
    return (_PAGE_FOLDER / name).read_text(encoding="utf-8")


def _describe_step(step: Step, gradients: set[Operation]) -> dict[str, Any]:
    """Describe a step for the page. Its "code" is the function that it launches, which others may share."""
    written = [*tensors_written(step), *step.op.results]  # The reference device's steps have results.
    short_sources = [
        mark_gradient(short_source(source_of(op)), op in gradients) for op in step.origins if source_of(op)
    ]
    return {
        "name": step.name,
        "code": step.op.callee.string_value() if isinstance(step.op, kernels.LaunchOp) else None,
        "sources": step.sources,
        "from": ", ".join(dict.fromkeys(short_sources)),
        "ops": [op_title(op) for op in step.origins],
        "results": [named_type(tensor).brief() for tensor in written],
    }


def _describe_passes(texts: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """Describe each pass, with the IR after it compressed. That is None if the pass changed nothing."""
    passes = []
    previous_text = None
    for name, text in texts:
        compressed = None if text == previous_text else _compress(text)
        passes.append({"name": name, "lines": text.count("\n"), "text": compressed})
        previous_text = text
    return passes


def _compress(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(errors="backslashreplace"))).decode()


def _escape_strings(content: Any) -> Any:
    """Return a copy of JSON data, with the unprintable characters of all its strings escaped."""
    match content:
        case str():
            return escape_unprintable(content)
        case dict():
            return {_escape_strings(key): _escape_strings(value) for key, value in content.items()}
        case list() | tuple():
            return [_escape_strings(item) for item in content]
    return content
