// RUN: DIAGNOSTICS -p kernels-to-loops | filecheck %s

// CHECK: :[[# @LINE + 1]]:1: func.func: is not ready for loops; run outline-kernels and plan-arena first
func.func @f(%x: !kernels.tensor<N:4, f32>) -> !kernels.tensor<N:4, f32> {
  func.return %x : !kernels.tensor<N:4, f32>
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.alloc: is not ready for loops; run outline-kernels and plan-arena first
  %0 = kernels.alloc : !kernels.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%out: !kernels.buffer<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.kernel: has a tile that cannot stream its operands; run assign-layouts after tile
  kernels.kernel [N:6, H:16] tile [6, 16] block [1, 1] {
    %a = kernels.scalar 1.0 : f32
    kernels.write %a to %out[16*N + H]
  }
  func.return
}
