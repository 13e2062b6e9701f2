// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,hoist-invariants | filecheck %s

// A chain of invariant kernels is hoisted, with its weight. A kernel that reads the carried value stays.
// CHECK-LABEL: func.func @chain(
// CHECK: kernels.weight "w"
// CHECK: kernels.apply exp
// CHECK: kernels.apply neg
// CHECK: kernels.repeat
// CHECK: kernels.apply mul
// CHECK: kernels.apply tanh
// CHECK: kernels.next
func.func @chain(%start: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    %w = axes.weight "w" : !axes.tensor<f32>
    %0 = axes.exp %w : !axes.tensor<f32>
    %1 = axes.neg %0 : !axes.tensor<f32>
    %2 = axes.mul %h, %1 : !axes.tensor<f32>
    %3 = axes.tanh %2 : !axes.tensor<f32>
    axes.yield %3
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// CHECK-LABEL: func.func @while(
// CHECK: kernels.apply exp
// CHECK: kernels.while
// CHECK: kernels.apply add
func.func @while(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.while %go carrying (%x) {
  ^bb0(%h: !axes.tensor<f32>):
    %limit = axes.exp %x : !axes.tensor<f32>
    %next = axes.add %h, %h : !axes.tensor<f32>
    %again = axes.less %next, %limit : !axes.tensor<bool>
    axes.yield %again, %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// Each kernel is hoisted out of as many loops as it can be. A slice depends on its loop's counter.
// CHECK-LABEL: func.func @nested(
// CHECK: kernels.apply exp
// CHECK: kernels.repeat [[STEP:\?\w+]] in 5
// CHECK: kernels.read %xs[[[STEP]]]
// CHECK: kernels.apply mul
// CHECK: kernels.repeat {{\?\w+}} in 3
// CHECK: kernels.apply add
func.func @nested(%start: !axes.tensor<f32>, %xs: !axes.tensor<T:5, f32>) -> !axes.tensor<f32> {
  %last = axes.scan [T:5] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<f32>, %x: !axes.tensor<f32>):
    %inner = axes.scan [U:3] carrying (%h) reading () {
    ^bb0(%k: !axes.tensor<f32>):
      %0 = axes.exp %start : !axes.tensor<f32>
      %1 = axes.mul %0, %x : !axes.tensor<f32>
      %2 = axes.add %k, %1 : !axes.tensor<f32>
      axes.yield %2
    } : !axes.tensor<f32>
    axes.yield %inner
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// A gather stays in the loop, since it can fail and the loop may run no iterations.
// CHECK-LABEL: func.func @can_fail(
// CHECK-NOT: kernels.lookup
// CHECK: kernels.while
// CHECK: kernels.lookup
func.func @can_fail(%go: !axes.tensor<bool>, %table: !axes.tensor<V:9, i32>, %id: !axes.tensor<i32>)
    -> !axes.tensor<i32> {
  %last = axes.while %go carrying (%id) {
  ^bb0(%h: !axes.tensor<i32>):
    %limit = axes.gather %table at %id along [V] : !axes.tensor<i32>
    %next = axes.add %h, %h : !axes.tensor<i32>
    %again = axes.less %next, %limit : !axes.tensor<bool>
    axes.yield %again, %next
  } : !axes.tensor<i32>
  func.return %last : !axes.tensor<i32>
}

// -----

// A kernel whose result the body passes on stays, since that must be written in each iteration.
// CHECK-LABEL: func.func @passed_on(
// CHECK-NEXT: kernels.repeat
// CHECK: kernels.apply exp
// CHECK: kernels.next
func.func @passed_on(%x: !axes.tensor<f32>) -> !axes.tensor<T:5, f32> {
  %ys = axes.scan [T:5] carrying () reading () {
    %y = axes.exp %x : !axes.tensor<f32>
    axes.yield %y
  } : !axes.tensor<T:5, f32>
  func.return %ys : !axes.tensor<T:5, f32>
}

// -----

// Nothing is hoisted out of a branch, which may never run.
// CHECK-LABEL: func.func @branch(
// CHECK-NEXT: kernels.repeat
// CHECK-NEXT: kernels.if
// CHECK: kernels.apply exp
// CHECK: } else {
func.func @branch(%c: !axes.tensor<bool>, %x: !axes.tensor<f32>) -> !axes.tensor<T:5, f32> {
  %ys = axes.scan [T:5] carrying () reading () {
    %y = axes.if %c {
      %0 = axes.exp %x : !axes.tensor<f32>
      %1 = axes.neg %0 : !axes.tensor<f32>
      axes.yield %1
    } else {
      axes.yield %x
    } : !axes.tensor<f32>
    axes.yield %y
  } : !axes.tensor<T:5, f32>
  func.return %ys : !axes.tensor<T:5, f32>
}

// -----

// A kernel with a data-dependent dimension from inside the loop stays, but another may be hoisted.
// CHECK-LABEL: @measured
// CHECK: kernels.apply exp
// CHECK: kernels.repeat
// CHECK: kernels.measure ?K
// CHECK: kernels.index ?K
// CHECK: kernels.next
func.func @measured(%x: !axes.tensor<N:8, f32>, %counts: !axes.tensor<T:3, i64>)
    -> !axes.tensor<T:3, N:8, f32> {
  %y = axes.scan [T:3] carrying () reading (%counts) {
  ^bb0(%count: !axes.tensor<i64>):
    axes.measure ?K = %count
    %powers = axes.exp %x : !axes.tensor<N:8, f32>
    %k = axes.length ?K : !axes.tensor<f32>
    %scaled = axes.mul %powers, %k : !axes.tensor<N:8, f32>
    axes.yield %scaled
  } : !axes.tensor<T:3, N:8, f32>
  func.return %y : !axes.tensor<T:3, N:8, f32>
}

// -----

// No kernel moves above a run-time check, since fusion can hide that it relies on the check.
// CHECK-LABEL: @behind_a_check
// CHECK-NEXT: kernels.repeat
// CHECK: kernels.require
// CHECK: kernels.apply exp
// CHECK: kernels.next
func.func @behind_a_check(%x: !axes.tensor<N:8, f32>, %counts: !axes.tensor<T:3, i64>)
    -> !axes.tensor<T:3, N:8, f32> {
  %y = axes.scan [T:3] carrying () reading (%counts) {
  ^bb0(%count: !axes.tensor<i64>):
    axes.measure ?K = %count
    axes.require 8 - ?K at_least_zero else "too long"
    %powers = axes.exp %x : !axes.tensor<N:8, f32>
    axes.yield %powers
  } : !axes.tensor<T:3, N:8, f32>
  func.return %y : !axes.tensor<T:3, N:8, f32>
}
