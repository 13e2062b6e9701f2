// RUN: ngraph-opt %s --split-input-file -p canonicalize | filecheck %s

// CHECK-LABEL: func.func @identities(
// CHECK-NEXT: func.return %x
func.func @identities(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.broadcast %x : !axes.tensor<N:4, f32>
  %1 = axes.reorder %0 : !axes.tensor<N:4, f32>
  %2 = axes.pad %1 along N by (0, 0) with 0.0 : !axes.tensor<N:4, f32>
  %3 = axes.reduce sum %2 over [] : !axes.tensor<N:4, f32>
  %4 = axes.rename %3 [N] to [N] : !axes.tensor<N:4, f32>
  %5 = axes.slice %4 along N from 0 : !axes.tensor<N:4, f32>
  %6 = axes.concat %5 along N : !axes.tensor<N:4, f32>
  %7 = axes.cast %6 : !axes.tensor<N:4, f32>
  %8 = axes.mul %7, %one : !axes.tensor<N:4, f32>
  %9 = axes.mul %one, %8 : !axes.tensor<N:4, f32>
  %10 = axes.div %9, %one : !axes.tensor<N:4, f32>
  %11 = axes.pow %10, %one : !axes.tensor<N:4, f32>
  func.return %11 : !axes.tensor<N:4, f32>
}

// -----

// The type is unchanged, but not the elements: -0.0 + 0.0 is 0.0.
// CHECK-LABEL: func.func @not_identities(
// CHECK: axes.add %x, %zero
// CHECK-NEXT: axes.slice
// CHECK-NEXT: axes.rename
// CHECK-NEXT: axes.div %one
func.func @not_identities(%x: !axes.tensor<N:4, M:4, f32>) -> !axes.tensor<N:4, M:4, f32> {
  %zero = axes.constant 0.0 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.add %x, %zero : !axes.tensor<N:4, M:4, f32>
  %1 = axes.slice %0 along N from 3 step -1 : !axes.tensor<N:4, M:4, f32>
  %2 = axes.rename %1 [N, M] to [M, N] : !axes.tensor<N:4, M:4, f32>
  %3 = axes.div %one, %2 : !axes.tensor<N:4, M:4, f32>
  func.return %3 : !axes.tensor<N:4, M:4, f32>
}

// -----

// A factor of one that adds an axis is not an identity.
// CHECK-LABEL: func.func @broadcasting_one(
// CHECK: axes.mul %x, %one
func.func @broadcasting_one(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %one = axes.constant 1.0 : !axes.tensor<F:8, f32>
  %0 = axes.mul %x, %one : !axes.tensor<N:4, F:8, f32>
  func.return %0 : !axes.tensor<N:4, F:8, f32>
}

// -----

// Nor is one whose length has yet to be checked.
// CHECK-LABEL: func.func @unproven(
// CHECK: axes.mul %x, %one
func.func @unproven(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %one = axes.constant 1.0 : !axes.tensor<N:4, f32>
  %0 = axes.mul %x, %one : !axes.tensor<N:?, f32>
  func.return %0 : !axes.tensor<N:?, f32>
}

// -----

// CHECK-LABEL: func.func @renames(
// CHECK-NEXT: axes.rename %x [N] to [B]
// CHECK-NEXT: func.return
func.func @renames(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<B:4, f32> {
  %0 = axes.rename %x [N] to [A] : !axes.tensor<A:4, f32>
  %1 = axes.rename %0 [A] to [B] : !axes.tensor<B:4, f32>
  func.return %1 : !axes.tensor<B:4, f32>
}

// -----

// CHECK-LABEL: func.func @inverse_renames(
// CHECK-NEXT: func.return %x
func.func @inverse_renames(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.rename %x [N] to [A] : !axes.tensor<A:4, f32>
  %1 = axes.rename %0 [A] to [N] : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// CHECK-LABEL: func.func @broadcasts(
// CHECK-NEXT: axes.broadcast %x : !axes.tensor<F:8, N:4, f32>
// CHECK-NEXT: func.return
func.func @broadcasts(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<F:8, N:4, f32> {
  %0 = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %1 = axes.reorder %0 : !axes.tensor<F:8, N:4, f32>
  func.return %1 : !axes.tensor<F:8, N:4, f32>
}

// -----

// Squares and cubes are multiplied out, and no other power.
// CHECK-LABEL: func.func @powers(
// CHECK: [[SQUARE:%\w+]] = axes.mul %x, %x
// CHECK-NEXT: [[PART:%\w+]] = axes.mul [[SQUARE]], [[SQUARE]]
// CHECK-NEXT: [[CUBE:%\w+]] = axes.mul [[PART]], [[SQUARE]]
// CHECK-NEXT: axes.pow [[CUBE]], %four
func.func @powers(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %three = axes.constant 3.0 : !axes.tensor<f32>
  %four = axes.constant 4.0 : !axes.tensor<f32>
  %0 = axes.pow %x, %two : !axes.tensor<N:4, f32>
  %1 = axes.pow %0, %three : !axes.tensor<N:4, f32>
  %2 = axes.pow %1, %four : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}

// -----

// CHECK-LABEL: func.func @dead(
// CHECK-NEXT: func.return %x
func.func @dead(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  %1 = axes.log %0 : !axes.tensor<N:4, f32>
  func.return %x : !axes.tensor<N:4, f32>
}

// -----

// A stack that nothing uses goes, with the ops behind it.
// CHECK-LABEL: func.func @unused_stack(
// CHECK-NEXT: {{%\w+}}, [[KEPT:%\w+]] = axes.scan [T:5] reverse carrying (%start)
// CHECK-NOT: axes.exp
// CHECK: axes.yield %next, %h{{$}}
// CHECK: func.return [[KEPT]]
func.func @unused_stack(%start: !axes.tensor<f32>) -> !axes.tensor<T:5, f32> {
  %last, %unused, %used = axes.scan [T:5] reverse carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.neg %h : !axes.tensor<f32>
    %y = axes.exp %h : !axes.tensor<f32>
    axes.yield %next, %y, %h
  } : !axes.tensor<f32>, !axes.tensor<T:5, f32>, !axes.tensor<T:5, f32>
  func.return %used : !axes.tensor<T:5, f32>
}

// -----

// A carried value stays though its result is unused, since the next step reads it.
// CHECK-LABEL: func.func @unused_carried(
// CHECK-NEXT: %last, %used = axes.scan [T:5] carrying (%start)
// CHECK: axes.yield %next, %h
func.func @unused_carried(%start: !axes.tensor<f32>) -> !axes.tensor<T:5, f32> {
  %last, %used = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.neg %h : !axes.tensor<f32>
    axes.yield %next, %h
  } : !axes.tensor<f32>, !axes.tensor<T:5, f32>
  func.return %used : !axes.tensor<T:5, f32>
}
