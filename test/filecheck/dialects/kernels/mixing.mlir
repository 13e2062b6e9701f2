// A round trip through the printer and the parser, for kernels.mix, kernels.softmax and kernels.pick.

// RUN: ROUNDTRIP

func.func @mix(%x: !kernels.tensor<N:?, F:2, f32>) {
  kernels.kernel [N:?] {
    // CHECK: %sums = kernels.mix [F:2] by [dense<{{.*}}> : tensor<3x2xf32>] {
    %sums = kernels.mix [F:2] by [dense<[[1.0, 1.0], [1.0, -1.0], [0.1, 0.0]]> : tensor<3x2xf32>] {
      %0 = kernels.read %x[N, F] : f32
      kernels.yield %0
    } : f32
    // CHECK: kernels.pick %sums[N mod 3] : f32
    %1 = kernels.pick %sums[N mod 3] : f32
  }
  func.return
}

// -----

func.func @softmax(%x: !kernels.tensor<N:?, f32>) {
  kernels.kernel [M:?N] {
    // CHECK: %weights = kernels.softmax [N:?] lenient rows 6 {
    %weights = kernels.softmax [N:?] lenient rows 6 {
      %0 = kernels.read %x[N] : f32
      kernels.yield %0
    } : f32
    // CHECK: kernels.pick %weights[M] : f32
    %1 = kernels.pick %weights[M] : f32
  }
  func.return
}

// -----

func.func @fallback(%x: !kernels.tensor<N:?, f32>, %odd: !kernels.tensor<N:?, bool>) {
  kernels.kernel [N:?] {
    %rare = kernels.read %odd[N] : i1
    %usual = kernels.scalar 0.0 : f32
    // CHECK: kernels.fallback %rare {
    // CHECK: } else %usual : f32
    %0 = kernels.fallback %rare {
      %1 = kernels.read %x[N] : f32
      kernels.yield %1
    } else %usual : f32
  }
  func.return
}
