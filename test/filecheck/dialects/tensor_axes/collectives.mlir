// A round trip through the printer and the parser, for collectives and placements.

// RUN: ROUNDTRIP
// RUN: ngraph-opt %s -p differentiate | filecheck %s --check-prefix GRADIENT
// RUN: ngraph-opt %s -p axes-pipeline | filecheck %s --check-prefix KEPT

// CHECK-LABEL: @all
// CHECK-NEXT: axes.rank_scatter %x along N among [0, 1] as 1 : !axes.tensor<N:2, f32>
// CHECK-NEXT: axes.rank_gather %a along N among [0, 1] as 1 : !axes.tensor<N:5, f32>
// CHECK-NEXT: axes.all_reduce %b, %x among [0, 1] as 1
// CHECK-NEXT: axes.rank_broadcast %c among [1, 0] as 1
// CHECK-NEXT: axes.send %e to 0 : !axes.tensor<f32>
// CHECK-NEXT: axes.receive %token from 0 : !axes.tensor<f32>
// GRADIENT-LABEL: @all
// GRADIENT: axes.receive %token from 0
// GRADIENT: axes.send {{.*}} to 0
// GRADIENT: axes.receive {{.*}} from 0 : !axes.tensor<N:5, f32>
// GRADIENT: axes.all_reduce %{{\w+}} among [1, 0] as 1
// GRADIENT: axes.all_reduce %{{\w+}}, %{{\w+}} among [0, 1] as 1
// GRADIENT: axes.all_reduce
// GRADIENT-NEXT: axes.rank_scatter
// GRADIENT-NEXT: axes.pad {{.*}} along N by (3, 0)
func.func @all(%x: !axes.tensor<N:5, f32>) -> !axes.tensor<N:5, f32> {
  %a = axes.rank_scatter %x along N among [0, 1] as 1 : !axes.tensor<N:2, f32>
  %b = axes.rank_gather %a along N among [0, 1] as 1 : !axes.tensor<N:5, f32>
  %c, %d = axes.all_reduce %b, %x among [0, 1] as 1 : !axes.tensor<N:5, f32>, !axes.tensor<N:5, f32>
  %e = axes.rank_broadcast %c among [1, 0] as 1 : !axes.tensor<N:5, f32>
  %token = axes.send %e to 0 : !axes.tensor<f32>
  %y = axes.receive %token from 0 : !axes.tensor<f32>
  %g = axes.grad %y times %y by %x : !axes.tensor<N:5, f32>
  func.return %g : !axes.tensor<N:5, f32>
}

// CHECK-LABEL: @placed
// CHECK-NEXT: axes.neg %x {ng.placement = #axes<placement [0, 1] along N on [cpu, "cuda-emulator"]>}
func.func @placed(%x: !axes.tensor<N:5, f32>) -> !axes.tensor<N:5, f32> {
  %y = axes.neg %x {ng.placement = #axes<placement [0, 1] along N on [cpu, "cuda-emulator"]>}
    : !axes.tensor<N:5, f32>
  func.return %y : !axes.tensor<N:5, f32>
}

// Another rank counts on each of these, though nothing here uses them.
// KEPT-LABEL: @unused
// KEPT-COUNT-2: axes.all_reduce
// KEPT: axes.scan
// KEPT: axes.send
func.func @unused(%x: !axes.tensor<T:3, f32>, %h: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %a = axes.all_reduce %h among [0, 1] as 0 : !axes.tensor<f32>
  %b = axes.all_reduce %h among [0, 1] as 0 : !axes.tensor<f32>
  %last, %all = axes.scan [T:3] carrying (%h) reading (%x) {
  ^bb0(%old: !axes.tensor<f32>, %item: !axes.tensor<f32>):
    %token = axes.send %item to 1 : !axes.tensor<f32>
    axes.yield %old, %item
  } : !axes.tensor<f32>, !axes.tensor<T:3, f32>
  func.return %h : !axes.tensor<f32>
}
