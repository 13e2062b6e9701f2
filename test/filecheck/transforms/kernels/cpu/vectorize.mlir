// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,fuse-kernels,tile{target=x86-64-v3},vectorize{target=x86-64-v3}' \
// RUN:   | filecheck %s
// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,vectorize{target=x86-64-v4}' \
// RUN:   | filecheck %s --check-prefix=AVX512
// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,vectorize{target=aarch64}' \
// RUN:   | filecheck %s --check-prefix=NEON

// CHECK-LABEL: func.func @elementwise(
// CHECK-NEXT: kernels.kernel [N:1024] vector 16
func.func @elementwise(%x: !axes.tensor<N:1024, f32>) -> !axes.tensor<N:1024, f32> {
  %0 = axes.exp %x : !axes.tensor<N:1024, f32>
  func.return %0 : !axes.tensor<N:1024, f32>
}

// -----

// CHECK-LABEL: func.func @doubles(
// CHECK-NEXT: kernels.kernel [N:4] vector 4
func.func @doubles(%x: !axes.tensor<N:4, f64>) -> !axes.tensor<N:4, f64> {
  %0 = axes.neg %x : !axes.tensor<N:4, f64>
  func.return %0 : !axes.tensor<N:4, f64>
}

// -----

// A sum along a row runs in lanes, several registers wide.
// CHECK-LABEL: func.func @row_sums(
// CHECK-NEXT: kernels.kernel [N:4] ->
// CHECK-NEXT: kernels.stage [K:1024] reduce [sum] vector 32
// AVX512-LABEL: @row_sums(
// AVX512: reduce [sum] vector 64
// NEON-LABEL: @row_sums(
// NEON: reduce [sum] vector 16
func.func @row_sums(%x: !axes.tensor<N:4, K:1024, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// A sum down the columns takes the kernel's own axis.
// CHECK-LABEL: func.func @column_sums(
// CHECK-NEXT: kernels.kernel [K:64] vector 64
// CHECK-NEXT: kernels.stage [N:100] reduce [sum] {
func.func @column_sums(%x: !axes.tensor<N:100, K:64, f32>) -> !axes.tensor<K:64, f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<K:64, f32>
  func.return %0 : !axes.tensor<K:64, f32>
}

// -----

// The chosen axis moves last.
// CHECK-LABEL: func.func @moved_last(
// CHECK-NEXT: kernels.kernel [N:1, K:64] vector
func.func @moved_last(%x: !axes.tensor<K:64, f32>) -> !axes.tensor<K:64, N:1, f32> {
  %0 = axes.broadcast %x : !axes.tensor<K:64, N:1, f32>
  func.return %0 : !axes.tensor<K:64, N:1, f32>
}

// -----

// A contraction's epilogue runs along its columns.
// CHECK-LABEL: func.func @tiled(
// CHECK-NEXT: tile [6, 16] block [2, 2] vector 16
func.func @tiled(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}

// -----

// One element needs no vector.
// CHECK-LABEL: func.func @single(
// CHECK-NOT: vector
func.func @single(%x: !axes.tensor<N:1, f32>) -> !axes.tensor<N:1, f32> {
  %0 = axes.neg %x : !axes.tensor<N:1, f32>
  func.return %0 : !axes.tensor<N:1, f32>
}

// -----

// Rows that scatter by indices of their own do not share a vector.
// CHECK-LABEL: func.func @scattered_rows(
// CHECK-NEXT: kernels.kernel [N:8] ->
func.func @scattered_rows(%x: !axes.tensor<N:8, V:100, f32>, %u: !axes.tensor<N:8, E:9000, f32>,
                          %i: !axes.tensor<N:8, E:9000, i32>) -> !axes.tensor<N:8, V:100, f32> {
  %0 = axes.scatter_add %u onto %x at %i along [V] : !axes.tensor<N:8, V:100, f32>
  func.return %0 : !axes.tensor<N:8, V:100, f32>
}
