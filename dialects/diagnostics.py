"""Verifying a module, and reporting a fault as one op and its place rather than a dump of the IR."""

from collections.abc import Collection, Container, Iterator

from xdsl.dialects import func
from xdsl.dialects.builtin import FileLineColLoc, IntegerAttr, ModuleOp, NameLoc
from xdsl.ir import Operation, Region, SSAValue
from xdsl.utils.exceptions import DiagnosticException

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import CALL, UPDATES, argument_names, is_entry, result_names
from ngraph.dialects.symbolic.lengths import Length, TooComplex, as_variable, symbols
from ngraph.dialects.tensors import MeasureOpBase, measured_in
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import U64
from ngraph.support.errors import NGraphError


def location_prefix(op: Operation) -> str:
    """Return an op's source location as a prefix for a message: `net.mlir:3:5: `, or "" if it is unknown."""
    match op.location:
        case FileLineColLoc() as at:
            return f"{at.filename.data}:{at.line.data}:{at.column.data}: "
        case NameLoc() as at if at.desc.data:
            return f"{at.desc.data}: "
    return ""


def error_at(op: Operation, message: object) -> NGraphError:
    """Return an error, for the caller to raise, whose message starts with an op's location and name."""
    return NGraphError(f"{location_prefix(op)}{op.name}: {message}")


def verify(op: Operation, defined: set[SSAValue] | None = None, known: Container[Operation] = ()) -> None:
    """Verify an op and all that is inside it, and raise an `NGraphError` at the first fault.

    This runs xDSL's checks, and two that it lacks: values are defined before use, and symbols are bound.
    `defined` collects the values seen so far. The ops in `known` are known to be valid, so their own
    verifiers are skipped.
    """
    defined = set() if defined is None else defined
    if not defined.issuperset(op.operands):
        raise error_at(op, "uses a value that is not defined before it")
    for region in op.regions:
        for block in region.blocks:
            defined.update(block.args)
            for inner in block.ops:
                verify(inner, defined, known)
    try:
        if op not in known:
            op.verify(verify_nested_ops=False)
    except (DiagnosticException, TooComplex) as error:
        raise error_at(op, error) from None
    if isinstance(op, func.FuncOp) and op.body.blocks:
        _verify_function(op)
    defined.update(op.results)


def _verify_function(function: func.FuncOp) -> None:
    if len(function.body.blocks) != 1 or function.get_return_op() is None:
        raise error_at(function, "its body must be one block that ends with func.return")
    _verify_attribute_counts(function)
    if is_entry(function):
        _verify_distinct(function, "arguments", argument_names(function))
        _verify_distinct(function, "results", result_names(function))
    variables = _verify_updates(function)
    _verify_call_number(function, variables)
    _verify_symbols(function)


def _verify_attribute_counts(function: func.FuncOp) -> None:
    signature = function.function_type
    has_extra_argument = len(function.arg_attrs or ()) > len(signature.inputs)
    has_extra_result = len(function.res_attrs or ()) > len(signature.outputs)
    if has_extra_argument or has_extra_result:
        raise error_at(function, "has attributes for an argument or a result that it lacks")


def _verify_distinct(function: func.FuncOp, kind: str, names: list[str]) -> None:
    if len(set(names)) != len(names):
        repeated = max(names, key=names.count)
        raise error_at(function, f"two {kind} are called '{repeated}'")


def _verify_updates(function: func.FuncOp) -> set[int]:
    """Check each `ng.updates` mark, and return the positions of the arguments that are updated."""
    argument_types = dict(enumerate(function.function_type.inputs))
    updated: set[int] = set()
    for marks, type in zip(function.res_attrs or (), function.function_type.outputs, strict=False):
        mark = marks.data.get(UPDATES)
        if mark is None:
            continue
        position = mark.value.data if isinstance(mark, IntegerAttr) else mark
        if not isinstance(position, int) or position in updated or argument_types.get(position) != type:
            raise error_at(function, f"argument {position} can be updated by one result, of its own type")
        updated.add(position)
    return updated


def _verify_call_number(function: func.FuncOp, variables: set[int]) -> None:
    """Check that an argument marked `ng.call` is a u64 scalar, and that only variables follow it.

    That argument receives the number of the call. `variables` has the positions of the arguments that a
    result updates, which hold state between calls.
    """
    for marks, arg in zip(function.arg_attrs or (), function.args, strict=False):
        if CALL not in marks.data or not isinstance(arg.type, axes.TensorType):
            continue
        later = range(arg.index + 1, len(function.args))
        if not variables.issuperset(later) or arg.type != axes.TensorType.of({}, U64):
            raise error_at(function, f"{CALL} can mark only the last input, which must be one u64")


def _verify_symbols(function: func.FuncOp) -> None:
    """Check that an argument or a measure op sets every symbol that a function uses."""
    for op, name in unbound_symbols(function):
        raise error_at(op, f"no argument has an axis of length {name}, so nothing sets it")
    measured = measured_in(function)
    # Only a measured symbol has a scope. One that an argument sets holds throughout the function.
    if measured:
        bound = set(symbols(_argument_lengths(function)))
        _verify_scopes(function.body, measured, bound)


def _verify_scopes(region: Region, measured: set[str], bound: set[str]) -> None:
    """Check that each data-dependent symbol is set once, and is used only after that, within that block.

    `measured` has every such symbol of the function, and `bound` the symbols that are set on entering
    `region`.
    """
    bound = set(bound)
    for op in region.ops:
        if isinstance(op, MeasureOpBase):
            if op.symbol in bound:
                raise error_at(op, f"{op.symbol} is already set")
            bound.add(op.symbol)
        used = symbols(op.lengths_used()) if isinstance(op, axes.TensorOp) else kernels.symbols_in(op)
        unset = measured.intersection(used) - bound
        if unset:
            raise error_at(op, f"{min(unset)} is used before it is measured, or after the end of that block")
        if isinstance(op, kernels.KernelOp):
            continue  # Its body measures nothing, and `used` has covered it.
        for inner in op.regions:
            _verify_scopes(inner, measured, bound)


def _argument_lengths(function: func.FuncOp) -> list[Length]:
    """Return the length of every axis of every axes-level argument."""
    tensors = [arg.type for arg in function.args if isinstance(arg.type, axes.TensorType)]
    return [length for tensor in tensors for length in tensor.shape]


def unbound_symbols(function: func.FuncOp) -> Iterator[tuple[Operation, str]]:
    """Yield each op and symbol where the symbol is neither measured nor the length of an argument's axis."""
    given = _argument_lengths(function)
    bound = {as_variable(length) for length in given} | measured_in(function)
    uses = [(op, op.lengths_used()) for op in axes.tensor_ops(function)]
    for op, lengths in [(function, given), *uses]:
        for name in symbols(lengths):
            if name not in bound:
                yield op, name


def check_tensor_function(function: func.FuncOp) -> None:
    """Check that a function can be compiled: it has a body, and takes and returns only tensors."""
    if function.is_declaration:
        raise error_at(function, "has no body")
    for type in (*function.function_type.inputs, *function.function_type.outputs):
        if not isinstance(type, axes.TensorType):
            raise error_at(function, f"takes and returns only !axes.tensor values, not {type}")


def check_dialects(module: ModuleOp, allowed: Collection[str], message: str) -> None:
    """Check that a module holds only functions of ops from the allowed dialects. `message` is the error.

    `func.return` is always allowed, since every function ends with it.
    """
    for function in module.ops:
        if not isinstance(function, func.FuncOp):
            raise error_at(function, "must be inside a func.func")
        ops = nested_ops(function)
        kinds = {type(op) for op in ops} - {func.ReturnOp}
        forbidden = {kind for kind in kinds if kind.dialect_name() not in allowed}
        if forbidden:
            first = next(op for op in ops if type(op) in forbidden)
            raise error_at(first, message)
