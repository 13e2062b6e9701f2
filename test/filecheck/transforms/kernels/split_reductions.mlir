// RUN: ngraph-opt %s --split-input-file -p 'axes-to-kernels,split-reductions{target=sm_90}' | filecheck %s

// With too few columns to fill a GPU, one kernel sums each part, and a second sums the partial sums.
// CHECK-LABEL: func.func @columns(
// CHECK: [[PARTS:%\w+]] = kernels.kernel [part:256, H:64]
// CHECK-NEXT: kernels.stage [N:32] reduce [sum]
// CHECK-NEXT: kernels.read %x[N + 32*part, H]
// CHECK: kernels.kernel [H:64]
// CHECK-NEXT: kernels.stage [part:256] reduce [sum]
// CHECK-NEXT: kernels.read [[PARTS]][part, H]
func.func @columns(%x: !axes.tensor<N:8192, H:64, f32>) -> !axes.tensor<H:64, f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<H:64, f32>
  func.return %0 : !axes.tensor<H:64, f32>
}

// -----

// A sum over contiguous memory keeps its parts long enough for a thread group to share.
// CHECK-LABEL: func.func @row(
// CHECK: kernels.kernel [part:128]
// CHECK-NEXT: kernels.stage [N:8192] reduce [sum]
func.func @row(%x: !axes.tensor<N:1048576, f32>) -> !axes.tensor<f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<f32>
  func.return %0 : !axes.tensor<f32>
}

// -----

// In the last part, the terms beyond the end of the axis are the identity.
// CHECK-LABEL: func.func @uneven(
// CHECK: kernels.guard [N + 32*part in 8191]
// CHECK: } else -inf : f32
// CHECK: kernels.stage [part:256] reduce [max]
func.func @uneven(%x: !axes.tensor<N:8191, H:64, f32>) -> !axes.tensor<H:64, f32> {
  %0 = axes.reduce max %x over [N] : !axes.tensor<H:64, f32>
  func.return %0 : !axes.tensor<H:64, f32>
}

// -----

// A sum over a dynamic dimension has parts of a fixed size.
// CHECK-LABEL: func.func @free(
// CHECK: kernels.kernel [part:(?N + 511) floordiv 512, H:64]
// CHECK-NEXT: kernels.stage [N:512]
// CHECK-NEXT: kernels.guard [N + 512*part in ?N]
func.func @free(%x: !axes.tensor<N:?, H:64, f32>) -> !axes.tensor<H:64, f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<H:64, f32>
  func.return %0 : !axes.tensor<H:64, f32>
}

// -----

// A short sum is left whole.
// CHECK-LABEL: func.func @short(
// CHECK-NEXT: kernels.kernel [H:64]
// CHECK-NOT: kernels.kernel
// CHECK: func.return
func.func @short(%x: !axes.tensor<N:64, H:64, f32>) -> !axes.tensor<H:64, f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<H:64, f32>
  func.return %0 : !axes.tensor<H:64, f32>
}

// -----

// A long sum is left whole if its kernel has enough points.
// CHECK-LABEL: func.func @busy(
// CHECK-NEXT: kernels.kernel [H:131072]
// CHECK-NOT: kernels.kernel
// CHECK: func.return
func.func @busy(%x: !axes.tensor<N:8192, H:131072, f32>) -> !axes.tensor<H:131072, f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<H:131072, f32>
  func.return %0 : !axes.tensor<H:131072, f32>
}

// -----

// Each operand is guarded alone, so that a contraction stays one.
// CHECK-LABEL: func.func @few_tiles(
// CHECK: kernels.kernel [part:32, N:64, H:64]
// CHECK: kernels.guard [F + 256*part in 8191]
// CHECK-NEXT: kernels.read %x[N, F + 256*part]
// CHECK: kernels.guard [F + 256*part in 8191]
// CHECK-NEXT: kernels.read %w[F + 256*part, H]
// CHECK: } else 0.0 : f32
// CHECK-NEXT: kernels.apply mul
func.func @few_tiles(%x: !axes.tensor<N:64, F:8191, f32>, %w: !axes.tensor<F:8191, H:64, f32>)
    -> !axes.tensor<N:64, H:64, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:64, H:64, f32>
  func.return %0 : !axes.tensor<N:64, H:64, f32>
}

// -----

// A contraction with tiles enough is left whole.
// CHECK-LABEL: func.func @many_tiles(
// CHECK-NEXT: kernels.kernel [N:2048, H:2048]
// CHECK-NOT: kernels.kernel
// CHECK: func.return
func.func @many_tiles(%x: !axes.tensor<N:2048, F:8192, f32>, %w: !axes.tensor<F:8192, H:2048, f32>)
    -> !axes.tensor<N:2048, H:2048, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:2048, H:2048, f32>
  func.return %0 : !axes.tensor<N:2048, H:2048, f32>
}

// -----

// A contraction with enough tiles is still split if one accumulator would take too many terms.
// CHECK-LABEL: func.func @very_deep(
// CHECK-NEXT: kernels.kernel [part:16, N:2048, H:2048]
// CHECK-NEXT: kernels.stage [F:4096]
func.func @very_deep(%x: !axes.tensor<N:2048, F:65536, f32>, %w: !axes.tensor<F:65536, H:2048, f32>)
    -> !axes.tensor<N:2048, H:2048, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:2048, H:2048, f32>
  func.return %0 : !axes.tensor<N:2048, H:2048, f32>
}

// -----

// Each part of a scatter has a table of its own, and the update that is left over goes to the first.
// CHECK-LABEL: func.func @scatter(
// CHECK: [[TABLES:%\w+]] = kernels.kernel [part:2]
// CHECK-NEXT: kernels.stage [V:10000]
// CHECK-NEXT: kernels.scalar -0.0
// CHECK: kernels.stage [E:50000] serial
// CHECK-NEXT: kernels.read %i[E + 50000*part]
// CHECK: kernels.guard [part in 1]
// CHECK-NEXT: kernels.read %i[part + 100000]
// CHECK: kernels.kernel [V:10000]
// CHECK-NEXT: kernels.read %x[V]
// CHECK-NEXT: kernels.read [[TABLES]][0, V]
// CHECK: kernels.read [[TABLES]][1, V]
func.func @scatter(%x: !axes.tensor<V:10000, f32>, %u: !axes.tensor<E:100001, f32>,
                   %i: !axes.tensor<E:100001, i32>) -> !axes.tensor<V:10000, f32> {
  %0 = axes.scatter_add %u onto %x at %i along [V] : !axes.tensor<V:10000, f32>
  func.return %0 : !axes.tensor<V:10000, f32>
}

// -----

// A scatter is left whole if the tables would cost as much as the updates.
// CHECK-LABEL: func.func @large_table(
// CHECK-NOT: part
func.func @large_table(%x: !axes.tensor<V:50000, f32>, %u: !axes.tensor<E:100000, f32>,
                       %i: !axes.tensor<E:100000, i32>) -> !axes.tensor<V:50000, f32> {
  %0 = axes.scatter_add %u onto %x at %i along [V] : !axes.tensor<V:50000, f32>
  func.return %0 : !axes.tensor<V:50000, f32>
}
