// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,outline-kernels,merge-similar-kernels | ngraph-opt --split-input-file | filecheck %s

// A length and a stride that rise together share a parameter, and keep their common factor.
// CHECK-LABEL: func.func @widths(
// CHECK: kernels.launch @exp_0(%a, %{{\w+}}) with [size0:0]
// CHECK: kernels.launch @exp_0(%b, %{{\w+}}) with [size0:3]
// CHECK: kernels.launch @exp_0(%c, %{{\w+}}) with [size0:1]
// CHECK: kernels.kernel [N:4, F:32*(?size0 mod 4) + 64]
// CHECK-NOT: func.func
func.func @widths(%a: !axes.tensor<N:4, F:64, f32>, %b: !axes.tensor<N:4, F:160, f32>, %c: !axes.tensor<N:4, F:96, f32>)
    -> (!axes.tensor<N:4, F:64, f32>, !axes.tensor<N:4, F:160, f32>, !axes.tensor<N:4, F:96, f32>) {
  %0 = axes.exp %a : !axes.tensor<N:4, F:64, f32>
  %1 = axes.exp %b : !axes.tensor<N:4, F:160, f32>
  %2 = axes.exp %c : !axes.tensor<N:4, F:96, f32>
  func.return %0, %1, %2 : !axes.tensor<N:4, F:64, f32>, !axes.tensor<N:4, F:160, f32>, !axes.tensor<N:4, F:96, f32>
}
// CHECK: -----

// -----

// One dynamic dimension can stand for another.
// CHECK-LABEL: func.func @symbols(
// CHECK: kernels.launch @exp_0(%a, %{{\w+}}){{$}}
// CHECK: kernels.launch @exp_0(%b, %{{\w+}}) with [M:?N]
func.func @symbols(%a: !axes.tensor<M:?, f32>, %b: !axes.tensor<N:?, f32>) -> (!axes.tensor<M:?, f32>, !axes.tensor<N:?, f32>) {
  %0 = axes.exp %a : !axes.tensor<M:?, f32>
  %1 = axes.exp %b : !axes.tensor<N:?, f32>
  func.return %0, %1 : !axes.tensor<M:?, f32>, !axes.tensor<N:?, f32>
}

// -----

// A long sum is cut into chunks by its length, so another length would round it differently.
// CHECK-LABEL: func.func @long_sums(
// CHECK: kernels.launch @sum_0(
// CHECK: kernels.launch @sum_1(
func.func @long_sums(%a: !axes.tensor<F:2000, f32>, %b: !axes.tensor<F:3000, f32>) -> (!axes.tensor<f32>, !axes.tensor<f32>) {
  %0 = axes.reduce sum %a over [F] : !axes.tensor<f32>
  %1 = axes.reduce sum %b over [F] : !axes.tensor<f32>
  func.return %0, %1 : !axes.tensor<f32>, !axes.tensor<f32>
}
