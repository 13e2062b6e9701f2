// The errors for invalid uses of the view ops.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.broadcast: the result is <N:4, F:8, f32>, but is declared <N:4, f32>
  %0 = axes.broadcast %x : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.reorder: axis 'F' of the result has length 8, not 4
  %0 = axes.reorder %x : !axes.tensor<F:4, N:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.rename: needs one new name for each of [N, F]
  %0 = axes.rename %x [N, F] to [A] : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.rename: the result would have two axes of one name
  %0 = axes.rename %x [N] to [F] : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.split: axis 'F' has length 8, but its parts multiply to 9
  %0 = axes.split %x F into [A, B] : !axes.tensor<N:4, A:3, B:3, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.merge: the result would have two axes of one name
  %0 = axes.merge %x [F] into N : !axes.tensor<N:32, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.slice: the slice reaches position 8 of axis 'F', whose length is 8
  %0 = axes.slice %x along F from 1 : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.slice: the slice reaches position -1 of axis 'F', whose length is 8
  %0 = axes.slice %x along F from 6 step -1 : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pad: cannot pad by -1; to shorten an axis, slice it
  %0 = axes.pad %x along F by (-1, 1) with 0.0 : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pad: expected one number, not a list
  %0 = axes.pad %x along F by (0, 0) with [0.0] : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pad: 0.5 is not a value of type i32
  %0 = axes.pad %x along N by (0, 0) with 0.5 : !axes.tensor<N:4, i32>
  func.return
}
