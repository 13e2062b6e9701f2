// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,tile{target=x86-64-v3},parallelize{target=x86-64-v3}' \
// RUN:   | filecheck %s

// A task takes whole rows while they are short.
// CHECK-LABEL: func.func @large(
// CHECK-NEXT: block [{{[0-9]+}}, 64] parallel
func.func @large(%x: !axes.tensor<N:4096, F:64, f32>) -> !axes.tensor<N:4096, F:64, f32> {
  %0 = axes.neg %x : !axes.tensor<N:4096, F:64, f32>
  func.return %0 : !axes.tensor<N:4096, F:64, f32>
}

// -----

// A kernel with a dynamic dimension is parallel, since it may be large.
// CHECK-LABEL: func.func @symbolic(
// CHECK-NEXT: block [{{[0-9]+}}] parallel
func.func @symbolic(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %0 = axes.neg %x : !axes.tensor<N:?, f32>
  func.return %0 : !axes.tensor<N:?, f32>
}

// -----

// A contraction's cache blocks are its tasks.
// CHECK-LABEL: func.func @tiled(
// CHECK-NEXT: tile [6, 16] block [2, 4] parallel
func.func @tiled(%x: !axes.tensor<N:96, F:256, f32>, %w: !axes.tensor<F:256, H:64, f32>)
    -> !axes.tensor<N:96, H:64, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:96, H:64, f32>
  func.return %0 : !axes.tensor<N:96, H:64, f32>
}

// -----

// CHECK-LABEL: func.func @small(
// CHECK-NEXT: kernels.kernel [N:4, F:8] ->
func.func @small(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %0 = axes.neg %x : !axes.tensor<N:4, F:8, f32>
  func.return %0 : !axes.tensor<N:4, F:8, f32>
}

// -----

// No sum is shared between threads.
// CHECK-LABEL: func.func @one_sum(
// CHECK-NOT: parallel
func.func @one_sum(%x: !axes.tensor<N:1000000, f32>) -> !axes.tensor<f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<f32>
  func.return %0 : !axes.tensor<f32>
}
