// RUN: ngraph-opt %s --split-input-file -p 'cuda-pipeline{precision=tf32}' -t cuda | filecheck %s

// A tile may take all the registers that one block can have. Halves reach the tensor cores unconverted.
// CHECK-LABEL: __launch_bounds__(128, 1) k_contract_cast_0(u16 *
// CHECK: #pragma unroll
// CHECK: = ng_load_matrices(m
// CHECK: = ng_load_matrices_transposed(m
// CHECK-NOT: ng_from_bf16
// CHECK-COUNT-2: = ng_mma_bf16(
// CHECK: = ng_to_bf16(
func.func @halves(%x: !axes.tensor<N:32, F:32, bf16>, %w: !axes.tensor<F:32, H:32, bf16>)
    -> !axes.tensor<N:32, H:32, bf16> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:32, H:32, bf16>
  func.return %0 : !axes.tensor<N:32, H:32, bf16>
}

// -----

// With tf32, each element is rounded once, on its way to shared memory.
// CHECK-LABEL: k_contract_0(float *
// CHECK: = ng_round_tf32(
// CHECK: __syncthreads();
// CHECK-COUNT-2: = ng_mma_tf32(
func.func @floats(%x: !axes.tensor<N:32, F:32, f32>, %w: !axes.tensor<F:32, H:32, f32>)
    -> !axes.tensor<N:32, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:32, H:32, f32>
  func.return %0 : !axes.tensor<N:32, H:32, f32>
}
