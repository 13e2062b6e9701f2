// The errors for invalid uses of data-dependent dimensions and shape guards.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%n: !axes.tensor<i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.measure: takes one i64, not <i32>
  axes.measure ?K = %n
  func.return
}

// -----

func.func @f(%n: !axes.tensor<N:1, i64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.measure: takes one i64, not <N:1, i64>
  axes.measure ?K = %n
  func.return
}

// -----

func.func @f(%n: !axes.tensor<i64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.measure: it sets a symbol, such as ?K, not ?K + 1
  axes.measure ?K + 1 = %n
  func.return
}

// -----

func.func @f(%n: !axes.tensor<i64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.measure: it sets a symbol, such as ?K, not 3
  axes.measure 3 = %n
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: axes.require: a length uses 'N'; write ?N for a symbol
  axes.require N - 1 at_least_zero else "empty"
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: axes.require: no argument has an axis of length ?N, so nothing sets it
  axes.require ?N - 1 at_least_zero else "empty"
  func.return
}

// -----

func.func @f(%n: !axes.tensor<i64>) {
  axes.measure ?K = %n
  // CHECK: :[[# @LINE + 1]]:3: axes.measure: ?K is already set
  axes.measure ?K = %n
  func.return
}

// -----

func.func @f(%n: !axes.tensor<i64>, %x: !axes.tensor<N:?, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.measure: ?N is already set
  axes.measure ?N = %n
  func.return
}

// -----

func.func @f(%n: !axes.tensor<i64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.length: ?K is used before it is measured, or after the end of that block
  %0 = axes.length ?K : !axes.tensor<i64>
  axes.measure ?K = %n
  func.return
}

// -----

func.func @f(%n: !axes.tensor<i64>, %c: !axes.tensor<bool>) {
  %0 = axes.if %c {
    axes.measure ?K = %n
    axes.yield %n
  } else {
    axes.yield %n
  } : !axes.tensor<i64>
  // CHECK: :[[# @LINE + 1]]:3: axes.length: ?K is used before it is measured, or after the end of that block
  %1 = axes.length ?K : !axes.tensor<i64>
  func.return
}

// -----

func.func @f(%n: !axes.tensor<i64>, %c: !axes.tensor<bool>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: ?K is used before it is measured, or after the end of that block
  %0 = axes.scan [T:2] carrying () reading () {
    axes.measure ?K = %n
    %1 = axes.iota along N : !axes.tensor<N:?K, i32>
    axes.yield %1
  } : !axes.tensor<T:2, N:?K, i32>
  func.return
}
