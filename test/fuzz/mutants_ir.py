"""Damaged IR text, its weights, and hardware profiles."""

import io
import json
import math
import re
import tomllib
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import safetensors.numpy
from any_model import check_model
from mutations import INTEGERS, mutated_bytes, mutated_text, mutated_tree
from paths import FIXTURES, ROOT, TESTS
from random_graphs import RandomGraph
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.rewriter import Rewriter

import ngraph as ng
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import functions
from ngraph.dialects.text.io import make_context, parse, to_text
from ngraph.runtime.inspection.profile.hardware import SHIPPED_PROFILES, load_hardware
from ngraph.support.dtypes import BY_NAME

MLP = FIXTURES / "mlp_v1.mlir"
WRITTEN = [*sorted(TESTS.glob("fixtures/*.mlir")), ROOT / "examples" / "digits.mlir"]
AXES_TESTS = sorted(
    path for path in TESTS.glob("filecheck/dialects/tensor_axes/*.mlir") if "invalid" not in path.name
)
"""The lit tests of the axes dialect, which have every op, collectives and prints among them."""
LEVEL_TESTS = sorted(
    path for path in TESTS.glob("filecheck/dialects/**/*.mlir") if "invalid" not in path.name
)
_NUMBER = re.compile(r"(?<![\w%.^#])\d+(?![\w.])")
_LENGTH = re.compile(r"(?<=\w:)(\d+|\?\w*)(?=,)")


def one_function(paths, rng):
    text = re.sub(r"//.*\n", "", rng.choice(paths).read_text(encoding="utf-8"))
    return rng.choice(re.findall(r"(?ms)^func\.func.*?^}\n", text) or [text])


def valid_text(rng):
    """Return a valid program's text and its weights. A random program's variables become inputs."""
    chance = rng.random()
    if chance < 0.15:
        path = rng.choice(WRITTEN)
        weights = safetensors.numpy.load_file(MLP.with_suffix(".safetensors")) if path == MLP else {}
        return re.sub(r"//.*\n", "", path.read_text(encoding="utf-8")), weights
    if chance < 0.65:
        return one_function(AXES_TESTS, rng), {}
    program = RandomGraph(rng.randrange(10**6)).program()
    program.function.res_attrs = None
    return to_text(program.module), program.weights


def odd_length(text, rng):
    """Return the text of a length that may be 0, negative or beyond 64 bits, at once or only in a call."""
    named = re.findall(r"\?\w+", text)
    implied = [f"?{axis}" for axis in re.findall(r"(\w+):\?[,\]]", text)]
    symbol = rng.choice([*named, *implied, "2"])
    small = rng.choice([0, 0, 1, 1, 2, 3, 5, 17])
    extreme = rng.choice([*INTEGERS, 2**55, 2**62, 2**64])
    forms = [symbol, f"{symbol} - {small}", f"{extreme}*{symbol}", f"{small} - {2**62}*{symbol}"]
    forms += [
        f"({extreme}*{symbol}) mod 5",
        f"min({extreme}*{symbol}, 3)",
        f"{symbol} floordiv {abs(extreme)}",
    ]
    return str(rng.choice([small, small, extreme, f"({rng.choice(forms)})"]))


def mutated_ir(text, rng):
    """Return IR text with one change. Most changes break a type, so the types are usually inferred again."""
    chance = rng.random()
    if chance < 0.3:
        return mutated_text(text, rng)
    if chance < 0.4:
        return retyped(mutated_text(text, rng))
    if chance < 0.6 and (lengths := _LENGTH.findall(text)):
        old, new = rng.choice(lengths), odd_length(text, rng)
        return retyped(_LENGTH.sub(lambda found: new if found[0] == old else found[0], text))
    numbers = list(_NUMBER.finditer(text))
    attributes = [found for found in numbers if text[found.start() - 1] != ":"]
    choices = attributes if chance < 0.85 and attributes else numbers
    if not choices:
        return mutated_text(text, rng)
    found = rng.choice(choices)
    return retyped(text[: found.start()] + odd_length(text, rng) + text[found.end() :])


def retyped(text):
    """Return IR text with each result's type as its op infers it, or unchanged if it is too broken."""
    with suppress(Exception):  # The ops are not verified, so this may go wrong in extreme way.
        module = Parser(make_context(), text).parse_module()
        for op in list(module.walk()):
            if isinstance(op, axes.AxesOp):
                inferred = op.infer()
                lengths = {name: inferred.lengths[name] for name in op.type.names}
                Rewriter.replace_value_with_new_type(op.result, axes.TensorType.of(lengths, inferred.dtype))
        for function in functions(module):
            function.update_function_type()
        return to_text(module)
    return text


def read_text(rng, folder):
    text, weights = valid_text(rng)
    data = mutated_bytes(text.encode(), rng) if rng.random() < 0.1 else mutated_ir(text, rng).encode()
    path = folder / "net.mlir"
    path.write_bytes(data)
    dense = {key: np.require(values, requirements="C") for key, values in weights.items()}
    safetensors.numpy.save_file(dense, path.with_suffix(".safetensors"))
    check_model(ng.load(path), rng)


def read_any_level(rng, folder):
    """Check that whatever `ngraph-opt` accepts, it prints in a form that it reads again."""
    text = one_function(LEVEL_TESTS, rng)
    if rng.random() < 0.3:
        with suppress(ng.NGraphError):
            stream = io.StringIO()
            Printer(stream, print_generic_format=True).print_op(parse(text, "valid"))
            text = stream.getvalue()
    text = mutated_text(text, rng)
    printed = to_text(parse(text, "mutant"))
    try:
        parse(printed, "printed")
    except ng.NGraphError as error:
        raise AssertionError(f"what was printed cannot be read: {error}") from None
    with suppress(ng.NGraphError):
        ng.load(text.encode())


def mutated_safetensors(data, rng, change=mutated_tree):
    """Return a safetensors file with damaged bytes, a retyped tensor, or a header that `change` damaged."""
    if rng.random() < 0.3:
        return mutated_bytes(data, rng)
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    if rng.random() < 0.15:
        entry = header[rng.choice(sorted(header.keys() - {"__metadata__"}))]
        name, per_f32 = rng.choice(
            [("I32", 1), ("BF16", 2), ("F8_E4M3", 4), ("BOOL", 4), ("F4", 8), ("F8_E8M0", 4)]
        )
        entry["dtype"] = name
        if per_f32 > 1:  # A new axis keeps the size in bytes.
            entry["shape"].append(per_f32)
    else:
        header = change(header, rng)
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data[end:]


def read_weights(rng, folder):
    dtype = rng.choice(list(BY_NAME))
    type = f"!axes.tensor<A:2, B:4, {dtype}>"
    values = np.eye(2, 4).astype(BY_NAME[dtype])
    path = folder / "net.mlir"
    path.write_text(f'func.func @f() -> {type} {{ %w = axes.weight "w" : {type} func.return %w : {type} }}')
    data = mutated_safetensors(safetensors.numpy.save({"w": values, "unused": values}), rng)
    path.with_suffix(".safetensors").write_bytes(data)
    check_model(ng.load(path), rng)


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


class Launch:
    """A stand-in for a profiled kernel launch, with what `Hardware.estimate` reads."""

    def __init__(self, work):
        self.work = work

    def traffic(self, capacity):
        return 2**20 / (1 + capacity)


def read_hardware(rng, folder):
    text = rng.choice(sorted(SHIPPED_PROFILES.glob("*.toml"))).read_text(encoding="utf-8")
    chance = rng.random()
    if chance < 0.6:
        table = mutated_tree(tomllib.loads(text), rng)
        data = "\n".join(f"{key} = {as_toml(value)}" for key, value in table.items()).encode()
    else:
        data = mutated_bytes(text.encode(), rng) if chance < 0.75 else mutated_text(text, rng).encode()
    path = folder / "chip.toml"
    path.write_bytes(data)
    hardware = load_hardware(path)
    work = SimpleNamespace(arithmetic={("mul", "f32"): 2, ("exp", "f64"): 1, ("add", "i8"): 3}, accesses=5)
    assert 0 <= hardware.estimate({Launch(work): 1}).joules < math.inf


READERS = {"ir": read_text, "ir-levels": read_any_level, "weights": read_weights, "hardware": read_hardware}
