// RUN: ngraph-opt %s -p orient-loops,canonicalize | filecheck %s

// The step computes its value with the batch first, and the caller still sees the old order.
// CHECK-LABEL: func.func @batch_last(
// CHECK-NEXT: [[START:%\w+]] = axes.reorder %start : !axes.tensor<N:4, H:8, f32>
// CHECK-NEXT: [[STACK:%\w+]] = axes.scan [T:5] carrying ([[START]])
// CHECK: %next = axes.tanh %product : !axes.tensor<N:4, H:8, f32>
// CHECK-NEXT: axes.yield %next, %next
// CHECK: axes.reorder [[STACK]] : !axes.tensor<T:5, H:8, N:4, f32>
func.func @batch_last(%start: !axes.tensor<H:8, N:4, f32>, %w: !axes.tensor<H:8, G:8, f32>)
    -> !axes.tensor<T:5, H:8, N:4, f32> {
  %last, %all = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<H:8, N:4, f32>):
    %g = axes.rename %h [H] to [G] : !axes.tensor<G:8, N:4, f32>
    %product = axes.dot %w, %g over [G] : !axes.tensor<H:8, N:4, f32>
    %next = axes.tanh %product : !axes.tensor<H:8, N:4, f32>
    axes.yield %next, %next
  } : !axes.tensor<H:8, N:4, f32>, !axes.tensor<T:5, H:8, N:4, f32>
  func.return %all : !axes.tensor<T:5, H:8, N:4, f32>
}

// The scan stays as it is: without a weight, nothing says which axis is the batch.
// CHECK-LABEL: func.func @no_weight(
// CHECK-NEXT: axes.scan [T:5] carrying (%start)
func.func @no_weight(%start: !axes.tensor<H:8, N:4, f32>) -> !axes.tensor<H:8, N:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<H:8, N:4, f32>):
    %next = axes.tanh %h : !axes.tensor<H:8, N:4, f32>
    axes.yield %next
  } : !axes.tensor<H:8, N:4, f32>
  func.return %last : !axes.tensor<H:8, N:4, f32>
}
