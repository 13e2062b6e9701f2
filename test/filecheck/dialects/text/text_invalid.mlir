// The errors for text that is malformed.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:8: there is no op 'axes.sofmax'; did you mean 'axes.softmax'?
  %0 = axes.sofmax %x over [F] : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:8: there is no op 'axes.nothing_like_it'
  %0 = axes.nothing_like_it %x : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:17: %y is not defined before this use
  %0 = axes.neg %y : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: arith.addi: uses a value that is not defined before it
  %0 = arith.addi %1, %1 : i32
  %1 = arith.constant 1 : i32
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: its body must be one block that ends with func.return
func.func @f() {
  func.return
^next:
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: two arguments are called 'a'
func.func @f(%x: !axes.tensor<f32> {ng.name = "a"}, %y: !axes.tensor<f32> {ng.name = "a"}) {
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: two results are called 'y'
func.func @f(%x: !axes.tensor<f32>) -> (!axes.tensor<f32> {ng.name = "y"}, !axes.tensor<f32> {ng.name = "y"}) {
  func.return %x, %x : !axes.tensor<f32>, !axes.tensor<f32>
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: no argument has an axis of length ?M, so nothing sets it
func.func @f(%x: !axes.tensor<N:2*?M, f32>) {
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.length: no argument has an axis of length ?M, so nothing sets it
  %0 = axes.length ?M : !axes.tensor<f32>
  func.return
}

// -----

"builtin.module"() ({
  // CHECK: :[[# @LINE + 1]]:3: axes.constant: property 'value' expected in operation 'axes.constant'
  %0 = "axes.constant"() : () -> !axes.tensor<f32>
}) : () -> ()

// -----

// CHECK: :[[# @LINE + 1]]:18: this string is not UTF-8
%0 = axes.weight "\FF" : !axes.tensor<f32>

// -----

// CHECK: :[[# @LINE + 1]]:18: this string has no closing " on its line
%0 = axes.weight "a name that is long enough to take years of backtracking : !axes.tensor<f32>

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: has attributes for an argument or a result that it lacks
"func.func"() <{sym_name = "f", function_type = () -> (), res_attrs = [{ng.updates = 0}]}> ({
  func.return
}) : () -> ()

// -----

// CHECK: :[[# @LINE + 1]]:1: 3 : i64 should be of base attribute fun
"func.func"() <{sym_name = "f", function_type = 3}> ({
  func.return
}) : () -> ()
