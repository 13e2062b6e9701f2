"""Verifying after each pass skips what is unchanged, and must still see every kind of change."""

import pytest
from paths import FIXTURES

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.incremental_verifier import Reverifier
from ngraph.dialects.walking import ops_of
from ngraph.transforms import pipeline

MLP = FIXTURES / "mlp_v1.mlir"


def first(kind, module):
    return next(iter(ops_of(kind, module)))


def own_property(module):
    first(kernels.ReadOp, module).at = IndicesAttr((0, 0, 0))


def order(module):
    block = (alloc := first(kernels.AllocOp, module)).parent
    block.insert_op_before(block.detach_op(alloc), block.last_op)


def axes_around(module):
    first(kernels.StageOp, module).set_axes({"other": 2})


def lost_callee(module):
    module.body.block.detach_op(first(kernels.KernelOp, module).parent_op())


@pytest.mark.parametrize("change", [own_property, order, axes_around, lost_callee])
def test_a_fault_that_a_later_pass_makes_is_seen(change):
    module, verifier = ng.load(MLP)._runtime_model.program().module, Reverifier()
    pipeline.run(pipeline.CPU_SCHEDULE, module, "host")
    verifier.verify(module)
    change(module)
    with pytest.raises(ng.NGraphError):
        verifier.verify(module)
