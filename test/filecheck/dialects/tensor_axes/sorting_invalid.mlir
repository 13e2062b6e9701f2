// The errors for invalid uses of axes.argsort.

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
