"""One graph, followed through every level of IR by way of `ngraph-opt`."""

import shutil
import subprocess
import sysconfig

import ngraph as ng

N, F, H = ng.make_axis(6, "N"), ng.make_axis(32, "F"), ng.make_axis(16, "H")
x = ng.placeholder([N, F]).named("x")
w = ng.placeholder([F, H]).named("w")
b = ng.placeholder(H).named("b")
y = ng.relu(ng.dot(x, w) + b)
text = str(ng.transformers.make_transformer().computation(y, x, w, b))


def show(title, *arguments, only=""):
    """Run `ngraph-opt` on the graph, and print the first 60 lines that contain `only`."""
    program = shutil.which("ngraph-opt", path=sysconfig.get_path("scripts")) or "ngraph-opt"
    output = subprocess.check_output([program, *arguments], input=text, text=True)
    lines = [line for line in output.splitlines() if only in line]
    print(f"\n=== {title}\n", *lines[:60], sep="\n")


AVX2 = "{target=x86-64-v3}"
show("Axes: pure tensors, matched by name")
show("Layout: one kernel for each op", "-p", "axes-to-kernels")
show("Layout: fused into one, with a register tile", "-p", f"layout-pipeline{AVX2}")
show("Layout: scheduled, with its memory planned", "-p", f"schedule-pipeline{AVX2}")
show("Loops", "-p", f"cpu-pipeline{AVX2}")
show("LLVM IR: the multiply-adds", "-p", f"cpu-pipeline{AVX2}", "-t", f"llvm{AVX2}", only="fmuladd")
show("Assembly: the multiply-adds", "-p", f"cpu-pipeline{AVX2}", "-t", f"asm{AVX2}", only="vfmadd")
