// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'axes-to-kernels,fuse-kernels,tile{target=x86-64-v3},assign-layouts{target=x86-64-v3}' \
// RUN:   | filecheck %s

// A large right operand that only two tiles read is not packed.
// CHECK-LABEL: func.func @seldom_read(
// CHECK-NEXT: kernels.kernel [row:12, column:128] tile [6, 16] block [{{\d+, \d+}}] ->
// CHECK: kernels.read %w[F, column]
func.func @seldom_read(%x: !axes.tensor<N:12, F:512, f32>, %w: !axes.tensor<F:512, H:128, f32>)
    -> !axes.tensor<N:12, H:128, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:12, H:128, f32>
  func.return %0 : !axes.tensor<N:12, H:128, f32>
}

// -----

// When more tiles read a large right operand, each task packs one panel for itself.
// CHECK-LABEL: func.func @in_task(
// CHECK-NEXT: kernels.kernel [row:48, column:128] tile [6, 16] block [8, 1] pack ->
// CHECK: kernels.read %w[F, column]
func.func @in_task(%x: !axes.tensor<N:48, F:512, f32>, %w: !axes.tensor<F:512, H:128, f32>)
    -> !axes.tensor<N:48, H:128, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:128, f32>
  func.return %0 : !axes.tensor<N:48, H:128, f32>
}

// -----

// A last, partial panel would be read past its end, so even a small operand is packed.
// CHECK-LABEL: func.func @ragged(
// CHECK-NEXT: kernels.kernel [row:12, column:30] {{.*}} pack ->
func.func @ragged(%x: !axes.tensor<N:12, F:8, f32>, %w: !axes.tensor<F:8, H:30, f32>)
    -> !axes.tensor<N:12, H:30, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:12, H:30, f32>
  func.return %0 : !axes.tensor<N:12, H:30, f32>
}

// -----

// A padded right operand is packed, since a tile cannot test bounds for each lane.
// CHECK-LABEL: func.func @guarded_right(
// CHECK-NEXT: kernels.kernel [row:48, column:32] {{.*}} pack ->
// CHECK: kernels.guard [R + column - 1 in 32]
func.func @guarded_right(%x: !axes.tensor<C:16, H:32, f32>, %w: !axes.tensor<K:48, C:16, R:3, f32>)
    -> !axes.tensor<K:48, H:32, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1)] : !axes.tensor<K:48, H:32, f32>
  func.return %0 : !axes.tensor<K:48, H:32, f32>
}

// -----

// Four panels would be too few tasks, so a kernel packs them for all.
// CHECK-LABEL: func.func @few_panels(
// CHECK-NEXT: [[PACKED:%\w+]] = kernels.kernel [panel:4, F:512, lane:16]
// CHECK-NOT: pack ->
// CHECK: kernels.read [[PACKED]][column floordiv 16, F, column mod 16]
func.func @few_panels(%x: !axes.tensor<N:48, F:512, f32>, %w: !axes.tensor<F:512, H:64, f32>)
    -> !axes.tensor<N:48, H:64, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:64, f32>
  func.return %0 : !axes.tensor<N:48, H:64, f32>
}

// -----

// A kernel packs the panels if one is too large for a task's scratch memory.
// CHECK-LABEL: func.func @deep(
// CHECK-NEXT: kernels.kernel [panel:{{\d}}, F:9000, lane:16]
// CHECK-NOT: pack ->
func.func @deep(%x: !axes.tensor<N:48, F:9000, f32>, %w: !axes.tensor<F:9000, H:128, f32>)
    -> !axes.tensor<N:48, H:128, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:128, f32>
  func.return %0 : !axes.tensor<N:48, H:128, f32>
}

// -----

// A kernel packs the panels if their depth is dynamic, since they may be too large for scratch memory.
// CHECK-LABEL: func.func @unknown_depth(
// CHECK-NEXT: kernels.kernel [panel:8, F:?, lane:16]
// CHECK-NOT: pack ->
func.func @unknown_depth(%x: !axes.tensor<N:48, F:?, f32>, %w: !axes.tensor<F:?, H:120, f32>)
    -> !axes.tensor<N:48, H:120, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:120, f32>
  func.return %0 : !axes.tensor<N:48, H:120, f32>
}

// -----

// A kernel packs a loop-invariant operand, so that `hoist-invariants` can have it packed once.
// CHECK-LABEL: func.func @invariant(
// CHECK: ^bb0
// CHECK-NEXT: kernels.kernel [panel:16, F1:256, lane:16]
// CHECK-NEXT: kernels.read %w[F1, lane + 16*panel]
// CHECK-NOT: pack ->
func.func @invariant(%x: !axes.tensor<N:12, F:256, f32>, %w: !axes.tensor<F:256, H:256, f32>)
    -> !axes.tensor<N:12, F:256, f32> {
  %last = axes.scan [T:5] carrying (%x) reading () {
  ^bb0(%h: !axes.tensor<N:12, F:256, f32>):
    %0 = axes.dot %h, %w over [F] : !axes.tensor<N:12, H:256, f32>
    %1 = axes.rename %0 [H] to [F] : !axes.tensor<N:12, F:256, f32>
    axes.yield %1
  } : !axes.tensor<N:12, F:256, f32>
  func.return %last : !axes.tensor<N:12, F:256, f32>
}

// -----

// An operand of which each iteration reads its own slice is not loop-invariant.
// CHECK-LABEL: func.func @slice_a_step(
// CHECK-NOT: panel
// CHECK: kernels.read %ws[?step, F1, column]
func.func @slice_a_step(%x: !axes.tensor<N:12, F:256, f32>, %ws: !axes.tensor<T:5, F:256, H:256, f32>)
    -> !axes.tensor<N:12, F:256, f32> {
  %last = axes.scan [T:5] carrying (%x) reading (%ws) {
  ^bb0(%h: !axes.tensor<N:12, F:256, f32>, %w: !axes.tensor<F:256, H:256, f32>):
    %0 = axes.dot %h, %w over [F] : !axes.tensor<N:12, H:256, f32>
    %1 = axes.rename %0 [H] to [F] : !axes.tensor<N:12, F:256, f32>
    axes.yield %1
  } : !axes.tensor<N:12, F:256, f32>
  func.return %last : !axes.tensor<N:12, F:256, f32>
}

// -----

// The packing kernel inlines an elementwise producer that only it needs. Spare lanes are still zero.
// CHECK-LABEL: func.func @packed_as_made(
// CHECK-NEXT: kernels.kernel [panel:4, F:512, lane:16]
// CHECK-NEXT: kernels.guard [lane + 16*panel in 60]
// CHECK-NEXT: kernels.read %y[F, lane + 16*panel]
// CHECK-NEXT: kernels.apply exp
// CHECK-NEXT: kernels.yield
// CHECK-NEXT: else 0.0
func.func @packed_as_made(%x: !axes.tensor<N:48, F:512, f32>, %y: !axes.tensor<F:512, H:60, f32>)
    -> !axes.tensor<N:48, H:60, f32> {
  %e = axes.exp %y : !axes.tensor<F:512, H:60, f32>
  %0 = axes.dot %x, %e over [F] : !axes.tensor<N:48, H:60, f32>
  func.return %0 : !axes.tensor<N:48, H:60, f32>
}

// -----

// The packing kernel does not inline a producer under overlapping windows, which would repeat its work.
// CHECK-LABEL: func.func @overlapping(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: kernels.kernel [panel:{{.*}}, R:5, lane:{{\d+}}]
// CHECK-NOT: kernels.apply exp
func.func @overlapping(%x: !axes.tensor<C:256, H:68, f32>, %w: !axes.tensor<K:48, C:256, R:5, f32>)
    -> !axes.tensor<K:48, H:64, f32> {
  %e = axes.exp %x : !axes.tensor<C:256, H:68, f32>
  %0 = axes.conv %e, %w over [C] sliding [R:5 along H] : !axes.tensor<K:48, H:64, f32>
  func.return %0 : !axes.tensor<K:48, H:64, f32>
}

// -----

// The packing kernel does not inline a reduction.
// CHECK-LABEL: func.func @reduced(
// CHECK-NEXT: %s = kernels.kernel
// CHECK: kernels.read %s[F, lane + 16*panel]
func.func @reduced(%x: !axes.tensor<N:48, F:512, f32>, %y: !axes.tensor<M:4, F:512, H:60, f32>)
    -> !axes.tensor<N:48, H:60, f32> {
  %s = axes.reduce sum %y over [M] : !axes.tensor<F:512, H:60, f32>
  %0 = axes.dot %x, %s over [F] : !axes.tensor<N:48, H:60, f32>
  func.return %0 : !axes.tensor<N:48, H:60, f32>
}

// -----

// Two products with one weight share its panels.
// CHECK-LABEL: func.func @shared_panels(
// CHECK: [[PACKED:%\w+]] = kernels.kernel [panel:2, F:64, lane:16]
// CHECK: kernels.read [[PACKED]][
// CHECK-NOT: panel
// CHECK: kernels.read [[PACKED]][
func.func @shared_panels(%x: !axes.tensor<N:48, F:64, f32>, %y: !axes.tensor<N:48, F:64, f32>)
    -> (!axes.tensor<N:48, H:32, f32>, !axes.tensor<N:48, H:32, f32>) {
  %w = axes.weight "w" : !axes.tensor<F:64, H:32, f32>
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %1 = axes.dot %y, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0, %1 : !axes.tensor<N:48, H:32, f32>, !axes.tensor<N:48, H:32, f32>
}

// -----

// A left operand is read in place, at any fixed stride.
// CHECK-LABEL: func.func @strided_left(
// CHECK-NEXT: kernels.kernel [row:48, column:32]
// CHECK-NEXT: kernels.stage [F:64]
// CHECK-NEXT: kernels.read %x[F, row]
func.func @strided_left(%x: !axes.tensor<F:64, N:48, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}

// -----

// A left operand with no fixed stride is copied.
// CHECK-LABEL: func.func @tangled_left(
// CHECK-NEXT: [[COPY:%\w+]] = kernels.kernel [row:48, F:50]
// CHECK-NEXT: kernels.read %x[F mod 7, F floordiv 7, row]
// CHECK: kernels.read [[COPY]][row, F]
func.func @tangled_left(%x: !axes.tensor<A:7, B:9, N:48, f32>, %w: !axes.tensor<F:50, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %r = axes.reorder %x : !axes.tensor<B:9, A:7, N:48, f32>
  %m = axes.merge %r [B, A] into F : !axes.tensor<F:63, N:48, f32>
  %s = axes.slice %m along F from 0 : !axes.tensor<F:50, N:48, f32>
  %0 = axes.dot %s, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}
