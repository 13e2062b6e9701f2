// RUN: ngraph-opt %s --split-input-file -p 'axes-to-kernels,version-products{target=x86-64-v3}' \
// RUN:   | ngraph-opt --split-input-file | filecheck %s

// CHECK-LABEL: func.func @dynamic(
// CHECK: kernels.kernel [M:1, N:?] when
// CHECK: kernels.kernel [M:?, N:1] when
// CHECK: kernels.kernel [M:?, N:min({{.*}}8{{.*}})] when
// CHECK: kernels.kernel [M:?, N:?] when
// CHECK: kernels.join
func.func @dynamic(%a: !axes.tensor<M:?, K:?, f32>, %b: !axes.tensor<K:?, N:?, f32>) -> !axes.tensor<M:?, N:?, f32> {
  %0 = axes.dot %a, %b over [K] : !axes.tensor<M:?, N:?, f32>
  func.return %0 : !axes.tensor<M:?, N:?, f32>
}

// -----

// A weight is packed ahead of the call, so one kernel serves every number of rows.
// CHECK-LABEL: func.func @stored(
// CHECK-NOT: when
func.func @stored(%a: !axes.tensor<M:?, K:64, f32>) -> !axes.tensor<M:?, N:64, f32> {
  %b = axes.weight "b" : !axes.tensor<K:64, N:64, f32>
  %0 = axes.dot %a, %b over [K] : !axes.tensor<M:?, N:64, f32>
  func.return %0 : !axes.tensor<M:?, N:64, f32>
}
