// The errors for invalid uses of axes.grad.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<f32>, %seed: !axes.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.grad: the seed <N:4, f32> has an axis that <f32> lacks
  %0 = axes.grad %x times %seed by %x : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, f32>, %seed: !axes.tensor<N:5, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.grad: axis 'N' has different lengths in <N:4, f32> and <N:5, f32>
  %0 = axes.grad %x times %seed by %x : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<f32>, %seed: !axes.tensor<f64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.grad: operands have different element types, f32 and f64
  %0 = axes.grad %x times %seed by %x : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<f32>, %i: !axes.tensor<i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.grad: works on floats, not on i32
  %0 = axes.grad %x times %x by %i : !axes.tensor<i32>
  func.return
}
