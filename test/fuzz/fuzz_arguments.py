"""Give each public callable a value of the wrong kind in each place. It must work or raise an NGraphError.

A call is built from the signature, with `GOOD`'s value for each parameter's name, so a new function is swept
as soon as it is public. Command-line arguments choose places by the start of their names.
"""

import inspect
import os
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
from fuzz import outcomes
from fuzz_files import cap_memory
from graphs import Graph

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.onnx import backend
from ngraph.frontends.tensorflow import TFImporter
from ngraph.transformers import make_transformer_factory

A, B, N, C, D, H, W, K, Z, REC = map(ng.make_axis, (3, 4, 2, 2, 1, 4, 4, 2, 2, 3), [*"ABNCDHWKZ", "REC"])
T, R, S = (ng.make_axis(1) for _ in range(3))


def ones(*axes, dtype=None):
    return ng.constant(np.ones([axis.length for axis in axes]), axes, dtype)


x = ones(A, B)
image = ones(C, H, W, N)
sequence = ones(B, REC, N)
ids = ones(Z, dtype="int32")
v = ng.variable([A, B], initial_value=1)
p = ng.placeholder([A, B])
TYPE = "!axes.tensor<N:?, f32>"
TEXT = f"func.func @f(%x: {TYPE}) -> {TYPE} {{ func.return %x : {TYPE} }}"
DATA = {"x": {"data": np.ones((4, 3), np.float32), "axes": ("N", "A")}}

WRONG = [
    *(None, True, -1, 0, 1.5, 1j, np.nan, np.inf, 2**70, 10**400, -(10**400), "s", "", "a\0b", b"x"),
    *([], [None], ["s"], [-1, -1], [[1, 2], [3]], (2**70, 2**70), {}, {"a": None}, {A: None}),
    *(np.zeros(0), np.ones((2, 2)), np.array(3), A, x, object(), lambda: 0),
]
transformer = make_transformer_factory("reference")


def training_arguments():
    """Return fresh valid arguments for what takes a transformer, a dataset or a bound computation."""
    dataset = neon.ArrayIterator(DATA, 2, 3)
    device = transformer()
    inputs = dataset.make_placeholders()
    outputs = {"batch_cost": ng.sum(neon.Linear(neon.ConstantInit(1), 2)(inputs["x"]), out_axes=())}
    step = neon.make_bound_computation(device, outputs, inputs)
    return {
        "transformer": device,
        "dataset": dataset,
        "named_inputs": inputs,
        "named_outputs": outputs,
        **dict.fromkeys(("computation", "train_computation"), step),
    }


def window(**settings):
    return {f"{name}_{axis}": n for name, n in settings.items() for axis in "dhw"}


CONVOLUTION = window(pad=0, str=1, dil=1)
POOLING = window(pad=0, str=1) | {"pad_c": 0, "str_c": 1, "J": 1, "T": 1, "R": 1, "S": 1, "op": "max"}
GOOD = {
    **dict.fromkeys(("x", "y", "t", "rvalue", "results", "lut"), x),
    **dict.fromkeys(("const", "scalar", "idx", "value", "frequency"), 1),
    **dict.fromkeys(("nout", "embed_dim", "num_heads", "batch_size", "time_steps"), 2),
    **dict.fromkeys(("init", "weight_init", "filter_init"), neon.ConstantInit(1)),
    **dict.fromkeys(("transform", "functor", "main_path"), neon.Tanh()),
    **dict.fromkeys(("layers", "branches"), (neon.Tanh(),)),
    **dict.fromkeys(("true_fn", "false_fn"), lambda: x),
    "axis": A,
    "axes": [A, B],
    "dtype": "f32",
    "dim": 0,
    "mapping": {"A": "Q"},
    "paddings": [1, 1],
    "xs": [x, x],
    "ops": [x],
    "lvalue": v,
    "dependent": ng.sum(v),
    "independent": v,
    "source": TEXT,
    "indices": ids,
    "updates": ones(Z, B),
    "item": (0,),
    "slices": [slice(0, 1), 0],
    "condition": x > 0,
    "pred": ng.sum(x) > 0,
    "cost": ng.sum(v * v, out_axes=()),
    "inputs": ones(C, D, H, W, N),
    "learning_rate": 0.1,
    "filter_shape": (1, 1, 2),
    "pool_shape": (2, 2),
    "vocab_size": 3,
    "data_arrays": DATA,
    "total_iterations": 2,
    "callbacks": [],
    "path": "page.html",
    "filename": "saved.safetensors",
    "output_file": "log.csv",
}
"""A valid argument for each parameter's name."""


def layer_with_weights():
    g = Graph()
    return g.model(g.dot(g.input(F=16), g.weight(F=16, H=16), "F"))


GOOD_BY_FUNCTION = {
    "attention": {
        "query": ones(N, B),
        "key": x,
        "value": x,
        "depth_axes": B,
        "key_axis": A,
        "causal_axis": N,
    },
    "checkpoint": {"function": ng.tanh},
    "custom_gradient": {"function": lambda x: (x, ng.tanh)},
    "conv": {"x": image, "filter": ones(C, R, S, K), "window": {H: R, W: S}},
    "convolution": {"params": CONVOLUTION, "filters": ones(C, T, R, S, K), "axes": [K, D, H, W, N]},
    "cross_entropy": {"logits": x, "labels": ones(A, dtype="int32")},
    "ctc": {"activations": ones(REC, N, B), "labels": ids}
    | dict.fromkeys(("activation_lens", "label_lens"), ones(N, dtype="int32")),
    "deconvolution": {"params": CONVOLUTION, "filters": ones(K, T, R, S, C), "axes": [K, D, H, W, N]},
    "expand_dims": {"axis": Z},
    "fill": {"x": v},
    "lookuptable": {"idx": ids, "axes": [Z, B]},
    "one_hot": {"x": ids},
    "placeholder": {"initial_value": 1},
    "pool": {"x": image, "window": {H: 2, W: 2}},
    "pooling": {"params": POOLING, "axes": [C, D, H, W, N]},
    "profile": {"inputs": {"x": np.ones(2, np.float32)}, "seconds": 0},
    "quantize": {"to": "int8", "source": layer_with_weights()},
    "scan": {"fn": lambda carry, each: (carry, each), "init": 0, "xs": x},
    "set_item": {"x": v},
    "stack": {"axis": Z},
    "top_k": {"k": 2},
    "unflatten": {"x": ng.flatten(x)},
    "view": {"inputs": {"x": np.ones(2, np.float32)}, "seconds": 0},
    "while_loop": {"cond_fn": lambda _: False, "body_fn": lambda state: state, "init": 0},
    "Affine": {"nout": 2},
    "GroupNorm": {"groups": 2},
    "Linear": {"nout": 2},
    "summary": {"model": neon.Tanh()},
    "SequentialArrayIterator": {"data_arrays": {"x": np.arange(20)}},
}
"""A function's own valid arguments, where `GOOD`'s do not suit or an optional one must be given."""


def use(made):
    """Put a call's result to work, since a mistake may show only then."""
    if isinstance(made, ng.Op):
        transformer().computation(made)()
    elif isinstance(made, neon.Callback):
        use([made])
    elif isinstance(made, list) and made and isinstance(made[0], neon.Callback):
        loop = training_arguments()
        neon.loop_train(loop["dataset"], loop["computation"], made)
    elif isinstance(made, neon.ArrayIterator | neon.SequentialArrayIterator):
        made.make_placeholders()
        len(made)
        next(iter(made), None)
    elif type(made).__name__ in neon.__all__ and callable(made):
        use(made(input_for(made)))


def input_for(made):
    """Return a valid argument for calling a layer, an initialiser or an optimiser."""
    if isinstance(made, neon.Convolution | neon.Pooling):
        return image
    if isinstance(made, neon.Upsample):
        return image
    if isinstance(made, neon.LookupTable):
        return ones(REC, N, dtype="int32")
    return {"x": sequence, "axes": x.axes, "cost": GOOD["cost"]}[next(iter(parameters(made)))]


def parameters(function):
    listed = inspect.signature(function).parameters.items()
    return {name: each for name, each in listed if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}


def call(function, /, **changed):
    """Call a function with valid arguments, except for those in `changed`."""
    needed = [name for name, each in parameters(function).items() if each.default is each.empty]
    given = GOOD_BY_FUNCTION.get(getattr(function, "__name__", ""), {}) | changed
    good = GOOD if GOOD.keys() >= set(needed) - given.keys() else GOOD | training_arguments()
    return function(**{name: good[name] for name in needed if name not in given} | given)


def call_instance(kind, /, **changed):
    """Make a valid instance of a class, and call it with valid arguments, except for those in `changed`."""
    made = call(kind)
    return made(**{next(iter(parameters(made))): input_for(made)} | changed)


def call_with_params(function, params, /, **changed):
    return call(function, params=params | changed)


def with_metadata(**notes):
    with ng.metadata(**notes):
        return x + 1


def optimizer(**policy):
    return neon.GradientDescentMomentum(policy, iteration=ng.constant(1))


def places():
    """Return each place where a wrong value can go, by name, as a function of that value."""

    def keywords(label, function, names):
        return {f"{label}({name})": lambda wrong, name=name: function(**{name: wrong}) for name in names}

    found = {}
    skipped = {"Executable", "Model", "Op", "Layer", "NgraphArgparser", "metadata"}
    for module in (ng, neon, ng.passes):
        for name in set(module.__all__) - skipped:
            function = getattr(module, name)
            if not callable(function) or name.endswith("Error"):
                continue
            found |= keywords(name, partial(call, function), parameters(function))
            is_called = module is neon and isinstance(function, type) and "__call__" in dir(function)
            if is_called and not issubclass(function, neon.Callback):
                found |= keywords(f"{name}()", partial(call_instance, function), parameters(call(function)))
    for function, params in ((ng.convolution, CONVOLUTION), (ng.pooling, POOLING)):
        found |= keywords(f"{function.__name__} params", partial(call_with_params, function, params), params)
    for policy in (
        {"name": "step", "schedule": [1], "gamma": 0.1},
        {"name": "poly", "max_iter": 3, "power": 1},
        {"name": "cosine", "max_iter": 3, "min_lr": 0.01, "warmup": 2},
    ):
        found |= keywords(
            f"{policy['name']} policy", partial(optimizer, base_lr=0.1, **policy), [*policy, "base_lr"]
        )
    found |= keywords("metadata", with_metadata, ("device", "device_id", "parallel"))
    found |= keywords(
        "factory", partial(make_transformer_factory, "cpu"), ("threads", "strict", "precision", "disable")
    )
    for name in ("setup_save", "setup_restore"):
        method = getattr(neon.Saver(), name)
        found |= keywords(name, partial(call, method), parameters(method))
    for name in ("__add__", "__and__", "__sub__", "__or__", "find_by_name", "is_sub_set"):
        found[f"Axes.{name}"] = getattr(x.axes, name)
    for name in ("computation", "add_computation", "get_tensor_view_value", "register_graph_pass"):
        found[f"Transformer.{name}"] = lambda wrong, name=name: getattr(transformer(), name)(wrong)
    for name in ("import_graph_def", "import_protobuf", "get_op_handle_by_name"):
        found[f"TFImporter.{name}"] = lambda wrong, name=name: getattr(TFImporter(), name)(wrong)
    return found | {
        "index": lambda wrong: x[wrong],
        "slice start": lambda wrong: x[wrong:],
        "slice step": lambda wrong: x[::wrong],
        "named": lambda wrong: (x + 1).named(wrong),
        "operator": lambda wrong: x**wrong,
        "operator @": lambda wrong: x @ wrong,
        "operator &": lambda wrong: (x > 0) & wrong,
        "operator |": lambda wrong: ids | wrong,
        "Transformer.set_value(variable)": lambda wrong: transformer().set_value(wrong, np.ones(v.shape)),
        "Transformer.set_value(array)": lambda wrong: transformer().set_value(v, wrong),
        "one padding": lambda wrong: ng.pad(x, [(wrong, 1), 1]),
        "one role": lambda wrong: ng.map_roles(x, {"A": wrong}),
        "one window": lambda wrong: ng.pool(image, {H: wrong}),
        "one shape": lambda wrong: ng.load(TEXT, shapes={"x": wrong}),
        "one length": lambda wrong: ng.compile(TEXT, shapes={"x": [wrong]}),
        "result of a branch": lambda wrong: ng.cond(GOOD["pred"], lambda: wrong, lambda: wrong),
        "result of a scan": lambda wrong: ng.scan(lambda *_: wrong, 0, x, A),
        "result of a loop": lambda wrong: ng.while_loop(lambda _: False, lambda _: wrong, 0),
        "result of an initialiser": lambda wrong: ng.variable([A], initial_value=lambda _: wrong),
        "parameter": lambda wrong: transformer().computation(x, wrong),
        "Compiled()": lambda wrong: transformer().computation(p * 2, p)(wrong),
        "Compiled(feed_dict)": lambda wrong: transformer().computation(p * 2, p)(feed_dict=wrong),
        "Compiled.save": lambda wrong: transformer().computation(p * 2, p).save(wrong),
        "Executable()": lambda wrong: ng.compile(TEXT)(wrong),
        "Executable.save": lambda wrong: ng.compile(TEXT).save(wrong),
        "Model()": lambda wrong: ng.load(TEXT)(wrong),
        "Model(trainable)": lambda wrong: ng.load(TEXT)(ones(A), trainable=wrong),
        "Model.save": lambda wrong: ng.load(TEXT).save(wrong),
        "BoundComputation()": lambda wrong: training_arguments()["computation"](wrong),
        "factory": make_transformer_factory,
        "iterator's entry": lambda wrong: neon.ArrayIterator({"x": wrong}, 2),
        "iterator's data": lambda wrong: neon.ArrayIterator({"x": {"data": wrong, "axes": ("N",)}}, 2),
        "iterator's axes": lambda wrong: neon.ArrayIterator({"x": DATA["x"] | {"axes": wrong}}, 2),
        "iterator's sequence": lambda wrong: neon.SequentialArrayIterator({"x": wrong}, 2, 2),
        "iterator's placeholders": lambda wrong: neon.ArrayIterator(DATA, 2).make_placeholders(wrong),
        "backend.prepare": backend.prepare,
        "backend.is_compatible": backend.is_compatible,
        "backend.supports_device": backend.supports_device,
        "backend.run_node": lambda wrong: backend.run_node(wrong, []),
    }


PLACES = places()


def check(case):
    """Try one wrong value in one place. Return a list of one verdict, which is whether it was accepted."""
    place, position = case
    cap_memory()
    with suppress(ng.NGraphError), warnings.catch_warnings(action="ignore"):
        use(PLACES[place](WRONG[position]))
        return [True]
    return [False]


def failures(cases):
    """Yield a message for each case that fails. Files that the calls write go to the working directory."""
    for (place, position), failure, _ in outcomes(cases, check=check):
        if failure:
            yield f"{place} with {repr(WRONG[position])[:40]} {failure}"


def main():
    chosen = [place for place in sorted(PLACES) if place.startswith(tuple(sys.argv[1:]) or "")]
    cases = [(place, position) for place in chosen for position in range(len(WRONG))]
    count = 0
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for failure in failures(cases):
            count += 1
            print(failure, flush=True)
    print(f"{len(cases)} calls in {len(chosen)} places: {count} failed")
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main())
