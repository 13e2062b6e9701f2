"""`ng.view`, which writes a model as a web page or a Graphviz file, and the graph pass that does the same."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from ngraph.graph_passes import Observer
from ngraph.profiling import (
    Chip,
    Prepared,
    check_seconds,
    checked_hardware,
    prepare,
    prepare_program,
    with_example_inputs,
)
from ngraph.runtime.inspection.profile.hardware import DEFAULT_HARDWARE
from ngraph.runtime.inspection.profile.report import Profile
from ngraph.runtime.inspection.view.document import to_html
from ngraph.runtime.inspection.view.dot import to_dot
from ngraph.runtime.inspection.view.graph import GraphDiagram
from ngraph.runtime.inspection.view.layout import import_pygraphviz
from ngraph.runtime.program import Program
from ngraph.sources import as_path, is_torch_module
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import checked_path, write_text
from ngraph.transformer_state import TransformerState

_PAGE_EXTENSIONS = (".html", ".htm")
_DOT_EXTENSIONS = (".dot", ".gv")

_view_numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))
"""The number of the next view that `WriteView` writes for each path, which several passes may share."""


def view(
    source: Any,
    path: str | os.PathLike[str],
    inputs: Any = None,
    *,
    hardware: Chip | Iterable[Chip] = DEFAULT_HARDWARE,
    seconds: float = 1.0,
    **options: Any,
) -> None:
    """Write a page with a model's graph, kernels, memory plan, IR after each pass and profile.

    path: an `.html` file, which is self-contained; or a `.dot` file, for the graph alone.

    The other arguments are those of `profile`. If there are no `inputs`, and the model cannot be run on
    random ones, the page says so in place of the profile.
    """
    viewer = Viewer(path, hardware, seconds)
    inputs, options = with_example_inputs(source, inputs, options)
    viewer.write(prepare(source, options, keeps_text=viewer.is_page), _title_of(source), inputs)


def _title_of(source: Any) -> str | None:
    """Return a source's file name or module class, or None if it has neither."""
    if path := as_path(source):
        return path.name
    return type(source).__name__ if is_torch_module(source) else None


class Viewer:
    """A writer of views. It checks its settings when it is made, before anything is compiled."""

    def __init__(self, path: str | os.PathLike[str], hardware: Chip | Iterable[Chip], seconds: float) -> None:
        self.path = checked_path(path)
        extension = self.path.suffix.lower()
        if extension not in (*_PAGE_EXTENSIONS, *_DOT_EXTENSIONS):
            raise ArgumentError(f"cannot write a view to {self.path}: the name must end in .html or .dot")
        if not os.path.isdir(self.path.parent):
            raise ArgumentError(f"cannot write {self.path}: there is no folder {self.path.parent}")
        self.is_page = extension in _PAGE_EXTENSIONS
        if self.is_page:
            import_pygraphviz()  # This raises an error if Graphviz is not installed.
        check_seconds(seconds)
        self._hardware = checked_hardware(hardware)
        self._seconds = seconds

    def write(self, prepared: Prepared, title: str | None, inputs: Any, number: int = 1) -> Path:
        """Write one view, and return its path. A `number` or an MPI rank after the first goes in its name."""
        profiler = prepared.profiler
        profile = self._profile(prepared, inputs)
        assert profiler.runner is not None
        graph = GraphDiagram(profiler.runner.compile_trace, profiler.runner.input_count)
        stem = self.path.stem
        if number > 1:
            stem += f".{number}"
        if profiler.rank > 0:
            stem += f".rank{profiler.rank}"
        path = self.path.with_stem(stem)
        if self.is_page:
            is_random = prepared.uses_random_inputs(inputs)
            write_text(path, to_html(title or path.stem, profiler.runner, graph, profile, is_random))
        else:
            write_text(path, to_dot(graph))
        return path

    def _profile(self, prepared: Prepared, inputs: Any) -> Profile | str:
        """Return the model's profile, or else a sentence that says why there is none.

        A model that is specialised for its inputs has no program to show until it has run. So that one is
        always run, and any failure is an error. `profiler.runner` is None until there is a program.
        """
        profiler = prepared.profiler
        is_random = prepared.uses_random_inputs(inputs)
        if profiler.runner and inputs is None and not self.is_page:
            return "A dot file has no place for one."
        if profiler.runner and is_random and profiler.ranks > 1:
            return "Random inputs were not tried, since a call that fails on one rank ends the whole job."
        try:
            # A dot file shows no times, so for one the model is called as few times as possible.
            return prepared.profile(inputs, self._hardware, self._seconds if self.is_page else 0)
        except NGraphError as error:
            if not (profiler.runner and is_random):
                raise
            reason = f"The model cannot be run on random inputs, so give it real ones.\n{error}"
            print(f"{self.path} has no profile. {reason}", file=sys.stderr)
            return reason


class WriteView(Observer):
    """A graph pass that writes each computation as `ng.view` does, as the passes before it have left it.

    With a `path` of `step.html`, later computations go to `step.2.html`, `step.3.html` and so on. The other
    arguments are those of `ng.view`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        hardware: Chip | Iterable[Chip] = DEFAULT_HARDWARE,
        seconds: float = 1.0,
    ) -> None:
        self._viewer = Viewer(path, hardware, seconds)

    def _observe(self, state: TransformerState, program: Program) -> None:
        viewer = self._viewer
        prepared = prepare_program(state, program, keeps_text=viewer.is_page)
        number = next(_view_numbers[os.path.realpath(viewer.path)])
        path = viewer.write(prepared, title=None, inputs=None, number=number)
        print(f"WriteView wrote {path}", file=sys.stderr)
