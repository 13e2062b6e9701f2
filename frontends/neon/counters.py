"""The counts that one call of `loop_train` leaves for the next.

A script may call `loop_train` several times, such as once for each epoch. A checkpoint records which of those
loops wrote it. So a script that runs again can skip the loops that had finished, and resume the right one.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class LoopCounters:
    """The progress of training across all the calls of `loop_train` that share these counters."""

    steps: int = 0
    """The number of training steps so far."""
    loops: Counter[Path] = field(default_factory=Counter)
    """The number of loops that have started with each checkpoint file, which identifies the present one.

    An error resets these, because a caller that catches it goes on to run its loops from the first again.
    """
    was_interrupted: bool = False
    """Whether the latest loop ended in an error, in which case the next one carries on from its place.

    A `Checkpoint` reads this if it has no file yet to resume from, so that the dataset does not start again.
    """
    batches: object = None
    """The latest loop's batches. Holding them keeps the position in an iterable that is not neon's own."""
