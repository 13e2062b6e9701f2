"""The tuple that an executable returns, whose items can also be had by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


class Results(tuple[Any, ...]):
    """A call's outputs, in order. `results["logits"]` gives one by name, and `dict(results)` all of them."""

    _positions: Mapping[str, int]

    @staticmethod
    def _of(outputs: Iterable[Any], positions: Mapping[str, int]) -> Results:
        results = Results(outputs)
        results._positions = positions
        return results

    def keys(self) -> list[str]:
        """Return the names of the outputs."""
        return list(self._positions)

    def __contains__(self, item: object) -> bool:
        return item in self._positions if isinstance(item, str) else super().__contains__(item)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self._positions:
            raise KeyError(f"there is no output '{key}'; the outputs are {', '.join(self._positions)}")
        return super().__getitem__(self._positions[key])
