// The errors for invalid uses of the composite ops.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.softmax: <N:4, F:8, f32> has no axis 'K'
  %0 = axes.softmax %x over [K] : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, i32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.gelu: works on floats, not on i32
  %0 = axes.gelu %x : !axes.tensor<N:4, i32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.normalize: expected one number, not a list
  %0 = axes.normalize %x over [F] epsilon [0.5] : !axes.tensor<N:4, F:8, f32>
  func.return
}
