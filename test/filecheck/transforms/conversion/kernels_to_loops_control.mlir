// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,outline-kernels,plan-arena,kernels-to-loops \
// RUN:   | filecheck %s

// A reverse loop counts up, and computes its step from that. Kernels take the step, and a slot is a view.
// CHECK-LABEL: func.func @scan(
// CHECK-DAG: [[FIVE:%\w+]] = arith.constant 5 : index
// CHECK-DAG: [[BACK:%\w+]] = arith.constant -1 : index
// CHECK-DAG: [[LAST:%\w+]] = arith.constant 4 : index
// CHECK-DAG: [[ROW:%\w+]] = arith.constant 8 : index
// CHECK: scf.for [[COUNT:%\w+]] = {{%\w+}} to [[FIVE]]
// CHECK-NEXT: [[NEGATED:%\w+]] = arith.muli [[COUNT]], [[BACK]]
// CHECK-NEXT: [[STEP:%\w+]] = arith.addi [[NEGATED]], [[LAST]]
// CHECK-NEXT: [[OFFSET:%\w+]] = arith.muli [[STEP]], [[ROW]]
// CHECK-NEXT: [[SLOT:%\w+]] = loops.view {{%\w+}}[[[OFFSET]]]
// CHECK-NEXT: func.call @copy_0([[STEP]], %xs, [[SLOT]])
func.func @scan(%xs: !axes.tensor<T:5, F:8, f32>) -> !axes.tensor<T:5, F:8, f32> {
  %ys = axes.scan [T:5] reverse carrying () reading (%xs) {
  ^bb0(%x: !axes.tensor<F:8, f32>):
    axes.yield %x
  } : !axes.tensor<T:5, F:8, f32>
  func.return %ys : !axes.tensor<T:5, F:8, f32>
}

// -----

// Before each step, the condition is loaded from the memory that the body writes.
// CHECK-LABEL: func.func @while(
// CHECK: func.call @copy_0(%go, [[GO:%\w+]])
// CHECK: scf.while
// CHECK-NEXT: [[BYTE:%\w+]] = memref.load [[GO]][
// CHECK-NEXT: [[HOLDS:%\w+]] = loops.compare ne [[BYTE]],
// CHECK-NEXT: scf.condition([[HOLDS]])
// CHECK-NEXT: } do {
// CHECK-NEXT: func.call @less_2({{%\w+}}, %x, [[GO]])
func.func @while(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %last = axes.while %go carrying (%x) {
  ^bb0(%h: !axes.tensor<f32>):
    %again = axes.less %h, %x : !axes.tensor<bool>
    %next = axes.neg %h : !axes.tensor<f32>
    axes.yield %again, %next
  } : !axes.tensor<f32>
  func.return %last : !axes.tensor<f32>
}

// -----

// Both bodies write the same memory.
// CHECK-LABEL: func.func @branch(
// CHECK: [[BYTE:%\w+]] = memref.load %c[
// CHECK: [[HOLDS:%\w+]] = loops.compare ne [[BYTE]],
// CHECK-NEXT: scf.if [[HOLDS]] {
// CHECK-NEXT: func.call @abs_0(%x, [[RESULT:%\w+]])
// CHECK-NEXT: } else {
// CHECK-NEXT: func.call @neg_1(%x, [[RESULT]])
func.func @branch(%c: !axes.tensor<bool>, %x: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %y = axes.if %c {
    %0 = axes.abs %x : !axes.tensor<f32>
    axes.yield %0
  } else {
    %1 = axes.neg %x : !axes.tensor<f32>
    axes.yield %1
  } : !axes.tensor<f32>
  func.return %y : !axes.tensor<f32>
}

// -----

// A data-dependent dimension is stored for the caller and range-checked. Its requirements precede its arena.
// CHECK-LABEL: @measured
// CHECK-SAME: (%count: memref<?xi64>, %[[NOTES:.*]]: memref<?xi64>)
// CHECK: %[[K:.*]] = memref.load %count
// CHECK-NEXT: memref.store %[[K]], %[[NOTES]][
// CHECK: loops.check {{.*}}: a length that depends on values is negative, or too large"
// CHECK: arith.constant 281474976710656
// CHECK: loops.check {{.*}}: a length that depends on values is negative, or too large"
// CHECK: loops.check {{.*}}: nothing is left"
// CHECK: %[[ARENA:.*]] = loops.arena %{{.*}} number 1
// CHECK-NEXT: loops.view %[[ARENA]][
func.func @measured(%count: !axes.tensor<i64>) -> !axes.tensor<N:?K, f32> {
  axes.measure ?K = %count
  axes.require ?K - 1 at_least_zero else "nothing is left"
  %y = axes.iota along N : !axes.tensor<N:?K, f32>
  func.return %y : !axes.tensor<N:?K, f32>
}

// -----

// CHECK-LABEL: @bits
// CHECK: math.atan %{{.*}} : f32
// CHECK: arith.bitcast %{{.*}} : f32 to i32
func.func @bits(%x: !axes.tensor<f32>) -> !axes.tensor<u32> {
  %angle = axes.atan %x : !axes.tensor<f32>
  %y = axes.bitcast %angle : !axes.tensor<u32>
  func.return %y : !axes.tensor<u32>
}
