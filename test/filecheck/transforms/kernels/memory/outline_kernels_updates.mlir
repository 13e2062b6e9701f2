// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,fuse-kernels,outline-kernels | filecheck %s

// A kernel that reads each element just where it writes it updates the variable in place.
// CHECK-LABEL: func.func @descend(
// CHECK-NOT: ng.result
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @mul_sub_0(%w, %lr, %g, %w)
// CHECK-NEXT: func.return{{$}}
func.func @descend(%w: !axes.tensor<N:8, f32>, %g: !axes.tensor<N:8, f32>, %lr: !axes.tensor<f32>)
    -> (!axes.tensor<N:8, f32> {ng.updates = 0}) {
  %step = axes.mul %lr, %g : !axes.tensor<N:8, f32>
  %new = axes.sub %w, %step : !axes.tensor<N:8, f32>
  func.return %new : !axes.tensor<N:8, f32>
}

// -----

// A kernel that reads the variable anywhere else updates it through a copy.
// CHECK-LABEL: func.func @flip(
// CHECK-NEXT: [[NEW:%\w+]] = kernels.alloc
// CHECK-NEXT: kernels.launch @copy_0(%w, [[NEW]])
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @copy_1([[NEW]], %w)
func.func @flip(%w: !axes.tensor<N:8, f32>) -> (!axes.tensor<N:8, f32> {ng.updates = 0}) {
  %new = axes.slice %w along N from 7 step -1 : !axes.tensor<N:8, f32>
  func.return %new : !axes.tensor<N:8, f32>
}

// -----

// An update goes through a copy if the variable's old value is still live.
// CHECK-LABEL: func.func @old_needed(
// CHECK-NEXT: [[NEW:%\w+]] = kernels.alloc
// CHECK-NEXT: kernels.launch @neg_0(%w, [[NEW]])
// CHECK-NEXT: kernels.launch @sum_1(%w,
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @copy_2([[NEW]], %w)
func.func @old_needed(%w: !axes.tensor<N:8, f32>) -> (!axes.tensor<N:8, f32> {ng.updates = 0}, !axes.tensor<f32>) {
  %new = axes.neg %w : !axes.tensor<N:8, f32>
  %total = axes.reduce sum %w over [N] : !axes.tensor<f32>
  func.return %new, %total : !axes.tensor<N:8, f32>, !axes.tensor<f32>
}

// -----

// An earlier reader of the old value does not prevent an in-place update. The other result keeps its number.
// CHECK-LABEL: func.func @old_done(
// CHECK-SAME: {ng.result = "output1"}) {
// CHECK-NEXT: kernels.launch @sum_0(%w,
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @neg_1(%w, %w)
func.func @old_done(%w: !axes.tensor<N:8, f32>) -> (!axes.tensor<N:8, f32> {ng.updates = 0}, !axes.tensor<f32>) {
  %total = axes.reduce sum %w over [N] : !axes.tensor<f32>
  %new = axes.neg %w : !axes.tensor<N:8, f32>
  func.return %new, %total : !axes.tensor<N:8, f32>, !axes.tensor<f32>
}

// -----

// A call that fails leaves its variables as they were, so the update waits for the gather.
// CHECK-LABEL: func.func @gather_later(
// CHECK-NEXT: [[NEW:%\w+]] = kernels.alloc
// CHECK-NEXT: kernels.launch @neg_0(%w, [[NEW]])
// CHECK-NEXT: kernels.launch @copy_1(%id, %table,
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @copy_2([[NEW]], %w)
func.func @gather_later(%w: !axes.tensor<N:8, f32>, %table: !axes.tensor<V:9, f32>, %id: !axes.tensor<i32>)
    -> (!axes.tensor<N:8, f32> {ng.updates = 0}, !axes.tensor<f32>) {
  %new = axes.neg %w : !axes.tensor<N:8, f32>
  %found = axes.gather %table at %id along [V] : !axes.tensor<f32>
  func.return %new, %found : !axes.tensor<N:8, f32>, !axes.tensor<f32>
}

// -----

// CHECK-LABEL: func.func @gather_earlier(
// CHECK-NEXT: kernels.launch @copy_0(%id, %table,
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @neg_1(%w, %w)
func.func @gather_earlier(%w: !axes.tensor<N:8, f32>, %table: !axes.tensor<V:9, f32>, %id: !axes.tensor<i32>)
    -> (!axes.tensor<N:8, f32> {ng.updates = 0}, !axes.tensor<f32>) {
  %found = axes.gather %table at %id along [V] : !axes.tensor<f32>
  %new = axes.neg %w : !axes.tensor<N:8, f32>
  func.return %new, %found : !axes.tensor<N:8, f32>, !axes.tensor<f32>
}

// -----

// A gather's result goes through a copy, since it can fail when it has written only some elements.
// CHECK-LABEL: func.func @gather_itself(
// CHECK-NEXT: [[NEW:%\w+]] = kernels.alloc
// CHECK-NEXT: kernels.launch @copy_0(%ids, %table, [[NEW]])
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @copy_1([[NEW]], %w)
func.func @gather_itself(%w: !axes.tensor<N:8, f32>, %table: !axes.tensor<V:9, f32>, %ids: !axes.tensor<N:8, i32>)
    -> (!axes.tensor<N:8, f32> {ng.updates = 0}) {
  %new = axes.gather %table at %ids along [V] : !axes.tensor<N:8, f32>
  func.return %new : !axes.tensor<N:8, f32>
}

// -----

// CHECK-LABEL: func.func @swap(
// CHECK-NEXT: [[SPARE:%\w+]] = kernels.alloc
// CHECK-NEXT: kernels.launch @copy_0(%b, [[SPARE]])
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @copy_1(%a, %b)
// CHECK-NEXT: kernels.launch @copy_2([[SPARE]], %a)
func.func @swap(%a: !axes.tensor<N:8, f32>, %b: !axes.tensor<N:8, f32>)
    -> (!axes.tensor<N:8, f32> {ng.updates = 0}, !axes.tensor<N:8, f32> {ng.updates = 1}) {
  func.return %b, %a : !axes.tensor<N:8, f32>, !axes.tensor<N:8, f32>
}

// -----

// A carried value is updated in place too, and each step writes straight to its slot of a stack.
// CHECK-LABEL: func.func @carried(
// CHECK: kernels.launch @copy_0(%start, [[STATE:%\w+]])
// CHECK-NEXT: [[STACK:%\w+]] = kernels.alloc : !kernels.tensor<T:5, N:8, f32>
// CHECK-NEXT: kernels.repeat ?step in 5 carrying () {
// CHECK-NEXT: [[SLOT:%\w+]] = kernels.slot [[STACK]] at ?step
// CHECK-NEXT: kernels.launch @exp_1([[STATE]], [[SLOT]])
// CHECK-NEXT: kernels.launch @neg_2([[STATE]], [[STATE]])
// CHECK-NEXT: kernels.next{{$}}
func.func @carried(%start: !axes.tensor<N:8, f32>) -> !axes.tensor<T:5, N:8, f32> {
  %last, %ys = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<N:8, f32>):
    %y = axes.exp %h : !axes.tensor<N:8, f32>
    %next = axes.neg %h : !axes.tensor<N:8, f32>
    axes.yield %next, %y
  } : !axes.tensor<N:8, f32>, !axes.tensor<T:5, N:8, f32>
  func.return %ys : !axes.tensor<T:5, N:8, f32>
}

// -----

// CHECK-LABEL: func.func @carried_flip(
// CHECK: kernels.launch @copy_0(%start, [[STATE:%\w+]])
// CHECK-NEXT: kernels.repeat
// CHECK-NEXT: [[NEW:%\w+]] = kernels.alloc
// CHECK-NEXT: kernels.launch @copy_1([[STATE]], [[NEW]])
// CHECK-NEXT: kernels.launch @copy_2([[NEW]], [[STATE]])
func.func @carried_flip(%start: !axes.tensor<N:8, f32>) -> !axes.tensor<N:8, f32> {
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<N:8, f32>):
    %next = axes.slice %h along N from 7 step -1 : !axes.tensor<N:8, f32>
    axes.yield %next
  } : !axes.tensor<N:8, f32>
  func.return %last : !axes.tensor<N:8, f32>
}

// -----

// A measure can fail, so the variable is written after it.
// CHECK-LABEL: @before_a_measure
// CHECK: kernels.launch @{{exp_[0-9]+}}(%w, %new)
// CHECK-NEXT: kernels.measure
// CHECK-NEXT: kernels.commit
// CHECK-NEXT: kernels.launch @{{copy_[0-9]+}}(%new, %w)
func.func @before_a_measure(%count: !axes.tensor<i64>, %w: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:4, f32> {ng.updates = 1}) {
  %new = axes.exp %w : !axes.tensor<N:4, f32>
  axes.measure ?K = %count
  func.return %new : !axes.tensor<N:4, f32>
}

// -----

// Ctrl-C must be able to stop a loop, so the update waits for that too.
// CHECK-LABEL: func.func @loop_later(
// CHECK-NEXT: [[NEW:%\w+]] = kernels.alloc
// CHECK-NEXT: kernels.launch @neg_0(%w, [[NEW]])
// CHECK: kernels.repeat
// CHECK: kernels.commit
// CHECK-NEXT: kernels.launch @{{.*}}([[NEW]], %w)
func.func @loop_later(%w: !axes.tensor<N:8, f32>, %h: !axes.tensor<f32>)
    -> (!axes.tensor<N:8, f32> {ng.updates = 0}, !axes.tensor<f32>) {
  %new = axes.neg %w : !axes.tensor<N:8, f32>
  %y = axes.scan [T:3] carrying (%h) reading () {
  ^bb0(%x: !axes.tensor<f32>):
    %next = axes.mul %x, %x : !axes.tensor<f32>
    axes.yield %next
  } : !axes.tensor<f32>
  func.return %new, %y : !axes.tensor<N:8, f32>, !axes.tensor<f32>
}
