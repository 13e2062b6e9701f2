// RUN: ngraph-opt %s --split-input-file -p gather-constants | filecheck %s

// Five steps become one scale and one bias.
// CHECK-LABEL: func.func @chain(
// CHECK-NEXT: [[SCALE:%\w+]] = axes.constant 3.0
// CHECK-NEXT: [[SCALED:%\w+]] = axes.mul %x, [[SCALE]]
// CHECK-NEXT: [[BIAS:%\w+]] = axes.constant -0.5
// CHECK-NEXT: axes.add [[SCALED]], [[BIAS]]
// CHECK-NEXT: func.return
func.func @chain(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %three = axes.constant 3.0 : !axes.tensor<f32>
  %four = axes.constant 4.0 : !axes.tensor<f32>
  %0 = axes.mul %x, %two : !axes.tensor<N:?, f32>
  %1 = axes.add %0, %one : !axes.tensor<N:?, f32>
  %2 = axes.mul %1, %three : !axes.tensor<N:?, f32>
  %3 = axes.sub %2, %four : !axes.tensor<N:?, f32>
  %4 = axes.div %3, %two : !axes.tensor<N:?, f32>
  func.return %4 : !axes.tensor<N:?, f32>
}

// -----

// Nothing is left of a scale and its inverse.
// CHECK-LABEL: func.func @undone(
// CHECK-NEXT: func.return %x
func.func @undone(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %c = axes.constant 49.0 : !axes.tensor<f32>
  %0 = axes.mul %x, %c : !axes.tensor<N:4, f32>
  %1 = axes.div %0, %c : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// Two divisions become one division and not a product, since 49 * (1 / 49) is not 1.
// CHECK-LABEL: func.func @divisions(
// CHECK-NEXT: [[DIVISOR:%\w+]] = axes.constant -49.0
// CHECK-NEXT: axes.div %x, [[DIVISOR]]
// CHECK-NEXT: func.return
func.func @divisions(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %seven = axes.constant 7.0 : !axes.tensor<f32>
  %0 = axes.div %x, %seven : !axes.tensor<N:4, f32>
  %1 = axes.neg %0 : !axes.tensor<N:4, f32>
  %2 = axes.div %1, %seven : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}

// -----

// A scale of -1 with a bias is a subtraction.
// CHECK-LABEL: func.func @from_constant(
// CHECK-NEXT: [[BIAS:%\w+]] = axes.constant 3.0
// CHECK-NEXT: axes.sub [[BIAS]], %x
// CHECK-NEXT: func.return
func.func @from_constant(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %0 = axes.sub %one, %x : !axes.tensor<N:4, f32>
  %1 = axes.add %0, %two : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// A bias and then a scale stay, since their composition would still be two steps.
// CHECK-LABEL: func.func @no_shorter(
// CHECK: %centred = axes.sub %x, %mean
// CHECK-NEXT: axes.mul %centred, %gain
func.func @no_shorter(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %mean = axes.constant 5.0 : !axes.tensor<f32>
  %gain = axes.constant 3.0 : !axes.tensor<f32>
  %centred = axes.sub %x, %mean : !axes.tensor<N:4, f32>
  %0 = axes.mul %centred, %gain : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since a constant divided by x is not a scale of x.
// CHECK-LABEL: func.func @reciprocal(
// CHECK: %inverse = axes.div %two, %x
// CHECK-NEXT: axes.div %inverse, %two
func.func @reciprocal(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %inverse = axes.div %two, %x : !axes.tensor<N:4, f32>
  %0 = axes.div %inverse, %two : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since another use needs the first product anyway.
// CHECK-LABEL: func.func @other_use(
// CHECK: %first = axes.mul %x, %two
// CHECK-NEXT: axes.mul %first, %two
func.func @other_use(%x: !axes.tensor<N:4, f32>) -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %first = axes.mul %x, %two : !axes.tensor<N:4, f32>
  %0 = axes.mul %first, %two : !axes.tensor<N:4, f32>
  func.return %first, %0 : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since their product overflows f32, though a small x times each does not.
// CHECK-LABEL: func.func @overflow(
// CHECK: %first = axes.mul %x, %huge
// CHECK-NEXT: axes.mul %first, %huge
func.func @overflow(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %huge = axes.constant 1.0e+30 : !axes.tensor<f32>
  %first = axes.mul %x, %huge : !axes.tensor<N:4, f32>
  %0 = axes.mul %first, %huge : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since their product underflows f32.
// CHECK-LABEL: func.func @underflow(
// CHECK: %first = axes.mul %x, %tiny
// CHECK-NEXT: axes.mul %first, %tiny
func.func @underflow(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %tiny = axes.constant 1.0e-30 : !axes.tensor<f32>
  %first = axes.mul %x, %tiny : !axes.tensor<N:4, f32>
  %0 = axes.mul %first, %tiny : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since adding a large number and taking it away is a way to round.
// CHECK-LABEL: func.func @cancelling(
// CHECK: %first = axes.add %x, %large
// CHECK-NEXT: axes.sub %first, %large
func.func @cancelling(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %large = axes.constant 65536.0 : !axes.tensor<f32>
  %first = axes.add %x, %large : !axes.tensor<N:4, f32>
  %0 = axes.sub %first, %large : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since 1 + 1e-9 is 1, and the result must stay above zero.
// CHECK-LABEL: func.func @swallowed(
// CHECK: %rest = axes.sub %one, %p
// CHECK-NEXT: axes.add %rest, %epsilon
func.func @swallowed(%p: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %epsilon = axes.constant 1.0e-9 : !axes.tensor<f32>
  %rest = axes.sub %one, %p : !axes.tensor<N:4, f32>
  %0 = axes.add %rest, %epsilon : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since no finite bias stands in for an infinite one.
// CHECK-LABEL: func.func @infinite(
// CHECK: %first = axes.add %x, %low
// CHECK-NEXT: axes.add %first, %one
func.func @infinite(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %low = axes.constant -inf : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %first = axes.add %x, %low : !axes.tensor<N:4, f32>
  %0 = axes.add %first, %one : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since 16-bit floats are rounded at each step.
// CHECK-LABEL: func.func @halves(
// CHECK: %first = axes.mul %x, %three
// CHECK-NEXT: axes.mul %first, %three
func.func @halves(%x: !axes.tensor<N:4, f16>) -> !axes.tensor<N:4, f16> {
  %three = axes.constant 3.0 : !axes.tensor<f16>
  %first = axes.mul %x, %three : !axes.tensor<N:4, f16>
  %0 = axes.mul %first, %three : !axes.tensor<N:4, f16>
  func.return %0 : !axes.tensor<N:4, f16>
}

// -----

// The constants are not combined, since an integer division drops a remainder.
// CHECK-LABEL: func.func @integer_division(
// CHECK: %half = axes.div %x, %two
// CHECK-NEXT: axes.mul %half, %two
func.func @integer_division(%x: !axes.tensor<N:4, i32>) -> !axes.tensor<N:4, i32> {
  %two = axes.constant 2 : !axes.tensor<i32>
  %half = axes.div %x, %two : !axes.tensor<N:4, i32>
  %0 = axes.mul %half, %two : !axes.tensor<N:4, i32>
  func.return %0 : !axes.tensor<N:4, i32>
}

// -----

// The constants are not combined, since one bit can move a floor, a comparison, a remainder or a cast by a whole
// step.
// CHECK-LABEL: func.func @ahead_of_steps(
// CHECK: %a = axes.mul %x, %c
// CHECK-NEXT: axes.mul %a, %c
// CHECK: %b = axes.mul %x, %c
// CHECK-NEXT: axes.mul %b, %c
// CHECK: %d = axes.mul %x, %c
// CHECK-NEXT: axes.mul %d, %c
// CHECK: %e = axes.mul %x, %c
// CHECK-NEXT: axes.mul %e, %c
func.func @ahead_of_steps(%x: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, bool>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, i32>) {
  %c = axes.constant 0.1 : !axes.tensor<f32>
  %a = axes.mul %x, %c : !axes.tensor<N:4, f32>
  %0 = axes.mul %a, %c : !axes.tensor<N:4, f32>
  %1 = axes.floor %0 : !axes.tensor<N:4, f32>
  %b = axes.mul %x, %c : !axes.tensor<N:4, f32>
  %2 = axes.mul %b, %c : !axes.tensor<N:4, f32>
  %3 = axes.less %2, %x : !axes.tensor<N:4, bool>
  %d = axes.mul %x, %c : !axes.tensor<N:4, f32>
  %4 = axes.mul %d, %c : !axes.tensor<N:4, f32>
  %5 = axes.mod %4, %c : !axes.tensor<N:4, f32>
  %e = axes.mul %x, %c : !axes.tensor<N:4, f32>
  %6 = axes.mul %e, %c : !axes.tensor<N:4, f32>
  %7 = axes.cast %6 : !axes.tensor<N:4, i32>
  func.return %1, %3, %5, %7
      : !axes.tensor<N:4, f32>, !axes.tensor<N:4, bool>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, i32>
}

// -----

// The constants are not combined, since views and other elementwise ops pass a changed last bit on to the
// discontinuity.
// CHECK-LABEL: func.func @far_ahead_of_step(
// CHECK: %first = axes.mul %x, %c
// CHECK-NEXT: axes.mul %first, %c
func.func @far_ahead_of_step(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<M:4, f32> {
  %c = axes.constant 0.1 : !axes.tensor<f32>
  %first = axes.mul %x, %c : !axes.tensor<N:4, f32>
  %0 = axes.mul %first, %c : !axes.tensor<N:4, f32>
  %1 = axes.abs %0 : !axes.tensor<N:4, f32>
  %2 = axes.rename %1 [N] to [M] : !axes.tensor<M:4, f32>
  %3 = axes.floor %2 : !axes.tensor<M:4, f32>
  func.return %3 : !axes.tensor<M:4, f32>
}

// -----

// The constants in the two operands of a sum are combined.
// CHECK-LABEL: func.func @across(
// CHECK-DAG: [[SUM:%\w+]] = axes.add %x, %y
// CHECK-DAG: [[THREE:%\w+]] = axes.constant 3.0
// CHECK-NEXT: axes.add [[SUM]], [[THREE]]
// CHECK-NEXT: func.return
func.func @across(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %0 = axes.add %x, %one : !axes.tensor<N:4, f32>
  %1 = axes.add %two, %y : !axes.tensor<N:4, f32>
  %2 = axes.add %0, %1 : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}

// -----

// A constant is found below another operand, and may be a list.
// CHECK-LABEL: func.func @listed(
// CHECK-DAG: [[PRODUCT:%\w+]] = axes.mul %x, %y
// CHECK-DAG: [[BOTH:%\w+]] = axes.constant [8.0, 15.0]
// CHECK-NEXT: axes.mul [[PRODUCT]], [[BOTH]]
// CHECK-NEXT: func.return
func.func @listed(%x: !axes.tensor<N:2, f32>, %y: !axes.tensor<N:2, f32>) -> !axes.tensor<N:2, f32> {
  %a = axes.constant [2.0, 3.0] : !axes.tensor<N:2, f32>
  %b = axes.constant [4.0, 5.0] : !axes.tensor<N:2, f32>
  %0 = axes.mul %x, %a : !axes.tensor<N:2, f32>
  %1 = axes.mul %0, %y : !axes.tensor<N:2, f32>
  %2 = axes.mul %1, %b : !axes.tensor<N:2, f32>
  func.return %2 : !axes.tensor<N:2, f32>
}

// -----

// Integer constants are combined, since integers wrap to the same sum in any order.
// CHECK-LABEL: func.func @wrapping(
// CHECK-NEXT: [[BOTH:%\w+]] = axes.constant -56
// CHECK-NEXT: axes.add %x, [[BOTH]]
// CHECK-NEXT: func.return
func.func @wrapping(%x: !axes.tensor<N:4, i8>) -> !axes.tensor<N:4, i8> {
  %c = axes.constant 100 : !axes.tensor<i8>
  %0 = axes.add %x, %c : !axes.tensor<N:4, i8>
  %1 = axes.add %0, %c : !axes.tensor<N:4, i8>
  func.return %1 : !axes.tensor<N:4, i8>
}

// -----

// A max does not round, so the constants' values need not be known.
// CHECK-LABEL: func.func @exact_with_weights(
// CHECK: [[BOTH:%\w+]] = axes.max %a, %b
// CHECK-NEXT: axes.max %x, [[BOTH]]
func.func @exact_with_weights(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %a = axes.weight "a" : !axes.tensor<N:4, f32>
  %b = axes.weight "b" : !axes.tensor<N:4, f32>
  %0 = axes.max %x, %a : !axes.tensor<N:4, f32>
  %1 = axes.max %0, %b : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since they are weights, whose unknown values might cancel.
// CHECK-LABEL: func.func @unknown_weights(
// CHECK: %first = axes.add %x, %a
// CHECK-NEXT: axes.add %first, %b
func.func @unknown_weights(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %a = axes.weight "a" : !axes.tensor<N:4, f32>
  %b = axes.weight "b" : !axes.tensor<N:4, f32>
  %first = axes.add %x, %a : !axes.tensor<N:4, f32>
  %0 = axes.add %first, %b : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since each constant takes a large offset off its own operand.
// CHECK-LABEL: func.func @centring(
// CHECK: %a = axes.add %x, %offset
// CHECK-NEXT: %b = axes.add %y, %offset
// CHECK-NEXT: axes.add %a, %b
func.func @centring(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %offset = axes.constant -100000.0 : !axes.tensor<f32>
  %a = axes.add %x, %offset : !axes.tensor<N:4, f32>
  %b = axes.add %y, %offset : !axes.tensor<N:4, f32>
  %0 = axes.add %a, %b : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The constants are not combined, since one pair of their elements cancels.
// CHECK-LABEL: func.func @one_element_cancels(
// CHECK: %first = axes.add %x, %a
// CHECK-NEXT: axes.add %first, %b
func.func @one_element_cancels(%x: !axes.tensor<N:2, f32>) -> !axes.tensor<N:2, f32> {
  %a = axes.constant [1.0, 2.0] : !axes.tensor<N:2, f32>
  %b = axes.constant [1.0, -2.0] : !axes.tensor<N:2, f32>
  %first = axes.add %x, %a : !axes.tensor<N:2, f32>
  %0 = axes.add %first, %b : !axes.tensor<N:2, f32>
  func.return %0 : !axes.tensor<N:2, f32>
}

// -----

// The constants are not combined, since their sum would be a whole matrix.
// CHECK-LABEL: func.func @row_and_column(
// CHECK: %first = axes.add %x, %row
// CHECK-NEXT: axes.add %first, %column
func.func @row_and_column(%x: !axes.tensor<N:2, F:2, i32>) -> !axes.tensor<N:2, F:2, i32> {
  %row = axes.constant [1, 2] : !axes.tensor<F:2, i32>
  %column = axes.constant [3, 4] : !axes.tensor<N:2, i32>
  %first = axes.add %x, %row : !axes.tensor<N:2, F:2, i32>
  %0 = axes.add %first, %column : !axes.tensor<N:2, F:2, i32>
  func.return %0 : !axes.tensor<N:2, F:2, i32>
}

// -----

// The constants are not combined, since a max and a min do not reassociate with each other.
// CHECK-LABEL: func.func @two_functions(
// CHECK: %first = axes.max %x, %low
// CHECK-NEXT: axes.min %first, %high
func.func @two_functions(%x: !axes.tensor<N:4, i32>) -> !axes.tensor<N:4, i32> {
  %low = axes.constant 0 : !axes.tensor<i32>
  %high = axes.constant 6 : !axes.tensor<i32>
  %first = axes.max %x, %low : !axes.tensor<N:4, i32>
  %0 = axes.min %first, %high : !axes.tensor<N:4, i32>
  func.return %0 : !axes.tensor<N:4, i32>
}

// -----

// The constants are not combined, since the first product checks at run time that ?N is 4.
// CHECK-LABEL: func.func @checked(
// CHECK: %first = axes.mul %x, %two
// CHECK-NEXT: axes.mul %first, %two
func.func @checked(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:4, f32> {
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %first = axes.mul %x, %two : !axes.tensor<N:4, f32>
  %0 = axes.mul %first, %two : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// Constants with no elements have no largest one.
// CHECK-LABEL: func.func @empty(
// CHECK-NEXT: axes.constant
// CHECK-NOT: axes.constant
// CHECK: axes.add %x,
// CHECK-NEXT: func.return
func.func @empty(%x: !axes.tensor<N:0, f32>) -> !axes.tensor<N:0, f32> {
  %none = axes.constant [] : !axes.tensor<N:0, f32>
  %0 = axes.add %x, %none : !axes.tensor<N:0, f32>
  %1 = axes.add %0, %none : !axes.tensor<N:0, f32>
  func.return %1 : !axes.tensor<N:0, f32>
}

// -----

// The constants are not combined, since a concat passes a changed bit on to a floor, as a view does.
// CHECK-LABEL: func.func @concat_ahead_of_step(
// CHECK: %first = axes.div %x, %a
// CHECK-NEXT: axes.mul %first, %b
func.func @concat_ahead_of_step(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:8, f32> {
  %a = axes.constant 49.0 : !axes.tensor<f32>
  %b = axes.constant 7.0 : !axes.tensor<f32>
  %first = axes.div %x, %a : !axes.tensor<N:4, f32>
  %0 = axes.mul %first, %b : !axes.tensor<N:4, f32>
  %1 = axes.concat %0, %x along N : !axes.tensor<N:8, f32>
  %2 = axes.floor %1 : !axes.tensor<N:8, f32>
  func.return %2 : !axes.tensor<N:8, f32>
}

// -----

// The constants are not combined ahead of a root. At x = 21 this is sqrt(0), but x * (-3 / 21) + 3 is below 0.
// CHECK-LABEL: func.func @ahead_of_root(
// CHECK: %share = axes.div %x, %whole
// CHECK-NEXT: %rest = axes.sub %one, %share
// CHECK-NEXT: axes.mul %rest, %three
func.func @ahead_of_root(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %whole = axes.constant 21.0 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %three = axes.constant 3.0 : !axes.tensor<f32>
  %share = axes.div %x, %whole : !axes.tensor<N:4, f32>
  %rest = axes.sub %one, %share : !axes.tensor<N:4, f32>
  %0 = axes.mul %rest, %three : !axes.tensor<N:4, f32>
  %1 = axes.sqrt %0 : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// A large bias centres its operand exactly. Scaled first, it would be rounded before it cancels.
// CHECK-LABEL: func.func @centred(
// CHECK: axes.mul %x, %two
// CHECK-NEXT: axes.sub
// CHECK-NEXT: axes.div
func.func @centred(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %mean = axes.constant 200000.0 : !axes.tensor<f32>
  %three = axes.constant 3.0 : !axes.tensor<f32>
  %0 = axes.mul %x, %two : !axes.tensor<N:4, f32>
  %1 = axes.sub %0, %mean : !axes.tensor<N:4, f32>
  %2 = axes.div %1, %three : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}
