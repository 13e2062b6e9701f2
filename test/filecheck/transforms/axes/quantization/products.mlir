// A quantized layer through `requantize` and `integer-products`, and then as each target's instructions.

// RUN: ngraph-opt %s -p requantize,fold-constants | filecheck %s --check-prefix=SCALES
// RUN: ngraph-opt %s -p 'requantize,integer-products{target=x86-64-v4-vnni}' | filecheck %s --check-prefix=ZEROS
// DEFINE: %{target} = x86-64-v2
// DEFINE: %{assembly} = ngraph-opt %s -p 'cpu-pipeline{target=%{target}}' -t 'asm{target=%{target}}'
// RUN: %{assembly} | filecheck %s --check-prefix=SSE
// REDEFINE: %{target} = x86-64-v3
// RUN: %{assembly} | filecheck %s --check-prefix=AVX2
// REDEFINE: %{target} = x86-64-v3-vnni
// RUN: %{assembly} | filecheck %s --check-prefix=AVXVNNI
// REDEFINE: %{target} = x86-64-v4-vnni
// RUN: %{assembly} | filecheck %s --check-prefix=VNNI
// REDEFINE: %{target} = aarch64-dotprod
// RUN: %{assembly} | filecheck %s --check-prefix=NEON
// REDEFINE: %{target} = wasm32
// RUN: %{assembly} | filecheck %s --check-prefix=WASM

// Both scales of the product, and the division by the result's, become one factor.
// SCALES: [[SUM:%.+]] = axes.dot {{.*}} : !axes.tensor<N:96, H:64, i32>
// SCALES: axes.cast [[SUM]]
// SCALES: axes.constant 0.25 :
// SCALES: axes.relu
// SCALES-NEXT: axes.constant 1.0 :
// SCALES-NEXT: axes.quantize

// The weights' zero point is 0, so the only correction is by the sums of the weights.
// ZEROS: [[SUM:%.+]] = axes.dot {{.*}} : !axes.tensor<N:96, H:64, i32>
// ZEROS: axes.reduce sum {{.*}} : !axes.tensor<H:64, i32>
// ZEROS: axes.sub [[SUM]]
// ZEROS-NOT: axes.reduce

// SSE-NOT: pmaddubsw
// SSE-COUNT-8: pmaddwd {{.*}}%xmm
// AVX2-NOT: pmaddubsw
// AVX2-COUNT-8: vpmaddwd {{.*}}%ymm
// AVXVNNI-COUNT-12: {vex} vpdpbusd {{.*}}%ymm
// VNNI-COUNT-24: vpdpbusd {{.*}}%zmm
// NEON-COUNT-24: sdot v{{[0-9]+}}.4s
// WASM-COUNT-8: i32x4.dot_i16x8_s
func.func @main(%q: !axes.tensor<N:96, F:64, u8>) -> !axes.tensor<N:96, H:64, u8> {
  %codes = axes.weight "w" : !axes.tensor<F:64, H:64, i8>
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %eighth = axes.constant 0.125 : !axes.tensor<f32>
  %quarter = axes.constant 0.25 : !axes.tensor<f32>
  %z = axes.constant 7 : !axes.tensor<u8>
  %zero = axes.constant 0 : !axes.tensor<i8>
  %x = axes.dequantize %q, %half, %z : !axes.tensor<N:96, F:64, f32>
  %w = axes.dequantize %codes, %eighth, %zero : !axes.tensor<F:64, H:64, f32>
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:96, H:64, f32>
  %1 = axes.relu %0 : !axes.tensor<N:96, H:64, f32>
  %2 = axes.quantize %1, %quarter, %z : !axes.tensor<N:96, H:64, u8>
  func.return %2 : !axes.tensor<N:96, H:64, u8>
}
