// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels | filecheck %s

// Operands are read by name.
// CHECK-LABEL: func.func @elementwise(
// CHECK-SAME: %x: !kernels.tensor<N:?, F:8, f32>
// CHECK-NEXT: kernels.kernel [F:8, N:?]
// CHECK-NEXT: [[X:%\w+]] = kernels.read %x[N, F]
// CHECK-NEXT: [[B:%\w+]] = kernels.read %b[F]
// CHECK-NEXT: [[SUM:%\w+]] = kernels.apply add [[X]], [[B]]
// CHECK-NEXT: kernels.write [[SUM]] to %out[F, N]
func.func @elementwise(%x: !axes.tensor<N:?, F:8, f32>, %b: !axes.tensor<F:8, f32>)
    -> !axes.tensor<F:8, N:?, f32> {
  %0 = axes.add %x, %b : !axes.tensor<F:8, N:?, f32>
  func.return %0 : !axes.tensor<F:8, N:?, f32>
}

// -----

// CHECK-LABEL: func.func @leaves(
// CHECK-NEXT: kernels.weight "w"
// CHECK-NEXT: kernels.constant [1.0, 2.0]
// CHECK: kernels.scalar 0.5 : f32
// CHECK: kernels.index ?N : f32
// CHECK: kernels.index F : f32
// CHECK: kernels.stage [F:2]
// CHECK-NEXT: kernels.read %w[F]
// CHECK-NEXT: to %{{\w+}}[F]
// CHECK: kernels.read %c[F]
// CHECK-NEXT: to %{{\w+}}[F + 2]
// CHECK: kernels.read %i[F]
// CHECK-NEXT: to %{{\w+}}[F + 4]
func.func @leaves(%x: !axes.tensor<N:?, f32>) -> (!axes.tensor<F:6, f32>, !axes.tensor<f32>) {
  %w = axes.weight "w" : !axes.tensor<F:2, f32>
  %c = axes.constant [1.0, 2.0] : !axes.tensor<F:2, f32>
  %s = axes.constant 0.5 : !axes.tensor<f32>
  %n = axes.length ?N : !axes.tensor<f32>
  %i = axes.iota along F : !axes.tensor<F:2, f32>
  %0 = axes.concat %w, %c, %i along F : !axes.tensor<F:6, f32>
  %1 = axes.add %s, %n : !axes.tensor<f32>
  func.return %0, %1 : !axes.tensor<F:6, f32>, !axes.tensor<f32>
}

// -----

// CHECK-LABEL: func.func @reductions(
// CHECK-NEXT: kernels.kernel [N:4, H:2]
// CHECK-NEXT: kernels.stage [F:8] reduce [sum]
// CHECK-NEXT: kernels.read %x[N, F]
// CHECK-NEXT: kernels.read %w[F, H]
// CHECK-NEXT: kernels.apply mul
// CHECK: kernels.kernel [N:4]
// CHECK-NEXT: kernels.stage [H:2] reduce [max]
func.func @reductions(%x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:8, H:2, f32>)
    -> !axes.tensor<N:4, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:4, H:2, f32>
  %1 = axes.reduce max %0 over [H] : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// A split or a rename becomes an index in its reader. Any other view is a copy through an index map.
// CHECK-LABEL: func.func @views(
// CHECK: kernels.read %x[G floordiv 3 + 4*(G mod 3)]
// CHECK: kernels.read %{{\w+}}[-2*G + 11]
// CHECK: kernels.guard [T - 1 in 6]
// CHECK-NEXT: kernels.read %{{\w+}}[T - 1]
// CHECK: else 9.0
func.func @views(%x: !axes.tensor<F:12, f32>) -> !axes.tensor<T:9, f32> {
  %0 = axes.split %x F into [A, B] : !axes.tensor<A:3, B:4, f32>
  %1 = axes.merge %0 [B, A] into G : !axes.tensor<G:12, f32>
  %2 = axes.slice %1 along G from 11 step -2 : !axes.tensor<G:6, f32>
  %3 = axes.rename %2 [G] to [T] : !axes.tensor<T:6, f32>
  %4 = axes.pad %3 along T by (1, 2) with 9.0 : !axes.tensor<T:9, f32>
  func.return %4 : !axes.tensor<T:9, f32>
}

// -----

// A convolution's padding becomes a kernel of its own.
// CHECK-LABEL: func.func @padded_conv(
// CHECK-NEXT: [[PADDED:%\w+]] = kernels.kernel [H:10]
// CHECK-NEXT: kernels.guard [H - 1 in 8]
// CHECK: kernels.stage [R:3] reduce [sum]
// CHECK-NEXT: kernels.read [[PADDED]][2*H + R]
func.func @padded_conv(%x: !axes.tensor<H:8, f32>, %w: !axes.tensor<R:3, f32>) -> !axes.tensor<H:4, f32> {
  %0 = axes.conv %x, %w over [] sliding [R:3 along H stride 2 pad (1, 1)] : !axes.tensor<H:4, f32>
  func.return %0 : !axes.tensor<H:4, f32>
}

// -----

// CHECK-LABEL: func.func @plain_conv(
// CHECK-NEXT: kernels.kernel [H:4]
// CHECK-NEXT: kernels.stage [R:3] reduce [sum]
// CHECK-NEXT: kernels.read %x[H + 2*R]
func.func @plain_conv(%x: !axes.tensor<H:8, f32>, %w: !axes.tensor<R:3, f32>) -> !axes.tensor<H:4, f32> {
  %0 = axes.conv %x, %w over [] sliding [R:3 along H dilation 2] : !axes.tensor<H:4, f32>
  func.return %0 : !axes.tensor<H:4, f32>
}

// -----

// A pool's padding is the reduction's identity.
// CHECK-LABEL: func.func @pool(
// CHECK: kernels.stage [R:3] reduce [max]
// CHECK-NEXT: kernels.guard [H + R - 1 in 8]
// CHECK: else -inf
func.func @pool(%x: !axes.tensor<H:8, f32>) -> !axes.tensor<H:8, f32> {
  %0 = axes.pool max %x sliding [R:3 along H pad (1, 1)] : !axes.tensor<H:8, f32>
  func.return %0 : !axes.tensor<H:8, f32>
}

// -----

// CHECK-LABEL: func.func @gather(
// CHECK: [[INDEX:%\w+]] = kernels.read %i[N]
// CHECK-NEXT: kernels.lookup [[INDEX]] as [V:100]
// CHECK-NEXT: kernels.read %t[V]
// CHECK: axes_to_kernels.mlir:[[# @LINE + 2]]:3: an index is out of range for axis 'V', whose length is 100
func.func @gather(%t: !axes.tensor<V:100, f32>, %i: !axes.tensor<N:4, i64>) -> !axes.tensor<N:4, f32> {
  %0 = axes.gather %t at %i along [V] : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// An equality of lengths that cannot be proved is checked at run time, once.
// CHECK-LABEL: func.func @requirement(
// CHECK-NEXT: kernels.require min(-?M + ?N, ?M - ?N) at_least_zero else
// CHECK-SAME: axes_to_kernels.mlir:[[# @LINE + 3]]:3: axis 'N' has different lengths
// CHECK-NOT: kernels.require
func.func @requirement(%x: !axes.tensor<N:?, f32>, %y: !axes.tensor<N:?M, f32>) -> !axes.tensor<N:?, f32> {
  %0 = axes.add %x, %y : !axes.tensor<N:?, f32>
  %1 = axes.mul %0, %y : !axes.tensor<N:?, f32>
  func.return %1 : !axes.tensor<N:?, f32>
}

// -----

// A length that might be negative is checked at run time.
// CHECK-LABEL: func.func @shortened(
// CHECK-NEXT: kernels.require ?N - 5 at_least_zero else
// CHECK-SAME: axis 'T' would have a negative length, ?N - 5
func.func @shortened(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<T:?N - 5, f32> {
  %0 = axes.iota along T : !axes.tensor<T:?N - 5, f32>
  func.return %0 : !axes.tensor<T:?N - 5, f32>
}

// -----

// A returned argument is copied, and so is a result that is returned twice.
// CHECK-LABEL: func.func @own_results(
// CHECK-NEXT: [[NEG:%\w+]] = kernels.kernel
// CHECK: [[COPY:%\w+]] = kernels.kernel
// CHECK-NEXT: kernels.read %x[N]
// CHECK: [[REPEAT:%\w+]] = kernels.kernel
// CHECK-NEXT: kernels.read [[NEG]][N]
// CHECK: func.return [[COPY]], [[NEG]], [[REPEAT]]
func.func @own_results(%x: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %0 = axes.neg %x : !axes.tensor<N:4, f32>
  func.return %x, %0, %0 : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// The call checks that a window fits a dynamic dimension.
// CHECK-LABEL: func.func @window_fits(
// CHECK: kernels.require ?H - 3 at_least_zero else
// CHECK-SAME: the window 'R:3 along H' does not fit in a length of ?H
func.func @window_fits(%x: !axes.tensor<H:?, f32>) -> !axes.tensor<H:?H - 2, f32> {
  %0 = axes.pool max %x sliding [R:3 along H] : !axes.tensor<H:?H - 2, f32>
  func.return %0 : !axes.tensor<H:?H - 2, f32>
}

// -----

// The table is copied, and then the updates are added in order, since two may have one index.
// CHECK-LABEL: func.func @scatter_add(
// CHECK-NEXT: kernels.kernel [F:8] -> ([[OUT:%\w+]]:
// CHECK-NEXT: kernels.stage [V:9] {
// CHECK-NEXT: kernels.read %x[V, F]
// CHECK: kernels.stage [N:4] serial {
// CHECK: kernels.lookup {{%\w+}} as [V:9]
// CHECK-NEXT: kernels.read [[OUT]][V, F]
// CHECK: [[SUM:%\w+]] = kernels.apply add
// CHECK-NEXT: kernels.write [[SUM]] to [[OUT]][V, F]
func.func @scatter_add(%x: !axes.tensor<V:9, F:8, f32>, %ids: !axes.tensor<N:4, i32>,
    %updates: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<V:9, F:8, f32> {
  %0 = axes.scatter_add %updates onto %x at %ids along [V] : !axes.tensor<V:9, F:8, f32>
  func.return %0 : !axes.tensor<V:9, F:8, f32>
}

// -----

// A running total reads its own last element. It starts from -0.0, which changes no sum.
// CHECK-LABEL: @cumsum
// CHECK-NEXT: kernels.kernel [N:3]
// CHECK-NEXT: kernels.stage [T:8] serial
// CHECK-NEXT: kernels.guard [T - 1 in 8]
// CHECK-NEXT: kernels.read %out[N, T - 1]
// CHECK: } else -0.0 : f32
func.func @cumsum(%x: !axes.tensor<N:3, T:8, f32>) -> !axes.tensor<N:3, T:8, f32> {
  %0 = axes.cumsum %x along T : !axes.tensor<N:3, T:8, f32>
  func.return %0 : !axes.tensor<N:3, T:8, f32>
}

// -----

// Only a scatter with a reduction reads the element that it overwrites.
// CHECK-LABEL: @scatters
// CHECK: kernels.stage [N:2] serial
// CHECK: kernels.lookup
// CHECK-NEXT: %[[NEW:.*]] = kernels.read %new[N]
// CHECK-NEXT: kernels.write %[[NEW]] to %out[V]
// CHECK: kernels.stage [N:2] serial
// CHECK: kernels.lookup
// CHECK-NEXT: kernels.read %out_1[V]
// CHECK-NEXT: kernels.read %new[N]
// CHECK-NEXT: kernels.apply max
func.func @scatters(%x: !axes.tensor<V:4, f32>, %new: !axes.tensor<N:2, f32>, %ids: !axes.tensor<N:2, i32>)
    -> (!axes.tensor<V:4, f32>, !axes.tensor<V:4, f32>) {
  %last = axes.scatter last %new onto %x at %ids along [V] : !axes.tensor<V:4, f32>
  %max = axes.scatter max %new onto %x at %ids along [V] : !axes.tensor<V:4, f32>
  func.return %last, %max : !axes.tensor<V:4, f32>, !axes.tensor<V:4, f32>
}

// -----

// CHECK-LABEL: @bitcast
// CHECK: kernels.apply bitcast %{{.*}} : ui32
func.func @bitcast(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, u32> {
  %0 = axes.bitcast %x : !axes.tensor<N:4, u32>
  func.return %0 : !axes.tensor<N:4, u32>
}
