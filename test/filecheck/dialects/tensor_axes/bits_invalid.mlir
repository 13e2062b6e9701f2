// The errors for invalid uses of bitcasts and storage types.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.bitcast: cannot read the bits of f32 as u16
  %0 = axes.bitcast %x : !axes.tensor<u16>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<u8>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.bitcast: cannot read the bits of u8 as bool
  %0 = axes.bitcast %x : !axes.tensor<bool>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<i4>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.add: i4 is for storage alone; read its bits with axes.bitcast
  %0 = axes.add %x, %x : !axes.tensor<i4>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.cast: f8e5m2 is for storage alone; read its bits with axes.bitcast
  %0 = axes.cast %x : !axes.tensor<f8e5m2>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: axes.constant: u2 is for storage alone; read its bits with axes.bitcast
  %0 = axes.constant 1 : !axes.tensor<u2>
  func.return
}
