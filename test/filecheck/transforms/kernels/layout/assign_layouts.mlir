// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,fuse-kernels,tile{target=x86-64-v3},assign-layouts{target=x86-64-v3}' \
// RUN:   | filecheck %s

// A weight is packed into panels, with zeros in the spare lanes.
// CHECK-LABEL: func.func @packed_weight(
// CHECK: [[PACKED:%\w+]] = kernels.kernel [panel:2, F:64, lane:16]
// CHECK-NEXT: kernels.guard [lane + 16*panel in 30]
// CHECK: else 0.0
// CHECK: kernels.read [[PACKED]][column floordiv 16, F, column mod 16]
func.func @packed_weight(%x: !axes.tensor<N:48, F:64, f32>) -> !axes.tensor<N:48, H:30, f32> {
  %w = axes.weight "w" : !axes.tensor<F:64, H:30, f32>
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:30, f32>
  func.return %0 : !axes.tensor<N:48, H:30, f32>
}

// -----

// A small argument of whole panels is read in place.
// CHECK-LABEL: func.func @in_place(
// CHECK-NEXT: kernels.kernel [row:48, column:32]
// CHECK: kernels.read %w[F, column]
func.func @in_place(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}

// -----

// An argument whose columns are not contiguous is packed, here by the task that reads it.
// CHECK-LABEL: func.func @transposed(
// CHECK-NEXT: kernels.kernel [row:48, column:32] {{.*}} pack ->
// CHECK: kernels.read %w[column, F]
func.func @transposed(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<H:32, F:64, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}

// -----

// A convolution writes its columns innermost, and the pool after it follows. The result stays row-major.
// CHECK-LABEL: func.func @channels_last(
// CHECK: tile {{.*}} !kernels.tensor<H:48, K:32, f32>
// CHECK: kernels.kernel {{.*}} !kernels.tensor<H:24, K:32, f32>
// CHECK: kernels.kernel {{.*}} !kernels.tensor<K:32, H:12, f32>
func.func @channels_last(%x: !axes.tensor<C:8, H:50, f32>) -> !axes.tensor<K:32, H:12, f32> {
  %w = axes.weight "w" : !axes.tensor<K:32, C:8, R:3, f32>
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H] : !axes.tensor<K:32, H:48, f32>
  %1 = axes.pool max %0 sliding [R:2 along H stride 2] : !axes.tensor<K:32, H:24, f32>
  %2 = axes.pool sum %1 sliding [R:2 along H stride 2] : !axes.tensor<K:32, H:12, f32>
  func.return %2 : !axes.tensor<K:32, H:12, f32>
}

// -----

// A padded left operand is copied so that its channels are contiguous.
// CHECK-LABEL: func.func @guarded_left(
// CHECK: [[COPY:%\w+]] = kernels.kernel [H:48, C:32]
// CHECK-NEXT: kernels.read %x[C, H]
// CHECK: kernels.stage [R:3, C:32]
// CHECK-NEXT: kernels.guard
// CHECK-NEXT: kernels.read [[COPY]][R + row - 1, C]
func.func @guarded_left(%x: !axes.tensor<C:32, H:48, f32>) -> !axes.tensor<H:48, K:32, f32> {
  %w = axes.weight "w" : !axes.tensor<K:32, C:32, R:3, f32>
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1)] : !axes.tensor<H:48, K:32, f32>
  func.return %0 : !axes.tensor<H:48, K:32, f32>
}

// -----

// A weight is reordered to suit the result. An argument that is read once is not.
// CHECK-LABEL: func.func @constant_follows(
// CHECK: [[COPY:%\w+]] = kernels.kernel [N:4, F:8]
// CHECK-NEXT: kernels.read %w[F, N]
// CHECK: kernels.read [[COPY]][N, F]
// CHECK: kernels.read %y[F, N]
func.func @constant_follows(%x: !axes.tensor<N:4, F:8, f32>, %y: !axes.tensor<F:8, N:4, f32>)
    -> !axes.tensor<N:4, F:8, f32> {
  %w = axes.weight "w" : !axes.tensor<F:8, N:4, f32>
  %0 = axes.add %x, %w : !axes.tensor<N:4, F:8, f32>
  %1 = axes.add %0, %y : !axes.tensor<N:4, F:8, f32>
  func.return %1 : !axes.tensor<N:4, F:8, f32>
}

// -----

// A copy that two kernels want for different reasons is made once, ahead of the first.
// CHECK-LABEL: func.func @copy_for_both(
// CHECK: [[COPY:%\w+]] = kernels.kernel [H:256, C:32]
// CHECK-NEXT: kernels.read %x[C, H]
// CHECK: kernels.read [[COPY]][R + row - 1, C]
// CHECK-NOT: kernels.read %x
// CHECK: kernels.read [[COPY]][H, C]
func.func @copy_for_both(%x: !axes.tensor<C:32, H:256, f32>, %y: !axes.tensor<M:64, H:256, C:32, f32>)
    -> (!axes.tensor<H:256, K:32, f32>, !axes.tensor<M:64, H:256, C:32, f32>) {
  %w = axes.weight "w" : !axes.tensor<K:32, C:32, R:3, f32>
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1)] : !axes.tensor<H:256, K:32, f32>
  %1 = axes.add %y, %x : !axes.tensor<M:64, H:256, C:32, f32>
  func.return %0, %1 : !axes.tensor<H:256, K:32, f32>, !axes.tensor<M:64, H:256, C:32, f32>
}
