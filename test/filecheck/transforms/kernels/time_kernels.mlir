// RUN: ngraph-opt %s -p schedule-pipeline,time-kernels | ngraph-opt | filecheck %s
// RUN: ngraph-opt %s -p 'cuda-schedule-pipeline,time-kernels{target=sm_90},kernels-to-loops' -t cuda | filecheck %s --check-prefix CUDA
// RUN: not ngraph-opt %s -p layout-pipeline,time-kernels 2>&1 | filecheck %s --check-prefix EARLY

// The log comes after the inputs and before the results.
// CHECK:      func.func @main(%x: {{.*}}, %count: !kernels.tensor<i64>, %log: !kernels.tensor<entry:2097152, field:3, i64>, {{.*}} {ng.result
// CHECK-NEXT:   kernels.constant -2
// CHECK-NEXT:   kernels.launch @ng.mark
// CHECK-NEXT:   kernels.constant -1
// CHECK-NEXT:   kernels.launch @ng.mark
// CHECK:        kernels.launch @exp_0
// CHECK-NEXT:   [[STEP:%.*]] = kernels.constant 0
// CHECK-NEXT:   kernels.launch @ng.mark([[STEP]], [[STEP]], %count, %log)
// CHECK:      func.func private @ng.mark
// CHECK:        kernels.clock
// CHECK:        kernels.lookup

// CUDA: void __launch_bounds__({{.*}}) k_ngX2emark(
// CUDA: = ng_clock();

// EARLY: is not ready to be timed; run plan-arena first
func.func @main(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %y = axes.exp %x : !axes.tensor<N:?, f32>
  func.return %y : !axes.tensor<N:?, f32>
}
