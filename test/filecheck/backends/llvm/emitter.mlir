// RUN: ngraph-opt %s --split-input-file -t 'llvm{target=x86-64-v3}' | filecheck %s
// RUN: ngraph-opt %s --split-input-file -t 'asm{target=aarch64}' | filecheck %s --check-prefix=ASM

// An entry function reads its parameters from slots. Its name is prefixed and escaped.
// CHECK: target triple = "x86_64-unknown-linux-gnu"
// CHECK-LABEL: define i32 @"ngraph.a$20$b"(ptr
// CHECK: load i64
// CHECK: load ptr
// CHECK: call void @"ngraph.exp"(
// CHECK: ret i32
// CHECK-LABEL: define internal void @"ngraph.exp"(ptr
// CHECK: store float
// ASM: ngraph.exp:
func.func @"a b"(%i: index, %out: memref<?xf32>) {
  func.call @exp(%i, %out) : (index, memref<?xf32>) -> ()
  func.return
}

func.func private @exp(%i: index, %out: memref<?xf32>) {
  %0 = arith.constant 1.0 : f32
  memref.store %0, %out[%i] : memref<?xf32>
  func.return
}

// -----

// Each distinct message has its own status, and an entry function returns at once.
// CHECK-LABEL: define i32 @"ngraph.checks"(
// CHECK: atomicrmw xchg {{.*}} i32 1
// CHECK: ret i32
// CHECK: atomicrmw xchg {{.*}} i32 2
// CHECK: atomicrmw xchg {{.*}} i32 1
func.func @checks(%a: i1, %b: i1, %c: i1) {
  loops.check %a else "first"
  loops.check %b else "second"
  loops.check %c else "first"
  func.return
}

// -----

// A parallel body becomes a function of its captures and the task's number.
// CHECK-LABEL: define i32 @"ngraph.tasks"(
// CHECK: call void {{.*}} @"ngraph.tasks.task"
// CHECK-LABEL: define internal void @"ngraph.tasks.task"(ptr {{.*}}, i64
// CHECK: store float
// ASM: ngraph.tasks.task:
func.func @tasks(%count: index, %x: f32, %out: memref<?xf32>) {
  loops.parallel %task in %count {
    memref.store %x, %out[%task] : memref<?xf32>
  }
  func.return
}

// -----

// Arithmetic carries no fast-math flags, and conversions to integers saturate.
// CHECK-LABEL: define i32 @"ngraph.lanes"(
func.func @lanes(%in: memref<?xf32>, %out: memref<?xi32>, %at: vector<8xindex>, %count: index) {
  %mask = vector.create_mask %count : vector<8xi1>
  // CHECK: call <8 x float> @"llvm.masked.gather
  %0 = loops.gather %in[%at] where %mask : vector<8xf32>
  // CHECK: fadd <8 x float>
  %1 = arith.addf %0, %0 : vector<8xf32>
  // CHECK: fptosi <8 x float>
  // CHECK: select {{.*}} 2147483647
  // ASM: fcvtzs
  %2 = loops.convert %1 : vector<8xi32>
  // CHECK: call void @"llvm.masked.scatter
  loops.scatter %2 to %out[%at] where %mask
  func.return
}
