// The errors for invalid uses of convolutions and pools.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<H:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pool: the window's axis 'H' needs a name of its own
  %0 = axes.pool max %x sliding [H:2 along H] : !axes.tensor<H:7, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pool: <H:8, f32> has no axis 'W'
  %0 = axes.pool max %x sliding [R:2 along W] : !axes.tensor<H:7, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:8, f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.pool: the stride and dilation of 'R:2 along H stride 0' must be at least 1
  %0 = axes.pool max %x sliding [R:2 along H stride 0] : !axes.tensor<H:7, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:8, f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.pool: the stride and dilation of 'R:2 along H dilation 0' must be at least 1
  %0 = axes.pool max %x sliding [R:2 along H dilation 0] : !axes.tensor<H:7, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pool: the window 'R:0 along H' is empty
  %0 = axes.pool max %x sliding [R:0 along H] : !axes.tensor<H:9, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pool: the padding of 'R:2 along H pad (-1, 0)' is negative
  %0 = axes.pool max %x sliding [R:2 along H pad (-1, 0)] : !axes.tensor<H:6, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pool: axis 'H' of the result has length 4, not 5
  %0 = axes.pool max %x sliding [R:2 along H stride 2] : !axes.tensor<H:5, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:8, f32>, %w: !axes.tensor<R:3, H:6, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.conv: the filter slides along 'H', so it cannot have that axis
  %0 = axes.conv %x, %w over [] sliding [R:3 along H] : !axes.tensor<H:6, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:8, f32>, %w: !axes.tensor<R:5, f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.conv: axis 'R' has different lengths in <H:6, R:3, f32> and <R:5, f32>; if these are different axes, rename one
  %0 = axes.conv %x, %w over [] sliding [R:3 along H] : !axes.tensor<H:6, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<H:2, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.pool: the window 'R:3 along H' does not fit in a length of 2
  %0 = axes.pool max %x sliding [R:3 along H] : !axes.tensor<H:0, f32>
  func.return
}
