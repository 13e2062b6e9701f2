// RUN: ngraph-opt %s -p axes-to-kernels,expand-softmax | filecheck %s

// The scores are given, so there is no dot to fuse. The band becomes a mask.
// CHECK-NOT: kernels.softmax
// CHECK: kernels.stage [K:8] reduce [max]
// CHECK: kernels.apply where
// CHECK: kernels.stage [K:8] reduce [sum]
// CHECK: kernels.apply exp
// CHECK: kernels.apply div
// CHECK-NOT: kernels.softmax
func.func @causal(%s: !axes.tensor<Q:4, K:8, f32>, %v: !axes.tensor<K:8, f32>) -> !axes.tensor<Q:4, f32> {
  %0 = axes.attention %s, %v over K band Q to 4 : !axes.tensor<Q:4, f32>
  func.return %0 : !axes.tensor<Q:4, f32>
}
