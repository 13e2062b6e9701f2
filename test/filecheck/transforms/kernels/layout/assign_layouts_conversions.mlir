// RUN: ngraph-opt %s --split-input-file -p 'axes-to-kernels,assign-layouts{target=x86-64-v3}' | filecheck %s

// An argument that would be gathered many times is converted first.
// CHECK-LABEL: func.func @inserted(
// CHECK-NEXT: [[COPY:%\w+]] = kernels.kernel [N:32, F:64]
// CHECK-NEXT: kernels.read %x[F, N]
// CHECK-NEXT: kernels.write
// CHECK: kernels.read [[COPY]][N, F]
func.func @inserted(%x: !axes.tensor<F:64, N:32, f32>, %y: !axes.tensor<M:16, N:32, F:64, f32>)
    -> !axes.tensor<M:16, N:32, F:64, f32> {
  %0 = axes.add %y, %x : !axes.tensor<M:16, N:32, F:64, f32>
  func.return %0 : !axes.tensor<M:16, N:32, F:64, f32>
}

// -----

// An argument that is gathered once is not converted, since the copy would gather it too.
// CHECK-LABEL: func.func @not_worth_it(
// CHECK-NEXT: kernels.kernel
// CHECK-NEXT: kernels.read %y[N, F]
// CHECK-NEXT: kernels.read %x[F, N]
func.func @not_worth_it(%x: !axes.tensor<F:64, N:32, f32>, %y: !axes.tensor<N:32, F:64, f32>)
    -> !axes.tensor<N:32, F:64, f32> {
  %0 = axes.add %y, %x : !axes.tensor<N:32, F:64, f32>
  func.return %0 : !axes.tensor<N:32, F:64, f32>
}

// -----

// Two readers that each gather an argument once pay for one copy between them.
// CHECK-LABEL: func.func @shared(
// CHECK-NEXT: [[COPY:%\w+]] = kernels.kernel [N:32, F:64]
// CHECK-NEXT: kernels.read %x[F, N]
// CHECK-NOT: kernels.read %x
// CHECK: kernels.read [[COPY]][N, F]
// CHECK-NEXT: kernels.apply add
// CHECK-NOT: kernels.read %x
// CHECK: kernels.read [[COPY]][N, F]
// CHECK-NEXT: kernels.apply sub
func.func @shared(%x: !axes.tensor<F:64, N:32, f32>, %y: !axes.tensor<N:32, F:64, f32>)
    -> (!axes.tensor<N:32, F:64, f32>, !axes.tensor<N:32, F:64, f32>) {
  %0 = axes.add %y, %x : !axes.tensor<N:32, F:64, f32>
  %1 = axes.sub %y, %x : !axes.tensor<N:32, F:64, f32>
  func.return %0, %1 : !axes.tensor<N:32, F:64, f32>, !axes.tensor<N:32, F:64, f32>
}

// -----

// A copy in one branch is of no use to the other.
// CHECK-LABEL: func.func @branches(
// CHECK-NEXT: kernels.if
// CHECK-NEXT: kernels.kernel [N:32, F:64]
// CHECK-NEXT: kernels.read %x[F, N]
// CHECK: } else {
// CHECK-NEXT: kernels.kernel [N:32, F:64]
// CHECK-NEXT: kernels.read %x[F, N]
func.func @branches(
    %c: !axes.tensor<bool>, %x: !axes.tensor<F:64, N:32, f32>, %y: !axes.tensor<M:16, N:32, F:64, f32>
) -> !axes.tensor<M:16, N:32, F:64, f32> {
  %r = axes.if %c {
    %0 = axes.add %y, %x : !axes.tensor<M:16, N:32, F:64, f32>
    axes.yield %0
  } else {
    %1 = axes.sub %y, %x : !axes.tensor<M:16, N:32, F:64, f32>
    axes.yield %1
  } : !axes.tensor<M:16, N:32, F:64, f32>
  func.return %r : !axes.tensor<M:16, N:32, F:64, f32>
}

// -----

// A conversion reads through the copy before it, which here stays for the caller.
// CHECK-LABEL: func.func @composed(
// CHECK-NEXT: %s = kernels.kernel
// CHECK: [[COPY:%\w+]] = kernels.kernel [N:32, F:64]
// CHECK-NEXT: kernels.read %x[F + 6, N]
// CHECK: kernels.read [[COPY]][N, F]
func.func @composed(%x: !axes.tensor<F:70, N:32, f32>, %y: !axes.tensor<M:16, N:32, F:64, f32>)
    -> (!axes.tensor<M:16, N:32, F:64, f32>, !axes.tensor<F:64, N:32, f32>) {
  %s = axes.slice %x along F from 6 : !axes.tensor<F:64, N:32, f32>
  %0 = axes.add %y, %s : !axes.tensor<M:16, N:32, F:64, f32>
  func.return %0, %s : !axes.tensor<M:16, N:32, F:64, f32>, !axes.tensor<F:64, N:32, f32>
}

// -----

// A conversion does not inline a producer that has other consumers.
// CHECK-LABEL: func.func @not_composed(
// CHECK: kernels.apply exp
// CHECK: kernels.kernel [N:32, F:64]
// CHECK-NEXT: kernels.read %e[F, N]
// CHECK-NOT: kernels.apply exp
func.func @not_composed(%x: !axes.tensor<F:64, N:32, f32>, %y: !axes.tensor<M:16, N:32, F:64, f32>)
    -> (!axes.tensor<M:16, N:32, F:64, f32>, !axes.tensor<F:64, N:32, f32>) {
  %e = axes.exp %x : !axes.tensor<F:64, N:32, f32>
  %0 = axes.add %y, %e : !axes.tensor<M:16, N:32, F:64, f32>
  func.return %0, %e : !axes.tensor<M:16, N:32, F:64, f32>, !axes.tensor<F:64, N:32, f32>
}

// -----

// A conversion that undoes a transposition cancels with it.
// CHECK-LABEL: func.func @cancelled(
// CHECK-NEXT: %t = kernels.kernel
// CHECK: kernels.write
// CHECK-NEXT: }
// CHECK-NEXT: kernels.kernel [M:16, N:32, F:64]
// CHECK-NEXT: kernels.read %y
// CHECK-NEXT: kernels.read %x[N, F]
func.func @cancelled(%x: !axes.tensor<N:32, F:64, f32>, %y: !axes.tensor<M:16, N:32, F:64, f32>)
    -> (!axes.tensor<M:16, N:32, F:64, f32>, !axes.tensor<F:64, N:32, f32>) {
  %t = axes.reorder %x : !axes.tensor<F:64, N:32, f32>
  %0 = axes.add %y, %t : !axes.tensor<M:16, N:32, F:64, f32>
  func.return %0, %t : !axes.tensor<M:16, N:32, F:64, f32>, !axes.tensor<F:64, N:32, f32>
}

// -----

// A copy that moves its elements stays, though it keeps the shape.
// CHECK-LABEL: func.func @moves(
// CHECK-NEXT: %f = kernels.kernel
// CHECK: kernels.read %f[N]
func.func @moves(%x: !axes.tensor<N:8, f32>) -> !axes.tensor<N:8, f32> {
  %f = axes.slice %x along N from 7 step -1 : !axes.tensor<N:8, f32>
  %0 = axes.exp %f : !axes.tensor<N:8, f32>
  func.return %0 : !axes.tensor<N:8, f32>
}

// -----

// A copy of part of a tensor stays, since its rows are of another length.
// CHECK-LABEL: func.func @part(
// CHECK-NEXT: %s = kernels.kernel
// CHECK: kernels.read %s[N, F]
func.func @part(%x: !axes.tensor<N:4, F:16, f32>) -> !axes.tensor<N:4, F:8, f32> {
  %s = axes.slice %x along F from 0 : !axes.tensor<N:4, F:8, f32>
  %0 = axes.exp %s : !axes.tensor<N:4, F:8, f32>
  func.return %0 : !axes.tensor<N:4, F:8, f32>
}

// -----

// A copy that gives a result a buffer of its own stays.
// CHECK-LABEL: func.func @returned(
// CHECK-NEXT: [[COPY:%\w+]] = kernels.kernel
// CHECK: func.return [[COPY]]
func.func @returned(%x: !axes.tensor<N:8, f32>) -> !axes.tensor<N:8, f32> {
  func.return %x : !axes.tensor<N:8, f32>
}

// -----

// A weight that is the table of a gather keeps its layout.
// CHECK-LABEL: func.func @table(
// CHECK-NEXT: kernels.weight
// CHECK-NEXT: kernels.kernel
// CHECK-NEXT: kernels.read %ids
// CHECK-NEXT: kernels.lookup
// CHECK-NEXT: kernels.read %w[F, V]
func.func @table(%ids: !axes.tensor<N:4, i32>) -> !axes.tensor<N:4, F:8, f32> {
  %w = axes.weight "w" : !axes.tensor<F:8, V:100, f32>
  %0 = axes.gather %w at %ids along [V] : !axes.tensor<N:4, F:8, f32>
  func.return %0 : !axes.tensor<N:4, F:8, f32>
}
