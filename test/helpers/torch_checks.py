"""What the tests of PyTorch modules share. Importing this imports torch."""

import functools
import warnings

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

import ngraph as ng
from ngraph.frontends.pytorch.tensors import as_tensor


class Function(torch.nn.Module):
    """A module that calls `function(*parts, *inputs)`, where the parts are its submodules."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = torch.nn.ModuleList(parts)

    def forward(self, *x):
        return self.function(*self.parts, *x)


def compiled(function, **options):
    """Return a function under `torch.compile`, in which an operator that falls back to eager is an error."""
    optimized = torch.compile(function, backend="ngraph", **options)

    @functools.wraps(function, updated=())
    def call(*args, **kwargs):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "ngraph lacks")
            return optimized(*args, **kwargs)

    return call


def as_float(x):
    return x.detach().double().numpy() if torch.is_tensor(x) else np.asarray(x).astype(np.float64)


def copies(inputs):
    return tree_map(lambda x: x.clone() if torch.is_tensor(x) else x, inputs)


def assert_like_eager(module, example, *calls, rtol=1e-4, atol=0.0):
    """Assert that both entry points give eager's results, element by element. Return the executable."""
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    executable = ng.compile(module.eval(), example_inputs=example)
    function = compiled(module)
    for inputs in calls or [example]:
        with torch.no_grad():
            want = tree_leaves(module(*copies(inputs)))
            for got in (map(as_tensor, executable(*copies(inputs))), tree_leaves(function(*copies(inputs)))):
                torch.testing.assert_close(list(got), want, rtol=rtol, atol=atol, equal_nan=True)
    return executable
