// RUN: ngraph-opt %s --split-input-file -p fold-scales | filecheck %s

// A scale by column goes into the weights.
// CHECK-LABEL: func.func @dot(
// CHECK: [[W:%\w+]] = axes.mul %w, %s : !axes.tensor<F:8, H:4, f32>
// CHECK-NEXT: axes.dot %x, [[W]] over [F]
// CHECK-NEXT: func.return
func.func @dot(%x: !axes.tensor<N:?, F:8, f32>) -> !axes.tensor<N:?, H:4, f32> {
  %s = axes.weight "s" : !axes.tensor<H:4, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:4, f32>
  %0 = axes.mul %s, %y : !axes.tensor<N:?, H:4, f32>
  func.return %0 : !axes.tensor<N:?, H:4, f32>
}

// -----

// A division is folded as a division, and the weights may be the dot's first operand.
// CHECK-LABEL: func.func @divisor(
// CHECK: [[W:%\w+]] = axes.div %w, %s
// CHECK-NEXT: axes.dot [[W]], %x over [F]
// CHECK-NEXT: func.return
func.func @divisor(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant 8.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %w, %x over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.div %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale's axes of length 1 are dropped on the way.
// CHECK-LABEL: func.func @convolution(
// CHECK: [[S:%\w+]] = axes.split %s U into []
// CHECK-NEXT: [[W:%\w+]] = axes.mul %w, [[S]] : !axes.tensor<K:4, C:3, R:3, f32>
// CHECK-NEXT: [[Y:%\w+]] = axes.conv %x, [[W]] over [C] sliding [R:3 along H pad (1, 1)]
// CHECK-NEXT: axes.broadcast [[Y]]
// CHECK-NEXT: func.return
func.func @convolution(%x: !axes.tensor<C:3, H:8, f32>) -> !axes.tensor<K:4, H:8, U:1, f32> {
  %s = axes.weight "s" : !axes.tensor<K:4, U:1, f32>
  %w = axes.weight "w" : !axes.tensor<K:4, C:3, R:3, f32>
  %y = axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1)] : !axes.tensor<K:4, H:8, f32>
  %0 = axes.broadcast %y : !axes.tensor<K:4, H:8, U:1, f32>
  %1 = axes.mul %0, %s : !axes.tensor<K:4, H:8, U:1, f32>
  func.return %1 : !axes.tensor<K:4, H:8, U:1, f32>
}

// -----

// The scale is split into the same parts that the channels were merged from.
// CHECK-LABEL: func.func @grouped(
// CHECK: [[S:%\w+]] = axes.split %s C into [G, K] : !axes.tensor<G:2, K:4, f32>
// CHECK-NEXT: [[W:%\w+]] = axes.mul %w, [[S]]
// CHECK-NEXT: [[Y:%\w+]] = axes.conv %x, [[W]]
// CHECK-NEXT: axes.merge [[Y]] [G, K] into C
// CHECK-NEXT: func.return
func.func @grouped(%x: !axes.tensor<G:2, C:3, H:8, f32>) -> !axes.tensor<C:8, H:6, f32> {
  %s = axes.weight "s" : !axes.tensor<C:8, f32>
  %w = axes.weight "w" : !axes.tensor<G:2, K:4, C:3, R:3, f32>
  %y = axes.conv %x, %w over [C] sliding [R:3 along H] : !axes.tensor<G:2, K:4, H:6, f32>
  %0 = axes.merge %y [G, K] into C : !axes.tensor<C:8, H:6, f32>
  %1 = axes.mul %0, %s : !axes.tensor<C:8, H:6, f32>
  func.return %1 : !axes.tensor<C:8, H:6, f32>
}

// -----

// With 3 taps and a stride of 2, each phase is a convolution, and both take the scale.
// CHECK-LABEL: func.func @deconvolution(
// CHECK: [[EVEN:%\w+]] = axes.mul %even, %s
// CHECK-NEXT: [[A:%\w+]] = axes.conv %padded, [[EVEN]]
// CHECK-NEXT: [[ODD:%\w+]] = axes.mul %odd, %s
// CHECK-NEXT: [[B:%\w+]] = axes.conv %short, [[ODD]]
// CHECK-NEXT: axes.concat [[A]], [[B]] along phase
// CHECK-NEXT: axes.merge
// CHECK-NEXT: axes.slice
// CHECK-NEXT: func.return
func.func @deconvolution(%x: !axes.tensor<C:3, H:6, f32>) -> !axes.tensor<H:13, K:4, f32> {
  %s = axes.weight "s" : !axes.tensor<K:4, f32>
  %w = axes.weight "w" : !axes.tensor<C:3, K:4, R:3, f32>
  %0 = axes.pad %w along R by (0, 1) with 0.0 : !axes.tensor<C:3, K:4, R:4, f32>
  %grid = axes.split %0 R into [R, phase] : !axes.tensor<C:3, K:4, R:2, phase:2, f32>
  %1 = axes.slice %grid along phase from 0 : !axes.tensor<C:3, K:4, R:2, phase:1, f32>
  %even = axes.slice %1 along R from 1 step -1 : !axes.tensor<C:3, K:4, R:2, phase:1, f32>
  %2 = axes.slice %grid along phase from 1 : !axes.tensor<C:3, K:4, R:2, phase:1, f32>
  %odd = axes.slice %2 along R from 0 : !axes.tensor<C:3, K:4, R:1, phase:1, f32>
  %padded = axes.pad %x along H by (1, 1) with 0.0 : !axes.tensor<C:3, H:8, f32>
  %short = axes.pad %x along H by (0, 1) with 0.0 : !axes.tensor<C:3, H:7, f32>
  %3 = axes.conv %padded, %even over [C] sliding [R:2 along H] : !axes.tensor<H:7, K:4, phase:1, f32>
  %4 = axes.conv %short, %odd over [C] sliding [R:1 along H] : !axes.tensor<H:7, K:4, phase:1, f32>
  %5 = axes.concat %3, %4 along phase : !axes.tensor<H:7, K:4, phase:2, f32>
  %6 = axes.merge %5 [H, phase] into H : !axes.tensor<H:14, K:4, f32>
  %7 = axes.slice %6 along H from 0 : !axes.tensor<H:13, K:4, f32>
  %8 = axes.mul %7, %s : !axes.tensor<H:13, K:4, f32>
  func.return %8 : !axes.tensor<H:13, K:4, f32>
}

// -----

// A batch norm folds away, and leaves one convolution and one bias.
// CHECK-LABEL: func.func @batch_norm(
// CHECK: [[DEVIATION:%\w+]] = axes.sqrt %variance
// CHECK: [[CENTRED:%\w+]] = axes.sub %b, %mean
// CHECK: [[NARROW:%\w+]] = axes.div %w, [[DEVIATION]]
// CHECK: [[W:%\w+]] = axes.mul [[NARROW]], %gain
// CHECK-NEXT: [[Y:%\w+]] = axes.conv %x, [[W]] {{.*}} : !axes.tensor<K:4, H:6, f32>
// CHECK-NOT: H:6
// CHECK: [[BIAS:%\w+]] = axes.add %{{\w+}}, %shift : !axes.tensor<K:4, f32>
// CHECK-NEXT: axes.add [[Y]], [[BIAS]]
// CHECK-NEXT: func.return
func.func @batch_norm(%x: !axes.tensor<C:3, H:8, f32>) -> !axes.tensor<K:4, H:6, f32> {
  %w = axes.weight "w" : !axes.tensor<K:4, C:3, R:3, f32>
  %b = axes.weight "b" : !axes.tensor<K:4, f32>
  %mean = axes.weight "mean" : !axes.tensor<K:4, f32>
  %variance = axes.weight "variance" : !axes.tensor<K:4, f32>
  %gain = axes.weight "gain" : !axes.tensor<K:4, f32>
  %shift = axes.weight "shift" : !axes.tensor<K:4, f32>
  %deviation = axes.sqrt %variance : !axes.tensor<K:4, f32>
  %y = axes.conv %x, %w over [C] sliding [R:3 along H] : !axes.tensor<K:4, H:6, f32>
  %0 = axes.add %y, %b : !axes.tensor<K:4, H:6, f32>
  %1 = axes.sub %0, %mean : !axes.tensor<K:4, H:6, f32>
  %2 = axes.div %1, %deviation : !axes.tensor<K:4, H:6, f32>
  %3 = axes.mul %2, %gain : !axes.tensor<K:4, H:6, f32>
  %4 = axes.add %3, %shift : !axes.tensor<K:4, H:6, f32>
  func.return %4 : !axes.tensor<K:4, H:6, f32>
}

// -----

// Another dot that shares the weights keeps reading them unscaled.
// CHECK-LABEL: func.func @shared_weights(
// CHECK: axes.dot %z, %w over [F]
// CHECK-NEXT: [[W:%\w+]] = axes.mul %w, %s
// CHECK-NEXT: axes.dot %x, [[W]] over [F]
// CHECK-NEXT: func.return
func.func @shared_weights(%x: !axes.tensor<N:2, F:8, f32>, %z: !axes.tensor<N:2, F:8, f32>)
    -> (!axes.tensor<N:2, H:4, f32>, !axes.tensor<N:2, H:4, f32>) {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %other = axes.dot %z, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0, %other : !axes.tensor<N:2, H:4, f32>, !axes.tensor<N:2, H:4, f32>
}

// -----

// The result takes the name of the contracted axis, and the scale is renamed back.
// CHECK-LABEL: func.func @renamed(
// CHECK: [[S:%\w+]] = axes.rename %s [F] to [H]
// CHECK-NEXT: [[W:%\w+]] = axes.mul %w, [[S]]
// CHECK-NEXT: axes.dot %x, [[W]]
// CHECK-NEXT: axes.rename
// CHECK-NEXT: func.return
func.func @renamed(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, F:4, f32> {
  %s = axes.weight "s" : !axes.tensor<F:4, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.rename %y [H] to [F] : !axes.tensor<N:2, F:4, f32>
  %1 = axes.mul %0, %s : !axes.tensor<N:2, F:4, f32>
  func.return %1 : !axes.tensor<N:2, F:4, f32>
}

// -----

// A scale by head is repeated for each head's columns.
// CHECK-LABEL: func.func @heads(
// CHECK: [[WIDE:%\w+]] = axes.broadcast %s : !axes.tensor<A:2, D:2, f32>
// CHECK-NEXT: [[S:%\w+]] = axes.merge [[WIDE]] [A, D] into H
// CHECK-NEXT: [[W:%\w+]] = axes.mul %w, [[S]]
// CHECK-NEXT: axes.dot %x, [[W]]
// CHECK-NEXT: axes.split
// CHECK-NEXT: func.return
func.func @heads(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, A:2, D:2, f32> {
  %s = axes.weight "s" : !axes.tensor<A:2, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.split %y H into [A, D] : !axes.tensor<N:2, A:2, D:2, f32>
  %1 = axes.mul %0, %s : !axes.tensor<N:2, A:2, D:2, f32>
  func.return %1 : !axes.tensor<N:2, A:2, D:2, f32>
}

// -----

// A scale passes through a pad with zeros, since scaled zeros are zeros.
// CHECK-LABEL: func.func @zero_padding(
// CHECK: [[W:%\w+]] = axes.mul %w, %s
// CHECK-NEXT: axes.dot %x, [[W]]
// CHECK-NEXT: axes.pad
// CHECK-NEXT: func.return
func.func @zero_padding(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:3, H:4, f32> {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.pad %y along N by (1, 0) with 0.0 : !axes.tensor<N:3, H:4, f32>
  %1 = axes.mul %0, %s : !axes.tensor<N:3, H:4, f32>
  func.return %1 : !axes.tensor<N:3, H:4, f32>
}

// -----

// The scale is not folded, since the pad's fill is not zero, and would have to be scaled too.
// CHECK-LABEL: func.func @other_padding(
// CHECK: axes.mul %padded, %s
func.func @other_padding(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:3, H:4, f32> {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %padded = axes.pad %y along N by (1, 0) with 1.0 : !axes.tensor<N:3, H:4, f32>
  %0 = axes.mul %padded, %s : !axes.tensor<N:3, H:4, f32>
  func.return %0 : !axes.tensor<N:3, H:4, f32>
}

// -----

// The scale is not folded, since the view re-indexes the scale's own axis.
// CHECK-LABEL: func.func @flipped(
// CHECK: axes.mul %flipped, %s
func.func @flipped(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.weight "s" : !axes.tensor<H:4, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %flipped = axes.slice %y along H from 3 step -1 : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %flipped, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since each piece of the concat would need its own part of it.
// CHECK-LABEL: func.func @joined_on_scaled_axis(
// CHECK: axes.mul %both, %s
func.func @joined_on_scaled_axis(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:8, f32> {
  %s = axes.weight "s" : !axes.tensor<H:8, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %z = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %both = axes.concat %y, %z along H : !axes.tensor<N:2, H:8, f32>
  %0 = axes.mul %both, %s : !axes.tensor<N:2, H:8, f32>
  func.return %0 : !axes.tensor<N:2, H:8, f32>
}

// -----

// The scale is not folded, since one operand of the concat has no weights to take it.
// CHECK-LABEL: func.func @piece_without_weights(
// CHECK: axes.mul %both, %s
func.func @piece_without_weights(%x: !axes.tensor<N:2, F:8, f32>, %z: !axes.tensor<N:2, H:4, f32>)
    -> !axes.tensor<N:4, H:4, f32> {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %both = axes.concat %y, %z along N : !axes.tensor<N:4, H:4, f32>
  %0 = axes.mul %both, %s : !axes.tensor<N:4, H:4, f32>
  func.return %0 : !axes.tensor<N:4, H:4, f32>
}

// -----

// The scale is not folded, since the dot has another use, and would be computed twice.
// CHECK-LABEL: func.func @other_use(
// CHECK: axes.mul %y, %s
func.func @other_use(%x: !axes.tensor<N:2, F:8, f32>) -> (!axes.tensor<N:2, H:4, f32>, !axes.tensor<N:2, H:4, f32>) {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %y, %0 : !axes.tensor<N:2, H:4, f32>, !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since it is not constant, so the weights would be scaled in every call.
// CHECK-LABEL: func.func @run_time_scale(
// CHECK: axes.mul %y, %s
func.func @run_time_scale(%x: !axes.tensor<N:2, F:8, f32>, %s: !axes.tensor<H:4, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since the weights are not constant, so they would be scaled in every call.
// CHECK-LABEL: func.func @run_time_weights(
// CHECK: axes.mul %y, %s
func.func @run_time_weights(%x: !axes.tensor<N:2, F:8, f32>, %w: !axes.tensor<F:8, H:4, f32>)
    -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since the weights do not have its axis.
// CHECK-LABEL: func.func @by_row(
// CHECK: axes.mul %y, %s
func.func @by_row(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.weight "s" : !axes.tensor<N:2, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since its axis F is not the F that the dot summed over.
// CHECK-LABEL: func.func @new_axis(
// CHECK: axes.mul %y, %s
func.func @new_axis(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, F:8, f32> {
  %s = axes.weight "s" : !axes.tensor<F:8, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, F:8, f32>
  func.return %0 : !axes.tensor<N:2, H:4, F:8, f32>
}

// -----

// The scale is not folded, since only a convolution's filter can take a scale, and not its image.
// CHECK-LABEL: func.func @constant_image(
// CHECK: axes.mul %y, %s
func.func @constant_image(%filter: !axes.tensor<R:3, f32>) -> !axes.tensor<H:6, f32> {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %image = axes.weight "image" : !axes.tensor<H:8, f32>
  %y = axes.conv %image, %filter over [] sliding [R:3 along H] : !axes.tensor<H:6, f32>
  %0 = axes.mul %y, %s : !axes.tensor<H:6, f32>
  func.return %0 : !axes.tensor<H:6, f32>
}

// -----

// Nothing is folded, since a constant divided by the dot is not a scale of it.
// CHECK-LABEL: func.func @reciprocal(
// CHECK: axes.div %s, %y
func.func @reciprocal(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.div %s, %y : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since a relu lies between, which a negative scale would not pass through.
// CHECK-LABEL: func.func @activation_between(
// CHECK: axes.mul %active, %s
func.func @activation_between(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant -2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %active = axes.relu %y : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %active, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since the scaled bias would be a whole matrix.
// CHECK-LABEL: func.func @bias_by_row(
// CHECK: axes.mul %biased, %s
func.func @bias_by_row(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.weight "s" : !axes.tensor<H:4, f32>
  %b = axes.weight "b" : !axes.tensor<N:2, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %biased = axes.add %y, %b : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %biased, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since it is so extreme that small weights would underflow.
// CHECK-LABEL: func.func @extreme(
// CHECK: axes.mul %y, %s
func.func @extreme(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant 1.0e-30 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// A factor of zero, which switches a column off, is safe to fold.
// CHECK-LABEL: func.func @zero_factor(
// CHECK: [[W:%\w+]] = axes.mul %w, %s
// CHECK-NEXT: axes.dot %x, [[W]]
// CHECK-NEXT: func.return
func.func @zero_factor(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant [1.0, 0.0, 2.0, 3.0] : !axes.tensor<H:4, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since it divides by zero, and infinite weights of both signs would sum to NaN.
// CHECK-LABEL: func.func @zero_divisor(
// CHECK: axes.div %y, %s
func.func @zero_divisor(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant [1.0, 0.0, 2.0, 3.0] : !axes.tensor<H:4, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.div %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since each scaled weight would be rounded to 16 bits.
// CHECK-LABEL: func.func @halves(
// CHECK: axes.mul %y, %s
func.func @halves(%x: !axes.tensor<F:8, f16>) -> !axes.tensor<f16> {
  %s = axes.constant 3.0 : !axes.tensor<f16>
  %w = axes.weight "w" : !axes.tensor<F:8, f16>
  %y = axes.dot %x, %w over [F] : !axes.tensor<f16>
  %0 = axes.mul %y, %s : !axes.tensor<f16>
  func.return %0 : !axes.tensor<f16>
}

// -----

// The scale is not folded, since each integer weight would lose its remainder.
// CHECK-LABEL: func.func @integers(
// CHECK: axes.div %y, %s
func.func @integers(%x: !axes.tensor<F:8, i32>) -> !axes.tensor<i32> {
  %s = axes.constant 3 : !axes.tensor<i32>
  %w = axes.weight "w" : !axes.tensor<F:8, i32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<i32>
  %0 = axes.div %y, %s : !axes.tensor<i32>
  func.return %0 : !axes.tensor<i32>
}

// -----

// The scale is not folded, since the product checks at run time that ?N is 2.
// CHECK-LABEL: func.func @checked(
// CHECK: axes.mul %y, %s
func.func @checked(%x: !axes.tensor<N:?, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:4, f32>
  %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// Two biases are combined, and each keeps its sign.
// CHECK-LABEL: func.func @biases(
// CHECK: [[FIRST:%\w+]] = axes.neg %a
// CHECK-NEXT: [[BOTH:%\w+]] = axes.sub [[FIRST]], %b
// CHECK-NEXT: axes.add %y, [[BOTH]]
// CHECK-NEXT: func.return
func.func @biases(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %a = axes.weight "a" : !axes.tensor<H:4, f32>
  %b = axes.weight "b" : !axes.tensor<H:4, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %0 = axes.sub %y, %a : !axes.tensor<N:2, H:4, f32>
  %1 = axes.sub %0, %b : !axes.tensor<N:2, H:4, f32>
  func.return %1 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The biases are not combined, since a scalar could be an epsilon that the other would absorb.
// CHECK-LABEL: func.func @epsilon(
// CHECK: axes.add %biased, %epsilon
func.func @epsilon(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %b = axes.weight "b" : !axes.tensor<H:4, f32>
  %epsilon = axes.constant 1.0e-9 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %biased = axes.add %y, %b : !axes.tensor<N:2, H:4, f32>
  %0 = axes.add %biased, %epsilon : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The biases are not combined, since x does not come from a contraction.
// CHECK-LABEL: func.func @biases_of_input(
// CHECK: axes.add %biased, %b
func.func @biases_of_input(%x: !axes.tensor<H:4, f32>) -> !axes.tensor<H:4, f32> {
  %a = axes.weight "a" : !axes.tensor<H:4, f32>
  %b = axes.weight "b" : !axes.tensor<H:4, f32>
  %biased = axes.add %x, %a : !axes.tensor<H:4, f32>
  %0 = axes.add %biased, %b : !axes.tensor<H:4, f32>
  func.return %0 : !axes.tensor<H:4, f32>
}

// -----

// The biases are not combined, since their sum would be a whole matrix.
// CHECK-LABEL: func.func @biases_of_two_axes(
// CHECK: axes.add %biased, %b
func.func @biases_of_two_axes(%x: !axes.tensor<N:2, F:8, f32>) -> !axes.tensor<N:2, H:4, f32> {
  %a = axes.weight "a" : !axes.tensor<H:4, f32>
  %b = axes.weight "b" : !axes.tensor<N:2, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %biased = axes.add %y, %a : !axes.tensor<N:2, H:4, f32>
  %0 = axes.add %biased, %b : !axes.tensor<N:2, H:4, f32>
  func.return %0 : !axes.tensor<N:2, H:4, f32>
}

// -----

// The biases are not combined, since another use needs the first sum anyway.
// CHECK-LABEL: func.func @bias_with_other_use(
// CHECK: axes.add %biased, %b
func.func @bias_with_other_use(%x: !axes.tensor<N:2, F:8, f32>)
    -> (!axes.tensor<N:2, H:4, f32>, !axes.tensor<N:2, H:4, f32>) {
  %a = axes.weight "a" : !axes.tensor<H:4, f32>
  %b = axes.weight "b" : !axes.tensor<H:4, f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %biased = axes.add %y, %a : !axes.tensor<N:2, H:4, f32>
  %0 = axes.add %biased, %b : !axes.tensor<N:2, H:4, f32>
  func.return %biased, %0 : !axes.tensor<N:2, H:4, f32>, !axes.tensor<N:2, H:4, f32>
}

// -----

// The scale is not folded, since the dot would have to follow it into the loop.
// CHECK-LABEL: func.func @scale_in_loop(
// CHECK: %y = axes.dot %x, %w
// CHECK-NEXT: axes.scan
// CHECK: axes.mul %y, %s
func.func @scale_in_loop(%x: !axes.tensor<N:2, F:8, f32>, %start: !axes.tensor<N:2, H:4, f32>)
    -> !axes.tensor<N:2, H:4, f32> {
  %s = axes.constant 2.0 : !axes.tensor<f32>
  %w = axes.weight "w" : !axes.tensor<F:8, H:4, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:2, H:4, f32>
  %last = axes.scan [T:5] carrying (%start) reading () {
  ^bb0(%h: !axes.tensor<N:2, H:4, f32>):
    %0 = axes.mul %y, %s : !axes.tensor<N:2, H:4, f32>
    %next = axes.add %h, %0 : !axes.tensor<N:2, H:4, f32>
    axes.yield %next
  } : !axes.tensor<N:2, H:4, f32>
  func.return %last : !axes.tensor<N:2, H:4, f32>
}

// -----

// Large biases that cancel stay as they were written.
// CHECK-LABEL: func.func @cancelling_biases(
// CHECK: %up = axes.add %y, %b
// CHECK-NEXT: axes.sub %up, %b
func.func @cancelling_biases(%x: !axes.tensor<F:8, f32>, %w: !axes.tensor<F:8, H:2, f32>) -> !axes.tensor<H:2, f32> {
  %b = axes.constant [1.0e9, 2.0e9] : !axes.tensor<H:2, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<H:2, f32>
  %up = axes.add %y, %b : !axes.tensor<H:2, f32>
  %down = axes.sub %up, %b : !axes.tensor<H:2, f32>
  func.return %down : !axes.tensor<H:2, f32>
}
