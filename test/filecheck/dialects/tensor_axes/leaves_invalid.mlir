// The errors for invalid uses of the ops without operands.

// RUN: DIAGNOSTICS | filecheck %s

// CHECK: :[[# @LINE + 1]]:1: axes.constant: a list of shape [3] does not fill <N:2, i32>
%0 = axes.constant [1, 2, 3] : !axes.tensor<N:2, i32>

// -----

func.func @f(%x: !axes.tensor<N:?, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.weight: a weight's lengths must be fixed
  %0 = axes.weight "w" : !axes.tensor<N:?, f32>
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.iota: <N:4, i32> has no axis 'T'
%0 = axes.iota along T : !axes.tensor<N:4, i32>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.iota: works on numbers, not on bool
%0 = axes.iota along N : !axes.tensor<N:4, bool>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.length: a length uses 'N'; write ?N for a symbol
%0 = axes.length N : !axes.tensor<i32>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.length: works on numbers, not on bool
%0 = axes.length 3 : !axes.tensor<bool>
