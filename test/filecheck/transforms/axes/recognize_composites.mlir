// RUN: ngraph-opt %s --split-input-file -p fold-constants,canonicalize,cse,recognize-composites | filecheck %s

// A softmax is recognized as an exporter writes it, with each reduced axis kept at length 1.
// CHECK-LABEL: func.func @softmax(
// CHECK-NEXT: [[Y:%\w+]] = axes.softmax %x over [K]
// CHECK-NEXT: func.return [[Y]]
func.func @softmax(%x: !axes.tensor<N:?, K:8, f32>) -> !axes.tensor<N:?, K:8, f32> {
  %0 = axes.reduce max %x over [K] : !axes.tensor<N:?, f32>
  %1 = axes.merge %0 [] into K : !axes.tensor<N:?, K:1, f32>
  %low = axes.constant -inf : !axes.tensor<f32>
  %2 = axes.max %1, %low : !axes.tensor<N:?, K:1, f32>
  %3 = axes.stop_gradient %2 : !axes.tensor<N:?, K:1, f32>
  %4 = axes.split %3 K into [] : !axes.tensor<N:?, f32>
  %5 = axes.sub %x, %4 : !axes.tensor<N:?, K:8, f32>
  %6 = axes.exp %5 : !axes.tensor<N:?, K:8, f32>
  %7 = axes.reduce sum %6 over [K] : !axes.tensor<N:?, f32>
  %8 = axes.merge %7 [] into K : !axes.tensor<N:?, K:1, f32>
  %9 = axes.split %8 K into [] : !axes.tensor<N:?, f32>
  %10 = axes.div %6, %9 : !axes.tensor<N:?, K:8, f32>
  func.return %10 : !axes.tensor<N:?, K:8, f32>
}

// -----

// A softmax may multiply by a reciprocal, and its reductions may list their axes in any order.
// CHECK-LABEL: func.func @softmax_by_reciprocal(
// CHECK-NEXT: axes.softmax %x over [N, K]
// CHECK-NEXT: func.return
func.func @softmax_by_reciprocal(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.reduce max %x over [K, N] : !axes.tensor<f32>
  %1 = axes.sub %x, %0 : !axes.tensor<N:2, K:8, f32>
  %2 = axes.exp %1 : !axes.tensor<N:2, K:8, f32>
  %3 = axes.reduce sum %2 over [N, K] : !axes.tensor<f32>
  %4 = axes.div %one, %3 : !axes.tensor<f32>
  %5 = axes.mul %4, %2 : !axes.tensor<N:2, K:8, f32>
  func.return %5 : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not a softmax: without the max, it overflows where a softmax does not.
// CHECK-LABEL: func.func @softmax_without_max(
// CHECK-NOT: axes.softmax
// CHECK: axes.div %e, %sum
func.func @softmax_without_max(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %e = axes.exp %x : !axes.tensor<N:2, K:8, f32>
  %sum = axes.reduce sum %e over [K] : !axes.tensor<N:2, f32>
  %0 = axes.div %e, %sum : !axes.tensor<N:2, K:8, f32>
  func.return %0 : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not a softmax: the max and the sum are over different axes.
// CHECK-LABEL: func.func @softmax_of_two_axes(
// CHECK-NOT: axes.softmax
// CHECK: axes.div %e, %sum
func.func @softmax_of_two_axes(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %max = axes.reduce max %x over [K] : !axes.tensor<N:2, f32>
  %shifted = axes.sub %x, %max : !axes.tensor<N:2, K:8, f32>
  %e = axes.exp %shifted : !axes.tensor<N:2, K:8, f32>
  %sum = axes.reduce sum %e over [N] : !axes.tensor<K:8, f32>
  %0 = axes.div %e, %sum : !axes.tensor<N:2, K:8, f32>
  func.return %0 : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not a softmax: the max is of another tensor.
// CHECK-LABEL: func.func @softmax_with_other_max(
// CHECK-NOT: axes.softmax
// CHECK: axes.div %e, %sum
func.func @softmax_with_other_max(%x: !axes.tensor<N:2, K:8, f32>, %z: !axes.tensor<N:2, K:8, f32>)
    -> !axes.tensor<N:2, K:8, f32> {
  %max = axes.reduce max %z over [K] : !axes.tensor<N:2, f32>
  %shifted = axes.sub %x, %max : !axes.tensor<N:2, K:8, f32>
  %e = axes.exp %shifted : !axes.tensor<N:2, K:8, f32>
  %sum = axes.reduce sum %e over [K] : !axes.tensor<N:2, f32>
  %0 = axes.div %e, %sum : !axes.tensor<N:2, K:8, f32>
  func.return %0 : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not a softmax: the sum leaves out what is masked.
// CHECK-LABEL: func.func @softmax_with_other_sum(
// CHECK-NOT: axes.softmax
// CHECK: axes.div %e, %sum
func.func @softmax_with_other_sum(%x: !axes.tensor<N:2, K:8, f32>, %mask: !axes.tensor<K:8, f32>)
    -> !axes.tensor<N:2, K:8, f32> {
  %max = axes.reduce max %x over [K] : !axes.tensor<N:2, f32>
  %shifted = axes.sub %x, %max : !axes.tensor<N:2, K:8, f32>
  %e = axes.exp %shifted : !axes.tensor<N:2, K:8, f32>
  %kept = axes.mul %e, %mask : !axes.tensor<N:2, K:8, f32>
  %sum = axes.reduce sum %kept over [K] : !axes.tensor<N:2, f32>
  %0 = axes.div %e, %sum : !axes.tensor<N:2, K:8, f32>
  func.return %0 : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not a softmax: the factor is not 1 over the sum.
// CHECK-LABEL: func.func @doubled_softmax(
// CHECK-NOT: axes.softmax
// CHECK: axes.mul %e, %share
func.func @doubled_softmax(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %max = axes.reduce max %x over [K] : !axes.tensor<N:2, f32>
  %shifted = axes.sub %x, %max : !axes.tensor<N:2, K:8, f32>
  %e = axes.exp %shifted : !axes.tensor<N:2, K:8, f32>
  %sum = axes.reduce sum %e over [K] : !axes.tensor<N:2, f32>
  %share = axes.div %two, %sum : !axes.tensor<N:2, f32>
  %0 = axes.mul %e, %share : !axes.tensor<N:2, K:8, f32>
  func.return %0 : !axes.tensor<N:2, K:8, f32>
}

// -----

// The softmax stays spelled out, since the exponential checks at run time that ?K is 8.
// CHECK-LABEL: func.func @checked_softmax(
// CHECK-NOT: axes.softmax
// CHECK: axes.div %e, %sum
func.func @checked_softmax(%x: !axes.tensor<K:?, f32>) -> !axes.tensor<K:8, f32> {
  %max = axes.reduce max %x over [K] : !axes.tensor<f32>
  %shifted = axes.sub %x, %max : !axes.tensor<K:?, f32>
  %e = axes.exp %shifted : !axes.tensor<K:8, f32>
  %sum = axes.reduce sum %e over [K] : !axes.tensor<f32>
  %0 = axes.div %e, %sum : !axes.tensor<K:8, f32>
  func.return %0 : !axes.tensor<K:8, f32>
}

// -----

// The softmax stays spelled out, since 16-bit floats are rounded at each step.
// CHECK-LABEL: func.func @half_softmax(
// CHECK-NOT: axes.softmax
// CHECK: axes.div %e, %sum
func.func @half_softmax(%x: !axes.tensor<K:8, f16>) -> !axes.tensor<K:8, f16> {
  %max = axes.reduce max %x over [K] : !axes.tensor<f16>
  %shifted = axes.sub %x, %max : !axes.tensor<K:8, f16>
  %e = axes.exp %shifted : !axes.tensor<K:8, f16>
  %sum = axes.reduce sum %e over [K] : !axes.tensor<f16>
  %0 = axes.div %e, %sum : !axes.tensor<K:8, f16>
  func.return %0 : !axes.tensor<K:8, f16>
}

// -----

// A layer norm is recognized as an exporter writes it, with axes of length 1, a power, and x centred twice.
// CHECK-LABEL: func.func @layer_norm(
// CHECK-NEXT: [[Y:%\w+]] = axes.normalize %x over [K] epsilon 1.0e-05
// CHECK-NEXT: axes.mul [[Y]], %gain
// CHECK-NEXT: func.return
func.func @layer_norm(%x: !axes.tensor<N:?, K:8, f32>, %gain: !axes.tensor<K:8, f32>) -> !axes.tensor<N:?, K:8, f32> {
  %eight = axes.constant 8.0 : !axes.tensor<f32>
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %epsilon = axes.constant 1.0e-5 : !axes.tensor<f32>
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:?, f32>
  %1 = axes.div %0, %eight : !axes.tensor<N:?, f32>
  %2 = axes.merge %1 [] into K : !axes.tensor<N:?, K:1, f32>
  %3 = axes.split %2 K into [] : !axes.tensor<N:?, f32>
  %4 = axes.sub %x, %3 : !axes.tensor<N:?, K:8, f32>
  %5 = axes.pow %4, %two : !axes.tensor<N:?, K:8, f32>
  %6 = axes.reduce sum %5 over [K] : !axes.tensor<N:?, f32>
  %7 = axes.merge %6 [] into K : !axes.tensor<N:?, K:1, f32>
  %8 = axes.div %7, %eight : !axes.tensor<N:?, K:1, f32>
  %9 = axes.add %8, %epsilon : !axes.tensor<N:?, K:1, f32>
  %10 = axes.sqrt %9 : !axes.tensor<N:?, K:1, f32>
  %11 = axes.split %10 K into [] : !axes.tensor<N:?, f32>
  %12 = axes.sub %x, %3 : !axes.tensor<N:?, K:8, f32>
  %13 = axes.div %12, %11 : !axes.tensor<N:?, K:8, f32>
  %14 = axes.mul %13, %gain : !axes.tensor<N:?, K:8, f32>
  func.return %14 : !axes.tensor<N:?, K:8, f32>
}

// -----

// A layer norm's means may be products with a rounded third, and its root may be a power.
// CHECK-LABEL: func.func @layer_norm_by_factors(
// CHECK-NEXT: axes.normalize %x over [K] epsilon 0.25
// CHECK-NEXT: func.return
func.func @layer_norm_by_factors(%x: !axes.tensor<K:3, f32>) -> !axes.tensor<K:3, f32> {
  %third = axes.constant 0.33333334 : !axes.tensor<f32>
  %epsilon = axes.constant 0.25 : !axes.tensor<f32>
  %power = axes.constant -0.5 : !axes.tensor<f32>
  %0 = axes.reduce sum %x over [K] : !axes.tensor<f32>
  %1 = axes.mul %third, %0 : !axes.tensor<f32>
  %2 = axes.sub %x, %1 : !axes.tensor<K:3, f32>
  %3 = axes.mul %2, %2 : !axes.tensor<K:3, f32>
  %4 = axes.reduce sum %3 over [K] : !axes.tensor<f32>
  %5 = axes.mul %4, %third : !axes.tensor<f32>
  %6 = axes.add %epsilon, %5 : !axes.tensor<f32>
  %7 = axes.pow %6, %power : !axes.tensor<f32>
  %8 = axes.mul %7, %2 : !axes.tensor<K:3, f32>
  func.return %8 : !axes.tensor<K:3, f32>
}

// -----

// A layer norm's count may be the length of a dynamic dimension.
// CHECK-LABEL: func.func @layer_norm_of_any_length(
// CHECK-NEXT: axes.normalize %x over [K] epsilon 0.25
// CHECK-NEXT: func.return
func.func @layer_norm_of_any_length(%x: !axes.tensor<K:?, f32>) -> !axes.tensor<K:?, f32> {
  %count = axes.length ?K : !axes.tensor<f32>
  %epsilon = axes.constant 0.25 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.reduce sum %x over [K] : !axes.tensor<f32>
  %1 = axes.div %0, %count : !axes.tensor<f32>
  %2 = axes.sub %x, %1 : !axes.tensor<K:?, f32>
  %3 = axes.mul %2, %2 : !axes.tensor<K:?, f32>
  %4 = axes.reduce sum %3 over [K] : !axes.tensor<f32>
  %5 = axes.div %4, %count : !axes.tensor<f32>
  %6 = axes.add %5, %epsilon : !axes.tensor<f32>
  %7 = axes.sqrt %6 : !axes.tensor<f32>
  %8 = axes.div %one, %7 : !axes.tensor<f32>
  %9 = axes.mul %2, %8 : !axes.tensor<K:?, f32>
  func.return %9 : !axes.tensor<K:?, f32>
}

// -----

// This is not a layer norm: the count is another axis's length.
// CHECK-LABEL: func.func @other_length(
// CHECK-NOT: axes.normalize
// CHECK: axes.div %c, %root
func.func @other_length(%x: !axes.tensor<N:2, K:?, f32>, %like: !axes.tensor<M:?, f32>) -> !axes.tensor<N:2, K:?, f32> {
  %count = axes.length ?M : !axes.tensor<f32>
  %sum = axes.reduce sum %x over [K] : !axes.tensor<N:2, f32>
  %mean = axes.div %sum, %count : !axes.tensor<N:2, f32>
  %c = axes.sub %x, %mean : !axes.tensor<N:2, K:?, f32>
  %squares = axes.mul %c, %c : !axes.tensor<N:2, K:?, f32>
  %total = axes.reduce sum %squares over [K] : !axes.tensor<N:2, f32>
  %variance = axes.div %total, %count : !axes.tensor<N:2, f32>
  %epsilon = axes.constant 1.0e-5 : !axes.tensor<f32>
  %spread = axes.add %variance, %epsilon : !axes.tensor<N:2, f32>
  %root = axes.sqrt %spread : !axes.tensor<N:2, f32>
  %y = axes.div %c, %root : !axes.tensor<N:2, K:?, f32>
  func.return %y : !axes.tensor<N:2, K:?, f32>
}

// -----

// This is not a layer norm: the squares are divided by one less than their count.
// CHECK-LABEL: func.func @unbiased_variance(
// CHECK-NOT: axes.normalize
// CHECK: axes.div %c, %root
func.func @unbiased_variance(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %seven = axes.constant 7.0 : !axes.tensor<f32>
  %eight = axes.constant 8.0 : !axes.tensor<f32>
  %sum = axes.reduce sum %x over [K] : !axes.tensor<N:2, f32>
  %mean = axes.div %sum, %eight : !axes.tensor<N:2, f32>
  %c = axes.sub %x, %mean : !axes.tensor<N:2, K:8, f32>
  %squares = axes.mul %c, %c : !axes.tensor<N:2, K:8, f32>
  %total = axes.reduce sum %squares over [K] : !axes.tensor<N:2, f32>
  %variance = axes.div %total, %seven : !axes.tensor<N:2, f32>
  %epsilon = axes.constant 1.0e-5 : !axes.tensor<f32>
  %spread = axes.add %variance, %epsilon : !axes.tensor<N:2, f32>
  %root = axes.sqrt %spread : !axes.tensor<N:2, f32>
  %y = axes.div %c, %root : !axes.tensor<N:2, K:8, f32>
  func.return %y : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not a layer norm: the mean and the variance are over different axes.
// CHECK-LABEL: func.func @variance_of_other_axis(
// CHECK-NOT: axes.normalize
// CHECK: axes.div %c, %root
func.func @variance_of_other_axis(%x: !axes.tensor<N:8, K:8, f32>) -> !axes.tensor<N:8, K:8, f32> {
  %eight = axes.constant 8.0 : !axes.tensor<f32>
  %sum = axes.reduce sum %x over [K] : !axes.tensor<N:8, f32>
  %mean = axes.div %sum, %eight : !axes.tensor<N:8, f32>
  %c = axes.sub %x, %mean : !axes.tensor<N:8, K:8, f32>
  %squares = axes.mul %c, %c : !axes.tensor<N:8, K:8, f32>
  %total = axes.reduce sum %squares over [N] : !axes.tensor<K:8, f32>
  %variance = axes.div %total, %eight : !axes.tensor<K:8, f32>
  %epsilon = axes.constant 1.0e-5 : !axes.tensor<f32>
  %spread = axes.add %variance, %epsilon : !axes.tensor<K:8, f32>
  %root = axes.sqrt %spread : !axes.tensor<K:8, f32>
  %y = axes.div %c, %root : !axes.tensor<N:8, K:8, f32>
  func.return %y : !axes.tensor<N:8, K:8, f32>
}

// -----

// This is not a layer norm: the squares are those of x itself.
// CHECK-LABEL: func.func @uncentred_squares(
// CHECK-NOT: axes.normalize
// CHECK: axes.div %c, %root
func.func @uncentred_squares(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %eight = axes.constant 8.0 : !axes.tensor<f32>
  %sum = axes.reduce sum %x over [K] : !axes.tensor<N:2, f32>
  %mean = axes.div %sum, %eight : !axes.tensor<N:2, f32>
  %c = axes.sub %x, %mean : !axes.tensor<N:2, K:8, f32>
  %squares = axes.mul %x, %x : !axes.tensor<N:2, K:8, f32>
  %total = axes.reduce sum %squares over [K] : !axes.tensor<N:2, f32>
  %variance = axes.div %total, %eight : !axes.tensor<N:2, f32>
  %epsilon = axes.constant 1.0e-5 : !axes.tensor<f32>
  %spread = axes.add %variance, %epsilon : !axes.tensor<N:2, f32>
  %root = axes.sqrt %spread : !axes.tensor<N:2, f32>
  %y = axes.div %c, %root : !axes.tensor<N:2, K:8, f32>
  func.return %y : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not a layer norm: the mean is of another tensor.
// CHECK-LABEL: func.func @mean_of_other(
// CHECK-NOT: axes.normalize
// CHECK: axes.div %c, %root
func.func @mean_of_other(%x: !axes.tensor<N:2, K:8, f32>, %z: !axes.tensor<N:2, K:8, f32>)
    -> !axes.tensor<N:2, K:8, f32> {
  %eight = axes.constant 8.0 : !axes.tensor<f32>
  %sum = axes.reduce sum %z over [K] : !axes.tensor<N:2, f32>
  %mean = axes.div %sum, %eight : !axes.tensor<N:2, f32>
  %c = axes.sub %x, %mean : !axes.tensor<N:2, K:8, f32>
  %squares = axes.mul %c, %c : !axes.tensor<N:2, K:8, f32>
  %total = axes.reduce sum %squares over [K] : !axes.tensor<N:2, f32>
  %variance = axes.div %total, %eight : !axes.tensor<N:2, f32>
  %epsilon = axes.constant 1.0e-5 : !axes.tensor<f32>
  %spread = axes.add %variance, %epsilon : !axes.tensor<N:2, f32>
  %root = axes.sqrt %spread : !axes.tensor<N:2, f32>
  %y = axes.div %c, %root : !axes.tensor<N:2, K:8, f32>
  func.return %y : !axes.tensor<N:2, K:8, f32>
}

// -----

// The layer norm stays spelled out, since `axes.normalize` needs a constant epsilon.
// CHECK-LABEL: func.func @run_time_epsilon(
// CHECK-NOT: axes.normalize
// CHECK: axes.div %c, %root
func.func @run_time_epsilon(%x: !axes.tensor<N:2, K:8, f32>, %epsilon: !axes.tensor<f32>)
    -> !axes.tensor<N:2, K:8, f32> {
  %eight = axes.constant 8.0 : !axes.tensor<f32>
  %sum = axes.reduce sum %x over [K] : !axes.tensor<N:2, f32>
  %mean = axes.div %sum, %eight : !axes.tensor<N:2, f32>
  %c = axes.sub %x, %mean : !axes.tensor<N:2, K:8, f32>
  %squares = axes.mul %c, %c : !axes.tensor<N:2, K:8, f32>
  %total = axes.reduce sum %squares over [K] : !axes.tensor<N:2, f32>
  %variance = axes.div %total, %eight : !axes.tensor<N:2, f32>
  %spread = axes.add %variance, %epsilon : !axes.tensor<N:2, f32>
  %root = axes.sqrt %spread : !axes.tensor<N:2, f32>
  %y = axes.div %c, %root : !axes.tensor<N:2, K:8, f32>
  func.return %y : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not a layer norm: epsilon is added to the standard deviation, and not to the variance.
// CHECK-LABEL: func.func @epsilon_outside_root(
// CHECK-NOT: axes.normalize
// CHECK: axes.div %c, %spread
func.func @epsilon_outside_root(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %eight = axes.constant 8.0 : !axes.tensor<f32>
  %sum = axes.reduce sum %x over [K] : !axes.tensor<N:2, f32>
  %mean = axes.div %sum, %eight : !axes.tensor<N:2, f32>
  %c = axes.sub %x, %mean : !axes.tensor<N:2, K:8, f32>
  %squares = axes.mul %c, %c : !axes.tensor<N:2, K:8, f32>
  %total = axes.reduce sum %squares over [K] : !axes.tensor<N:2, f32>
  %variance = axes.div %total, %eight : !axes.tensor<N:2, f32>
  %epsilon = axes.constant 1.0e-5 : !axes.tensor<f32>
  %root = axes.sqrt %variance : !axes.tensor<N:2, f32>
  %spread = axes.add %root, %epsilon : !axes.tensor<N:2, f32>
  %y = axes.div %c, %spread : !axes.tensor<N:2, K:8, f32>
  func.return %y : !axes.tensor<N:2, K:8, f32>
}

// -----

// GELU is recognized as an exporter writes it, with constants that have axes of length 1.
// CHECK-LABEL: func.func @gelu(
// CHECK-NEXT: [[Y:%\w+]] = axes.gelu %x :
// CHECK-NEXT: func.return [[Y]]
func.func @gelu(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %root = axes.constant 1.4142135 : !axes.tensor<U:1, f32>
  %0 = axes.split %root U into [] : !axes.tensor<f32>
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %1 = axes.div %x, %0 : !axes.tensor<N:2, K:8, f32>
  %2 = axes.erf %1 : !axes.tensor<N:2, K:8, f32>
  %3 = axes.add %2, %one : !axes.tensor<N:2, K:8, f32>
  %4 = axes.mul %x, %3 : !axes.tensor<N:2, K:8, f32>
  %5 = axes.mul %4, %half : !axes.tensor<N:2, K:8, f32>
  func.return %5 : !axes.tensor<N:2, K:8, f32>
}

// -----

// GELU's factor of a half may be inside the parentheses.
// CHECK-LABEL: func.func @gelu_regrouped(
// CHECK-NEXT: axes.gelu %x :
// CHECK-NEXT: func.return
func.func @gelu_regrouped(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %factor = axes.constant 0.70710677 : !axes.tensor<f32>
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %0 = axes.mul %factor, %x : !axes.tensor<N:2, K:8, f32>
  %1 = axes.erf %0 : !axes.tensor<N:2, K:8, f32>
  %2 = axes.mul %half, %1 : !axes.tensor<N:2, K:8, f32>
  %3 = axes.add %half, %2 : !axes.tensor<N:2, K:8, f32>
  %4 = axes.mul %3, %x : !axes.tensor<N:2, K:8, f32>
  func.return %4 : !axes.tensor<N:2, K:8, f32>
}

// -----

// In the tanh form, the cube may be a power, and x may have an axis of length 1 throughout.
// CHECK-LABEL: func.func @tanh_gelu(
// CHECK-NEXT: [[Y:%\w+]] = axes.gelu %x approximate
// CHECK-NEXT: axes.broadcast [[Y]]
// CHECK-NEXT: func.return
func.func @tanh_gelu(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, U:1, f32> {
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %three = axes.constant 3.0 : !axes.tensor<f32>
  %cubic = axes.constant 0.044715 : !axes.tensor<f32>
  %slope = axes.constant 0.7978846 : !axes.tensor<f32>
  %0 = axes.merge %x [] into U : !axes.tensor<N:2, K:8, U:1, f32>
  %1 = axes.pow %0, %three : !axes.tensor<N:2, K:8, U:1, f32>
  %2 = axes.mul %cubic, %1 : !axes.tensor<N:2, K:8, U:1, f32>
  %3 = axes.add %0, %2 : !axes.tensor<N:2, K:8, U:1, f32>
  %4 = axes.mul %slope, %3 : !axes.tensor<N:2, K:8, U:1, f32>
  %5 = axes.tanh %4 : !axes.tensor<N:2, K:8, U:1, f32>
  %6 = axes.add %one, %5 : !axes.tensor<N:2, K:8, U:1, f32>
  %7 = axes.mul %half, %0 : !axes.tensor<N:2, K:8, U:1, f32>
  %8 = axes.mul %7, %6 : !axes.tensor<N:2, K:8, U:1, f32>
  func.return %8 : !axes.tensor<N:2, K:8, U:1, f32>
}

// -----

// The tanh form's polynomial may have x factored out.
// CHECK-LABEL: func.func @tanh_gelu_factored(
// CHECK-NEXT: axes.gelu %x approximate
// CHECK-NEXT: func.return
func.func @tanh_gelu_factored(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %cubic = axes.constant 0.044715 : !axes.tensor<f32>
  %slope = axes.constant 0.7978846 : !axes.tensor<f32>
  %0 = axes.mul %x, %slope : !axes.tensor<N:2, K:8, f32>
  %1 = axes.mul %cubic, %x : !axes.tensor<N:2, K:8, f32>
  %2 = axes.mul %1, %x : !axes.tensor<N:2, K:8, f32>
  %3 = axes.add %one, %2 : !axes.tensor<N:2, K:8, f32>
  %4 = axes.mul %0, %3 : !axes.tensor<N:2, K:8, f32>
  %5 = axes.tanh %4 : !axes.tensor<N:2, K:8, f32>
  %6 = axes.add %one, %5 : !axes.tensor<N:2, K:8, f32>
  %7 = axes.mul %half, %x : !axes.tensor<N:2, K:8, f32>
  %8 = axes.mul %7, %6 : !axes.tensor<N:2, K:8, f32>
  func.return %8 : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not GELU: 1.41 is not near enough to the root of 2.
// CHECK-LABEL: func.func @rough_constant(
// CHECK-NOT: axes.gelu
// CHECK: axes.erf
// CHECK-NOT: axes.gelu
func.func @rough_constant(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %root = axes.constant 1.41 : !axes.tensor<f32>
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.div %x, %root : !axes.tensor<N:2, K:8, f32>
  %1 = axes.erf %0 : !axes.tensor<N:2, K:8, f32>
  %2 = axes.add %1, %one : !axes.tensor<N:2, K:8, f32>
  %3 = axes.mul %x, %2 : !axes.tensor<N:2, K:8, f32>
  %4 = axes.mul %3, %half : !axes.tensor<N:2, K:8, f32>
  func.return %4 : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not GELU: tanh is applied to the polynomial that goes with erf.
// CHECK-LABEL: func.func @tanh_for_erf(
// CHECK-NOT: axes.gelu
// CHECK: axes.tanh
// CHECK-NOT: axes.gelu
func.func @tanh_for_erf(%x: !axes.tensor<N:2, K:8, f32>) -> !axes.tensor<N:2, K:8, f32> {
  %root = axes.constant 1.4142135 : !axes.tensor<f32>
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.div %x, %root : !axes.tensor<N:2, K:8, f32>
  %1 = axes.tanh %0 : !axes.tensor<N:2, K:8, f32>
  %2 = axes.add %1, %one : !axes.tensor<N:2, K:8, f32>
  %3 = axes.mul %x, %2 : !axes.tensor<N:2, K:8, f32>
  %4 = axes.mul %3, %half : !axes.tensor<N:2, K:8, f32>
  func.return %4 : !axes.tensor<N:2, K:8, f32>
}

// -----

// This is not GELU: the value that is gated is not the one that the erf sees.
// CHECK-LABEL: func.func @gate_of_other(
// CHECK-NOT: axes.gelu
// CHECK: axes.erf
// CHECK-NOT: axes.gelu
func.func @gate_of_other(%x: !axes.tensor<N:2, K:8, f32>, %z: !axes.tensor<N:2, K:8, f32>)
    -> !axes.tensor<N:2, K:8, f32> {
  %root = axes.constant 1.4142135 : !axes.tensor<f32>
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.div %x, %root : !axes.tensor<N:2, K:8, f32>
  %1 = axes.erf %0 : !axes.tensor<N:2, K:8, f32>
  %2 = axes.add %1, %one : !axes.tensor<N:2, K:8, f32>
  %3 = axes.mul %z, %2 : !axes.tensor<N:2, K:8, f32>
  %4 = axes.mul %3, %half : !axes.tensor<N:2, K:8, f32>
  func.return %4 : !axes.tensor<N:2, K:8, f32>
}

// -----

// GELU stays spelled out, since the erf has another use and would be computed twice.
// CHECK-LABEL: func.func @erf_with_other_use(
// CHECK-NOT: axes.gelu
// CHECK: axes.erf
// CHECK-NOT: axes.gelu
func.func @erf_with_other_use(%x: !axes.tensor<N:2, K:8, f32>)
    -> (!axes.tensor<N:2, K:8, f32>, !axes.tensor<N:2, K:8, f32>) {
  %root = axes.constant 1.4142135 : !axes.tensor<f32>
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.div %x, %root : !axes.tensor<N:2, K:8, f32>
  %1 = axes.erf %0 : !axes.tensor<N:2, K:8, f32>
  %2 = axes.add %1, %one : !axes.tensor<N:2, K:8, f32>
  %3 = axes.mul %x, %2 : !axes.tensor<N:2, K:8, f32>
  %4 = axes.mul %3, %half : !axes.tensor<N:2, K:8, f32>
  func.return %1, %4 : !axes.tensor<N:2, K:8, f32>, !axes.tensor<N:2, K:8, f32>
}
