// The errors for invalid uses of kernels.mix, kernels.softmax and kernels.pick.

// RUN: DIAGNOSTICS | filecheck %s

kernels.kernel [N:4] {
  %one = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.mix: needs one or more axes, a matrix for each with a column for each position, and no vector
  %values = kernels.mix [a:2] by [dense<1.0> : tensor<2x3xf32>] {
    kernels.yield %one
  } : f32
}

// -----

kernels.kernel [N:4] {
  %one = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.mix: takes and gives from 1 to 256 values
  %values = kernels.mix [a:2] by [dense<1.0> : tensor<257x2xf32>] {
    kernels.yield %one
  } : f32
}

// -----

kernels.kernel [N:4] {
  %one = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.mix: its matrices must hold finite f32 numbers
  %values = kernels.mix [a:2] by [dense<1> : tensor<2x2xi8>] {
    kernels.yield %one
  } : f32
}

// -----

kernels.kernel [N:4] {
  %one = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.mix: only kernels.pick can use its values
  %values = kernels.mix [a:2] by [dense<1.0> : tensor<2x2xf32>] {
    kernels.yield %one
  } : f32
  %0 = kernels.apply neg %values : f32
}

// -----

kernels.kernel [N:4] {
  %one = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.softmax: needs one axis, from 1 to 16 rows, and no vector
  %values = kernels.softmax [a:2] rows 17 {
    kernels.yield %one
  } : f32
}

// -----

kernels.kernel [N:4] {
  %one = kernels.scalar 1.0 : f32
  %values = kernels.mix [a:2] by [dense<1.0> : tensor<2x2xf32>] {
    kernels.yield %one
  } : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.pick: must pick one of the values of a mix or a softmax
  %0 = kernels.pick %values[N] : f32
}

// -----

kernels.kernel [N:4] {
  %rare = kernels.scalar false : i1
  %one = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.fallback: its usual value must have the type of its result
  %0 = kernels.fallback %rare {
    kernels.yield %one
  } else %rare : f32
}
