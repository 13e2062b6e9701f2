// RUN: ngraph-opt %s --split-input-file -p decompose | filecheck %s

// The maximum is taken out before the exponential.
// CHECK-LABEL: func.func @softmax(
// CHECK-NEXT: [[MAX:%\w+]] = axes.reduce max %x over [K]
// CHECK-NEXT: [[SHIFTED:%\w+]] = axes.sub %x, [[MAX]]
// CHECK-NEXT: [[EXP:%\w+]] = axes.exp [[SHIFTED]]
// CHECK-NEXT: [[SUM:%\w+]] = axes.reduce sum [[EXP]] over [K]
// CHECK: [[SHARE:%\w+]] = axes.div {{%\w+}}, [[SUM]]
// CHECK-NEXT: axes.mul [[EXP]], [[SHARE]]
func.func @softmax(%x: !axes.tensor<N:?, K:10, f32>) -> !axes.tensor<N:?, K:10, f32> {
  %0 = axes.softmax %x over [K] : !axes.tensor<N:?, K:10, f32>
  func.return %0 : !axes.tensor<N:?, K:10, f32>
}

// -----

// The variance is that of the centred values.
// CHECK-LABEL: func.func @normalize(
// CHECK: [[CENTRED:%\w+]] = axes.sub %x,
// CHECK-NEXT: axes.mul [[CENTRED]], [[CENTRED]]
// CHECK: axes.constant 0.25
// CHECK-NEXT: axes.add
// CHECK-NEXT: axes.sqrt
// CHECK: axes.mul [[CENTRED]],
// CHECK-NOT: axes.normalize
func.func @normalize(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %0 = axes.normalize %x over [F] epsilon 0.25 : !axes.tensor<N:4, F:8, f32>
  func.return %0 : !axes.tensor<N:4, F:8, f32>
}

// -----

// CHECK-LABEL: func.func @gelu(
// CHECK-NEXT: axes.constant 0.70710677
// CHECK: axes.erf
// CHECK: axes.constant 0.5
// CHECK-NOT: axes.gelu
func.func @gelu(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.gelu %x : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// (1 + tanh(u)) / 2 is sigmoid(2 * u), so the polynomial's constants are doubled.
// CHECK-LABEL: func.func @approximate_gelu(
// CHECK-NEXT: axes.mul %x, %x
// CHECK-NEXT: axes.constant 0.07135
// CHECK: axes.constant 1.59576
// CHECK-NEXT: [[RATE:%\w+]] = axes.add
// CHECK-NEXT: [[DOUBLED:%\w+]] = axes.mul %x, [[RATE]]
// CHECK-NEXT: [[SHARE:%\w+]] = axes.sigmoid [[DOUBLED]]
// CHECK-NEXT: axes.mul %x, [[SHARE]]
// CHECK-NEXT: func.return
func.func @approximate_gelu(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.gelu %x approximate : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The result keeps the order that it was declared with.
// CHECK-LABEL: func.func @declared_order(
// CHECK: axes.reorder %{{\w+}} : !axes.tensor<F:8, N:4, f32>
// CHECK-NEXT: func.return
func.func @declared_order(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<F:8, N:4, f32> {
  %0 = axes.gelu %x : !axes.tensor<F:8, N:4, f32>
  func.return %0 : !axes.tensor<F:8, N:4, f32>
}

// -----

// A primitive stays whole.
// CHECK-LABEL: func.func @primitive(
// CHECK-NEXT: axes.sigmoid %x
// CHECK-NEXT: func.return
func.func @primitive(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.sigmoid %x : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// Arithmetic on 16-bit floats is done in f32.
// CHECK-LABEL: func.func @half_arithmetic(
// CHECK-NEXT: [[X:%\w+]] = axes.cast implicit %x : !axes.tensor<N:4, f32>
// CHECK-NEXT: [[Y:%\w+]] = axes.cast implicit %y : !axes.tensor<N:4, f32>
// CHECK-NEXT: [[SUM:%\w+]] = axes.add [[X]], [[Y]] : !axes.tensor<N:4, f32>
// CHECK-NEXT: axes.cast implicit [[SUM]] : !axes.tensor<N:4, f16>
func.func @half_arithmetic(%x: !axes.tensor<N:4, f16>, %y: !axes.tensor<N:4, f16>) -> !axes.tensor<N:4, f16> {
  %0 = axes.add %x, %y : !axes.tensor<N:4, f16>
  func.return %0 : !axes.tensor<N:4, f16>
}

// -----

// A composite is widened whole, so it rounds once.
// CHECK-LABEL: func.func @half_composite(
// CHECK-NEXT: axes.cast implicit %x : !axes.tensor<N:4, f32>
// CHECK-NOT: bf16
// CHECK: [[WIDE:%\w+]] = axes.mul
// CHECK-NEXT: axes.cast implicit [[WIDE]] : !axes.tensor<N:4, bf16>
func.func @half_composite(%x: !axes.tensor<N:4, bf16>) -> !axes.tensor<N:4, bf16> {
  %0 = axes.softmax %x over [N] : !axes.tensor<N:4, bf16>
  func.return %0 : !axes.tensor<N:4, bf16>
}

// -----

// Ops that only move elements stay narrow.
// CHECK-LABEL: func.func @half_moves(
// CHECK-NOT: f32
// CHECK: func.return
func.func @half_moves(%c: !axes.tensor<bool>, %i: !axes.tensor<i32>) -> !axes.tensor<f16> {
  %0 = axes.weight "w" : !axes.tensor<N:4, f16>
  %1 = axes.constant 0.5 : !axes.tensor<N:4, f16>
  %2 = axes.where %c, %0, %1 : !axes.tensor<N:4, f16>
  %3 = axes.concat %2, %0 along N : !axes.tensor<N:8, f16>
  %4 = axes.slice %3 along N from 2 : !axes.tensor<N:3, f16>
  %5 = axes.gather %4 at %i along [N] : !axes.tensor<f16>
  func.return %5 : !axes.tensor<f16>
}

// -----

// A storage type becomes u8, so a bitcast from it to u8 is removed.
// CHECK-LABEL: @storage(%x: !axes.tensor<V:4, u8>) -> (!axes.tensor<V:8, u8>,
// CHECK-NEXT: axes.concat %x, %x along V : !axes.tensor<V:8, u8>
// CHECK-NEXT: %same = axes.reorder %x
// CHECK-NEXT: %signed = axes.bitcast %x : !axes.tensor<V:4, i8>
func.func @storage(%x: !axes.tensor<V:4, f8e5m2>)
    -> (!axes.tensor<V:8, f8e5m2>, !axes.tensor<V:4, u8>, !axes.tensor<V:4, i8>) {
  %both = axes.concat %x, %x along V : !axes.tensor<V:8, f8e5m2>
  %same = axes.bitcast %x : !axes.tensor<V:4, u8>
  %signed = axes.bitcast %x : !axes.tensor<V:4, i8>
  func.return %both, %same, %signed : !axes.tensor<V:8, f8e5m2>, !axes.tensor<V:4, u8>, !axes.tensor<V:4, i8>
}

// -----

// A running sum is computed in f32, but the bitcast reads the bits of the f16 result.
// CHECK-LABEL: @bits_of_halves
// CHECK: axes.cumsum %{{.*}} along T : !axes.tensor<T:4, f32>
// CHECK-NEXT: %sums = axes.cast implicit %{{.*}} : !axes.tensor<T:4, f16>
// CHECK-NEXT: axes.bitcast %sums
func.func @bits_of_halves(%x: !axes.tensor<T:4, f16>) -> !axes.tensor<T:4, u16> {
  %sums = axes.cumsum %x along T : !axes.tensor<T:4, f16>
  %bits = axes.bitcast %sums : !axes.tensor<T:4, u16>
  func.return %bits : !axes.tensor<T:4, u16>
}

// -----

// Terms that are scattered one after another are summed in f64, if there may be many.
// CHECK-LABEL: func.func @long_sums(
// CHECK: axes.scatter_add {{.*}} : !axes.tensor<V:2, f64>
func.func @long_sums(%long: !axes.tensor<T:?, f32>, %ids: !axes.tensor<T:?, i32>) -> !axes.tensor<V:2, f32> {
  %zeros = axes.constant 0.0 : !axes.tensor<V:2, f32>
  %2 = axes.scatter_add %long onto %zeros at %ids along [V] : !axes.tensor<V:2, f32>
  func.return %2 : !axes.tensor<V:2, f32>
}
