// RUN: ngraph-opt %s --split-input-file -p promote-halves | filecheck %s
// RUN: ngraph-opt %s --split-input-file -p 'promote-halves{target=sm_90}' | filecheck %s --check-prefix=GPU

// Of a chain of 16-bit ops, only the final result is rounded.
// CHECK-LABEL: func.func @chain(
// CHECK: %square = axes.mul {{.*}} f32>
// CHECK-NEXT: %root = axes.sqrt %square : !axes.tensor<N:4, f32>
// CHECK-NEXT: axes.cast implicit %root : !axes.tensor<N:4, f16>
func.func @chain(%x: !axes.tensor<N:4, f16>) -> !axes.tensor<N:4, f16> {
  %square = axes.mul %x, %x : !axes.tensor<N:4, f16>
  %root = axes.sqrt %square : !axes.tensor<N:4, f16>
  func.return %root : !axes.tensor<N:4, f16>
}

// -----

// A table is read in 16 bits, and only its rows are widened.
// CHECK-LABEL: func.func @lookup(
// CHECK-NEXT: %rows = axes.gather %table {{.*}} f16>
// CHECK-NEXT: axes.cast implicit %rows
func.func @lookup(%table: !axes.tensor<V:1000, f16>, %ids: !axes.tensor<N:4, i32>) -> !axes.tensor<N:4, f16> {
  %rows = axes.gather %table at %ids along [V] : !axes.tensor<N:4, f16>
  %0 = axes.exp %rows : !axes.tensor<N:4, f16>
  func.return %0 : !axes.tensor<N:4, f16>
}

// -----

// An explicit cast to 16 bits and back is kept, since it is there to round.
// CHECK-LABEL: func.func @round_trip(
// CHECK-NEXT: %half = axes.cast %x
// CHECK-NEXT: %back = axes.cast %half
// CHECK-NEXT: func.return %back
func.func @round_trip(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %half = axes.cast %x : !axes.tensor<N:4, f16>
  %back = axes.cast %half : !axes.tensor<N:4, f32>
  func.return %back : !axes.tensor<N:4, f32>
}

// -----

// A GPU rounds a dot's operands for its tensor cores, but not its result.
// CHECK-LABEL: func.func @product(
// CHECK: axes.dot %powers, %{{.*}} f32>
// GPU-LABEL: func.func @product(
// GPU: [[NARROW:%\w+]] = axes.cast implicit %powers : !axes.tensor<N:8, F:16, f16>
// GPU-NEXT: [[WIDE:%\w+]] = axes.cast implicit [[NARROW]]
// GPU: %y = axes.dot [[WIDE]], %{{.*}} f32>
// GPU-NEXT: axes.sqrt %y
func.func @product(%x: !axes.tensor<N:8, F:16, f16>, %w: !axes.tensor<F:16, H:8, f16>)
    -> !axes.tensor<N:8, H:8, f16> {
  %powers = axes.exp %x : !axes.tensor<N:8, F:16, f16>
  %y = axes.dot %powers, %w over [F] : !axes.tensor<N:8, H:8, f16>
  %0 = axes.sqrt %y : !axes.tensor<N:8, H:8, f16>
  func.return %0 : !axes.tensor<N:8, H:8, f16>
}

// -----

// A loop carries f32.
// CHECK-LABEL: func.func @total(
// CHECK: ^bb0(%before: !axes.tensor<f32>, %x: !axes.tensor<f32>):
// CHECK-NOT: f16
// CHECK: axes.yield
func.func @total(%xs: !axes.tensor<T:?, f16>, %start: !axes.tensor<f16>) -> !axes.tensor<f16> {
  %0 = axes.scan [T:?] carrying (%start) reading (%xs) {
  ^bb0(%before: !axes.tensor<f16>, %x: !axes.tensor<f16>):
    %after = axes.add %before, %x : !axes.tensor<f16>
    axes.yield %after
  } : !axes.tensor<f16>
  func.return %0 : !axes.tensor<f16>
}
