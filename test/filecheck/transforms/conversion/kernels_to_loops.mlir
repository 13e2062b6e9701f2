// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p 'schedule-pipeline{target=x86-64-v3},kernels-to-loops' \
// RUN:   | filecheck %s

// Symbols come first, then inputs, results and weights. The arena is asked for after the checks.
// CHECK-LABEL: func.func @host(
// CHECK-SAME: %{{\w+}}: index, [[N:%\w+]]: index, %x: memref<?xf32>, %y: memref<?xf32>,
// CHECK-SAME: %{{\w+}}: memref<?xf32>, %{{\w+}}: memref<?xf32>, [[W:%\w+]]: memref<?xf32>)
// CHECK: loops.check {{.*}} axis 'N' has different lengths
// CHECK: [[ARENA:%\w+]] = loops.arena
// CHECK: [[VIEW:%\w+]] = loops.view [[ARENA]]
// CHECK-NEXT: func.call @add_mul_exp_0([[N]], %x, %y, [[W]], %{{\w+}}, [[VIEW]])
// CHECK: func.func private @add_mul_exp_0(
// CHECK: loops.parallel
// CHECK: scf.for
// CHECK: vector.load
// CHECK: scf.if
// CHECK-NEXT: vector.create_mask
func.func @host(%x: !axes.tensor<N:?, f32>, %y: !axes.tensor<N:?M, f32>)
    -> (!axes.tensor<N:?, f32>, !axes.tensor<N:?, f32>) {
  %w = axes.weight "w" : !axes.tensor<f32>
  %0 = axes.add %x, %y : !axes.tensor<N:?, f32>
  %1 = axes.mul %0, %w : !axes.tensor<N:?, f32>
  %2 = axes.exp %1 : !axes.tensor<N:?, f32>
  %3 = axes.slice %1 along N from ?N - 1 step -1 : !axes.tensor<N:?, f32>
  %4 = axes.add %1, %3 : !axes.tensor<N:?, f32>
  func.return %2, %4 : !axes.tensor<N:?, f32>, !axes.tensor<N:?, f32>
}

// -----

// A last, partial vector is masked.
// CHECK-LABEL: func.func @tail(
// CHECK-NOT: loops.parallel
// CHECK: scf.for
// CHECK: vector.store
// CHECK: [[MASK:%\w+]] = vector.create_mask
// CHECK: vector.maskedload %in[%{{\w+}}], [[MASK]]
// CHECK: vector.maskedstore %out[%{{\w+}}], [[MASK]]
func.func @tail(%x: !axes.tensor<N:100, f32>) -> !axes.tensor<N:100, f32> {
  %0 = axes.neg %x : !axes.tensor<N:100, f32>
  func.return %0 : !axes.tensor<N:100, f32>
}

// -----

// CHECK-LABEL: func.func @row_sum(
// CHECK: [[SUMS:%\w+]] = scf.for {{.*}} iter_args
// CHECK-NOT: masked
// CHECK: vector.reduction <add>, [[SUMS]]
// CHECK-NEXT: memref.store
func.func @row_sum(%x: !axes.tensor<N:64, f32>) -> !axes.tensor<f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<f32>
  func.return %0 : !axes.tensor<f32>
}

// -----

// CHECK-LABEL: func.func @contraction(
// CHECK: loops.contract %{{\w+}} rows({{(%\w+, ){5}%\w+}})
// CHECK-SAME: vector<16xf32>
// CHECK-NOT: loops.contract
func.func @contraction(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}

// -----

// An index is checked before it is used.
// CHECK-LABEL: func.func @lookup(
// CHECK: loops.data dense<[1.0
// CHECK: [[OK:%\w+]] = loops.compare ult
// CHECK-NEXT: loops.check [[OK]] else {{.*}} an index is out of range
// CHECK: scf.if [[OK]]
// CHECK-NEXT: memref.load
func.func @lookup(%i: !axes.tensor<i64>) -> !axes.tensor<f32> {
  %t = axes.constant [1.0, 2.0, 4.0] : !axes.tensor<V:3, f32>
  %0 = axes.gather %t at %i along [V] : !axes.tensor<f32>
  func.return %0 : !axes.tensor<f32>
}

// -----

// Elements that are far apart are gathered.
// CHECK-LABEL: func.func @strided(
// CHECK: loops.gather
// CHECK-NEXT: math.exp
func.func @strided(%x: !axes.tensor<N:320, f32>) -> !axes.tensor<N:64, f32> {
  %0 = axes.slice %x along N from 0 step 5 : !axes.tensor<N:64, f32>
  %1 = axes.exp %0 : !axes.tensor<N:64, f32>
  func.return %1 : !axes.tensor<N:64, f32>
}

// -----

// A stride of 2 is one load of twice the width.
// CHECK-LABEL: func.func @alternate(
// CHECK: vector.maskedload
// CHECK-NEXT: vector.shuffle {{.*}} [0, 2, 4, 6
// CHECK-NEXT: math.exp
func.func @alternate(%x: !axes.tensor<N:127, f32>) -> !axes.tensor<N:64, f32> {
  %0 = axes.slice %x along N from 0 step 2 : !axes.tensor<N:64, f32>
  %1 = axes.exp %0 : !axes.tensor<N:64, f32>
  func.return %1 : !axes.tensor<N:64, f32>
}

// -----

// With `pack`, a panel is copied to the stack before its tiles, which read it there. This one is transposed.
// CHECK-LABEL: func.func @packed_in_task(
// CHECK: [[PANEL:%\w+]] = memref.alloca() {{.*}} memref<1024xf32>
// CHECK-COUNT-8: vector.load %in_1
// CHECK-COUNT-24: vector.shuffle
// CHECK-COUNT-8: vector.store {{%\w+}}, [[PANEL]]
// CHECK: loops.contract {{.*}} panel [[PANEL]] step
func.func @packed_in_task(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<H:32, F:64, f32>)
    -> !axes.tensor<N:48, H:32, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  func.return %0 : !axes.tensor<N:48, H:32, f32>
}

// -----

// The lanes beyond the last column are zeroed, and never read from the operand.
// CHECK-LABEL: func.func @packed_tail(
// CHECK: [[ZEROS:%\w+]] = vector.broadcast {{.*}} to vector<16xf32>
// CHECK: vector.store [[ZEROS]], [[PANEL:%\w+]][
// CHECK: [[ROW:%\w+]] = vector.maskedload %in_1
// CHECK: vector.maskedstore [[PANEL]]{{.*}}, [[ROW]]
// CHECK: loops.contract
func.func @packed_tail(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:30, f32>)
    -> !axes.tensor<N:48, H:30, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:30, f32>
  func.return %0 : !axes.tensor<N:48, H:30, f32>
}

// -----

// A long scatter tests eight indices at once. If all are equal, it reads and writes the table once.
// CHECK-LABEL: func.func @segments(
// CHECK: func.func private
// CHECK: loops.compare ult {{.*}} : vector<8xi1>
// CHECK: loops.compare eq {{.*}} : vector<8xi1>
// CHECK: scf.if
// CHECK-NEXT: scf.if
// CHECK: memref.load %out
// CHECK-NOT: memref.load %out
// CHECK: memref.store {{.*}}, %out
// CHECK-NEXT: } else {
// CHECK-NOT: loops.check
// CHECK: } else {
// CHECK: loops.check
func.func @segments(%x: !axes.tensor<V:100, f32>, %u: !axes.tensor<E:1000, f32>, %i: !axes.tensor<E:1000, i32>)
    -> !axes.tensor<V:100, f32> {
  %0 = axes.scatter_add %u onto %x at %i along [V] : !axes.tensor<V:100, f32>
  func.return %0 : !axes.tensor<V:100, f32>
}
