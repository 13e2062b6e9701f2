// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,elide-copies,outline-kernels | filecheck %s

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

// -----

// Joined pieces are one allocation, made ahead of the first.
// CHECK-LABEL: func.func @joined(
// CHECK-NEXT: [[WHOLE:%\w+]] = kernels.alloc : !kernels.tensor<N:8, f32>
// CHECK-NEXT: kernels.launch @exp_0(%x, [[WHOLE]])
// CHECK-NEXT: kernels.launch @neg_1([[WHOLE]], [[WHOLE]])
// CHECK-NEXT: kernels.launch @sum_2([[WHOLE]], %s)
// CHECK-NEXT: func.return
func.func @joined(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %b = axes.neg %a : !axes.tensor<N:4, f32>
  %c = axes.concat %a, %b along N : !axes.tensor<N:8, f32>
  %s = axes.reduce sum %c over [N] : !axes.tensor<f32>
  func.return %s : !axes.tensor<f32>
}

// -----

// The pieces of a joined result are written straight to the caller's memory.
// CHECK-LABEL: func.func @joined_result(
// CHECK-SAME: [[RESULT:%\w+]]: !kernels.tensor<N:8, f32> {ng.result
// CHECK-NEXT: kernels.launch @exp_0(%x, [[RESULT]])
// CHECK-NEXT: kernels.launch @neg_1(%x, [[RESULT]])
// CHECK-NEXT: func.return
func.func @joined_result(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:8, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %b = axes.neg %x : !axes.tensor<N:4, f32>
  %c = axes.concat %a, %b along N : !axes.tensor<N:8, f32>
  func.return %c : !axes.tensor<N:8, f32>
}

// -----

// The caller cannot size %y, so it is kept and not passed in.
// CHECK-LABEL: @measured
// CHECK-SAME: (%count: !kernels.tensor<i64>, %k: !kernels.tensor<i64> {ng.result = "k"}) {
// CHECK: %y = kernels.alloc
// CHECK: kernels.keep %y as "y"
// CHECK-NEXT: func.return
func.func @measured(%count: !axes.tensor<i64>)
    -> (!axes.tensor<N:?K, f32> {ng.name = "y"}, !axes.tensor<i64> {ng.name = "k"}) {
  axes.measure ?K = %count
  %y = axes.iota along N : !axes.tensor<N:?K, f32>
  %k = axes.length ?K : !axes.tensor<i64>
  func.return %y, %k : !axes.tensor<N:?K, f32>, !axes.tensor<i64>
}
