// The errors for invalid uses of axes.random.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%key: !axes.tensor<i64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.random: takes a key of type <u64>, and gives f32 or f64
  %0 = axes.random %key : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%key: !axes.tensor<u64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.random: takes a key of type <u64>, and gives f32 or f64
  %0 = axes.random %key : !axes.tensor<N:4, i32>
  func.return
}
