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
from ngraph.dialects.tensors import Measuring, measured_in
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import U64
from ngraph.support.errors import NGraphError


def place(op: Operation) -> str:
    """Where an op came from, ready to start a message: `net.mlir:3:5: `, or nothing if unknown."""
    match op.location:
        case FileLineColLoc() as at:
            return f"{at.filename.data}:{at.line.data}:{at.column.data}: "
        case NameLoc() as at if at.desc.data:
            return f"{at.desc.data}: "
    return ""


def error_at(op: Operation, message: object) -> NGraphError:
    return NGraphError(f"{place(op)}{op.name}: {message}")


def verify(op: Operation, defined: set[SSAValue] | None = None, known: Container[Operation] = ()) -> None:
    """xDSL's checks, and two that it lacks: values are defined before use, and symbols are bound.

    The ops in `known` are taken to keep their own rules.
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
    for attributes, types in (
        (function.arg_attrs, function.function_type.inputs),
        (function.res_attrs, function.function_type.outputs),
    ):
        if len(attributes or ()) > len(types):
            raise error_at(function, "has attributes for an argument or a result that it lacks")
    for kind, names in (("arguments", argument_names(function)), ("results", result_names(function))):
        if is_entry(function) and len(set(names)) != len(names):
            raise error_at(function, f"two {kind} are called '{max(names, key=names.count)}'")
    free = dict(enumerate(function.function_type.inputs))
    for marks, type in zip(function.res_attrs or (), function.function_type.outputs, strict=False):
        if (mark := marks.data.get(UPDATES)) is not None:
            position = mark.value.data if isinstance(mark, IntegerAttr) else mark
            if not isinstance(position, int) or free.pop(position, None) != type:
                raise error_at(function, f"argument {position} can be updated by one result, of its own type")
    for marks, arg in zip(function.arg_attrs or (), function.args, strict=False):
        is_marked = CALL in marks.data and isinstance(arg.type, axes.TensorType)
        is_last = not any(position > arg.index for position in free)  # Variables may follow it.
        if is_marked and (not is_last or arg.type != axes.TensorType.of({}, U64)):
            raise error_at(function, f"{CALL} can mark only the last input, which must be one u64")
    for op, name in unbound_symbols(function):
        raise error_at(op, f"no argument has an axis of length {name}, so nothing sets it")
    if measured := measured_in(function):
        _verify_scopes(function.body, measured, set(symbols(_given_lengths(function))))


def _verify_scopes(region: Region, measured: set[str], bound: set[str]) -> None:
    """A measured symbol is set once, and is used only after that, in that block."""
    bound = set(bound)
    for op in region.ops:
        if isinstance(op, Measuring):
            if op.symbol in bound:
                raise error_at(op, f"{op.symbol} is already set")
            bound.add(op.symbol)
        used = symbols(op.lengths_used()) if isinstance(op, axes.TensorOp) else kernels.symbols_in(op)
        for name in sorted(measured.intersection(used) - bound):
            raise error_at(op, f"{name} is used before it is measured, or after the end of that block")
        for inner in op.regions if not isinstance(op, kernels.KernelOp) else ():
            _verify_scopes(inner, measured, bound)


def _given_lengths(function: func.FuncOp) -> list[Length]:
    return [n for arg in function.args if isinstance(arg.type, axes.TensorType) for n in arg.type.shape]


def unbound_symbols(function: func.FuncOp) -> Iterator[tuple[Operation, str]]:
    """Each use of a symbol that is neither measured nor the whole length of an argument's axis."""
    given = _given_lengths(function)
    bound = {*map(as_variable, given), *measured_in(function)}
    uses = [(op, op.lengths_used()) for op in axes.tensor_ops(function)]
    for op, lengths in [(function, given), *uses]:
        yield from ((op, name) for name in symbols(lengths) if name not in bound)


def check_tensor_function(function: func.FuncOp) -> None:
    """A function that can be compiled has a body, and takes and returns nothing but tensors."""
    if function.is_declaration:
        raise error_at(function, "has no body")
    for type in (*function.function_type.inputs, *function.function_type.outputs):
        if not isinstance(type, axes.TensorType):
            raise error_at(function, f"takes and returns only !axes.tensor values, not {type}")


def check_dialects(module: ModuleOp, allowed: Collection[str], expectation: str) -> None:
    """Hold a pass to the level that it works on."""
    for function in module.ops:
        if not isinstance(function, func.FuncOp):
            raise error_at(function, "must be inside a func.func")
        ops = nested_ops(function)
        kinds = {type(op) for op in ops} - {func.ReturnOp}
        if strays := {kind for kind in kinds if kind.dialect_name() not in allowed}:
            raise error_at(next(op for op in ops if type(op) in strays), expectation)
