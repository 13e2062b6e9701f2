// RUN: ngraph-opt %s --split-input-file -t cuda | filecheck %s

// A length is 64 bits, and so are indices. Only a kernel becomes a function.
// CHECK-NOT: k_main
// CHECK: extern "C" __global__ void __launch_bounds__(64) k_wide(i64 n0, float *__restrict__ p1) {
// CHECK-NEXT: typedef i64 idx;
// CHECK-NEXT: = blockIdx.x, {{\w+}} = threadIdx.x;
func.func @main() {
  func.return
}
func.func private @wide(%n: index, %x: memref<?xf32>) {
  loops.grid %n of 64 {
  ^body(%block: index, %thread: index):
  }
  func.return
}

// -----

// In a narrow grid, indices are 32 bits.
// CHECK-LABEL: k_narrow(
// CHECK-NEXT: typedef i32 idx;
func.func private @narrow(%n: index) {
  loops.grid %n of 32 narrow {
  ^body(%block: index, %thread: index):
  }
  func.return
}

// -----

// A function's name is escaped, so that it is a C++ identifier.
// CHECK-LABEL: k_aX28X29X3bb(
func.func private @"a();b"(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
  }
  func.return
}

// -----

// A buffer that some launch passes twice is not `__restrict__`.
// CHECK-LABEL: k_in_place(
// CHECK-SAME: float *p1, float *__restrict__ p2, float *p3)
func.func private @in_place(%n: index, %a: memref<?xf32>, %b: memref<?xf32>, %c: memref<?xf32>) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
  }
  func.return
}
func.func @main(%n: index, %x: memref<?xf32>, %y: memref<?xf32>) {
  func.call @in_place(%n, %x, %y, %x) : (index, memref<?xf32>, memref<?xf32>, memref<?xf32>) -> ()
  func.return
}

// -----

// One access moves at most 16 bytes.
// CHECK-LABEL: k_vectors(
// CHECK: = *(Pack<float, 4> *)(p1 + [[AT:\w+]]);
// CHECK-NEXT: = *(Pack<float, 4> *)(p1 + [[AT]] + 4);
func.func private @vectors(%n: index, %x: memref<?xf32>) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %0 = vector.load %x[%thread] : memref<?xf32>, vector<8xf32>
  }
  func.return
}

// -----

// Shared memory is aligned for vectors. A thread's own array is indexed by element, to become registers.
// CHECK-LABEL: k_memories(
// CHECK: __shared__ __align__(16) float m{{\d+}}[64];
// CHECK-NEXT: {{^ *}}float [[OWN:m\d+]][2];
// CHECK-NEXT: = [[OWN]][0];
// CHECK-NEXT: = [[OWN]][0 + 1];
func.func private @memories(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %shared = loops.shared : memref<64xf32>
    %own = memref.alloca() : memref<2xf32>
    %zero = arith.constant 0 : index
    %0 = vector.load %own[%zero] : memref<2xf32>, vector<2xf32>
  }
  func.return
}

// -----

// A shuffle takes no type of under 32 bits.
// CHECK-LABEL: k_together(
// CHECK: __shfl_xor_sync(0xffffffffu, (u32)1u, 16);
// CHECK-NEXT: __syncwarp();
// CHECK-NEXT: __syncthreads();
func.func private @together(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %one = arith.constant 1 : i8
    %0 = loops.shuffle %one xor 16 : i8
    loops.barrier warp
    loops.barrier
  }
  func.return
}

// -----

// A kernel that can fail records the first failure. Any other kernel returns at once after a failure.
// CHECK-LABEL: k_fails(
// CHECK-SAME: i32 *status, i64 n0)
// CHECK-NOT: return;
// CHECK: atomicCAS(status, 0, 1);
// CHECK-LABEL: k_follows(i32 *status,
// CHECK: if (*status) return;
func.func private @fails(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %ok = loops.compare ult %thread, %n : i1
    loops.check %ok else "out of range"
  }
  func.return
}
func.func private @follows(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
  }
  func.return
}

// -----

// Integers wrap as unsigned, and infinity is spelt by its bits.
// CHECK-LABEL: k_numbers(
// CHECK: const u16 {{\w+}} = (u32)65535u * (u32)65535u;
// CHECK-NEXT: = ng_max(ng_bits<float>(0xff800000u), (-1.5f));
func.func private @numbers(%n: index) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %i = arith.constant -1 : i16
    %0 = arith.muli %i, %i : i16
    %low = arith.constant 0xFF800000 : f32
    %x = arith.constant -1.5 : f32
    %1 = arith.maximumf %low, %x : f32
  }
  func.return
}

// -----

// NVRTC moves restricted accesses across a barrier, so a kernel with one restricts only read-only buffers.
// CHECK-LABEL: k_exchanges(
// CHECK-SAME: float *__restrict__ p1, float *p2, float *p3)
func.func private @exchanges(%n: index, %in: memref<?xf32>, %out: memref<?xf32>, %viewed: memref<?xf32>) {
  loops.grid %n of 32 {
  ^body(%block: index, %thread: index):
    %0 = memref.load %in[%thread] : memref<?xf32>
    memref.store %0, %out[%thread] : memref<?xf32>
    loops.barrier
    %view = loops.view %viewed[%n] : memref<?xf32>
    memref.store %0, %view[%thread] : memref<?xf32>
  }
  func.return
}
