// A round trip through the printer and the parser, for the print op of each level.

// RUN: ROUNDTRIP

// CHECK: axes.print %x as "a \22name\22"
// CHECK-NEXT: axes.print %x as "bits" of i4
func.func @axes(%x: !axes.tensor<N:?, u8>) {
  axes.print %x as "a \"name\""
  axes.print %x as "bits" of i4
  func.return
}

// -----

// CHECK: kernels.print %x as "x"
func.func @kernels(%x: !kernels.tensor<N:?, f32>) {
  kernels.print %x as "x"
  func.return
}

// -----

// CHECK: loops.print %x as "x" of u8 [N, F] (%n, %f)
// CHECK-NEXT: loops.print %x as "scalar" of bool [] ()
func.func @loops(%x: memref<?xi8>, %n: index, %f: index) {
  loops.print %x as "x" of u8 [N, F] (%n, %f)
  loops.print %x as "scalar" of bool [] ()
  func.return
}
