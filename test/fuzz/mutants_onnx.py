"""Damaged ONNX models and `.npy` inputs, for `fuzz_files.py`.

A model that loads must give one answer on the CPU and on the reference device, and no other than ONNX's own.
"""

import copy
import io
import math
import multiprocessing
import os
import signal
import warnings
from contextlib import suppress
from functools import cache

import numpy as np
import onnx
from conformance import by_operator, cases, known_failures, plain_value, unexpanded
from mutations import FLOATS, INTEGERS, WORDS, mutated_bytes, mutated_message, mutated_text, mutated_value
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import floats, ints, onnx_runtime, parsed

import ngraph as ng
from ngraph.frontends.onnx.schemas import find_schema
from ngraph.tools.inputs import gather_inputs

MAX_ELEMENTS = 2**16
"""The size of the largest input that is fed."""
RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
KINDS = onnx.AttributeProto

# The suite is collected here, once, and not in each worker that is forked.
SUITE = list(by_operator(sorted(cases().keys() - known_failures())).values())
WHOLE_MODEL = """
    whole (float[N, 3] x, bool flag) => (float[A, B] y, float[C, D, E] rows) <
        float[3, 3] w = {1, 2, 3, -1, 0, 1, 2, 0, -2}, int64 count = {3}, int64 last = {-1}
    > {
        h = MatMul(x, w)
        a = own.Twice<slope = 0.5>(h, sparse)
        b = If(flag) <
            then_branch = yes () => (float[N, 3] t) { t = Softmax<axis = 1>(a) },
            else_branch = no () => (float[N, 3] e) <float[1] k = {2}> { e = Mul(a, k) }
        >
        c, rows = Loop(count, flag, b) <body = step (int64 i, bool on, float[N, 3] s)
            => (bool still, float[N, 3] next, float[N, 3] row) {
            still = Identity(on)
            next = own.Once(s, h)
            row = Neg(s)
        }>
        items = SplitToSequence<axis = 1>(c)
        fewer = SequenceErase(items, last)
        y = ConcatFromSequence<axis = 1>(fewer)
    }
    <domain: "own", opset_import: ["": 21, "own": 1]>
    Twice <slope> (p, q) => (r) { m = own.Once<alpha: float = @slope>(p, q) r = own.Once(m, q) }
    <domain: "own", opset_import: ["": 21]>
    Once <alpha: float = 0.25> (p, q) => (r) { m = Add(p, q) r = LeakyRelu<alpha: float = @alpha>(m) }
"""


def whole_model(rng):
    """Return a model and inputs with what the suite lacks: functions, a dynamic shape and a sparse tensor."""
    proto = parsed(WHOLE_MODEL)
    places = rng.choice([ints(0, 2), ints([0, 0], [0, 2])])
    parts = numpy_helper.from_array(floats(2), "sparse"), numpy_helper.from_array(places, "places")
    sparse = helper.make_sparse_tensor(*parts, [1, 3])
    if rng.random() < 0.3:  # The checker refuses this form.
        proto.graph.sparse_initializer.append(sparse)
    else:
        proto.graph.node.insert(0, helper.make_node("Constant", [], ["sparse"], sparse_value=sparse))
    return proto, {"x": floats(2, 3), "flag": np.array(rng.random() < 0.8)}


def suite_model(rng):
    """Return a model and inputs from ONNX's node suite, in which each operator is equally likely.

    Some inputs become initializers, so that the importer computes with them.
    """
    names = rng.choice(SUITE)
    case = cases()[rng.choices(names, [1 if name == unexpanded(name) else 0.1 for name in names])[0]]
    proto = copy.deepcopy(case.model)
    feed = {}
    for declared, value in zip(list(proto.graph.input), plain_value(case.data_sets[0][0]), strict=True):
        if declared.type.HasField("tensor_type") and rng.random() < 0.5:
            proto.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
            proto.graph.input.remove(declared)
        else:
            feed[declared.name] = value
    return proto, feed


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def with_an_attribute(proto, rng):
    """Give a random value to any attribute of a node, even one that the model left to its default."""
    opset = proto.opset_import[0].version
    places = [
        (node, attribute)
        for node in nodes_of(proto.graph)
        if (schema := find_schema(node.op_type, opset))
        for _, attribute in sorted(schema.attributes.items())
    ]
    if not places:
        return with_a_length(proto, rng)
    node, attribute = rng.choice(places)

    def integer():
        return rng.choice(INTEGERS) if rng.random() < 0.3 else rng.randint(-3, 5)

    def number():
        return rng.choice([*FLOATS, 0.5, 2.0])

    def word():
        quoted_in_schema = attribute.description.replace("'", '"').split('"')[1::2]
        return rng.choice([*WORDS, *quoted_in_schema * 3])

    makers = {KINDS.INT: integer, KINDS.FLOAT: number, KINDS.STRING: word}
    lists = {KINDS.INTS: integer, KINDS.FLOATS: number, KINDS.STRINGS: word}
    old = next((each for each in node.attribute if each.name == attribute.name), None)
    kind = int(attribute.type)
    if kind in makers:
        value = makers[kind]()
    elif kind not in lists:
        return mutated_message(proto, rng)
    elif old and (value := helper.get_attribute_value(old)) and rng.random() < 0.7:
        value[rng.randrange(len(value))] = lists[kind]()
    else:
        value = [lists[kind]() for _ in range(rng.randrange(5))]
    (old or node.attribute.add()).CopyFrom(helper.make_attribute(attribute.name, value, attr_type=kind))
    return proto


def with_a_length(proto, rng):
    """Make an input gain an axis, lose one, or have another length."""
    if not proto.graph.input:
        return with_a_number(proto, rng)
    dims = rng.choice(proto.graph.input).type.tensor_type.shape.dim
    if not dims or (chance := rng.random()) < 0.15:
        dims.add(dim_value=rng.randrange(3))
    elif chance < 0.3:
        del dims[rng.randrange(len(dims))]
    else:
        rng.choice(dims).dim_value = rng.choice([0, 0, 1, 1, 2, 3, 7, 2**40])
    return proto


def with_a_number(proto, rng):
    """Change one number in a stored tensor that is small enough to hold axes, lengths or scales."""
    types = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
    tensors = [t for t in proto.graph.initializer if 0 < math.prod(t.dims) <= 8 and t.data_type in types]
    if not tensors:
        return mutated_message(proto, rng)
    tensor = rng.choice(tensors)
    values = numpy_helper.to_array(tensor).copy()
    at = rng.randrange(values.size)
    with suppress(OverflowError):
        values.flat[at] = mutated_value(values.flat[at].item(), rng)
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return proto


def with_weights_beside(proto, path):
    """Save a model with its weights in a file of their own, and return it as it refers to that file."""
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    return proto


def fitted(spec, value):
    """Return the valid model's input, repeated or cut to what the damaged one takes."""
    if spec.kind != "tensor" or spec.shape is None:
        return value
    value = value if isinstance(value, np.ndarray | np.generic) else np.ones(1)
    own = value.shape if value.ndim == len(spec.shape) else [2] * len(spec.shape)
    shape = [n if isinstance(n, int) else m for n, m in zip(spec.shape, own, strict=True)]
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise ng.NGraphError("too large to feed")
    if value.dtype != spec.dtype:
        value = value.astype(np.float64).astype(spec.dtype)
    return np.resize(value, shape)


def may_not_end(proto, original):
    """Tell whether the damage touched a loop's count or condition. Such a model may loop for ever."""

    def counts(model):
        loops = [node for node in nodes_of(model.graph) if node.op_type == "Loop"]
        stored = [
            tensor
            for tensor in model.graph.initializer
            if loops and tensor.data_type != onnx.TensorProto.FLOAT
        ]
        return [node.input[:2] for node in loops], stored

    return counts(proto) != counts(original)


def has_wild_numbers(proto):
    """Tell whether a weight is so large that the order of rounding decides every result."""
    stored = [numpy_helper.to_array(tensor) for tensor in proto.graph.initializer]
    return any(not (abs(x.astype(float)) < 1e6).all() for x in stored if "float" in x.dtype.name)


def agree(got, want, only_finite=False):
    """Tell whether two results are close. `only_finite` ignores NaNs, infinities and empty shapes."""
    if isinstance(want, list | tuple):
        pairs = zip(got, want, strict=True)
        return len(got) == len(want) and all(agree(*pair, only_finite) for pair in pairs)
    if want is None or got is None:
        return want is got
    if got.shape != want.shape:
        return only_finite and got.size == want.size == 0
    tolerance = 0 if got.dtype.kind in "iub" else {2: 3e-2, 1: 0.3}.get(got.itemsize, 2e-3)
    got, want = got.astype(np.float64), want.astype(np.float64)
    is_finite = np.isfinite(got) & np.isfinite(want)
    close = np.isclose(got, want, 0, tolerance * np.abs(want[is_finite]).max(initial=1e-2), equal_nan=True)
    return bool((close | ~is_finite if only_finite else close).all())


def run_in_child(engine, proto, feed):
    """Return an engine's answer from a child process, or None if it gives none.

    ONNX's engines refuse much, and may crash or hang on a model that is not valid.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(10)
            sender.send(engine(proto, feed))
        finally:
            os._exit(0)
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        receiver.close()
        os.waitpid(child, 0)


def checked_runtime(proto, feed):
    """Run ONNX Runtime, if the model passes ONNX's full check. Its outputs' stale types are cleared."""
    onnx.checker.check_model(proto)
    for value in proto.graph.output:
        value.ClearField("type")
    onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    return onnx_runtime(proto, feed)


def evaluator(proto, feed):
    return ReferenceEvaluator(proto).run(None, feed)


def is_outvoted(results, proto, feed):
    """Tell whether ONNX Runtime differs from our results, and ONNX's evaluator does not contradict it.

    Each of those engines has faults. Neither is asked about random numbers, NaNs or infinities.
    """
    if any(node.op_type.startswith(RANDOM) for node in nodes_of(proto.graph)):
        return False
    theirs = run_in_child(checked_runtime, proto, feed)
    if theirs is None or agree(results, theirs, only_finite=True):
        return False
    second = run_in_child(evaluator, proto, feed)
    return second is None or agree(second, theirs, only_finite=True)


def damaged_model(rng, path):
    """Write a damaged model to the path. Return the valid model and its inputs."""
    original, feed = whole_model(rng) if rng.random() < 0.1 else suite_model(rng)
    chance = rng.random()
    if chance < 0.15:
        path.write_bytes(mutated_bytes(original.SerializeToString(), rng))
    elif chance < 0.2:
        original = with_weights_beside(original, path)
        path.write_bytes(mutated_message(original, rng).SerializeToString())
    else:
        mutate = rng.choice([*[mutated_message, with_an_attribute] * 3, with_a_length, with_a_number])
        path.write_bytes(mutate(copy.deepcopy(original), rng).SerializeToString())
    return original, feed


def read_model(rng, folder):
    path = folder / "model.onnx"
    original, feed = damaged_model(rng, path)
    model = ng.load(path)
    compiled = ng.compile(model, threads=1)
    if may_not_end(onnx.load(path, load_external_data=False), original):
        return
    with warnings.catch_warnings(action="ignore"):  # A cast may overflow.
        feed = {spec.name: fitted(spec, feed.get(spec.name)) for spec in model.inputs}
    results = list(compiled(**feed))
    expected = list(ng.compile(model, device="reference")(**feed))
    try:
        with warnings.catch_warnings(action="ignore"):
            proto = onnx.load(path)
            if has_wild_numbers(proto):
                return
    except (onnx.checker.ValidationError, ValueError, TypeError, KeyError):
        proto = None  # The damage is in weights that nothing uses.
    assert agree(results, expected), f"the CPU gives {results}, and the reference {expected}"
    assert not (proto and is_outvoted(results, proto, feed)), f"ONNX Runtime differs from {results}"


@cache
def identity():
    return ng.compile(parsed("same (float[A, B] x) => (float[A, B] y) { y = Identity(x) }"), threads=1)


def read_array(rng, folder):
    values = floats(3, 5).astype(rng.choice(["<f4", ">f4", "<f8", ">i2", "?"]), order=rng.choice("CF"))
    file = io.BytesIO()
    np.lib.format.write_array(file, values, rng.choice([(1, 0), (2, 0), (3, 0)]))
    data = file.getvalue()
    if rng.random() < 0.5:
        data = mutated_bytes(data, rng)
    else:
        start, end = data.index(b"{"), data.index(b"\n", data.index(b"}"))
        header = mutated_text(data[start:end].decode(), rng).rstrip().ljust(end - start)
        data = data[:start] + header.encode() + data[end:]
    path = folder / "x.npy"
    path.write_bytes(data)
    (result,) = identity()(**gather_inputs(identity().inputs, [f"x={path}"]))
    with warnings.catch_warnings(action="ignore"):
        with suppress(ValueError):  # Damage that NumPy refuses, and we do not, must have changed nothing.
            values = np.load(path)
        np.testing.assert_array_equal(result, values.astype(np.float32), strict=True)


READERS = {"onnx": read_model, "npy": read_array}
