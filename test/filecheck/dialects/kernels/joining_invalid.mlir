// The errors for invalid uses of kernels.join.

// RUN: DIAGNOSTICS | filecheck %s

func.func @argument(%x: !kernels.tensor<N:8, f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.join: its pieces must have its type, and come from kernels or joins beside it
  %0 = kernels.join %x : !kernels.tensor<N:8, f32>
  func.return
}

// -----

func.func @other_type() {
  %a = kernels.kernel [N:4] -> (%out: !kernels.tensor<N:4, f32>) {
  }
  // CHECK: :[[# @LINE + 1]]:3: kernels.join: its pieces must have its type
  %0 = kernels.join %a : !kernels.tensor<N:8, f32>
  func.return
}

// -----

func.func @other_block() {
  %a = kernels.kernel [N:4] -> (%out: !kernels.tensor<N:8, f32>) {
  }
  kernels.repeat ?t in 5 carrying () {
    // CHECK: :[[# @LINE + 1]]:5: kernels.join: its pieces must have its type
    %0 = kernels.join %a : !kernels.tensor<N:8, f32>
    kernels.next
  }
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.join: its pieces must have its type
%0 = "kernels.join"() : () -> !kernels.tensor<N:8, f32>
