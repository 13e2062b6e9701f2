"""Following a trace's autograd graph, to find the gradients that its ATen graph does not tell.

An export inlines the `forward` of a `torch.autograd.Function`, and drops its `backward` and all hooks.
Differentiating what is left would give a straight-through estimator, for one, a gradient of zero.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode


class TracingMode(TorchFunctionMode):  # type: ignore[misc]
    """A watcher of a module's calls during a trace. It notes hooks, and reads `.data` as `detach()`."""

    def __init__(self) -> None:
        super().__init__()
        self._hooked: list[Any] = []
        """The autograd nodes of the tensors that got a hook."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function == torch.Tensor.data.__get__:  # The exporter would take the result for a constant.
            return args[0].detach()
        if function is torch.Tensor.contiguous:  # The graph would lack a call that happens to copy nothing.
            return torch.ops.aten.contiguous.default(*args, **(kwargs or {}))
        if function in (torch.is_same_size, torch.Tensor.is_same_size):  # Only Python's own test is guarded.
            return args[0].shape == args[1].shape
        if function is torch.Tensor.register_hook:
            self._hooked.append(torch.autograd.graph.get_gradient_edge(args[0]).node)
        return function(*args, **(kwargs or {}))

    def behind_custom_gradients(self, results: Iterable[torch.Tensor], module: torch.nn.Module) -> list[str]:
        """Return the names of the parameters whose gradient passes through a custom function or a hook."""
        nodes = _upstream(x.grad_fn for x in results)
        custom = [node for node in nodes if isinstance(node, BackwardCFunction) or node in self._hooked]
        leaves = {id(node.variable) for node in _upstream(custom) if hasattr(node, "variable")}
        return [name for name, x in module.named_parameters(remove_duplicate=False) if id(x) in leaves]


def _upstream(roots: Iterable[Any]) -> set[Any]:
    found = set()
    worklist = list(roots)
    while worklist:
        node = worklist.pop()
        if node is not None and node not in found:
            found.add(node)
            worklist += [earlier for earlier, _ in node.next_functions]
    return found
