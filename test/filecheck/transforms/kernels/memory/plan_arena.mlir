// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,outline-kernels,plan-arena | filecheck %s

// The third tensor reuses the memory of the first. Offsets are whole cache lines.
// CHECK-LABEL: func.func @chain(
// CHECK-SAME: ng.arena = #ng<length 256>
// CHECK: kernels.alloc at 0 :
// CHECK: kernels.alloc at 128 :
// CHECK: kernels.alloc at 0 :
func.func @chain(%x: !axes.tensor<N:20, f32>) -> !axes.tensor<N:20, f32> {
  %0 = axes.exp %x : !axes.tensor<N:20, f32>
  %1 = axes.log %0 : !axes.tensor<N:20, f32>
  %2 = axes.neg %1 : !axes.tensor<N:20, f32>
  %3 = axes.abs %2 : !axes.tensor<N:20, f32>
  func.return %3 : !axes.tensor<N:20, f32>
}

// -----

// Tensors that are live together share no memory.
// CHECK-LABEL: func.func @all_live(
// CHECK-SAME: ng.arena = #ng<length 192>
// CHECK: kernels.alloc at 0 :
// CHECK: kernels.alloc at 64 :
// CHECK: kernels.alloc at 128 :
func.func @all_live(%x: !axes.tensor<N:16, f32>) -> !axes.tensor<N:16, f32> {
  %0 = axes.exp %x : !axes.tensor<N:16, f32>
  %1 = axes.log %x : !axes.tensor<N:16, f32>
  %2 = axes.add %0, %1 : !axes.tensor<N:16, f32>
  %3 = axes.abs %2 : !axes.tensor<N:16, f32>
  func.return %3 : !axes.tensor<N:16, f32>
}

// -----

// CHECK-LABEL: func.func @symbolic(
// CHECK-SAME: ng.arena = #ng<length 128*?N>
// CHECK: kernels.alloc at 0 :
// CHECK: kernels.alloc at 64*?N :
// CHECK: kernels.alloc at 0 :
func.func @symbolic(%x: !axes.tensor<N:?, F:16, f32>) -> !axes.tensor<N:?, F:16, f32> {
  %0 = axes.exp %x : !axes.tensor<N:?, F:16, f32>
  %1 = axes.log %0 : !axes.tensor<N:?, F:16, f32>
  %2 = axes.neg %1 : !axes.tensor<N:?, F:16, f32>
  %3 = axes.abs %2 : !axes.tensor<N:?, F:16, f32>
  func.return %3 : !axes.tensor<N:?, F:16, f32>
}

// -----

// CHECK-LABEL: func.func @no_temporaries(
// CHECK-SAME: ng.arena = #ng<length 0>
func.func @no_temporaries(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The next iteration reads %outer again, so it is live throughout. Tensors made in the body still share.
// CHECK-LABEL: func.func @loop(
// CHECK-SAME: ng.arena = #ng<length 256>
// CHECK: %outer = kernels.alloc at 0 :
// CHECK: kernels.alloc at 64 :
// CHECK: kernels.repeat
// CHECK: %a = kernels.alloc at 128 :
// CHECK: %b = kernels.alloc at 192 :
// CHECK: %c = kernels.alloc at 128 :
func.func @loop(%x: !axes.tensor<N:16, f32>) -> !axes.tensor<N:16, f32> {
  %outer = axes.exp %x : !axes.tensor<N:16, f32>
  %last = axes.scan [T:5] carrying (%x) reading () {
  ^bb0(%h: !axes.tensor<N:16, f32>):
    %a = axes.mul %h, %outer : !axes.tensor<N:16, f32>
    %b = axes.log %a : !axes.tensor<N:16, f32>
    %c = axes.neg %b : !axes.tensor<N:16, f32>
    %next = axes.abs %c : !axes.tensor<N:16, f32>
    axes.yield %next
  } : !axes.tensor<N:16, f32>
  func.return %last : !axes.tensor<N:16, f32>
}

// -----

// A tensor that is live across a loop shares nothing with those inside, though the body never touches it.
// CHECK-LABEL: func.func @across_loop(
// CHECK-SAME: ng.arena = #ng<length 192>
// CHECK: %before = kernels.alloc at 0 :
// CHECK: kernels.alloc at 64 :
// CHECK: kernels.repeat
// CHECK-NEXT: %a = kernels.alloc at 128 :
func.func @across_loop(%x: !axes.tensor<N:16, f32>) -> !axes.tensor<N:16, f32> {
  %before = axes.exp %x : !axes.tensor<N:16, f32>
  %last = axes.scan [T:5] carrying (%x) reading () {
  ^bb0(%h: !axes.tensor<N:16, f32>):
    %a = axes.log %h : !axes.tensor<N:16, f32>
    %next = axes.abs %a : !axes.tensor<N:16, f32>
    axes.yield %next
  } : !axes.tensor<N:16, f32>
  %0 = axes.add %before, %last : !axes.tensor<N:16, f32>
  func.return %0 : !axes.tensor<N:16, f32>
}

// -----

// Only one branch runs, so their tensors share memory. One that either reads from outside has its own.
// CHECK-LABEL: func.func @branches(
// CHECK-SAME: ng.arena = #ng<length 192>
// CHECK: %outer = kernels.alloc at 0 :
// CHECK: kernels.alloc at 64 :
// CHECK-NEXT: kernels.if
// CHECK-NEXT: %a = kernels.alloc at 128 :
// CHECK: %b = kernels.alloc at 128 :
func.func @branches(%go: !axes.tensor<bool>, %x: !axes.tensor<N:16, f32>) -> !axes.tensor<N:16, f32> {
  %outer = axes.exp %x : !axes.tensor<N:16, f32>
  %r = axes.if %go {
    %a = axes.log %outer : !axes.tensor<N:16, f32>
    %0 = axes.abs %a : !axes.tensor<N:16, f32>
    axes.yield %0
  } else {
    %b = axes.neg %x : !axes.tensor<N:16, f32>
    %1 = axes.abs %b : !axes.tensor<N:16, f32>
    axes.yield %1
  } : !axes.tensor<N:16, f32>
  func.return %r : !axes.tensor<N:16, f32>
}

// -----

// A tensor with a data-dependent dimension lies in its measure's arena. A measure that sizes none has none.
// CHECK-LABEL: @measured
// CHECK-SAME: ng.arena = #ng<length 64>
// CHECK-NEXT: %count = kernels.alloc at 0
// CHECK: kernels.measure ?J = %count{{$}}
// CHECK: kernels.measure ?K = %unsized arena 128*?K
// CHECK: %ramp = kernels.alloc at 0
// CHECK: %y = kernels.alloc at 64*?K
func.func @measured(%x: !axes.tensor<i64>)
    -> (!axes.tensor<N:16*?K, f32> {ng.name = "y"}, !axes.tensor<i64>) {
  %count = axes.abs %x : !axes.tensor<i64>
  axes.measure ?J = %count
  %unsized = axes.length ?J : !axes.tensor<i64>
  axes.measure ?K = %unsized
  %ramp = axes.iota along N : !axes.tensor<N:16*?K, f32>
  %y = axes.exp %ramp : !axes.tensor<N:16*?K, f32>
  func.return %y, %unsized : !axes.tensor<N:16*?K, f32>, !axes.tensor<i64>
}
