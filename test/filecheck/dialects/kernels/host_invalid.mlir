// The errors for invalid uses of the ops around kernels in an entry function.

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

// -----

func.func @f(%n: !kernels.tensor<i32>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.measure: takes one i64, not <i32>
  kernels.measure ?K = %n
  func.return
}

// -----

func.func @f(%n: !kernels.tensor<i64>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.measure: it sets a symbol, such as ?K, not 2*?K
  kernels.measure 2*?K = %n
  func.return
}

// -----

func.func @f(%n: !kernels.tensor<i64>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.alloc: ?K is used before it is measured, or after the end of that block
  %0 = kernels.alloc : !kernels.tensor<N:?K, f32>
  kernels.measure ?K = %n
  func.return
}

// -----

func.func @f(%x: !kernels.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.keep: keeps only what kernels.alloc gave
  kernels.keep %x as "y"
  func.return
}
