// The errors for invalid uses of attention.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%s: !axes.tensor<Q:4, K:8, f32>, %v: !axes.tensor<K:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.attention: a band needs an axis of queries, and a bound
  %0 = axes.attention %s, %v over K band Q : !axes.tensor<Q:4, f32>
  func.return
}
