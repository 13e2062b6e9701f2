"""A hash of IR, for cache keys. It is several times quicker than printing the IR and hashing its text."""

from xdsl.ir import Attribute, Operation, SSAValue

from ngraph.dialects.symbolic.lengths import cached
from ngraph.dialects.walking import nested_ops
from ngraph.support.hashing import digest_of_value


@cached
def _spelling(attribute: Attribute) -> str:
    return str(attribute)


def ir_digest(root: Operation) -> str:
    """Hash the ops inside `root`, without their locations or the names of their values."""
    numbers: dict[SSAValue, int] = {}
    parts: list[object] = []
    for op in nested_ops(root):
        parts += [op.name, op.next_op is None, [numbers[operand] for operand in op.operands]]
        for attributes in (op.properties, op.attributes):
            parts.append([(name, _spelling(value)) for name, value in attributes.items()])
        blocks = [block for region in op.regions for block in region.blocks]
        for values in (op.results, *[block.args for block in blocks]):
            parts.append([_spelling(value.type) for value in values])
            for value in values:
                numbers[value] = len(numbers)
    return digest_of_value(parts)
