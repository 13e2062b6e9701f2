"""Choosing the next token from its logits."""

import math
import numbers

import numpy as np

from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError


def checked_count(value: object, name: str, least: int) -> int | None:
    """Return a whole number that may be None, or raise an error that names the argument."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, or None, not {value!r}")
    return int(value)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real)


class Sampler:
    """A series of choices, which the same seed repeats. It takes `LanguageModel.generate`'s arguments."""

    def __init__(self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        if not (_is_number(temperature) and 0 <= temperature < math.inf):
            raise ArgumentError(f"temperature must be a number of at least 0, not {temperature!r}")
        if top_p is not None and not (_is_number(top_p) and 0 < top_p <= 1):
            raise ArgumentError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        self._temperature = float(temperature)
        self._top_k = checked_count(top_k, "top_k", 0)
        self._top_p = 1 if top_p is None else float(top_p)
        self._random = np.random.default_rng(checked_count(seed, "seed", 0))

    def choose(self, logits: Array) -> int:
        if self._temperature == 0:
            return int(logits.argmax())
        ids = np.arange(len(logits))
        if self._top_k and self._top_k < len(ids):
            ids = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[ids].astype(float) - logits.max()) / self._temperature)
        if self._top_p < 1:
            kept = self._nucleus(weights / weights.sum())
            ids = ids[kept]
            weights = weights[kept]
        totals = np.cumsum(weights)
        return int(ids[np.searchsorted(totals, self._random.random() * totals[-1], side="right")])

    def _nucleus(self, probabilities: Array) -> Array:
        """Return the fewest positions whose probabilities add up to `top_p`."""
        # All the tokens below this bound add up to less than what is left out, so they need not be sorted.
        (candidates,) = np.nonzero(probabilities >= (1 - self._top_p) / len(probabilities) / 2)
        ordered = candidates[np.argsort(-probabilities[candidates], kind="stable")]
        count = np.searchsorted(np.cumsum(probabilities[ordered]), self._top_p) + 1
        return np.asarray(ordered[:count])
