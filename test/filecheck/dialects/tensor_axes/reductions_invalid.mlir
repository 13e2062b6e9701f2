// The errors for invalid uses of reductions and dots.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.reduce: 'mean' is not a reduction; choose from sum, prod, max, min
  %0 = axes.reduce mean %x over [F] : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.reduce: <N:4, F:8, f32> has no axis 'K'
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:4, F:8, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.reduce: axis 'F' is listed twice
  %0 = axes.reduce sum %x over [F, F] : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, bool>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.reduce: works on numbers, not on bool
  %0 = axes.reduce sum %x over [N] : !axes.tensor<bool>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<H:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.dot: <H:8, f32> has no axis 'F'
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, F:8, f32>, %w: !axes.tensor<F:9, f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.dot: axis 'F' has different lengths in <N:4, F:8, f32> and <F:9, f32>; if these are different axes, rename one
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.cumsum: <N:4, f32> has no axis 'K'
  %0 = axes.cumsum %x along K : !axes.tensor<N:4, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<N:4, bool>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.cumsum: works on numbers, not on bool
  %0 = axes.cumsum %x along N : !axes.tensor<N:4, bool>
  func.return
}
