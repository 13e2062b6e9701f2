// The errors for invalid uses of loops and branches around kernels.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: kernels.repeat: its counter must be a symbol, such as ?t, not 3
  kernels.repeat 3 in 5 carrying () {
    kernels.next
  }
  func.return
}

// -----

func.func @f(%x: !kernels.tensor<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.repeat: its body must take what it carries, and end with kernels.next of its results
  %0 = kernels.repeat ?t in 5 carrying (%x) {
    kernels.next %x
  } : !kernels.tensor<f32>
  func.return
}

// -----

func.func @f(%x: !kernels.tensor<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.repeat: its body must take what it carries, and end with kernels.next of its results
  %0 = kernels.repeat ?t in 5 carrying () {
    kernels.next %x
  } : !kernels.tensor<T:5, F:8, f32>
  func.return
}

// -----

func.func @f(%go: !kernels.tensor<bool>, %x: !kernels.tensor<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.while: its body must take what it carries, and end with kernels.next of its results
  %0 = kernels.while %go carrying (%x) {
  ^bb0(%h: !kernels.tensor<f32>):
    kernels.next %h
  } : !kernels.tensor<f32>
  func.return
}

// -----

func.func @f(%go: !kernels.tensor<bool>, %x: !kernels.tensor<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: kernels.if: its body must take what it carries, and end with kernels.next of its results
  %0 = kernels.if %go {
    kernels.next %x
  } else {
    kernels.next
  } : !kernels.tensor<f32>
  func.return
}

// -----

func.func @f(%x: !kernels.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.while: its condition must be one bool
  kernels.while %x carrying () {
    kernels.next
  }
  func.return
}

// -----

func.func @f(%go: !kernels.tensor<N:4, bool>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.if: its condition must be one bool
  kernels.if %go {
    kernels.next
  } else {
    kernels.next
  }
  func.return
}

// -----

func.func @f(%x: !kernels.tensor<F:8, f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: its results must be what it carries, then stacks with an entry for each step
  %0 = kernels.repeat ?t in 5 carrying () {
    kernels.next %x
  } : !kernels.tensor<T:2, F:8, f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: kernels.repeat: a length uses 'N'; write ?N for a symbol
  kernels.repeat ?t in N carrying () {
    kernels.next
  }
  func.return
}

// -----

func.func @f(%s: !kernels.tensor<T:5, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.slot: its type must be the stack's without the first axis
  %0 = kernels.slot %s at 1 : !kernels.tensor<F:100, f32>
  func.return
}
