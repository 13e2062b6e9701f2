// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v3}' -t 'asm{target=x86-64-v3}' | filecheck %s
// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v2}' -t 'asm{target=x86-64-v2}' | filecheck %s
// RUN: ngraph-opt %s -p 'cpu-pipeline{target=aarch64}' -t 'asm{target=aarch64}' | filecheck %s

// Conversions call no helper, such as __extendhfsf2, __truncsfbf2 or __gnu_f2h_ieee.
// CHECK-NOT: {{__(extend|trunc|float|fix|gnu_)}}
// CHECK: ngraph.halves:
// CHECK-NOT: {{__(extend|trunc|float|fix|gnu_)}}
func.func @halves(%x: !axes.tensor<N:19, f16>, %y: !axes.tensor<bf16>, %z: !axes.tensor<f64>)
    -> (!axes.tensor<N:19, bf16>, !axes.tensor<f16>, !axes.tensor<f16>, !axes.tensor<i32>) {
  %0 = axes.cast %x : !axes.tensor<N:19, bf16>
  %1 = axes.cast %y : !axes.tensor<f16>
  %2 = axes.cast %z : !axes.tensor<f16>
  %3 = axes.cast %y : !axes.tensor<i32>
  func.return %0, %1, %2, %3
      : !axes.tensor<N:19, bf16>, !axes.tensor<f16>, !axes.tensor<f16>, !axes.tensor<i32>
}
