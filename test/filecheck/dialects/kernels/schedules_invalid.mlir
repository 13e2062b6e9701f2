// The errors for invalid sorts, strips and parameters of a launch.

// RUN: DIAGNOSTICS | filecheck %s

func.func @floats(%x: !kernels.tensor<K:8, f32>) {
  %0 = kernels.kernel [] -> (%out: !kernels.tensor<K:8, f32>) {
    // CHECK: :[[# @LINE + 1]]:5: kernels.sort: its body must end with its only write, which is of an i64
    kernels.sort [K:8] keep 8 {
      %1 = kernels.read %x[K] : f32
      kernels.write %1 to %out[K]
      kernels.yield
    }
  }
  func.return
}

// -----

func.func @in_lanes(%x: !kernels.tensor<N:8, K:8, i64>) {
  %0 = kernels.kernel [N:8] vector 4 -> (%out: !kernels.tensor<N:8, K:8, i64>) {
    // CHECK: :[[# @LINE + 1]]:5: kernels.sort: needs one axis, and must stand directly in a kernel that has no vector
    kernels.sort [K:8] keep 8 {
      %1 = kernels.read %x[N, K] : i64
      kernels.write %1 to %out[N, K]
      kernels.yield
    }
  }
  func.return
}

// -----

func.func @one_axis() {
  // CHECK: :[[# @LINE + 1]]:3: kernels.kernel: transposes and unroll each need two axes and a vector, and no other tile
  kernels.kernel [N:8] vector 8 transposes {
  }
  func.return
}

// -----

func.func @long_strip() {
  // CHECK: :[[# @LINE + 1]]:3: kernels.kernel: it can transpose or unroll from 2 to 32 positions
  kernels.kernel [W:64, C:8] vector 8 unroll 33 {
  }
  func.return
}

// -----

func.func @negative() {
  // CHECK: :[[# @LINE + 1]]:3: kernels.launch: the parameter 'size0' must be a symbol, or a number from 0 to 2**48
  kernels.launch @empty() with [size0:-1]
  func.return
}
func.func private @empty() {
  func.return
}
