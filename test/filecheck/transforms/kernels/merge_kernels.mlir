// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,outline-kernels,merge-kernels | filecheck %s

// Kernels that differ only in the names of their axes are merged.
// CHECK-LABEL: func.func @twins(
// CHECK-COUNT-3: kernels.launch @exp_0(
// CHECK: func.func private @exp_0(
// CHECK-NOT: func.func private
func.func @twins(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<M:4, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<M:4, f32>) {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  %1 = axes.exp %0 : !axes.tensor<N:4, f32>
  %2 = axes.exp %y : !axes.tensor<M:4, f32>
  func.return %1, %2 : !axes.tensor<N:4, f32>, !axes.tensor<M:4, f32>
}

// -----

// Kernels with different lengths, functions or element types are not merged.
// CHECK-LABEL: func.func @different(
// CHECK: kernels.launch @exp_0(
// CHECK-NEXT: kernels.launch @log_1(
// CHECK-NEXT: kernels.launch @exp_2(
// CHECK-NEXT: kernels.launch @exp_3(
func.func @different(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<N:5, f32>, %z: !axes.tensor<N:4, f64>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:5, f32>, !axes.tensor<N:4, f64>) {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  %1 = axes.log %0 : !axes.tensor<N:4, f32>
  %2 = axes.exp %y : !axes.tensor<N:5, f32>
  %3 = axes.exp %z : !axes.tensor<N:4, f64>
  func.return %1, %2, %3 : !axes.tensor<N:4, f32>, !axes.tensor<N:5, f32>, !axes.tensor<N:4, f64>
}

// -----

// Kernels with different index maps are not merged.
// CHECK-LABEL: func.func @indices(
// CHECK-NEXT: kernels.launch @copy_0(
// CHECK-NEXT: kernels.launch @copy_1(
func.func @indices(%x: !axes.tensor<N:8, f32>) -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %0 = axes.slice %x along N from 0 : !axes.tensor<N:4, f32>
  %1 = axes.slice %x along N from 1 : !axes.tensor<N:4, f32>
  func.return %0, %1 : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// Kernels with different dynamic dimensions are not merged.
// CHECK-LABEL: func.func @symbols(
// CHECK-NEXT: kernels.launch @exp_0(
// CHECK-NEXT: kernels.launch @exp_1(
func.func @symbols(%x: !axes.tensor<N:?, f32>, %y: !axes.tensor<N:?M, f32>)
    -> (!axes.tensor<N:?, f32>, !axes.tensor<N:?M, f32>) {
  %0 = axes.exp %x : !axes.tensor<N:?, f32>
  %1 = axes.exp %y : !axes.tensor<N:?M, f32>
  func.return %0, %1 : !axes.tensor<N:?, f32>, !axes.tensor<N:?M, f32>
}
