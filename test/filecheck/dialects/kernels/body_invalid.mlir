// The errors for invalid uses of a kernel and the ops inside it.

// RUN: DIAGNOSTICS | filecheck %s

// CHECK: :[[# @LINE + 1]]:1: kernels.scalar: must be inside a kernel
%a = kernels.scalar 1.0 : f32

// -----

func.func @f(%x: !kernels.tensor<N:4, f32>) {
  kernels.kernel [N:4] {
    // CHECK: :[[# @LINE + 1]]:5: kernels.read: no enclosing kernel, stage or lookup has an axis 'M'
    %a = kernels.read %x[M] : f32
  }
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.kernel: axis 'N' is already bound
kernels.kernel [N:4, N:4] {
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.stage: axis 'N' is already bound
  kernels.stage [N:2] {
    kernels.yield
  }
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.stage: the length of axis 'F' may depend on symbols alone
  kernels.stage [F:N] {
    kernels.yield
  }
}

// -----

// CHECK: :[[# @LINE + 2]]:1:
// CHECK-SAME: kernels.kernel: a vector needs an axis, and a width that is a power of two above 1
kernels.kernel [N:4] vector 3 {
}

// -----

// CHECK: :[[# @LINE + 2]]:1:
// CHECK-SAME: kernels.kernel: a vector needs an axis, and a width that is a power of two above 1
kernels.kernel [] vector 4 {
}

// -----

// CHECK: :[[# @LINE + 2]]:1:
// CHECK-SAME: kernels.kernel: its body must have one argument for each result, of the same type
%0 = "kernels.kernel"() <{axes = #ng<axes [N:4]>}> ({
^body:
}) : () -> !kernels.tensor<N:4, f32>

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.kernel: arith.constant cannot be part of a kernel's body
kernels.kernel [N:4] {
  %a = arith.constant 1 : i32
}

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.kernel: tile and block sizes must be positive integers
kernels.kernel [N:4] block [0] {
}

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.kernel: its schedule needs one block size for each axis
kernels.kernel [N:4] parallel {
}

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.kernel: a tile has two sizes, for the last two axes
kernels.kernel [N:4] tile [6, 16] block [1] {
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.stage: its body must end by yielding one value for each result, of the same type
  %s = kernels.stage [F:2] reduce [sum] {
    %a = kernels.scalar 1.0 : f32
    kernels.yield %a
  } : f64
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.stage: needs one kind of reduction for each result
  %s = kernels.stage [F:2] {
    %a = kernels.scalar 1.0 : f32
    kernels.yield %a
  } : f32
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.stage: 'mean' is not a reduction; choose from sum, prod, max, min
  %s = kernels.stage [F:2] reduce [mean] {
    %a = kernels.scalar 1.0 : f32
    kernels.yield %a
  } : f32
}

// -----

kernels.kernel [N:4] vector 4 {
  // CHECK: :[[# @LINE + 1]]:3: kernels.stage: cannot be a vector loop inside another
  kernels.stage [F:8] vector 8 {
    kernels.yield
  }
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.guard: 0.5 is not a value of type i32
  %g = kernels.guard [N in 2] {
    %a = kernels.index N : i32
    kernels.yield %a
  } else 0.5 : i32
}

// -----

kernels.kernel [N:4] {
  %i = kernels.index N : i32
  // CHECK: :[[# @LINE + 1]]:3: kernels.lookup: needs one position and one message for each axis
  %l = kernels.lookup %i as [V:4] {
    %a = kernels.scalar 1.0 : f32
    kernels.yield %a
  } else [] : f32
}

// -----

kernels.kernel [N:4] {
  %a = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.lookup: works on integers, not on f32
  %l = kernels.lookup %a as [V:4] {
    kernels.yield %a
  } else ["out of range"] : f32
}

// -----

func.func @f(%x: !kernels.tensor<N:4, f32>) {
  kernels.kernel [N:4] {
    // CHECK: :[[# @LINE + 1]]:5: kernels.read: needs one index for each axis, which is 1, but has 2
    %a = kernels.read %x[N, N] : f32
  }
  func.return
}

// -----

func.func @f(%x: !kernels.tensor<N:4, f32>) {
  kernels.kernel [N:4] {
    // CHECK: :[[# @LINE + 1]]:5: kernels.read: the tensor holds f32, not f64
    %a = kernels.read %x[N] : f64
  }
  func.return
}

// -----

func.func @f(%x: !kernels.tensor<N:4, f32>) {
  kernels.kernel [N:4] {
    %a = kernels.scalar 1.0 : f32
    // CHECK: :[[# @LINE + 1]]:5: kernels.write: a kernel may write only its own results
    kernels.write %a to %x[N]
  }
  func.return
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.scalar: expected one number, not a list
  %a = kernels.scalar [1.0] : f32
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.scalar: index is not a scalar type
  %a = kernels.scalar 1 : index
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.index: works on numbers, not on bool
  %a = kernels.index N : i1
}

// -----

kernels.kernel [N:4] {
  %a = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.apply: there is no function 'cbrt'
  %b = kernels.apply cbrt %a : f32
}

// -----

kernels.kernel [N:4] {
  %a = kernels.scalar 1.0 : f32
  // CHECK: :[[# @LINE + 1]]:3: kernels.apply: the result is bool, but is declared f32
  %b = kernels.apply less %a, %a : f32
}

// -----

kernels.kernel [N:4] {
  %a = kernels.scalar 1.0 : f16
  // CHECK: :[[# @LINE + 1]]:3: kernels.apply: cannot compute in f16; cast to f32 first
  %b = kernels.apply add %a, %a : f16
}

// -----

kernels.kernel [] {
  %a = kernels.scalar 1.0 : bf16
  // CHECK: :[[# @LINE + 1]]:3: kernels.stage: cannot compute in bf16; cast to f32 first
  %b = kernels.stage [N:4] reduce [sum] {
    kernels.yield %a
  } : bf16
}

// -----

kernels.kernel [] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.stage: cannot be both serial and a vector loop
  kernels.stage [N:8] serial vector 4 {
    kernels.yield
  }
}

// -----

kernels.kernel [N:4] {
  // CHECK: :[[# @LINE + 1]]:3: kernels.yield: cannot end a kernel, which gives its results by writing them
  kernels.yield
}

// -----

// CHECK: :[[# @LINE + 1]]:1: kernels.kernel: axis 'N' has the negative length -1
kernels.kernel [N:-1] {
}

// -----

// CHECK: :[[# @LINE + 2]]:1:
// CHECK-SAME: kernels.kernel: a thread group is one thread, or a power of two from 32 to 1024 that shares one point
kernels.kernel [N:4] threads 48 {
}

// -----

// A vector is several points.
// CHECK: :[[# @LINE + 1]]:1: kernels.kernel: a thread group is one thread
kernels.kernel [N:4] vector 4 threads 32 {
}
