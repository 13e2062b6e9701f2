// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,fuse-kernels,tile{target=x86-64-v3}' \
// RUN:   | filecheck %s
// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,tile{target=x86-64-v4}' \
// RUN:   | filecheck %s --check-prefix=AVX512
// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,tile{target=aarch64}' \
// RUN:   | filecheck %s --check-prefix=NEON

// CHECK-LABEL: func.func @matmul(
// CHECK-NEXT: kernels.kernel [row:96, column:64] tile [6, 16] block [2, 4]
// CHECK: kernels.read %x[row, F]
// CHECK-NEXT: kernels.read %w[F, column]
// AVX512-LABEL: @matmul(
// AVX512-NEXT: tile [6, 64]
// NEON-LABEL: @matmul(
// NEON-NEXT: tile [6, 16]
func.func @matmul(%x: !axes.tensor<N:96, F:64, f32>, %w: !axes.tensor<F:64, H:64, f32>)
    -> !axes.tensor<N:96, H:64, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:96, H:64, f32>
  func.return %0 : !axes.tensor<N:96, H:64, f32>
}

// -----

// Batch axes come first, and are not tiled.
// CHECK-LABEL: func.func @batched(
// CHECK-NEXT: kernels.kernel [B:3, row:48, column:32] tile [6, 16] block [1, 2, 2]
func.func @batched(%x: !axes.tensor<N:48, B:3, F:64, f32>, %w: !axes.tensor<B:3, F:64, H:32, f32>)
    -> !axes.tensor<N:48, B:3, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, B:3, H:32, f32>
  func.return %0 : !axes.tensor<N:48, B:3, H:32, f32>
}

// -----

// All the positions of a convolution are rows.
// CHECK-LABEL: func.func @conv(
// CHECK-NEXT: kernels.kernel [row:144, column:32] tile [6, 16]
// CHECK: kernels.read %x[R + row floordiv 12, S + row mod 12, C]
func.func @conv(%x: !axes.tensor<H:14, W:14, C:8, f32>, %w: !axes.tensor<R:3, S:3, C:8, K:32, f32>)
    -> !axes.tensor<H:12, W:12, K:32, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H, S:3 along W] : !axes.tensor<H:12, W:12, K:32, f32>
  func.return %0 : !axes.tensor<H:12, W:12, K:32, f32>
}

// -----

// A right operand that overflows the cache is streamed one panel at a time.
// CHECK-LABEL: func.func @large(
// CHECK-NEXT: tile [6, 16] block [{{[0-9]+}}, 1]
func.func @large(%x: !axes.tensor<N:?, F:1024, f32>, %w: !axes.tensor<F:1024, H:1024, f32>)
    -> !axes.tensor<N:?, H:1024, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:1024, f32>
  func.return %0 : !axes.tensor<N:?, H:1024, f32>
}

// -----

// A depthwise convolution has no columns to fill lanes with.
// CHECK-LABEL: func.func @depthwise(
// CHECK-NEXT: kernels.kernel [H:12, C:32] ->
func.func @depthwise(%x: !axes.tensor<H:14, C:32, f32>, %w: !axes.tensor<R:3, C:32, f32>)
    -> !axes.tensor<H:12, C:32, f32> {
  %0 = axes.conv %x, %w over [] sliding [R:3 along H] : !axes.tensor<H:12, C:32, f32>
  func.return %0 : !axes.tensor<H:12, C:32, f32>
}

// -----

// CHECK-LABEL: func.func @integers(
// CHECK-NEXT: kernels.kernel [N:48, H:32] ->
func.func @integers(%x: !axes.tensor<N:48, F:64, i32>, %w: !axes.tensor<F:64, H:32, i32>)
    -> !axes.tensor<N:48, H:32, i32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, i32>
  func.return %0 : !axes.tensor<N:48, H:32, i32>
}

// -----

// CHECK-LABEL: func.func @empty(
// CHECK-NEXT: kernels.kernel [N:48, H:32] ->
func.func @empty(%x: !axes.tensor<N:48, F:0, f32>, %w: !axes.tensor<F:0, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}

// -----

// The operands change places so that the columns are the result's innermost axis.
// CHECK-LABEL: func.func @swapped(
// CHECK-NEXT: kernels.kernel [row:48, column:32] tile
// CHECK: [[W:%\w+]] = kernels.read %w[F, column]
// CHECK-NEXT: [[X:%\w+]] = kernels.read %x[row, F]
// CHECK-NEXT: kernels.apply mul [[X]], [[W]]
func.func @swapped(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %w, %x over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}
