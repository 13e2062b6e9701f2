// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'recognize-attention,axes-to-kernels,fuse-kernels,fuse-rows,fuse-attention{target=x86-64-v3}' | filecheck %s

// The mask joins the scores, and the activation follows the sum of the values.
// CHECK-LABEL: func.func @masked(
// CHECK-NEXT: kernels.kernel [M:40] block [16] vector 16
// CHECK-NEXT: [[WEIGHTS:%\w+]] = kernels.softmax [N1:?N] rows 6 {
// CHECK-NEXT: kernels.stage [K:16] reduce [sum]
// CHECK: kernels.read %k[N1, K]
// CHECK: kernels.read %mask[N1]
// CHECK: kernels.stage [D:24] serial
// CHECK-NEXT: kernels.stage [N:?] reduce [sum]
// CHECK-NEXT: kernels.pick [[WEIGHTS]][N]
// CHECK: kernels.apply relu
// CHECK-NOT: kernels.kernel
func.func @masked(%q: !axes.tensor<M:40, K:16, f32>, %k: !axes.tensor<N:?, K:16, f32>,
    %v: !axes.tensor<N:?, D:24, f32>, %mask: !axes.tensor<N:?, f32>) -> !axes.tensor<M:40, D:24, f32> {
  %0 = axes.dot %q, %k over [K] : !axes.tensor<M:40, N:?, f32>
  %1 = axes.add %0, %mask : !axes.tensor<M:40, N:?, f32>
  %2 = axes.softmax %1 over [N] : !axes.tensor<M:40, N:?, f32>
  %3 = axes.dot %2, %v over [N] : !axes.tensor<M:40, D:24, f32>
  %4 = axes.relu %3 : !axes.tensor<M:40, D:24, f32>
  func.return %4 : !axes.tensor<M:40, D:24, f32>
}

// -----

// CHECK-LABEL: func.func @zero_for_nan(
// CHECK: kernels.softmax [N1:8] lenient
func.func @zero_for_nan(%q: !axes.tensor<M:8, K:8, f32>, %k: !axes.tensor<N:8, K:8, f32>)
    -> !axes.tensor<M:8, K:8, f32> {
  %0 = axes.dot %q, %k over [K] : !axes.tensor<M:8, N:8, f32>
  %1 = axes.softmax %0 over [N] : !axes.tensor<M:8, N:8, f32>
  %2 = axes.not_equal %1, %1 : !axes.tensor<M:8, N:8, bool>
  %zero = axes.constant 0.0 : !axes.tensor<f32>
  %3 = axes.where %2, %zero, %1 : !axes.tensor<M:8, N:8, f32>
  %4 = axes.dot %3, %k over [N] : !axes.tensor<M:8, K:8, f32>
  func.return %4 : !axes.tensor<M:8, K:8, f32>
}

// -----

// Keys and values of 16 bits are read as they are, and the band says which keys a query sees.
// CHECK-LABEL: func.func @one_query(
// CHECK-NEXT: kernels.kernel
// CHECK-NEXT: kernels.softmax [N1:?N]
// CHECK: kernels.read %k[N1, K1] : f16
// CHECK-NOT: kernels.kernel
func.func @one_query(%q: !axes.tensor<M:1, K:8, f32>, %k: !axes.tensor<N:?, K:8, f16>)
    -> !axes.tensor<M:1, K:8, f32> {
  %0 = axes.cast %k : !axes.tensor<N:?, K:8, f32>
  %1 = axes.dot %q, %0 over [K] : !axes.tensor<M:1, N:?, f32>
  %2 = axes.attention %1, %0 over N band M from ?N - 128 : !axes.tensor<M:1, K:8, f32>
  func.return %2 : !axes.tensor<M:1, K:8, f32>
}
