// RUN: ngraph-opt %s --split-input-file -p cuda-schedule-pipeline | filecheck %s

// A kernel that already has its thread group is left as it is.
// RUN: ngraph-opt %s --split-input-file -p cuda-schedule-pipeline,map-threads | filecheck %s

// A thread takes 16 bytes of an elementwise kernel.
// CHECK-LABEL: func.func @floats(
// CHECK: kernels.kernel [N:4096] vector 4 threads 1 narrow {
func.func @floats(%x: !axes.tensor<N:4096, f32>) -> !axes.tensor<N:4096, f32> {
  %0 = axes.neg %x : !axes.tensor<N:4096, f32>
  func.return %0 : !axes.tensor<N:4096, f32>
}

// -----

// A thread's 16 bytes are fewer elements of a wider type.
// CHECK-LABEL: func.func @doubles(
// CHECK: kernels.kernel [N:4096] vector 2 threads 1
func.func @doubles(%x: !axes.tensor<N:4096, f64>) -> !axes.tensor<N:4096, f64> {
  %0 = axes.neg %x : !axes.tensor<N:4096, f64>
  func.return %0 : !axes.tensor<N:4096, f64>
}

// -----

// Vectors must leave a whole warp of threads.
// CHECK-LABEL: func.func @few(
// CHECK: kernels.kernel [N:32] threads 1
func.func @few(%x: !axes.tensor<N:32, f32>) -> !axes.tensor<N:32, f32> {
  %0 = axes.neg %x : !axes.tensor<N:32, f32>
  func.return %0 : !axes.tensor<N:32, f32>
}

// -----

// A kernel with a dynamic dimension may need 64-bit indices.
// CHECK-LABEL: func.func @free(
// CHECK: kernels.kernel [N:?] vector 4 threads 1 {
func.func @free(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<N:?, f32> {
  %0 = axes.neg %x : !axes.tensor<N:?, f32>
  func.return %0 : !axes.tensor<N:?, f32>
}

// -----

// A kernel with a very long axis may need 64-bit indices.
// CHECK-LABEL: func.func @huge(
// CHECK: kernels.kernel [N:1073741824] vector 4 threads 1 {
func.func @huge(%x: !axes.tensor<N:1073741824, f32>) -> !axes.tensor<N:1073741824, f32> {
  %0 = axes.neg %x : !axes.tensor<N:1073741824, f32>
  func.return %0 : !axes.tensor<N:1073741824, f32>
}

// -----

// A gather keeps 64-bit indices, since a looked-up position is range-checked at its full width.
// CHECK-LABEL: func.func @lookup(
// CHECK: kernels.kernel [T:5, F:8] threads 1 {
func.func @lookup(%x: !axes.tensor<N:16, F:8, f32>, %i: !axes.tensor<T:5, i32>)
    -> !axes.tensor<T:5, F:8, f32> {
  %0 = axes.gather %x at %i along [N] : !axes.tensor<T:5, F:8, f32>
  func.return %0 : !axes.tensor<T:5, F:8, f32>
}

// -----

// A warp shares a sum over contiguous memory, and the vector moves to its stage.
// CHECK-LABEL: func.func @rows(
// CHECK: kernels.kernel [N:64] threads 32 narrow {
// CHECK-NEXT: kernels.stage [K:512] reduce [sum] vector 4 {
func.func @rows(%x: !axes.tensor<N:64, K:512, f32>) -> !axes.tensor<N:64, f32> {
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:64, f32>
  func.return %0 : !axes.tensor<N:64, f32>
}

// -----

// A block shares a long sum.
// CHECK-LABEL: func.func @long_rows(
// CHECK: kernels.kernel [N:64] threads 256
func.func @long_rows(%x: !axes.tensor<N:64, K:8192, f32>) -> !axes.tensor<N:64, f32> {
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:64, f32>
  func.return %0 : !axes.tensor<N:64, f32>
}

// -----

// A thread takes a short sum alone.
// CHECK-LABEL: func.func @short_rows(
// CHECK: kernels.kernel [N:64] threads 1
func.func @short_rows(%x: !axes.tensor<N:64, K:8, f32>) -> !axes.tensor<N:64, f32> {
  %0 = axes.reduce sum %x over [K] : !axes.tensor<N:64, f32>
  func.return %0 : !axes.tensor<N:64, f32>
}

// -----

// A thread takes a strided sum alone, where neighbouring points are contiguous.
// CHECK-LABEL: func.func @columns(
// CHECK: kernels.kernel [K:512] threads 1
func.func @columns(%x: !axes.tensor<N:64, K:512, f32>) -> !axes.tensor<K:512, f32> {
  %0 = axes.reduce sum %x over [N] : !axes.tensor<K:512, f32>
  func.return %0 : !axes.tensor<K:512, f32>
}

// -----

// A row that is read again has a thread for every 16 elements.
// CHECK-LABEL: func.func @softmax(
// CHECK: kernels.kernel [N:8] threads 64
func.func @softmax(%x: !axes.tensor<N:8, K:1024, f32>) -> !axes.tensor<N:8, K:1024, f32> {
  %0 = axes.softmax %x over [K] : !axes.tensor<N:8, K:1024, f32>
  func.return %0 : !axes.tensor<N:8, K:1024, f32>
}

// -----

// One step's slot in a stacked result need not start at a multiple of 16 bytes.
// CHECK-LABEL: func.func @odd_steps(
// CHECK: func.func private @copy_1({{.*}}%out: !kernels.buffer<f32> {ng.unaligned})
func.func @odd_steps(%start: !axes.tensor<F:130, f32>) -> !axes.tensor<T:3, F:130, f32> {
  %ys = axes.scan [T:3] carrying () reading () {
    %y = axes.tanh %start : !axes.tensor<F:130, f32>
    axes.yield %y
  } : !axes.tensor<T:3, F:130, f32>
  func.return %ys : !axes.tensor<T:3, F:130, f32>
}

// -----

// A slot is aligned if its size is a multiple of 16 bytes.
// CHECK-LABEL: func.func @even_steps(
// CHECK-NOT: ng.unaligned
func.func @even_steps(%start: !axes.tensor<F:128, f32>) -> !axes.tensor<T:3, F:128, f32> {
  %ys = axes.scan [T:3] carrying () reading () {
    %y = axes.tanh %start : !axes.tensor<F:128, f32>
    axes.yield %y
  } : !axes.tensor<T:3, F:128, f32>
  func.return %ys : !axes.tensor<T:3, F:128, f32>
}

// -----

// A tile's thread group has a thread for every 8 x 8 sums.
// CHECK-LABEL: func.func @tile(
// CHECK: tile [128, 128] block [1, 1] threads 256 narrow {
func.func @tile(%x: !axes.tensor<N:4096, F:64, f32>, %w: !axes.tensor<F:64, H:4096, f32>)
    -> !axes.tensor<N:4096, H:4096, f32> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:4096, H:4096, f32>
  func.return %0 : !axes.tensor<N:4096, H:4096, f32>
}

// -----

// Operands that come one element at a time shrink the tile. Tensor cores take four warps.
// CHECK-LABEL: func.func @odd_tile(
// CHECK: tile [64, 64] block [1, 1] threads 128 mma f16
func.func @odd_tile(%x: !axes.tensor<N:4095, F:63, f16>, %w: !axes.tensor<F:63, H:4095, f16>)
    -> !axes.tensor<N:4095, H:4095, f16> {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:4095, H:4095, f16>
  func.return %0 : !axes.tensor<N:4095, H:4095, f16>
}
