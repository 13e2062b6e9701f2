// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,elide-copies | filecheck %s

// Each producer writes its own part of a concat, and no kernel is left to copy.
// CHECK-LABEL: func.func @concat(
// CHECK-NEXT: %a = kernels.kernel [N:4, C:8] -> (%out: !kernels.tensor<N:4, C:11, f32>)
// CHECK: kernels.write {{%\w+}} to %out[N, C]
// CHECK: %b = kernels.kernel [N:4, C:3] -> (%out_1: !kernels.tensor<N:4, C:11, f32>)
// CHECK: kernels.write {{%\w+}} to %out_1[N, C + 8]
// CHECK-NEXT: }
// CHECK-NEXT: %c = kernels.join %a, %b
// CHECK-NEXT: func.return %c
func.func @concat(%x: !axes.tensor<N:4, C:8, f32>, %y: !axes.tensor<N:4, C:3, f32>)
    -> !axes.tensor<N:4, C:11, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, C:8, f32>
  %b = axes.neg %y : !axes.tensor<N:4, C:3, f32>
  %c = axes.concat %a, %b along C : !axes.tensor<N:4, C:11, f32>
  func.return %c : !axes.tensor<N:4, C:11, f32>
}

// -----

// A piece's other readers follow it into the concat, at an offset that may be dynamic.
// CHECK-LABEL: func.func @other_reader(
// CHECK: kernels.write {{%\w+}} to %out_1[?N + N]
// CHECK: kernels.stage [N:?M]
// CHECK-NEXT: kernels.read %b[?N + N]
// CHECK: kernels.join %a, %b
func.func @other_reader(%x: !axes.tensor<N:?, f32>, %y: !axes.tensor<N:?M, f32>)
    -> (!axes.tensor<N:?M + ?N, f32>, !axes.tensor<f32>) {
  %a = axes.exp %x : !axes.tensor<N:?, f32>
  %b = axes.neg %y : !axes.tensor<N:?M, f32>
  %s = axes.reduce sum %b over [N] : !axes.tensor<f32>
  %c = axes.concat %a, %b along N : !axes.tensor<N:?M + ?N, f32>
  func.return %c, %s : !axes.tensor<N:?M + ?N, f32>, !axes.tensor<f32>
}

// -----

// The pieces of nested concats go to their final places.
// CHECK-LABEL: func.func @nested(
// CHECK: kernels.write {{%\w+}} to %out[N + 4]
// CHECK: kernels.write {{%\w+}} to %out_1[N + 8]
// CHECK-NEXT: }
// CHECK-NEXT: %inner = kernels.join %a, %b : !kernels.tensor<N:12, f32>
// CHECK: kernels.write {{%\w+}} to %out_2[N]
// CHECK-NEXT: }
// CHECK-NEXT: %outer = kernels.join %c, %inner
func.func @nested(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:12, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %b = axes.neg %x : !axes.tensor<N:4, f32>
  %inner = axes.concat %a, %b along N : !axes.tensor<N:8, f32>
  %c = axes.abs %x : !axes.tensor<N:4, f32>
  %outer = axes.concat %c, %inner along N : !axes.tensor<N:12, f32>
  func.return %outer : !axes.tensor<N:12, f32>
}

// -----

// A tensor that is reshaped into a result is written there, and needs no join.
// CHECK-LABEL: func.func @reshaped(
// CHECK-NEXT: %e = kernels.kernel [F:3, F1:4] -> (%out: !kernels.tensor<A:3, B:4, f32>)
// CHECK: kernels.write {{%\w+}} to %out[F, F1]
// CHECK-NEXT: }
// CHECK-NEXT: func.return %e
func.func @reshaped(%x: !axes.tensor<F:12, f32>) -> !axes.tensor<A:3, B:4, f32> {
  %e = axes.exp %x : !axes.tensor<F:12, f32>
  %s = axes.split %e F into [A, B] : !axes.tensor<A:3, B:4, f32>
  func.return %s : !axes.tensor<A:3, B:4, f32>
}

// -----

// An argument has no producer to redirect, so its piece is still copied.
// CHECK-LABEL: func.func @argument(
// CHECK: %c = kernels.kernel []
// CHECK-NEXT: kernels.stage [N:4]
// CHECK-NEXT: kernels.read %x[N]
// CHECK-NOT: kernels.stage
// CHECK: [[JOINED:%\w+]] = kernels.join %a, %c
// CHECK-NEXT: func.return [[JOINED]]
func.func @argument(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:8, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %c = axes.concat %x, %a along N : !axes.tensor<N:8, f32>
  func.return %c : !axes.tensor<N:8, f32>
}

// -----

// A tensor can be in only one place, so its second appearance is a copy of the first.
// CHECK-LABEL: func.func @twice(
// CHECK: %c = kernels.kernel []
// CHECK-NEXT: kernels.stage [N:4]
// CHECK-NEXT: kernels.read %a[N]
// CHECK-NEXT: kernels.write {{%\w+}} to %out_1[N + 4]
// CHECK: kernels.join %a, %c
func.func @twice(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:8, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %c = axes.concat %a, %a along N : !axes.tensor<N:8, f32>
  func.return %c : !axes.tensor<N:8, f32>
}

// -----

// When two concats have the same piece, it moves into one of them, and the other copies it from there.
// CHECK-LABEL: func.func @two_concats(
// CHECK: %c = kernels.kernel []
// CHECK-NEXT: kernels.stage
// CHECK-NEXT: kernels.read %a[N + 4]
// CHECK: [[JOINED:%\w+]] = kernels.join %a, %d
// CHECK: kernels.read %c[N]
// CHECK-NEXT: kernels.read [[JOINED]][N]
func.func @two_concats(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:8, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %c = axes.concat %a, %x along N : !axes.tensor<N:8, f32>
  %d = axes.concat %x, %a along N : !axes.tensor<N:8, f32>
  %0 = axes.sub %c, %d : !axes.tensor<N:8, f32>
  func.return %0 : !axes.tensor<N:8, f32>
}

// -----

// A piece that is also a result of the function keeps its own buffer.
// CHECK-LABEL: func.func @returned_piece(
// CHECK-NEXT: %a = kernels.kernel {{.*}} !kernels.tensor<N:4, f32>
// CHECK-NOT: kernels.join
func.func @returned_piece(%x: !axes.tensor<N:4, f32>) -> (!axes.tensor<N:4, f32>, !axes.tensor<N:8, f32>) {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %c = axes.concat %a, %x along N : !axes.tensor<N:8, f32>
  func.return %a, %c : !axes.tensor<N:4, f32>, !axes.tensor<N:8, f32>
}

// -----

// A constant piece keeps its own buffer, since it is computed ahead of the call.
// CHECK-LABEL: func.func @constant_piece(
// CHECK: %a = kernels.kernel {{.*}} !kernels.tensor<N:4, f32>
// CHECK-NOT: kernels.join
func.func @constant_piece(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:8, f32> {
  %w = axes.weight "w" : !axes.tensor<N:4, f32>
  %a = axes.exp %w : !axes.tensor<N:4, f32>
  %c = axes.concat %a, %x along N : !axes.tensor<N:8, f32>
  func.return %c : !axes.tensor<N:8, f32>
}

// -----

// A piece from outside the branch that holds the concat keeps its own buffer.
// CHECK-LABEL: func.func @from_outside(
// CHECK-NEXT: %a = kernels.kernel {{.*}} !kernels.tensor<N:4, f32>
// CHECK-NOT: kernels.join
func.func @from_outside(%go: !axes.tensor<bool>, %x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:8, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %r = axes.if %go {
    %c = axes.concat %a, %x along N : !axes.tensor<N:8, f32>
    %n = axes.neg %c : !axes.tensor<N:8, f32>
    axes.yield %n
  } else {
    %zero = axes.constant 0.0 : !axes.tensor<N:8, f32>
    axes.yield %zero
  } : !axes.tensor<N:8, f32>
  func.return %r : !axes.tensor<N:8, f32>
}

// -----

// A copy of part of a tensor stays, since its result has no room for the rest.
// CHECK-LABEL: func.func @part(
// CHECK-NEXT: %e = kernels.kernel {{.*}} !kernels.tensor<N:8, f32>
// CHECK: kernels.read %e[N]
func.func @part(%x: !axes.tensor<N:8, f32>) -> !axes.tensor<N:4, f32> {
  %e = axes.exp %x : !axes.tensor<N:8, f32>
  %s = axes.slice %e along N from 0 : !axes.tensor<N:4, f32>
  func.return %s : !axes.tensor<N:4, f32>
}

// -----

// A broadcast stays, since it puts each element in several places.
// CHECK-LABEL: func.func @broadcast(
// CHECK-NEXT: %e = kernels.kernel {{.*}} !kernels.tensor<F:8, f32>
// CHECK: kernels.read %e[F]
func.func @broadcast(%x: !axes.tensor<F:8, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %e = axes.exp %x : !axes.tensor<F:8, f32>
  %b = axes.broadcast %e : !axes.tensor<N:4, F:8, f32>
  func.return %b : !axes.tensor<N:4, F:8, f32>
}

// -----

// A scatter still copies its table, since it changes the copy while others read the original.
// CHECK-LABEL: func.func @scatter(
// CHECK: kernels.stage [V:8]
// CHECK-NEXT: kernels.read %e[V]
// CHECK-NOT: kernels.join
func.func @scatter(%x: !axes.tensor<V:8, f32>, %u: !axes.tensor<N:4, f32>, %ids: !axes.tensor<N:4, i32>)
    -> !axes.tensor<V:8, f32> {
  %e = axes.exp %x : !axes.tensor<V:8, f32>
  %s = axes.scatter_add %u onto %e at %ids along [V] : !axes.tensor<V:8, f32>
  %0 = axes.sub %s, %e : !axes.tensor<V:8, f32>
  func.return %0 : !axes.tensor<V:8, f32>
}

// -----

// A scatter that only replaces elements, and never reads its copy of the table, still makes that copy.
// CHECK-LABEL: func.func @scatter_last(
// CHECK: kernels.stage [V:8]
// CHECK-NEXT: kernels.read %e[V]
// CHECK-NOT: kernels.join
func.func @scatter_last(%x: !axes.tensor<V:8, f32>, %u: !axes.tensor<N:4, f32>, %ids: !axes.tensor<N:4, i32>)
    -> !axes.tensor<V:8, f32> {
  %e = axes.exp %x : !axes.tensor<V:8, f32>
  %s = axes.scatter last %u onto %e at %ids along [V] : !axes.tensor<V:8, f32>
  %0 = axes.sub %s, %e : !axes.tensor<V:8, f32>
  func.return %0 : !axes.tensor<V:8, f32>
}

// -----

// A copy into a variable stays, so that one kernel writes the variable once its old value is dead.
// CHECK-LABEL: func.func @variable(
// CHECK-NOT: kernels.join
// CHECK: kernels.read %a[N]
// CHECK-NOT: kernels.join
func.func @variable(%v: !axes.tensor<N:8, f32>, %x: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:8, f32> {ng.updates = 0}) {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %old = axes.slice %v along N from 0 : !axes.tensor<N:4, f32>
  %c = axes.concat %a, %old along N : !axes.tensor<N:8, f32>
  func.return %c : !axes.tensor<N:8, f32>
}

// -----

// A copy into a loop's initial value stays, since the loop writes over that buffer.
// CHECK-LABEL: func.func @first_value(
// CHECK: [[COPY:%\w+]] = kernels.kernel [N:4] -> (%out_1
// CHECK-NEXT: kernels.read %e[N]
// CHECK: kernels.repeat {{.*}} carrying ([[COPY]])
func.func @first_value(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %e = axes.exp %x : !axes.tensor<N:4, f32>
  %last = axes.scan [T:5] carrying (%e) reading () {
  ^bb0(%h: !axes.tensor<N:4, f32>):
    %0 = axes.mul %h, %e : !axes.tensor<N:4, f32>
    axes.yield %0
  } : !axes.tensor<N:4, f32>
  func.return %last : !axes.tensor<N:4, f32>
}

// -----

// A piece is written in place unless it is computed before the concat's data-dependent size is known.
// CHECK-LABEL: @measured
// CHECK-NEXT: %early = kernels.kernel [N:4] -> (%{{.*}}: !kernels.tensor<N:4, f32>)
// CHECK: kernels.measure
// CHECK-NEXT: %late = kernels.kernel [N:?K + 4] -> (%{{.*}}: !kernels.tensor<N:?K + 8, f32>)
// CHECK-NOT: kernels.read %late
// CHECK: kernels.read %early[N]
// CHECK-NOT: kernels.read %late
// CHECK: kernels.join %late
func.func @measured(%x: !axes.tensor<N:4, f32>, %count: !axes.tensor<i64>) -> !axes.tensor<N:?K + 8, f32> {
  %early = axes.exp %x : !axes.tensor<N:4, f32>
  axes.measure ?K = %count
  %late = axes.iota along N : !axes.tensor<N:?K + 4, f32>
  %y = axes.concat %early, %late along N : !axes.tensor<N:?K + 8, f32>
  func.return %y : !axes.tensor<N:?K + 8, f32>
}
