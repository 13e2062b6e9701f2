// The errors for invalid uses of the GPU ops of the loops dialect.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%n: index) {
  // CHECK: :[[# @LINE + 1]]:3: loops.grid: a block has whole warps, and at most 1024 threads
  loops.grid %n of 48 {
  ^body(%block: index, %thread: index):
  }
  func.return
}

// -----

func.func @f(%n: index) {
  // CHECK: :[[# @LINE + 1]]:3: loops.grid: a block has whole warps, and at most 1024 threads
  loops.grid %n of 2048 {
  ^body(%block: index, %thread: index):
  }
  func.return
}

// -----

func.func @f(%n: index) {
  // CHECK: :[[# @LINE + 1]]:3: loops.grid: its body must take the block's number and the thread's, both indices
  loops.grid %n of 32 {
  ^body(%block: index):
  }
  func.return
}

// -----

func.func @f(%x: f32) {
  // CHECK: :[[# @LINE + 1]]:3: loops.shuffle: it keeps the type, and stays within a warp
  %0 = loops.shuffle %x xor 32 : f32
  func.return
}

// -----

func.func @f(%x: f32) {
  // CHECK: :[[# @LINE + 1]]:3: loops.shuffle: it keeps the type, and stays within a warp
  %0 = loops.shuffle %x xor 1 : i32
  func.return
}

// -----

func.func @f(%shared: memref<256xi16>, %row: index) {
  // CHECK: :[[# @LINE + 1]]:3: loops.load_matrices: it has a result for each of four matrices
  %0, %1 = loops.load_matrices %shared[%row] : i32, i32
  func.return
}

// -----

func.func @f(%a: i32, %sums: vector<4xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.mma: it takes four words of A and two of B, which hold f16, bf16 or tf32
  %0 = loops.mma f16 (%a, %a, %a) onto %sums
  func.return
}

// -----

func.func @f(%a: i32, %sums: vector<4xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.mma: it takes four words of A and two of B, which hold f16, bf16 or tf32
  %0 = loops.mma f64 (%a, %a, %a, %a, %a, %a) onto %sums
  func.return
}
