// RUN: ngraph-opt %s --split-input-file -p canonicalize | filecheck %s

// The broadcast sinks below the exponential, which is then taken once for all rows.
// CHECK-LABEL: func.func @elementwise(
// CHECK-NEXT: [[ONCE:%\w+]] = axes.exp %x : !axes.tensor<F:8, f32>
// CHECK-NEXT: axes.broadcast [[ONCE]] : !axes.tensor<N:?, F:8, f32>
// CHECK-NEXT: func.return
func.func @elementwise(%x: !axes.tensor<F:8, f32>, %like: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, F:8, f32> {
  %0 = axes.broadcast %x : !axes.tensor<N:?, F:8, f32>
  %1 = axes.exp %0 : !axes.tensor<N:?, F:8, f32>
  func.return %1 : !axes.tensor<N:?, F:8, f32>
}

// -----

// The other operand brings the added axis, so no broadcast is left.
// CHECK-LABEL: func.func @implicit(
// CHECK-NEXT: axes.add %x, %b : !axes.tensor<N:4, F:8, f32>
// CHECK-NEXT: func.return
func.func @implicit(%x: !axes.tensor<N:4, F:8, f32>, %b: !axes.tensor<F:8, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %0 = axes.broadcast %b : !axes.tensor<N:4, F:8, f32>
  %1 = axes.add %x, %0 : !axes.tensor<N:4, F:8, f32>
  func.return %1 : !axes.tensor<N:4, F:8, f32>
}

// -----

// A splat, which is a constant of one number, counts as a broadcast.
// CHECK-LABEL: func.func @splat(
// CHECK-NEXT: [[TWO:%\w+]] = axes.constant 2.0 : !axes.tensor<f32>
// CHECK-NEXT: axes.mul %x, [[TWO]]
// CHECK-NEXT: func.return
func.func @splat(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %two = axes.constant 2.0 : !axes.tensor<N:4, f32>
  %0 = axes.mul %x, %two : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// Multiplying by a splat of ones that adds an axis becomes a broadcast.
// CHECK-LABEL: func.func @broadcasting_one(
// CHECK-NEXT: axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
// CHECK-NEXT: func.return
func.func @broadcasting_one(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %one = axes.constant 1.0 : !axes.tensor<F:8, f32>
  %0 = axes.mul %x, %one : !axes.tensor<N:4, F:8, f32>
  func.return %0 : !axes.tensor<N:4, F:8, f32>
}

// -----

// A constant of several different numbers does not count as a broadcast.
// CHECK-LABEL: func.func @listed_constant(
// CHECK-NEXT: %c = axes.constant [2.0, 3.0] : !axes.tensor<N:2, f32>
// CHECK-NEXT: axes.mul %x, %c
func.func @listed_constant(%x: !axes.tensor<N:2, f32>) -> !axes.tensor<N:2, f32> {
  %c = axes.constant [2.0, 3.0] : !axes.tensor<N:2, f32>
  %0 = axes.mul %x, %c : !axes.tensor<N:2, f32>
  func.return %0 : !axes.tensor<N:2, f32>
}

// -----

// The broadcast stays for its other user.
// CHECK-LABEL: func.func @other_use(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.exp %x : !axes.tensor<F:8, f32>
func.func @other_use(%x: !axes.tensor<F:8, f32>) -> (!axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, F:8, f32>) {
  %wide = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %0 = axes.exp %wide : !axes.tensor<N:4, F:8, f32>
  func.return %wide, %0 : !axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, F:8, f32>
}

// -----

// The broadcast is not sunk, since the sum checks at run time that ?N is 4.
// CHECK-LABEL: func.func @checked_user(
// CHECK-NEXT: %wide = axes.broadcast %b : !axes.tensor<N:4, f32>
// CHECK-NEXT: axes.add %x, %wide
func.func @checked_user(%x: !axes.tensor<N:?, f32>, %b: !axes.tensor<f32>) -> !axes.tensor<N:4, f32> {
  %wide = axes.broadcast %b : !axes.tensor<N:4, f32>
  %0 = axes.add %x, %wide : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The broadcast is not sunk, since the broadcast checks at run time that ?F is 8.
// CHECK-LABEL: func.func @checked_broadcast(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.exp %wide
func.func @checked_broadcast(%x: !axes.tensor<F:?, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %wide = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %0 = axes.exp %wide : !axes.tensor<N:4, F:8, f32>
  func.return %0 : !axes.tensor<N:4, F:8, f32>
}

// -----

// The splat is not shrunk, since it checks at run time that its length is not negative.
// CHECK-LABEL: func.func @checked_splat(
// CHECK-NEXT: %two = axes.constant 2.0 : !axes.tensor<M:?N - 3, f32>
// CHECK-NEXT: axes.exp %two
func.func @checked_splat(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<M:?N - 3, f32> {
  %two = axes.constant 2.0 : !axes.tensor<M:?N - 3, f32>
  %0 = axes.exp %two : !axes.tensor<M:?N - 3, f32>
  func.return %0 : !axes.tensor<M:?N - 3, f32>
}

// -----

// The broadcast sinks below a reduction of another axis, since each row has the same sum.
// CHECK-LABEL: func.func @reduction(
// CHECK-NEXT: [[ONCE:%\w+]] = axes.reduce sum %x over [F] : !axes.tensor<f32>
// CHECK-NEXT: axes.broadcast [[ONCE]] : !axes.tensor<N:4, f32>
func.func @reduction(%x: !axes.tensor<F:8, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %1 = axes.reduce sum %0 over [F] : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// The broadcast is not sunk, since the added axis is the one that is summed over.
// CHECK-LABEL: func.func @reduced_axis(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.reduce sum %wide over [N]
func.func @reduced_axis(%x: !axes.tensor<F:8, f32>) -> !axes.tensor<F:8, f32> {
  %wide = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %0 = axes.reduce sum %wide over [N] : !axes.tensor<F:8, f32>
  func.return %0 : !axes.tensor<F:8, f32>
}

// -----

// The broadcast sinks below a dot, since each row has the same product.
// CHECK-LABEL: func.func @dot(
// CHECK-NEXT: [[ONCE:%\w+]] = axes.dot %x, %w over [F] : !axes.tensor<H:2, f32>
// CHECK-NEXT: axes.broadcast [[ONCE]] : !axes.tensor<N:4, H:2, f32>
func.func @dot(%x: !axes.tensor<F:8, f32>, %w: !axes.tensor<F:8, H:2, f32>) -> !axes.tensor<N:4, H:2, f32> {
  %0 = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %1 = axes.dot %0, %w over [F] : !axes.tensor<N:4, H:2, f32>
  func.return %1 : !axes.tensor<N:4, H:2, f32>
}

// -----

// The broadcast is not sunk, since a dot needs the axis that it sums over in both operands.
// CHECK-LABEL: func.func @contracted_axis(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.dot %wide, %w
func.func @contracted_axis(%x: !axes.tensor<N:4, f32>, %w: !axes.tensor<F:8, f32>) -> !axes.tensor<N:4, f32> {
  %wide = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %0 = axes.dot %wide, %w over [F] : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The broadcast is not sunk, since the other operand varies along the added axis.
// CHECK-LABEL: func.func @batch_axis(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.dot %wide, %w
func.func @batch_axis(%x: !axes.tensor<F:8, f32>, %w: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, f32> {
  %wide = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %0 = axes.dot %wide, %w over [F] : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The broadcast sinks below a convolution, since each image of the batch is the same.
// CHECK-LABEL: func.func @convolution(
// CHECK-NEXT: [[ONCE:%\w+]] = axes.conv %x, %w {{.*}} : !axes.tensor<H:6, f32>
// CHECK-NEXT: axes.broadcast [[ONCE]] : !axes.tensor<N:4, H:6, f32>
func.func @convolution(%x: !axes.tensor<H:8, f32>, %w: !axes.tensor<R:3, f32>) -> !axes.tensor<N:4, H:6, f32> {
  %0 = axes.broadcast %x : !axes.tensor<N:4, H:8, f32>
  %1 = axes.conv %0, %w over [] sliding [R:3 along H] : !axes.tensor<N:4, H:6, f32>
  func.return %1 : !axes.tensor<N:4, H:6, f32>
}

// -----

// The broadcast is not sunk, since a window slides along the added axis, and covers fewer elements at the ends.
// CHECK-LABEL: func.func @sliding_axis(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.pool sum %wide
func.func @sliding_axis(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, H:8, f32> {
  %wide = axes.broadcast %x : !axes.tensor<N:4, H:8, f32>
  %0 = axes.pool sum %wide sliding [R:3 along H pad (1, 1)] : !axes.tensor<N:4, H:8, f32>
  func.return %0 : !axes.tensor<N:4, H:8, f32>
}

// -----

// A merge that adds an axis of length 1 becomes a broadcast.
// CHECK-LABEL: func.func @added_axis(
// CHECK-NEXT: axes.broadcast %x : !axes.tensor<N:4, U:1, f32>
// CHECK-NEXT: func.return
func.func @added_axis(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, U:1, f32> {
  %0 = axes.merge %x [] into U : !axes.tensor<N:4, U:1, f32>
  func.return %0 : !axes.tensor<N:4, U:1, f32>
}

// -----

// The merge stays, since it checks at run time that ?N is 1.
// CHECK-LABEL: func.func @checked_added_axis(
// CHECK-NEXT: axes.merge %x [] into U
func.func @checked_added_axis(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, U:?N, f32> {
  %0 = axes.merge %x [] into U : !axes.tensor<N:?, U:?N, f32>
  func.return %0 : !axes.tensor<N:?, U:?N, f32>
}

// -----

// An exporter's axis of length 1 cancels with the op that drops it.
// CHECK-LABEL: func.func @kept_dimension(
// CHECK-NEXT: axes.sqrt %x : !axes.tensor<N:4, f32>
// CHECK-NEXT: func.return
func.func @kept_dimension(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.merge %x [] into U : !axes.tensor<N:4, U:1, f32>
  %1 = axes.sqrt %0 : !axes.tensor<N:4, U:1, f32>
  %2 = axes.split %1 U into [] : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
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

// A rename of a broadcast renames only the operand's own axis, here to the name that the added one had.
// CHECK-LABEL: func.func @renamed(
// CHECK-NEXT: [[RENAMED:%\w+]] = axes.rename %x [F] to [N] : !axes.tensor<N:8, f32>
// CHECK-NEXT: axes.broadcast [[RENAMED]] : !axes.tensor<F:4, N:8, f32>
// CHECK-NEXT: func.return
func.func @renamed(%x: !axes.tensor<F:8, f32>) -> !axes.tensor<F:4, N:8, f32> {
  %0 = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %1 = axes.rename %0 [N, F] to [F, N] : !axes.tensor<F:4, N:8, f32>
  func.return %1 : !axes.tensor<F:4, N:8, f32>
}

// -----

// A slice or a split of the added axis is absorbed into the broadcast.
// CHECK-LABEL: func.func @views_of_added_axis(
// CHECK-NEXT: axes.broadcast %x : !axes.tensor<A:2, B:2, F:8, f32>
// CHECK-NEXT: func.return
func.func @views_of_added_axis(%x: !axes.tensor<F:8, f32>) -> !axes.tensor<A:2, B:2, F:8, f32> {
  %0 = axes.broadcast %x : !axes.tensor<N:6, F:8, f32>
  %1 = axes.slice %0 along N from 1 : !axes.tensor<N:4, F:8, f32>
  %2 = axes.split %1 N into [A, B] : !axes.tensor<A:2, B:2, F:8, f32>
  func.return %2 : !axes.tensor<A:2, B:2, F:8, f32>
}

// -----

// The merge is not absorbed, since it also re-indexes the operand's own axis.
// CHECK-LABEL: func.func @tiling(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.merge %wide
func.func @tiling(%x: !axes.tensor<F:8, f32>) -> !axes.tensor<G:32, f32> {
  %wide = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %0 = axes.merge %wide [N, F] into G : !axes.tensor<G:32, f32>
  func.return %0 : !axes.tensor<G:32, f32>
}

// -----

// A pad is not absorbed, since its fill is not a copy of the operand.
// CHECK-LABEL: func.func @padded(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.pad %wide
func.func @padded(%x: !axes.tensor<F:8, f32>) -> !axes.tensor<N:5, F:8, f32> {
  %wide = axes.broadcast %x : !axes.tensor<N:4, F:8, f32>
  %0 = axes.pad %wide along N by (1, 0) with 0.0 : !axes.tensor<N:5, F:8, f32>
  func.return %0 : !axes.tensor<N:5, F:8, f32>
}

// -----

// The slice is not absorbed, since it checks at run time that ?N is at least 2.
// CHECK-LABEL: func.func @checked_view(
// CHECK-NEXT: %wide = axes.broadcast %x
// CHECK-NEXT: axes.slice %wide
func.func @checked_view(%x: !axes.tensor<F:8, f32>, %like: !axes.tensor<N:?, f32>) -> !axes.tensor<N:2, F:8, f32> {
  %wide = axes.broadcast %x : !axes.tensor<N:?, F:8, f32>
  %0 = axes.slice %wide along N from 0 : !axes.tensor<N:2, F:8, f32>
  func.return %0 : !axes.tensor<N:2, F:8, f32>
}
