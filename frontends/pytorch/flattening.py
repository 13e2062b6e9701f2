"""A module and its example inputs, as a function from a list of named tensors to another."""

import dataclasses
import inspect
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from ngraph.support.dtypes import BF16
from ngraph.support.errors import ArgumentError
from ngraph.support.third_party.torch import flatten_tree, unflatten_tree

_MAX_SUMMARY_CHARACTERS = 600


def to_tensor(value: Any) -> torch.Tensor:
    """Return a dense copy of a tensor or an array.

    A module may write to the copy, and the exporter cannot mistake it for an alias of another input.
    """
    if isinstance(value, torch.Tensor):
        return value.detach().clone(memory_format=torch.contiguous_format)
    array = np.asarray(value)
    array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def error_summary(error: BaseException) -> str:
    """Return the first paragraph of an error's root cause. The errors around that are about the exporter."""
    while error.__cause__:
        error = error.__cause__
    paragraph = str(error).strip().partition("\n\n")[0]
    return f"{type(error).__name__}: {paragraph[:_MAX_SUMMARY_CHARACTERS]}"


class FlatModule(torch.nn.Module):  # type: ignore[misc]
    """A wrapper that takes a module's input tensors by position, and returns a flat tuple of tensors.

    Its inputs are the tensors and arrays among the examples, however they nest. Any other example becomes a
    constant.
    """

    def __init__(self, module: torch.nn.Module, examples: Any) -> None:
        super().__init__()
        if isinstance(module, torch.jit.ScriptModule):
            raise ArgumentError(
                "PyTorch's exporter takes no TorchScript; pass the module that it was made from, or write "
                "a file with torch.onnx.export(..., dynamo=False) and compile that"
            )
        self.module = module
        self.label = type(module).__name__
        self._signature = inspect.signature(module.forward)

        leaves, self._structure = flatten_tree(self._arguments_by_name(examples))
        self._leaf_count = len(leaves)
        self._constants = {}
        """The leaves that are not inputs, by their positions among all the leaves."""
        inputs = []
        for position, leaf in enumerate(leaves):
            if isinstance(leaf.value, torch.Tensor | np.ndarray):
                inputs.append(leaf)
            else:
                self._constants[position] = leaf.value
        if not inputs:
            raise ArgumentError("example_inputs holds no tensor or array")

        self.input_names = _distinct_names(self._input_name(leaf.path) for leaf in inputs)
        self.examples = [
            self._example_tensor(name, leaf.value)
            for name, leaf in zip(self.input_names, inputs, strict=True)
        ]

    def _arguments_by_name(self, examples: Any) -> dict[str, Any]:
        """Bind the examples to the parameters of `forward`. They are a mapping, a sequence or one value."""
        try:
            if isinstance(examples, Mapping):
                bound = self._signature.bind(**examples)
            elif type(examples) in (tuple, list):  # A named tuple is one argument.
                bound = self._signature.bind(*examples)
            else:
                bound = self._signature.bind(examples)
        except TypeError as error:
            raise ArgumentError(f"example_inputs do not fit {self.label}.forward: {error}") from None
        return dict(bound.arguments)

    def _input_name(self, path: Sequence[str]) -> str:
        """Return a name such as `pair_0` for a leaf. The name of a `**kwargs` parameter is left out."""
        is_in_kwargs = self._signature.parameters[path[0]].kind == inspect.Parameter.VAR_KEYWORD
        return "_".join(path[1:] if is_in_kwargs else path)

    def _example_tensor(self, name: str, value: Any) -> torch.Tensor:
        """Return an example as a tensor. An array is moved to the module's device.

        A float64 array also takes the module's float type, since NumPy makes float64 by default.
        """
        try:
            tensor = to_tensor(value)
        except (TypeError, RuntimeError) as error:
            raise ArgumentError(f"example_inputs: '{name}' cannot be used: {error}") from None
        weight = next((each for each in self.parameters() if each.is_floating_point()), None)
        if weight is None or isinstance(value, torch.Tensor):
            return tensor
        dtype = weight.dtype if tensor.dtype == torch.float64 else tensor.dtype
        return tensor.to(weight.device, dtype)

    def forward(self, *tensors: torch.Tensor, names: list[str] | None = None) -> tuple[torch.Tensor, ...]:
        """Call the module and return its result's tensors. Their names are appended to `names`, if given."""
        inputs = iter(tensors)
        leaves = [
            self._constants[position] if position in self._constants else next(inputs)
            for position in range(self._leaf_count)
        ]
        bound = inspect.BoundArguments(self._signature, unflatten_tree(leaves, self._structure))
        result = self.module(*bound.args, **bound.kwargs)
        outputs = list(_named_tensors(result, ""))
        if names is not None:
            names.extend(name for name, _ in outputs)
        return tuple(tensor for _, tensor in outputs)

    def run(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return PyTorch's own results, by name. The module's buffers and the inputs stay as they were."""
        names: list[str] = []
        inputs = tuple(to_tensor(x) for x in tensors)
        buffers = {name: buffer.clone() for name, buffer in self.named_buffers()}
        with torch.no_grad(), self.in_eval_mode():
            results = torch.func.functional_call(self, buffers, inputs, {"names": names})
        return dict(zip(_distinct_names(names, self.input_names), results, strict=True))

    @contextmanager
    def in_eval_mode(self) -> Iterator[None]:
        """Put the module in eval mode, and afterwards give each submodule back the mode that it had."""
        modes = [(each, each.training) for each in self.modules()]
        was_training = self.module.training
        try:
            self.eval()
            yield
        finally:
            self.module.train(was_training)  # A module's `train` may do more than set its flag.
            for each, mode in modes:
                each.training = mode

    def checksum(self) -> int:
        """Return a checksum of the parameters and buffers, which shows whether they have changed."""
        total = 0
        for tensor in (*self.parameters(), *self.buffers()):
            dense = tensor.detach().to_dense().cpu().contiguous()
            total = zlib.crc32(dense.view(-1).view(torch.uint8).numpy(), total)
        return total


def _named_tensors(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors in a nested result, in order, each with its keys joined onto `name`.

    A number becomes a tensor. None, and objects such as transformers' caches, are left out.
    """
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
        name = name or "output"
        parts = enumerate(value)
    for key, part in parts:
        yield from _named_tensors(part, f"{name}_{key}" if name else str(key))


def _distinct_names(names: Iterable[str], taken: Sequence[str] = ()) -> list[str]:
    """Return the names, with underscores added to any that repeats or is in `taken`."""
    chosen: list[str] = []
    for name in names:
        while name in taken or name in chosen:
            name += "_"
        chosen.append(name)
    return chosen
