// RUN: ngraph-opt %s --split-input-file -p 'axes-to-kernels,tile-blocks,assign-layouts{target=sm_90}' \
// RUN:   | filecheck %s

// A constant right operand is packed in panels as wide as the tile.
// CHECK-LABEL: func.func @constant(
// CHECK: [[PACKED:%\w+]] = kernels.kernel [panel:2, F:64, lane:32]
// CHECK: tile [32, 32]
// CHECK: kernels.read [[PACKED]][column floordiv 32, F, column mod 32]
func.func @constant(%x: !axes.tensor<N:64, F:64, f32>) -> !axes.tensor<N:64, H:64, f32> {
  %0 = axes.weight "w" : !axes.tensor<H:64, F:64, f32>
  %1 = axes.dot %x, %0 over [F] : !axes.tensor<N:64, H:64, f32>
  func.return %1 : !axes.tensor<N:64, H:64, f32>
}

// -----

// A right operand that is not constant is read in place, even if it is contiguous along its sum.
// CHECK-LABEL: func.func @transposed(
// CHECK-NEXT: tile [32, 32] block [1, 1] ->
// CHECK: kernels.read %w[column, F]
// CHECK-NOT: kernels.kernel
// CHECK: func.return
func.func @transposed(%x: !axes.tensor<N:64, F:64, f32>, %w: !axes.tensor<H:64, F:64, f32>)
    -> !axes.tensor<N:64, H:64, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:64, H:64, f32>
  func.return %0 : !axes.tensor<N:64, H:64, f32>
}

// -----

// A tensor that passes between two tiled kernels is not blocked.
// CHECK-LABEL: func.func @chain(
// CHECK-NEXT: [[H:%\w+]] = kernels.kernel {{.*}} -> (%out: !kernels.tensor<N:64, H:32, f32>)
// CHECK: kernels.read [[H]][row, H]
func.func @chain(%x: !axes.tensor<N:64, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>, %v: !axes.tensor<H:32, K:64, f32>)
    -> !axes.tensor<N:64, K:64, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:64, H:32, f32>
  %1 = axes.dot %0, %v over [H] : !axes.tensor<N:64, K:64, f32>
  func.return %1 : !axes.tensor<N:64, K:64, f32>
}

// -----

// The sum follows the image's memory order, so channels that are contiguous go last.
// CHECK-LABEL: func.func @channels_last(
// CHECK: kernels.stage [R:3, S:3, C:8] reduce [sum]
func.func @channels_last(%x: !axes.tensor<H:14, W:14, C:8, f32>, %w: !axes.tensor<R:3, S:3, C:8, K:32, f32>)
    -> !axes.tensor<H:12, W:12, K:32, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H, S:3 along W] : !axes.tensor<H:12, W:12, K:32, f32>
  func.return %0 : !axes.tensor<H:12, W:12, K:32, f32>
}

// -----

// Channels that have the largest stride go first in the sum.
// CHECK-LABEL: func.func @channels_first(
// CHECK: kernels.stage [C:8, R:3, S:3] reduce [sum]
func.func @channels_first(%x: !axes.tensor<C:8, H:14, W:14, f32>, %w: !axes.tensor<R:3, S:3, C:8, K:32, f32>)
    -> !axes.tensor<H:12, W:12, K:32, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H, S:3 along W] : !axes.tensor<H:12, W:12, K:32, f32>
  func.return %0 : !axes.tensor<H:12, W:12, K:32, f32>
}
