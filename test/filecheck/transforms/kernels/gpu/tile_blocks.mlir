// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,tile-blocks | filecheck %s
// RUN: ngraph-opt %s --split-input-file -p 'axes-to-kernels,tile-blocks{target=sm_80 precision=tf32}' \
// RUN:   | filecheck %s --check-prefix=TF32

// A small product takes small tiles, to use more multiprocessors. Tensor cores take f32 only if asked.
// CHECK-LABEL: func.func @small(
// CHECK-NEXT: kernels.kernel [row:64, column:64] tile [32, 32] block [1, 1] ->
// CHECK: kernels.read %x[row, F]
// CHECK-NEXT: kernels.read %w[F, column]
// TF32-LABEL: @small(
// TF32-NEXT: block [1, 1] mma tf32 ->
func.func @small(%x: !axes.tensor<N:64, F:64, f32>, %w: !axes.tensor<F:64, H:64, f32>)
    -> !axes.tensor<N:64, H:64, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:64, H:64, f32>
  func.return %0 : !axes.tensor<N:64, H:64, f32>
}

// -----

// A large product takes the largest tile.
// CHECK-LABEL: func.func @large(
// CHECK-NEXT: tile [128, 128]
func.func @large(%x: !axes.tensor<N:4096, F:64, f32>, %w: !axes.tensor<F:64, H:4096, f32>)
    -> !axes.tensor<N:4096, H:4096, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:4096, H:4096, f32>
  func.return %0 : !axes.tensor<N:4096, H:4096, f32>
}

// -----

// A dynamic number of rows is taken to be large.
// CHECK-LABEL: func.func @free(
// CHECK-NEXT: kernels.kernel [row:?N, column:4096] tile [128, 128]
func.func @free(%x: !axes.tensor<N:?, F:64, f32>, %w: !axes.tensor<F:64, H:4096, f32>)
    -> !axes.tensor<N:?, H:4096, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:4096, f32>
  func.return %0 : !axes.tensor<N:?, H:4096, f32>
}

// -----

// The tile of f64 is smaller, and never goes to tensor cores.
// CHECK-LABEL: func.func @doubles(
// CHECK-NEXT: tile [64, 64] block [1, 1] ->
// TF32-LABEL: @doubles(
// TF32-NEXT: tile [64, 64] block [1, 1] ->
func.func @doubles(%x: !axes.tensor<N:4096, F:64, f64>, %w: !axes.tensor<F:64, H:4096, f64>)
    -> !axes.tensor<N:4096, H:4096, f64> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:4096, H:4096, f64>
  func.return %0 : !axes.tensor<N:4096, H:4096, f64>
}

// -----

// Operands of 16 bits always go to tensor cores, without being widened.
// CHECK-LABEL: func.func @halves(
// CHECK-NEXT: block [1, 1] mma bf16 ->
// TF32-LABEL: @halves(
// TF32-NEXT: mma bf16 ->
func.func @halves(%x: !axes.tensor<N:64, F:64, bf16>, %w: !axes.tensor<F:64, H:64, bf16>)
    -> !axes.tensor<N:64, H:64, bf16> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:64, H:64, bf16>
  func.return %0 : !axes.tensor<N:64, H:64, bf16>
}

// -----

// All the positions of a convolution are rows.
// CHECK-LABEL: func.func @conv(
// CHECK-NEXT: kernels.kernel [row:144, column:32] tile [32, 32]
// CHECK: kernels.read %x[R + row floordiv 12, S + row mod 12, C]
func.func @conv(%x: !axes.tensor<H:14, W:14, C:8, f32>, %w: !axes.tensor<R:3, S:3, C:8, K:32, f32>)
    -> !axes.tensor<H:12, W:12, K:32, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H, S:3 along W] : !axes.tensor<H:12, W:12, K:32, f32>
  func.return %0 : !axes.tensor<H:12, W:12, K:32, f32>
}

// -----

// One row is not worth a tile.
// CHECK-LABEL: func.func @thin(
// CHECK-NEXT: kernels.kernel [N:1, H:64] ->
func.func @thin(%x: !axes.tensor<N:1, F:64, f32>, %w: !axes.tensor<F:64, H:64, f32>)
    -> !axes.tensor<N:1, H:64, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:1, H:64, f32>
  func.return %0 : !axes.tensor<N:1, H:64, f32>
}

// -----

// Integers are not tiled.
// CHECK-LABEL: func.func @integers(
// CHECK-NEXT: kernels.kernel [N:64, H:64] ->
func.func @integers(%x: !axes.tensor<N:64, F:64, i32>, %w: !axes.tensor<F:64, H:64, i32>)
    -> !axes.tensor<N:64, H:64, i32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:64, H:64, i32>
  func.return %0 : !axes.tensor<N:64, H:64, i32>
}
