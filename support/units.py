"""Formats quantities with SI prefixes."""

import math

_PREFIXES = {-5: "f", -4: "p", -3: "n", -2: "u", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T", 5: "P"}
"""The prefix for each power of 1,000."""


def format_si(value: float, unit: str = "") -> str:
    """Format a value to three significant figures, as in `12.3 ms`."""
    rounded = float(f"{value:.3g}")  # Rounding first makes 999.9 come out as 1 k.
    power = math.floor(math.log10(rounded) / 3) if rounded > 0 else 0
    power = min(max(power, min(_PREFIXES)), max(_PREFIXES))
    return f"{rounded / 1000.0**power:.3g} {_PREFIXES[power]}{unit}".strip()
