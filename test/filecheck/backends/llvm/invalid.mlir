// RUN: DIAGNOSTICS -t 'llvm{target=x86-64-v3}' | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.neg: the LLVM back end works on the loops level, which has no such op
  %0 = axes.neg %x : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: at the loops level only a private function has a result, and only one
func.func @f(%x: f32) -> f32 {
  func.return %x : f32
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: has no body
func.func private @f(f32)

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: the LLVM back end does not support the type bf16
func.func @f(%x: bf16) {
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: the LLVM back end does not support the type memref<2x2xf32>
func.func private @f(%x: memref<2x2xf32>) {
  func.return
}

// -----

func.func @f(%x: f32) {
  // CHECK: :[[# @LINE + 1]]:3: math.tan: the LLVM back end does not support this op
  %0 = math.tan %x : f32
  func.return
}

// -----

func.func @g() {
  func.return
}
func.func @f() {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: func.call: the LLVM back end does not support a call to a function that is not private
  func.call @g() : () -> ()
  func.return
}

// -----

func.func @f(%x: vector<3xf32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: vector.reduction: the LLVM back end does not support reducing 3 floats by mul
  %0 = vector.reduction <mul>, %x : vector<3xf32> into f32
  func.return
}

// -----

func.func @f(%x: vector<4xf32>, %start: f32) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: vector.reduction: the LLVM back end does not support a reduction that has an accumulator
  %0 = vector.reduction <add>, %x, %start : vector<4xf32> into f32
  func.return
}

// -----

func.func @f(%x: vector<4xf32>, %y: vector<2xf32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: vector.shuffle: the LLVM back end does not support a shuffle of vectors of two types
  %0 = vector.shuffle %x, %y [0, 5] : vector<4xf32>, vector<2xf32>
  func.return
}
