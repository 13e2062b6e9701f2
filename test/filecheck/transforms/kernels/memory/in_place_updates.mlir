// RUN: ngraph-opt %s --split-input-file -p axes-to-kernels,elide-copies,outline-kernels | filecheck %s

// The one kernel writes the rows, and copies nothing.
// CHECK-LABEL: func.func @append(
// CHECK-NOT: kernels.alloc
// CHECK: kernels.launch @{{\w+}}(%rows, %cache)
// CHECK-NEXT: func.return
// CHECK-NOT: T:64
func.func @append(%rows: !axes.tensor<T:2, F:8, f32>, %cache: !axes.tensor<T:64, F:8, f32>)
    -> (!axes.tensor<T:64, F:8, f32> {ng.updates = 1}) {
  %0 = axes.update_slice %rows into %cache along [T] from [5] step [1] : !axes.tensor<T:64, F:8, f32>
  func.return %0 : !axes.tensor<T:64, F:8, f32>
}

// -----

// A first kernel checks the indices, so that the one which writes the variable cannot fail.
// CHECK-LABEL: func.func @scatter(
// CHECK: kernels.launch @{{\w+}}(%ids, %{{\w+}})
// CHECK: kernels.launch @{{\w+}}({{.*}}, %table)
// CHECK: kernels.kernel [] {
// CHECK: kernels.kernel [] checked {
func.func @scatter(%ids: !axes.tensor<N:2, i32>, %new: !axes.tensor<N:2, f32>, %table: !axes.tensor<V:64, f32>)
    -> (!axes.tensor<V:64, f32> {ng.updates = 2}) {
  %0 = axes.scatter_add %new onto %table at %ids along [V] : !axes.tensor<V:64, f32>
  func.return %0 : !axes.tensor<V:64, f32>
}
