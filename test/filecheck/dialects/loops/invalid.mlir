// The errors for invalid uses of the ops of the loops dialect.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%n: index) {
  // CHECK: :[[# @LINE + 1]]:3: loops.parallel: its body must take the task's number, an index
  "loops.parallel"(%n) ({
  ^body(%task: i32):
  }) : (index) -> ()
  func.return
}

// -----

func.func @f(%a: f32) {
  // CHECK: :[[# @LINE + 1]]:3: loops.compare: cannot compare f32 and f32 by slt
  %0 = loops.compare slt %a, %a : i1
  func.return
}

// -----

func.func @f(%a: i32, %b: i64) {
  // CHECK: :[[# @LINE + 1]]:3: loops.compare: cannot compare i32 and i64 by eq
  %0 = loops.compare eq %a, %b : i1
  func.return
}

// -----

func.func @f(%a: vector<8xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.compare: the result must have one i1 for each lane of vector<8xf32>
  %0 = loops.compare olt %a, %a : i1
  func.return
}

// -----

func.func @f(%c: i1, %a: vector<8xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.select: the condition must have one i1 for each lane of vector<8xf32>
  %0 = loops.select %c, %a, %a : vector<8xf32>
  func.return
}

// -----

func.func @f(%c: i1, %a: f32, %b: f64) {
  // CHECK: :[[# @LINE + 1]]:3: loops.select: both choices must have the result's type
  %0 = loops.select %c, %a, %b : f32
  func.return
}

// -----

func.func @f(%a: vector<8xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.convert: the result must have one i32 for each lane of vector<8xf32>
  %0 = loops.convert %a : vector<4xi32>
  func.return
}

// -----

func.func @f(%m: memref<?xf32>, %at: vector<8xindex>, %on: vector<4xi1>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.gather: the mask must have one i1 for each lane of vector<8xf32>
  %0 = loops.gather %m[%at] where %on : vector<8xf32>
  func.return
}

// -----

func.func @f(%m: memref<?xf32>, %at: vector<8xi32>, %on: vector<8xi1>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.gather: the offsets must have one index for each lane of vector<8xf32>
  %0 = loops.gather %m[%at] where %on : vector<8xf32>
  func.return
}

// -----

func.func @f(%m: memref<?xf32>, %at: vector<8xindex>, %on: vector<8xi1>, %v: vector<8xf64>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.scatter: the values must have one f32 for each lane of vector<8xindex>
  loops.scatter %v to %m[%at] where %on
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: loops.data: the data and the memref must have one element type
%0 = loops.data dense<0.0> : tensor<4xf32> as memref<?xf64>

// -----

func.func @f(%n: index, %m: memref<?xf32>, %s: vector<8xf32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: loops.contract: needs one sum and one result for each row, all of one vector type
  %0 = loops.contract %n rows(%m) step %n panel %m step %n prefetch %m step %n onto(%s) : vector<4xf32>
  func.return
}

// -----

func.func @f(%n: index, %m: memref<?xf32>, %s: vector<4xf64>) {
  // CHECK: :[[# @LINE + 1]]:3: loops.contract: the rows, the panel and the sums must have one element type
  %0 = loops.contract %n rows(%m) step %n panel %m step %n prefetch %m step %n onto(%s) : vector<4xf64>
  func.return
}
