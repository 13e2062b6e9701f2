// RUN: DIAGNOSTICS -p kernels-to-loops | filecheck %s

// CHECK: :[[# @LINE + 1]]:1: func.func: is not ready for loops; run outline-kernels and plan-arena first
func.func @f(%x: !kernels.tensor<N:4, f32>) -> !kernels.tensor<N:4, f32> {
  func.return %x : !kernels.tensor<N:4, f32>
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.alloc: is not ready for loops; run outline-kernels and plan-arena first
  %0 = kernels.alloc : !kernels.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%out: !kernels.buffer<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.kernel: has a tile that cannot stream its operands; run assign-layouts after tile
  kernels.kernel [N:6, H:16] tile [6, 16] block [1, 1] {
    %a = kernels.scalar 1.0 : f32
    kernels.write %a to %out[16*N + H]
  }
  func.return
}

// -----

func.func @f(%x: !kernels.buffer<f32>, %w: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
  // A panel this deep does not fit on the stack.
  // CHECK: :[[# @LINE + 1]]:3: kernels.kernel: has a tile that cannot stream its operands
  kernels.kernel [N:6, H:16] tile [6, 16] block [1, 1] vector 16 pack {
    %sum = kernels.stage [F:9000] reduce [sum] {
      %a = kernels.read %x[F + 9000*N] : f32
      %b = kernels.read %w[16*F + H] : f32
      %product = kernels.apply mul %a, %b : f32
      kernels.yield %product
    } : f32
    kernels.write %sum to %out[16*N + H]
  }
  func.return
}

// -----

// A GPU has no tile of this size.
func.func @f(%x: !kernels.buffer<f32>, %w: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.kernel: has a tile that a block cannot compute; run tile-blocks and map-threads
  kernels.kernel [N:32, H:32] tile [16, 32] block [1, 1] threads 32 {
    %sum = kernels.stage [F:16] reduce [sum] {
      %a = kernels.read %x[F + 16*N] : f32
      %b = kernels.read %w[32*F + H] : f32
      %product = kernels.apply mul %a, %b : f32
      kernels.yield %product
    } : f32
    kernels.write %sum to %out[32*N + H]
  }
  func.return
}

// -----

// This tile needs 64 threads.
func.func @f(%x: !kernels.buffer<f32>, %w: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.kernel: has a tile that a block cannot compute; run tile-blocks and map-threads
  kernels.kernel [N:32, H:32] tile [32, 32] block [1, 1] threads 128 {
    %sum = kernels.stage [F:16] reduce [sum] {
      %a = kernels.read %x[F + 16*N] : f32
      %b = kernels.read %w[32*F + H] : f32
      %product = kernels.apply mul %a, %b : f32
      kernels.yield %product
    } : f32
    kernels.write %sum to %out[32*N + H]
  }
  func.return
}

// -----

// The tensor cores' type is not that of the operands.
func.func @f(%x: !kernels.buffer<f32>, %w: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.kernel: has a tile that a block cannot compute; run tile-blocks and map-threads
  kernels.kernel [N:32, H:32] tile [32, 32] block [1, 1] threads 128 mma f16 {
    %sum = kernels.stage [F:16] reduce [sum] {
      %a = kernels.read %x[F + 16*N] : f32
      %b = kernels.read %w[32*F + H] : f32
      %product = kernels.apply mul %a, %b : f32
      kernels.yield %product
    } : f32
    kernels.write %sum to %out[32*N + H]
  }
  func.return
}

// -----

func.func @f(%x: !kernels.buffer<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.kernel: has a softmax, but is not attention as fuse-attention leaves it
  kernels.kernel [] {
    %weights = kernels.softmax [N:8] rows 6 {
      %0 = kernels.read %x[N] : f32
      kernels.yield %0
    } : f32
  }
  func.return
}

// -----

func.func @f(%x: !kernels.buffer<f32>) {
  kernels.kernel [] threads 1 {
    // CHECK: :[[# @LINE + 1]]:5: kernels.softmax: has no lowering for this kind of processor
    %weights = kernels.softmax [N:8] rows 6 {
      %0 = kernels.read %x[N] : f32
      kernels.yield %0
    } : f32
  }
  func.return
}

// -----

func.func @f(%out: !kernels.buffer<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.kernel: can be unrolled only if its one stage is a small window
  kernels.kernel [W:6, C:16] vector 8 unroll 3 {
    %a = kernels.scalar 1.0 : f32
    kernels.write %a to %out[16*W + C]
  }
  func.return
}
