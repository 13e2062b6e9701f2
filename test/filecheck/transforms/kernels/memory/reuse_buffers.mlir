// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,outline-kernels,reuse-buffers | filecheck %s

// A chain of elementwise kernels works in place in one buffer, which is not the argument or the result.
// CHECK-LABEL: func.func @chain(
// CHECK-NEXT: [[A:%\w+]] = kernels.alloc
// CHECK-NEXT: kernels.launch @exp_0(%x, [[A]])
// CHECK-NEXT: kernels.launch @log_1([[A]], [[A]])
// CHECK-NEXT: kernels.launch @neg_2([[A]], [[A]])
// CHECK-NEXT: kernels.launch @abs_3([[A]], %d)
func.func @chain(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %a = axes.exp %x : !axes.tensor<N:?, f32>
  %b = axes.log %a : !axes.tensor<N:?, f32>
  %c = axes.neg %b : !axes.tensor<N:?, f32>
  %d = axes.abs %c : !axes.tensor<N:?, f32>
  func.return %d : !axes.tensor<N:?, f32>
}

// -----

// An input that is still live is left alone, and is written over at its last use.
// CHECK-LABEL: func.func @needed_later(
// CHECK: kernels.launch @log_1(%a, %b)
// CHECK-NEXT: kernels.launch @add_2(%a, %b, %a)
func.func @needed_later(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %b = axes.log %a : !axes.tensor<N:4, f32>
  %c = axes.add %a, %b : !axes.tensor<N:4, f32>
  %d = axes.abs %c : !axes.tensor<N:4, f32>
  func.return %d : !axes.tensor<N:4, f32>
}

// -----

// A buffer is live until the last use of the last tensor to take it over.
// CHECK-LABEL: func.func @successor_needed(
// CHECK: kernels.launch @log_1(%a, %a)
// CHECK-NEXT: %c = kernels.alloc
// CHECK-NEXT: kernels.launch @neg_2(%a, %c)
func.func @successor_needed(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %b = axes.log %a : !axes.tensor<N:4, f32>
  %c = axes.neg %b : !axes.tensor<N:4, f32>
  %d = axes.add %b, %c : !axes.tensor<N:4, f32>
  func.return %d : !axes.tensor<N:4, f32>
}

// -----

// The shape may change, if each element stays where it is.
// CHECK-LABEL: func.func @reshaped(
// CHECK: kernels.launch @abs_1(%a, %a)
func.func @reshaped(%x: !axes.tensor<F:12, f32>) -> !axes.tensor<A:3, B:4, f32> {
  %a = axes.exp %x : !axes.tensor<F:12, f32>
  %b = axes.split %a F into [A, B] : !axes.tensor<A:3, B:4, f32>
  %m = axes.abs %b : !axes.tensor<A:3, B:4, f32>
  %c = axes.neg %m : !axes.tensor<A:3, B:4, f32>
  func.return %c : !axes.tensor<A:3, B:4, f32>
}

// -----

// A transposition is not done in place, since it would write over elements that it has yet to read.
// CHECK-LABEL: func.func @transposed(
// CHECK: kernels.launch @log_1(%a, %b)
func.func @transposed(%x: !axes.tensor<A:4, B:4, f32>) -> !axes.tensor<B:4, A:4, f32> {
  %a = axes.exp %x : !axes.tensor<A:4, B:4, f32>
  %b = axes.log %a : !axes.tensor<B:4, A:4, f32>
  %c = axes.abs %b : !axes.tensor<B:4, A:4, f32>
  func.return %c : !axes.tensor<B:4, A:4, f32>
}

// -----

// A cast to a wider type is not done in place, since it would write over elements that it has yet to read.
// CHECK-LABEL: func.func @wider(
// CHECK: kernels.launch @cast_1(%a, %b)
func.func @wider(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f64> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %b = axes.cast %a : !axes.tensor<N:4, f64>
  %c = axes.abs %b : !axes.tensor<N:4, f64>
  func.return %c : !axes.tensor<N:4, f64>
}

// -----

// A gather is not done in place, since it may read anywhere.
// CHECK-LABEL: func.func @gathered(
// CHECK: kernels.launch @copy_1(%ids, %a, %b)
func.func @gathered(%x: !axes.tensor<V:4, f32>, %ids: !axes.tensor<N:4, i32>) -> !axes.tensor<N:4, f32> {
  %a = axes.exp %x : !axes.tensor<V:4, f32>
  %b = axes.gather %a at %ids along [V] : !axes.tensor<N:4, f32>
  %c = axes.abs %b : !axes.tensor<N:4, f32>
  func.return %c : !axes.tensor<N:4, f32>
}

// -----

// A contraction is not done in place, since it reads a whole row for each element that it writes.
// CHECK-LABEL: func.func @contraction(
// CHECK: kernels.launch @sum_mul_1(%a, %w, %b)
func.func @contraction(%x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:8, H:8, f32>)
    -> !axes.tensor<N:4, H:8, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, F:8, f32>
  %b = axes.dot %a, %w over [F] : !axes.tensor<N:4, H:8, f32>
  %c = axes.abs %b : !axes.tensor<N:4, H:8, f32>
  func.return %c : !axes.tensor<N:4, H:8, f32>
}

// -----

// A buffer that is too small for the whole of a concat cannot hold it, though its own piece would not move.
// CHECK-LABEL: func.func @smaller(
// CHECK: kernels.launch @copy_1(%a, %x, %b)
func.func @smaller(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:8, f32> {
  %a = axes.exp %x : !axes.tensor<N:4, f32>
  %b = axes.concat %a, %x along N : !axes.tensor<N:8, f32>
  %c = axes.abs %b : !axes.tensor<N:8, f32>
  func.return %c : !axes.tensor<N:8, f32>
}

// -----

// The next iteration needs %outer again. A buffer that an iteration makes for itself can be written over.
// CHECK-LABEL: func.func @loop(
// CHECK: kernels.repeat
// CHECK-NEXT: %a = kernels.alloc
// CHECK-NEXT: kernels.launch @mul_{{\d}}({{%\w+}}, %outer, %a)
// CHECK-NEXT: kernels.launch @log_{{\d}}(%a, %a)
func.func @loop(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %outer = axes.exp %x : !axes.tensor<N:4, f32>
  %last = axes.scan [T:5] carrying (%x) reading () {
  ^bb0(%h: !axes.tensor<N:4, f32>):
    %a = axes.mul %h, %outer : !axes.tensor<N:4, f32>
    %b = axes.log %a : !axes.tensor<N:4, f32>
    %next = axes.abs %b : !axes.tensor<N:4, f32>
    axes.yield %next
  } : !axes.tensor<N:4, f32>
  func.return %last : !axes.tensor<N:4, f32>
}

// -----

// A branch's condition keeps its own shape.
// CHECK-LABEL: func.func @condition(
// CHECK: kernels.launch @copy_1(%a, %go)
func.func @condition(%p: !axes.tensor<N:1, bool>, %x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %a = axes.not %p : !axes.tensor<N:1, bool>
  %go = axes.split %a N into [] : !axes.tensor<bool>
  %r = axes.if %go {
    axes.yield %x
  } else {
    axes.yield %x
  } : !axes.tensor<N:4, f32>
  func.return %r : !axes.tensor<N:4, f32>
}
