// The errors for invalid uses of concat, gather and scatter.

// RUN: DIAGNOSTICS | filecheck %s

// CHECK: :[[# @LINE + 1]]:1: axes.concat: needs at least one operand
%0 = axes.concat along N : !axes.tensor<N:0, f32>

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>, %y: !axes.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.concat: <N:4, F:8, f32> and <N:4, f32> do not have the same axes
  %0 = axes.concat %x, %y along N : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>, %y: !axes.tensor<N:4, F:9, f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.concat: axis 'F' has different lengths in <N:4, F:8, f32> and <N:4, F:9, f32>; if these are different axes, rename one
  %0 = axes.concat %x, %y along N : !axes.tensor<N:8, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>, %i: !axes.tensor<i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.gather: needs one index tensor for each of the axes [N, F]
  %0 = axes.gather %x at %i along [N, F] : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>, %i: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.gather: works on integers, not on f32
  %0 = axes.gather %x at %i along [N] : !axes.tensor<F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<V:9, f32>, %i: !axes.tensor<N:4, i32>, %u: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scatter_add: the updates must have the axes of <N:4, f32>, but are <f32>
  %0 = axes.scatter_add %u onto %x at %i along [V] : !axes.tensor<V:9, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<V:9, f32>, %i: !axes.tensor<N:4, i32>, %u: !axes.tensor<N:5, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scatter_add: axis 'N' has different lengths in <N:5, f32> and <N:4, i32>
  %0 = axes.scatter_add %u onto %x at %i along [V] : !axes.tensor<V:9, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<V:9, bool>, %i: !axes.tensor<i32>, %u: !axes.tensor<bool>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scatter_add: works on numbers, not on bool
  %0 = axes.scatter_add %u onto %x at %i along [V] : !axes.tensor<V:9, bool>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<V:4, f32>, %new: !axes.tensor<f32>, %i: !axes.tensor<i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scatter: 'sum' is not a scatter; choose from last, prod, max, min
  %0 = axes.scatter sum %new onto %x at %i along [V] : !axes.tensor<V:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<V:4, bool>, %new: !axes.tensor<bool>, %i: !axes.tensor<i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scatter: works on numbers, not on bool
  %0 = axes.scatter prod %new onto %x at %i along [V] : !axes.tensor<V:4, bool>
  func.return
}
