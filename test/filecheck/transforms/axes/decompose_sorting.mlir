// RUN: ngraph-opt %s --split-input-file -p 'decompose{target=x86-64-v3}' | filecheck %s
// RUN: ngraph-opt %s --split-input-file -p 'decompose{target=sm_90}' | filecheck %s --check-prefix=GPU
// RUN: ngraph-opt %s --split-input-file -p 'schedule-pipeline{target=x86-64-v3}' \
// RUN:   | ngraph-opt --split-input-file | filecheck %s --check-prefix=KERNEL

// A CPU sorts keys that are packed with their positions, and keeps only as many as are used.
// CHECK-LABEL: func.func @top(
// CHECK: axes.sort %{{.*}} along K : !axes.tensor<K:5, i64>
// KERNEL: kernels.sort [K:1000] keep 5 {
// GPU-LABEL: func.func @top(
// GPU-NOT: axes.sort
// GPU: axes.while
func.func @top(%x: !axes.tensor<K:1000, f32>) -> !axes.tensor<K:5, i32> {
  %order = axes.argsort %x along K : !axes.tensor<K:1000, i32>
  %first = axes.slice %order along K from 0 step 1 : !axes.tensor<K:5, i32>
  func.return %first : !axes.tensor<K:5, i32>
}

// -----

// A 64-bit key does not fit beside a position, so its halves are sorted in turn.
// CHECK-LABEL: func.func @doubles(
// CHECK-COUNT-2: axes.sort
func.func @doubles(%x: !axes.tensor<K:1000, f64>) -> !axes.tensor<K:1000, i32> {
  %order = axes.argsort %x along K : !axes.tensor<K:1000, i32>
  func.return %order : !axes.tensor<K:1000, i32>
}
