// RUN: ngraph-opt %s -t 'llvm{target=x86-64-v3}' | filecheck %s

// A mask that is one constant in every lane is stored through like any other.
// CHECK: llvm.masked.store
func.func @f(%y: memref<?xf32>) {
  %zero = arith.constant 0 : index
  %on = arith.constant true
  %mask = vector.broadcast %on : i1 to vector<8xi1>
  %values = vector.load %y[%zero] : memref<?xf32>, vector<8xf32>
  "vector.maskedstore"(%y, %zero, %mask, %values) : (memref<?xf32>, index, vector<8xi1>, vector<8xf32>) -> ()
  func.return
}
