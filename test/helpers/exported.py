"""Running what `ngraph export` writes: from a C program, or under Node. benchmarks/export.py uses it too."""

import json
import subprocess
from pathlib import Path

import numpy as np

from ngraph.runtime.devices import Options
from ngraph.runtime.export import export

HERE = Path(__file__).parent


def exported(model, folder, target="host", name="net"):
    assert export(model._runtime_model, name, folder, Options(2, target=target)) is None
    return folder


def c_program(model, folder, *flags, compiler="cc"):
    """export_driver.c, with a call of this model, whose outputs' sizes must be known ahead."""
    lengths = [f"lengths[{i}]" for i in range(len(model._runtime_model.program().shape_guards().sources))]
    tensors = [
        *(f"inputs[{i}]" for i in range(len(model.inputs))),
        *(f"outputs[{i}]" for i in range(len(model.outputs))),
    ]
    macros = f"-DLENGTHS={''.join(f'{each},' for each in lengths)}", f"-DTENSORS={','.join(tensors)}"
    command = [compiler, "-O2", "-Wall", "-Werror", *flags, *macros, "-I.", HERE / "export_driver.c", "net.o"]
    subprocess.run([*command, "-lm", "-pthread", "-o", "driver"], cwd=folder, check=True)
    return folder / "driver"


def c_arguments(model, folder, feed, like, threads=2, contexts=1):
    """For that program, which finds the inputs in files. `like` has arrays of the outputs' sizes."""
    for i, x in enumerate(feed):
        x.tofile(folder / f"input{i}")
    lengths = model._runtime_model.program().shape_guards().bind(feed).values()
    sizes = [*lengths, *(x.nbytes for x in (*feed, *like))]
    return [*map(str, (threads, contexts, len(lengths), len(feed), *sizes))]


def c_results(folder, like, context=0):
    return [
        np.fromfile(folder / f"output{context}.{i}", y.dtype).reshape(y.shape) for i, y in enumerate(like)
    ]


def in_node(folder, script):
    """What a script that has `net` gives, by way of JSON. Typed arrays become lists."""
    source = f"""
        import {{ load }} from "./net.mjs";
        const net = await load(), result = await (async () => {{ {script} }})();
        console.log(JSON.stringify(result, (_, x) => (ArrayBuffer.isView(x) ? Array.from(x, Number) : x)));"""
    command = ["node", "--input-type=module"]
    return json.loads(subprocess.check_output(command, input=source, cwd=folder, text=True))
