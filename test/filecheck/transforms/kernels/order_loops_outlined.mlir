// RUN: ngraph-opt %s --split-input-file -p order-loops | filecheck %s

// Loops are put in the memory order of the write.
// CHECK-LABEL: func.func private @sorted(
// CHECK-NEXT: kernels.kernel [N:4, F:8]
func.func private @sorted(%in: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
  kernels.kernel [F:8, N:4] {
    %0 = kernels.read %in[4*F + N] : f32
    kernels.write %0 to %out[8*N + F]
  }
  func.return
}

// -----

// A kernel that has a schedule keeps its order.
// CHECK-LABEL: func.func private @scheduled(
// CHECK-NEXT: kernels.kernel [F:8, N:4] block [2, 2]
func.func private @scheduled(%in: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
  kernels.kernel [F:8, N:4] block [2, 2] {
    %0 = kernels.read %in[4*F + N] : f32
    kernels.write %0 to %out[8*N + F]
  }
  func.return
}

// -----

// A serial stage keeps its order, though it would write faster the other way round.
// CHECK-LABEL: func.func private @serial(
// CHECK: kernels.stage [A:2, B:3] serial
func.func private @serial(%in: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
  kernels.kernel [] {
    kernels.stage [A:2, B:3] serial {
      %0 = kernels.read %in[3*A + B] : f32
      kernels.write %0 to %out[A + 2*B]
      kernels.yield
    }
  }
  func.return
}
