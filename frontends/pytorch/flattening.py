"""A module and its example inputs, as a function from a list of named tensors to another."""

import dataclasses
import inspect
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ngraph.support.dtypes import BF16
from ngraph.support.errors import ArgumentError


def to_tensor(value: Any) -> torch.Tensor:
    """A dense copy, which a module may write to, and which the exporter cannot take for another input."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone(memory_format=torch.contiguous_format)
    array = np.asarray(value)
    array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def summary(error: BaseException) -> str:
    """The first paragraph of the first cause. What the exporter wraps it in is about the exporter."""
    while error.__cause__:
        error = error.__cause__
    paragraph = str(error).strip().partition("\n\n")[0]
    return f"{type(error).__name__}: {paragraph[:600]}"


class FlatModule(torch.nn.Module):  # type: ignore[misc]
    """Its inputs are the tensors among the examples. Any other example is a constant."""

    def __init__(self, module: torch.nn.Module, examples: Any) -> None:
        super().__init__()
        if isinstance(module, torch.jit.ScriptModule):
            raise ArgumentError(
                "PyTorch's exporter takes no TorchScript; pass the module that it was made from, or write "
                "a file with torch.onnx.export(..., dynamo=False) and compile that"
            )
        self.module, self.label = module, type(module).__name__
        self._signature = inspect.signature(module.forward)
        try:
            if isinstance(examples, Mapping):
                bound = self._signature.bind(**examples)
            else:
                bound = self._signature.bind(*examples if type(examples) in (tuple, list) else [examples])
        except TypeError as error:
            raise ArgumentError(f"example_inputs do not fit {self.label}.forward: {error}") from None
        leaves, self._structure = pytree.tree_flatten_with_path(dict(bound.arguments))
        given = {i: leaf for i, (_, leaf) in enumerate(leaves) if isinstance(leaf, torch.Tensor | np.ndarray)}
        if not given:
            raise ArgumentError("example_inputs holds no tensor or array")
        self._constants = {i: leaf for i, (_, leaf) in enumerate(leaves) if i not in given}
        self._count = len(leaves)
        self.input_names = distinct(self._name(leaves[i][0]) for i in given)
        self.examples = list(map(self._example, self.input_names, given.values()))

    def _name(self, path: Sequence[Any]) -> str:
        parts = [str(step).strip(".[]'") for step in path]
        is_keyword = self._signature.parameters[parts[0]].kind == inspect.Parameter.VAR_KEYWORD
        return "_".join(parts[1:] if is_keyword else parts)

    def _example(self, name: str, value: Any) -> torch.Tensor:
        """An array goes where the module is. NumPy makes float64 unasked, so that takes the module's type."""
        try:
            tensor = to_tensor(value)
        except (TypeError, RuntimeError) as error:
            raise ArgumentError(f"example_inputs: '{name}' cannot be used: {error}") from None
        like = next((each for each in self.parameters() if each.is_floating_point()), None)
        if like is None or isinstance(value, torch.Tensor):
            return tensor
        return tensor.to(like.device, like.dtype if tensor.dtype == torch.float64 else None)

    def forward(self, *tensors: torch.Tensor, names: list[str] | None = None) -> tuple[torch.Tensor, ...]:
        given = iter(tensors)
        leaves = [self._constants[i] if i in self._constants else next(given) for i in range(self._count)]
        bound = inspect.BoundArguments(self._signature, pytree.tree_unflatten(leaves, self._structure))
        results = list(_tensors(self.module(*bound.args, **bound.kwargs), ""))
        if names is not None:
            names += (name for name, _ in results)
        return tuple(tensor for _, tensor in results)

    def run(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """PyTorch's own results, by name. The module's buffers and the inputs are left as they were."""
        names: list[str] = []
        buffers = {name: buffer.clone() for name, buffer in self.named_buffers()}
        with torch.no_grad(), self.evaluating():
            results = torch.func.functional_call(
                self, buffers, tuple(map(to_tensor, tensors)), {"names": names}
            )
        return dict(zip(distinct(names, self.input_names), results, strict=True))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = [(each, each.training) for each in self.modules()]
        was_training = self.module.training
        try:
            self.eval()
            yield
        finally:
            self.module.train(was_training)  # A module may do more in there than set its flag.
            for each, mode in modes:
                each.training = mode

    def checksum(self) -> int:
        total = 0
        for tensor in (*self.parameters(), *self.buffers()):
            dense = tensor.detach().to_dense().cpu().contiguous()
            total = zlib.crc32(dense.view(-1).view(torch.uint8).numpy(), total)
        return total


def _tensors(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Those in a nested result, in order. None, and objects such as transformers' caches, are left out."""
    parts: Iterable[tuple[object, Any]] = ()
    if isinstance(value, torch.Tensor):
        yield name or "output", value
    elif isinstance(value, int | float | torch.SymInt | torch.SymFloat):
        yield name or "output", torch.full((), value)
    elif isinstance(value, Mapping):
        parts = value.items()
    elif dataclasses.is_dataclass(value):
        parts = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif hasattr(value, "_asdict"):
        parts = value._asdict().items()
    elif isinstance(value, tuple | list):
        name, parts = name or "output", enumerate(value)
    for key, part in parts:
        yield from _tensors(part, f"{name}_{key}" if name else str(key))


def distinct(names: Iterable[str], taken: Sequence[str] = ()) -> list[str]:
    chosen: list[str] = []
    for name in names:
        while name in taken or name in chosen:
            name += "_"
        chosen.append(name)
    return chosen
