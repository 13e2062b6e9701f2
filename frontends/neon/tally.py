"""What one call of `loop_train` leaves for the next."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Tally:
    steps: int = 0
    loops: Counter[Path] = field(default_factory=Counter)
    """How many loops have started with each checkpoint. After an error they count from the first again."""
    is_cut_short: bool = False
    """Whether the latest loop ended in an error."""
