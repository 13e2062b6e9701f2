"""A copy of a module's parameters and buffers, which all the exports of that module share."""

from collections.abc import Mapping

import torch

from ngraph.frontends.pytorch.state_dicts import COMPLEX_SUFFIX
from ngraph.frontends.pytorch.tensors import copy_as_array, real_dtype
from ngraph.support.dtypes import Array
from ngraph.support.errors import NGraphError


class ModuleWeights:
    """The copied tensors. Tied ones are stored once, under a *key*, which is the first of their names."""

    def __init__(self, label: str, state_dict: Mapping[str, object], others: Mapping[str, object]) -> None:
        """`others` has tensors that the `state_dict` may lack, such as buffers that are not persistent."""
        self.arrays: dict[str, Array] = {}
        self.keys: dict[str, str] = {}
        """The key for each name."""
        self.trainable: set[str] = set()
        """The keys of the parameters that require a gradient."""
        key_by_memory: dict[object, str] = {}
        for name, tensor in {**state_dict, **others}.items():
            if not isinstance(tensor, torch.Tensor):
                continue
            _check_readable(label, name, tensor)
            memory = tensor.device, tensor.data_ptr() or name, tensor.dtype, tensor.shape, tensor.stride()
            key = self.keys[name] = key_by_memory.setdefault(
                memory, name + COMPLEX_SUFFIX * tensor.is_complex()
            )
            if key not in self.arrays:
                self.arrays[key] = copy_as_array(tensor)
            if isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad:
                self.trainable.add(key)
        self.state_dict = {name: self.keys[name] for name in state_dict if name in self.keys}


def _check_readable(label: str, name: str, tensor: torch.Tensor) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        raise NGraphError(f"{label}: '{name}' is not initialized; call the module once first")
    if tensor.is_meta:
        raise NGraphError(
            f"{label}: '{name}' is on the meta device, and has no values; load the weights first"
        )
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) or type(tensor.data) is torch.Tensor
    if not is_plain or tensor.layout != torch.strided or real_dtype(tensor.dtype) is None:
        kind = f"{type(tensor.data).__name__} of {tensor.dtype} and {tensor.layout}"
        raise NGraphError(
            f"{label}: '{name}' is a {kind}, but only dense tensors of plain types are supported"
        )
