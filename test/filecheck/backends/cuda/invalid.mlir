// RUN: DIAGNOSTICS -t cuda | filecheck %s

func.func @f(%x: !axes.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.neg: the CUDA back end works on the loops level, which has no such op
  %0 = axes.neg %x : !axes.tensor<N:4, f32>
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: a CUDA kernel is one loops.grid; run cuda-pipeline
func.func private @f() {
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: func.func: the CUDA back end does not support the type memref<?xi7>
func.func private @f(%n: index, %x: memref<?xi7>) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
  }
  func.return
}

// -----

func.func private @f(%n: index, %x: memref<?xf32>) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %a = memref.load %x[%thread] : memref<?xf32>
    // CHECK: :[[# @LINE + 1]]:5: math.tan: the CUDA back end does not support this op
    %0 = math.tan %a : f32
  }
  func.return
}

// -----

func.func private @f(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    // CHECK: :[[# @LINE + 1]]:5: loops.shared: the CUDA back end does not support memory of a run-time size
    %0 = loops.shared : memref<?xf32>
  }
  func.return
}

// -----

func.func private @f(%n: index, %x: memref<?xf32>) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %true = arith.constant true
    // CHECK: :[[# @LINE + 1]]:5: arith.select: the CUDA back end does not support choosing between memories
    %0 = arith.select %true, %x, %x : memref<?xf32>
  }
  func.return
}

// -----

func.func private @f(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %a = arith.constant 1.0 : f64
    // CHECK: :[[# @LINE + 1]]:5: loops.convert: the CUDA back end does not support converting f64 to f16
    %0 = loops.convert %a : f16
  }
  func.return
}

// -----

func.func private @f(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %a = arith.constant dense<1> : vector<4xi32>
    // CHECK: :[[# @LINE + 2]]:5:
    // CHECK-SAME: vector.reduction: the CUDA back end does not support this kind of reduction
    %0 = vector.reduction <xor>, %a : vector<4xi32> into i32
  }
  func.return
}

// -----

func.func @f(%n: index) {
  // CHECK: :[[# @LINE + 1]]:3: loops.parallel: this is for a CPU's threads; lower the program with cuda-pipeline
  loops.parallel %task in %n {
  }
  func.return
}
