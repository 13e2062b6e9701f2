// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p axes-to-kernels,fuse-kernels,fuse-results,elide-copies \
// RUN:   | filecheck %s

// One kernel may write two pieces.
// CHECK-LABEL: func.func @one_writer(
// CHECK-NEXT: %max, %sum = kernels.kernel [N:4]
// CHECK: kernels.write {{%\w+}} to %out_1[N]
// CHECK-NEXT: kernels.write {{%\w+}} to %out[N + 4]
// CHECK-NEXT: }
// CHECK-NEXT: kernels.join %sum, %max
func.func @one_writer(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:8, f32> {
  %sum = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %max = axes.reduce max %x over [F] : !axes.tensor<N:4, f32>
  %c = axes.concat %sum, %max along N : !axes.tensor<N:8, f32>
  func.return %c : !axes.tensor<N:8, f32>
}

// -----

// A concat that has taken on a second result keeps its copies.
// CHECK-LABEL: func.func @two_results(
// CHECK-NEXT: %sum = kernels.kernel {{.*}} !kernels.tensor<N:4, f32>
// CHECK: %c, %e = kernels.kernel []
// CHECK: kernels.read %sum[N]
// CHECK-NOT: kernels.join
func.func @two_results(%x: !axes.tensor<N:4, F:8, f32>, %y: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:8, f32>, !axes.tensor<N:4, f32>) {
  %sum = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %e = axes.exp %y : !axes.tensor<N:4, f32>
  %c = axes.concat %sum, %e along N : !axes.tensor<N:8, f32>
  func.return %c, %e : !axes.tensor<N:8, f32>, !axes.tensor<N:4, f32>
}
