// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v2}' -t 'asm{target=x86-64-v2}' \
// RUN:   | filecheck %s --check-prefix=SSE
// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v3}' -t 'asm{target=x86-64-v3}' \
// RUN:   | filecheck %s --check-prefix=AVX2
// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v4}' -t 'asm{target=x86-64-v4}' \
// RUN:   | filecheck %s --check-prefix=AVX512
// RUN: ngraph-opt %s -p 'cpu-pipeline{target=aarch64}' -t 'asm{target=aarch64}' \
// RUN:   | filecheck %s --check-prefix=NEON

// The microkernel is a run of multiply-adds on the target's widest registers.
// SSE-NOT: vfmadd
// SSE: mulps {{.*}}%xmm
// SSE-NOT: vfmadd
// AVX2-NOT: %zmm
// AVX2-COUNT-12: vfmadd231ps {{.*}}%ymm
// AVX2-NOT: %zmm
// AVX512-COUNT-24: vfmadd231ps {{.*}}%zmm
// NEON-COUNT-24: fmla v{{[0-9]+}}.4s
func.func @main(%x: !axes.tensor<N:96, F:64, f32>) -> !axes.tensor<N:96, H:64, f32> {
  %w = axes.weight "w" : !axes.tensor<F:64, H:64, f32>
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:96, H:64, f32>
  func.return %0 : !axes.tensor<N:96, H:64, f32>
}
