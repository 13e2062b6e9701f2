// A round trip through the printer and the parser, for the ops of the loops dialect.

// RUN: ROUNDTRIP
// RUN: ngraph-opt %s --split-input-file --print-op-generic --print-debuginfo -o %t.generic
// RUN: ngraph-opt %t.generic --split-input-file | diff %t -
// RUN: filecheck %s --check-prefix=GENERIC < %t.generic

func.func @control(%count: index, %ok: i1) {
  // CHECK: loops.check %ok else "the lengths differ"
  loops.check %ok else "the lengths differ"
  // CHECK: loops.arena %count : memref<?xi8>
  %arena = loops.arena %count : memref<?xi8>
  // CHECK: loops.arena %count number 2 : memref<?xi8>
  %further = loops.arena %count number 2 : memref<?xi8>
  // GENERIC: "loops.parallel"(%count)
  // CHECK: loops.parallel %task in %count {
  loops.parallel %task in %count {
    // CHECK: loops.view %arena[%task] : memref<?xf32>
    %view = loops.view %arena[%task] : memref<?xf32>
  }
  // CHECK: loops.commit
  loops.commit
  // CHECK: loops.poll if %ok
  loops.poll if %ok
  // CHECK: loops.data dense<[1, 2]> : tensor<2xi32> as memref<?xi32>
  %data = loops.data dense<[1, 2]> : tensor<2xi32> as memref<?xi32>
  func.return
}

// -----

func.func @lanes(%memory: memref<?xf32>, %at: vector<8xindex>, %x: vector<8xf32>, %n: i32) {
  // CHECK: loops.compare olt %x, %x : vector<8xi1>
  %mask = loops.compare olt %x, %x : vector<8xi1>
  // CHECK: loops.compare ult %n, %n : i1
  %below = loops.compare ult %n, %n : i1
  // CHECK: loops.select %mask, %x, %x : vector<8xf32>
  %chosen = loops.select %mask, %x, %x : vector<8xf32>
  // CHECK: loops.convert %x : vector<8xi32>
  %signed = loops.convert %x : vector<8xi32>
  // CHECK: loops.convert unsigned %n : f64
  %unsigned = loops.convert unsigned %n : f64
  // CHECK: loops.remainder %x, %x : vector<8xf32>
  %remainders = loops.remainder %x, %x : vector<8xf32>
  // CHECK: loops.remainder %unsigned, %unsigned : f64
  %remainder = loops.remainder %unsigned, %unsigned : f64
  // CHECK: loops.gather %memory[%at] where %mask : vector<8xf32>
  %gathered = loops.gather %memory[%at] where %mask : vector<8xf32>
  // CHECK: loops.scatter %chosen to %memory[%at] where %mask
  loops.scatter %chosen to %memory[%at] where %mask
  func.return
}

// -----

func.func @tile(%n: index, %one: index, %a: memref<?xf32>, %b: memref<?xf32>, %zero: vector<8xf32>) {
  // CHECK: loops.contract %n rows(%a, %a) step %one panel %b step %n prefetch %b step %n onto(%zero, %zero)
  %0, %1 = loops.contract %n rows(%a, %a) step %one panel %b step %n prefetch %b step %n onto(%zero, %zero)
      : vector<8xf32>, vector<8xf32>
  // CHECK: loops.prefetch %a[%n]
  loops.prefetch %a[%n]
  func.return
}
