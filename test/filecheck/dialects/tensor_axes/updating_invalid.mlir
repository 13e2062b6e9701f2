// The errors for invalid updates of a slice.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:8, f32>, %part: !axes.tensor<M:2, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.update_slice: <N:8, f32> and <M:2, f32> do not have the same axes
  %0 = axes.update_slice %part into %x along [N] from [0] step [1] : !axes.tensor<N:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:8, f32>, %part: !axes.tensor<N:2, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.update_slice: needs one start and one step for each axis
  %0 = axes.update_slice %part into %x along [N] from [0, 1] step [1] : !axes.tensor<N:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:8, f32>, %part: !axes.tensor<N:2, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.update_slice: each step must be a number other than 0
  %0 = axes.update_slice %part into %x along [N] from [0] step [0] : !axes.tensor<N:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:8, f32>, %part: !axes.tensor<N:2, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.update_slice: the slice reaches position 8 of axis 'N'
  %0 = axes.update_slice %part into %x along [N] from [7] step [1] : !axes.tensor<N:8, f32>
  func.return
}
