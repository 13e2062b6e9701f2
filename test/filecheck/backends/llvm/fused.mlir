// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v3}' -t 'asm{target=x86-64-v3}' \
// RUN:   | filecheck %s --check-prefix=AVX2
// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v4}' -t 'asm{target=x86-64-v4}' \
// RUN:   | filecheck %s --check-prefix=AVX512
// RUN: ngraph-opt %s -p 'cpu-pipeline{target=aarch64}' -t 'asm{target=aarch64}' \
// RUN:   | filecheck %s --check-prefix=NEON

// Winograd's transforms and product, and attention's two products, are multiply-adds on the widest registers.
// Each product's microkernel has at least 20 of them in its loop.
// AVX2-LABEL: ngraph.mix_3.task:
// AVX2-COUNT-8: vf{{n?}}madd{{[0-9]+}}ps {{.*}}%ymm
// AVX2-LABEL: ngraph.contract_4.task:
// AVX2-COUNT-20: vfmadd231ps {{.*}}%ymm
// AVX2-LABEL: ngraph.mix_5.task:
// AVX2-COUNT-4: vfmadd{{[0-9]+}}ps {{.*}}%ymm
// AVX2-LABEL: ngraph.attend_6.task:
// AVX2-COUNT-20: vfmadd231ps {{.*}}%ymm

// AVX512-LABEL: ngraph.mix_3.task:
// AVX512-COUNT-8: vf{{n?}}madd{{[0-9]+}}ps {{.*}}%zmm
// AVX512-LABEL: ngraph.contract_4.task:
// AVX512-COUNT-20: vfmadd231ps {{.*}}%zmm
// AVX512-LABEL: ngraph.mix_5.task:
// AVX512-COUNT-4: vfmadd{{[0-9]+}}ps {{.*}}%zmm
// AVX512-LABEL: ngraph.attend_6.task:
// AVX512-COUNT-32: vfmadd231ps {{.*}}%zmm

// NEON-LABEL: ngraph.mix_3.task:
// NEON-COUNT-8: fmla v{{[0-9]+}}.4s
// NEON-LABEL: ngraph.contract_4.task:
// NEON-COUNT-20: fmla v{{[0-9]+}}.4s
// NEON-LABEL: ngraph.mix_5.task:
// NEON-COUNT-4: fmla v{{[0-9]+}}.4s
// NEON-LABEL: ngraph.attend_6.task:
// NEON-COUNT-48: fmla v{{[0-9]+}}.4s
func.func @main(%x: !axes.tensor<M:962, C:256, f32>, %k: !axes.tensor<N:50, K:256, f32>)
    -> !axes.tensor<M:960, K:256, f32> {
  %w = axes.weight "w" : !axes.tensor<R:3, C:256, K:256, f32>
  %q = axes.conv %x, %w over [C] sliding [R:3 along M] : !axes.tensor<M:960, K:256, f32>
  %0 = axes.dot %q, %k over [K] : !axes.tensor<M:960, N:50, f32>
  %1 = axes.softmax %0 over [N] : !axes.tensor<M:960, N:50, f32>
  %2 = axes.dot %1, %k over [N] : !axes.tensor<M:960, K:256, f32>
  func.return %2 : !axes.tensor<M:960, K:256, f32>
}
