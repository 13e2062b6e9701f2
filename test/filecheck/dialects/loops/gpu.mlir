// A round trip through the printer and the parser, for the GPU ops of the loops dialect.

// RUN: ROUNDTRIP
// RUN: ngraph-opt %s --split-input-file --print-op-generic --print-debuginfo -o %t.generic
// RUN: ngraph-opt %t.generic --split-input-file | diff %t -

func.func @grids(%blocks: index) {
  // CHECK: loops.grid %blocks of 256 {
  // CHECK-NEXT: (%block: index, %thread: index):
  loops.grid %blocks of 256 {
  ^body(%block: index, %thread: index):
  }
  // CHECK: loops.grid %blocks of 32 narrow {
  loops.grid %blocks of 32 narrow {
  ^body(%block: index, %thread: index):
  }
  func.return
}

// -----

func.func @together(%x: f32) {
  // CHECK: loops.shared : memref<8xf32>
  %shared = loops.shared : memref<8xf32>
  // CHECK: loops.barrier{{$}}
  loops.barrier
  // CHECK: loops.barrier warp
  loops.barrier warp
  // CHECK: loops.shuffle %x xor 16 : f32
  %other = loops.shuffle %x xor 16 : f32
  func.return
}

// -----

func.func @tensor_cores(%shared: memref<256xi16>, %row: index, %x: vector<4xf32>) {
  // CHECK: loops.round_tf32 %x : vector<4xf32>
  %rounded = loops.round_tf32 %x : vector<4xf32>
  // CHECK: loops.load_matrices %shared[%row] : i32, i32, i32, i32
  %a, %b, %c, %d = loops.load_matrices %shared[%row] : i32, i32, i32, i32
  // CHECK: loops.load_matrices transposed %shared[%row] : i32, i32, i32, i32
  %e, %f, %g, %h = loops.load_matrices transposed %shared[%row] : i32, i32, i32, i32
  // CHECK: loops.mma bf16 (%a, %b, %c, %d, %e, %f) onto %x
  %sums = loops.mma bf16 (%a, %b, %c, %d, %e, %f) onto %x
  func.return
}
