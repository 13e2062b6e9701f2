// RUN: ngraph-opt %s -t 'asm{target=x86-64-v4}' | filecheck %s

// One lane that is narrowed is stored as four bytes. LLVM by itself would store all eight.
// CHECK-NOT: movq {{%r.*}}, {{.*}}(%r{{[a-d]x|[sd]i}})
// CHECK: {{movl|vmovd|vmovss}} {{%.*}}, (%r
func.func @narrow(%in: memref<?xi64>, %out: memref<?xi32>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %mask = vector.create_mask %one : vector<4xi1>
  %wide = vector.load %in[%zero] : memref<?xi64>, vector<4xi64>
  %narrow = loops.convert %wide : vector<4xi32>
  "vector.maskedstore"(%out, %zero, %mask, %narrow) : (memref<?xi32>, index, vector<4xi1>, vector<4xi32>) -> ()
  func.return
}
