// RUN: ngraph-opt %s --split-input-file -p cse | filecheck %s

// CHECK-LABEL: func.func @repeated(
// CHECK-NEXT: [[SUM:%\w+]] = axes.reduce sum
// CHECK-NEXT: axes.add [[SUM]], [[SUM]]
func.func @repeated(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %1 = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %2 = axes.add %0, %1 : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}

// -----

// CHECK-LABEL: func.func @different_properties(
// CHECK-NEXT: axes.reduce sum
// CHECK-NEXT: axes.reduce max
func.func @different_properties(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %1 = axes.reduce max %x over [F] : !axes.tensor<N:4, f32>
  %2 = axes.add %0, %1 : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}

// -----

// The two zeros are different constants.
// CHECK-LABEL: func.func @signed_zeros(
// CHECK-NEXT: axes.constant 0.0
// CHECK-NEXT: axes.constant -0.0
func.func @signed_zeros() -> !axes.tensor<f32> {
  %0 = axes.constant 0.0 : !axes.tensor<f32>
  %1 = axes.constant -0.0 : !axes.tensor<f32>
  %2 = axes.div %0, %1 : !axes.tensor<f32>
  func.return %2 : !axes.tensor<f32>
}

// -----

// Two NaNs are the same constant.
// CHECK-LABEL: func.func @nans(
// CHECK-NEXT: [[NAN:%\w+]] = axes.constant nan
// CHECK-NEXT: axes.add [[NAN]], [[NAN]]
func.func @nans() -> !axes.tensor<f32> {
  %0 = axes.constant nan : !axes.tensor<f32>
  %1 = axes.constant nan : !axes.tensor<f32>
  %2 = axes.add %0, %1 : !axes.tensor<f32>
  func.return %2 : !axes.tensor<f32>
}

// -----

// CHECK-LABEL: func.func @weights(
// CHECK-NEXT: [[A:%\w+]] = axes.weight "a"
// CHECK-NEXT: [[B:%\w+]] = axes.weight "b"
// CHECK-NEXT: axes.add [[B]], [[A]]
func.func @weights() -> !axes.tensor<f32> {
  %0 = axes.weight "a" : !axes.tensor<f32>
  %1 = axes.weight "b" : !axes.tensor<f32>
  %2 = axes.weight "a" : !axes.tensor<f32>
  %3 = axes.add %1, %2 : !axes.tensor<f32>
  %4 = axes.mul %0, %3 : !axes.tensor<f32>
  func.return %4 : !axes.tensor<f32>
}

// -----

// Measures and requirements have no uses, and stay.
// CHECK-LABEL: @measures
// CHECK-NEXT: axes.measure ?J
// CHECK-NEXT: axes.measure ?K
// CHECK-NEXT: axes.require
func.func @measures(%count: !axes.tensor<i64>) -> !axes.tensor<i64> {
  axes.measure ?J = %count
  axes.measure ?K = %count
  axes.require ?K - 1 at_least_zero else "empty"
  func.return %count : !axes.tensor<i64>
}
