"""The arrays of a `state_dict` that came from PyTorch, which `Module.load_state_dict` takes as they are."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np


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
