// The errors for invalid uses of the attributes that the levels share.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:30: expected a name
  %0 = axes.softmax %x over [1] : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:37: expected a length: a whole number, or ? for one that is set at run time
func.func private @f(!axes.tensor<N:, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:48: a divisor must be positive, but is 0
func.func private @f(!axes.tensor<N:8 floordiv 0, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:43: a divisor must be positive, but is -2
func.func private @f(!axes.tensor<N:8 mod -2, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:20: the rows of this list differ in length
%0 = axes.constant [[1, 2], [3]] : !axes.tensor<N:2, F:2, i32>

// -----

// CHECK: :[[# @LINE + 1]]:20: expected a number, or a list of numbers in square brackets
%0 = axes.constant pi : !axes.tensor<f32>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.constant: 256 is not a value of type u8
%0 = axes.constant 256 : !axes.tensor<u8>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.constant: -1 is not a value of type u8
%0 = axes.constant -1 : !axes.tensor<u8>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.constant: 1.5 is not a value of type i32
%0 = axes.constant 1.5 : !axes.tensor<i32>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.constant: nan is not a value of type i32
%0 = axes.constant nan : !axes.tensor<i32>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.constant: 2 is not a value of type bool
%0 = axes.constant 2 : !axes.tensor<bool>

// -----

// CHECK: :[[# @LINE + 1]]:22: expected a number, or a list of numbers
%0 = axes.constant --7 : !axes.tensor<i32>
