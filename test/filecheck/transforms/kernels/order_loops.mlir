// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,outline-kernels,order-loops | filecheck %s

// Axes that step through every tensor as one are collapsed.
// CHECK-LABEL: func.func @joined(
// CHECK: kernels.kernel [W:32*?N]
// CHECK-NEXT: kernels.read %in[W]
func.func @joined(%x: !axes.tensor<N:?, H:4, W:8, f32>) -> !axes.tensor<N:?, H:4, W:8, f32> {
  %0 = axes.exp %x : !axes.tensor<N:?, H:4, W:8, f32>
  func.return %0 : !axes.tensor<N:?, H:4, W:8, f32>
}

// -----

// An axis that indexes a bias is not collapsed with the others.
// CHECK-LABEL: func.func @bias(
// CHECK: kernels.kernel [W:32, C:16]
// CHECK-NEXT: kernels.read %in[C + 16*W]
func.func @bias(%x: !axes.tensor<H:4, W:8, C:16, f32>, %b: !axes.tensor<C:16, f32>)
    -> !axes.tensor<H:4, W:8, C:16, f32> {
  %0 = axes.add %x, %b : !axes.tensor<H:4, W:8, C:16, f32>
  func.return %0 : !axes.tensor<H:4, W:8, C:16, f32>
}

// -----

// The axes of a transpose are not collapsed.
// CHECK-LABEL: func.func @transpose(
// CHECK: kernels.kernel [F:8, N:4]
func.func @transpose(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<F:8, N:4, f32> {
  %0 = axes.reorder %x : !axes.tensor<F:8, N:4, f32>
  func.return %0 : !axes.tensor<F:8, N:4, f32>
}

// -----

// A stage's axes are collapsed too, and axes of length 1 are dropped.
// CHECK-LABEL: func.func @stage(
// CHECK: kernels.kernel [C:3]
// CHECK-NEXT: kernels.stage [W:32]
func.func @stage(%x: !axes.tensor<N:1, C:3, H:4, W:8, f32>) -> !axes.tensor<N:1, C:3, f32> {
  %0 = axes.reduce sum %x over [H, W] : !axes.tensor<N:1, C:3, f32>
  func.return %0 : !axes.tensor<N:1, C:3, f32>
}
