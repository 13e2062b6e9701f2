// RUN: DIAGNOSTICS -p expand-math | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.exp: expand-math works on the loops level, which has no such op
  %0 = axes.exp %x : !axes.tensor<N:4, F:8, f32>
  func.return
}
