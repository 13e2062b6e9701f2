"""Running what `ngraph export` writes, from a C program or under Node. benchmarks/export.py uses this too."""

import json
import subprocess
from pathlib import Path

import numpy as np

from ngraph.runtime.devices import Options
from ngraph.runtime.export import export

HERE = Path(__file__).parent


def exported(model, folder, target="host", name="net"):
    """Export and link a model, and return the folder."""
    assert export(model._runtime_model, name, folder, Options(2, target=target)) is None
    return folder


def c_program(model, folder, *flags, compiler="cc"):
    """Compile export_driver.c for a model with no data-dependent shapes, and return the program's path."""
    lengths = [f"lengths[{i}]" for i in range(len(model._runtime_model.program().shape_guards().sources))]
    tensors = [
        *(f"inputs[{i}]" for i in range(len(model.inputs))),
        *(f"outputs[{i}]" for i in range(len(model.outputs))),
    ]
    macros = ["-DLENGTHS=" + "".join(f"{each}," for each in lengths), "-DTENSORS=" + ",".join(tensors)]
    command = [compiler, "-O2", "-Wall", "-Werror", *flags, *macros, "-I.", HERE / "export_driver.c", "net.o"]
    subprocess.run([*command, "-lm", "-pthread", "-o", "driver"], cwd=folder, check=True)
    return folder / "driver"


def c_arguments(model, folder, feed, like, threads=2, contexts=1):
    """Write the inputs to files, and return the C program's arguments. `like` has the outputs' shapes."""
    for i, x in enumerate(feed):
        x.tofile(folder / f"input{i}")
    lengths = model._runtime_model.program().shape_guards().bind(feed).values()
    sizes = [*lengths, *(x.nbytes for x in (*feed, *like))]
    return [str(number) for number in (threads, contexts, len(lengths), len(feed), *sizes)]


def c_results(folder, like, context=0):
    """Read the outputs that the C program wrote for one context, with the types and shapes of `like`."""
    return [
        np.fromfile(folder / f"output{context}.{i}", y.dtype).reshape(y.shape) for i, y in enumerate(like)
    ]


def in_node(folder, script):
    """Run a script in which `net` is the loaded model, and return its result. Typed arrays become lists."""
    source = f"""
        import {{ load }} from "./net.mjs";
        const net = await load(), result = await (async () => {{ {script} }})();
        console.log(JSON.stringify(result, (_, x) => (ArrayBuffer.isView(x) ? Array.from(x, Number) : x)));"""
    command = ["node", "--input-type=module"]
    return json.loads(subprocess.check_output(command, input=source, cwd=folder, text=True))
