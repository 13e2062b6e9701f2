// RUN: ngraph-opt %s --split-input-file -p cuda-pipeline | filecheck %s
// RUN: ngraph-opt %s --split-input-file -p 'cuda-pipeline{target=sm_80 precision=tf32}' \
// RUN:   | filecheck %s --check-prefix=TF32

// A step loads the next terms, multiplies the staged ones and stores the next, with one barrier.
// CHECK-LABEL: func.func @floats(
// CHECK: loops.grid {{%\w+}} of 64 narrow {
// CHECK: [[LEFT:%\w+]] = loops.shared : memref<1152xf32>
// CHECK: [[RIGHT:%\w+]] = loops.shared : memref<1152xf32>
// CHECK: loops.barrier
// CHECK: scf.for
// CHECK: vector.load %in[
// CHECK: vector.load %in_1[
// CHECK-NOT: loops.barrier
// CHECK: vector.load [[LEFT]][
// CHECK: vector.load [[RIGHT]][
// CHECK-COUNT-4: math.fma
// CHECK: } {loops.unroll}
// CHECK-NOT: loops.barrier
// CHECK: vector.store {{.*}}, [[RIGHT]][
// CHECK: loops.barrier
// CHECK-NOT: loops.barrier
// CHECK: vector.store {{.*}}, %out[{{.*}}vector<4xf32>
func.func @floats(%x: !axes.tensor<N:32, F:32, f32>, %w: !axes.tensor<F:32, H:32, f32>)
    -> !axes.tensor<N:32, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:32, H:32, f32>
  func.return %0 : !axes.tensor<N:32, H:32, f32>
}

// -----

// With tf32, operands are rounded as they are staged, and fragments are plain loads.
// CHECK-LABEL: func.func @tf32(
// CHECK-NOT: loops.round_tf32
// TF32-LABEL: func.func @tf32(
// TF32: loops.round_tf32
// TF32: loops.barrier
// TF32-NOT: loops.load_matrices
// TF32-COUNT-2: loops.mma tf32
func.func @tf32(%x: !axes.tensor<N:32, F:32, f32>, %w: !axes.tensor<F:32, H:32, f32>)
    -> !axes.tensor<N:32, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:32, H:32, f32>
  func.return %0 : !axes.tensor<N:32, H:32, f32>
}

// -----

// One load of A serves two pieces. B is staged across its sum, so it is loaded transposed.
// CHECK-LABEL: func.func @halves(
// CHECK: loops.grid {{%\w+}} of 128 narrow {
// CHECK: vector.load {{.*}} : memref<?xi32>, vector<4xi32>
// CHECK: [[A:%\w+, %\w+, %\w+, %\w+]] = loops.load_matrices %
// CHECK: [[LOW:%\w+, %\w+]], [[HIGH:%\w+, %\w+]] = loops.load_matrices transposed %
// CHECK-NEXT: loops.mma f16 ([[A]], [[LOW]]) onto
// CHECK-NEXT: loops.mma f16 ([[A]], [[HIGH]]) onto
func.func @halves(%x: !axes.tensor<N:32, F:32, f16>, %w: !axes.tensor<F:32, H:32, f16>)
    -> !axes.tensor<N:32, H:32, f16> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:32, H:32, f16>
  func.return %0 : !axes.tensor<N:32, H:32, f16>
}

// -----

// A B that is stored along its sum needs no transposing.
// CHECK-LABEL: func.func @along_sum(
// CHECK-COUNT-2: loops.load_matrices %
// CHECK-NEXT: loops.mma bf16
func.func @along_sum(%x: !axes.tensor<N:32, F:32, bf16>, %w: !axes.tensor<H:32, F:32, bf16>)
    -> !axes.tensor<N:32, H:32, bf16> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:32, H:32, bf16>
  func.return %0 : !axes.tensor<N:32, H:32, bf16>
}

// -----

// Rows of an odd length are not aligned, so they are moved one element at a time.
// CHECK-LABEL: func.func @odd(
// CHECK: loops.grid
// CHECK-NOT: vector.load %in
// CHECK: memref.load %in_1[
// CHECK-NOT: vector.store {{.*}}, %out[
// CHECK: loops.scatter
func.func @odd(%x: !axes.tensor<N:32, F:31, f32>, %w: !axes.tensor<F:31, H:31, f32>)
    -> !axes.tensor<N:32, H:31, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:32, H:31, f32>
  func.return %0 : !axes.tensor<N:32, H:31, f32>
}
