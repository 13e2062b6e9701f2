// A round trip through the printer and the parser, for the ops that post and collect tensors.

// REQUIRES: coreutils
// RUN: ROUNDTRIP
// RUN: echo 'func.func @f() { kernels.post shout [0] channel 0 () }' | not ngraph-opt 2>&1 | filecheck %s --check-prefix BAD
// BAD: expected some ranks after one of all_reduce, gather, broadcast, send

// CHECK: kernels.post all_reduce [0, 1] channel 3 (%x)
// CHECK-NEXT: kernels.collect all_reduce [0, 1] channel 3 () : !kernels.tensor<N:4, f32>
func.func @sum(%x: !kernels.tensor<N:4, f32>) -> !kernels.tensor<N:4, f32> {
  kernels.post all_reduce [0, 1] channel 3 (%x)
  %y = kernels.collect all_reduce [0, 1] channel 3 () : !kernels.tensor<N:4, f32>
  func.return %y : !kernels.tensor<N:4, f32>
}

// -----

// CHECK: loops.transfer post last send [1] channel 0 %x, %bytes, %rows
func.func @send(%x: memref<?xf32>, %bytes: index, %rows: index) {
  loops.transfer post last send [1] channel 0 %x, %bytes, %rows
  func.return
}
