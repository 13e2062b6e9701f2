// RUN: ngraph-opt %s --split-input-file -p 'decompose{target=sm_90}' | filecheck %s
// RUN: ngraph-opt %s --split-input-file -p decompose \
// RUN:   | filecheck %s --check-prefix=CPU

// A GPU's tensor cores read a dot's 16-bit operands as they are. A CPU widens them first.
// CHECK-LABEL: func.func @dot(
// CHECK-NEXT: axes.dot %x, %w over [F] : !axes.tensor<N:8, H:8, bf16>
// CHECK-NEXT: func.return
// CPU-LABEL: @dot(
// CPU-NEXT: axes.cast implicit %x : !axes.tensor<N:8, F:16, f32>
func.func @dot(%x: !axes.tensor<N:8, F:16, bf16>, %w: !axes.tensor<F:16, H:8, bf16>)
    -> !axes.tensor<N:8, H:8, bf16> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:8, H:8, bf16>
  func.return %0 : !axes.tensor<N:8, H:8, bf16>
}

// -----

// Tensor cores read a convolution's 16-bit operands too.
// CHECK-LABEL: func.func @conv(
// CHECK-NEXT: axes.conv %x, %w {{.*}}f16>
// CHECK-NEXT: func.return
func.func @conv(%x: !axes.tensor<H:14, W:14, C:8, f16>, %w: !axes.tensor<R:3, S:3, C:8, K:32, f16>)
    -> !axes.tensor<H:12, W:12, K:32, f16> {
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H, S:3 along W] : !axes.tensor<H:12, W:12, K:32, f16>
  func.return %0 : !axes.tensor<H:12, W:12, K:32, f16>
}

// -----

// Any other sum is still computed in f32.
// CHECK-LABEL: func.func @sum(
// CHECK-NEXT: [[WIDE:%\w+]] = axes.cast implicit %x : !axes.tensor<N:8, f32>
// CHECK-NEXT: axes.reduce sum [[WIDE]]
func.func @sum(%x: !axes.tensor<N:8, f16>) -> !axes.tensor<f16> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<f16>
  func.return %0 : !axes.tensor<f16>
}
