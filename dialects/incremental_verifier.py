"""A verifier to run after each pass, which skips the ops that the pass left alone.

Verifying a whole module costs more than most passes do, and most passes change little or nothing.
"""

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation

from ngraph.dialects.diagnostics import verify
from ngraph.dialects.walking import nested_ops


def _snapshot(op: Operation) -> tuple[object, ...]:
    """Return everything about an op that a pass can change and a verifier can see, for comparing later."""
    blocks = [(block, *block.args, *block.arg_types) for region in op.regions for block in region.blocks]
    values = [(value, value.type) for value in (*op.operands, *op.results)]
    is_last = op.next_op is None
    return op.parent, is_last, blocks, values, dict(op.properties), dict(op.attributes)


def _depends_on_other_ops(op: Operation) -> bool:
    """Tell whether an op's verifier looks at the ops inside it, or at a function that it names."""
    return bool(op.regions) or any(type(value) is SymbolRefAttr for value in op.properties.values())


class IncrementalVerifier:
    """A verifier that does not check an op again until that op, or an op around it, has changed."""

    def __init__(self) -> None:
        self._snapshots: dict[Operation, tuple[object, ...]] = {}

    def verify(self, module: ModuleOp) -> None:
        snapshots = {op: _snapshot(op) for op in nested_ops(module)}
        unchanged: set[Operation] = {module}
        for op, snapshot in snapshots.items():  # An op comes before the ops inside it.
            if op.parent_op() in unchanged and self._snapshots.get(op) == snapshot:
                unchanged.add(op)
        # Moving or erasing an op may change no snapshot, yet leave a use ahead of its definition.
        has_same_order = list(snapshots) == list(self._snapshots)
        if not (has_same_order and unchanged.issuperset(snapshots)):
            verify(module, known={op for op in unchanged if not _depends_on_other_ops(op)})
        self._snapshots = snapshots
