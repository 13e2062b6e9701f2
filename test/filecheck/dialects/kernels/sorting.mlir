// A round trip through the printer and the parser, for kernels.sort.

// RUN: ROUNDTRIP

func.func @lowest(%x: !kernels.tensor<K:100, i64>) {
  %0 = kernels.kernel [] -> (%out: !kernels.tensor<K:128, i64>) {
    // CHECK: kernels.sort [K:100] keep 5 {
    kernels.sort [K:100] keep 5 {
      %1 = kernels.read %x[K] : i64
      kernels.write %1 to %out[K]
      kernels.yield
    }
  }
  func.return
}
