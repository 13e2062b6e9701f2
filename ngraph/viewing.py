"""`ng.view`, and the graph pass that does the same."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ngraph.profiling import (
    Chip,
    Prepared,
    as_examples,
    check_seconds,
    checked_hardware,
    prepare,
    prepare_program,
)
from ngraph.runtime.inspection.profile.hardware import DEFAULT
from ngraph.runtime.inspection.profile.report import Profile
from ngraph.runtime.inspection.view.document import to_html
from ngraph.runtime.inspection.view.dot import to_dot
from ngraph.runtime.inspection.view.graph import Graph
from ngraph.runtime.inspection.view.layout import graphviz
from ngraph.runtime.program import Program
from ngraph.sources import as_path, is_torch_module
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import checked_path, write_text

if TYPE_CHECKING:
    from ngraph.transformers import Transformer

_FORMATS = {".html": True, ".htm": True, ".dot": False, ".gv": False}
"""Whether each is a page."""


def view(
    source: Any,
    path: str | os.PathLike[str],
    inputs: Any = None,
    *,
    hardware: Chip | Iterable[Chip] = DEFAULT,
    seconds: float = 1.0,
    **options: Any,
) -> None:
    """Write a page with the graph, its kernels, its memory plan, its IR after each pass and its profile.

    path: an `.html` file, which needs no other; or a `.dot` file, for the graph alone.

    The other arguments are `profile`'s. If there are no `inputs`, and the model cannot be run on random
    ones, the page says so in place of the profile.
    """
    viewer = Viewer(path, hardware, seconds)
    inputs, options = as_examples(source, inputs, options)
    viewer.write(prepare(source, options, viewer.is_page), title_of(source), inputs)


def title_of(source: Any) -> str | None:
    if path := as_path(source):
        return path.name
    return type(source).__name__ if is_torch_module(source) else None


class Viewer:
    """Its settings are checked when it is made, before anything is compiled."""

    def __init__(self, path: str | os.PathLike[str], hardware: Chip | Iterable[Chip], seconds: float) -> None:
        self.path = checked_path(path)
        if self.path.suffix.lower() not in _FORMATS:
            raise ArgumentError(f"cannot write a view to {self.path}: the name must end in .html or .dot")
        if not os.path.isdir(self.path.parent):
            raise ArgumentError(f"cannot write {self.path}: there is no folder {self.path.parent}")
        self.is_page = _FORMATS[self.path.suffix.lower()]
        if self.is_page:
            graphviz()
        check_seconds(seconds)
        self._hardware, self._seconds = checked_hardware(hardware), seconds

    def write(self, prepared: Prepared, title: str | None, inputs: Any, number: int = 1) -> Path:
        """A `number` after the first goes in the file's name, as does a rank after the first."""
        profiler, profile = prepared.profiler, self._profile(prepared, inputs)
        assert profiler.runner is not None
        graph = Graph(profiler.runner.inspection, profiler.runner.inputs)
        marks = f".{number}" * (number > 1) + f".rank{profiler.rank}" * (profiler.rank > 0)
        path = self.path.with_stem(self.path.stem + marks)
        if self.is_page:
            is_random = prepared.makes_up(inputs)
            write_text(path, to_html(title or path.stem, profiler.runner, graph, profile, is_random))
        else:
            write_text(path, to_dot(graph))
        return path

    def _profile(self, prepared: Prepared, inputs: Any) -> Profile | str:
        """Or else why there is none. Some models have no program until a call comes."""
        profiler, is_random = prepared.profiler, prepared.makes_up(inputs)
        if profiler.runner and inputs is None and not self.is_page:
            return "A dot file has no place for one."
        if profiler.runner and is_random and profiler.ranks > 1:
            return "Random inputs were not tried, since a call that fails on one rank ends the whole job."
        try:
            return prepared.profile(inputs, self._hardware, self._seconds if self.is_page else 0)
        except NGraphError as error:
            if not (profiler.runner and is_random):
                raise
            reason = f"The model cannot be run on random inputs, so give it real ones.\n{error}"
            print(f"{self.path} has no profile. {reason}", file=sys.stderr)
            return reason


class WriteView:
    """A graph pass that writes each computation as `ng.view` does, as the passes before it have left it.

    The first goes to `step.html`, say, and later ones to `step.2.html`, `step.3.html` and so on.
    """

    _numbers = defaultdict[str, "count[int]"](lambda: count(1))
    """By path, which several passes may share."""

    def __init__(
        self, path: str | os.PathLike[str], *, hardware: Chip | Iterable[Chip] = DEFAULT, seconds: float = 1.0
    ) -> None:
        self._viewer = Viewer(path, hardware, seconds)

    def _write(self, transformer: Transformer, program: Program) -> None:
        viewer = self._viewer
        prepared = prepare_program(transformer, program, viewer.is_page)
        number = next(self._numbers[os.path.realpath(viewer.path)])
        print(f"WriteView wrote {viewer.write(prepared, None, None, number)}", file=sys.stderr)
