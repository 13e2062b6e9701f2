// RUN: ngraph-opt %s --split-input-file -p 'axes-to-kernels,fuse-kernels,winograd{target=x86-64-v3}' \
// RUN:   | filecheck %s

// Patches of 4 x 4 cover 30 x 30 with some to spare, so the epilogue is guarded.
// The first four kernels find the unsafe patches, weighing each input by its channel's largest weight.
// CHECK-LABEL: func.func @square(
// CHECK: [[SCALES:%\w+]] = kernels.kernel [C:64] {{.*}}<C:64, f32>
// CHECK-NEXT: [[LARGEST:%\w+]] = kernels.stage [R:3, S:3, K:64] reduce [max]
// CHECK-NEXT: [[WEIGHT:%\w+]] = kernels.read %w[K, C, R, S]
// CHECK-NEXT: kernels.apply abs [[WEIGHT]]
// CHECK: [[FLOOR:%\w+]] = kernels.scalar 9.09{{[0-9]*}}e-13
// CHECK-NEXT: kernels.apply max [[LARGEST]], [[FLOOR]]
// CHECK: [[PIXELS:%\w+]] = kernels.kernel [H:32, W:32]
// CHECK: kernels.stage [C:64] reduce [max]
// CHECK-NEXT: [[SCALE:%\w+]] = kernels.read [[SCALES]][C]
// CHECK-NEXT: [[ELEMENT:%\w+]] = kernels.read %x[H - 1, W - 1, C]
// CHECK-NEXT: kernels.apply mul [[ELEMENT]], [[SCALE]]
// CHECK: [[PEAKS:%\w+]] = kernels.kernel [H:30, W:30]
// CHECK-NEXT: kernels.stage [R:3, S:3] reduce [max]
// CHECK-NEXT: kernels.read [[PIXELS]][H + R, S + W]
// CHECK: [[UNSAFE:%\w+]] = kernels.kernel [H:8, W:8] {{.*}}bool>
// CHECK: [[PATCHES:%\w+]] = kernels.kernel [H:8, W:8, C:64] {{.*}}<point:36, H:8, W:8, C:64, f32>
// CHECK-NEXT: kernels.mix [R:6, S:6]
// CHECK-NEXT: kernels.guard
// CHECK-NEXT: kernels.read %x[4*H + R - 1, S + 4*W - 1, C]
// CHECK: [[WEIGHTS:%\w+]] = kernels.kernel [C:64, K:64]
// CHECK-NEXT: kernels.mix [R:3, S:3]
// CHECK-NEXT: kernels.read %w[K, C, R, S]
// CHECK: [[PRODUCTS:%\w+]] = kernels.kernel [point:36, H:8, W:8, K:64]
// CHECK-NEXT: kernels.stage [C:64] reduce [sum]
// CHECK-NEXT: kernels.read [[PATCHES]][point, H, W, C]
// CHECK-NEXT: kernels.read [[WEIGHTS]][point, C, K]
// CHECK: kernels.kernel [H:8, W:8, K:64]
// CHECK-NEXT: kernels.mix [R:6, S:6]
// CHECK-NEXT: kernels.read [[PRODUCTS]][6*R + S, H, W, K]
// CHECK: [[IS_UNSAFE:%\w+]] = kernels.read [[UNSAFE]][H, W]
// CHECK: kernels.guard [4*H + within in 30, 4*W + within1 in 30]
// CHECK-NEXT: kernels.pick %{{\w+}}[4*within + within1]
// CHECK-NEXT: kernels.fallback [[IS_UNSAFE]]
// CHECK-NEXT: kernels.stage [C:64, R:3, S:3] reduce [sum]
// CHECK: kernels.apply relu
// CHECK-NOT: kernels.kernel
func.func @square(%x: !axes.tensor<H:30, W:30, C:64, f32>) -> !axes.tensor<H:30, W:30, K:64, f32> {
  %w = axes.weight "w" : !axes.tensor<K:64, C:64, R:3, S:3, f32>
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1), S:3 along W pad (1, 1)]
    : !axes.tensor<H:30, W:30, K:64, f32>
  %1 = axes.relu %0 : !axes.tensor<H:30, W:30, K:64, f32>
  func.return %1 : !axes.tensor<H:30, W:30, K:64, f32>
}

// -----

// Whole patches with no padding need no guard.
// CHECK-LABEL: func.func @line(
// CHECK-NOT: kernels.guard
// CHECK: kernels.kernel [point:6, H:250, K:256]
// CHECK-NOT: kernels.guard
func.func @line(%x: !axes.tensor<H:1002, C:256, f32>) -> !axes.tensor<H:1000, K:256, f32> {
  %w = axes.weight "w" : !axes.tensor<K:256, C:256, R:3, f32>
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H] : !axes.tensor<H:1000, K:256, f32>
  func.return %0 : !axes.tensor<H:1000, K:256, f32>
}

// -----

// With three channels the transforms would cost more than they save.
// CHECK-LABEL: func.func @shallow(
// CHECK-NOT: kernels.mix
func.func @shallow(%x: !axes.tensor<H:30, W:30, C:3, f32>) -> !axes.tensor<H:28, W:28, K:64, f32> {
  %w = axes.weight "w" : !axes.tensor<K:64, C:3, R:3, S:3, f32>
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H, S:3 along W] : !axes.tensor<H:28, W:28, K:64, f32>
  func.return %0 : !axes.tensor<H:28, W:28, K:64, f32>
}

// -----

// CHECK-LABEL: func.func @strided(
// CHECK-NOT: kernels.mix
func.func @strided(%x: !axes.tensor<H:2001, C:256, f32>) -> !axes.tensor<H:1000, K:256, f32> {
  %w = axes.weight "w" : !axes.tensor<K:256, C:256, R:3, f32>
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H stride 2] : !axes.tensor<H:1000, K:256, f32>
  func.return %0 : !axes.tensor<H:1000, K:256, f32>
}

// -----

// A count that is compared must be exact, so its sum stays direct.
// CHECK-LABEL: func.func @compared(
// CHECK-NOT: kernels.mix
// CHECK: reduce [sum] direct
// CHECK-NOT: kernels.mix
func.func @compared(%x: !axes.tensor<H:1002, C:256, f32>) -> !axes.tensor<H:1000, K:256, bool> {
  %w = axes.weight "w" : !axes.tensor<K:256, C:256, R:3, f32>
  %nine = axes.constant 9.0 : !axes.tensor<f32>
  %0 = axes.conv %x, %w over [C] sliding [R:3 along H] : !axes.tensor<H:1000, K:256, f32>
  %1 = axes.equal %0, %nine : !axes.tensor<H:1000, K:256, bool>
  func.return %1 : !axes.tensor<H:1000, K:256, bool>
}
