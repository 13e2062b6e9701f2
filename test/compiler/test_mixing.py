"""Hand-written kernels that pick from a mix in ways that Winograd's do not."""

import numpy as np
import pytest

from ngraph.backends.llvm.emitter import emit
from ngraph.backends.llvm.functions import symbol_name
from ngraph.backends.llvm.jit import Library
from ngraph.backends.llvm.machine import to_object
from ngraph.dialects.text.io import parse
from ngraph.runtime.cpu.runner import Function
from ngraph.support.targets import find_target
from ngraph.transforms import pipeline

MATRIX = np.array([[1, 2, 3], [1, -2, 3], [0, 0, 0], [-1, 0.5, 0]], np.float32)
TEXT = """
func.func @main(%x: !kernels.tensor<N:7, a:3, f32>) -> !kernels.tensor<N:7, i:3, f32> {{
  %y = kernels.kernel [N:7] {outer} -> (%out: !kernels.tensor<N:7, i:3, f32>) {{
    %mixed = kernels.mix [a:3] by [dense<{matrix}> : tensor<4x3xf32>] {{
      %0 = kernels.read %x[N, a] : f32
      kernels.yield %0
    }} : f32
    kernels.stage [i:3] {inner} {{
      %1 = kernels.pick %mixed[(N + i) mod 4] : f32
      kernels.write %1 to %out[N, i]
      kernels.yield
    }}
  }}
  func.return %y : !kernels.tensor<N:7, i:3, f32>
}}
"""


@pytest.mark.parametrize("outer, inner", [("", ""), ("vector 4", ""), ("", "vector 4")])
def test_each_lane_picks_its_own_value(outer, inner):
    module, host = (
        parse(TEXT.format(outer=outer, inner=inner, matrix=MATRIX.tolist()), "<text>"),
        find_target("host"),
    )
    pipeline.run([pipeline.OutlineKernels, pipeline.PlanArena, *pipeline.CPU_LOOPS], module, "host")
    x, y = np.arange(21, dtype=np.float32).reshape(7, 3), np.empty((7, 3), np.float32)
    library = Library([to_object(emit(module, host).source, host)], [symbol_name("main")])
    Function(symbol_name("main"), [], []).call_once(library, [], [x, y], 1)
    picked = np.add.outer(range(7), range(3)) % 4
    np.testing.assert_array_equal(y, np.take_along_axis(x @ MATRIX.T, picked, 1))
