"""Verifying a module after each pass. That costs more than most passes, which change little or nothing."""

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation

from ngraph.dialects.diagnostics import verify
from ngraph.dialects.walking import nested_ops


def _state(op: Operation) -> tuple[object, ...]:
    """All of an op that a pass can change and a verifier can see."""
    blocks = [(block, *block.args, *block.arg_types) for region in op.regions for block in region.blocks]
    values = [(value, value.type) for value in (*op.operands, *op.results)]
    return op.parent, op.next_op is None, blocks, values, dict(op.properties), dict(op.attributes)


def _rests_on_others(op: Operation) -> bool:
    """Whether its rules look at the ops inside it, or at a function that it names."""
    return bool(op.regions) or SymbolRefAttr in map(type, op.properties.values())


class Reverifier:
    """An op's own rules are not checked again until it, or an op around it, has changed."""

    def __init__(self) -> None:
        self._states: dict[Operation, tuple[object, ...]] = {}

    def verify(self, module: ModuleOp) -> None:
        states = {op: _state(op) for op in nested_ops(module)}
        unchanged: set[Operation] = {module}
        for op, state in states.items():  # Each comes before those inside it.
            if op.parent_op() in unchanged and self._states.get(op) == state:
                unchanged.add(op)
        if len(unchanged) <= len(states) or list(states) != list(self._states):
            verify(module, known={op for op in unchanged if not _rests_on_others(op)})
        self._states = states
