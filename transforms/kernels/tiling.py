"""The part of tiling that CPUs and GPUs share: putting a contraction in the form [batch..., row, column]."""

from collections.abc import Sequence

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, names, product, size_hint, stride, variable
from ngraph.dialects.symbolic.ranges import delinearize
from ngraph.transforms.kernels.analysis.axes import bound_names
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.editing import replace_axes


def set_tile(
    contraction: Contraction,
    tile: tuple[int, int],
    block: tuple[int, ...],
    outer_axes: Sequence[str] = (),
) -> None:
    """Flatten a contraction's rows into one axis and its columns into another, and record its schedule.

    `tile` is the rows and the columns in a tile. `block` has the block sizes of the last few axes, and the
    others get 1. The `outer_axes` of the rows or the columns are not flattened, but become batch axes.
    """
    kernel = contraction.stage.kernel
    batch, rows, columns = contraction.axis_groups()
    batch = [*batch, *outer_axes]
    rows = [name for name in rows if name not in outer_axes]
    columns = [name for name in columns if name not in outer_axes]
    taps = _filter_gradient_taps(contraction)
    # Taps go outermost, so that a tile's rows are channels, which are contiguous.
    rows.sort(key=lambda name: name not in taps)

    # Later passes take the first factor to be the left operand.
    is_swapped = Contraction.match(kernel) != contraction
    if is_swapped:
        contraction.multiply.operands = contraction.multiply.operands[::-1]

    old_lengths = kernel.lengths
    lengths = {name: old_lengths[name] for name in batch if old_lengths[name] != 1}
    old_axes: dict[str, Length] = {name: 0 for name in batch if name not in lengths}
    for group, name_hint in ((rows, "row"), (columns, "column")):
        flat_axis = fresh_name(name_hint, bound_names(kernel))
        group_lengths = [old_lengths[name] for name in group]
        lengths[flat_axis] = product(group_lengths)
        old_axes.update(zip(group, delinearize(variable(flat_axis), group_lengths), strict=True))
    replace_axes(kernel, lengths, old_axes)

    block_sizes = (1,) * len(lengths) + block
    kernel.tile = IndicesAttr(tile)
    kernel.block = IndicesAttr(block_sizes[-len(lengths) :])


def _filter_gradient_taps(contraction: Contraction) -> set[str]:
    """Return the kernel's axes that share an index of the left operand with a longer summed axis.

    Those are the taps in the gradient of a convolution's filter: R in `sum [H] image[H + R] * error[H]`.
    """
    kernel_axes = contraction.stage.kernel.lengths
    summed_axes = contraction.stage.lengths
    taps = set()
    for index in contraction.left.read.at.data:
        summed_lengths = [size_hint(summed_axes[name]) for name in names(index) & summed_axes.keys()]
        for name in names(index) & kernel_axes.keys():
            if any(length > size_hint(kernel_axes[name]) for length in summed_lengths):
                taps.add(name)
    return taps


def tiles_per_block(rows: Length, tile_rows: int, max_tiles: int) -> int:
    """Return a number of tiles, at most `max_tiles`, that divides the rows into blocks of nearly one size."""
    tiles = ceildiv(rows, tile_rows)
    if not isinstance(tiles, int):
        return max_tiles
    blocks = ceildiv(tiles, max_tiles)
    return ceildiv(tiles, blocks)


def is_contiguous_along(write: kernels.WriteOp, axes: Sequence[str]) -> bool:
    """Tell whether a write has a stride of 1 along any of some axes."""
    return any(stride(write.offset, name) == 1 for name in axes)
