// RUN: DIAGNOSTICS -p assign-layouts | filecheck %s

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: kernels.kernel: has a tile, but is not a sum of products of two reads
  %0 = kernels.kernel [N:6, H:16] tile [6, 16] block [1, 1] -> (%out: !kernels.tensor<N:6, H:16, f32>) {
    %a = kernels.scalar 1.0 : f32
    kernels.write %a to %out[N, H]
  }
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.neg: assign-layouts works on the layout level, which has no such op
  %0 = axes.neg %x : !axes.tensor<N:4, F:8, f32>
  func.return
}
