"""Making GraphDefs without TensorFlow."""

import numpy as np
from tensorboard.compat.proto import attr_value_pb2, graph_pb2, types_pb2

import ngraph as ng

_NAMES = {"float32": "float", "float64": "double", "float16": "half"}


def type_code(dtype):
    name = np.dtype(dtype).name
    return types_pb2.DataType.Value(f"DT_{_NAMES.get(name, name).upper()}")


class Shape(tuple):
    """An attribute that is a shape. None is a dynamic dimension."""


class Function(str):
    """An attribute that names a function."""


def _attribute(value):
    made = attr_value_pb2.AttrValue()
    if isinstance(value, np.ndarray):
        made.tensor.dtype, made.tensor.tensor_content = type_code(value.dtype), value.tobytes()
        made.tensor.tensor_shape.CopyFrom(_attribute(Shape(value.shape)).shape)
    elif isinstance(value, Shape):
        made.shape.SetInParent()
        for length in value:
            made.shape.dim.add(size=-1 if length is None else length)
    elif isinstance(value, list | tuple):
        made.list.SetInParent()
        for item in map(_attribute, value):
            getattr(made.list, kind := item.WhichOneof("value")).append(getattr(item, kind))
    elif isinstance(value, Function):
        made.func.name = value
    elif isinstance(value, type | np.dtype):
        made.type = type_code(value)
    else:
        kind = {bool: "b", int: "i", float: "f", str: "s"}[type(value)]
        setattr(made, kind, value.encode() if kind == "s" else value)
    return made


class Graph:
    """`g.Add(x, 1.0, name="y")` adds a node and gives its name. An input that is no name becomes a Const.

    Python's floats are f32, and its integers i32.
    """

    def __init__(self):
        self.proto = graph_pb2.GraphDef()
        self.nodes = self.proto.node

    def __getattr__(self, op):
        def add(*inputs, name=None, **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            node = self.nodes.add(name=name or f"{op}_{len(self.nodes)}", op=op, input=inputs)
            for key, value in attributes.items():
                node.attr[key].CopyFrom(_attribute(value))
            return node.name

        return add

    def constant(self, value, *controls, name=None):
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic):
            array = array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))
        return self.Const(*controls, name=name, value=array, dtype=array.dtype)

    def placeholder(self, name, shape, dtype=np.float32):
        return self.Placeholder(name=name, dtype=np.dtype(dtype), shape=Shape(shape))

    def function(self, name, arguments, body):
        """`body(g, *arguments)` gives the results. A function spells a node's output `node:output:0`."""
        function, inner = self.proto.library.function.add(), Graph()
        function.signature.name, inner.nodes = name, function.node_def
        for argument in arguments:
            function.signature.input_arg.add(name=argument)
        for i, result in enumerate(body(inner, *arguments)):
            function.ret[function.signature.output_arg.add(name=f"result{i}").name] = result
        return Function(name)


def one_node(op, *inputs, free=False, **attributes):
    """A graph, and what to feed it: each input that is an array, with `free` lengths if asked."""
    graph = Graph()
    fed = {f"x{i}": x for i, x in enumerate(inputs) if isinstance(x, np.ndarray)}
    for name, x in fed.items():
        graph.placeholder(name, [None] * x.ndim if free else x.shape, x.dtype)
    getattr(graph, op)(
        *(f"x{i}" if f"x{i}" in fed else x for i, x in enumerate(inputs)), name="y", **attributes
    )
    return graph, fed


def run(op, *inputs, outputs=1, device="cpu", **options):
    graph, fed = one_node(op, *inputs, **options)
    results = ng.compile(graph.proto, device=device, outputs=[f"y:{i}" for i in range(outputs)])(**fed)
    return results[0] if outputs == 1 else results
