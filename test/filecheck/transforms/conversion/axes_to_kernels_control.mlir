// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels | filecheck %s

// A loop carries a copy of its initial value, and reads slices at its counter. A value yielded twice is copied.
// CHECK-LABEL: func.func @scan(
// CHECK-NEXT: [[FIRST:%\w+]] = kernels.kernel
// CHECK-NEXT: kernels.read %start[F]
// CHECK: kernels.repeat ?step in ?T reverse carrying ([[FIRST]]) {
// CHECK-NEXT: (%h: !kernels.tensor<F:8, f32>):
// CHECK-NEXT: %x = kernels.kernel [F:8]
// CHECK-NEXT: kernels.read %xs[F, ?step]
// CHECK: %next = kernels.kernel
// CHECK: [[COPY:%\w+]] = kernels.kernel
// CHECK-NEXT: kernels.read %next[F]
// CHECK: kernels.next %next, [[COPY]]
// CHECK-NEXT: } : !kernels.tensor<F:8, f32>, !kernels.tensor<T:?, F:8, f32>
func.func @scan(%start: !axes.tensor<F:8, f32>, %xs: !axes.tensor<F:8, T:?, f32>) -> !axes.tensor<T:?, F:8, f32> {
  %last, %ys = axes.scan [T:?] reverse carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<F:8, f32>, %x: !axes.tensor<F:8, f32>):
    %next = axes.add %h, %x : !axes.tensor<F:8, f32>
    axes.yield %next, %next
  } : !axes.tensor<F:8, f32>, !axes.tensor<T:?, F:8, f32>
  func.return %ys : !axes.tensor<T:?, F:8, f32>
}

// -----

// Counters avoid the symbols that are taken. The call checks the length of each sequence that is read.
// CHECK-LABEL: func.func @counters(
// CHECK-NEXT: kernels.require min(-?T + 5, ?T - 5) at_least_zero else
// CHECK-SAME: the scan takes 5 steps, but reads <T:?, f32>
// CHECK: kernels.repeat ?step1 in 5 carrying
// CHECK: kernels.read %xs[?step1]
// CHECK: kernels.repeat ?step2 in 3 carrying
func.func @counters(%start: !axes.tensor<F:?step, f32>, %xs: !axes.tensor<T:?, f32>) -> !axes.tensor<F:?step, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<F:?step, f32>, %x: !axes.tensor<f32>):
    %inner = axes.scan [U:3] carrying (%h) reading () {
    ^bb0(%k: !axes.tensor<F:?step, f32>):
      %next = axes.add %k, %x : !axes.tensor<F:?step, f32>
      axes.yield %next
    } : !axes.tensor<F:?step, f32>
    axes.yield %inner
  } : !axes.tensor<F:?step, f32>
  func.return %last : !axes.tensor<F:?step, f32>
}

// -----

// A while overwrites its condition too, so that is copied as well.
// CHECK-LABEL: func.func @while(
// CHECK-NEXT: [[GO:%\w+]] = kernels.kernel
// CHECK-NEXT: kernels.read %go[]
// CHECK: [[FIRST:%\w+]] = kernels.kernel
// CHECK-NEXT: kernels.read %x[]
// CHECK: kernels.while [[GO]] carrying ([[FIRST]]) {
// CHECK: kernels.next %again, %next
func.func @while(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>, %limit: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.while %go carrying (%x) {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.add %h, %h : !axes.tensor<f32>
    %again = axes.less %next, %limit : !axes.tensor<bool>
    axes.yield %again, %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// A branch only reads its condition. A value from outside is copied by the body that yields it.
// CHECK-LABEL: func.func @branch(
// CHECK-NEXT: kernels.if %c {
// CHECK-NEXT: [[EXP:%\w+]] = kernels.kernel
// CHECK: kernels.next [[EXP]]
// CHECK-NEXT: } else {
// CHECK-NEXT: [[COPY:%\w+]] = kernels.kernel
// CHECK-NEXT: kernels.read %x[]
// CHECK: kernels.next [[COPY]]
func.func @branch(%c: !axes.tensor<bool>, %x: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %y = axes.if %c {
    %0 = axes.exp %x : !axes.tensor<f32>
    axes.yield %0
  } else {
    axes.yield %x
  } : !axes.tensor<f32>
  func.return %y : !axes.tensor<f32>
}
