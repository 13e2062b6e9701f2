"""A module and its example inputs, as a function from a list of named tensors to another."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from ngraph.frontends.pytorch.attributes import are_equal
from ngraph.frontends.pytorch.gradient_paths import TracingMode
from ngraph.frontends.pytorch.tensors import copy_as_tensor
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.third_party.torch import (
    Leaf,
    fake_mode_of,
    flatten_tree,
    stride_choices_unguarded,
    unflatten_tree,
)

_MAX_SUMMARY_CHARACTERS = 600


def error_summary(error: BaseException) -> str:
    """Return the first paragraph of an error's root cause. The errors around that are about the exporter."""
    while error.__cause__:
        error = error.__cause__
    paragraph = str(error).strip().partition("\n\n")[0]
    return f"{type(error).__name__}: {paragraph[:_MAX_SUMMARY_CHARACTERS]}"


def _is_input(leaf: Leaf) -> bool:
    return isinstance(leaf.value, torch.Tensor | np.ndarray)


@dataclasses.dataclass
class Findings:
    """What a trace learns of a module, beside its graph."""

    output_names: Sequence[str] = ()
    custom_gradient: Sequence[str] = ()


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
        self.written_buffers: set[str] = set()
        """The names of the buffers that `run` has seen change."""
        self.findings: Findings | None = None
        """The record for the trace that is being made, if one is."""
        self._signature = inspect.signature(module.forward)

        self._leaves, self._structure = flatten_tree(self._arguments_by_name(examples))
        inputs = [leaf for leaf in self._leaves if _is_input(leaf)]
        if not inputs:
            raise ArgumentError("example_inputs holds no tensor or array")
        self.constants = {self._name_of(leaf): leaf.value for leaf in self._leaves if not _is_input(leaf)}
        self.input_names = distinct_names(map(self._name_of, inputs))
        self.examples = [
            self._example_tensor(name, leaf.value)
            for name, leaf in zip(self.input_names, inputs, strict=True)
        ]

    def leaves_by_name(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any] | None:
        """Flatten some arguments of `forward`, or return None if it would not take them."""
        try:
            bound = self._signature.bind_partial(*positional, **named)
        except TypeError:
            return None
        leaves, _ = flatten_tree(dict(bound.arguments))
        return {self._name_of(leaf): leaf.value for leaf in leaves}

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

    def _name_of(self, leaf: Leaf) -> str:
        """Return a name such as `pair_0` for a leaf. The name of a `**kwargs` parameter is left out."""
        path = leaf.path
        is_in_kwargs = self._signature.parameters[path[0]].kind == inspect.Parameter.VAR_KEYWORD
        return "_".join(path[1:] if is_in_kwargs else path)

    def _example_tensor(self, name: str, value: Any) -> torch.Tensor:
        """Return an example as a tensor. An array is moved to the module's device.

        A float64 array also takes the module's float type, since NumPy makes float64 by default.
        """
        try:
            tensor = copy_as_tensor(value)
        except (TypeError, RuntimeError) as error:
            raise ArgumentError(f"example_inputs: '{name}' cannot be used: {error}") from None
        weight = next((each for each in self.parameters() if each.is_floating_point()), None)
        if weight is None or isinstance(value, torch.Tensor):
            return tensor
        dtype = weight.dtype if tensor.dtype == torch.float64 else tensor.dtype
        return tensor.to(weight.device, dtype)

    def mutable_roots(self) -> dict[str, Any]:
        """Return the objects, by name, whose contents a call of the module might change."""
        return {"self": self.module, **self.constants}

    def _call(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """Call the module, and return its result's tensors and numbers by name."""
        inputs = iter(tensors)
        leaves = [next(inputs) if _is_input(leaf) else leaf.value for leaf in self._leaves]
        bound = inspect.BoundArguments(self._signature, unflatten_tree(leaves, self._structure))
        buffers = dict(self.module.named_buffers(remove_duplicate=False))
        outputs = list(_named_tensors(self.module(*bound.args, **bound.kwargs), ""))
        assigned = {
            name: x
            for name, x in self.module.named_buffers(remove_duplicate=False)
            if x is not buffers.get(name)
        }
        if assigned:
            # An export drops a submodule's `self.buffer = x` in silence, but keeps a write in place. All that
            # may share a buffer's memory is copied first.
            outputs = [(name, x.clone()) for name, x in outputs]
            for name, x in {name: x.detach().clone() for name, x in assigned.items()}.items():
                if name not in buffers or (x.shape, x.dtype) != (buffers[name].shape, buffers[name].dtype):
                    raise NGraphError(
                        f"it gives the buffer '{name}' another shape or type, but state keeps both"
                    )
                buffers[name].copy_(x)
        names = distinct_names((name for name, _ in outputs), self.input_names)
        return dict(zip(names, (x for _, x in outputs), strict=True))

    def forward(self, *tensors: torch.Tensor) -> Any:
        """Return the results by name. Under tracing, return them in order, and fill in `findings`."""
        findings = self.findings
        if findings is None:
            return self._call(tensors)
        with stride_choices_unguarded(fake_mode_of(tensors)), TracingMode() as mode:
            results = self._call(tensors)
        findings.output_names = list(results)
        findings.custom_gradient = mode.behind_custom_gradients(results.values(), self.module)
        return tuple(results.values())

    def run(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return PyTorch's own results. The weights, the inputs and the generator stay as they were."""
        inputs = tuple(copy_as_tensor(x) for x in tensors)
        with torch.no_grad(), torch.random.fork_rng([]), self.in_eval_mode(), _without_fast_paths():
            copies = {name: x.clone() for name, x in (*self.named_parameters(), *self.named_buffers())}
            results: dict[str, torch.Tensor] = torch.func.functional_call(self, copies, inputs)
        for name, x in self.named_buffers():
            if not are_equal(x, copies[name]):
                self.written_buffers.add(name.removeprefix("module."))
        # A result may be a tensor that the module keeps, and changes in its next call.
        return {name: x.clone() for name, x in results.items()}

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


@contextmanager
def _without_fast_paths() -> Iterator[None]:
    """Make `nn.Transformer` compute as in a trace. Its fast path gives zeros at padded positions."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _named_tensors(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors in a nested result, in order, each with its keys joined onto `name`.

    A number becomes a tensor. None, and objects such as transformers' caches, are left out.
    """
    parts: Iterable[tuple[object, Any]] = ()
    if isinstance(value, torch.Tensor):
        yield name or "output", value
    elif isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.SymBool):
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


def distinct_names(names: Iterable[str], taken: Sequence[str] = ()) -> list[str]:
    """Return the names, with underscores added to any that repeats or is in `taken`."""
    chosen: list[str] = []
    for name in names:
        while name in taken or name in chosen:
            name += "_"
        chosen.append(name)
    return chosen
