// RUN: ngraph-opt %s --split-input-file -p 'cpu-pipeline{target=x86-64-v3}' \
// RUN:   -t 'asm{target=x86-64-v3}' | filecheck %s
// RUN: ngraph-opt %s --split-input-file -p 'cpu-pipeline{target=aarch64}' \
// RUN:   -t 'asm{target=aarch64}' | filecheck %s

// In f32, these four functions call nothing in libm.
// CHECK-LABEL: ngraph.floats:
// CHECK-NOT: {{\b(exp|log|tanh|erf)f?\b}}
func.func @floats(%x: !axes.tensor<N:100, f32>) -> !axes.tensor<N:100, f32> {
  %0 = axes.exp %x : !axes.tensor<N:100, f32>
  %1 = axes.log %0 : !axes.tensor<N:100, f32>
  %2 = axes.tanh %1 : !axes.tensor<N:100, f32>
  %3 = axes.erf %2 : !axes.tensor<N:100, f32>
  func.return %3 : !axes.tensor<N:100, f32>
}

// -----

// In f64 `erf` calls libm, which also shows that the pattern above can find a call.
// CHECK-LABEL: ngraph.doubles:
// CHECK: {{\b(exp|log|tanh|erf)f?\b}}
func.func @doubles(%x: !axes.tensor<f64>) -> !axes.tensor<f64> {
  %0 = axes.erf %x : !axes.tensor<f64>
  func.return %0 : !axes.tensor<f64>
}
