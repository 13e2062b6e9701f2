// RUN: ngraph-opt %s --split-input-file -p canonicalize | filecheck %s

// These ops are removed, since each leaves every float as it is, -0.0 and NaN included.
// CHECK-LABEL: func.func @neutral_floats(
// CHECK-NEXT: func.return %x
func.func @neutral_floats(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %zero = axes.constant 0.0 : !axes.tensor<f32>
  %minus_zero = axes.constant -0.0 : !axes.tensor<f32>
  %low = axes.constant -inf : !axes.tensor<f32>
  %high = axes.constant inf : !axes.tensor<f32>
  %0 = axes.add %minus_zero, %x : !axes.tensor<N:4, f32>
  %1 = axes.sub %0, %zero : !axes.tensor<N:4, f32>
  %2 = axes.max %1, %low : !axes.tensor<N:4, f32>
  %3 = axes.min %high, %2 : !axes.tensor<N:4, f32>
  %4 = axes.stop_gradient %3 : !axes.tensor<N:4, f32>
  func.return %4 : !axes.tensor<N:4, f32>
}

// -----

// These ops stay: the first two turn -0.0 into 0.0, the third negates, and the last keeps NaN.
// CHECK-LABEL: func.func @signed_zeros(
// CHECK: axes.add %x, %zero
// CHECK-NEXT: axes.sub %x, %minus_zero
// CHECK-NEXT: axes.sub %zero, %x
// CHECK-NEXT: axes.mul %x, %zero
func.func @signed_zeros(%x: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %zero = axes.constant 0.0 : !axes.tensor<f32>
  %minus_zero = axes.constant -0.0 : !axes.tensor<f32>
  %0 = axes.add %x, %zero : !axes.tensor<N:4, f32>
  %1 = axes.sub %x, %minus_zero : !axes.tensor<N:4, f32>
  %2 = axes.sub %zero, %x : !axes.tensor<N:4, f32>
  %3 = axes.mul %x, %zero : !axes.tensor<N:4, f32>
  func.return %0, %1, %2, %3
      : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// A min with the largest finite float stays, since it still clips infinity.
// CHECK-LABEL: func.func @finite_bound(
// CHECK: axes.min %x, %largest
func.func @finite_bound(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %largest = axes.constant 3.4028235e+38 : !axes.tensor<f32>
  %0 = axes.min %x, %largest : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// Integers have one zero and finite extremes, so more ops on them are identities.
// CHECK-LABEL: func.func @neutral_integers(
// CHECK-NEXT: func.return %x
func.func @neutral_integers(%x: !axes.tensor<N:4, i8>) -> !axes.tensor<N:4, i8> {
  %zero = axes.constant 0 : !axes.tensor<i8>
  %low = axes.constant -128 : !axes.tensor<i8>
  %high = axes.constant 127 : !axes.tensor<i8>
  %0 = axes.add %x, %zero : !axes.tensor<N:4, i8>
  %1 = axes.or %0, %zero : !axes.tensor<N:4, i8>
  %2 = axes.xor %zero, %1 : !axes.tensor<N:4, i8>
  %3 = axes.max %2, %low : !axes.tensor<N:4, i8>
  %4 = axes.min %3, %high : !axes.tensor<N:4, i8>
  func.return %4 : !axes.tensor<N:4, i8>
}

// -----

// An `and` with true is the identity on bools.
// CHECK-LABEL: func.func @and_true(
// CHECK-NEXT: func.return %x
func.func @and_true(%x: !axes.tensor<N:4, bool>) -> !axes.tensor<N:4, bool> {
  %true = axes.constant true : !axes.tensor<bool>
  %0 = axes.and %x, %true : !axes.tensor<N:4, bool>
  func.return %0 : !axes.tensor<N:4, bool>
}

// -----

// An `and` with 1 is not the identity on integers.
// CHECK-LABEL: func.func @and_one(
// CHECK: axes.and %x, %one
func.func @and_one(%x: !axes.tensor<N:4, i32>) -> !axes.tensor<N:4, i32> {
  %one = axes.constant 1 : !axes.tensor<i32>
  %0 = axes.and %x, %one : !axes.tensor<N:4, i32>
  func.return %0 : !axes.tensor<N:4, i32>
}

// -----

// The product with ones stays, since it checks at run time that ?N is 4.
// CHECK-LABEL: func.func @unproven(
// CHECK: axes.mul %x, %one
func.func @unproven(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %one = axes.constant 1.0 : !axes.tensor<N:4, f32>
  %0 = axes.mul %x, %one : !axes.tensor<N:?, f32>
  func.return %0 : !axes.tensor<N:?, f32>
}

// -----

// These round trips are removed, since each middle type holds every value.
// CHECK-LABEL: func.func @casts_through_wider(
// CHECK-NEXT: func.return %x, %i, %b
func.func @casts_through_wider(%x: !axes.tensor<N:4, f16>, %i: !axes.tensor<N:4, i32>, %b: !axes.tensor<N:4, bool>)
    -> (!axes.tensor<N:4, f16>, !axes.tensor<N:4, i32>, !axes.tensor<N:4, bool>) {
  %0 = axes.cast %x : !axes.tensor<N:4, f32>
  %1 = axes.cast %0 : !axes.tensor<N:4, f16>
  %2 = axes.cast %i : !axes.tensor<N:4, f64>
  %3 = axes.cast %2 : !axes.tensor<N:4, i32>
  %4 = axes.cast %b : !axes.tensor<N:4, u8>
  %5 = axes.cast %4 : !axes.tensor<N:4, bool>
  func.return %1, %3, %5 : !axes.tensor<N:4, f16>, !axes.tensor<N:4, i32>, !axes.tensor<N:4, bool>
}

// -----

// These round trips stay, since they round, drop the fraction, and lose low bits.
// CHECK-LABEL: func.func @casts_that_lose(
// CHECK-NEXT: axes.cast %x : !axes.tensor<N:4, f16>
// CHECK-NEXT: axes.cast
// CHECK-NEXT: axes.cast %x : !axes.tensor<N:4, i64>
// CHECK-NEXT: axes.cast
// CHECK-NEXT: axes.cast %i : !axes.tensor<N:4, f64>
// CHECK-NEXT: axes.cast
func.func @casts_that_lose(%x: !axes.tensor<N:4, f32>, %i: !axes.tensor<N:4, i64>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, i64>) {
  %0 = axes.cast %x : !axes.tensor<N:4, f16>
  %1 = axes.cast %0 : !axes.tensor<N:4, f32>
  %2 = axes.cast %x : !axes.tensor<N:4, i64>
  %3 = axes.cast %2 : !axes.tensor<N:4, f32>
  %4 = axes.cast %i : !axes.tensor<N:4, f64>
  %5 = axes.cast %4 : !axes.tensor<N:4, i64>
  func.return %1, %3, %5 : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, i64>
}

// -----

// Two casts are not merged: the second is to a third type, and saturates where one cast would wrap.
// CHECK-LABEL: func.func @cast_onwards(
// CHECK-NEXT: %float = axes.cast %x
// CHECK-NEXT: axes.cast %float : !axes.tensor<N:4, i8>
func.func @cast_onwards(%x: !axes.tensor<N:4, i16>) -> !axes.tensor<N:4, i8> {
  %float = axes.cast %x : !axes.tensor<N:4, f32>
  %0 = axes.cast %float : !axes.tensor<N:4, i8>
  func.return %0 : !axes.tensor<N:4, i8>
}

// -----

// A function that is its own inverse cancels when applied twice, even where negation wraps.
// CHECK-LABEL: func.func @involutions(
// CHECK-NEXT: func.return %x
func.func @involutions(%x: !axes.tensor<N:4, i32>) -> !axes.tensor<N:4, i32> {
  %0 = axes.neg %x : !axes.tensor<N:4, i32>
  %1 = axes.neg %0 : !axes.tensor<N:4, i32>
  %2 = axes.not %1 : !axes.tensor<N:4, i32>
  %3 = axes.not %2 : !axes.tensor<N:4, i32>
  func.return %3 : !axes.tensor<N:4, i32>
}

// -----

// The negations stay, since the first checks at run time that ?N is 4.
// CHECK-LABEL: func.func @checked_involution(
// CHECK-NEXT: %checked = axes.neg %x
// CHECK-NEXT: axes.neg %checked
func.func @checked_involution(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:4, f32> {
  %checked = axes.neg %x : !axes.tensor<N:4, f32>
  %0 = axes.neg %checked : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// Repeating an idempotent function adds nothing, but following it with another does.
// CHECK-LABEL: func.func @idempotent(
// CHECK-NEXT: [[RELU:%\w+]] = axes.relu %x
// CHECK-NEXT: [[FLOOR:%\w+]] = axes.floor [[RELU]]
// CHECK-NEXT: func.return [[FLOOR]]
func.func @idempotent(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.relu %x : !axes.tensor<N:4, f32>
  %1 = axes.relu %0 : !axes.tensor<N:4, f32>
  %2 = axes.floor %1 : !axes.tensor<N:4, f32>
  %3 = axes.floor %2 : !axes.tensor<N:4, f32>
  func.return %3 : !axes.tensor<N:4, f32>
}

// -----

// A second tanh stays, since tanh is not idempotent.
// CHECK-LABEL: func.func @not_idempotent(
// CHECK-NEXT: %once = axes.tanh %x
// CHECK-NEXT: axes.tanh %once
func.func @not_idempotent(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %once = axes.tanh %x : !axes.tensor<N:4, f32>
  %0 = axes.tanh %once : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// A max, a min or a where between a value and itself is that value.
// CHECK-LABEL: func.func @same_operands(
// CHECK-NEXT: func.return %x
func.func @same_operands(%c: !axes.tensor<N:4, bool>, %x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.max %x, %x : !axes.tensor<N:4, f32>
  %1 = axes.min %0, %0 : !axes.tensor<N:4, f32>
  %2 = axes.where %c, %1, %1 : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}

// -----

// x - x, x / x and x == x stay, since for NaN they are not 0, 1 and true.
// CHECK-LABEL: func.func @not_a_number(
// CHECK-NEXT: axes.sub %x, %x
// CHECK-NEXT: axes.div %x, %x
// CHECK-NEXT: axes.equal %x, %x
func.func @not_a_number(%x: !axes.tensor<N:4, f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, bool>) {
  %0 = axes.sub %x, %x : !axes.tensor<N:4, f32>
  %1 = axes.div %x, %x : !axes.tensor<N:4, f32>
  %2 = axes.equal %x, %x : !axes.tensor<N:4, bool>
  func.return %0, %1, %2 : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>, !axes.tensor<N:4, bool>
}

// -----

// A where on a constant becomes the chosen operand, broadcast to the axes of the other.
// CHECK-LABEL: func.func @constant_condition(
// CHECK-NEXT: [[WIDE:%\w+]] = axes.broadcast %y : !axes.tensor<N:4, f32>
// CHECK-NEXT: func.return %x, [[WIDE]]
func.func @constant_condition(%x: !axes.tensor<N:4, f32>, %y: !axes.tensor<f32>)
    -> (!axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>) {
  %true = axes.constant true : !axes.tensor<bool>
  %false = axes.constant false : !axes.tensor<bool>
  %0 = axes.where %true, %x, %y : !axes.tensor<N:4, f32>
  %1 = axes.where %false, %x, %y : !axes.tensor<N:4, f32>
  func.return %0, %1 : !axes.tensor<N:4, f32>, !axes.tensor<N:4, f32>
}

// -----

// A where stays if its constant condition chooses from both operands.
// CHECK-LABEL: func.func @mixed_condition(
// CHECK: axes.where %mask, %x, %y
func.func @mixed_condition(%x: !axes.tensor<N:2, f32>, %y: !axes.tensor<N:2, f32>) -> !axes.tensor<N:2, f32> {
  %mask = axes.constant [true, false] : !axes.tensor<N:2, bool>
  %0 = axes.where %mask, %x, %y : !axes.tensor<N:2, f32>
  func.return %0 : !axes.tensor<N:2, f32>
}

// -----

// Squares and cubes are multiplied out, and no other power.
// CHECK-LABEL: func.func @powers(
// CHECK: [[SQUARE:%\w+]] = axes.mul %x, %x
// CHECK-NEXT: [[PART:%\w+]] = axes.mul [[SQUARE]], [[SQUARE]]
// CHECK-NEXT: [[CUBE:%\w+]] = axes.mul [[PART]], [[SQUARE]]
// CHECK-NEXT: axes.pow [[CUBE]], %four
func.func @powers(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %three = axes.constant 3.0 : !axes.tensor<f32>
  %four = axes.constant 4.0 : !axes.tensor<f32>
  %0 = axes.pow %x, %two : !axes.tensor<N:4, f32>
  %1 = axes.pow %0, %three : !axes.tensor<N:4, f32>
  %2 = axes.pow %1, %four : !axes.tensor<N:4, f32>
  func.return %2 : !axes.tensor<N:4, f32>
}

// -----

// A root, a list of exponents and a constant base are not multiplied out.
// CHECK-LABEL: func.func @other_powers(
// CHECK: axes.pow %x, %half
// CHECK-NEXT: axes.pow %x, %list
// CHECK-NEXT: axes.pow %two, %x
func.func @other_powers(%x: !axes.tensor<N:2, f32>)
    -> (!axes.tensor<N:2, f32>, !axes.tensor<N:2, f32>, !axes.tensor<N:2, f32>) {
  %half = axes.constant 0.5 : !axes.tensor<f32>
  %list = axes.constant [2.0, 3.0] : !axes.tensor<N:2, f32>
  %two = axes.constant 2.0 : !axes.tensor<f32>
  %0 = axes.pow %x, %half : !axes.tensor<N:2, f32>
  %1 = axes.pow %x, %list : !axes.tensor<N:2, f32>
  %2 = axes.pow %two, %x : !axes.tensor<N:2, f32>
  func.return %0, %1, %2 : !axes.tensor<N:2, f32>, !axes.tensor<N:2, f32>, !axes.tensor<N:2, f32>
}

// -----

// The power stays, since it checks at run time that ?N is 4.
// CHECK-LABEL: func.func @checked_power(
// CHECK: axes.pow %x, %two
func.func @checked_power(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:4, f32> {
  %two = axes.constant 2.0 : !axes.tensor<N:4, f32>
  %0 = axes.pow %x, %two : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

// -----

// The second sum takes the operand order of the first, so that `cse` can merge them.
// CHECK-LABEL: func.func @aligned(
// CHECK-NEXT: axes.add %a, %b
// CHECK-NEXT: axes.add %a, %b
func.func @aligned(%a: !axes.tensor<f32>, %b: !axes.tensor<f32>) -> (!axes.tensor<f32>, !axes.tensor<f32>) {
  %0 = axes.add %a, %b : !axes.tensor<f32>
  %1 = axes.add %b, %a : !axes.tensor<f32>
  func.return %0, %1 : !axes.tensor<f32>, !axes.tensor<f32>
}

// -----

// No operands are swapped: a difference does not commute, and the product has no earlier one to match.
// CHECK-LABEL: func.func @not_aligned(
// CHECK-NEXT: axes.sub %a, %b
// CHECK-NEXT: axes.sub %b, %a
// CHECK-NEXT: axes.mul %b, %a
func.func @not_aligned(%a: !axes.tensor<f32>, %b: !axes.tensor<f32>)
    -> (!axes.tensor<f32>, !axes.tensor<f32>, !axes.tensor<f32>) {
  %0 = axes.sub %a, %b : !axes.tensor<f32>
  %1 = axes.sub %b, %a : !axes.tensor<f32>
  %2 = axes.mul %b, %a : !axes.tensor<f32>
  func.return %0, %1, %2 : !axes.tensor<f32>, !axes.tensor<f32>, !axes.tensor<f32>
}
