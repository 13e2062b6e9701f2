"""Amounts as people read them."""

import math

_PREFIXES = dict(enumerate(["f", "p", "n", "u", "m", "", "k", "M", "G", "T", "P"], -5))


def amount(value: float, unit: str = "") -> str:
    """To three figures, as in `12.3 ms`."""
    value = float(f"{value:.3g}")
    power = min(max(math.floor(math.log10(value) / 3), -5), 5) if value > 0 else 0
    return f"{value / 1000.0**power:.3g} {_PREFIXES[power]}{unit}".strip()
