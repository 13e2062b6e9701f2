// The errors for invalid uses of the marks on a function's arguments and results.

// RUN: DIAGNOSTICS | filecheck %s

// CHECK: :[[# @LINE + 1]]:1: func.func: argument 0 can be updated by one result, of its own type
func.func @f(%w: !axes.tensor<f32>, %x: !axes.tensor<f64>) -> (!axes.tensor<f64> {ng.updates = 0}) {
  func.return %x : !axes.tensor<f64>
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: argument 0 can be updated by one result, of its own type
func.func @f(%w: !axes.tensor<f32>)
    -> (!axes.tensor<f32> {ng.updates = 0}, !axes.tensor<f32> {ng.updates = 0}) {
  func.return %w, %w : !axes.tensor<f32>, !axes.tensor<f32>
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: argument 1 can be updated by one result, of its own type
func.func @f(%w: !axes.tensor<f32>) -> (!axes.tensor<f32> {ng.updates = 1}) {
  func.return %w : !axes.tensor<f32>
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: argument -1 can be updated by one result, of its own type
func.func @f(%w: !axes.tensor<f32>) -> (!axes.tensor<f32> {ng.updates = -1}) {
  func.return %w : !axes.tensor<f32>
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: ng.call can mark only the last input, which must be one u64
func.func @f(%call: !axes.tensor<N:1000, u64> {ng.call}) {
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: ng.call can mark only the last input, which must be one u64
func.func @f(%call: !axes.tensor<u64> {ng.call}, %x: !axes.tensor<u64>) {
  func.return
}
