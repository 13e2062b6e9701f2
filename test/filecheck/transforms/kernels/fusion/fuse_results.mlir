// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,fuse-kernels,fuse-rows,fuse-results | filecheck %s

// A value that is also a result is written by its consumer, after all that the consumer reads.
// CHECK-LABEL: func.func @kept(
// CHECK-NEXT: [[NEG:%\w+]], [[EXP:%\w+]] = kernels.kernel [N:4]
// CHECK-NEXT: kernels.read %x[N]
// CHECK-NEXT: [[E:%\w+]] = kernels.apply exp
// CHECK-NEXT: [[N:%\w+]] = kernels.apply neg [[E]]
// CHECK-NEXT: kernels.write [[N]] to %out[N]
// CHECK-NEXT: kernels.write [[E]] to %out_1[N]
// CHECK-NEXT: }
// CHECK-NEXT: func.return [[EXP]], [[NEG]]
func.func @kept(%x: !axes.tensor<N:4, f32>) -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %e = axes.exp %x : !axes.tensor<N:4, f32>
  %n = axes.neg %e : !axes.tensor<N:4, f32>
  func.return %e, %n : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// A reduction writes an inlined producer's value as it goes.
// CHECK-LABEL: func.func @kept_by_reduction(
// CHECK-NEXT: kernels.kernel [N:4]
// CHECK-NEXT: kernels.stage [F:8] reduce [sum]
// CHECK-NEXT: kernels.read %x[N, F]
// CHECK-NEXT: [[E:%\w+]] = kernels.apply exp
// CHECK-NEXT: kernels.write [[E]] to %out_1[N, F]
// CHECK-NOT: kernels.kernel
func.func @kept_by_reduction(%x: !axes.tensor<N:4, F:8, f32>)
    -> (!axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, f32>) {
  %e = axes.exp %x : !axes.tensor<N:4, F:8, f32>
  %s = axes.reduce sum %e over [F] : !axes.tensor<N:4, f32>
  func.return %e, %s : !axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, f32>
}

// -----

// A reduction with few points does not take in a large producer, whose work would then be on one thread.
// CHECK-LABEL: func.func @loses_threads(
// CHECK-NEXT: %e = kernels.kernel [N:100000]
// CHECK: kernels.stage
// CHECK-NEXT: kernels.read %e[N]
func.func @loses_threads(%x: !axes.tensor<N:100000, f32>)
    -> (!axes.tensor<N:100000, f32>, !axes.tensor<f32>) {
  %e = axes.exp %x : !axes.tensor<N:100000, f32>
  %s = axes.reduce sum %e over [N] : !axes.tensor<f32>
  func.return %e, %s : !axes.tensor<N:100000, f32>, !axes.tensor<f32>
}

// -----

// A contraction writes its value from both before and after the epilogue.
// CHECK-LABEL: func.func @kept_by_epilogue(
// CHECK-NEXT: kernels.kernel
// CHECK-NEXT: [[DOT:%\w+]] = kernels.stage
// CHECK: [[RELU:%\w+]] = kernels.apply relu [[DOT]]
// CHECK-NEXT: kernels.write [[RELU]]
// CHECK-NEXT: kernels.write [[DOT]]
// CHECK-NOT: kernels.kernel
func.func @kept_by_epilogue(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> (!axes.tensor<N:48, H:32, f32>, !axes.tensor<N:48, H:32, f32>) {
  %d = axes.dot %x, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %r = axes.relu %d : !axes.tensor<N:48, H:32, f32>
  func.return %d, %r : !axes.tensor<N:48, H:32, f32>, !axes.tensor<N:48, H:32, f32>
}

// -----

// A row's total is written once for the row.
// CHECK-LABEL: func.func @kept_by_row(
// CHECK-NEXT: kernels.kernel [N:4]
// CHECK-NEXT: [[SUM:%\w+]] = kernels.stage {{.*}} reduce [sum]
// CHECK: kernels.apply div {{%\w+}}, [[SUM]]
// CHECK: kernels.yield
// CHECK-NEXT: }
// CHECK-NEXT: kernels.write [[SUM]] to %out_1[N]
// CHECK-NOT: kernels.kernel
func.func @kept_by_row(%x: !axes.tensor<N:4, F:8, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, F:8, f32>) {
  %s = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %d = axes.div %x, %s : !axes.tensor<N:4, F:8, f32>
  func.return %s, %d : !axes.tensor<N:4, f32>, !axes.tensor<N:4, F:8, f32>
}

// -----

// A producer does not move into a consumer that reads only part of it, and so could not write it all.
// CHECK-LABEL: func.func @read_in_part(
// CHECK-NEXT: %e = kernels.kernel [N:8]
// CHECK: kernels.read %e[N]
// CHECK-NEXT: kernels.apply neg
func.func @read_in_part(%x: !axes.tensor<N:8, f32>) -> (!axes.tensor<N:8, f32>, !axes.tensor<N:4, f32>) {
  %e = axes.exp %x : !axes.tensor<N:8, f32>
  %s = axes.slice %e along N from 0 : !axes.tensor<N:4, f32>
  %n = axes.neg %s : !axes.tensor<N:4, f32>
  func.return %e, %n : !axes.tensor<N:8, f32>, !axes.tensor<N:4, f32>
}

// -----

// A producer does not move into a consumer that reads it at two places.
// CHECK-LABEL: func.func @read_twice(
// CHECK-NEXT: %e = kernels.kernel [N:8]
// CHECK: kernels.read %e[N]
// CHECK-NEXT: kernels.read %e[-N + 7]
func.func @read_twice(%x: !axes.tensor<N:8, f32>) -> (!axes.tensor<N:8, f32>, !axes.tensor<N:8, f32>) {
  %e = axes.exp %x : !axes.tensor<N:8, f32>
  %f = axes.slice %e along N from 7 step -1 : !axes.tensor<N:8, f32>
  %a = axes.add %e, %f : !axes.tensor<N:8, f32>
  func.return %e, %a : !axes.tensor<N:8, f32>, !axes.tensor<N:8, f32>
}

// -----

// Only the first consumer can take in a producer, and here that is a contraction's sum, which cannot.
// CHECK-LABEL: func.func @needed_earlier(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: kernels.stage
// CHECK-NEXT: kernels.read %e[N, F]
// CHECK: kernels.read %e[N, F]
// CHECK-NEXT: kernels.apply neg
func.func @needed_earlier(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> (!axes.tensor<N:48, H:32, f32>, !axes.tensor<N:48, F:64, f32>) {
  %e = axes.exp %x : !axes.tensor<N:48, F:64, f32>
  %d = axes.dot %e, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %n = axes.neg %e : !axes.tensor<N:48, F:64, f32>
  func.return %d, %n : !axes.tensor<N:48, H:32, f32>, !axes.tensor<N:48, F:64, f32>
}

// -----

// Nothing moves into a branch, which may not run.
// CHECK-LABEL: func.func @consumer_in_branch(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: kernels.if
// CHECK-NOT: kernels.apply exp
func.func @consumer_in_branch(%c: !axes.tensor<bool>, %x: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %e = axes.exp %x : !axes.tensor<N:4, f32>
  %r = axes.if %c {
    %n = axes.neg %e : !axes.tensor<N:4, f32>
    axes.yield %n
  } else {
    axes.yield %x
  } : !axes.tensor<N:4, f32>
  func.return %e, %r : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// Sibling kernels that walk one tensor alike become one, whatever they call its axes, and read it once.
// CHECK-LABEL: func.func @siblings(
// CHECK-NEXT: %n, %e = kernels.kernel [M:?N]
// CHECK-NEXT: [[X:%\w+]] = kernels.read %x[M]
// CHECK-NEXT: kernels.apply neg [[X]]
// CHECK-NEXT: [[E:%\w+]] = kernels.apply exp [[X]]
// CHECK-NEXT: kernels.write [[E]] to %out_1[M]
func.func @siblings(%x: !axes.tensor<N:?, f32>) -> (!axes.tensor<N:?, f32>, !axes.tensor<M:?N, f32>) {
  %e = axes.exp %x : !axes.tensor<N:?, f32>
  %r = axes.rename %x [N] to [M] : !axes.tensor<M:?N, f32>
  %n = axes.neg %r : !axes.tensor<M:?N, f32>
  func.return %e, %n : !axes.tensor<N:?, f32>, !axes.tensor<M:?N, f32>
}

// -----

// Kernels with no input in common stay apart, since merging them would save nothing.
// CHECK-LABEL: func.func @strangers(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: %n = kernels.kernel
func.func @strangers(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %e = axes.exp %x : !axes.tensor<N:4, f32>
  %n = axes.neg %y : !axes.tensor<N:4, f32>
  func.return %e, %n : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// Kernels that read different elements at each point stay apart.
// CHECK-LABEL: func.func @out_of_step(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: %n = kernels.kernel
func.func @out_of_step(%x: !axes.tensor<N:4, f32>) -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %e = axes.exp %x : !axes.tensor<N:4, f32>
  %f = axes.slice %x along N from 3 step -1 : !axes.tensor<N:4, f32>
  %n = axes.neg %f : !axes.tensor<N:4, f32>
  func.return %e, %n : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// Kernels whose loops have different lengths stay apart.
// CHECK-LABEL: func.func @shorter(
// CHECK-NEXT: %e = kernels.kernel [N:8]
// CHECK: %n = kernels.kernel [N:4]
func.func @shorter(%x: !axes.tensor<N:8, f32>) -> (!axes.tensor<N:8, f32>, !axes.tensor<N:4, f32>) {
  %e = axes.exp %x : !axes.tensor<N:8, f32>
  %s = axes.slice %x along N from 0 : !axes.tensor<N:4, f32>
  %n = axes.neg %s : !axes.tensor<N:4, f32>
  func.return %e, %n : !axes.tensor<N:8, f32>, !axes.tensor<N:4, f32>
}

// -----

// Kernels that share only a broadcast read stay apart, since it does not relate their other axes.
// CHECK-LABEL: func.func @broadcast(
// CHECK-NEXT: %e = kernels.kernel [F:8]
// CHECK: %a = kernels.kernel [N:4, F:8]
func.func @broadcast(%b: !axes.tensor<F:8, f32>, %x: !axes.tensor<N:4, F:8, f32>)
    -> (!axes.tensor<F:8, f32>, !axes.tensor<N:4, F:8, f32>) {
  %e = axes.exp %b : !axes.tensor<F:8, f32>
  %a = axes.add %x, %b : !axes.tensor<N:4, F:8, f32>
  func.return %e, %a : !axes.tensor<F:8, f32>, !axes.tensor<N:4, F:8, f32>
}

// -----

// A kernel does not move past one that needs its result.
// CHECK-LABEL: func.func @needed_between(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: %d = kernels.kernel
// CHECK: %n = kernels.kernel
func.func @needed_between(%x: !axes.tensor<N:48, F:64, f32>, %w: !axes.tensor<F:64, H:32, f32>)
    -> (!axes.tensor<N:48, H:32, f32>, !axes.tensor<N:48, F:64, f32>) {
  %e = axes.exp %x : !axes.tensor<N:48, F:64, f32>
  %d = axes.dot %e, %w over [F] : !axes.tensor<N:48, H:32, f32>
  %n = axes.neg %x : !axes.tensor<N:48, F:64, f32>
  func.return %d, %n : !axes.tensor<N:48, H:32, f32>, !axes.tensor<N:48, F:64, f32>
}

// -----

// Contractions stay apart, since a tile holds one sum.
// CHECK-LABEL: func.func @contractions(
// CHECK-NEXT: %a = kernels.kernel
// CHECK: %b = kernels.kernel
func.func @contractions(
    %x: !axes.tensor<N:48, F:64, f32>, %v: !axes.tensor<F:64, f32>, %w: !axes.tensor<F:64, f32>
) -> (!axes.tensor<N:48, f32>, !axes.tensor<N:48, f32>) {
  %a = axes.dot %x, %v over [F] : !axes.tensor<N:48, f32>
  %b = axes.dot %x, %w over [F] : !axes.tensor<N:48, f32>
  func.return %a, %b : !axes.tensor<N:48, f32>, !axes.tensor<N:48, f32>
}

// -----

// Work on weights alone stays apart, to be hoisted.
// CHECK-LABEL: func.func @constant(
// CHECK: %e = kernels.kernel
// CHECK: %a = kernels.kernel
func.func @constant(%x: !axes.tensor<N:4, f32>) -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %w = axes.weight "w" : !axes.tensor<N:4, f32>
  %e = axes.exp %w : !axes.tensor<N:4, f32>
  %a = axes.add %x, %w : !axes.tensor<N:4, f32>
  func.return %e, %a : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// Kernels that share only a weight stay apart.
// CHECK-LABEL: func.func @common_weight(
// CHECK: %a = kernels.kernel
// CHECK: %b = kernels.kernel
func.func @common_weight(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %w = axes.weight "w" : !axes.tensor<N:4, f32>
  %a = axes.add %x, %w : !axes.tensor<N:4, f32>
  %b = axes.add %y, %w : !axes.tensor<N:4, f32>
  func.return %a, %b : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// Kernels that share only a conditional read stay apart.
// CHECK-LABEL: func.func @guarded(
// CHECK-NEXT: %e = kernels.kernel
// CHECK: %n = kernels.kernel
func.func @guarded(%x: !axes.tensor<N:4, f32>) -> (!axes.tensor<N:8, f32>, !axes.tensor<N:8, f32>) {
  %p = axes.pad %x along N by (0, 4) with 0.0 : !axes.tensor<N:8, f32>
  %e = axes.exp %p : !axes.tensor<N:8, f32>
  %n = axes.neg %p : !axes.tensor<N:8, f32>
  func.return %e, %n : !axes.tensor<N:8, f32>, !axes.tensor<N:8, f32>
}

// -----

// A kernel's own loop is not merged with another kernel's stage.
// CHECK-LABEL: func.func @map_and_reduction(
// CHECK-NEXT: %e = kernels.kernel [N:8]
// CHECK: %s = kernels.kernel []
func.func @map_and_reduction(%x: !axes.tensor<N:8, f32>) -> (!axes.tensor<N:8, f32>, !axes.tensor<f32>) {
  %e = axes.exp %x : !axes.tensor<N:8, f32>
  %s = axes.reduce sum %x over [N] : !axes.tensor<f32>
  func.return %e, %s : !axes.tensor<N:8, f32>, !axes.tensor<f32>
}

// -----

// Concats stay apart, for `elide-copies`.
// CHECK-LABEL: func.func @concats(
// CHECK-NEXT: %a = kernels.kernel
// CHECK: %b = kernels.kernel
func.func @concats(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:8, f32>, !axes.tensor<N:8, f32>) {
  %a = axes.concat %x, %y along N : !axes.tensor<N:8, f32>
  %b = axes.concat %y, %x along N : !axes.tensor<N:8, f32>
  func.return %a, %b : !axes.tensor<N:8, f32>, !axes.tensor<N:8, f32>
}

// -----

// Two reductions of the same rows are one loop with two totals.
// CHECK-LABEL: func.func @reductions(
// CHECK-NEXT: %max, %sum = kernels.kernel [N:4]
// CHECK-NEXT: [[MAX:%\w+]], [[SUM:%\w+]] = kernels.stage [F:8] reduce [max, sum]
// CHECK-NEXT: [[X:%\w+]] = kernels.read %x[N, F]
// CHECK-NEXT: kernels.yield [[X]], [[X]]
// CHECK-NEXT: }
// CHECK-NEXT: kernels.write [[SUM]] to %out_1[N]
// CHECK-NEXT: kernels.write [[MAX]] to %out[N]
func.func @reductions(%x: !axes.tensor<N:4, F:8, f32>) -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %sum = axes.reduce sum %x over [F] : !axes.tensor<N:4, f32>
  %max = axes.reduce max %x over [F] : !axes.tensor<N:4, f32>
  func.return %sum, %max : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// A reduction of rows and a reduction of columns stay two loops, even over a square.
// CHECK-LABEL: func.func @rows_and_columns(
// CHECK-NEXT: %rows = kernels.kernel [N:8]
// CHECK: %columns = kernels.kernel [F:8]
func.func @rows_and_columns(%x: !axes.tensor<N:8, F:8, f32>)
    -> (!axes.tensor<N:8, f32>, !axes.tensor<F:8, f32>) {
  %rows = axes.reduce sum %x over [F] : !axes.tensor<N:8, f32>
  %columns = axes.reduce sum %x over [N] : !axes.tensor<F:8, f32>
  func.return %rows, %columns : !axes.tensor<N:8, f32>, !axes.tensor<F:8, f32>
}

// -----

// Two reductions stay two loops if the second needs the total of the first.
// CHECK-LABEL: func.func @needs_total(
// CHECK-NEXT: kernels.kernel [N:4]
// CHECK-NEXT: [[MAX:%\w+]] = kernels.stage {{.*}} reduce [max]
// CHECK: kernels.stage {{.*}} reduce [sum]
// CHECK: kernels.apply sub {{%\w+}}, [[MAX]]
func.func @needs_total(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<N:4, f32> {
  %max = axes.reduce max %x over [F] : !axes.tensor<N:4, f32>
  %d = axes.sub %x, %max : !axes.tensor<N:4, F:8, f32>
  %sum = axes.reduce sum %d over [F] : !axes.tensor<N:4, f32>
  func.return %sum : !axes.tensor<N:4, f32>
}

// -----

// Two reductions in one kernel stay two loops if they read different rows.
// CHECK-LABEL: func.func @other_rows(
// CHECK-NEXT: kernels.kernel [A:4, B:4]
// CHECK-NEXT: kernels.stage {{.*}} reduce [{{\w+}}]
// CHECK: kernels.stage {{.*}} reduce [{{\w+}}]
func.func @other_rows(%x: !axes.tensor<A:4, B:4, F:8, f32>) -> !axes.tensor<A:4, B:4, f32> {
  %max = axes.reduce max %x over [F] : !axes.tensor<A:4, B:4, f32>
  %t = axes.rename %x [A, B] to [B, A] : !axes.tensor<B:4, A:4, F:8, f32>
  %sum = axes.reduce sum %t over [F] : !axes.tensor<A:4, B:4, f32>
  %0 = axes.add %max, %sum : !axes.tensor<A:4, B:4, f32>
  func.return %0 : !axes.tensor<A:4, B:4, f32>
}

// -----

// A stage that binds an axis inside, as a lookup does, stays a loop of its own.
// CHECK-LABEL: func.func @lookup_inside(
// CHECK-NEXT: %max, %sum = kernels.kernel []
// CHECK-NEXT: kernels.stage {{.*}} reduce [max]
// CHECK: kernels.stage {{.*}} reduce [sum]
func.func @lookup_inside(%table: !axes.tensor<V:9, f32>, %ids: !axes.tensor<N:4, i32>)
    -> (!axes.tensor<f32>, !axes.tensor<i32>) {
  %found = axes.gather %table at %ids along [V] : !axes.tensor<N:4, f32>
  %sum = axes.reduce sum %found over [N] : !axes.tensor<f32>
  %max = axes.reduce max %ids over [N] : !axes.tensor<i32>
  func.return %sum, %max : !axes.tensor<f32>, !axes.tensor<i32>
}

// -----

// A stage that writes a result stays a loop of its own.
// CHECK-LABEL: func.func @writing_stage(
// CHECK-NEXT: kernels.kernel [N:4]
// CHECK-NEXT: kernels.stage {{.*}} reduce [max]
// CHECK: kernels.stage {{.*}} reduce [sum]
// CHECK-NEXT: kernels.read %x
// CHECK-NEXT: kernels.apply exp
// CHECK-NEXT: kernels.write
func.func @writing_stage(%x: !axes.tensor<N:4, F:8, f32>)
    -> (!axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %e = axes.exp %x : !axes.tensor<N:4, F:8, f32>
  %sum = axes.reduce sum %e over [F] : !axes.tensor<N:4, f32>
  %max = axes.reduce max %x over [F] : !axes.tensor<N:4, f32>
  func.return %e, %sum, %max : !axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}
