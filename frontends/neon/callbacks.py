"""What happens between training steps: evaluation, a log, a progress bar, a plot and checkpoints."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Sized
from contextlib import suppress
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from tqdm import tqdm

from ngraph.frontends.graph.checks import flag, whole
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.neon.binding import BoundComputation
from ngraph.frontends.neon.iterators import ITERATION, Batch, BatchIterator
from ngraph.frontends.neon.loops import Callback, Metrics, Step, loop_eval, means
from ngraph.frontends.neon.saver import Loop, State
from ngraph.frontends.neon.tally import Tally
from ngraph.runtime.mpi.job import is_first_rank
from ngraph.support.arguments import is_among
from ngraph.support.errors import NGraphError
from ngraph.support.files import checked_path, looking_in, read_bytes, replacing
from ngraph.transformers import Transformer

Filename: TypeAlias = str | PathLike[str]
COST, EVALUATED = "batch_cost", "eval_"


def _say(line: str) -> None:
    if is_first_rank():
        tqdm.write(line, file=sys.stderr)


class Periodic(Callback):
    """A callback with work to do at each multiple of a frequency, and at each loop's last step."""

    def __init__(self, frequency: int) -> None:
        self._frequency = whole(frequency, "frequency")
        self._batches: Iterable[Batch] = ()
        self._taken = 0

    def start(self, dataset: Iterable[Batch]) -> None:
        self._batches, self._taken = dataset, 0

    def _is_due(self, iteration: int) -> bool:
        """Ask once a step."""
        batches = self._batches
        self._taken = batches.position if isinstance(batches, BatchIterator) else self._taken + 1
        return iteration % self._frequency == 0 or (
            isinstance(batches, Sized) and self._taken == len(batches)
        )


class Evaluation(Periodic):
    def __init__(self, frequency: int, dataset: Iterable[Batch], computation: Step) -> None:
        super().__init__(frequency)
        self._dataset, self._computation = dataset, computation

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        if self._is_due(iteration):
            for key, mean in loop_eval(self._dataset, self._computation).items():
                metrics[EVALUATED + key] = mean


class Progress(Periodic):
    """A bar, and a line with the mean cost since the line before. Both go to standard error."""

    def __init__(self, frequency: int, total: int | None, has_bar: bool) -> None:
        super().__init__(frequency)
        self._total = None if total is None else whole(total, "total_iterations", least=0)
        self._has_bar = has_bar and is_first_rank()
        self._bar: tqdm[NoReturn] | None = None
        self._costs: list[float] = []

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        self._costs.append(means({COST: metrics.get(COST)}).get(COST, math.nan))
        if self._bar is None:  # Only now is it known where a resumed run starts.
            self._bar = tqdm(
                total=self._total, initial=iteration - 1, unit="batch", disable=not self._has_bar
            )
        self._bar.set_postfix_str(f"cost {self._costs[-1]:.4f}", refresh=False)
        self._bar.update()
        if self._is_due(iteration):
            evaluated = means({key: value for key, value in metrics.items() if key.startswith(EVALUATED)})
            shown = {COST: sum(self._costs) / len(self._costs)} | evaluated
            figures = ", ".join(f"{key} {value:.4f}" for key, value in shown.items())
            _say(f"iteration {iteration}: {figures}")
            self._costs.clear()

    def finish(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self._costs.clear()


def _rows_before(log: Path, iteration: float) -> list[dict[str, Any]]:
    rows = []
    for line in read_bytes(log).splitlines() if iteration > 1 and log.is_file() else ():
        with suppress(ValueError, TypeError, KeyError):  # A kill may have cut the last line short.
            if (row := json.loads(line))[ITERATION] < iteration:
                rows.append(row)
    return rows


class MetricsLog(Callback):
    """A line of JSON for each step. A resumed run keeps the lines from before its checkpoint."""

    def __init__(self, filename: Filename) -> None:
        self._path = checked_path(filename)
        self._next: int | None = None

    def start(self, dataset: Iterable[Batch]) -> None:
        if is_first_rank():
            self._write("", "a")  # To fail before any work is done.

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        if not is_first_rank():
            return
        if iteration not in (1, self._next) and self._path.is_file():
            with replacing(self._path) as temporary:
                temporary.write_text("".join(map(self._line, _rows_before(self._path, iteration))))
        mode = "a" if iteration > 1 else "w"
        self._write(self._line({ITERATION: iteration} | means(metrics)), mode)
        self._next = iteration + 1

    @staticmethod
    def _line(row: dict[str, Any]) -> str:
        """JSON has no NaN or infinity."""
        kept = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
        return json.dumps(kept) + "\n"

    def _write(self, text: str, mode: str) -> None:
        try:
            with self._path.open(mode) as file:
                file.write(text)
        except OSError as error:
            raise NGraphError(f"cannot write {self._path}: {error.strerror or error}") from None


class LearningCurve(Callback):
    """Draws each metric against the iteration when training ends, in the format of the file's suffix.

    With `log`, which is the run's `output_file`, a resumed run is drawn from its very start.
    """

    def __init__(self, filename: Filename, log: Filename | None = None) -> None:
        if find_spec("matplotlib") is None:
            raise NGraphError("a learning curve needs matplotlib: pip install matplotlib")
        from matplotlib.backend_bases import FigureCanvasBase

        self._path, self._log = checked_path(filename), _optional_path(log)
        self._format, formats = self._path.suffix[1:].lower(), FigureCanvasBase.get_supported_filetypes()
        if self._format not in formats:
            raise user_error(f"cannot draw {self._path}; end its name with one of .{' .'.join(formats)}")
        if is_first_rank() and not self._path.parent.is_dir():
            raise user_error(f"cannot draw {self._path}; make the folder {self._path.parent} first")
        self._rows: list[dict[str, Any]] = []

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        while self._rows and self._rows[-1][ITERATION] >= iteration:  # The run went back to a checkpoint.
            self._rows.pop()
        self._rows = self._rows or self._logged_before(iteration)
        self._rows.append({ITERATION: iteration} | means(metrics))

    def _logged_before(self, iteration: float) -> list[dict[str, Any]]:
        return _rows_before(self._log, iteration) if self._log else []

    def finish(self) -> None:
        from matplotlib.figure import Figure

        rows = self._rows or self._logged_before(math.inf)
        keys = list({key: None for row in rows for key in row if key != ITERATION})
        if not keys or not is_first_rank():
            return
        figure = Figure(figsize=(7, 1 + 2 * len(keys)), layout="constrained")
        panels = figure.subplots(len(keys), sharex=True, squeeze=False)[:, 0]
        for key, panel in zip(keys, panels, strict=True):
            points = [row for row in rows if row.get(key) is not None]
            style = ".-" if len(points) < 100 else "-"
            panel.plot([row[ITERATION] for row in points], [row[key] for row in points], style, linewidth=1)
            panel.set_ylabel(key)
            panel.grid(alpha=0.3)
        panels[-1].set_xlabel(ITERATION)
        with replacing(self._path) as temporary:
            figure.savefig(temporary, format=self._format)


class Checkpoint(Periodic):
    """Saves the run every `frequency` steps and at each loop's end, and resumes from the file if it exists.

    The file says which of the program's loops wrote it. Those before that one are skipped.
    Put it last, so that a step that it saves has also been logged.
    """

    def __init__(
        self, transformer: Transformer, computation: Any, filename: Filename, frequency: int
    ) -> None:
        super().__init__(frequency)
        self._transformer, self._computation, self._path = transformer, computation, checked_path(filename)
        self._tally: Tally | None = None

    def _join(self, tally: Tally) -> Tally:
        """It keeps its first, since one file holds one count."""
        self._tally = self._tally or tally
        return self._tally

    def start(self, dataset: Any) -> None:
        super().start(dataset)
        self._state = State(self._transformer, self._computation, dataset)
        has_folder, has_file = self._transformer._from_first_rank("looks for a checkpoint", self._look)
        if not has_folder:
            raise user_error(f"cannot write {self._path}; make the folder {self._path.parent} first")
        tally = self._join(Tally())
        self._loop = tally.loops[self._path]
        if has_file:
            self._resume(dataset, tally)
        elif tally.is_cut_short and dataset.position < len(dataset):
            dataset._stay()  # There is nothing to go back to.
        tally.loops[self._path] += 1

    def _look(self) -> tuple[bool, bool]:
        with looking_in(self._path):
            return self._path.parent.is_dir(), self._path.exists()

    def _resume(self, dataset: BatchIterator, tally: Tally) -> None:
        stored = self._state.read(self._path)
        if stored.loop.number < self._loop:
            return
        # Each time, to undo what the program did between the loops that it has already been through.
        if stored.loop.number > self._loop:
            State(self._transformer, self._computation, None).restore(stored, self._path)
            dataset._skip()
            _say(f"skipping loop {self._loop + 1}, which {self._path} has been through")
        else:
            self._state.restore(stored, self._path)
            dataset._stay()
            _say(f"resuming from {self._path}, after iteration {stored.loop.steps}")
        tally.steps = stored.loop.steps

    def __call__(self, iteration: int, metrics: Metrics) -> None:
        if self._is_due(iteration):
            self._state.save(self._path, Loop(self._loop, iteration))


def _optional_path(name: Any) -> Path | None:
    return None if is_among(name, (None, "")) else checked_path(name)


def make_default_callbacks(
    transformer: Transformer,
    output_file: Filename | None,
    frequency: int,
    train_computation: Step,
    total_iterations: int | None,
    eval_set: Iterable[Batch] | None = None,
    loss_computation: Step | None = None,
    use_progress_bar: bool = True,
) -> list[Callback]:
    """Evaluate and report every `frequency` steps, and log each step to `output_file` if there is one."""
    if isinstance(train_computation, BoundComputation) and COST not in train_computation.outputs:
        raise user_error(
            f"name the training cost '{COST}'; the outputs are {list(train_computation.outputs)}"
        )
    callbacks: list[Callback] = []
    if eval_set is not None:
        if loss_computation is None:
            raise user_error("an eval_set needs a loss_computation to run on it")
        if isinstance(loss_computation, BoundComputation):
            loss_computation._check_for_evaluation()  # Now, and not after the first steps of training.
        callbacks.append(Evaluation(frequency, eval_set, loss_computation))
    if log := _optional_path(output_file):
        callbacks.append(MetricsLog(log))
    return [*callbacks, Progress(frequency, total_iterations, flag(use_progress_bar, "use_progress_bar"))]
