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

// A piece that is also a result keeps a kernel of its own, so the others are still written in place.
// CHECK-LABEL: func.func @two_results(
// CHECK-NEXT: %sum = kernels.kernel {{.*}} !kernels.tensor<N:8, f32>
// CHECK: %e = kernels.kernel {{.*}} !kernels.tensor<N:4, f32>
// CHECK: kernels.read %e[N]
// CHECK: kernels.join %sum,
func.func @two_results(%x: !axes.tensor<N:4, F:8, f32>, %y: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:8, f32>, !axes.tensor<N:4, f32>) {
  %sum = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %e = axes.exp %y : !axes.tensor<N:4, f32>
  %c = axes.concat %sum, %e along N : !axes.tensor<N:8, f32>
  func.return %c, %e : !axes.tensor<N:8, f32>, !axes.tensor<N:4, f32>
}

// -----

// Threads could not share this concat's stages, so each large piece keeps its own kernel.
// CHECK-LABEL: func.func @large_pieces(
// CHECK-NEXT: %a = kernels.kernel [N:1000000] -> ({{.*}}<N:2000000, f32>)
// CHECK: %b = kernels.kernel [N:1000000] -> ({{.*}}<N:2000000, f32>)
// CHECK: kernels.join %a, %b
func.func @large_pieces(%x: !axes.tensor<N:1000000, f32>) -> !axes.tensor<N:2000000, f32> {
  %a = axes.exp %x : !axes.tensor<N:1000000, f32>
  %t = axes.slice %x along N from 999999 step -1 : !axes.tensor<N:1000000, f32>
  %b = axes.tanh %t : !axes.tensor<N:1000000, f32>
  %c = axes.concat %a, %b along N : !axes.tensor<N:2000000, f32>
  func.return %c : !axes.tensor<N:2000000, f32>
}
