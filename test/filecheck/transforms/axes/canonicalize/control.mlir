// RUN: ngraph-opt %s --split-input-file -p canonicalize | filecheck %s

// A carried value that never changes is replaced by its initial value, in the body and in the result.
// CHECK-LABEL: func.func @unchanged_in_scan(
// CHECK-NEXT: [[LAST:%\w+]] = axes.scan [T:5] carrying (%start) reading ()
// CHECK: axes.mul %h, %w
// CHECK-NEXT: axes.yield %next{{$}}
// CHECK: func.return [[LAST]], %w
func.func @unchanged_in_scan(%start: !axes.tensor<f32>, %w: !axes.tensor<f32>)
    -> (!axes.tensor<f32>, !axes.tensor<f32>) {
  %last, %same = axes.scan [T:5] carrying (%start, %w) reading () {
  ^bb0(%h: !axes.tensor<f32>, %v: !axes.tensor<f32>):
    %next = axes.mul %h, %v : !axes.tensor<f32>
    axes.yield %next, %v
  } : !axes.tensor<f32>, !axes.tensor<f32>
  func.return %last, %same : !axes.tensor<f32>, !axes.tensor<f32>
}

// -----

// The same goes for a while, whose body yields its condition ahead of the carried values.
// CHECK-LABEL: func.func @unchanged_in_while(
// CHECK-NEXT: [[LAST:%\w+]] = axes.while %go carrying (%start)
// CHECK: axes.less %next, %limit
// CHECK-NEXT: axes.yield %again, %next{{$}}
// CHECK: func.return %limit, [[LAST]]
func.func @unchanged_in_while(%go: !axes.tensor<bool>, %limit: !axes.tensor<f32>, %start: !axes.tensor<f32>)
    -> (!axes.tensor<f32>, !axes.tensor<f32>) {
  %same, %last = axes.while %go carrying (%limit, %start) {
  ^bb0(%bound: !axes.tensor<f32>, %h: !axes.tensor<f32>):
    %next = axes.exp %h : !axes.tensor<f32>
    %again = axes.less %next, %bound : !axes.tensor<bool>
    axes.yield %again, %bound, %next
  } : !axes.tensor<f32>, !axes.tensor<f32>
  func.return %same, %last : !axes.tensor<f32>, !axes.tensor<f32>
}

// -----

// Two carried values that swap places in each step are not loop-invariant.
// CHECK-LABEL: func.func @swapped(
// CHECK-NEXT: axes.scan [T:5] carrying (%a, %b)
// CHECK: axes.yield %q, %p
func.func @swapped(%a: !axes.tensor<f32>, %b: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %0, %1 = axes.scan [T:5] carrying (%a, %b) reading () {
  ^bb0(%p: !axes.tensor<f32>, %q: !axes.tensor<f32>):
    axes.yield %q, %p
  } : !axes.tensor<f32>, !axes.tensor<f32>
  func.return %0 : !axes.tensor<f32>
}

// -----

// A carried value that each step overwrites stays, since with no steps the result is the initial value.
// CHECK-LABEL: func.func @overwritten(
// CHECK-NEXT: %last = axes.scan [T:?] carrying (%start)
// CHECK: func.return %last
func.func @overwritten(%start: !axes.tensor<f32>, %other: !axes.tensor<f32>, %like: !axes.tensor<T:?, f32>)
    -> !axes.tensor<f32> {
  %last = axes.scan [T:?] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    axes.yield %other
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// A stacked result that nothing uses is removed, with the ops that compute it.
// CHECK-LABEL: func.func @unused_stack(
// CHECK-NEXT: {{%\w+}}, [[KEPT:%\w+]] = axes.scan [T:5] reverse carrying (%start)
// CHECK-NOT: axes.exp
// CHECK: axes.yield %next, %h{{$}}
// CHECK: func.return [[KEPT]]
func.func @unused_stack(%start: !axes.tensor<f32>) -> !axes.tensor<T:5, f32> {
  %last, %unused, %used = axes.scan [T:5] reverse carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.neg %h : !axes.tensor<f32>
    %y = axes.exp %h : !axes.tensor<f32>
    axes.yield %next, %y, %h
  } : !axes.tensor<f32>, !axes.tensor<T:5, f32>, !axes.tensor<T:5, f32>
  func.return %used : !axes.tensor<T:5, f32>
}

// -----

// A carried value stays though its result is unused, since the next step reads it.
// CHECK-LABEL: func.func @unused_carried(
// CHECK-NEXT: %last, %used = axes.scan [T:5] carrying (%start)
// CHECK: axes.yield %next, %h
func.func @unused_carried(%start: !axes.tensor<f32>) -> !axes.tensor<T:5, f32> {
  %last, %used = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.neg %h : !axes.tensor<f32>
    axes.yield %next, %h
  } : !axes.tensor<f32>, !axes.tensor<T:5, f32>
  func.return %used : !axes.tensor<T:5, f32>
}

// -----

// A carried value that feeds only itself is removed, with the slice that it reads.
// CHECK-LABEL: func.func @feeds_only_itself(
// CHECK-NEXT: axes.scan [T:5] carrying (%b) reading (%ys)
// CHECK-NOT: axes.add
// CHECK: axes.mul %product, %y
// CHECK-NEXT: axes.yield %longer{{$}}
func.func @feeds_only_itself(%a: !axes.tensor<f32>, %b: !axes.tensor<f32>, %xs: !axes.tensor<T:5, f32>,
    %ys: !axes.tensor<T:5, f32>) -> !axes.tensor<f32> {
  %unused, %used = axes.scan [T:5] carrying (%a, %b) reading (%xs, %ys) {
  ^bb0(%sum: !axes.tensor<f32>, %product: !axes.tensor<f32>, %x: !axes.tensor<f32>, %y: !axes.tensor<f32>):
    %larger = axes.add %sum, %x : !axes.tensor<f32>
    %longer = axes.mul %product, %y : !axes.tensor<f32>
    axes.yield %larger, %longer
  } : !axes.tensor<f32>, !axes.tensor<f32>
  func.return %used : !axes.tensor<f32>
}

// -----

// The unused slice stays, since the scan checks at run time that ?T is 5.
// CHECK-LABEL: func.func @checked_slice(
// CHECK-NEXT: axes.scan [T:5] carrying (%start) reading (%xs)
func.func @checked_slice(%start: !axes.tensor<f32>, %xs: !axes.tensor<T:?, f32>) -> !axes.tensor<f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<f32>, %x: !axes.tensor<f32>):
    %next = axes.neg %h : !axes.tensor<f32>
    axes.yield %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// The counter stays because the condition needs it, and the unused carried value is removed.
// CHECK-LABEL: func.func @needed_by_condition(
// CHECK-NEXT: axes.while %go carrying (%a, %c)
// CHECK-NOT: axes.sin
// CHECK: axes.yield %again, %more, %next{{$}}
func.func @needed_by_condition(%go: !axes.tensor<bool>, %a: !axes.tensor<f32>, %b: !axes.tensor<f32>,
    %c: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %counted, %unused, %used = axes.while %go carrying (%a, %b, %c) {
  ^bb0(%count: !axes.tensor<f32>, %idle: !axes.tensor<f32>, %h: !axes.tensor<f32>):
    %more = axes.exp %count : !axes.tensor<f32>
    %wasted = axes.sin %idle : !axes.tensor<f32>
    %next = axes.cos %h : !axes.tensor<f32>
    %again = axes.less %more, %b : !axes.tensor<bool>
    axes.yield %again, %more, %wasted, %next
  } : !axes.tensor<f32>, !axes.tensor<f32>, !axes.tensor<f32>
  func.return %used : !axes.tensor<f32>
}

// -----

// The slice stays, since a nested branch uses it.
// CHECK-LABEL: func.func @needed_by_inner_body(
// CHECK-NEXT: axes.scan [T:5] carrying (%start) reading (%xs)
func.func @needed_by_inner_body(%c: !axes.tensor<bool>, %start: !axes.tensor<f32>, %xs: !axes.tensor<T:5, f32>)
    -> !axes.tensor<f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<f32>, %x: !axes.tensor<f32>):
    %next = axes.if %c {
      axes.yield %x
    } else {
      axes.yield %h
    } : !axes.tensor<f32>
    axes.yield %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// An unused result is removed from both bodies of a branch.
// CHECK-LABEL: func.func @unused_in_branch(
// CHECK-NEXT: [[USED:%\w+]] = axes.if %c {
// CHECK-NEXT: axes.yield %x{{$}}
// CHECK-NEXT: } else {
// CHECK-NEXT: axes.yield %y{{$}}
// CHECK: func.return [[USED]]
func.func @unused_in_branch(%c: !axes.tensor<bool>, %x: !axes.tensor<f32>, %y: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %unused, %used = axes.if %c {
    %0 = axes.exp %x : !axes.tensor<f32>
    axes.yield %0, %x
  } else {
    %1 = axes.log %x : !axes.tensor<f32>
    axes.yield %1, %y
  } : !axes.tensor<f32>, !axes.tensor<f32>
  func.return %used : !axes.tensor<f32>
}

// -----

// A branch on a constant true is replaced by its first body.
// CHECK-LABEL: func.func @always(
// CHECK-NEXT: [[TAKEN:%\w+]] = axes.exp %x
// CHECK-NEXT: func.return [[TAKEN]]
func.func @always(%x: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %c = axes.constant true : !axes.tensor<bool>
  %y = axes.if %c {
    %0 = axes.exp %x : !axes.tensor<f32>
    axes.yield %0
  } else {
    %1 = axes.log %x : !axes.tensor<f32>
    axes.yield %1
  } : !axes.tensor<f32>
  func.return %y : !axes.tensor<f32>
}

// -----

// The shape check in the body that is never taken is removed with that body.
// CHECK-LABEL: func.func @never(
// CHECK-NEXT: func.return %x
func.func @never(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %c = axes.constant false : !axes.tensor<bool>
  %y = axes.if %c {
    %four = axes.constant 2.0 : !axes.tensor<N:4, f32>
    %0 = axes.mul %x, %four : !axes.tensor<N:?, f32>
    axes.yield %0
  } else {
    axes.yield %x
  } : !axes.tensor<N:?, f32>
  func.return %y : !axes.tensor<N:?, f32>
}

// -----

// Both bodies stay when the condition is known only at run time.
// CHECK-LABEL: func.func @run_time_condition(
// CHECK-NEXT: axes.if %c {
// CHECK-NEXT: axes.exp %x
// CHECK: axes.log %x
func.func @run_time_condition(%c: !axes.tensor<bool>, %x: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %y = axes.if %c {
    %0 = axes.exp %x : !axes.tensor<f32>
    axes.yield %0
  } else {
    %1 = axes.log %x : !axes.tensor<f32>
    axes.yield %1
  } : !axes.tensor<f32>
  func.return %y : !axes.tensor<f32>
}

// -----

// Pruning keeps a measure, what it measures, and a requirement.
// CHECK-LABEL: @measured_in_a_body
// CHECK-NEXT: axes.scan [T:3] carrying (%x, %count) reading
// CHECK: axes.measure ?K = %n
// CHECK-NEXT: axes.require -?K + 9
// CHECK: axes.yield %more, %twice{{$}}
func.func @measured_in_a_body(%x: !axes.tensor<i64>, %count: !axes.tensor<i64>) -> !axes.tensor<i64> {
  %y, %last, %unused = axes.scan [T:3] carrying (%x, %count, %x) reading () {
  ^bb0(%sum: !axes.tensor<i64>, %n: !axes.tensor<i64>, %idle: !axes.tensor<i64>):
    axes.measure ?K = %n
    axes.require 9 - ?K at_least_zero else "too long"
    %k = axes.length ?K : !axes.tensor<i64>
    %more = axes.add %sum, %k : !axes.tensor<i64>
    %twice = axes.add %n, %n : !axes.tensor<i64>
    axes.yield %more, %twice, %idle
  } : !axes.tensor<i64>, !axes.tensor<i64>, !axes.tensor<i64>
  func.return %y : !axes.tensor<i64>
}

// -----

// An inner loop with no results is removed, and does not keep alive the carried value that it read.
// CHECK-LABEL: @inner_loop_without_results
// CHECK-NEXT: axes.scan [T:3] carrying (%x) reading
// CHECK-NEXT: ^bb0(%a: !axes.tensor<f32>):
// CHECK-NEXT: axes.exp %a
func.func @inner_loop_without_results(%x: !axes.tensor<f32>, %go: !axes.tensor<bool>) -> !axes.tensor<f32> {
  %y, %unused = axes.scan [T:3] carrying (%x, %x) reading () {
  ^bb0(%a: !axes.tensor<f32>, %b: !axes.tensor<f32>):
    %again = axes.less %b, %x : !axes.tensor<bool>
    axes.while %go carrying () {
      axes.yield %again
    } :
    %next = axes.exp %a : !axes.tensor<f32>
    axes.yield %next, %a
  } : !axes.tensor<f32>, !axes.tensor<f32>
  func.return %y : !axes.tensor<f32>
}

// -----

// The branch is not inlined, since ?K would then be set twice in one block.
// CHECK-LABEL: @branch_that_measures
// CHECK: axes.if %true
// CHECK-NEXT: axes.measure ?K = %count
func.func @branch_that_measures(%count: !axes.tensor<i64>) -> !axes.tensor<N:?K, i32> {
  %true = axes.constant true : !axes.tensor<bool>
  %n = axes.if %true {
    axes.measure ?K = %count
    %k = axes.length 2*?K : !axes.tensor<i64>
    axes.yield %k
  } else {
    axes.yield %count
  } : !axes.tensor<i64>
  axes.measure ?K = %n
  %y = axes.iota along N : !axes.tensor<N:?K, i32>
  func.return %y : !axes.tensor<N:?K, i32>
}
