// RUN: ngraph-opt %s --split-input-file -p differentiate | filecheck %s

// The VJP of exp reuses its result. The gradient is a distinct value, which a later gradient can be taken by.
// CHECK-LABEL: func.func @elementwise(
// CHECK: [[PART:%\w+]] = axes.mul %g, %y
// CHECK-NEXT: %dx = axes.reorder [[PART]]
// CHECK-NEXT: func.return %dx
func.func @elementwise(%x: !axes.tensor<N:4, f32>, %g: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %y = axes.exp %x : !axes.tensor<N:4, f32>
  %dx = axes.grad %y times %g by %x : !axes.tensor<N:4, f32>
  func.return %dx : !axes.tensor<N:4, f32>
}

// -----

// The derivative is that of the approximation, not of the exact form.
// CHECK-LABEL: func.func @approximate_gelu(
// CHECK-NOT: axes.erf
// CHECK: [[SHARE:%\w+]] = axes.sigmoid
// CHECK: [[REST:%\w+]] = axes.sub %{{\w+}}, [[SHARE]]
// CHECK-NEXT: axes.mul [[SHARE]], [[REST]]
// CHECK: axes.constant 0.21406
// CHECK: [[SLOPE:%\w+]] = axes.add [[SHARE]],
// CHECK-NEXT: axes.mul %g, [[SLOPE]]
func.func @approximate_gelu(%x: !axes.tensor<N:4, f32>, %g: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %y = axes.gelu %x approximate : !axes.tensor<N:4, f32>
  %dx = axes.grad %y times %g by %x : !axes.tensor<N:4, f32>
  func.return %dx : !axes.tensor<N:4, f32>
}

// -----

// The cotangent of a broadcast operand is summed over the added axis.
// CHECK-LABEL: func.func @broadcast(
// CHECK-NEXT: axes.reduce sum %g over [N]
func.func @broadcast(%x: !axes.tensor<N:?, F:8, f32>, %b: !axes.tensor<F:8, f32>, %g: !axes.tensor<N:?, F:8, f32>)
    -> !axes.tensor<F:8, f32> {
  %y = axes.add %x, %b : !axes.tensor<N:?, F:8, f32>
  %db = axes.grad %y times %g by %b : !axes.tensor<F:8, f32>
  func.return %db : !axes.tensor<F:8, f32>
}

// -----

// Only the operand that the gradient is taken by gets a dot.
// CHECK-LABEL: func.func @dot(
// CHECK-NEXT: axes.dot %g, %x over [N]
// CHECK-NOT: axes.dot
func.func @dot(%x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:8, H:2, f32>, %g: !axes.tensor<N:4, H:2, f32>)
    -> !axes.tensor<F:8, H:2, f32> {
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:4, H:2, f32>
  %dw = axes.grad %y times %g by %w : !axes.tensor<F:8, H:2, f32>
  func.return %dw : !axes.tensor<F:8, H:2, f32>
}

// -----

// The gradient by the input is a convolution of the padded seed with the flipped filter.
// CHECK-LABEL: func.func @conv_by_input(
// CHECK-DAG: [[FLIPPED:%\w+]] = axes.slice %w along R from 2 step -1
// CHECK-DAG: [[PADDED:%\w+]] = axes.pad %g along H by (2, 2) with 0.0
// CHECK: axes.conv [[PADDED]], [[FLIPPED]] over [] sliding [R:3 along H]
func.func @conv_by_input(%x: !axes.tensor<H:8, C:2, f32>, %w: !axes.tensor<R:3, C:2, f32>, %g: !axes.tensor<H:6, f32>)
    -> !axes.tensor<H:8, C:2, f32> {
  %y = axes.conv %x, %w over [C] sliding [R:3 along H] : !axes.tensor<H:6, f32>
  %dx = axes.grad %y times %g by %x : !axes.tensor<H:8, C:2, f32>
  func.return %dx : !axes.tensor<H:8, C:2, f32>
}

// -----

// No zeros are interleaved with the seed. Each phase of the stride has its own taps, and the phases interleave.
// CHECK-LABEL: func.func @strided_conv_by_input(
// CHECK-NEXT: axes.split %w R into [R, phase] : !axes.tensor<R:2, phase:2, f32>
// CHECK-NEXT: [[PADDED:%\w+]] = axes.pad %g along H by (1, 1) with 0.0
// CHECK-NEXT: [[FLIPPED:%\w+]] = axes.slice %{{\w+}} along R from 1 step -1
// CHECK-NEXT: [[PHASES:%\w+]] = axes.conv [[PADDED]], [[FLIPPED]] over [] sliding [R:2 along H] : !axes.tensor<H:5, phase:2, f32>
// CHECK-NEXT: axes.merge [[PHASES]] [H, phase] into H
func.func @strided_conv_by_input(%x: !axes.tensor<H:10, f32>, %w: !axes.tensor<R:4, f32>, %g: !axes.tensor<H:4, f32>)
    -> !axes.tensor<H:10, f32> {
  %y = axes.conv %x, %w over [] sliding [R:4 along H stride 2] : !axes.tensor<H:4, f32>
  %dx = axes.grad %y times %g by %x : !axes.tensor<H:10, f32>
  func.return %dx : !axes.tensor<H:10, f32>
}

// -----

// With 3 taps and a stride of 2, one phase has two taps and the other has one.
// CHECK-LABEL: func.func @uneven_phases(
// CHECK-NOT: axes.merge
// CHECK: [[TWO:%\w+]] = axes.conv {{.*}} sliding [R:2 along H] : !axes.tensor<H:5, phase:1, f32>
// CHECK-NOT: axes.merge
// CHECK: [[ONE:%\w+]] = axes.conv {{.*}} sliding [R:1 along H] : !axes.tensor<H:5, phase:1, f32>
// CHECK-NEXT: [[PHASES:%\w+]] = axes.concat [[TWO]], [[ONE]] along phase
// CHECK-NEXT: [[WHOLE:%\w+]] = axes.merge [[PHASES]] [H, phase] into H
// CHECK-NEXT: axes.slice [[WHOLE]] along H from 0 : !axes.tensor<H:9, f32>
func.func @uneven_phases(%x: !axes.tensor<H:9, f32>, %w: !axes.tensor<R:3, f32>, %g: !axes.tensor<H:4, f32>)
    -> !axes.tensor<H:9, f32> {
  %y = axes.conv %x, %w over [] sliding [R:3 along H stride 2] : !axes.tensor<H:4, f32>
  %dx = axes.grad %y times %g by %x : !axes.tensor<H:9, f32>
  func.return %dx : !axes.tensor<H:9, f32>
}

// -----

// A dilated window is not taken by phases, so a zero follows each element of the seed.
// CHECK-LABEL: func.func @dilated_conv_by_input(
// CHECK-NOT: phase
// CHECK: [[GAPS:%\w+]] = axes.pad %{{\w+}} along gap by (0, 1) with 0.0
// CHECK-NEXT: axes.merge [[GAPS]] [H, gap] into H
// CHECK: axes.conv {{.*}} sliding [R:2 along H dilation 2]
func.func @dilated_conv_by_input(%x: !axes.tensor<H:9, f32>, %w: !axes.tensor<R:2, f32>, %g: !axes.tensor<H:4, f32>)
    -> !axes.tensor<H:9, f32> {
  %y = axes.conv %x, %w over [] sliding [R:2 along H stride 2 dilation 2] : !axes.tensor<H:4, f32>
  %dx = axes.grad %y times %g by %x : !axes.tensor<H:9, f32>
  func.return %dx : !axes.tensor<H:9, f32>
}

// -----

// The gradient by the filter is a convolution of the input with the seed.
// CHECK-LABEL: func.func @conv_by_filter(
// CHECK: [[TAPS:%\w+]] = axes.rename %g [H] to [R]
// CHECK-NEXT: [[SUMS:%\w+]] = axes.conv %x, [[TAPS]] over [] sliding [R:6 along H]
// CHECK-NEXT: axes.rename [[SUMS]] [H] to [R]
func.func @conv_by_filter(%x: !axes.tensor<H:8, C:2, f32>, %w: !axes.tensor<R:3, C:2, f32>, %g: !axes.tensor<H:6, f32>)
    -> !axes.tensor<R:3, C:2, f32> {
  %y = axes.conv %x, %w over [C] sliding [R:3 along H] : !axes.tensor<H:6, f32>
  %dw = axes.grad %y times %g by %w : !axes.tensor<R:3, C:2, f32>
  func.return %dw : !axes.tensor<R:3, C:2, f32>
}

// -----

// CHECK-LABEL: func.func @gather(
// CHECK: [[ZEROS:%\w+]] = axes.constant 0.0 : !axes.tensor<V:9, f32>
// CHECK-NEXT: axes.scatter_add %g onto [[ZEROS]] at %ids along [V]
func.func @gather(%table: !axes.tensor<V:9, f32>, %ids: !axes.tensor<N:4, i32>, %g: !axes.tensor<N:4, f32>)
    -> !axes.tensor<V:9, f32> {
  %y = axes.gather %table at %ids along [V] : !axes.tensor<N:4, f32>
  %d = axes.grad %y times %g by %table : !axes.tensor<V:9, f32>
  func.return %d : !axes.tensor<V:9, f32>
}

// -----

// The scan saves its carried values as residuals. The backward scan sums the cotangents of captured values.
// CHECK-LABEL: func.func @scan(
// CHECK-NEXT: %last, [[SAVED:%\w+]] = axes.scan [T:5] carrying (%start)
// CHECK: axes.yield %next, %h
// CHECK: [[ZERO:%\w+]] = axes.constant 0.0
// CHECK-NEXT: , [[DW:%\w+]] = axes.scan [T:5] reverse carrying (%g, [[ZERO]]) reading ([[SAVED]])
// CHECK-NEXT: ([[DNEXT:%\w+]]: !axes.tensor<f32>, [[TOTAL:%\w+]]: !axes.tensor<f32>, [[H:%\w+]]: !axes.tensor<f32>)
// CHECK-DAG: [[DH:%\w+]] = axes.mul [[DNEXT]], %w
// CHECK-DAG: [[PART:%\w+]] = axes.mul [[DNEXT]], [[H]]
// CHECK: [[SUM:%\w+]] = axes.add [[TOTAL]], [[PART]]
// CHECK-NEXT: axes.yield [[DH]], [[SUM]]
// CHECK: %dw = axes.reorder [[DW]]
func.func @scan(%start: !axes.tensor<f32>, %w: !axes.tensor<f32>, %g: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.mul %h, %w : !axes.tensor<f32>
    axes.yield %next
  } : !axes.tensor<f32>
  %dw = axes.grad %last times %g by %w : !axes.tensor<f32>
  func.return %dw : !axes.tensor<f32>
}

// -----

// A reverse scan's gradient runs forwards. With nothing carried, the original scan is not needed.
// CHECK-LABEL: func.func @reverse_scan(
// CHECK-NEXT: axes.scan [T:5] carrying () reading (%xs, %g)
// CHECK-NEXT: , [[SEED:%\w+]]:
// CHECK-NEXT: axes.neg [[SEED]]
// CHECK-NOT: axes.scan
func.func @reverse_scan(%xs: !axes.tensor<T:5, f32>, %g: !axes.tensor<T:5, f32>) -> !axes.tensor<T:5, f32> {
  %ys = axes.scan [T:5] reverse carrying () reading (%xs) {
  ^bb0(%x: !axes.tensor<f32>):
    %y = axes.neg %x : !axes.tensor<f32>
    axes.yield %y
  } : !axes.tensor<T:5, f32>
  %d = axes.grad %ys times %g by %xs : !axes.tensor<T:5, f32>
  func.return %d : !axes.tensor<T:5, f32>
}

// -----

// Only the branch that was taken contributes.
// CHECK-LABEL: func.func @branch(
// CHECK-NEXT: axes.if %c {
// CHECK-NEXT: [[PART:%\w+]] = axes.div %g, %x
// CHECK-NEXT: axes.yield [[PART]]
// CHECK-NEXT: } else {
// CHECK-NEXT: [[ZERO:%\w+]] = axes.constant 0.0
// CHECK-NEXT: axes.yield [[ZERO]]
func.func @branch(%c: !axes.tensor<bool>, %x: !axes.tensor<f32>, %other: !axes.tensor<f32>, %g: !axes.tensor<f32>)
    -> !axes.tensor<f32> {
  %y = axes.if %c {
    %0 = axes.log %x : !axes.tensor<f32>
    axes.yield %0
  } else {
    axes.yield %other
  } : !axes.tensor<f32>
  %dx = axes.grad %y times %g by %x : !axes.tensor<f32>
  func.return %dx : !axes.tensor<f32>
}

// -----

// Two gradients of one value, with one seed, share a backward pass.
// CHECK-LABEL: func.func @shared(
// CHECK: [[COS:%\w+]] = axes.cos %product
// CHECK-NEXT: [[SHARED:%\w+]] = axes.mul %g, [[COS]]
// CHECK-DAG: [[DA:%\w+]] = axes.mul [[SHARED]], %b
// CHECK-DAG: [[DB:%\w+]] = axes.mul [[SHARED]], %a
// CHECK-DAG: %da = axes.reorder [[DA]]
// CHECK-DAG: %db = axes.reorder [[DB]]
func.func @shared(%a: !axes.tensor<f32>, %b: !axes.tensor<f32>, %g: !axes.tensor<f32>)
    -> (!axes.tensor<f32>, !axes.tensor<f32>) {
  %product = axes.mul %a, %b : !axes.tensor<f32>
  %y = axes.sin %product : !axes.tensor<f32>
  %da = axes.grad %y times %g by %a : !axes.tensor<f32>
  %db = axes.grad %y times %g by %b : !axes.tensor<f32>
  func.return %da, %db : !axes.tensor<f32>, !axes.tensor<f32>
}

// -----

// Gradients with different seeds each get a backward pass.
// CHECK-LABEL: func.func @two_seeds(
// CHECK: axes.div %g, %x
// CHECK: axes.div %h, %x
func.func @two_seeds(%x: !axes.tensor<f32>, %g: !axes.tensor<f32>, %h: !axes.tensor<f32>)
    -> (!axes.tensor<f32>, !axes.tensor<f32>) {
  %y = axes.log %x : !axes.tensor<f32>
  %0 = axes.grad %y times %g by %x : !axes.tensor<f32>
  %1 = axes.grad %y times %h by %x : !axes.tensor<f32>
  func.return %0, %1 : !axes.tensor<f32>, !axes.tensor<f32>
}

// -----

// CHECK-LABEL: func.func @second_order(
// CHECK-DAG: [[SEEDS:%\w+]] = axes.mul %h, %g
// CHECK-DAG: [[SIN:%\w+]] = axes.sin %x
// CHECK: [[SLOPE:%\w+]] = axes.neg [[SIN]]
// CHECK-NEXT: axes.mul [[SEEDS]], [[SLOPE]]
// CHECK-NOT: axes.grad
func.func @second_order(%x: !axes.tensor<f32>, %g: !axes.tensor<f32>, %h: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %y = axes.sin %x : !axes.tensor<f32>
  %first = axes.grad %y times %g by %x : !axes.tensor<f32>
  %second = axes.grad %first times %h by %x : !axes.tensor<f32>
  func.return %second : !axes.tensor<f32>
}

// -----

// CHECK-LABEL: func.func @unconnected(
// CHECK-NEXT: [[ZEROS:%\w+]] = axes.constant 0.0 : !axes.tensor<N:4, f32>
// CHECK-NEXT: %dx = axes.reorder [[ZEROS]]
func.func @unconnected(%x: !axes.tensor<N:4, f32>, %other: !axes.tensor<f32>) -> !axes.tensor<N:4, f32> {
  %y = axes.exp %other : !axes.tensor<f32>
  %dx = axes.grad %y times %other by %x : !axes.tensor<N:4, f32>
  func.return %dx : !axes.tensor<N:4, f32>
}

// -----

// Nothing flows through stop_gradient, so the loop behind it needs no derivative.
// CHECK-LABEL: func.func @stopped_while(
// CHECK: %held = axes.stop_gradient %last
// CHECK-NEXT: [[PART:%\w+]] = axes.mul %g, %held
// CHECK-NEXT: %dx = axes.reorder [[PART]]
func.func @stopped_while(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>, %g: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.while %go carrying (%x) {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.add %h, %h : !axes.tensor<f32>
    %again = axes.less %next, %g : !axes.tensor<bool>
    axes.yield %again, %next
  } : !axes.tensor<f32>
  %held = axes.stop_gradient %last : !axes.tensor<f32>
  %y = axes.mul %held, %x : !axes.tensor<f32>
  %dx = axes.grad %y times %g by %x : !axes.tensor<f32>
  func.return %dx : !axes.tensor<f32>
}

// -----

// CHECK-LABEL: @cumsum
// CHECK-NEXT: axes.slice %seed along T from 7 step -1
// CHECK-NEXT: axes.cumsum
// CHECK-NEXT: axes.slice %{{.*}} along T from 7 step -1
func.func @cumsum(%x: !axes.tensor<T:8, f32>, %seed: !axes.tensor<T:8, f32>) -> !axes.tensor<T:8, f32> {
  %y = axes.cumsum %x along T : !axes.tensor<T:8, f32>
  %dx = axes.grad %y times %seed by %x : !axes.tensor<T:8, f32>
  func.return %dx : !axes.tensor<T:8, f32>
}

// -----

// No gradient passes through a bitcast.
// CHECK-LABEL: @bits
// CHECK-NEXT: axes.constant 0.0
func.func @bits(%x: !axes.tensor<f32>, %seed: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %bits = axes.bitcast %x : !axes.tensor<u32>
  %y = axes.bitcast %bits : !axes.tensor<f32>
  %dx = axes.grad %y times %seed by %x : !axes.tensor<f32>
  func.return %dx : !axes.tensor<f32>
}

// -----

// The body is rematerialized where ?K is already set, so its own symbol is renamed.
// CHECK-LABEL: @symbol_set_again
// CHECK: axes.measure ?K1 = %count
// CHECK: axes.measure ?K = %count
// CHECK-NEXT: axes.scan [T:3] reverse
// CHECK: axes.measure ?K1 = %count
// CHECK-NEXT: axes.length ?K1
func.func @symbol_set_again(%x: !axes.tensor<f32>, %count: !axes.tensor<i64>) -> !axes.tensor<f32> {
  %y = axes.scan [T:3] carrying (%x) reading () {
  ^bb0(%before: !axes.tensor<f32>):
    axes.measure ?K = %count
    %k = axes.length ?K : !axes.tensor<f32>
    %after = axes.mul %before, %k : !axes.tensor<f32>
    axes.yield %after
  } : !axes.tensor<f32>
  axes.measure ?K = %count
  %dx = axes.grad %y times %x by %x : !axes.tensor<f32>
  func.return %dx : !axes.tensor<f32>
}

// -----

// A step's costly values are saved as residuals, here in the stack that the scan makes anyway.
// CHECK-LABEL: func.func @costly_step(
// CHECK-NEXT: %last, %all{{.*}} = axes.scan
// CHECK: axes.scan [T:5] reverse {{.*}} reading ({{%\w+}}, %all)
// CHECK-NOT: axes.tanh
func.func @costly_step(%start: !axes.tensor<f32>, %g: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last, %all = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.tanh %h : !axes.tensor<f32>
    axes.yield %next, %next
  } : !axes.tensor<f32>, !axes.tensor<T:5, f32>
  %d = axes.grad %last times %g by %start : !axes.tensor<f32>
  func.return %d : !axes.tensor<f32>
}
