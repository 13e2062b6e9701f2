// The errors for invalid uses of collectives and placements.

// RUN: DIAGNOSTICS | filecheck %s

// CHECK: rank 2 is not in the group
func.func @f(%x: !axes.tensor<N:5, f32>, %b: !axes.tensor<bool>) {
  %y = axes.all_reduce %x among [0, 1] as 2 : !axes.tensor<N:5, f32>
  func.return
}

// -----

// CHECK: a rank is listed twice
func.func @f(%x: !axes.tensor<N:5, f32>, %b: !axes.tensor<bool>) {
  %y = axes.all_reduce %x among [0, 0] as 0 : !axes.tensor<N:5, f32>
  func.return
}

// -----

// CHECK: its results must have the types of its operands
func.func @f(%x: !axes.tensor<N:5, f32>, %b: !axes.tensor<bool>) {
  %y = axes.all_reduce %x among [0, 1] as 0 : !axes.tensor<N:4, f32>
  func.return
}

// -----

// CHECK: its operands must all be one of f32, f64, i32, i64
func.func @f(%x: !axes.tensor<N:5, f32>, %b: !axes.tensor<bool>) {
  %y = axes.all_reduce %b among [0, 1] as 0 : !axes.tensor<bool>
  func.return
}

// -----

// CHECK: takes one tensor, and gives one
func.func @f(%x: !axes.tensor<N:5, f32>, %b: !axes.tensor<bool>) {
  %y = axes.rank_broadcast %x, %x among [0, 1] as 0 : !axes.tensor<N:5, f32>
  func.return
}

// -----

// CHECK: its result may differ from its operand only in the length of that axis
func.func @f(%x: !axes.tensor<N:5, f32>, %b: !axes.tensor<bool>) {
  %y = axes.rank_gather %x along N among [0, 1] as 0 : !axes.tensor<M:9, f32>
  func.return
}

// -----

// CHECK: this rank's share of 9 is 4, not 5
func.func @f(%x: !axes.tensor<N:5, f32>, %b: !axes.tensor<bool>) {
  %y = axes.rank_gather %x along N among [0, 1] as 1 : !axes.tensor<N:9, f32>
  func.return
}

// -----

// CHECK: needs a rank of at least 0, and a token of type <f32>
func.func @f(%x: !axes.tensor<N:5, f32>, %b: !axes.tensor<bool>) {
  %y = axes.receive %x from 0 : !axes.tensor<N:5, f32>
  func.return
}

// -----

// CHECK: expected two lengths of at least 1
func.func @f(%x: !axes.tensor<N:5, f32>) {
  %y = axes.neg %x {ng.placement = #axes<placement [0, 1] along N between [0, 1]>} : !axes.tensor<N:5, f32>
  func.return
}
