// How an error is reported: with its location, and without a dump of the IR.

// RUN: DIAGNOSTICS | filecheck %s

// An error names the location that the op was given, and shows no other IR.
// CHECK: error: train.py:14:1: axes.constant: 0.5 is not a value of type i32
// CHECK-NOT: builtin.module
%0 = axes.constant 0.5 : !axes.tensor<i32> loc("train.py":14:1)

// -----

// CHECK: error: node 'scale': axes.constant: 0.5 is not a value of type i32
%0 = axes.constant 0.5 : !axes.tensor<i32> loc("node 'scale'")

// -----

// A parse error shows its line, and points into it.
// CHECK: error: {{.*}}diagnostics.mlir:[[# @LINE + 3]]:20: expected a number
// CHECK-NEXT: %0 = axes.constant half :
// CHECK-NEXT: ^
%0 = axes.constant half : !axes.tensor<f32>
