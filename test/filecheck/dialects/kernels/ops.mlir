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
  // CHECK: kernels.require [?M - ?N in 1] else "not square"
  kernels.require [?M - ?N in 1] else "not square"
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
  // CHECK: kernels.kernel [row:?N, column:64] tile [6, 16] block [2, 4] vector 16 parallel {
  kernels.kernel [row:?N, column:64] tile [6, 16] block [2, 4] vector 16 parallel {
  }
  func.return
}
