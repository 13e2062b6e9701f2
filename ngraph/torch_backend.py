"""The back end of `torch.compile(f, backend="ngraph")`, which PyTorch finds through an entry point."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ngraph.backends.llvm.context import borrow_openmp_team
from ngraph.frontends.pytorch.attention_gradient import replace_attention_gradients
from ngraph.frontends.pytorch.partitioning import compile_graph, eager_nodes
from ngraph.options import checked_options
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.third_party.torch import aot_backend, mark_boxed, outside_of_tracing


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """Compile a graph that Dynamo has captured. `options` are those of `ng.compile`.

    A `mode` only tunes PyTorch's own compiler for speed, and so is ignored.
    """
    settings = {"threads": torch.get_num_threads(), **(options or {})}
    device = settings.pop("device", "cpu")
    checked = checked_options(device, **settings)

    borrow_openmp_team(torch.get_num_threads())
    lacking: set[str] = set()
    reported: set[str] = set()

    def preview_backward(graph: torch.fx.GraphModule) -> None:
        with outside_of_tracing():
            lacking.update(eager_nodes(graph).values())

    def compile_pass(graph: torch.fx.GraphModule, weights: Sequence[int]) -> Callable[[list[Any]], Any]:
        """Compile the forward or the backward pass. One warning lists what either leaves to PyTorch."""
        with forks_deferred(), outside_of_tracing():
            function, eager_operators = compile_graph(graph, weights, device, checked)
        lacking.update(eager_operators)
        if names := ", ".join(sorted(lacking - reported)):
            reported.update(lacking)
            warnings.warn(f"ngraph lacks these operators, which run in eager PyTorch: {names}", stacklevel=1)

        def run(arguments: list[Any]) -> Any:
            return function(*arguments)

        mark_boxed(run)
        return run

    return aot_backend(compile_pass, replace_attention_gradients, preview_backward)(module, example_inputs)
