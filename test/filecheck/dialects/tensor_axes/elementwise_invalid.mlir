// The errors for invalid uses of the elementwise ops.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.add: takes 2 operands, but has 1
  %0 = axes.add %x : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.where: the condition must be bool, but is f32
  %0 = axes.where %x, %x, %x : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>, %y: !axes.tensor<f64>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.add: operands have different element types, f32 and f64; convert one with axes.cast
  %0 = axes.add %x, %y : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.exp: works on floats, not on i32
  %0 = axes.exp %x : !axes.tensor<N:4, i32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.not: works on integers or bools, not on f32
  %0 = axes.not %x : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, bool>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.neg: works on numbers, not on bool
  %0 = axes.neg %x : !axes.tensor<N:4, bool>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.less: the result is <N:4, F:8, bool>, but is declared <N:4, F:8, f32>
  %0 = axes.less %x, %x : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.neg: the result is <N:4, F:8, f32>, but is declared <N:4, f32>
  %0 = axes.neg %x : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.neg: axis 'N' of the result has length 4, not 5
  %0 = axes.neg %x : !axes.tensor<N:5, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>, %y: !axes.tensor<F:9, f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.add: axis 'F' has different lengths in <N:4, F:8, f32> and <F:9, f32>; if these are different axes, rename one
  %0 = axes.add %x, %y : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.shift_right: works on unsigned integers, not on i32
  %0 = axes.shift_right %x, %x : !axes.tensor<i32>
  func.return
}
