// A round trip through the printer and the parser, for the ops of quantized products at each level.

// RUN: ROUNDTRIP

// CHECK-LABEL: func.func @axes(
// CHECK-NEXT: axes.quantize %x, %scale, %zero : !axes.tensor<N:8, u8>
// CHECK-NEXT: axes.unpack %q into half : !axes.tensor<N:8, half:2, u8>
// CHECK-NEXT: axes.dequantize %fields, %scale, %zero : !axes.tensor<N:8, half:2, f32>
// CHECK-NEXT: axes.softmax %y over [half] safe : !axes.tensor<N:8, half:2, f32>
func.func @axes(%x: !axes.tensor<N:8, f32>, %scale: !axes.tensor<N:8, f32>, %zero: !axes.tensor<u8>)
    -> !axes.tensor<N:8, half:2, f32> {
  %q = axes.quantize %x, %scale, %zero : !axes.tensor<N:8, u8>
  %fields = axes.unpack %q into half : !axes.tensor<N:8, half:2, u8>
  %y = axes.dequantize %fields, %scale, %zero : !axes.tensor<N:8, half:2, f32>
  %p = axes.softmax %y over [half] safe : !axes.tensor<N:8, half:2, f32>
  func.return %p : !axes.tensor<N:8, half:2, f32>
}

// CHECK-LABEL: func.func @kernels(
// CHECK: %wide = kernels.decode {
// CHECK: } : f32
func.func @kernels(%w: !kernels.tensor<N:8, f16>) -> !kernels.tensor<N:8, f32> {
  %y = kernels.kernel [N:8] -> (%out: !kernels.tensor<N:8, f32>) {
    %wide = kernels.decode {
      %half = kernels.read %w[N] : f16
      %cast = kernels.apply cast %half : f32
      kernels.yield %cast
    } : f32
    kernels.write %wide to %out[N]
  }
  func.return %y : !kernels.tensor<N:8, f32>
}

// CHECK-LABEL: func.func @loops(
// CHECK-NEXT: loops.dot [u8, i8] %left, %right onto %sums : vector<8xi32>
// CHECK-NEXT: loops.contract narrow [i8, i8] %n rows(%m) step %n panel %m step %n prefetch %m step %n onto(%once)
func.func @loops(%left: vector<4xi8>, %right: vector<32xi8>, %sums: vector<8xi32>, %m: memref<?xi8>, %n: index) {
  %once = loops.dot [u8, i8] %left, %right onto %sums : vector<8xi32>
  %all = loops.contract narrow [i8, i8] %n rows(%m) step %n panel %m step %n prefetch %m step %n onto(%once)
    : vector<8xi32>
  func.return
}
