// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,outline-kernels | filecheck %s

// Results become trailing arguments, and indices become offsets.
// CHECK-LABEL: func.func @main(
// CHECK-SAME: [[RESULT:%\w+]]: !kernels.tensor<N:?, f32> {ng.result = "output0"}) {
// CHECK-NEXT: [[TANH:%\w+]] = kernels.alloc : !kernels.tensor<N:?, F:8, f32>
// CHECK-NEXT: kernels.launch @tanh_0(%x, [[TANH]])
// CHECK-NEXT: kernels.launch @sum_1([[TANH]], [[RESULT]])
// CHECK-NEXT: func.return{{$}}
// CHECK: func.func private @tanh_0(%in: !kernels.buffer<f32>, %out: !kernels.buffer<f32>)
// CHECK-NEXT: kernels.kernel [N:?, F:8] {
// CHECK-NEXT: kernels.read %in[F + 8*N]
// CHECK: func.func private @sum_1(
func.func @main(%x: !axes.tensor<N:?, F:8, f32>) -> !axes.tensor<N:?, f32> {
  %0 = axes.tanh %x : !axes.tensor<N:?, F:8, f32>
  %1 = axes.reduce sum %0 over [F] : !axes.tensor<N:?, f32>
  func.return %1 : !axes.tensor<N:?, f32>
}

// -----

// A kernel's name avoids those that are taken.
// CHECK-LABEL: func.func @exp_0(
// CHECK-NEXT: kernels.launch @exp_1(
func.func @exp_0(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}
