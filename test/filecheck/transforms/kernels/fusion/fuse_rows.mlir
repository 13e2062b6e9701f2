// RUN: ngraph-opt %s --split-input-file -p decompose,axes-to-kernels,fuse-kernels,fuse-rows | filecheck %s

// The exponentials are computed once, and stashed in the result until they are normalised.
// CHECK-LABEL: func.func @softmax(
// CHECK-NEXT: kernels.kernel [N:?]
// CHECK-NEXT: reduce [max]
// CHECK: [[SUM:%\w+]] = kernels.stage {{.*}} reduce [sum]
// CHECK: [[EXP:%\w+]] = kernels.apply exp
// CHECK-NEXT: kernels.write [[EXP]] to %out
// CHECK: [[SHARE:%\w+]] = kernels.apply div {{%\w+}}, [[SUM]]
// CHECK-NEXT: kernels.stage [K:100]
// CHECK-NEXT: [[PARKED:%\w+]] = kernels.read %out[N, K]
// CHECK-NEXT: kernels.apply mul [[PARKED]], [[SHARE]]
// CHECK-NOT: kernels.kernel
func.func @softmax(%x: !axes.tensor<N:?, K:100, f32>) -> !axes.tensor<N:?, K:100, f32> {
  %0 = axes.softmax %x over [K] : !axes.tensor<N:?, K:100, f32>
  func.return %0 : !axes.tensor<N:?, K:100, f32>
}

// -----

// The centred values are cheap, so each stage computes its own.
// CHECK-LABEL: func.func @normalize(
// CHECK-NEXT: kernels.kernel [N:?]
// CHECK: [[MEAN:%\w+]] = kernels.apply div
// CHECK: kernels.stage
// CHECK: kernels.apply sub %{{\w+}}, [[MEAN]]
// CHECK-NOT: kernels.write
// CHECK: kernels.apply sqrt
// CHECK: kernels.stage [K:100]
// CHECK-NEXT: kernels.read %x[N, K]
// CHECK-NEXT: kernels.apply sub %{{\w+}}, [[MEAN]]
// CHECK-NOT: kernels.kernel
func.func @normalize(%x: !axes.tensor<N:?, K:100, f32>) -> !axes.tensor<N:?, K:100, f32> {
  %0 = axes.normalize %x over [K] epsilon 0.25 : !axes.tensor<N:?, K:100, f32>
  func.return %0 : !axes.tensor<N:?, K:100, f32>
}

// -----

// A row that is too long to stay in cache is not fused.
// CHECK-LABEL: func.func @long_row(
// CHECK-NEXT: kernels.kernel [N:2]
// CHECK: kernels.kernel [N:2, K:100000]
func.func @long_row(%x: !axes.tensor<N:2, K:100000, f32>) -> !axes.tensor<N:2, K:100000, f32> {
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:2, f32>
  %1 = axes.div %x, %0 : !axes.tensor<N:2, K:100000, f32>
  func.return %1 : !axes.tensor<N:2, K:100000, f32>
}

// -----

// A reduction that the function also returns is not fused.
// CHECK-LABEL: func.func @returned(
// CHECK-NEXT: kernels.kernel [N:?]
// CHECK: kernels.kernel [N:?, K:100]
func.func @returned(%x: !axes.tensor<N:?, K:100, f32>)
    -> (!axes.tensor<N:?, f32>, !axes.tensor<N:?, K:100, f32>) {
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:?, f32>
  %1 = axes.div %x, %0 : !axes.tensor<N:?, K:100, f32>
  func.return %0, %1 : !axes.tensor<N:?, f32>, !axes.tensor<N:?, K:100, f32>
}

// -----

// A contraction is not fused as a row.
// CHECK-LABEL: func.func @contraction(
// CHECK-NEXT: kernels.kernel [N:?]
// CHECK: kernels.kernel [N:?, K:100]
func.func @contraction(%x: !axes.tensor<N:?, K:100, f32>, %w: !axes.tensor<K:100, f32>)
    -> !axes.tensor<N:?, K:100, f32> {
  %0 = axes.dot %x, %w over [K] : !axes.tensor<N:?, f32>
  %1 = axes.div %x, %0 : !axes.tensor<N:?, K:100, f32>
  func.return %1 : !axes.tensor<N:?, K:100, f32>
}
