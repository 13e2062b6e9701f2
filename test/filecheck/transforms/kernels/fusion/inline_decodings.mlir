// RUN: ngraph-opt %s --split-input-file -p decompose,axes-to-kernels,fuse-kernels,inline-decodings | filecheck %s

// The whole formula of a 4-bit weight moves into the product, and so does the widening of its scale.
// CHECK-LABEL: func.func @four_bits(
// CHECK: kernels.stage [B:80, J:16, F:2] reduce [sum]
// CHECK: kernels.decode {
// CHECK: kernels.index 4*F
// CHECK: kernels.read %packed[H, B, J] : ui8
// CHECK: kernels.read %halves[H, B] : f16
// CHECK: } : f32
// CHECK-NOT: kernels.kernel
func.func @four_bits(%x: !axes.tensor<N:?, B:80, J:16, F:2, f32>) -> !axes.tensor<N:?, H:64, f32> {
  %packed = axes.weight "codes" : !axes.tensor<H:64, B:80, J:16, u8>
  %halves = axes.weight "scales" : !axes.tensor<H:64, B:80, f16>
  %eight = axes.constant 8 : !axes.tensor<u8>
  %codes = axes.unpack %packed into F : !axes.tensor<H:64, B:80, J:16, F:2, u8>
  %scales = axes.cast %halves : !axes.tensor<H:64, B:80, f32>
  %w = axes.dequantize %codes, %scales, %eight : !axes.tensor<H:64, B:80, J:16, F:2, f32>
  %y = axes.dot %x, %w over [B, J, F] : !axes.tensor<N:?, H:64, f32>
  func.return %y : !axes.tensor<N:?, H:64, f32>
}

// -----

// A gather decodes only the rows that it reads.
// CHECK-LABEL: func.func @table(
// CHECK: kernels.lookup
// CHECK-NEXT: kernels.read %table[{{.*}}] : bf16
// CHECK-NEXT: kernels.apply cast
func.func @table(%ids: !axes.tensor<T:?, i64>) -> !axes.tensor<T:?, D:64, f32> {
  %table = axes.weight "table" : !axes.tensor<V:1000, D:64, bf16>
  %wide = axes.cast %table : !axes.tensor<V:1000, D:64, f32>
  %y = axes.gather %wide at %ids along [V] : !axes.tensor<T:?, D:64, f32>
  func.return %y : !axes.tensor<T:?, D:64, f32>
}

// -----

// A few weights are simply kept wide.
// CHECK-LABEL: func.func @small(
// CHECK-NOT: kernels.decode
func.func @small(%x: !axes.tensor<N:?, F:32, f32>) -> !axes.tensor<N:?, H:32, f32> {
  %halves = axes.weight "w" : !axes.tensor<F:32, H:32, f16>
  %w = axes.cast %halves : !axes.tensor<F:32, H:32, f32>
  %y = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:32, f32>
  func.return %y : !axes.tensor<N:?, H:32, f32>
}
