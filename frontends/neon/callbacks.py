"""Callbacks that run between training steps: evaluation, a log, a progress bar, a plot and checkpoints."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from tqdm import tqdm

from ngraph.frontends.graph.checks import checked_flag, checked_int
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.neon.binding import BoundComputation
from ngraph.frontends.neon.counters import LoopCounters
from ngraph.frontends.neon.iterables import Counted, counted
from ngraph.frontends.neon.iterators import ITERATION, Batch, BatchIterator
from ngraph.frontends.neon.loops import Callback, Metrics, Step, loop_eval, mean_values
from ngraph.frontends.neon.saver import Checkpointer, LoopPosition
from ngraph.runtime.mpi.job import is_first_rank
from ngraph.support.arguments import is_among
from ngraph.support.errors import NGraphError
from ngraph.support.files import checked_path, read_bytes, replacing, reporting_read_errors
from ngraph.transformers import Transformer

Filename: TypeAlias = str | PathLike[str]
COST = "batch_cost"
EVAL_PREFIX = "eval_"
_MAX_MARKED_POINTS = 100
"""The number of points from which a curve is drawn as a bare line."""


def _report(line: str) -> None:
    """Write a line to standard error, above any progress bar. On MPI, only the first rank does."""
    if is_first_rank():
        tqdm.write(line, file=sys.stderr)


class Periodic(Callback):
    """A callback with work to do at each multiple of a frequency, and at each loop's last step."""

    def __init__(self, frequency: int) -> None:
        self._frequency = checked_int(frequency, "frequency")
        self._batches: Counted | None = None
        self._is_up_to_date = True

    def start(self, dataset: Iterable[Batch]) -> None:
        self._batches = counted(dataset)

    def _work_if_due(self, iteration: int, metrics: Metrics) -> None:
        is_last = self._batches is not None and self._batches._is_at_end
        self._is_up_to_date = is_last or iteration % self._frequency == 0
        if self._is_up_to_date:
            self._work(iteration, metrics)

    def _after_last_step(self, iteration: int, metrics: Metrics) -> None:
        if not self._is_up_to_date:
            self._work(iteration, metrics)

    def _work(self, iteration: int, metrics: Metrics) -> None:
        raise NotImplementedError


class Evaluation(Periodic):
    """A callback that runs `loop_eval`, and adds its results to the metrics as `eval_NAME`."""

    def __init__(self, frequency: int, dataset: Iterable[Batch], computation: Step) -> None:
        super().__init__(frequency)
        self._dataset = dataset
        self._computation = computation

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        self._work_if_due(iteration, metrics)

    def _work(self, iteration: int, metrics: Metrics) -> None:
        if isinstance(self._dataset, Iterator) and not isinstance(self._dataset, BatchIterator):
            # A generator runs only once, so its batches are kept. They are copied, as it may reuse a buffer.
            self._dataset = [deepcopy(batch) for batch in self._dataset]
        for key, mean in loop_eval(self._dataset, self._computation).items():
            metrics[EVAL_PREFIX + key] = mean


class Progress(Periodic):
    """A callback that shows a progress bar, and reports the mean cost since its previous report."""

    def __init__(self, frequency: int, total: int | None, has_bar: bool) -> None:
        super().__init__(frequency)
        self._total = None if total is None else checked_int(total, "total_iterations", least=0)
        self._has_bar = has_bar and is_first_rank()
        self._bar: tqdm[NoReturn] | None = None
        self._costs: list[float] = []

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        cost = mean_values({COST: metrics.get(COST)}).get(COST, math.nan)
        self._costs.append(cost)
        if self._bar is None:  # Only now is it known where a resumed run starts.
            self._bar = tqdm(
                total=self._total, initial=iteration - 1, unit="batch", disable=not self._has_bar
            )
        self._bar.set_postfix_str(f"cost {cost:.4f}", refresh=False)
        self._bar.update()
        self._work_if_due(iteration, metrics)

    def _work(self, iteration: int, metrics: Metrics) -> None:
        evaluated = mean_values({key: value for key, value in metrics.items() if key.startswith(EVAL_PREFIX)})
        shown = {COST: sum(self._costs) / len(self._costs)} | evaluated
        figures = ", ".join(f"{key} {value:.4f}" for key, value in shown.items())
        _report(f"iteration {iteration}: {figures}")
        self._costs.clear()

    def finish(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self._costs.clear()


def _rows_before(log: Path, iteration: float) -> list[dict[str, Any]]:
    """Return the rows of a metrics log that come before an iteration. A missing log has none."""
    if iteration <= 1 or not log.is_file():
        return []
    rows = []
    for line in read_bytes(log).splitlines():
        with suppress(ValueError, TypeError, KeyError):  # A kill may have cut the last line short.
            row = json.loads(line)
            if row[ITERATION] < iteration:
                rows.append(row)
    return rows


def _has_evaluation(metrics: Metrics) -> bool:
    return any(str(key).startswith(EVAL_PREFIX) for key in metrics)


class MetricsLog(Callback):
    """A callback that logs a line of JSON for each step. A resumed run keeps the lines from before it."""

    def __init__(self, filename: Filename) -> None:
        self._path = checked_path(filename)
        self._next_iteration: int | None = None
        self._has_evaluation = False
        """Whether the latest line has the results of an evaluation."""

    def start(self, dataset: Iterable[Batch]) -> None:
        if is_first_rank():
            self._write("", "a")  # A log that cannot be written fails before any work is done.

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        if not is_first_rank():
            return
        # A resumed run repeats the steps since its checkpoint, so their old rows are dropped.
        has_resumed = iteration not in (1, self._next_iteration)
        if has_resumed and self._path.is_file():
            with replacing(self._path) as temporary:
                earlier_rows = _rows_before(self._path, iteration)
                temporary.write_text("".join(map(self._format_row, earlier_rows)))
        mode = "a" if iteration > 1 else "w"
        self._write(self._format_row({ITERATION: iteration} | mean_values(metrics)), mode)
        self._next_iteration = iteration + 1
        self._has_evaluation = _has_evaluation(metrics)

    def _after_last_step(self, iteration: int, metrics: Metrics) -> None:
        if _has_evaluation(metrics) and not self._has_evaluation:
            self(iteration, metrics)  # This replaces the step's line.

    @staticmethod
    def _format_row(row: dict[str, Any]) -> str:
        """Return a row as a line of JSON, with null for NaN and infinity, which JSON lacks."""
        kept = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
        return json.dumps(kept) + "\n"

    def _write(self, text: str, mode: str) -> None:
        try:
            with self._path.open(mode) as file:
                file.write(text)
        except OSError as error:
            raise NGraphError(f"cannot write {self._path}: {error.strerror or error}") from None


class LearningCurve(Callback):
    """A callback that plots each metric against the iteration when training ends. It needs matplotlib.

    filename: the image to write, in the format that its extension names.
    log: the run's `output_file`, from which a resumed run is drawn from its very start.
    """

    def __init__(self, filename: Filename, log: Filename | None = None) -> None:
        if find_spec("matplotlib") is None:
            raise NGraphError("a learning curve needs matplotlib: pip install matplotlib")
        from matplotlib.backend_bases import FigureCanvasBase

        self._path = checked_path(filename)
        self._log = _optional_path(log)
        self._format = self._path.suffix.removeprefix(".").lower()
        formats = FigureCanvasBase.get_supported_filetypes()
        if self._format not in formats:
            raise user_error(f"cannot draw {self._path}; end its name with one of .{' .'.join(formats)}")
        if is_first_rank() and not self._path.parent.is_dir():
            raise user_error(f"cannot draw {self._path}; make the folder {self._path.parent} first")
        self._rows: list[dict[str, Any]] = []

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        """Record the mean of each of a step's metrics."""
        while self._rows and self._rows[-1][ITERATION] >= iteration:  # The run went back to a checkpoint.
            self._rows.pop()
        self._rows = self._rows or self._logged_before(iteration)
        self._rows.append({ITERATION: iteration} | mean_values(metrics))

    def _after_last_step(self, iteration: int, metrics: Metrics) -> None:
        self(iteration, metrics)  # This replaces the step's row, to which an evaluation may have added.

    def _logged_before(self, iteration: float) -> list[dict[str, Any]]:
        return _rows_before(self._log, iteration) if self._log else []

    def finish(self) -> None:
        """Write the image, with a panel for each metric."""
        from matplotlib.figure import Figure

        # A loop that ran no steps, as when a finished run is resumed, is drawn from the log.
        rows = self._rows or self._logged_before(math.inf)
        keys = list({key: None for row in rows for key in row if key != ITERATION})
        if not keys or not is_first_rank():
            return
        figure = Figure(figsize=(7, 1 + 2 * len(keys)), layout="constrained")
        panels = figure.subplots(len(keys), sharex=True, squeeze=False)[:, 0]
        for key, panel in zip(keys, panels, strict=True):
            points = [row for row in rows if row.get(key) is not None]
            style = ".-" if len(points) < _MAX_MARKED_POINTS else "-"
            panel.plot([row[ITERATION] for row in points], [row[key] for row in points], style, linewidth=1)
            panel.set_ylabel(key)
            panel.grid(alpha=0.3)
        panels[-1].set_xlabel(ITERATION)
        with replacing(self._path) as temporary:
            figure.savefig(temporary, format=self._format)


class Checkpoint(Periodic):
    """A callback that saves the run, and resumes it from the file if that exists.

    computation: the graph whose state to save, in any form that `Saver` takes.
    frequency: the number of steps between saves. The run is also saved at each loop's end.

    The file says which of the program's calls of `loop_train` wrote it, and a resumed program skips those
    before that one. Put this callback last, so that a step that it saves has also been logged.
    """

    def __init__(
        self, transformer: Transformer, computation: Any, filename: Filename, frequency: int
    ) -> None:
        super().__init__(frequency)
        self._transformer = transformer
        self._computation = computation
        self._path = checked_path(filename)
        self._counters: LoopCounters | None = None

    def _share_counters(self, counters: LoopCounters) -> LoopCounters:
        """Keep the first counters that are offered, since one file holds only one count of steps."""
        self._counters = self._counters or counters
        return self._counters

    def start(self, dataset: Any) -> None:
        """Resume from the file if it exists, or skip this loop if a later one wrote the file."""
        super().start(dataset)
        self._checkpointer = Checkpointer(self._transformer, self._computation, dataset)
        has_folder, has_file = self._transformer._state.on_first_rank(
            "looks for a checkpoint", self._find_file
        )
        if not has_folder:
            raise user_error(f"cannot write {self._path}; make the folder {self._path.parent} first")
        # `loop_train` has already offered its counters, so the new ones serve only a direct call of `start`.
        counters = self._share_counters(LoopCounters())
        # This is the number of loops that have started with this file before.
        self._loop_number = counters.loops[self._path]
        batches = counted(dataset)
        if has_file:
            self._resume(batches, counters)
        elif counters.was_interrupted and not batches._is_at_end:
            batches._continue_run()  # Without a checkpoint to go back to, go on from the interruption.
        counters.loops[self._path] += 1

    def _find_file(self) -> tuple[bool, bool]:
        """Tell whether the checkpoint's folder exists, and whether the checkpoint does."""
        with reporting_read_errors(self._path):
            return self._path.parent.is_dir(), self._path.exists()

    def _resume(self, dataset: Counted, counters: LoopCounters) -> None:
        """Restore the checkpoint, unless an earlier loop wrote it. If a later loop did, skip this one."""
        contents = self._checkpointer.read(self._path)
        if contents.loop.number < self._loop_number:
            return
        if contents.loop.number > self._loop_number:
            # Every skipped loop restores the tensors, to undo what the program did to them between loops.
            Checkpointer(self._transformer, self._computation, None).restore(contents, self._path)
            dataset._skip_run()
            _report(f"skipping loop {self._loop_number + 1}, which {self._path} has been through")
        else:
            self._checkpointer.restore(contents, self._path)
            dataset._continue_run()
            _report(f"resuming from {self._path}, after iteration {contents.loop.steps}")
        counters.steps = contents.loop.steps

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        """Save the run, if the iteration is a multiple of `frequency` or the loop's last."""
        self._work_if_due(iteration, metrics)

    def _work(self, iteration: int, metrics: Metrics) -> None:
        self._checkpointer.save(self._path, LoopPosition(self._loop_number, iteration))


def _optional_path(name: Any) -> Path | None:
    return None if is_among(name, (None, "")) else checked_path(name)


def make_default_callbacks(
    transformer: Transformer,
    output_file: Filename | None,
    frequency: int,
    train_computation: Step,
    total_iterations: int | None,
    eval_set: Iterable[Any] | None = None,
    loss_computation: Step | None = None,
    use_progress_bar: bool = True,
) -> list[Callback]:
    """Return the usual callbacks for `loop_train`, which evaluate, log and show progress.

    output_file: a file that gets each step's metrics as a line of JSON, or None for no log.
    frequency: the number of steps between evaluations and reports.
    train_computation: the training step, which must have an output called `batch_cost`.
    total_iterations: the number of steps in all, for the progress bar, or None if it is unknown.
    eval_set, loss_computation: a dataset to evaluate on, and the computation to run on it.
    """
    if isinstance(train_computation, BoundComputation) and COST not in train_computation.outputs:
        raise user_error(
            f"name the training cost '{COST}'; the outputs are {list(train_computation.outputs)}"
        )
    callbacks: list[Callback] = []
    if eval_set is not None:
        if loss_computation is None:
            raise user_error("an eval_set needs a loss_computation to run on it")
        if isinstance(loss_computation, BoundComputation):
            loss_computation._check_for_evaluation()  # This fails now, and not after training has begun.
        callbacks.append(Evaluation(frequency, eval_set, loss_computation))
    if log := _optional_path(output_file):
        callbacks.append(MetricsLog(log))
    has_bar = checked_flag(use_progress_bar, "use_progress_bar")
    callbacks.append(Progress(frequency, total_iterations, has_bar))
    return callbacks
