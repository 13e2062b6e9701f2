// RUN: ngraph-opt %s -p 'layout-pipeline{target=x86-64-v3}' | filecheck %s

// A weight's gradient reads both operands transposed. Its tasks pack both, and the update is its epilogue.
// CHECK-LABEL: func.func @weight_gradient(
// CHECK-NEXT: kernels.kernel [row:600, column:500] {{.*}} pack pack_rows ->
// CHECK: kernels.apply sub
// CHECK-NOT: kernels.kernel
func.func @weight_gradient(%x: !axes.tensor<N:200, F:600, f32>, %g: !axes.tensor<N:200, H:500, f32>,
    %w: !axes.tensor<F:600, H:500, f32>) -> !axes.tensor<F:600, H:500, f32> {
  %0 = axes.dot %x, %g over [N] : !axes.tensor<F:600, H:500, f32>
  %1 = axes.sub %w, %0 : !axes.tensor<F:600, H:500, f32>
  func.return %1 : !axes.tensor<F:600, H:500, f32>
}

// A filter's gradient is summed an image at a time, from a padded copy that is no larger than it must be.
// CHECK-LABEL: func.func @filter_gradient(
// CHECK: kernels.kernel {{.*}}H:18, W:18
// CHECK: kernels.kernel [part:32, row:144, column:16] tile
// CHECK: kernels.stage [part:32] reduce [sum]
func.func @filter_gradient(%x: !axes.tensor<N:32, H:16, W:16, C:16, f32>, %w: !axes.tensor<C:16, R:3, S:3, K:16, f32>,
    %g: !axes.tensor<N:32, H:16, W:16, K:16, f32>) -> !axes.tensor<C:16, R:3, S:3, K:16, f32> {
  %y = axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1), S:3 along W pad (1, 1)]
      : !axes.tensor<N:32, H:16, W:16, K:16, f32>
  %0 = axes.grad %y times %g by %w : !axes.tensor<C:16, R:3, S:3, K:16, f32>
  func.return %0 : !axes.tensor<C:16, R:3, S:3, K:16, f32>
}

// Half of an image's gradient would be products with padding. With images as rows, tiles can skip those.
// CHECK-LABEL: func.func @image_gradient(
// CHECK: kernels.kernel [H:14, W:14, row:24, column:16] tile [6, 16] block [1, 14, 1, 1]
func.func @image_gradient(%x: !axes.tensor<N:24, H:14, W:14, C:16, f32>, %w: !axes.tensor<C:16, R:5, S:5, K:32, f32>,
    %g: !axes.tensor<N:24, H:10, W:10, K:32, f32>) -> !axes.tensor<N:24, H:14, W:14, C:16, f32> {
  %y = axes.conv %x, %w over [C] sliding [R:5 along H, S:5 along W] : !axes.tensor<N:24, H:10, W:10, K:32, f32>
  %0 = axes.grad %y times %g by %x : !axes.tensor<N:24, H:14, W:14, C:16, f32>
  func.return %0 : !axes.tensor<N:24, H:14, W:14, C:16, f32>
}

// A pool's gradient neither gathers nor scatters, whether or not its windows overlap.
// CHECK-LABEL: func.func @pool_gradient(
// CHECK-NOT: {{kernels.lookup|serial}}
// CHECK: func.return
func.func @pool_gradient(%x: !axes.tensor<H:9, W:8, C:16, f32>, %g: !axes.tensor<H:4, W:4, C:16, f32>)
    -> !axes.tensor<H:9, W:8, C:16, f32> {
  %y = axes.pool max %x sliding [R:3 along H stride 2, S:2 along W stride 2] : !axes.tensor<H:4, W:4, C:16, f32>
  %0 = axes.grad %y times %g by %x : !axes.tensor<H:9, W:8, C:16, f32>
  func.return %0 : !axes.tensor<H:9, W:8, C:16, f32>
}

// The sum for a gradient's norm is split, so that threads can share it.
// CHECK-LABEL: func.func @norm(
// CHECK-NEXT: kernels.kernel [part:32]
func.func @norm(%g: !axes.tensor<F:1048576, f32>) -> !axes.tensor<f32> {
  %0 = axes.dot %g, %g over [F] : !axes.tensor<f32>
  func.return %0 : !axes.tensor<f32>
}
