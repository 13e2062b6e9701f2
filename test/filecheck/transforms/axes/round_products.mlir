// RUN: ngraph-opt %s -p 'round-products{target=x86-64-v4-bf16 precision=bf16}' | filecheck %s
// RUN: ngraph-opt %s -p 'round-products{target=x86-64-v4-bf16}' | filecheck %s --check-prefix=F32
// RUN: ngraph-opt %s -p 'round-products{target=x86-64-v4 precision=bf16}' | filecheck %s --check-prefix=F32
// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v4-bf16 precision=bf16}' -t 'asm{target=x86-64-v4-bf16}' \
// RUN:   | filecheck %s --check-prefix=ASM

// Products are rounded if that is asked for and the target gains by it. One that reuses nothing is left alone.
// CHECK: axes.cast %x : !axes.tensor<N:96, F:64, bf16>
// CHECK: axes.cast %w : !axes.tensor<F:64, H:64, bf16>
// CHECK: %y = axes.dot
// CHECK-NEXT: axes.cast %y : !axes.tensor<N:96, H:64, bf16>
// CHECK: %z = axes.dot
// CHECK-NEXT: axes.dot %z, %v over [F]
// F32-NOT: bf16
// ASM-COUNT-24: vdpbf16ps {{.*}}%zmm
func.func @main(%x: !axes.tensor<N:96, F:64, f32>, %v: !axes.tensor<F:64, f32>) -> !axes.tensor<H:64, f32> {
  %w = axes.weight "w" : !axes.tensor<F:64, H:64, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:96, H:64, f32>
  %z = axes.dot %y, %x over [N] : !axes.tensor<H:64, F:64, f32>
  %r = axes.dot %z, %v over [F] : !axes.tensor<H:64, f32>
  func.return %r : !axes.tensor<H:64, f32>
}
