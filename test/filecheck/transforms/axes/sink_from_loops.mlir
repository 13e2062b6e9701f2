// RUN: ngraph-opt %s --split-input-file -p sink-from-loops,canonicalize | filecheck %s

// The dot is sunk. One operand is a sequence that the scan reads, the other is stacked, and the total is
// dropped.
// CHECK-LABEL: func.func @weight_gradient(
// CHECK-NEXT: [[STACK:%\w+]] = axes.scan [T:5] carrying (%start) reading () {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %next = axes.tanh
// CHECK-NEXT: axes.yield %next, %next
// CHECK: [[ALL:%\w+]] = axes.dot %xs, [[STACK]] over [T, N]
// CHECK-NEXT: [[TOTAL:%\w+]] = axes.add %zero, [[ALL]]
// CHECK-NEXT: func.return [[TOTAL]]
func.func @weight_gradient(%start: !axes.tensor<N:2, H:8, f32>, %xs: !axes.tensor<T:5, N:2, F:8, f32>,
    %zero: !axes.tensor<F:8, H:8, f32>) -> !axes.tensor<F:8, H:8, f32> {
  %last, %sum = axes.scan [T:5] carrying (%start, %zero) reading (%xs) {
  ^bb0(%h: !axes.tensor<N:2, H:8, f32>, %total: !axes.tensor<F:8, H:8, f32>, %x: !axes.tensor<N:2, F:8, f32>):
    %next = axes.tanh %h : !axes.tensor<N:2, H:8, f32>
    %term = axes.dot %x, %next over [N] : !axes.tensor<F:8, H:8, f32>
    %more = axes.add %total, %term : !axes.tensor<F:8, H:8, f32>
    axes.yield %next, %more
  } : !axes.tensor<N:2, H:8, f32>, !axes.tensor<F:8, H:8, f32>
  func.return %sum : !axes.tensor<F:8, H:8, f32>
}

// -----

// No dot is sunk: the first total has another use, the second pads with ones, and the third is a long sum.
// CHECK-LABEL: func.func @stays(
// CHECK-NEXT: axes.scan [T:5] carrying (%a, %a, %b)
// CHECK-COUNT-3: axes.dot
// CHECK: axes.yield
func.func @stays(%a: !axes.tensor<F:8, H:8, f32>, %b: !axes.tensor<f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %ys: !axes.tensor<T:5, H:8, f32>)
    -> (!axes.tensor<T:5, F:8, H:8, f32>, !axes.tensor<F:8, H:8, f32>, !axes.tensor<f32>) {
  %0, %1, %2, %3 = axes.scan [T:5] carrying (%a, %a, %b) reading (%xs, %ys) {
  ^bb0(%seen: !axes.tensor<F:8, H:8, f32>, %padded: !axes.tensor<F:8, H:8, f32>, %long: !axes.tensor<f32>,
      %x: !axes.tensor<F:8, f32>, %y: !axes.tensor<H:8, f32>):
    %outer = axes.dot %x, %y over [] : !axes.tensor<F:8, H:8, f32>
    %first = axes.add %seen, %outer : !axes.tensor<F:8, H:8, f32>
    %part = axes.slice %y along H from 0 : !axes.tensor<H:7, f32>
    %narrow = axes.dot %x, %part over [] : !axes.tensor<F:8, H:7, f32>
    %wide = axes.pad %narrow along H by (0, 1) with 1.0 : !axes.tensor<F:8, H:8, f32>
    %second = axes.add %padded, %wide : !axes.tensor<F:8, H:8, f32>
    %inner = axes.dot %x, %x over [F] : !axes.tensor<f32>
    %third = axes.add %long, %inner : !axes.tensor<f32>
    axes.yield %first, %second, %third, %first
  } : !axes.tensor<F:8, H:8, f32>, !axes.tensor<F:8, H:8, f32>, !axes.tensor<f32>, !axes.tensor<T:5, F:8, H:8, f32>
  func.return %3, %1, %2 : !axes.tensor<T:5, F:8, H:8, f32>, !axes.tensor<F:8, H:8, f32>, !axes.tensor<f32>
}
