// A round trip through the printer and the parser, for the clock ops.

// RUN: ROUNDTRIP

// CHECK: %now = kernels.clock
func.func @time() -> !kernels.tensor<i64> {
  %y = kernels.kernel [] -> (%out: !kernels.tensor<i64>) {
    %now = kernels.clock
    kernels.write %now to %out[]
  }
  func.return %y : !kernels.tensor<i64>
}

// -----

// CHECK: %now = loops.clock
func.func @time() {
  %now = loops.clock
  func.return
}
