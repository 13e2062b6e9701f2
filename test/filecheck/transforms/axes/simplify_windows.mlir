// RUN: ngraph-opt %s --split-input-file -p simplify-windows | filecheck %s

// Each pad is added to the padding of the window that slides along its axis.
// CHECK-LABEL: func.func @padded_convolution(
// CHECK-NEXT: axes.conv %x, %w over [] sliding [R:3 along H pad (2, 3), S:3 along W pad (1, 1)]
// CHECK-NEXT: func.return
func.func @padded_convolution(%x: !axes.tensor<H:8, W:?, f32>, %w: !axes.tensor<R:3, S:3, f32>)
    -> !axes.tensor<H:11, W:?, f32> {
  %0 = axes.pad %x along H by (1, 2) with 0.0 : !axes.tensor<H:11, W:?, f32>
  %1 = axes.pad %0 along W by (1, 1) with 0.0 : !axes.tensor<H:11, W:?W + 2, f32>
  %2 = axes.conv %1, %w over [] sliding [R:3 along H pad (1, 1), S:3 along W] : !axes.tensor<H:11, W:?, f32>
  func.return %2 : !axes.tensor<H:11, W:?, f32>
}

// -----

// A pad folds into a pool if its fill is the identity of the pool's reduction.
// CHECK-LABEL: func.func @padded_pools(
// CHECK-NEXT: axes.pool max %x sliding [R:3 along H pad (1, 1)]
// CHECK-NEXT: axes.pool sum %x sliding [R:3 along H pad (1, 1)]
// CHECK-NEXT: func.return
func.func @padded_pools(%x: !axes.tensor<H:8, f32>) -> (!axes.tensor<H:8, f32>, !axes.tensor<H:8, f32>) {
  %0 = axes.pad %x along H by (1, 1) with -inf : !axes.tensor<H:10, f32>
  %1 = axes.pool max %0 sliding [R:3 along H] : !axes.tensor<H:8, f32>
  %2 = axes.pad %x along H by (1, 1) with 0.0 : !axes.tensor<H:10, f32>
  %3 = axes.pool sum %2 sliding [R:3 along H] : !axes.tensor<H:8, f32>
  func.return %1, %3 : !axes.tensor<H:8, f32>, !axes.tensor<H:8, f32>
}

// -----

// The pad is not folded, since a zero would be the max of a window of negative numbers.
// CHECK-LABEL: func.func @zeros_under_max(
// CHECK: axes.pool max %padded sliding [R:3 along H]
func.func @zeros_under_max(%x: !axes.tensor<H:8, f32>) -> !axes.tensor<H:8, f32> {
  %padded = axes.pad %x along H by (1, 1) with 0.0 : !axes.tensor<H:10, f32>
  %0 = axes.pool max %padded sliding [R:3 along H] : !axes.tensor<H:8, f32>
  func.return %0 : !axes.tensor<H:8, f32>
}

// -----

// The pad is not folded, since a convolution pads only with zeros.
// CHECK-LABEL: func.func @ones_under_convolution(
// CHECK: axes.conv %padded, %w over [] sliding [R:3 along H]
func.func @ones_under_convolution(%x: !axes.tensor<H:8, f32>, %w: !axes.tensor<R:3, f32>) -> !axes.tensor<H:8, f32> {
  %padded = axes.pad %x along H by (1, 1) with 1.0 : !axes.tensor<H:10, f32>
  %0 = axes.conv %padded, %w over [] sliding [R:3 along H] : !axes.tensor<H:8, f32>
  func.return %0 : !axes.tensor<H:8, f32>
}

// -----

// The pad is not folded, since no window slides along the padded axis.
// CHECK-LABEL: func.func @padded_channels(
// CHECK: axes.conv %padded, %w over [C] sliding [R:3 along H]
func.func @padded_channels(%x: !axes.tensor<C:3, H:8, f32>, %w: !axes.tensor<C:4, R:3, f32>) -> !axes.tensor<H:6, f32> {
  %padded = axes.pad %x along C by (0, 1) with 0.0 : !axes.tensor<C:4, H:8, f32>
  %0 = axes.conv %padded, %w over [C] sliding [R:3 along H] : !axes.tensor<H:6, f32>
  func.return %0 : !axes.tensor<H:6, f32>
}

// -----

// The pad is not folded, since it checks at run time that ?H is 8.
// CHECK-LABEL: func.func @checked_padding(
// CHECK: axes.conv %padded, %w over [] sliding [R:3 along H]
func.func @checked_padding(%x: !axes.tensor<H:?, f32>, %w: !axes.tensor<R:3, f32>) -> !axes.tensor<H:8, f32> {
  %padded = axes.pad %x along H by (1, 1) with 0.0 : !axes.tensor<H:10, f32>
  %0 = axes.conv %padded, %w over [] sliding [R:3 along H] : !axes.tensor<H:8, f32>
  func.return %0 : !axes.tensor<H:8, f32>
}

// -----

// A convolution with one tap becomes a dot over the channels.
// CHECK-LABEL: func.func @one_tap(
// CHECK-NEXT: [[W:%\w+]] = axes.split %w R into []
// CHECK-NEXT: axes.dot %x, [[W]] over [C] : !axes.tensor<K:4, H:8, f32>
// CHECK-NEXT: func.return
func.func @one_tap(%x: !axes.tensor<C:3, H:8, f32>, %w: !axes.tensor<K:4, C:3, R:1, f32>)
    -> !axes.tensor<K:4, H:8, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:1 along H] : !axes.tensor<K:4, H:8, f32>
  func.return %0 : !axes.tensor<K:4, H:8, f32>
}

// -----

// With one tap, the stride becomes a slice's step.
// CHECK-LABEL: func.func @strided_tap(
// CHECK-NEXT: [[X:%\w+]] = axes.slice %x along H from 0 step 2 : !axes.tensor<C:3, H:4, f32>
// CHECK: axes.dot [[X]], %{{\w+}} over [C]
func.func @strided_tap(%x: !axes.tensor<C:3, H:7, f32>, %w: !axes.tensor<K:4, C:3, R:1, f32>)
    -> !axes.tensor<K:4, H:4, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:1 along H stride 2] : !axes.tensor<K:4, H:4, f32>
  func.return %0 : !axes.tensor<K:4, H:4, f32>
}

// -----

// The window fits once, so its axis is summed over like the channels.
// CHECK-LABEL: func.func @whole_image(
// CHECK-NEXT: [[X:%\w+]] = axes.rename %x [H] to [R]
// CHECK-NEXT: [[Y:%\w+]] = axes.dot [[X]], %w over [C, R] : !axes.tensor<K:4, f32>
// CHECK-NEXT: axes.broadcast [[Y]] : !axes.tensor<K:4, H:1, f32>
func.func @whole_image(%x: !axes.tensor<C:3, H:7, f32>, %w: !axes.tensor<K:4, C:3, R:7, f32>)
    -> !axes.tensor<K:4, H:1, f32> {
  %0 = axes.conv %x, %w over [C] sliding [R:7 along H] : !axes.tensor<K:4, H:1, f32>
  func.return %0 : !axes.tensor<K:4, H:1, f32>
}

// -----

// The convolution stays, since one of its windows neither has one tap nor covers its axis.
// CHECK-LABEL: func.func @one_window_slides(
// CHECK-NEXT: axes.conv %x, %w
func.func @one_window_slides(%x: !axes.tensor<H:8, W:8, f32>, %w: !axes.tensor<R:1, S:3, f32>)
    -> !axes.tensor<H:8, W:6, f32> {
  %0 = axes.conv %x, %w over [] sliding [R:1 along H, S:3 along W] : !axes.tensor<H:8, W:6, f32>
  func.return %0 : !axes.tensor<H:8, W:6, f32>
}

// -----

// The convolution stays, since padding makes its result longer than the image.
// CHECK-LABEL: func.func @padded_tap(
// CHECK-NEXT: axes.conv %x, %w
func.func @padded_tap(%x: !axes.tensor<H:8, f32>, %w: !axes.tensor<R:1, f32>) -> !axes.tensor<H:9, f32> {
  %0 = axes.conv %x, %w over [] sliding [R:1 along H pad (0, 1)] : !axes.tensor<H:9, f32>
  func.return %0 : !axes.tensor<H:9, f32>
}

// -----

// The convolution stays, since its dilated window spans the image but skips some of it.
// CHECK-LABEL: func.func @dilated(
// CHECK-NEXT: axes.conv %x, %w
func.func @dilated(%x: !axes.tensor<H:5, f32>, %w: !axes.tensor<R:3, f32>) -> !axes.tensor<H:1, f32> {
  %0 = axes.conv %x, %w over [] sliding [R:3 along H dilation 2] : !axes.tensor<H:1, f32>
  func.return %0 : !axes.tensor<H:1, f32>
}

// -----

// The convolution stays, since it checks at run time that the image is not empty.
// CHECK-LABEL: func.func @checked_window(
// CHECK-NEXT: axes.conv %x, %w
func.func @checked_window(%x: !axes.tensor<H:?, f32>, %w: !axes.tensor<R:1, f32>) -> !axes.tensor<H:?, f32> {
  %0 = axes.conv %x, %w over [] sliding [R:1 along H] : !axes.tensor<H:?, f32>
  func.return %0 : !axes.tensor<H:?, f32>
}

// -----

// A pad is folded through the rename that an importer puts between it and the window.
// CHECK-LABEL: func.func @renamed_padding(
// CHECK-NOT: axes.pad
// CHECK: axes.pool sum {{.*}} sliding [R:3 along H pad (1, 2)]
func.func @renamed_padding(%x: !axes.tensor<d0:8, f32>) -> !axes.tensor<H:9, f32> {
  %0 = axes.pad %x along d0 by (1, 2) with 0.0 : !axes.tensor<d0:11, f32>
  %1 = axes.rename %0 [d0] to [H] : !axes.tensor<H:11, f32>
  %2 = axes.pool sum %1 sliding [R:3 along H] : !axes.tensor<H:9, f32>
  func.return %2 : !axes.tensor<H:9, f32>
}
