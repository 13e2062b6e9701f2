// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v4}' -t 'asm{target=x86-64-v4}' | filecheck %s

// A tile keeps its sums in registers, though its epilogue has many constants that LLVM would hoist above it.
// CHECK: vfmadd231ps
// CHECK-NOT: vmovaps
// CHECK: cmpq
func.func @gelu(%x: !axes.tensor<M:1500, K:384, f32>) -> !axes.tensor<M:1500, N:1536, f32> {
  %w = axes.weight "w" : !axes.tensor<K:384, N:1536, f32>
  %0 = axes.dot %x, %w over [K] : !axes.tensor<M:1500, N:1536, f32>
  %1 = axes.erf %0 : !axes.tensor<M:1500, N:1536, f32>
  %2 = axes.mul %0, %1 : !axes.tensor<M:1500, N:1536, f32>
  func.return %2 : !axes.tensor<M:1500, N:1536, f32>
}
