"""Code for aarch64, linked to a small C program and run under qemu-user."""

import shutil
import subprocess

import numpy as np
import pytest
from graphs import Graph, count_ops, relative_error

import ngraph as ng
from ngraph.backends.llvm.context import SCRATCH_BYTES
from ngraph.backends.llvm.emitter import emit, symbol_name
from ngraph.backends.llvm.machine import to_object
from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.support.targets import find_target
from ngraph.transforms import pipeline

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"

DRIVER = """
/* Each argument is the size of a tensor, which is read from stdin. After the call, all go to stdout. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct context {
  void *parallel, *reserve, *pool;
  int64_t threads;
  void *arenas, *scratch;
  int32_t status;
};
int32_t entry(struct context *, void **) __asm__(ENTRY);

static void *allocate(int64_t bytes) { return aligned_alloc(64, bytes / 64 * 64 + 64); }
static void *reserve(struct context *context, int64_t arena, int64_t bytes) { return allocate(bytes); }
static void parallel(struct context *context, void body(void *, void *, int64_t), void *captures, int64_t n) {
  for (int64_t task = 0; task < n; task++) body(captures, context->scratch, task);
}

int main(int count, char **sizes) {
  struct context context = {parallel, reserve, NULL, 1, NULL, allocate(SCRATCH_BYTES), 0};
  void *tensors[count];
  for (int i = 1; i < count; i++)
    if (!fread(tensors[i] = allocate(atol(sizes[i])), atol(sizes[i]), 1, stdin)) return 2;
  if (entry(&context, tensors + 1)) return 1;
  for (int i = 1; i < count; i++) fwrite(tensors[i], atol(sizes[i]), 1, stdout);
}
"""


def network():
    """A Winograd convolution, a depthwise one, a matmul and attention. The weights are inputs."""
    g = Graph()
    windows = [axes.Window(Axis(tap, 3), along, before=1, after=1) for tap, along in ("RH", "SW")]
    x = g.conv(g.input(H=23, W=22, I=32), g.input(R=3, S=3, I=32, C=33), "I", windows)
    x = g.conv(g.apply("tanh", g.apply("mul", x, 0.05)), g.input(R=3, S=3, C=33), [], windows)
    q = g.dot(g.merge(x, "HW", "M"), g.input(C=33, K=18), "C")
    scores = g.apply("mul", g.dot(q, g.input(N=150, K=18), "K"), 0.05)
    y = g.dot(g.make(axes.SoftmaxOp, [scores], over=NamesAttr(("N",))), g.input(N=150, D=21), "N")
    return g.model(y), g.feed()


@pytest.mark.skipif(
    not all(map(shutil.which, (COMPILER, EMULATOR))),
    reason=f"needs {COMPILER} and {EMULATOR} (in Debian: gcc-aarch64-linux-gnu and qemu-user)",
)
def test_neon_code_matches_the_reference(tmp_path):
    (model, feed), target = network(), find_target("aarch64")
    assert [count_ops(model, kind, "aarch64") for kind in (kernels.MixOp, kernels.SoftmaxOp)] == [3, 1]
    module = model._general.module.clone()
    pipeline.run(pipeline.CpuPipeline.passes, module, "aarch64")
    (tmp_path / "model.o").write_bytes(to_object(emit(module, target).source, target))
    (tmp_path / "driver.c").write_text(DRIVER)
    macros = f'-DENTRY="{symbol_name("main")}"', f"-DSCRATCH_BYTES={SCRATCH_BYTES}"
    subprocess.run(
        [COMPILER, "-static", *macros, "driver.c", "model.o", "-o", "run"], cwd=tmp_path, check=True
    )

    (want,) = ng.compile(model, device="reference")(*feed)
    tensors = [*feed, np.full_like(want, np.nan)]
    output = subprocess.check_output(
        [EMULATOR, tmp_path / "run", *(str(x.nbytes) for x in tensors)],
        input=b"".join(x.tobytes() for x in tensors),
    )
    assert relative_error(np.frombuffer(output[-want.nbytes :], want.dtype).reshape(want.shape), want) < 1e-4
