// RUN: ngraph-opt %s --split-input-file -p recognize-attention | filecheck %s

// A view of the weights becomes a view of the scores.
// CHECK-LABEL: func.func @renamed(
// CHECK-NEXT: [[SCORES:%\w+]] = axes.rename %s
// CHECK-NEXT: axes.attention [[SCORES]], %v over J :
func.func @renamed(%s: !axes.tensor<Q:4, K:8, f32>, %v: !axes.tensor<J:8, F:2, f32>) -> !axes.tensor<Q:4, F:2, f32> {
  %0 = axes.softmax %s over [K] : !axes.tensor<Q:4, K:8, f32>
  %1 = axes.rename %0 [K] to [J] : !axes.tensor<Q:4, J:8, f32>
  %2 = axes.dot %1, %v over [J] : !axes.tensor<Q:4, F:2, f32>
  func.return %2 : !axes.tensor<Q:4, F:2, f32>
}

// -----

// CHECK-LABEL: func.func @weights_are_returned(
// CHECK-NOT: axes.attention
func.func @weights_are_returned(%s: !axes.tensor<Q:4, K:8, f32>, %v: !axes.tensor<K:8, f32>)
    -> (!axes.tensor<Q:4, f32>, !axes.tensor<Q:4, K:8, f32>) {
  %0 = axes.softmax %s over [K] : !axes.tensor<Q:4, K:8, f32>
  %1 = axes.dot %0, %v over [K] : !axes.tensor<Q:4, f32>
  func.return %1, %0 : !axes.tensor<Q:4, f32>, !axes.tensor<Q:4, K:8, f32>
}
