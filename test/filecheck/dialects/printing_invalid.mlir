// The errors for invalid uses of the print op of each level.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<N:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.print: only u8 can stand for another type, one of i2, i4
  axes.print %x as "x" of i4
  func.return
}

// -----

func.func @f(%x: !kernels.tensor<N:4, u8>) {
  // CHECK: :[[# @LINE + 1]]:3: kernels.print: only u8 can stand for another type, one of i2, i4
  kernels.print %x as "x" of f64
  func.return
}

// -----

func.func @f(%x: memref<?xi8>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.print: memory of i8 does not hold elements of type f32
  loops.print %x as "x" of f32 [] ()
  func.return
}

// -----

func.func @f(%x: memref<?xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.print: needs one length for each axis that it names
  loops.print %x as "x" of f32 [N] ()
  func.return
}
