"""Small queries about the iteration axes of a kernel or a stage."""

from collections.abc import Iterable

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, is_symbol, names, product, size_hint
from ngraph.dialects.walking import ops_of


def bound_names(op: kernels.KernelOp | kernels.BodyOp) -> set[str]:
    """Return every axis name that is bound in a kernel, or in the kernel that holds an op."""
    kernel = op if isinstance(op, kernels.KernelOp) else op.kernel
    return {name for scope in ops_of(kernels.Scope, kernel) for name in scope.lengths}


def non_unit_axes(scope: kernels.Scope) -> dict[str, Length]:
    """Return a scope's axes with their lengths, leaving out those of length 1."""
    return {name: length for name, length in scope.axes.data if length != 1}


def unit_axes_at_zero(scope: kernels.Scope) -> dict[str, Length]:
    """Return the substitution that removes a scope's axes of length 1, by setting each to 0."""
    return {name: 0 for name, length in scope.axes.data if length == 1}


def axes_in(indices: Iterable[Length]) -> list[str]:
    """Return the iteration axes that some indices use, in order, once for each index that uses them."""
    # An index may also use symbols, such as dynamic dimensions, which are not axes.
    return [name for index in indices for name in sorted(names(index)) if not is_symbol(name)]


def volume_of(scope: kernels.Scope, axes: Iterable[str]) -> Length:
    """Return the product of the lengths of some of a scope's axes."""
    lengths = scope.lengths
    return product(lengths[name] for name in axes)


def volume_hint(scope: kernels.Scope, axes: Iterable[str]) -> int:
    """Return the size hint of `volume_of`."""
    return size_hint(volume_of(scope, axes))
