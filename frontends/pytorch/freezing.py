"""Freezing: compiling an inference graph's weights in as constants, for as long as they do not change.

Constant weights are folded and packed once, which makes a call two to five times as fast. PyTorch's version
counter misses a write through `.data` or NumPy, so each call checks a hash of the weights' bytes instead.
"""

from collections.abc import Collection, Iterator, Sequence
from math import prod

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from ngraph.dialects.tensor_axes import AxesBuilder, TensorType
from ngraph.frontends.pytorch.call import traced
from ngraph.frontends.pytorch.mutation import is_view
from ngraph.frontends.pytorch.tensors import as_array, memory_order
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.support.dtypes import U8, U64, Array
from ngraph.support.platform.memory_limit import memory_limit

MIN_REUSE = 8
"""The fewest rows that a product must multiply by a weight. With fewer, hashing costs more than packing saves."""
MAX_SMALL_BYTES = 2**16
"""The size up to which a weight is frozen along with the others, so that a scale or a bias can be folded."""
MAX_MEMORY_SHARE = 1 / 8
"""The share of the memory that the frozen weights may take, since their packed copy can be a few times larger."""

_PRODUCTS = (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.bmm, torch.ops.aten.baddbmm)
_STEP = 0x9E3779B97F4A7C15
_MULTIPLIER = 0xBF58476D1CE4E5B9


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
        words = [_as_words(as_array(x.detach().permute(memory_order(x)))) for x in tensors]
        self._hash = Executable(Model(_hashing_program(words)), "cpu", Options(threads))
        self._digests = self._hash()

    def are_unchanged(self, tensors: Sequence[torch.Tensor]) -> bool:
        return [x.data_ptr() for x in tensors] == self._addresses and np.array_equal(
            self._hash(), self._digests
        )


def _as_words(array: Array) -> Array:
    """View a dense array as a vector of the widest unsigned integers that its size and its address allow."""
    data = array.reshape(-1).view(U8)
    width = next(width for width in (8, 4, 2, 1) if (data.size | data.ctypes.data) % width == 0)
    return data.view(np.dtype(f"u{width}"))


def _hashing_program(vectors: Sequence[Array]) -> Program:
    """Return a program with no inputs that hashes some memory, on all threads and at the memory's speed.

    Each word is mixed with its position, and the results are summed, which can be done in any order.
    """
    block = Block(arg_types=[TensorType.of({"i": vector.size}, vector.dtype) for vector in vectors])
    build = AxesBuilder(block.add_op)
    sums = []
    for argument, vector in zip(block.args, vectors, strict=True):
        bits = build.expr(argument).cast(U64) + build.expr(build.position({"i": vector.size}, U64)) * _STEP
        bits = (bits ^ (bits >> 32)) * _MULTIPLIER
        sums.append(build.reduce("sum", (bits ^ (bits >> 29)).value, ["i"]))
    block.add_op(func.ReturnOp(*sums))
    function = func.FuncOp("main", (block.arg_types, [x.type for x in sums]), Region(block))
    return Program(ModuleOp([function]), {}, state=vectors)
