// RUN: ngraph-opt %s -p axes-to-kernels,hoist-constants,split-preparation | filecheck %s

// Each result has 64 MB, and so a stage of its own, which reads only the weight that it needs.
// CHECK-LABEL: func.func @ng.prepare()
// CHECK-NEXT: kernels.weight "a"
// CHECK-NOT: kernels.weight
// CHECK-LABEL: func.func @ng.prepare_1()
// CHECK-SAME: ng.name = "ng.prepare.1"
// CHECK-NEXT: kernels.weight "b"
// CHECK-NOT: kernels.weight
!T = !axes.tensor<F:16777216, f32>
func.func @main(%x: !T) -> !T {
  %a = axes.weight "a" : !T
  %b = axes.weight "b" : !T
  %0 = axes.neg %a : !T
  %1 = axes.neg %b : !T
  %2 = axes.mul %x, %0 : !T
  %3 = axes.add %2, %1 : !T
  func.return %3 : !T
}
