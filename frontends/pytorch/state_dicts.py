"""The arrays of a `state_dict` that came from PyTorch, which `Module.load_state_dict` takes as they are."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ngraph.support.arrays import Array

COMPLEX_SUFFIX = "[real, imag]"
"""The end of the key of a complex weight, which is stored with a last axis for its two parts."""


class ModuleWeight(np.ndarray[Any, Any]):
    """An array that PyTorch's functions read as a tensor, even if it holds bfloat16."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        from ngraph.frontends.pytorch.tensors import as_tensor
        from ngraph.support.third_party.torch import map_tree

        args, kwargs = map_tree(lambda x: as_tensor(x) if isinstance(x, cls) else x, (args, kwargs or {}))
        return function(*args, **(kwargs or {}))


def state_dict_entry(key: str, values: Array) -> Array:
    """Return a copy of a stored weight, as the module held it."""
    copy = np.array(values, order="C")
    if key.endswith(COMPLEX_SUFFIX):
        copy = copy.view(np.result_type(copy, np.complex64))[..., 0]
    return copy.view(ModuleWeight)
