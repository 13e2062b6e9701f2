// RUN: ngraph-opt %s --split-input-file -p propagate-quantization | filecheck %s

// The pool and the reshape work on the codes, and the two conversions then cancel.
// CHECK-LABEL: func.func @pool(
// CHECK-NEXT: axes.pool max %q sliding [R:3 along H stride 2 pad (1, 1)] : !axes.tensor<H:4, u8>
// CHECK-NEXT: axes.split
// CHECK-NEXT: func.return
func.func @pool(%q: !axes.tensor<H:8, u8>) -> !axes.tensor<A:2, B:2, u8> {
  %s = axes.constant 0.1 : !axes.tensor<f32>
  %z = axes.constant 7 : !axes.tensor<u8>
  %0 = axes.dequantize %q, %s, %z : !axes.tensor<H:8, f32>
  %1 = axes.pool max %0 sliding [R:3 along H stride 2 pad (1, 1)] : !axes.tensor<H:4, f32>
  %2 = axes.split %1 H into [A, B] : !axes.tensor<A:2, B:2, f32>
  %3 = axes.quantize %2, %s, %z : !axes.tensor<A:2, B:2, u8>
  func.return %3 : !axes.tensor<A:2, B:2, u8>
}

// -----

// Under a negative scale the largest code is the least number, and a window of padding alone has no code.
// CHECK-LABEL: func.func @pools_that_stay(
// CHECK-COUNT-2: axes.pool max {{.*}}f32>
func.func @pools_that_stay(%q: !axes.tensor<H:8, u8>) -> (!axes.tensor<H:7, f32>, !axes.tensor<H:9, f32>) {
  %negative = axes.constant -0.1 : !axes.tensor<f32>
  %s = axes.constant 0.1 : !axes.tensor<f32>
  %z = axes.constant 7 : !axes.tensor<u8>
  %0 = axes.dequantize %q, %negative, %z : !axes.tensor<H:8, f32>
  %1 = axes.dequantize %q, %s, %z : !axes.tensor<H:8, f32>
  %2 = axes.pool max %0 sliding [R:2 along H] : !axes.tensor<H:7, f32>
  %3 = axes.pool max %1 sliding [R:2 along H pad (2, 0)] : !axes.tensor<H:9, f32>
  func.return %2, %3 : !axes.tensor<H:7, f32>, !axes.tensor<H:9, f32>
}

// -----

// CHECK-LABEL: func.func @concat(
// CHECK-NEXT: axes.quantize %a
// CHECK-NEXT: axes.quantize %b
// CHECK-NEXT: axes.concat {{.*}} : !axes.tensor<C:5, i8>
func.func @concat(%a: !axes.tensor<C:2, f32>, %b: !axes.tensor<C:3, f32>, %s: !axes.tensor<f32>,
    %z: !axes.tensor<i8>) -> !axes.tensor<C:5, i8> {
  %0 = axes.concat %a, %b along C : !axes.tensor<C:5, f32>
  %1 = axes.quantize %0, %s, %z : !axes.tensor<C:5, i8>
  func.return %1 : !axes.tensor<C:5, i8>
}
