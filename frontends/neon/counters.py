"""The counts that one call of `loop_train` leaves for the next."""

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
    """The number of loops that have started with each checkpoint file. An error resets these to zero."""
    was_interrupted: bool = False
    """Whether the latest loop ended in an error."""
