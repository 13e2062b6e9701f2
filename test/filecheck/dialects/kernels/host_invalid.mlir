// RUN: DIAGNOSTICS | filecheck %s

// CHECK: :[[# @LINE + 1]]:1: kernels.constant: a list of shape [] does not fill <N:2, f32>
%0 = kernels.constant 1.0 : !kernels.tensor<N:2, f32>

// -----

func.func @f(%x: !kernels.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.launch: there is no function @missing
  kernels.launch @missing(%x)
  func.return
}

// -----

func.func private @g(!kernels.buffer<f64>)
func.func @f(%x: !kernels.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.launch: @g does not take one buffer for each of these tensors
  kernels.launch @g(%x)
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.alloc: its offset is negative
%0 = kernels.alloc at -64 : !kernels.tensor<N:4, f32>

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.require: a length uses 'N'; write ?N for a symbol
kernels.require N - 2 at_least_zero else "too short"
