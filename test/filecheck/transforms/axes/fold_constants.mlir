// RUN: ngraph-opt %s --split-input-file -p fold-constants | filecheck %s

// Splats fold at any size, and through views.
// CHECK-LABEL: func.func @splats(
// CHECK-NEXT: axes.constant 4.0 : !axes.tensor<N:?, F:1000, f32>
// CHECK-NEXT: func.return
func.func @splats(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, F:1000, f32> {
  %a = axes.constant 2.0 : !axes.tensor<f32>
  %b = axes.broadcast %a : !axes.tensor<N:?, F:1000, f32>
  %0 = axes.mul %b, %a : !axes.tensor<N:?, F:1000, f32>
  func.return %0 : !axes.tensor<N:?, F:1000, f32>
}

// -----

// CHECK-LABEL: func.func @small(
// CHECK-NEXT: axes.constant [2, 4]
// CHECK-NEXT: func.return
func.func @small() -> !axes.tensor<N:2, i32> {
  %a = axes.constant [[1, 2], [3, 4]] : !axes.tensor<N:2, F:2, i32>
  %i = axes.iota along F : !axes.tensor<F:2, i32>
  %0 = axes.dot %a, %i over [F] : !axes.tensor<N:2, i32>
  func.return %0 : !axes.tensor<N:2, i32>
}

// -----

// An integer division by zero is not folded, so that it is reported at run time.
// CHECK-LABEL: func.func @division_by_zero(
// CHECK: axes.div %a, %b
// CHECK-NEXT: func.return
func.func @division_by_zero() -> !axes.tensor<N:3, i32> {
  %a = axes.constant [7, -7, 7] : !axes.tensor<N:3, i32>
  %b = axes.constant [2, 2, 0] : !axes.tensor<N:3, i32>
  %0 = axes.div %a, %b : !axes.tensor<N:3, i32>
  func.return %0 : !axes.tensor<N:3, i32>
}

// -----

// A pad of a splat is not a splat, so it does not fold as one.
// CHECK-LABEL: func.func @padded_splat(
// CHECK: axes.constant [0.0, 1.0, 1.0]
// CHECK-NEXT: axes.pad %a along N by (100, 0)
func.func @padded_splat() -> (!axes.tensor<N:3, f32>, !axes.tensor<N:102, f32>) {
  %a = axes.constant 1.0 : !axes.tensor<N:2, f32>
  %0 = axes.pad %a along N by (1, 0) with 0.0 : !axes.tensor<N:3, f32>
  %1 = axes.pad %a along N by (100, 0) with 0.0 : !axes.tensor<N:102, f32>
  func.return %0, %1 : !axes.tensor<N:3, f32>, !axes.tensor<N:102, f32>
}

// -----

// Only results of up to 64 elements are written inline.
// CHECK-LABEL: func.func @size_limit(
// CHECK-NEXT: axes.iota
func.func @size_limit() -> !axes.tensor<N:65, i32> {
  %0 = axes.iota along N : !axes.tensor<N:65, i32>
  func.return %0 : !axes.tensor<N:65, i32>
}

// -----

// Nothing is folded, since arguments, weights and dynamic dimensions are unknown.
// CHECK-LABEL: func.func @not_constant(
// CHECK: axes.length ?N
// CHECK-NEXT: axes.neg %w
// CHECK-NEXT: axes.add
// CHECK-NEXT: axes.add %x
func.func @not_constant(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %w = axes.weight "w" : !axes.tensor<f32>
  %n = axes.length ?N : !axes.tensor<f32>
  %0 = axes.neg %w : !axes.tensor<f32>
  %1 = axes.add %0, %n : !axes.tensor<f32>
  %2 = axes.add %x, %1 : !axes.tensor<N:?, f32>
  func.return %2 : !axes.tensor<N:?, f32>
}

// -----

// Nothing is folded, since that would lose the run-time check that ?N equals ?M.
// CHECK-LABEL: func.func @unproven(
// CHECK: axes.add %a, %b
func.func @unproven(%x: !axes.tensor<N:?, M:?, f32>) -> !axes.tensor<N:?, f32> {
  %a = axes.constant 1.0 : !axes.tensor<N:?, f32>
  %b = axes.constant 2.0 : !axes.tensor<N:?M, f32>
  %0 = axes.add %a, %b : !axes.tensor<N:?, f32>
  func.return %0 : !axes.tensor<N:?, f32>
}

// -----

// An index that is out of range is not folded, so that it is reported at run time.
// CHECK-LABEL: func.func @out_of_range(
// CHECK: axes.gather
func.func @out_of_range() -> !axes.tensor<f32> {
  %t = axes.constant [1.0, 2.0] : !axes.tensor<V:2, f32>
  %i = axes.constant 2 : !axes.tensor<i32>
  %0 = axes.gather %t at %i along [V] : !axes.tensor<f32>
  func.return %0 : !axes.tensor<f32>
}

// -----

// A bitcast stays, since a literal cannot spell a NaN's bits.
// CHECK-LABEL: @bits
// CHECK-NEXT: axes.constant [2143289344, 2143289345]
// CHECK-NEXT: axes.bitcast
func.func @bits() -> !axes.tensor<N:2, f32> {
  %0 = axes.constant [2143289344, 1] : !axes.tensor<N:2, u32>
  %1 = axes.cumsum %0 along N : !axes.tensor<N:2, u32>
  %2 = axes.bitcast %1 : !axes.tensor<N:2, f32>
  func.return %2 : !axes.tensor<N:2, f32>
}
