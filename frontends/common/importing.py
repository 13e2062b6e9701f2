"""The driver that every importer shares, which builds the function around the importer's own ops.

A format subclasses `Importer`. For each specialization key, a `Draft` makes the function's arguments, asks
the importer for the results, and packs them into a `Program`.

A *specialization key* says what one import assumes of the inputs: their shapes, in which a string names a
dynamic dimension, and the values of any that must be constants. The *specializer* imports the model again, at
a call, if no program so far fits that call's inputs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Block, Region, SSAValue

from ngraph.dialects.functions import CALL, NAME, ROW_MAJOR, UPDATES, WRITES, WrittenInput
from ngraph.dialects.symbolic.lengths import Length, substitute, symbol
from ngraph.dialects.tensor_axes import TensorType, WeightOp, type_of
from ngraph.frontends.common.messages import as_user_error, error_context, set_name_hint, source_location
from ngraph.frontends.positional import NeedsSpecialization, PositionalBuilder, fresh_axes, names_of
from ngraph.frontends.positional.partial_evaluator import MAX_EVALUATED, MAX_EVALUATED_IN_ALL
from ngraph.frontends.positional.values import Nesting, TensorSequence, Value, flatten_values
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, TensorSpec, check_shapes
from ngraph.runtime.specialization import InputKey, SpecializationKey, Specializer
from ngraph.runtime.weights import Roles, float_keys, remove_dead_ops_but_weights
from ngraph.support.dtypes import U64, Array, DType
from ngraph.support.errors import NeedsInputs
from ngraph.support.gc_pause import collection_paused

MAX_DEPTH = 64
"""The deepest that functions, bodies and models may be nested in one another."""


def override_shapes(specs: Sequence[TensorSpec], shapes: Shapes) -> list[TensorSpec]:
    """Apply the user's `shapes=` to a model's inputs. Setting a named dimension sets it in all of them."""
    check_shapes(shapes, specs)
    overrides: dict[str, int | str] = {}
    for spec in specs:
        for declared, wanted in zip(spec.shape or (), shapes.get(spec.name, ()), strict=False):
            if isinstance(declared, str) and wanted is not None:
                overrides[declared] = wanted

    def new_shape(spec: TensorSpec) -> tuple[int | str, ...] | None:
        wanted = shapes.get(spec.name)
        if wanted is not None:
            return tuple(_dimension_name(spec, axis) if n is None else n for axis, n in enumerate(wanted))
        if spec.shape is None:
            return None
        return tuple(overrides.get(n, n) if isinstance(n, str) else n for n in spec.shape)

    return [replace(spec, shape=new_shape(spec)) for spec in specs]


def _dimension_name(spec: TensorSpec, axis: int) -> str:
    """Return the name of an axis that the user leaves dynamic: the model's own, or else one such as `x.0`."""
    declared = spec.shape[axis] if spec.shape else None
    return declared if isinstance(declared, str) else f"{spec.name}.{axis}"


def with_unique_names(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Add primes to the name of an output that a model lists again, so that a second `y` becomes `y'`."""
    original_names = {spec.name for spec in specs}
    by_name: dict[str, TensorSpec] = {}
    for spec in specs:
        name = spec.name
        while name in by_name or (name != spec.name and name in original_names):
            name += "'"
        by_name[name] = replace(spec, name=name)
    return list(by_name.values())


def _has_dynamic_dimension(spec: TensorSpec) -> bool:
    return any(isinstance(length, str) for length in spec.shape or ())


class Importer(ABC):
    """The base of a format's importer, which holds the part of a model that the chosen outputs need."""

    source: str
    """The model's name in error messages."""
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    variables: Mapping[str, Array] = {}
    """The initial value of each variable that the model's calls write."""
    kept_weights: Collection[str] = ()
    """The keys of the weights that a program keeps even if it does not use them."""
    written_inputs: Sequence[WrittenInput] = ()
    """The inputs whose new values are the last outputs."""

    @abstractmethod
    def results(self, draft: Draft) -> Sequence[Value]:
        """Build the model's outputs from a draft's inputs. This is called again for each new draft."""

    @abstractmethod
    def roles(self, keys: Set[str]) -> Roles:
        """Tell trainable parameters from other weights, given the keys of a program's float weights."""

    def model(self) -> Model:
        """Import the model for its declared inputs, with a specializer if other inputs may need one."""
        specializer = Specializer(self.inputs, self.translate)
        # This is the program for the inputs as declared, or else the reason why there can be none.
        general = specializer.general()
        may_specialize = not isinstance(general, Program) or any(map(_has_dynamic_dimension, self.inputs))
        variables = list(self.variables.values())
        model = Model(general, specializer if may_specialize else None, self.inputs, self.outputs, variables)
        model.written_inputs = self.written_inputs
        return model

    def translate(self, key: SpecializationKey) -> Program:
        """Import the model for one key, and again if some dynamic dimensions turn out to be equal."""
        # Python's cycle collector is paused, since it would keep rescanning the growing IR.
        with collection_paused(), as_user_error(self.source):
            draft = Draft(self, key, {})
            program = draft.finish()
            # Ops such as Add may have required one dimension to equal another length. A second draft writes
            # that length into the inputs' shapes, which simplifies all the types that follow from them.
            equalities = draft.build.evaluator.equalities
            return Draft(self, key, equalities).finish() if equalities else program


class Draft:
    """A program under construction.

    Its function's arguments are the input tensors, the call's number if anything uses it, and the variables.
    Its results are the output tensors, and then the variables' new values.
    """

    def __init__(self, importer: Importer, key: SpecializationKey, equalities: Mapping[str, Length]) -> None:
        """`equalities` replaces some of the inputs' dynamic dimensions by other lengths."""
        self._importer = importer
        self._equalities = equalities
        self._block = Block()
        self.build = PositionalBuilder(self._block, key.min_dynamic_length)
        self._argument_attributes: list[DictionaryAttr] = []
        self._input_positions: list[int] = []
        """The position of the model's input that each input tensor belongs to. A sequence has several."""

        self.inputs: dict[str, Value] = {}
        for position, (spec, input_key) in enumerate(zip(importer.inputs, key.inputs, strict=True)):
            self.inputs[spec.name] = self._add_input(position, spec.name, input_key)
        self._variable_arguments = {
            name: self._add_argument(name, values.shape, values.dtype)
            for name, values in importer.variables.items()
        }
        self.variables = dict(self._variable_arguments)
        """The current value of each variable, which the importer updates."""

    def _add_argument(self, name: str, shape: Sequence[Length], dtype: DType) -> SSAValue:
        with error_context(f"input '{name}'"):
            type = TensorType.of(fresh_axes(shape), dtype)
        argument = self._block.insert_arg(type, len(self._block.args))
        set_name_hint(argument, name)
        self._argument_attributes.append(DictionaryAttr({NAME: StringAttr(name)}))
        return argument

    def _add_input(self, position: int, name: str, key: InputKey | tuple[InputKey, ...] | None) -> Value:
        """Add the arguments of one input: none if it is absent, and one for each item of a sequence."""
        if key is None:
            return None
        if isinstance(key, tuple):
            items = [self._add_input_tensor(position, f"{name}[{k}]", item) for k, item in enumerate(key)]
            return TensorSequence(tuple(items))
        return self._add_input_tensor(position, name, key)

    def _add_input_tensor(self, position: int, name: str, key: InputKey) -> SSAValue:
        """Add an argument and return it, or else a constant if the program is specialized on its values."""
        dtype = self._importer.inputs[position].dtype
        assert dtype is not None
        shape = [n if isinstance(n, int) else substitute(symbol(n), self._equalities) for n in key.shape]
        argument = self._add_argument(name, shape, dtype)
        self._input_positions.append(position)
        if key.values is None:
            return argument
        with source_location(self.build, self._importer.source):
            return self.build.constant(key.values, name)

    @cached_property
    def call_number(self) -> SSAValue:
        """The u64 argument that makes random numbers differ from call to call. It is added at first use."""
        position = len(self._input_positions)
        self._argument_attributes.insert(position, DictionaryAttr({CALL: UnitAttr()}))
        return self._block.insert_arg(TensorType.of({}, U64), position)

    def finish(self) -> Program:
        """Have the importer build the outputs, and return the finished program."""
        importer = self._importer
        build = self.build
        with source_location(build, importer.source):
            try:
                outputs, nesting = flatten_values(importer.results(self))
            except NeedsSpecialization as reason:
                raise self._specialization_request(reason) from None
            # A variable's new value replaces its argument, so it needs the same axis names and lengths.
            updates = [
                build.fit(build.rename(self.variables[name], names_of(argument)), type_of(argument).shape)
                for name, argument in self._variable_arguments.items()
            ]
        function = self._make_function([*outputs, *updates], nesting)
        module = ModuleOp([function])
        remove_dead_ops_but_weights(module, function, importer.kept_weights)
        # Record in the function's attributes which of the remaining weights fine-tuning may train.
        importer.roles(float_keys(function)).mark(function)
        weight_keys = [op.key.data for op in function.walk() if isinstance(op, WeightOp)]
        # The nesting has True for a tensor, False for an absent optional, and the length of a sequence.
        has_only_tensors = all(entry is True for entry in nesting)
        return Program(
            module,
            {key: build.weights[key] for key in weight_keys},
            list(importer.variables.values()),
            None if has_only_tensors else nesting,
            is_narrowed=bool(self._equalities),  # It fixes dimensions that the model declares dynamic.
        )

    def _make_function(self, results: Sequence[SSAValue], nesting: Nesting) -> func.FuncOp:
        """Close the block as `main`, and mark each result with its name or the variable that it updates."""
        block = self._block
        terminator = func.ReturnOp(*results)
        block.add_op(terminator)
        function = func.FuncOp("main", (block.arg_types, terminator.operand_types), Region(block))

        output_names = _tensor_names(self._importer.outputs, nesting)
        result_attributes = [DictionaryAttr({NAME: StringAttr(name)}) for name in output_names]
        written = self._importer.written_inputs
        for index, (position, must_be_row_major) in enumerate(written, len(output_names) - len(written)):
            marks = {NAME: StringAttr(output_names[index]), WRITES: IntegerAttr(position, 64)}
            result_attributes[index] = DictionaryAttr(
                marks | ({ROW_MAJOR: UnitAttr()} if must_be_row_major else {})
            )
        for argument in self._variable_arguments.values():
            result_attributes.append(DictionaryAttr({UPDATES: IntegerAttr(block.args.index(argument), 64)}))
        function.arg_attrs = ArrayAttr(self._argument_attributes) if self._argument_attributes else None
        function.res_attrs = ArrayAttr(result_attributes) if result_attributes else None
        return function

    def _specialization_request(self, reason: NeedsSpecialization) -> NeedsInputs:
        """Return the error that tells the specializer which dimensions, and which inputs' values, to fix."""
        evaluator = self.build.evaluator
        dimensions = []
        positions = []
        # A cause is a dynamic dimension's symbol, or an argument's position. The arguments after the inputs
        # are the call's number and the variables, which a key cannot fix.
        for cause in evaluator.dependencies(reason.unknown):
            if isinstance(cause, str):
                dimensions.append(cause[1:])  # A symbol is a sigil and then the dimension's name.
            elif cause < len(self._input_positions):
                positions.append(self._input_positions[cause])
        message = f"{self._importer.source}: {reason}"
        if evaluator.hit_work_limit:
            message += (
                f" (importing works out constants of up to {MAX_EVALUATED:,} elements, "
                f"and {MAX_EVALUATED_IN_ALL:,} in all)"
            )
        return NeedsInputs(message, dimensions, positions)


def _tensor_names(specs: Iterable[TensorSpec], nesting: Nesting) -> list[str]:
    """Return a name for each output tensor. The items of a sequence `y` are `y[0]`, `y[1]`, and so on.

    An output's entry in `nesting` is True for a tensor, False if it is absent, or a sequence's length.
    """
    names = []
    for spec, entry in zip(specs, nesting, strict=True):
        if entry is True:
            names.append(spec.name)
        elif entry is not False:
            names += [f"{spec.name}[{k}]" for k in range(entry)]
    return names
