// RUN: ngraph-opt %s --split-input-file -p 'schedule-pipeline{target=x86-64-v3}' \
// RUN:   | ngraph-opt --split-input-file | filecheck %s
// RUN: ngraph-opt %s --split-input-file -p 'cpu-pipeline{target=x86-64-v3}' | filecheck %s --check-prefix=LOOPS

// A transpose loads and stores whole vectors.
// CHECK: kernels.kernel [B:64, A:64] {{.*}}vector 8 transposes
// LOOPS-LABEL: func.func @transpose(
// LOOPS-NOT: loops.gather
// LOOPS: vector.shuffle
// LOOPS-NOT: loops.scatter
func.func @transpose(%x: !axes.tensor<A:64, B:64, f32>) -> !axes.tensor<B:64, A:64, f32> {
  %0 = axes.reorder %x : !axes.tensor<B:64, A:64, f32>
  func.return %0 : !axes.tensor<B:64, A:64, f32>
}

// -----

// Seven neighbouring windows share their loads.
// CHECK: kernels.kernel [W:14, C:32] {{.*}}vector 8 unroll 7
// LOOPS-LABEL: func.func @window(
func.func @window(%x: !axes.tensor<W:16, C:32, f32>, %w: !axes.tensor<S:3, C:32, f32>) -> !axes.tensor<W:14, C:32, f32> {
  %0 = axes.conv %x, %w over [] sliding [S:3 along W] : !axes.tensor<W:14, C:32, f32>
  func.return %0 : !axes.tensor<W:14, C:32, f32>
}
