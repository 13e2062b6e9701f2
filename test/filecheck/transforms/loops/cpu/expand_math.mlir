// RUN: ngraph-opt %s --split-input-file -p expand-math | filecheck %s

// CHECK-LABEL: func.func @exp(
// CHECK-NEXT: func.call @exp_8xf32(%x)
// CHECK: func.func private @exp_8xf32(
// CHECK-NOT: math.exp
// CHECK: math.fma {{.*}} : vector<8xf32>
// CHECK: arith.shli
// CHECK-NOT: math.exp
func.func @exp(%x: vector<8xf32>, %out: memref<?xf32>, %i: index) {
  %0 = math.exp %x : vector<8xf32>
  vector.store %0, %out[%i] : memref<?xf32>, vector<8xf32>
  func.return
}

// -----

// CHECK-LABEL: func.func @log(
// CHECK-NEXT: func.call @log_8xf32(%x)
// CHECK: func.func private @log_8xf32(
// CHECK-NOT: math.log
// CHECK: arith.bitcast
// CHECK: math.fma
// CHECK-NOT: math.log
func.func @log(%x: vector<8xf32>, %out: memref<?xf32>, %i: index) {
  %0 = math.log %x : vector<8xf32>
  vector.store %0, %out[%i] : memref<?xf32>, vector<8xf32>
  func.return
}

// -----

// The exponential inside is expanded too.
// CHECK-LABEL: func.func @tanh(
// CHECK-NEXT: func.call @tanh_8xf32(%x)
// CHECK: func.func private @tanh_8xf32(
// CHECK-NOT: math.{{tanh|exp}}
// CHECK: math.copysign %{{\w+}}, %0
// CHECK-NEXT: func.return
func.func @tanh(%x: vector<8xf32>, %out: memref<?xf32>, %i: index) {
  %0 = math.tanh %x : vector<8xf32>
  vector.store %0, %out[%i] : memref<?xf32>, vector<8xf32>
  func.return
}

// -----

// CHECK-LABEL: func.func @erf(
// CHECK-NEXT: func.call @erf_8xf32(%x)
// CHECK: func.func private @erf_8xf32(
// CHECK-NOT: math.erf
// CHECK: arith.divf
// CHECK: math.copysign %{{\w+}}, %0
// CHECK-NEXT: func.return
func.func @erf(%x: vector<8xf32>, %out: memref<?xf32>, %i: index) {
  %0 = math.erf %x : vector<8xf32>
  vector.store %0, %out[%i] : memref<?xf32>, vector<8xf32>
  func.return
}

// -----

// CHECK-LABEL: func.func @scalar(
// CHECK-NEXT: func.call @exp_1xf32(%x)
// CHECK: func.func private @exp_1xf32(
// CHECK-NOT: math.exp
// CHECK: math.fma {{.*}} : f32
// CHECK-NOT: math.exp
func.func @scalar(%x: f32, %out: memref<?xf32>, %i: index) {
  %0 = math.exp %x : f32
  memref.store %0, %out[%i] : memref<?xf32>
  func.return
}

// -----

// What has no approximation is left for libm.
// CHECK-LABEL: func.func @doubles(
// CHECK-NEXT: math.erf %x
func.func @doubles(%x: vector<4xf64>, %out: memref<?xf64>, %i: index) {
  %0 = math.erf %x : vector<4xf64>
  vector.store %0, %out[%i] : memref<?xf64>, vector<4xf64>
  func.return
}

// -----

// Only an angle that is too large to reduce goes to libm.
// CHECK-LABEL: func.func @sin(
// CHECK-NEXT: func.call @sin_8xf32(%x)
// CHECK: scf.if
// CHECK-NEXT: math.sin
func.func @sin(%x: vector<8xf32>, %out: memref<?xf32>, %i: index) {
  %0 = math.sin %x : vector<8xf32>
  vector.store %0, %out[%i] : memref<?xf32>, vector<8xf32>
  func.return
}

// -----

// A polynomial is written once, however often it is used.
// CHECK-LABEL: func.func @twice(
// CHECK-COUNT-2: func.call @exp_8xf32(
// CHECK: func.func private @exp_8xf32(
// CHECK-NOT: func.func
func.func @twice(%x: vector<8xf32>, %out: memref<?xf32>, %i: index) {
  %0 = math.exp %x : vector<8xf32>
  %1 = math.exp %0 : vector<8xf32>
  vector.store %1, %out[%i] : memref<?xf32>, vector<8xf32>
  func.return
}
