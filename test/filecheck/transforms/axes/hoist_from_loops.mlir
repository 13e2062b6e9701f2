// RUN: ngraph-opt %s --split-input-file -p hoist-from-loops | filecheck %s

// A chain of loop-invariant ops is hoisted, and the op that uses the carried value stays.
// CHECK-LABEL: func.func @invariant(
// CHECK-NEXT: %first = axes.exp %a
// CHECK-NEXT: %second = axes.sin %first
// CHECK-NEXT: axes.scan
// CHECK: axes.mul %h, %second
func.func @invariant(%start: !axes.tensor<f32>, %a: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %first = axes.exp %a : !axes.tensor<f32>
    %second = axes.sin %first : !axes.tensor<f32>
    %next = axes.mul %h, %second : !axes.tensor<f32>
    axes.yield %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// Each op is hoisted out of as many loops as it is invariant in.
// CHECK-LABEL: func.func @nested(
// CHECK-NEXT: %outermost = axes.exp %a
// CHECK-NEXT: axes.scan
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %between = axes.add %h, %outermost
// CHECK-NEXT: axes.while
func.func @nested(%go: !axes.tensor<bool>, %start: !axes.tensor<f32>, %a: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.while %go carrying (%h) {
    ^bb0(%v: !axes.tensor<f32>):
      %outermost = axes.exp %a : !axes.tensor<f32>
      %between = axes.add %h, %outermost : !axes.tensor<f32>
      %more = axes.add %v, %outermost : !axes.tensor<f32>
      %again = axes.less %more, %between : !axes.tensor<bool>
      axes.yield %again, %more
    } : !axes.tensor<f32>
    axes.yield %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// The gather is not hoisted, since its index may be out of range when the loop takes no steps.
// CHECK-LABEL: func.func @may_fail(
// CHECK-NEXT: axes.while
// CHECK: axes.gather %table
func.func @may_fail(%go: !axes.tensor<bool>, %start: !axes.tensor<f32>, %table: !axes.tensor<V:9, f32>,
    %i: !axes.tensor<i32>) -> !axes.tensor<f32> {
  %last = axes.while %go carrying (%start) {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.gather %table at %i along [V] : !axes.tensor<f32>
    %again = axes.less %h, %next : !axes.tensor<bool>
    axes.yield %again, %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// Nothing is hoisted out of a branch, since it may never be taken.
// CHECK-LABEL: func.func @in_branch(
// CHECK-NEXT: axes.scan
// CHECK: axes.if %c
// CHECK-NEXT: axes.exp %a
func.func @in_branch(%c: !axes.tensor<bool>, %start: !axes.tensor<f32>, %a: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.if %c {
      %0 = axes.exp %a : !axes.tensor<f32>
      axes.yield %0
    } else {
      axes.yield %h
    } : !axes.tensor<f32>
    axes.yield %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// The input's dot is batched over all steps. The state's dot must stay in the loop.
// CHECK-LABEL: func.func @cell(
// CHECK-NEXT: [[ALL:%\w+]] = axes.dot %xs, %w over [F] : !axes.tensor<T:?, H:4, f32>
// CHECK-NEXT: axes.scan [T:?] reverse carrying (%start) reading (%xs, [[ALL]])
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %state = axes.dot %h, %u
// CHECK-NOT: axes.dot
func.func @cell(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:?, F:8, f32>, %w: !axes.tensor<F:8, H:4, f32>,
    %u: !axes.tensor<H:4, G:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:?] reverse carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>):
    %input = axes.dot %x, %w over [F] : !axes.tensor<H:4, f32>
    %state = axes.dot %h, %u over [H] : !axes.tensor<G:4, f32>
    %0 = axes.rename %state [G] to [H] : !axes.tensor<H:4, f32>
    %next = axes.add %0, %input : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The elementwise ops and views that lead to the dot are batched with it.
// CHECK-LABEL: func.func @prepared_slice(
// CHECK-NEXT: [[ACTIVE:%\w+]] = axes.relu %xs : !axes.tensor<T:5, F:8, f32>
// CHECK-NEXT: [[RENAMED:%\w+]] = axes.rename [[ACTIVE]] [F] to [G]
// CHECK-NEXT: [[ALL:%\w+]] = axes.dot [[RENAMED]], %w over [G]
// CHECK-NEXT: axes.scan [T:5] carrying (%start) reading (%xs, [[ALL]])
// CHECK-NEXT: ^bb0
// CHECK-NEXT: axes.add %h
func.func @prepared_slice(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %w: !axes.tensor<G:8, H:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>):
    %0 = axes.relu %x : !axes.tensor<F:8, f32>
    %1 = axes.rename %0 [F] to [G] : !axes.tensor<G:8, f32>
    %d = axes.dot %1, %w over [G] : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The body has an axis T of its own, so the batched axis of steps takes another name.
// CHECK-LABEL: func.func @name_in_use(
// CHECK-NEXT: axes.rename %xs [T] to [T1]
// CHECK: [[ALL:%\w+]] = axes.dot %{{\w+}}, %w over [T] : !axes.tensor<T1:5, H:4, f32>
// CHECK-NEXT: axes.rename [[ALL]] [T1] to [T]
// CHECK-NEXT: axes.scan
func.func @name_in_use(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %w: !axes.tensor<T:8, H:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>):
    %0 = axes.rename %x [F] to [T] : !axes.tensor<T:8, f32>
    %d = axes.dot %0, %w over [T] : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The dot is not batched, since its result has an axis T, and the scan could not read a stack with two.
// CHECK-LABEL: func.func @name_in_result(
// CHECK-NEXT: axes.scan
// CHECK: axes.dot
func.func @name_in_result(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %w: !axes.tensor<F:8, T:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>):
    %0 = axes.dot %x, %w over [F] : !axes.tensor<T:4, f32>
    %d = axes.rename %0 [T] to [H] : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// Elementwise ops alone are not worth batching.
// CHECK-LABEL: func.func @no_dot(
// CHECK-NEXT: axes.scan [T:5] carrying (%start) reading (%xs)
// CHECK: axes.exp %x
func.func @no_dot(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:5, H:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<H:4, f32>):
    %d = axes.exp %x : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The dot is not batched, since its operand depends on the step before.
// CHECK-LABEL: func.func @mixed_with_carried(
// CHECK-NEXT: axes.scan
// CHECK: axes.dot
func.func @mixed_with_carried(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %w: !axes.tensor<F:8, H:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>):
    %0 = axes.mul %x, %h : !axes.tensor<F:8, H:4, f32>
    %d = axes.dot %0, %w over [F] : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The dot is not batched, since both its operands are slices, so no weights are read twice.
// CHECK-LABEL: func.func @two_slices(
// CHECK-NEXT: axes.scan
// CHECK: axes.dot
func.func @two_slices(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %ws: !axes.tensor<T:5, F:8, H:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs, %ws) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>, %w: !axes.tensor<F:8, H:4, f32>):
    %d = axes.dot %x, %w over [F] : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The dot is not batched, since it is large enough to run well one step at a time.
// CHECK-LABEL: func.func @large_step(
// CHECK-NEXT: axes.scan
// CHECK: axes.dot
func.func @large_step(%start: !axes.tensor<H:65537, f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %w: !axes.tensor<F:8, H:65537, f32>) -> !axes.tensor<H:65537, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:65537, f32>, %x: !axes.tensor<F:8, f32>):
    %d = axes.dot %x, %w over [F] : !axes.tensor<H:65537, f32>
    %next = axes.add %h, %d : !axes.tensor<H:65537, f32>
    axes.yield %next
  } : !axes.tensor<H:65537, f32>
  func.return %last : !axes.tensor<H:65537, f32>
}

// -----

// The dot is not batched, since the results of all the steps would take too much memory.
// CHECK-LABEL: func.func @large_stack(
// CHECK-NEXT: axes.scan
// CHECK: axes.dot
func.func @large_stack(%start: !axes.tensor<H:65536, f32>, %xs: !axes.tensor<T:257, F:8, f32>,
    %w: !axes.tensor<F:8, H:65536, f32>) -> !axes.tensor<H:65536, f32> {
  %last = axes.scan [T:257] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:65536, f32>, %x: !axes.tensor<F:8, f32>):
    %d = axes.dot %x, %w over [F] : !axes.tensor<H:65536, f32>
    %next = axes.add %h, %d : !axes.tensor<H:65536, f32>
    axes.yield %next
  } : !axes.tensor<H:65536, f32>
  func.return %last : !axes.tensor<H:65536, f32>
}

// -----

// The dot is not batched, since the scan checks at run time that ?T is 5.
// CHECK-LABEL: func.func @checked_steps(
// CHECK-NEXT: axes.scan
// CHECK: axes.dot
func.func @checked_steps(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:?, F:8, f32>,
    %w: !axes.tensor<F:8, H:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>):
    %d = axes.dot %x, %w over [F] : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The dot is not batched, since it checks at run time that ?F is 8.
// CHECK-LABEL: func.func @checked_dot(
// CHECK-NEXT: axes.scan
// CHECK: axes.dot
func.func @checked_dot(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %w: !axes.tensor<F:?, H:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>):
    %d = axes.dot %x, %w over [F] : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The name of the batched axis avoids the axes of every slice, even an unused one.
// CHECK-LABEL: func.func @name_in_unused_slice(
// CHECK-NEXT: axes.rename %xs [T] to [T2]
// CHECK: axes.dot
// CHECK: axes.scan
func.func @name_in_unused_slice(%start: !axes.tensor<H:4, f32>, %xs: !axes.tensor<T:5, F:8, f32>,
    %ys: !axes.tensor<T:5, T1:2, f32>, %w: !axes.tensor<T:8, H:4, f32>) -> !axes.tensor<H:4, f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs, %ys) {
  ^bb0(%h: !axes.tensor<H:4, f32>, %x: !axes.tensor<F:8, f32>, %y: !axes.tensor<T1:2, f32>):
    %0 = axes.rename %x [F] to [T] : !axes.tensor<T:8, f32>
    %d = axes.dot %0, %w over [T] : !axes.tensor<H:4, f32>
    %next = axes.add %h, %d : !axes.tensor<H:4, f32>
    axes.yield %next
  } : !axes.tensor<H:4, f32>
  func.return %last : !axes.tensor<H:4, f32>
}

// -----

// The slice op is not hoisted: its operand is loop-invariant, but its data-dependent length is not.
// CHECK-LABEL: @measured
// CHECK-NEXT: axes.exp
// CHECK-NEXT: axes.scan
// CHECK: axes.measure ?K
// CHECK-NEXT: axes.slice
func.func @measured(%x: !axes.tensor<N:8, f32>, %counts: !axes.tensor<T:3, i64>) -> !axes.tensor<T:3, f32> {
  %y = axes.scan [T:3] carrying () reading (%counts) {
  ^bb0(%count: !axes.tensor<i64>):
    axes.measure ?K = %count
    %powers = axes.exp %x : !axes.tensor<N:8, f32>
    %head = axes.slice %powers along N from 0 step 1 : !axes.tensor<N:?K, f32>
    %sum = axes.reduce sum %head over [N] : !axes.tensor<f32>
    axes.yield %sum
  } : !axes.tensor<T:3, f32>
  func.return %y : !axes.tensor<T:3, f32>
}
