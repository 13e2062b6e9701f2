"""The incremental verifier skips what a pass left unchanged, and must still see every kind of change."""

import pytest
from paths import FIXTURES

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.incremental_verifier import IncrementalVerifier
from ngraph.dialects.walking import ops_of
from ngraph.transforms import pipeline

MLP = FIXTURES / "mlp_v1.mlir"


def first(kind, module):
    return ops_of(kind, module)[0]


def give_a_read_too_many_indices(module):
    first(kernels.ReadOp, module).at = IndicesAttr((0, 0, 0))


def move_an_alloc_after_its_uses(module):
    alloc = first(kernels.AllocOp, module)
    block = alloc.parent
    block.insert_op_before(block.detach_op(alloc), block.last_op)


def unbind_the_axes_of_a_stage(module):
    first(kernels.StageOp, module).set_axes({"other": 2})


def remove_a_launched_function(module):
    module.body.block.detach_op(first(kernels.KernelOp, module).parent_op())


@pytest.mark.parametrize(
    "change",
    [
        give_a_read_too_many_indices,
        move_an_alloc_after_its_uses,
        unbind_the_axes_of_a_stage,
        remove_a_launched_function,
    ],
)
def test_a_fault_that_a_later_pass_makes_is_seen(change):
    module = ng.load(MLP)._runtime_model.program().module
    verifier = IncrementalVerifier()
    pipeline.run(pipeline.CPU_SCHEDULE, module, "host")
    verifier.verify(module)
    change(module)
    with pytest.raises(ng.NGraphError):
        verifier.verify(module)
