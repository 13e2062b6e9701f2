// RUN: DIAGNOSTICS -p outline-kernels | filecheck %s

func.func @f(%x: !kernels.tensor<N:4, f32>) -> !kernels.tensor<N:4, f32> {
  // CHECK: :[[# @LINE + 1]]:3: func.return: each result must come from a kernel, and be returned once
  func.return %x : !kernels.tensor<N:4, f32>
}

// -----

func.func @f() -> (!kernels.tensor<N:4, f32>, !kernels.tensor<N:4, f32>) {
  %0 = kernels.alloc : !kernels.tensor<N:4, f32>
  // CHECK: :[[# @LINE + 1]]:3: func.return: each result must come from a kernel, and be returned once
  func.return %0, %0 : !kernels.tensor<N:4, f32>, !kernels.tensor<N:4, f32>
}
