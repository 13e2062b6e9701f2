// A round trip through the printer and the parser, for the ops of the kernels dialect.

// RUN: ROUNDTRIP
// RUN: ngraph-opt %s --split-input-file --print-op-generic --print-debuginfo -o %t.generic
// RUN: ngraph-opt %t.generic --split-input-file | diff %t -
// RUN: filecheck %s --check-prefix=GENERIC < %t.generic

func.func @body(%x: !kernels.tensor<N:?, F:8, f32>, %ids: !kernels.tensor<N:?, u8>) {
  // CHECK: kernels.kernel [N:?] -> (%sums: !kernels.tensor<N:?, f32>, %picks: !kernels.tensor<N:?, f32>) {
  // GENERIC: "kernels.kernel"() <{axes = #ng<axes [N:?]>}>
  %a, %b = kernels.kernel [N:?] -> (%sums: !kernels.tensor<N:?, f32>, %picks: !kernels.tensor<N:?, f32>) {
    // CHECK: kernels.stage [F:8] reduce [sum, max] vector 4 {
    %sum, %max = kernels.stage [F:8] reduce [sum, max] vector 4 {
      // GENERIC: "kernels.guard"() <{bounds = #ng<bounds [F - 1 in 8, N in ?N]>
      // CHECK: kernels.guard [F - 1 in 8, N in ?N] {
      %guarded = kernels.guard [F - 1 in 8, N in ?N] {
        // GENERIC: "kernels.read"(%x) <{at = #ng<indices [N, F - 1]>}>
        // CHECK: kernels.read %x[N, F - 1] : f32
        %element = kernels.read %x[N, F - 1] : f32
        kernels.yield %element
      // CHECK: } else -inf : f32
      } else -inf : f32
      // CHECK: kernels.scalar 0.5 : f32
      %half = kernels.scalar 0.5 : f32
      // CHECK: kernels.index F floordiv 2 + 3*N : f32
      %position = kernels.index F floordiv 2 + 3*N : f32
      // CHECK: kernels.apply mul %position, %half : f32
      %scaled = kernels.apply mul %position, %half : f32
      // CHECK: kernels.yield %scaled, %guarded
      kernels.yield %scaled, %guarded
    // CHECK: } : f32, f32
    } : f32, f32
    // CHECK: kernels.write %sum to %sums[N]
    kernels.write %sum to %sums[N]
    // CHECK: kernels.read %ids[N] : ui8
    %id = kernels.read %ids[N] : ui8
    // CHECK: kernels.lookup %id as ["the column":8] {
    %found = kernels.lookup %id as ["the column":8] {
      // CHECK: kernels.read %x[N, "the column"] : f32
      %picked = kernels.read %x[N, "the column"] : f32
      kernels.yield %picked
    // CHECK: } else ["no such column"] : f32
    } else ["no such column"] : f32
    // CHECK: kernels.stage [] {
    kernels.stage [] {
      kernels.write %found to %picks[N]
      kernels.yield
    }
  }
  func.return
}

// -----

// CHECK: attributes {ng.arena = #ng<length 64*?N>}
func.func @host(%x: !kernels.tensor<N:?, M:?, f32>) attributes {ng.arena = #ng<length 64*?N>} {
  // CHECK: kernels.require ?M - ?N at_least_zero else "too narrow"
  kernels.require ?M - ?N at_least_zero else "too narrow"
  // CHECK: kernels.weight "fc.weight"
  %weight = kernels.weight "fc.weight" : !kernels.tensor<panel:7, F:784, lane:16, f32>
  // CHECK: kernels.constant [1.0, 2.0]
  %constant = kernels.constant [1.0, 2.0] : !kernels.tensor<F:2, f32>
  // CHECK: kernels.alloc : !kernels.tensor<N:?, f32>
  %unplanned = kernels.alloc : !kernels.tensor<N:?, f32>
  // CHECK: kernels.alloc at 32*?N
  %planned = kernels.alloc at 32*?N : !kernels.tensor<N:?, f32>
  // CHECK: kernels.launch @scheduled(%x, %planned)
  kernels.launch @scheduled(%x, %planned)
  func.return
}

// CHECK: func.func private @scheduled(%in: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
func.func private @scheduled(%in: !kernels.buffer<f32>, %out: !kernels.buffer<f32>) {
  // CHECK: kernels.kernel [row:?N, column:64] tile [6, 16] block [2, 4] vector 16 pack parallel {
  kernels.kernel [row:?N, column:64] tile [6, 16] block [2, 4] vector 16 pack parallel {
  }
  func.return
}

// -----

func.func @control(%go: !kernels.tensor<bool>, %x: !kernels.tensor<F:8, f32>) {
  // CHECK: kernels.repeat ?t in 5 reverse carrying (%x) {
  %last, %stack = kernels.repeat ?t in 5 reverse carrying (%x) {
  ^bb0(%h: !kernels.tensor<F:8, f32>):
    // CHECK: kernels.next %h, %x
    kernels.next %h, %x
  // CHECK-NEXT: } : !kernels.tensor<F:8, f32>, !kernels.tensor<T:5, F:8, f32>
  } : !kernels.tensor<F:8, f32>, !kernels.tensor<T:5, F:8, f32>
  // CHECK: kernels.while %go carrying (%x) {
  %settled = kernels.while %go carrying (%x) {
  ^bb0(%value: !kernels.tensor<F:8, f32>):
    kernels.next %go, %value
  } : !kernels.tensor<F:8, f32>
  // CHECK: kernels.if %go {
  // CHECK-NEXT: kernels.next %last
  // CHECK-NEXT: } else {
  // CHECK-NEXT: kernels.next %settled
  %chosen = kernels.if %go {
    kernels.next %last
  } else {
    kernels.next %settled
  } : !kernels.tensor<F:8, f32>
  func.return
}

// -----

// Once kernels are outlined, loops and branches pass nothing.
func.func @bare_control(%go: !kernels.tensor<bool>, %stack: !kernels.tensor<T:?, F:8, f32>) {
  // CHECK: kernels.commit
  kernels.commit
  // CHECK: kernels.repeat ?t in ?T carrying () {
  kernels.repeat ?t in ?T carrying () {
    // CHECK-NEXT: kernels.slot %stack at ?t : !kernels.tensor<F:8, f32>
    %slot = kernels.slot %stack at ?t : !kernels.tensor<F:8, f32>
    // CHECK-NEXT: kernels.while %go carrying () {
    kernels.while %go carrying () {
      // CHECK-NEXT: kernels.if %go {
      kernels.if %go {
        // CHECK-NEXT: kernels.next{{$}}
        kernels.next
      } else {
        kernels.next
      }
      kernels.next
    }
    kernels.next
  }
  func.return
}

// -----

func.func @serial(%x: !kernels.tensor<N:4, bf16>) {
  %last = kernels.kernel [] -> (%out: !kernels.tensor<bf16>) {
    // CHECK: kernels.stage [N:4] serial {
    kernels.stage [N:4] serial {
      // CHECK-NEXT: kernels.read %x[N] : bf16
      %element = kernels.read %x[N] : bf16
      kernels.write %element to %out[]
      kernels.yield
    }
  // CHECK: } attributes {note = "kept"}
  } attributes {note = "kept"}
  func.return
}

// -----

func.func @joined() {
  %a, %b = kernels.kernel [N:4] -> (%low: !kernels.tensor<N:8, f32>, %high: !kernels.tensor<N:8, f32>) {
  }
  // CHECK: %half = kernels.join %a : !kernels.tensor<N:8, f32>
  %half = kernels.join %a : !kernels.tensor<N:8, f32>
  // CHECK-NEXT: %whole = kernels.join %half, %b : !kernels.tensor<N:8, f32>
  %whole = kernels.join %half, %b : !kernels.tensor<N:8, f32>
  func.return
}

// -----

func.func @gpu() {
  // CHECK: kernels.kernel [N:64] vector 4 threads 1 {
  kernels.kernel [N:64] vector 4 threads 1 {
  }
  // CHECK: kernels.kernel [N:64, H:64] tile [32, 32] block [1, 1] threads 128 mma bf16 narrow {
  kernels.kernel [N:64, H:64] tile [32, 32] block [1, 1] threads 128 mma bf16 narrow {
  }
  func.return
}

// -----

func.func @measuring(%count: !kernels.tensor<i64>) {
  // CHECK: kernels.measure ?J = %count{{$}}
  kernels.measure ?J = %count
  // CHECK: kernels.measure ?K = %count arena 64*?K
  kernels.measure ?K = %count arena 64*?K
  %y = kernels.alloc at 0 : !kernels.tensor<N:?K, f32>
  // CHECK: kernels.keep %y as "found"
  kernels.keep %y as "found"
  func.return
}

// -----

func.func @bits(%x: !kernels.tensor<f32>) {
  kernels.kernel [] {
    %value = kernels.read %x[] : f32
    // CHECK: kernels.apply bitcast %value : ui32
    %bits = kernels.apply bitcast %value : ui32
  }
  func.return
}
