// RUN: DIAGNOSTICS -p axes-to-kernels | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, F:8, f32> {
  // CHECK: :[[# @LINE + 1]]:3: axes.gelu: is a composite; run the decompose pass first
  %0 = axes.gelu %x : !axes.tensor<N:4, F:8, f32>
  func.return %0 : !axes.tensor<N:4, F:8, f32>
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: has no body
func.func private @f(!axes.tensor<f32>)

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: takes and returns only !axes.tensor values, not f32
func.func @f(%x: f32) {
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.constant: must be inside a func.func
%0 = axes.constant 1.0 : !axes.tensor<f32>

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: kernels.alloc: axes-to-kernels works on the axes level, which has no such op
  %0 = kernels.alloc : !kernels.tensor<N:4, f32>
  func.return
}
