// RUN: ngraph-opt %s --split-input-file \
// RUN:   -p axes-to-kernels,fuse-kernels,fuse-rows,fuse-results,elide-copies,outline-kernels,reuse-buffers \
// RUN:   | filecheck %s

// A row is read whole by one stage, and then written over by the next.
// CHECK-LABEL: func.func @row(
// CHECK: kernels.launch @max_div_1(%a, %a)
func.func @row(%x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:8, H:8, f32>)
    -> !axes.tensor<N:4, F:8, f32> {
  %a = axes.dot %x, %w over [F] : !axes.tensor<N:4, H:8, f32>
  %m = axes.reduce max %a over [H] : !axes.tensor<N:4, f32>
  %b = axes.div %a, %m : !axes.tensor<N:4, H:8, f32>
  %c = axes.dot %b, %w over [H] : !axes.tensor<N:4, F:8, f32>
  func.return %c : !axes.tensor<N:4, F:8, f32>
}

// -----

// An epilogue writes over the residual that it adds.
// CHECK-LABEL: func.func @residual(
// CHECK: kernels.launch @sum_mul_add_1(%a, %x, %v, %a)
func.func @residual(
    %x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:8, H:8, f32>, %v: !axes.tensor<F:8, H:8, f32>
) -> !axes.tensor<N:4, F:8, f32> {
  %a = axes.dot %x, %w over [F] : !axes.tensor<N:4, H:8, f32>
  %d = axes.dot %x, %v over [F] : !axes.tensor<N:4, H:8, f32>
  %b = axes.add %a, %d : !axes.tensor<N:4, H:8, f32>
  %c = axes.dot %b, %w over [H] : !axes.tensor<N:4, F:8, f32>
  func.return %c : !axes.tensor<N:4, F:8, f32>
}

// -----

// Of two results, only one can have the input's memory.
// CHECK-LABEL: func.func @two_results(
// CHECK: kernels.launch @neg_exp_2(%a, %a, %e)
func.func @two_results(%x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:8, H:8, f32>)
    -> (!axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, F:8, f32>) {
  %a = axes.dot %x, %w over [F] : !axes.tensor<N:4, H:8, f32>
  %first = axes.dot %a, %w over [H] : !axes.tensor<N:4, F:8, f32>
  %e = axes.exp %a : !axes.tensor<N:4, H:8, f32>
  %n = axes.neg %a : !axes.tensor<N:4, H:8, f32>
  %second = axes.dot %e, %w over [H] : !axes.tensor<N:4, F:8, f32>
  %third = axes.dot %n, %w over [H] : !axes.tensor<N:4, F:8, f32>
  func.return %first, %second, %third
      : !axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, F:8, f32>
}

// -----

// An input cannot hold a result that is written before the input's last read.
// CHECK-LABEL: func.func @read_afterwards(
// CHECK: kernels.launch @{{\w+}}(%a, {{%\w+}}, %e)
func.func @read_afterwards(%x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:8, H:8, f32>)
    -> (!axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, H:8, f32>, !axes.tensor<N:4, F:8, f32>) {
  %a = axes.dot %x, %w over [F] : !axes.tensor<N:4, H:8, f32>
  %first = axes.dot %a, %w over [H] : !axes.tensor<N:4, F:8, f32>
  %e = axes.exp %a : !axes.tensor<N:4, H:8, f32>
  %s = axes.reduce sum %e over [H] : !axes.tensor<N:4, f32>
  %b = axes.div %a, %s : !axes.tensor<N:4, H:8, f32>
  %c = axes.dot %e, %w over [H] : !axes.tensor<N:4, F:8, f32>
  func.return %first, %b, %c
      : !axes.tensor<N:4, F:8, f32>, !axes.tensor<N:4, H:8, f32>, !axes.tensor<N:4, F:8, f32>
}

// -----

// The first piece of a concat would fit in its input's memory, but the whole would not.
// CHECK-LABEL: func.func @first_piece(
// CHECK: [[WHOLE:%\w+]] = kernels.alloc : !kernels.tensor<N:8, H:8, f32>
// CHECK-NEXT: kernels.launch @sum_mul_add_1(%a, %x, %v, [[WHOLE]])
func.func @first_piece(
    %x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:8, H:8, f32>, %v: !axes.tensor<F:8, H:8, f32>,
    %y: !axes.tensor<N:4, H:8, f32>
) -> !axes.tensor<N:8, F:8, f32> {
  %a = axes.dot %x, %w over [F] : !axes.tensor<N:4, H:8, f32>
  %p = axes.dot %x, %v over [F] : !axes.tensor<N:4, H:8, f32>
  %b = axes.add %a, %p : !axes.tensor<N:4, H:8, f32>
  %c = axes.concat %b, %y along N : !axes.tensor<N:8, H:8, f32>
  %d = axes.dot %c, %w over [H] : !axes.tensor<N:8, F:8, f32>
  func.return %d : !axes.tensor<N:8, F:8, f32>
}

// -----

// A stage that transposes would write over elements that it has yet to read.
// CHECK-LABEL: func.func @transposing_stage(
// CHECK: kernels.launch @max_div_1(%a, %b)
func.func @transposing_stage(%x: !axes.tensor<A:4, F:8, f32>, %w: !axes.tensor<F:8, B:4, f32>)
    -> !axes.tensor<B:4, F:8, f32> {
  %a = axes.dot %x, %w over [F] : !axes.tensor<A:4, B:4, f32>
  %m = axes.reduce max %a over [A, B] : !axes.tensor<f32>
  %b = axes.div %a, %m : !axes.tensor<B:4, A:4, f32>
  %c = axes.dot %b, %x over [A] : !axes.tensor<B:4, F:8, f32>
  func.return %c : !axes.tensor<B:4, F:8, f32>
}
