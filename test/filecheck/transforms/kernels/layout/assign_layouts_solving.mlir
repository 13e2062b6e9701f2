// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,fuse-kernels,tile{target=x86-64-v3},assign-layouts{target=x86-64-v3}' \
// RUN:   | filecheck %s

// A producer proposes the layout of its input, and that stands if no reader prefers another.
// CHECK-LABEL: func.func @proposal_stands(
// CHECK-NEXT: %e = kernels.kernel {{.*}} !kernels.tensor<A:4, B:6, F:64, f32>
// CHECK: kernels.read %e[A, B, F]
func.func @proposal_stands(%x: !axes.tensor<A:4, B:6, F:64, f32>) -> !axes.tensor<M:2, B:6, A:4, F:64, f32> {
  %e = axes.exp %x : !axes.tensor<B:6, A:4, F:64, f32>
  %0 = axes.broadcast %e : !axes.tensor<M:2, B:6, A:4, F:64, f32>
  func.return %0 : !axes.tensor<M:2, B:6, A:4, F:64, f32>
}

// -----

// The reader would gather each element sixteen times, so the writer does it once instead.
// CHECK-LABEL: func.func @overruled(
// CHECK-NEXT: %e = kernels.kernel [F:64, N:32] -> (%out: !kernels.tensor<N:32, F:64, f32>)
// CHECK-NEXT: kernels.read %x[F, N]
// CHECK: kernels.read %e[N, F]
// CHECK-NEXT: kernels.apply add
func.func @overruled(%x: !axes.tensor<F:64, N:32, f32>, %y: !axes.tensor<M:16, N:32, F:64, f32>)
    -> !axes.tensor<M:16, N:32, F:64, f32> {
  %e = axes.exp %x : !axes.tensor<F:64, N:32, f32>
  %0 = axes.add %y, %e : !axes.tensor<M:16, N:32, F:64, f32>
  func.return %0 : !axes.tensor<M:16, N:32, F:64, f32>
}

// -----

// A result keeps the caller's layout, so a reader that would gather it many times gets a copy.
// CHECK-LABEL: func.func @result(
// CHECK-NEXT: %e = kernels.kernel {{.*}} !kernels.tensor<F:64, N:32, f32>
// CHECK: [[COPY:%\w+]] = kernels.kernel [N:32, F:64]
// CHECK-NEXT: kernels.read %e[F, N]
// CHECK: kernels.read [[COPY]][N, F]
func.func @result(%x: !axes.tensor<F:64, N:32, f32>, %y: !axes.tensor<M:16, N:32, F:64, f32>)
    -> (!axes.tensor<M:16, N:32, F:64, f32>, !axes.tensor<F:64, N:32, f32>) {
  %e = axes.exp %x : !axes.tensor<F:64, N:32, f32>
  %0 = axes.add %y, %e : !axes.tensor<M:16, N:32, F:64, f32>
  func.return %0, %e : !axes.tensor<M:16, N:32, F:64, f32>, !axes.tensor<F:64, N:32, f32>
}

// -----

// A loop-carried value stays row-major, whatever its producer reads.
// CHECK-LABEL: func.func @carried(
// CHECK-NEXT: kernels.kernel {{.*}} !kernels.tensor<N:32, F:64, f32>
// CHECK: kernels.repeat
// CHECK-NEXT: ^bb0(%h: !kernels.tensor<N:32, F:64, f32>):
// CHECK-NEXT: kernels.kernel {{.*}} !kernels.tensor<N:32, F:64, f32>
func.func @carried(%x: !axes.tensor<F:64, N:32, f32>) -> !axes.tensor<N:32, F:64, f32> {
  %e = axes.exp %x : !axes.tensor<N:32, F:64, f32>
  %last = axes.scan [T:5] carrying (%e) reading () {
  ^bb0(%h: !axes.tensor<N:32, F:64, f32>):
    %0 = axes.tanh %h : !axes.tensor<N:32, F:64, f32>
    axes.yield %0
  } : !axes.tensor<N:32, F:64, f32>
  func.return %last : !axes.tensor<N:32, F:64, f32>
}

// -----

// The producer of a right operand writes it in panels, so nothing is packed.
// CHECK-LABEL: func.func @blocked(
// CHECK-NEXT: %e = kernels.kernel [F:512, H:4, H1:16] -> (%out: !kernels.tensor<H:4, F:512, lane:16, f32>)
// CHECK-NEXT: kernels.read %y[F, 16*H + H1]
// CHECK: kernels.kernel [row:48, column:64] tile [6, 16] block [2, 4] ->
// CHECK: kernels.read %e[column floordiv 16, F, column mod 16]
func.func @blocked(%x: !axes.tensor<N:48, F:512, f32>, %y: !axes.tensor<F:512, H:64, f32>)
    -> !axes.tensor<N:48, H:64, f32> {
  %e = axes.exp %y : !axes.tensor<F:512, H:64, f32>
  %0 = axes.dot %x, %e over [F] : !axes.tensor<N:48, H:64, f32>
  func.return %0 : !axes.tensor<N:48, H:64, f32>
}

// -----

// A right operand is not written in panels if its columns do not fill a whole number of them.
// CHECK-LABEL: func.func @ragged(
// CHECK-NEXT: %e = kernels.kernel {{.*}} !kernels.tensor<F:512, H:120, f32>
// CHECK: kernels.kernel {{.*}} pack ->
func.func @ragged(%x: !axes.tensor<N:54, F:512, f32>, %y: !axes.tensor<F:512, H:120, f32>)
    -> !axes.tensor<N:54, H:120, f32> {
  %e = axes.exp %y : !axes.tensor<F:512, H:120, f32>
  %0 = axes.dot %x, %e over [F] : !axes.tensor<N:54, H:120, f32>
  func.return %0 : !axes.tensor<N:54, H:120, f32>
}

// -----

// A right operand is not written in panels if another reader would then have to divide its indices.
// CHECK-LABEL: func.func @partial_reader(
// CHECK-NEXT: %e = kernels.kernel {{.*}} !kernels.tensor<F:512, H:64, f32>
// CHECK: kernels.read %e[F, lane + 16*panel]
// CHECK: kernels.read %e[F, H + 3]
func.func @partial_reader(%x: !axes.tensor<N:48, F:512, f32>, %y: !axes.tensor<F:512, H:64, f32>)
    -> (!axes.tensor<N:48, H:64, f32>, !axes.tensor<F:512, H:8, f32>) {
  %e = axes.exp %y : !axes.tensor<F:512, H:64, f32>
  %0 = axes.dot %x, %e over [F] : !axes.tensor<N:48, H:64, f32>
  %1 = axes.slice %e along H from 3 : !axes.tensor<F:512, H:8, f32>
  func.return %0, %1 : !axes.tensor<N:48, H:64, f32>, !axes.tensor<F:512, H:8, f32>
}

// -----

// A right operand is not written in panels if it is small enough to be read in place.
// CHECK-LABEL: func.func @small(
// CHECK-NEXT: %e = kernels.kernel {{.*}} !kernels.tensor<F:64, H:64, f32>
// CHECK: kernels.read %e[F, column]
func.func @small(%x: !axes.tensor<N:48, F:64, f32>, %y: !axes.tensor<F:64, H:64, f32>)
    -> !axes.tensor<N:48, H:64, f32> {
  %e = axes.exp %y : !axes.tensor<F:64, H:64, f32>
  %0 = axes.dot %x, %e over [F] : !axes.tensor<N:48, H:64, f32>
  func.return %0 : !axes.tensor<N:48, H:64, f32>
}

// -----

// A padded convolution walks its channels, so their writer puts them last and no copy is made.
// CHECK-LABEL: func.func @left_operand(
// CHECK-NEXT: %e = kernels.kernel {{.*}} !kernels.tensor<H:48, C:32, f32>
// CHECK: kernels.guard [R + row - 1 in 48]
// CHECK-NEXT: kernels.read %e[R + row - 1, C]
func.func @left_operand(%x: !axes.tensor<C:32, H:48, f32>) -> !axes.tensor<H:48, K:32, f32> {
  %e = axes.exp %x : !axes.tensor<C:32, H:48, f32>
  %w = axes.weight "w" : !axes.tensor<K:32, C:32, R:3, f32>
  %0 = axes.conv %e, %w over [C] sliding [R:3 along H pad (1, 1)] : !axes.tensor<H:48, K:32, f32>
  func.return %0 : !axes.tensor<H:48, K:32, f32>
}
