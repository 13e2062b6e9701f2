// RUN: DIAGNOSTICS -p outline-kernels | filecheck %s

func.func @f(%x: !kernels.tensor<N:4, f32>) -> !kernels.tensor<N:4, f32> {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: func.return: each value that it passes on must come from a kernel beside it, and be passed once
  func.return %x : !kernels.tensor<N:4, f32>
}

// -----

func.func @f() -> (!kernels.tensor<N:4, f32>, !kernels.tensor<N:4, f32>) {
  %0 = kernels.alloc : !kernels.tensor<N:4, f32>
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: func.return: each value that it passes on must come from a kernel beside it, and be passed once
  func.return %0, %0 : !kernels.tensor<N:4, f32>, !kernels.tensor<N:4, f32>
}

// -----

// A loop would write over this argument.
func.func @f(%x: !kernels.tensor<f32>) -> !kernels.tensor<f32> {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.repeat: each value that it passes on must come from a kernel beside it, and be passed once
  %0 = kernels.repeat ?t in 5 carrying (%x) {
  ^bb0(%h: !kernels.tensor<f32>):
    kernels.next %h
  } : !kernels.tensor<f32>
  func.return %0 : !kernels.tensor<f32>
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: takes only tensors and buffers at the layout level, not f32
func.func @f(%x: f32) {
  func.return
}
