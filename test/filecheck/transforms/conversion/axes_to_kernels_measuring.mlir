// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels | filecheck %s

// A requirement is checked as soon as its symbols are set, unless it is proven.
// CHECK-LABEL: @gates
// CHECK-NEXT: kernels.require ?N - 2 at_least_zero else "{{.*}}: too short"
// CHECK-NEXT: kernels.measure ?K = %count
// CHECK-NEXT: kernels.require ?K - 1 at_least_zero else "{{.*}}: nothing is left"
// CHECK-NEXT: kernels.require -?K + ?N at_least_zero else "{{.*}}: the slice reaches position ?K - 1
// CHECK-NEXT: kernels.kernel [N:?K]
func.func @gates(%x: !axes.tensor<N:?, f32>, %count: !axes.tensor<i64>) -> !axes.tensor<N:?K, f32> {
  axes.measure ?K = %count
  axes.require ?K - 1 at_least_zero else "nothing is left"
  axes.require ?N - 2 at_least_zero else "too short"
  axes.require ?K at_least_zero else "this is proven"
  %head = axes.slice %x along N from 0 step 1 : !axes.tensor<N:?K, f32>
  func.return %head : !axes.tensor<N:?K, f32>
}

// -----

// A product of data-dependent dimensions is bounded factor by factor, so that no check overflows.
// CHECK-LABEL: @square
// CHECK: kernels.require -?K + 281474976710656 at_least_zero
// CHECK-NEXT: kernels.require 281474976710656 floordiv max(1, ?K) - ?K at_least_zero else "{{.*}}: the result has too many elements"
// CHECK-NEXT: kernels.kernel
func.func @square(%count: !axes.tensor<i64>) -> !axes.tensor<A:?K, B:?K, i32> {
  axes.measure ?K = %count
  %0 = axes.iota along A : !axes.tensor<A:?K, B:?K, i32>
  func.return %0 : !axes.tensor<A:?K, B:?K, i32>
}
