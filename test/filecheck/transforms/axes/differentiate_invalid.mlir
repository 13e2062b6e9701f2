// RUN: DIAGNOSTICS -p differentiate | filecheck %s
// RUN: DIAGNOSTICS -p canonicalize | filecheck %s --check-prefix=EARLY -DPASS=canonicalize
// RUN: DIAGNOSTICS -p decompose | filecheck %s --check-prefix=EARLY -DPASS=decompose
// RUN: DIAGNOSTICS -p fold-constants | filecheck %s --check-prefix=EARLY -DPASS=fold-constants
// RUN: DIAGNOSTICS -p axes-to-kernels | filecheck %s --check-prefix=EARLY -DPASS=axes-to-kernels

func.func @f(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>, %g: !axes.tensor<f32>) -> !axes.tensor<f32> {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.while: has no derivative, since its number of steps is not known; use a scan, or stop_gradient
  %y = axes.while %go carrying (%x) {
  ^bb0(%h: !axes.tensor<f32>):
    %next = axes.add %h, %h : !axes.tensor<f32>
    %again = axes.less %next, %g : !axes.tensor<bool>
    axes.yield %again, %next
  } : !axes.tensor<f32>
  // EARLY: :[[# @LINE + 1]]:3: axes.grad: [[PASS]] could change this gradient; run differentiate first
  %dx = axes.grad %y times %g by %x : !axes.tensor<f32>
  func.return %dx : !axes.tensor<f32>
}

// -----

func.func @f(%x: !axes.tensor<f32>, %w: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %y = axes.mul %x, %w : !axes.tensor<f32>
  // CHECK: axes.custom_gradient: gives no gradient for a value that its function uses or makes; pass that by position
  %c = axes.custom_gradient(%y) by (%x) {
  ^bb0(%dy: !axes.tensor<f32>):
    axes.yield %dy
  } : !axes.tensor<f32>
  %dw = axes.grad %c times %x by %w : !axes.tensor<f32>
  func.return %dw : !axes.tensor<f32>
}
