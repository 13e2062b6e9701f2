// A round trip through the printer and the parser, for the attributes that the levels share.

// RUN: ROUNDTRIP
// RUN: ngraph-opt %s --split-input-file --print-op-generic --print-debuginfo -o %t.generic
// RUN: ngraph-opt %t.generic --split-input-file | diff %t -
// RUN: filecheck %s --check-prefix=GENERIC < %t.generic

// Lengths print in a normal form.
func.func @lengths(%x: !axes.tensor<N:?, T:?M, f32>) {
  // CHECK: !axes.tensor<N:?, T:?M, f32>
  // CHECK-NEXT: axes.length ?N + 6 :
  %0 = axes.length 2*(?N + 3) - ?N : !axes.tensor<i64>
  // CHECK-NEXT: axes.length 3 :
  %1 = axes.length 7 floordiv 2 : !axes.tensor<i64>
  // CHECK: axes.length ?M*?N
  %2 = axes.length ?M*?N : !axes.tensor<i64>
  // CHECK: axes.length (?N + 1) floordiv 2
  %3 = axes.length (?N + 1) floordiv 2 : !axes.tensor<i64>
  // CHECK: axes.length ?N mod 3
  %4 = axes.length ?N mod 3 : !axes.tensor<i64>
  // CHECK: axes.length min(?M, ?N)
  %5 = axes.length min(?M, ?N) : !axes.tensor<i64>
  // CHECK: axes.length max(0, ?N - 2)
  %6 = axes.length max(0, ?N - 2) : !axes.tensor<i64>
  // CHECK: axes.iota along N : !axes.tensor<N:?, i64>
  %7 = axes.iota along N : !axes.tensor<N:?N, i64>
  func.return
}

// -----

// Names are quoted where they are not identifiers, or would be taken for keywords.
// CHECK: !axes.tensor<"batch size":?, "0":2, "a\22b":3, "mod":4, f32>
func.func @names(%x: !axes.tensor<"batch size":?, "0":2, "a\22b":3, "mod":4, f32>) {
  // GENERIC: #ng<names ["0", "a\22b", mod]>
  // CHECK: axes.reduce sum %x over ["0", "a\22b", mod]
  %0 = axes.reduce sum %x over ["0", "a\22b", mod] : !axes.tensor<"batch size":?, f32>
  // CHECK: axes.length ?"batch size"
  %1 = axes.length ?"batch size" : !axes.tensor<i64>
  // CHECK: axes.iota along plain : !axes.tensor<plain:2, i64>
  %2 = axes.iota along "plain" : !axes.tensor<"plain":2, i64>
  // CHECK: !axes.tensor<f32:2, f32>
  %3 = axes.constant 0.0 : !axes.tensor<f32:2, f32>
  func.return
}

// -----

func.func @literals() {
  // CHECK: axes.constant [nan, inf, -inf, -0.0, 1.0e-30, 1.5e+300]
  %0 = axes.constant [nan, inf, -inf, -0.0, 1.0e-30, 1.5e+300] : !axes.tensor<N:6, f64>
  // CHECK: axes.constant {{\[\[}}1, 2], [3, 4]]
  %1 = axes.constant [[1, 2], [3, 4]] : !axes.tensor<N:2, F:2, i8>
  // CHECK: axes.constant [true, false]
  %2 = axes.constant [true, false] : !axes.tensor<N:2, bool>
  // CHECK: axes.constant 18446744073709551615
  %3 = axes.constant 18446744073709551615 : !axes.tensor<u64>
  // CHECK: axes.constant -9223372036854775808
  %4 = axes.constant -9223372036854775808 : !axes.tensor<i64>
  // CHECK: axes.constant []
  %5 = axes.constant [] : !axes.tensor<N:0, u16>
  func.return
}

// -----

// Names beyond ASCII survive, though those that xDSL prints become escaped UTF-8.
// CHECK: !axes.tensor<"Höhe":?, f32> {ng.name = "gr\C3\B6\C3\9Fe"}
func.func @beyond_ascii(%x: !axes.tensor<"Höhe":?, f32> {ng.name = "größe"}) {
  // CHECK: axes.weight "\CE\B8"
  %0 = axes.weight "θ" : !axes.tensor<f32>
  // CHECK: axes.length ?"Höhe"
  %1 = axes.length ?"Höhe" : !axes.tensor<i64>
  // CHECK: axes.reduce sum %x over ["Höhe"]
  %2 = axes.reduce sum %x over ["Höhe"] : !axes.tensor<f32>
  func.return
}

// -----

// After a bare ?, `along` is a keyword. As a name it is quoted.
func.func @along(%x: !axes.tensor<H:8, f32>, %sizes: !axes.tensor<R:?, along:?, f32>) {
  // CHECK: axes.pool sum %x sliding [R:?R along H] : !axes.tensor<H:-?R + 9, f32>
  %0 = axes.pool sum %x sliding [R:? along H] : !axes.tensor<H:9 - ?R, f32>
  // CHECK: axes.pool sum %x sliding [R:?"along" along H]
  %1 = axes.pool sum %x sliding [R:?"along" along H] : !axes.tensor<H:9 - ?"along", f32>
  // CHECK: axes.iota along "along" : !axes.tensor<"along":?, i64>
  %2 = axes.iota along along : !axes.tensor<along:?"along", i64>
  func.return
}
