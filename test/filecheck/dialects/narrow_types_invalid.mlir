// The errors for invalid uses of the ops of quantized products.

// RUN: DIAGNOSTICS | filecheck %s

// CHECK: its codes may have at most 16 bits, but are i32
func.func @f(%x: !axes.tensor<f32>, %z: !axes.tensor<i32>) {
  %0 = axes.quantize %x, %x, %z : !axes.tensor<i32>
  func.return
}

// -----

// CHECK: takes numbers and scales of f32, not f64
func.func @f(%x: !axes.tensor<f64>, %z: !axes.tensor<u8>) {
  %0 = axes.quantize %x, %x, %z : !axes.tensor<u8>
  func.return
}

// -----

// CHECK: has no axis 'C'
func.func @f(%x: !axes.tensor<f32>, %z: !axes.tensor<C:4, u8>) {
  %0 = axes.quantize %x, %x, %z : !axes.tensor<C:4, u8>
  func.return
}

// -----

// CHECK: its scale must be f32 or i32, but is f16
func.func @f(%s: !axes.tensor<f16>, %q: !axes.tensor<u8>) {
  %0 = axes.dequantize %q, %s, %q : !axes.tensor<f16>
  func.return
}

// -----

// CHECK: its result must have an axis 'F' of length 2, 4 or 8
func.func @f(%q: !axes.tensor<u8>) {
  %0 = axes.unpack %q into F : !axes.tensor<F:3, u8>
  func.return
}

// -----

// CHECK: takes a tensor of u8 that has no axis 'F'
func.func @f(%q: !axes.tensor<i8>) {
  %0 = axes.unpack %q into F : !axes.tensor<F:2, u8>
  func.return
}

// -----

// CHECK: its two operands must be bytes, u8 or i8, or both bf16
func.func @f(%a: vector<4xi8>, %b: vector<32xi8>, %s: vector<8xi32>) {
  %0 = loops.dot [u8, bf16] %a, %b onto %s : vector<8xi32>
  func.return
}

// -----

// CHECK: its operands must be held as i16, and its sums as f32
func.func @f(%a: vector<4xi8>, %b: vector<32xi8>, %s: vector<8xi32>) {
  %0 = loops.dot [bf16, bf16] %a, %b onto %s : vector<8xi32>
  func.return
}

// -----

// CHECK: a row of its sums must have 4 lanes, or a higher power of two
func.func @f(%a: vector<4xi8>, %b: vector<24xi8>, %s: vector<6xi32>) {
  %0 = loops.dot [u8, i8] %a, %b onto %s : vector<6xi32>
  func.return
}

// -----

// CHECK: it takes one group on the left, and one for each sum on the right
func.func @f(%a: vector<4xi8>, %b: vector<16xi8>, %s: vector<8xi32>) {
  %0 = loops.dot [u8, i8] %a, %b onto %s : vector<8xi32>
  func.return
}
