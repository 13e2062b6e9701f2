// What parsing keeps of the text, such as the names of arguments and the locations of ops.

// RUN: ngraph-opt %s --print-debuginfo -o %t && filecheck %s < %t
// RUN: ngraph-opt %t --print-debuginfo | filecheck %s
// RUN: ngraph-opt %s -p axes-to-kernels --print-debuginfo | filecheck %s --check-prefix=LOWERED

// An argument keeps the name that it was written with, though xDSL would drop the suffix.
// CHECK: {ng.name = "x_1"}
func.func @main(%x_1: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  // An op without a location gets its place in the file. Passes hand locations on.
  // CHECK: axes.exp {{.*}} loc("{{.*}}text.mlir":[[# @LINE + 2]]:3)
  // LOWERED: kernels.apply exp {{.*}} loc("{{.*}}text.mlir":[[# @LINE + 1]]:3)
  %0 = axes.exp %x_1 : !axes.tensor<N:4, f32>
  // CHECK: axes.log {{.*}} loc("train.py":14:1)
  // LOWERED: kernels.apply log {{.*}} loc("train.py":14:1)
  %1 = axes.log %0 : !axes.tensor<N:4, f32> loc("train.py":14:1)
  // CHECK: axes.neg {{.*}} loc("node 'flip'")
  // LOWERED: kernels.apply neg {{.*}} loc("node 'flip'")
  %2 = axes.neg %1 : !axes.tensor<N:4, f32> loc("node 'flip'")
  func.return %2 : !axes.tensor<N:4, f32>
}
