// RUN: ngraph-opt %s --split-input-file -p merge-siblings | filecheck %s

// The weights and the biases are concatenated. K has no bias, and gets -0.0, which adds nothing.
// CHECK-LABEL: func.func @attention(
// CHECK: [[W:%\w+]] = axes.concat {{.*}} along column : !axes.tensor<F:8, column:10, f32>
// CHECK-NEXT: [[Y:%\w+]] = axes.dot %x, [[W]] over [F]
// CHECK: axes.constant -0.0
// CHECK: [[B:%\w+]] = axes.concat {{.*}} along column : !axes.tensor<column:10, f32>
// CHECK-NEXT: [[ALL:%\w+]] = axes.add [[Y]], [[B]]
// CHECK-NEXT: [[Q:%\w+]] = axes.slice [[ALL]] along column from 0 : !axes.tensor<N:?, column:4, f32>
// CHECK: [[K:%\w+]] = axes.slice [[ALL]] along column from 4 : !axes.tensor<N:?, column:4, f32>
// CHECK: [[V:%\w+]] = axes.slice [[ALL]] along column from 8 : !axes.tensor<N:?, column:2, f32>
// CHECK-NOT: axes.dot %x
func.func @attention(%x: !axes.tensor<N:?, F:8, f32>) -> !axes.tensor<N:?, D:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %bq = axes.weight "bq" : !axes.tensor<H:4, f32>
  %0 = axes.dot %x, %wq over [F] : !axes.tensor<N:?, H:4, f32>
  %q = axes.add %0, %bq : !axes.tensor<N:?, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %1 = axes.dot %x, %wk over [F] : !axes.tensor<N:?, H:4, f32>
  %k = axes.rename %1 [N] to [M] : !axes.tensor<M:?N, H:4, f32>
  %wv = axes.weight "wv" : !axes.tensor<F:8, D:2, f32>
  %bv = axes.weight "bv" : !axes.tensor<D:2, f32>
  %2 = axes.dot %wv, %x over [F] : !axes.tensor<N:?, D:2, f32>
  %3 = axes.add %bv, %2 : !axes.tensor<N:?, D:2, f32>
  %v = axes.rename %3 [N] to [M] : !axes.tensor<M:?N, D:2, f32>
  %4 = axes.dot %q, %k over [H] : !axes.tensor<N:?, M:?N, f32>
  %5 = axes.dot %4, %v over [M] : !axes.tensor<N:?, D:2, f32>
  func.return %5 : !axes.tensor<N:?, D:2, f32>
}

// -----

// Columns of several axes are merged, and split again.
// CHECK-LABEL: func.func @heads(
// CHECK: axes.merge %{{\w+}} [A, D] into column
// CHECK: axes.dot %x, %{{\w+}} over [F] : !axes.tensor<N:2, column:12, f32>
// CHECK: axes.split %{{\w+}} column into [A, D] : !axes.tensor<N:2, A:2, D:3, f32>
// CHECK-NOT: axes.dot %x
func.func @heads(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, A:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<A:2, F:8, D:3, f32>
  %wk = axes.weight "wk" : !axes.tensor<A:2, F:8, D:3, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, A:2, D:3, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, A:2, D:3, f32>
  %0 = axes.dot %q, %k over [D] : !axes.tensor<N:2, A:2, f32>
  func.return %0 : !axes.tensor<N:2, A:2, f32>
}

// -----

// An activation that both dots share is applied once, to the wide result.
// CHECK-LABEL: func.func @shared_activation(
// CHECK: [[Y:%\w+]] = axes.dot %x
// CHECK-NEXT: [[ACTIVE:%\w+]] = axes.relu [[Y]] : !axes.tensor<N:2, column:8, f32>
// CHECK-NOT: axes.relu
func.func @shared_activation(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.relu %q : !axes.tensor<N:2, H:4, f32>
  %1 = axes.relu %k : !axes.tensor<N:2, H:4, f32>
  %2 = axes.dot %0, %1 over [H] : !axes.tensor<N:2, f32>
  func.return %2 : !axes.tensor<N:2, f32>
}

// -----

// The concatenated axis gets a name that is not in use.
// CHECK-LABEL: func.func @name_in_use(
// CHECK: axes.dot %x, %{{\w+}} over [F] : !axes.tensor<column:2, column1:8, f32>
func.func @name_in_use(%x: !axes.tensor<column:2, F:8, f32>) -> !axes.tensor<column:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<column:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<column:2, H:4, f32>
  %0 = axes.dot %q, %k over [H] : !axes.tensor<column:2, f32>
  func.return %0 : !axes.tensor<column:2, f32>
}

// -----

// In a loop, the weights need only be loop-invariant. Each gate keeps its own activation.
// CHECK-LABEL: func.func @gates(
// CHECK: axes.scan
// CHECK: [[W:%\w+]] = axes.concat
// CHECK-NEXT: [[Y:%\w+]] = axes.dot %h, [[W]] over [F] : !axes.tensor<column:12, f32>
// CHECK-NOT: axes.dot
// CHECK: axes.sigmoid %{{\w+}} : !axes.tensor<H:4, f32>
// CHECK: axes.sigmoid %{{\w+}} : !axes.tensor<H:4, f32>
// CHECK: axes.tanh %{{\w+}} : !axes.tensor<H:4, f32>
func.func @gates(%start: !axes.tensor<F:4, f32>, %wi: !axes.tensor<F:4, H:4, f32>, %wf: !axes.tensor<F:4, H:4, f32>,
    %wg: !axes.tensor<F:4, H:4, f32>) -> !axes.tensor<F:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<F:4, f32>):
    %0 = axes.dot %h, %wi over [F] : !axes.tensor<H:4, f32>
    %1 = axes.dot %h, %wf over [F] : !axes.tensor<H:4, f32>
    %2 = axes.dot %h, %wg over [F] : !axes.tensor<H:4, f32>
    %i = axes.sigmoid %0 : !axes.tensor<H:4, f32>
    %f = axes.sigmoid %1 : !axes.tensor<H:4, f32>
    %g = axes.tanh %2 : !axes.tensor<H:4, f32>
    %3 = axes.mul %i, %g : !axes.tensor<H:4, f32>
    %4 = axes.add %3, %f : !axes.tensor<H:4, f32>
    %next = axes.rename %4 [H] to [F] : !axes.tensor<F:4, f32>
    axes.yield %next
  } : !axes.tensor<F:4, f32>
  func.return %last : !axes.tensor<F:4, f32>
}

// -----

// The dots are not merged, since their weights would be concatenated in every step.
// CHECK-LABEL: func.func @weights_by_step(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @weights_by_step(%start: !axes.tensor<N:2, f32>, %x: !axes.tensor<N:2, F:8, f32>,
    %wqs: !axes.tensor<T:5, F:8, H:4, f32>, %wk: !axes.tensor<F:8, H:4, f32>) -> !axes.tensor<N:2, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%wqs) {
  ^bb0(%h: !axes.tensor<N:2, f32>, %wq: !axes.tensor<F:8, H:4, f32>):
    %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
    %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
    %next = axes.dot %q, %k over [H] : !axes.tensor<N:2, f32>
    axes.yield %next
  } : !axes.tensor<N:2, f32>
  func.return %last : !axes.tensor<N:2, f32>
}

// -----

// The dots are not merged, since their weights would be concatenated in every call.
// CHECK-LABEL: func.func @run_time_weights(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @run_time_weights(%x: !axes.tensor<N:2, F:8, f32>, %wq: !axes.tensor<F:8, H:4, f32>,
    %wk: !axes.tensor<F:8, H:4, f32>) -> !axes.tensor<N:2, f32> {
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.dot %q, %k over [H] : !axes.tensor<N:2, f32>
  func.return %0 : !axes.tensor<N:2, f32>
}

// -----

// The dots are not merged, since their input is constant, so both are computed ahead of time.
// CHECK-LABEL: func.func @constant_input(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @constant_input() -> !axes.tensor<N:2, f32> {
  %x = axes.weight "x" : !axes.tensor<N:2, F:8, f32>
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.dot %q, %k over [H] : !axes.tensor<N:2, f32>
  func.return %0 : !axes.tensor<N:2, f32>
}

// -----

// The dots are not merged, since their two different activations would each cost a kernel, to save one.
// CHECK-LABEL: func.func @two_epilogues(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @two_epilogues(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.relu %q : !axes.tensor<N:2, H:4, f32>
  %1 = axes.tanh %k : !axes.tensor<N:2, H:4, f32>
  %2 = axes.dot %0, %1 over [H] : !axes.tensor<N:2, f32>
  func.return %2 : !axes.tensor<N:2, f32>
}

// -----

// The dots are not merged, since a bias that is not by column cannot be concatenated, and would cost a kernel.
// CHECK-LABEL: func.func @bias_by_row(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @bias_by_row(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, f32> {
  %b = axes.weight "b" : !axes.tensor<N:2, f32>
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.add %q, %b : !axes.tensor<N:2, H:4, f32>
  %1 = axes.add %k, %b : !axes.tensor<N:2, H:4, f32>
  %2 = axes.dot %0, %1 over [H] : !axes.tensor<N:2, f32>
  func.return %2 : !axes.tensor<N:2, f32>
}

// -----

// The dots are not merged, since each writes straight to its result.
// CHECK-LABEL: func.func @results(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @results(%x: !axes.tensor<N:2, F:8, f32>) -> (!axes.tensor<N:2, H:4, f32>, !axes.tensor<N:2, H:4, f32>) {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.relu %q : !axes.tensor<N:2, H:4, f32>
  %1 = axes.relu %k : !axes.tensor<N:2, H:4, f32>
  func.return %0, %1 : !axes.tensor<N:2, H:4, f32>, !axes.tensor<N:2, H:4, f32>
}

// -----

// The dots are not merged, since each writes straight into the concat.
// CHECK-LABEL: func.func @concatenated(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @concatenated(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:8, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.concat %q, %k along H : !axes.tensor<N:2, H:8, f32>
  func.return %0 : !axes.tensor<N:2, H:8, f32>
}

// -----

// The dots are not merged, since they sum over different axes.
// CHECK-LABEL: func.func @other_contraction(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @other_contraction(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, F:8, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<N:2, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [N] : !axes.tensor<F:8, H:4, f32>
  %0 = axes.dot %q, %k over [H] : !axes.tensor<N:2, F:8, f32>
  func.return %0 : !axes.tensor<N:2, F:8, f32>
}

// -----

// The dots are not merged, since N is an axis of x too, and so not a column.
// CHECK-LABEL: func.func @batch_axis(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @batch_axis(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<N:2, F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<N:2, F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.dot %q, %k over [H] : !axes.tensor<N:2, f32>
  func.return %0 : !axes.tensor<N:2, f32>
}

// -----

// The dots are not merged, since each dot checks at run time that ?F is 8.
// CHECK-LABEL: func.func @checked(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
func.func @checked(%x: !axes.tensor<N:2, F:?, f32>) -> !axes.tensor<N:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.dot %q, %k over [H] : !axes.tensor<N:2, f32>
  func.return %0 : !axes.tensor<N:2, f32>
}

// -----

// The dots are not merged, since the second is in a branch, and may never be needed.
// CHECK-LABEL: func.func @sibling_in_branch(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: axes.if
// CHECK-NEXT: %k = axes.dot %x, %wk
func.func @sibling_in_branch(%c: !axes.tensor<bool>, %x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %y = axes.if %c {
    %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
    %0 = axes.dot %q, %k over [H] : !axes.tensor<N:2, f32>
    axes.yield %0
  } else {
    %1 = axes.reduce sum %q over [H] : !axes.tensor<N:2, f32>
    axes.yield %1
  } : !axes.tensor<N:2, f32>
  func.return %y : !axes.tensor<N:2, f32>
}

// -----

// An op inside a nested body is not merged, since its constant may exist only there.
// CHECK-LABEL: func.func @bias_in_branch(
// CHECK-NOT: axes.concat
// CHECK: %q = axes.dot %x, %wq
// CHECK-NEXT: %k = axes.dot
// CHECK: axes.add %q, %b
func.func @bias_in_branch(%c: !axes.tensor<bool>, %x: !axes.tensor<N:2, F:8, f32>, %z: !axes.tensor<N:2, f32>)
    -> !axes.tensor<N:2, f32> {
  %wq = axes.weight "wq" : !axes.tensor<F:8, H:4, f32>
  %wk = axes.weight "wk" : !axes.tensor<F:8, H:4, f32>
  %q = axes.dot %x, %wq over [F] : !axes.tensor<N:2, H:4, f32>
  %k = axes.dot %x, %wk over [F] : !axes.tensor<N:2, H:4, f32>
  %y = axes.if %c {
    %b = axes.weight "b" : !axes.tensor<H:4, f32>
    %0 = axes.add %q, %b : !axes.tensor<N:2, H:4, f32>
    %1 = axes.dot %0, %k over [H] : !axes.tensor<N:2, f32>
    axes.yield %1
  } else {
    axes.yield %z
  } : !axes.tensor<N:2, f32>
  func.return %y : !axes.tensor<N:2, f32>
}
