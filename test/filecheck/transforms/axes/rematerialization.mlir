// RUN: ngraph-opt %s --split-input-file -p differentiate,cse | filecheck %s

// The inner exp is computed again, from a barrier that keeps it apart. The checkpoint's result is kept.
// CHECK-LABEL: func.func @checkpoint(
// CHECK: axes.exp %x
// CHECK: %y = axes.exp
// CHECK: axes.mul {{.*}}%y
// CHECK: [[BARRIER:%\w+]] = axes.barrier %x
// CHECK-NEXT: axes.exp [[BARRIER]]
// CHECK-NOT: axes.checkpoint
func.func @checkpoint(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %h = axes.exp %x : !axes.tensor<N:4, f32>
  %y = axes.exp %h : !axes.tensor<N:4, f32>
  %c = axes.checkpoint %y from %x : !axes.tensor<N:4, f32>
  %dx = axes.grad %c times %x by %x : !axes.tensor<N:4, f32>
  func.return %dx : !axes.tensor<N:4, f32>
}

// -----

// The scores of each block of queries are computed again, for the keys that it sees.
// CHECK-LABEL: func.func @long_attention(
// CHECK: axes.attention
// CHECK: axes.scan [block:4]
// CHECK: axes.measure ?first_query
// CHECK: axes.dot {{.*}} : !axes.tensor<Q:128, K:min(512, ?first_query + 128), f32>
// CHECK: axes.update_slice
func.func @long_attention(%q: !axes.tensor<Q:512, D:8, f32>, %k: !axes.tensor<K:512, D:8, f32>)
    -> !axes.tensor<Q:512, D:8, f32> {
  %s = axes.dot %q, %k over [D] : !axes.tensor<Q:512, K:512, f32>
  %y = axes.attention %s, %k over K safe band Q to 0 : !axes.tensor<Q:512, D:8, f32>
  %dq = axes.grad %y times %q by %q : !axes.tensor<Q:512, D:8, f32>
  func.return %dq : !axes.tensor<Q:512, D:8, f32>
}
