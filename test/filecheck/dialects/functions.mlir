// A round trip through the printer and the parser, for the marks on a function's arguments and results.

// RUN: ROUNDTRIP

// CHECK: func.func @step(
// CHECK-SAME: -> (!axes.tensor<f32> {ng.name = "loss"}, !axes.tensor<N:4, f32> {ng.updates = 1 : i64})
func.func @step(%x: !axes.tensor<f32>, %w: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<f32> {ng.name = "loss"}, !axes.tensor<N:4, f32> {ng.updates = 1}) {
  func.return %x, %w : !axes.tensor<f32>, !axes.tensor<N:4, f32>
}

// -----

// CHECK: func.func @noise(%call: !axes.tensor<u64> {ng.call})
func.func @noise(%call: !axes.tensor<u64> {ng.call}) -> !axes.tensor<N:4, f32> {
  %0 = axes.random %call : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}
