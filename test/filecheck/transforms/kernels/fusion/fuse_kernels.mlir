// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,fuse-kernels | filecheck %s

// Elementwise ops become one kernel, which computes and reads each value once.
// CHECK-LABEL: func.func @diamond(
// CHECK-NEXT: kernels.kernel
// CHECK-NEXT: [[X:%\w+]] = kernels.read %x[N]
// CHECK-NEXT: [[EXP:%\w+]] = kernels.apply exp [[X]]
// CHECK-NEXT: [[NEG:%\w+]] = kernels.apply neg [[EXP]]
// CHECK-NEXT: [[SUM:%\w+]] = kernels.apply add [[EXP]], [[NEG]]
// CHECK-NEXT: kernels.apply mul [[SUM]], [[X]]
// CHECK-NOT: kernels.kernel
func.func @diamond(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  %1 = axes.neg %0 : !axes.tensor<N:4, f32>
  %2 = axes.add %0, %1 : !axes.tensor<N:4, f32>
  %3 = axes.mul %2, %x : !axes.tensor<N:4, f32>
  func.return %3 : !axes.tensor<N:4, f32>
}

// -----

// A chain of views is one index map.
// CHECK-LABEL: func.func @views(
// CHECK-NEXT: kernels.kernel [A:3, B:2]
// CHECK-NEXT: kernels.read %x[4*A + B + 1]
// CHECK-NEXT: kernels.apply exp
func.func @views(%x: !axes.tensor<F:12, f32>) -> !axes.tensor<A:3, B:2, f32> {
  %0 = axes.split %x F into [A, B] : !axes.tensor<A:3, B:4, f32>
  %1 = axes.slice %0 along B from 1 : !axes.tensor<A:3, B:2, f32>
  %2 = axes.exp %1 : !axes.tensor<A:3, B:2, f32>
  func.return %2 : !axes.tensor<A:3, B:2, f32>
}

// -----

// CHECK-LABEL: func.func @into_reduction(
// CHECK-NEXT: kernels.kernel [N:4]
// CHECK-NEXT: kernels.stage [F:8]
// CHECK-NEXT: kernels.read %x
// CHECK-NEXT: kernels.apply exp
func.func @into_reduction(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.exp %x : !axes.tensor<N:4, F:8, f32>
  %1 = axes.reduce sum %0 over [F] : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// CHECK-LABEL: func.func @epilogue(
// CHECK-NEXT: kernels.kernel
// CHECK-NEXT: [[DOT:%\w+]] = kernels.stage
// CHECK-NOT: kernels.kernel
// CHECK: kernels.apply add [[DOT]],
// CHECK-NEXT: kernels.apply relu
func.func @epilogue(
    %x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>, %b: !axes.tensor<H:32, f32>
) -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %1 = axes.add %0, %b : !axes.tensor<N:48, H:32, f32>
  %2 = axes.relu %1 : !axes.tensor<N:48, H:32, f32>
  func.return %2 : !axes.tensor<N:48, H:32, f32>
}

// -----

// A producer whose value the function also returns has a second use, and is not inlined.
// CHECK-LABEL: func.func @returned(
// CHECK: kernels.apply exp
// CHECK: kernels.kernel
// CHECK-NOT: kernels.apply exp
func.func @returned(%x: !axes.tensor<N:4, f32>) -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  %1 = axes.neg %0 : !axes.tensor<N:4, f32>
  func.return %0, %1 : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// A producer is not computed again for each point of a broadcast.
// CHECK-LABEL: func.func @broadcast(
// CHECK-NEXT: kernels.kernel [F:8]
// CHECK: kernels.apply exp
// CHECK: kernels.kernel [N:4, F:8]
// CHECK-NOT: kernels.apply exp
func.func @broadcast(%x: !axes.tensor<N:4, F:8, f32>, %b: !axes.tensor<F:8, f32>)
    -> !axes.tensor<N:4, F:8, f32> {
  %0 = axes.exp %b : !axes.tensor<F:8, f32>
  %1 = axes.add %x, %0 : !axes.tensor<N:4, F:8, f32>
  func.return %1 : !axes.tensor<N:4, F:8, f32>
}

// -----

// A producer is not computed again for each term of a contraction's sum.
// CHECK-LABEL: func.func @before_contraction(
// CHECK: kernels.apply exp
// CHECK: kernels.kernel
// CHECK-NEXT: kernels.stage
// CHECK-NEXT: kernels.read %e[N, F]
func.func @before_contraction(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %e = axes.exp %x : !axes.tensor<N:48, F:64, f32>
  %0 = axes.dot %e, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}

// -----

// A kernel has at most one contraction.
// CHECK-LABEL: func.func @two_contractions(
// CHECK: kernels.stage
// CHECK: kernels.kernel
// CHECK: kernels.stage
// CHECK-NOT: kernels.kernel
// CHECK: kernels.apply add
func.func @two_contractions(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %1 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %2 = axes.add %0, %1 : !axes.tensor<N:48, H:32, f32>
  func.return %2 : !axes.tensor<N:48, H:32, f32>
}

// -----

// A reduction is not inlined into a consumer that would repeat it.
// CHECK-LABEL: func.func @broadcast_reduction(
// CHECK-NEXT: kernels.kernel [N:4]
// CHECK-NEXT: kernels.stage
// CHECK: kernels.kernel [N:4, F:8]
// CHECK-NOT: kernels.stage
func.func @broadcast_reduction(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %0 = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %1 = axes.div %x, %0 : !axes.tensor<N:4, F:8, f32>
  func.return %1 : !axes.tensor<N:4, F:8, f32>
}

// -----

// Work on weights alone stays apart, to be hoisted.
// CHECK-LABEL: func.func @constant_producer(
// CHECK: kernels.apply exp
// CHECK: kernels.kernel
// CHECK: kernels.apply add
func.func @constant_producer(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %w = axes.weight "w" : !axes.tensor<N:4, f32>
  %0 = axes.exp %w : !axes.tensor<N:4, f32>
  %1 = axes.add %x, %0 : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// With many channels, a convolution tests its bounds in place.
// CHECK-LABEL: func.func @long_runs(
// CHECK-NEXT: kernels.kernel [H:16, K:16]
// CHECK-NEXT: kernels.stage
// CHECK-NEXT: kernels.guard [H + R - 1 in 16]
func.func @long_runs(%x: !axes.tensor<H:16, C:32, f32>, %w: !axes.tensor<R:3, C:32, K:16, f32>)
    -> !axes.tensor<H:16, K:16, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1)] : !axes.tensor<H:16, K:16, f32>
  func.return %0 : !axes.tensor<H:16, K:16, f32>
}

// -----

// With few channels, a convolution reads a padded copy.
// CHECK-LABEL: func.func @short_runs(
// CHECK-NEXT: [[PADDED:%\w+]] = kernels.kernel [H:18, C:3]
// CHECK: kernels.stage
// CHECK-NEXT: kernels.read [[PADDED]][H + R, C]
func.func @short_runs(%x: !axes.tensor<H:16, C:3, f32>, %w: !axes.tensor<R:3, C:3, K:16, f32>)
    -> !axes.tensor<H:16, K:16, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1)] : !axes.tensor<H:16, K:16, f32>
  func.return %0 : !axes.tensor<H:16, K:16, f32>
}

// -----

// The branches of a diamond meet in the epilogue of its source.
// CHECK-LABEL: func.func @diamond_epilogue(
// CHECK-NEXT: kernels.kernel
// CHECK-NEXT: [[DOT:%\w+]] = kernels.stage
// CHECK-NOT: kernels.stage
// CHECK: [[GATE:%\w+]] = kernels.apply sigmoid [[DOT]]
// CHECK-NEXT: kernels.apply mul [[DOT]], [[GATE]]
// CHECK-NOT: kernels.kernel
func.func @diamond_epilogue(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %1 = axes.sigmoid %0 : !axes.tensor<N:48, H:32, f32>
  %2 = axes.mul %0, %1 : !axes.tensor<N:48, H:32, f32>
  func.return %2 : !axes.tensor<N:48, H:32, f32>
}

// -----

// A producer is not inlined into branches that read it at different places, which would compute it twice.
// CHECK-LABEL: func.func @skewed_diamond(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: kernels.read %e[N]
// CHECK-NEXT: kernels.read %e[-N + 7]
func.func @skewed_diamond(%x: !axes.tensor<N:8, f32>) -> !axes.tensor<N:8, f32> {
  %e = axes.exp %x : !axes.tensor<N:8, f32>
  %0 = axes.slice %e along N from 7 step -1 : !axes.tensor<N:8, f32>
  %1 = axes.add %e, %0 : !axes.tensor<N:8, f32>
  func.return %1 : !axes.tensor<N:8, f32>
}

// -----

// A residual is added in the epilogue of the later contraction.
// CHECK-LABEL: func.func @residual(
// CHECK-NEXT: %skip = kernels.kernel
// CHECK: kernels.kernel
// CHECK: [[DOT:%\w+]] = kernels.stage [H:32]
// CHECK: } : f32
// CHECK-NEXT: [[SKIP:%\w+]] = kernels.read %skip[N, K]
// CHECK-NEXT: kernels.apply add [[DOT]], [[SKIP]]
// CHECK-NEXT: kernels.apply relu
// CHECK-NOT: kernels.kernel
func.func @residual(
    %x: !axes.tensor<N:48, F:64, f32>, %v: !axes.tensor<F:64, H:32, f32>, %w: !axes.tensor<H:32, K:32, f32>
) -> !axes.tensor<N:48, K:32, f32> {
  %skip = axes.dot %x, %v over [F] : !axes.tensor<N:48, H:32, f32>
  %0 = axes.dot %skip, %w over [H] : !axes.tensor<N:48, K:32, f32>
  %1 = axes.rename %skip [H] to [K] : !axes.tensor<N:48, K:32, f32>
  %2 = axes.add %0, %1 : !axes.tensor<N:48, K:32, f32>
  %3 = axes.relu %2 : !axes.tensor<N:48, K:32, f32>
  func.return %3 : !axes.tensor<N:48, K:32, f32>
}

// -----

// An elementwise op ahead of a concat is computed in its piece's stage.
// CHECK-LABEL: func.func @into_concat(
// CHECK-NEXT: kernels.kernel []
// CHECK-NEXT: kernels.stage [N:4]
// CHECK-NEXT: kernels.read %x[N]
// CHECK-NEXT: kernels.apply exp
// CHECK-NOT: kernels.kernel
func.func @into_concat(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<N:3, f32>) -> !axes.tensor<N:7, f32> {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  %1 = axes.concat %0, %y along N : !axes.tensor<N:7, f32>
  func.return %1 : !axes.tensor<N:7, f32>
}

// -----

// An op that can be an epilogue becomes one instead, which leaves the concat a plain copy for `elide-copies`.
// CHECK-LABEL: func.func @epilogue_before_concat(
// CHECK-NEXT: %r = kernels.kernel
// CHECK-NEXT: kernels.stage
// CHECK: kernels.apply relu
// CHECK: kernels.read %r[N, H]
// CHECK-NEXT: kernels.write
func.func @epilogue_before_concat(
    %x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>, %y: !axes.tensor<N:48, H:8, f32>
) -> !axes.tensor<N:48, H:40, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %r = axes.relu %0 : !axes.tensor<N:48, H:32, f32>
  %1 = axes.concat %r, %y along H : !axes.tensor<N:48, H:40, f32>
  func.return %1 : !axes.tensor<N:48, H:40, f32>
}

// -----

// A kernel stops growing at 160 ops. Here each piece of the concat has four, and the producer three.
// CHECK-LABEL: func.func @has_room(
// CHECK-NEXT: kernels.kernel []
// CHECK-NEXT: kernels.stage
// CHECK-NEXT: kernels.read %x[N]
// CHECK-NEXT: kernels.apply exp
func.func @has_room(%x: !axes.tensor<N:2, f32>) -> !axes.tensor<N:78, f32> {
  %e = axes.exp %x : !axes.tensor<N:2, f32>
  %0 = axes.concat %e,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x
      along N : !axes.tensor<N:78, f32>
  func.return %0 : !axes.tensor<N:78, f32>
}

// -----

// With one more piece than in the case above, the concat has no room for the producer.
// CHECK-LABEL: func.func @full(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: kernels.stage
// CHECK-NEXT: kernels.read %e[
func.func @full(%x: !axes.tensor<N:2, f32>) -> !axes.tensor<N:80, f32> {
  %e = axes.exp %x : !axes.tensor<N:2, f32>
  %0 = axes.concat %e, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x
      along N : !axes.tensor<N:80, f32>
  func.return %0 : !axes.tensor<N:80, f32>
}

// -----

// A scatter's updates may be a fused gather and multiplication, but not a function that needs vector lanes.
// CHECK-LABEL: func.func @messages(
// CHECK-NEXT: kernels.kernel []
// CHECK: kernels.stage [E:?] serial
// CHECK: kernels.lookup
// CHECK: kernels.lookup
// CHECK: kernels.apply mul
// CHECK: kernels.kernel [E:?]
// CHECK: kernels.apply tanh
// CHECK: kernels.kernel []
func.func @messages(%x: !axes.tensor<V:?, f32>, %w: !axes.tensor<E:?, f32>, %i: !axes.tensor<E:?, i32>)
    -> !axes.tensor<V:?, f32> {
  %0 = axes.gather %x at %i along [V] : !axes.tensor<E:?, f32>
  %1 = axes.mul %0, %w : !axes.tensor<E:?, f32>
  %2 = axes.scatter_add %1 onto %x at %i along [V] : !axes.tensor<V:?, f32>
  %3 = axes.tanh %w : !axes.tensor<E:?, f32>
  %4 = axes.scatter_add %3 onto %2 at %i along [V] : !axes.tensor<V:?, f32>
  func.return %4 : !axes.tensor<V:?, f32>
}
