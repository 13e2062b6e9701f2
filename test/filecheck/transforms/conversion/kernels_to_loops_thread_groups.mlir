// RUN: ngraph-opt %s --split-input-file -p cuda-pipeline | filecheck %s

// Each thread moves one vector, and those of the last block that lie beyond the end do nothing.
// CHECK-LABEL: func.func @ragged(
// CHECK: [[BLOCKS:%\w+]] = arith.constant 5 : index
// CHECK: loops.grid [[BLOCKS]] of 256 narrow {
// CHECK: scf.if
// CHECK: vector.load %in[{{.*}}vector<4xf32>
// CHECK: vector.store {{.*}}, %out[
func.func @ragged(%x: !axes.tensor<N:4100, f32>) -> !axes.tensor<N:4100, f32> {
  %0 = axes.neg %x : !axes.tensor<N:4100, f32>
  func.return %0 : !axes.tensor<N:4100, f32>
}

// -----

// Whole blocks need no test.
// CHECK-LABEL: func.func @whole(
// CHECK: loops.grid
// CHECK-NOT: scf.if
// CHECK: vector.store
func.func @whole(%x: !axes.tensor<N:4096, f32>) -> !axes.tensor<N:4096, f32> {
  %0 = axes.neg %x : !axes.tensor<N:4096, f32>
  func.return %0 : !axes.tensor<N:4096, f32>
}

// -----

// A vector that may not be aligned is stored lane by lane.
// CHECK-LABEL: func.func @unaligned(
// CHECK: func.func private @copy_1(
// CHECK-NOT: vector.store
// CHECK: loops.scatter
// CHECK-NOT: vector.store
// CHECK: func.return
func.func @unaligned(%start: !axes.tensor<F:130, f32>) -> !axes.tensor<T:3, F:130, f32> {
  %ys = axes.scan [T:3] carrying () reading () {
    %y = axes.tanh %start : !axes.tensor<F:130, f32>
    axes.yield %y
  } : !axes.tensor<T:3, F:130, f32>
  func.return %ys : !axes.tensor<T:3, F:130, f32>
}

// -----

// Groups of one warp share a block. Each sums by a butterfly, and its first lane writes.
// CHECK-LABEL: func.func @warps(
// CHECK: loops.grid {{%\w+}} of 160 narrow {
// CHECK-NOT: loops.shared
// CHECK: loops.shuffle {{%\w+}} xor 16 : f32
// CHECK: loops.shuffle {{%\w+}} xor 8 : f32
// CHECK: loops.shuffle {{%\w+}} xor 4 : f32
// CHECK: loops.shuffle {{%\w+}} xor 2 : f32
// CHECK: loops.shuffle {{%\w+}} xor 1 : f32
// CHECK-NOT: loops.barrier
// CHECK: scf.if
// CHECK-NEXT: memref.store {{.*}}, %out[
func.func @warps(%x: !axes.tensor<N:5, K:64, f32>) -> !axes.tensor<N:5, f32> {
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:5, f32>
  func.return %0 : !axes.tensor<N:5, f32>
}

// -----

// A larger thread group passes each warp's total through shared memory.
// CHECK-LABEL: func.func @block(
// CHECK: loops.grid {{%\w+}} of 256 narrow {
// CHECK: loops.shuffle {{%\w+}} xor 1 : f32
// CHECK: [[TOTALS:%\w+]] = loops.shared : memref<8xf32>
// CHECK: memref.store {{.*}}, [[TOTALS]][
// CHECK: loops.barrier{{$}}
// CHECK-COUNT-8: memref.load [[TOTALS]][
func.func @block(%x: !axes.tensor<N:64, K:8192, f32>) -> !axes.tensor<N:64, f32> {
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:64, f32>
  func.return %0 : !axes.tensor<N:64, f32>
}

// -----

// A serial stage runs on one lane, once the whole warp has written what it reads.
// CHECK-LABEL: func.func @serial(
// CHECK: vector.store {{.*}}, %out[
// CHECK: loops.barrier warp
// CHECK: scf.if
// CHECK-NEXT: scf.for
// CHECK: loops.check
// CHECK: memref.load %out[
func.func @serial(%x: !axes.tensor<K:64, f32>, %i: !axes.tensor<T:5, i32>, %u: !axes.tensor<T:5, f32>)
    -> !axes.tensor<K:64, f32> {
  %0 = axes.scatter_add %u onto %x at %i along [K] : !axes.tensor<K:64, f32>
  func.return %0 : !axes.tensor<K:64, f32>
}

// -----

// A thread group of several warps has its block to itself, since the barrier and the totals are the block's.
// CHECK-LABEL: func.func @two_warps(
// CHECK: [[BLOCKS:%\w+]] = arith.constant 5 : index
// CHECK: loops.grid [[BLOCKS]] of 64 narrow {
// CHECK: loops.shared : memref<2xf32>
func.func @two_warps(%x: !axes.tensor<N:5, K:1024, f32>) -> !axes.tensor<N:5, K:1024, f32> {
  %0 = axes.softmax %x over [K] : !axes.tensor<N:5, K:1024, f32>
  func.return %0 : !axes.tensor<N:5, K:1024, f32>
}
