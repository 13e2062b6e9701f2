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

// So does one whose size is set by the call.
// CHECK-LABEL: func.func @symbolic(
// CHECK-NEXT: kernels.kernel [N:?]
// CHECK-NOT: ng.prepare
func.func @symbolic(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %0 = axes.iota along N : !axes.tensor<N:?, f32>
  %1 = axes.add %x, %0 : !axes.tensor<N:?, f32>
  func.return %1 : !axes.tensor<N:?, f32>
}

// -----

// And so does one that writes a result.
// CHECK-LABEL: func.func @returned(
// CHECK-NEXT: kernels.weight "w"
// CHECK-NOT: ng.prepare
func.func @returned() -> !axes.tensor<N:4, f32> {
  %w = axes.weight "w" : !axes.tensor<N:4, f32>
  %0 = axes.exp %w : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}
