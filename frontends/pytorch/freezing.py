"""Freezing: compiling an inference graph's weights in as constants, for as long as they do not change.

Constant weights are folded and packed once, which makes a call two to five times as fast. PyTorch's version
counter misses a write through `.data` or NumPy, so each call checks a hash of the weights' bytes instead.
"""

from collections.abc import Collection, Iterator, Sequence
from math import prod

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from ngraph.frontends.pytorch.call import traced
from ngraph.frontends.pytorch.mutation import is_view
from ngraph.frontends.pytorch.tensors import as_array, memory_order
from ngraph.runtime.cpu.memory_hash import MemoryHash
from ngraph.support.platform.memory_limit import memory_limit

MIN_REUSE = 8
"""The fewest rows that a product must multiply by a weight, for packing to save more than hashing costs."""
MAX_SMALL_BYTES = 2**16
"""The size up to which a weight is frozen along with the others, so that a scale or a bias can be folded."""
MAX_MEMORY_SHARE = 1 / 8
"""The share of the memory that the frozen weights may take, since their packed copy can be much larger."""

_PRODUCTS = (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.bmm, torch.ops.aten.baddbmm)


def _readers(node: torch.fx.Node) -> Iterator[torch.fx.Node]:
    """Yield the nodes that compute with a value, directly or through views and conversions."""
    for user in node.users:
        if is_view(user) or user.target is torch.ops.aten._to_copy.default:
            yield from _readers(user)
        else:
            yield user


def _gains_from_packing(weight: torch.fx.Node) -> bool:
    for reader in _readers(weight):
        operator = getattr(reader.target, "overloadpacket", None)
        if operator is torch.ops.aten.convolution:
            return True
        if operator in _PRODUCTS and min(map(optimization_hint, traced(reader).shape[-2:])) >= MIN_REUSE:
            return True
    return False


def choose_frozen(weights: Collection[torch.fx.Node]) -> list[torch.fx.Node]:
    """Return those of a segment's weights that are worth freezing, which may be none."""
    sizes = {}
    for node in weights:
        x = traced(node)
        is_static = all(isinstance(length, int) for length in x.shape)
        if is_static and x.permute(memory_order(x)).is_contiguous():
            sizes[node] = prod(x.shape) * x.itemsize
    packed = set(filter(_gains_from_packing, sizes))
    if not packed or sum(sizes[node] for node in packed) > memory_limit() * MAX_MEMORY_SHARE:
        return []
    return [node for node, size in sizes.items() if node in packed or size <= MAX_SMALL_BYTES]


class FrozenWeights:
    """Some tensors as they are now, and the test of whether later ones are still the same."""

    def __init__(self, tensors: Sequence[torch.Tensor], threads: int) -> None:
        # The detached tensors keep the memory alive, even if a parameter is given other data.
        self.arrays = [as_array(x.detach()) for x in tensors]
        """The weights, which share the tensors' memory."""
        self._addresses = [x.data_ptr() for x in tensors]
        self._hash = MemoryHash(self.arrays, threads)

    def are_unchanged(self, tensors: Sequence[torch.Tensor]) -> bool:
        return [x.data_ptr() for x in tensors] == self._addresses and self._hash.is_current()
