// The errors for invalid uses of axes.argsort and axes.sort.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.argsort: <N:4, f32> has no axis 'K'
  %0 = axes.argsort %x along K : !axes.tensor<N:4, i32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.argsort: the result is <N:4, i32>, but is declared <N:4, i64>
  %0 = axes.argsort %x along N : !axes.tensor<N:4, i64>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.sort: sorts two or more i64, not <N:4, f32>
  %0 = axes.sort %x along N : !axes.tensor<N:4, i64>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, i64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.sort: axis 'N' has fewer than 5 elements
  %0 = axes.sort %x along N : !axes.tensor<N:5, i64>
  func.return
}
