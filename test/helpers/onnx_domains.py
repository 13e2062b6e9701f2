"""Models of one node from another domain than ONNX's standard one, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import model, onnx_runtime

import ngraph as ng
import ngraph.frontends.onnx.operators  # This declares the operators.
from ngraph.frontends.onnx.schemas import schema_of

VERSIONS = {"com.microsoft": 1, "ai.onnx.ml": 4}


def one_node(operator, fed, stored=None, outputs="y", dynamic=None, **attributes):
    """Return a model of one node. `fed` and `stored` give its inputs by their names in the schema.

    `outputs` are separated by spaces, and `_` leaves one out. `dynamic` gives the declared shapes of some
    inputs that are fed. Names that the schema lacks follow the others, as those of a variadic input do.
    """
    given = fed | (stored or {})
    formals = schema_of(operator, 21).inputs
    known = [formal.name for formal in formals if formal.option != formal.option.Variadic]
    names = [name if name in given else "" for name in known] + [name for name in given if name not in known]
    while names and not names[-1]:
        names.pop()
    results = ["" if name == "_" else name for name in outputs.split()]
    domain, _, op_type = operator.rpartition(".")
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    inputs = {name: np.asarray(values) for name, values in fed.items()}
    proto = model([node], inputs, stored, filter(None, results))
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in VERSIONS.items())
    for value in proto.graph.input:
        if value.name in (dynamic or {}):
            code = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, dynamic[value.name]))
    return proto


def codes(*shape, dtype=np.uint8, seed=0):
    """Return random integers that include both ends of their type's range."""
    limits = np.iinfo(dtype)
    values = np.random.default_rng([seed, *shape]).integers(
        limits.min, limits.max, shape, dtype, endpoint=True
    )
    values.flat[:2] = limits.min, limits.max
    return values


def arrays(feed):
    return {name: np.asarray(values) for name, values in feed.items()}


def assert_close(results, expected, tolerance=1e-5):
    """Compare element by element. The tolerance is both relative and absolute, and integers must be equal."""
    for got, want in zip(results, expected, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


def compare(operator, fed, stored=None, *, also=(), tolerance=1e-5, **options):
    """Check a node against ONNX Runtime. `also` has more feeds, which one compiled program must serve."""
    proto = one_node(operator, fed, stored, **options)
    compiled = ng.compile(proto, threads=2)
    for feed in map(arrays, (fed, *also)):
        assert_close(compiled(**feed), onnx_runtime(proto, feed), tolerance)
    assert compiled.stats.compilations == 1
    return compiled


def fails(message, operator, fed, stored=None, **options):
    """Check that a node is accepted, but that the values in `fed` fail the call."""
    compiled = ng.compile(one_node(operator, fed, stored, **options))
    with pytest.raises(ng.NGraphError, match=message):
        compiled(**arrays(fed))


def refused(message, operator, fed, stored=None, **options):
    """Check that a node is refused as it is loaded."""
    proto = one_node(operator, fed, stored, **options)
    with pytest.raises(ng.NGraphError, match=message):
        ng.load(proto)
