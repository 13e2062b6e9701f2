// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,hoist-constants,hoist-constants | filecheck %s

// A whole chain moves, and only its end is kept. Running the pass again changes nothing.
// CHECK-LABEL: func.func @chain(
// CHECK-NEXT: [[HOISTED:%\w+]] = kernels.weight "ng.prepare.1"
// CHECK-NEXT: kernels.kernel
// CHECK: kernels.read [[HOISTED]][N]
// CHECK-NOT: kernels.kernel
// CHECK: func.func @ng.prepare() -> (!kernels.tensor<N:4, f32> {ng.name = "ng.prepare.1"})
// CHECK-NEXT: kernels.weight "w"
// CHECK: kernels.apply exp
// CHECK: kernels.apply neg
// CHECK-NOT: ng.prepare
func.func @chain(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %w = axes.weight "w" : !axes.tensor<N:4, f32>
  %0 = axes.exp %w : !axes.tensor<N:4, f32>
  %1 = axes.neg %0 : !axes.tensor<N:4, f32>
  %2 = axes.add %x, %1 : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}

// -----

// A kernel that reads an argument stays.
// CHECK-LABEL: func.func @argument(
// CHECK-NEXT: kernels.weight "w"
// CHECK-NOT: ng.prepare
func.func @argument(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %w = axes.weight "w" : !axes.tensor<N:4, f32>
  %0 = axes.add %x, %w : !axes.tensor<N:4, f32>
  %1 = axes.neg %0 : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// A kernel with a dynamic dimension stays in the call.
// CHECK-LABEL: func.func @symbolic(
// CHECK-NEXT: kernels.kernel [N:?]
// CHECK-NOT: ng.prepare
func.func @symbolic(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %0 = axes.iota along N : !axes.tensor<N:?, f32>
  %1 = axes.add %x, %0 : !axes.tensor<N:?, f32>
  func.return %1 : !axes.tensor<N:?, f32>
}

// -----

// A kernel that writes a result of the function stays in the call.
// CHECK-LABEL: func.func @returned(
// CHECK-NEXT: kernels.weight "w"
// CHECK-NOT: ng.prepare
func.func @returned() -> !axes.tensor<N:4, f32> {
  %w = axes.weight "w" : !axes.tensor<N:4, f32>
  %0 = axes.exp %w : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// A large broadcast is cheaper to compute than to keep.
// CHECK-LABEL: func.func @large_broadcast(
// CHECK-NEXT: kernels.weight "w"
// CHECK-NEXT: %b = kernels.kernel
// CHECK-NOT: ng.prepare
func.func @large_broadcast(%x: !axes.tensor<N:2, F:20000, f32>) -> !axes.tensor<N:2, F:20000, f32> {
  %w = axes.weight "w" : !axes.tensor<F:20000, f32>
  %repeated = axes.broadcast %w : !axes.tensor<N:2, F:20000, f32>
  %b = axes.neg %repeated : !axes.tensor<N:2, F:20000, f32>
  %0 = axes.add %x, %b : !axes.tensor<N:2, F:20000, f32>
  func.return %0 : !axes.tensor<N:2, F:20000, f32>
}

// -----

// A small broadcast is hoisted and kept.
// CHECK-LABEL: func.func @small_broadcast(
// CHECK-NEXT: kernels.weight "ng.prepare.0" : !kernels.tensor<N:2, F:200, f32>
func.func @small_broadcast(%x: !axes.tensor<N:2, F:200, f32>) -> !axes.tensor<N:2, F:200, f32> {
  %w = axes.weight "w" : !axes.tensor<F:200, f32>
  %repeated = axes.broadcast %w : !axes.tensor<N:2, F:200, f32>
  %b = axes.neg %repeated : !axes.tensor<N:2, F:200, f32>
  %0 = axes.add %x, %b : !axes.tensor<N:2, F:200, f32>
  func.return %0 : !axes.tensor<N:2, F:200, f32>
}

// -----

// A large fill is made from nothing, so neither it nor what follows from it is kept.
// CHECK-LABEL: func.func @large_fill(
// CHECK-NEXT: %ones = kernels.kernel
// CHECK: %e = kernels.kernel
// CHECK-NOT: ng.prepare
func.func @large_fill(%x: !axes.tensor<F:20000, f32>) -> !axes.tensor<F:20000, f32> {
  %ones = axes.constant 1.0 : !axes.tensor<F:20000, f32>
  %e = axes.exp %ones : !axes.tensor<F:20000, f32>
  %0 = axes.add %x, %e : !axes.tensor<F:20000, f32>
  func.return %0 : !axes.tensor<F:20000, f32>
}

// -----

// A large weight may grow a little by padding.
// CHECK-LABEL: func.func @padded(
// CHECK-NEXT: kernels.weight "ng.prepare.0" : !kernels.tensor<F:20000, f32>
func.func @padded(%x: !axes.tensor<F:20000, f32>) -> !axes.tensor<F:20000, f32> {
  %w = axes.weight "w" : !axes.tensor<F:19000, f32>
  %p = axes.pad %w along F by (0, 1000) with 0.0 : !axes.tensor<F:20000, f32>
  %0 = axes.add %x, %p : !axes.tensor<F:20000, f32>
  func.return %0 : !axes.tensor<F:20000, f32>
}

// -----

// A large weight is not hoisted once it is nearly all padding.
// CHECK-LABEL: func.func @mostly_padding(
// CHECK-NEXT: kernels.weight "w"
// CHECK-NOT: ng.prepare
func.func @mostly_padding(%x: !axes.tensor<F:20000, f32>) -> !axes.tensor<F:20000, f32> {
  %w = axes.weight "w" : !axes.tensor<F:1000, f32>
  %p = axes.pad %w along F by (0, 19000) with 0.0 : !axes.tensor<F:20000, f32>
  %0 = axes.add %x, %p : !axes.tensor<F:20000, f32>
  func.return %0 : !axes.tensor<F:20000, f32>
}

// -----

// A large product of weights is kept if it is no larger than they are.
// CHECK-LABEL: func.func @product(
// CHECK-NEXT: kernels.weight "ng.prepare.0" : !kernels.tensor<N:200, H:200, f32>
func.func @product(%x: !axes.tensor<N:200, H:200, f32>) -> !axes.tensor<N:200, H:200, f32> {
  %u = axes.weight "u" : !axes.tensor<N:200, F:100, f32>
  %v = axes.weight "v" : !axes.tensor<F:100, H:200, f32>
  %p = axes.dot %u, %v over [F] : !axes.tensor<N:200, H:200, f32>
  %0 = axes.add %x, %p : !axes.tensor<N:200, H:200, f32>
  func.return %0 : !axes.tensor<N:200, H:200, f32>
}
