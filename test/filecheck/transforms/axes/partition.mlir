// RUN: ngraph-opt %s -p 'differentiate,partition{rank=1 ranks=2}' | filecheck %s
// RUN: ngraph-opt %s -p 'differentiate,partition{rank=1 ranks=2},schedule-pipeline' | filecheck %s --check-prefix HOST

#batch = #axes<placement [0, 1] along N>

// The shards are uneven. A mean all-reduces its partial sums, and divides by the whole length.
// CHECK-LABEL: @mean
// CHECK-NEXT: axes.rank_scatter %x along N among [0, 1] as 1 : !axes.tensor<N:2, F:3, f32>
// CHECK-NEXT: axes.reduce sum {{.*}} over [N]
// CHECK-NEXT: axes.constant 5.0
// CHECK-NEXT: axes.all_reduce
// CHECK-NEXT: axes.div
func.func @mean(%x: !axes.tensor<N:5, F:3, f32>) -> !axes.tensor<F:3, f32> {
  %sum = axes.reduce sum %x over [N] {ng.placement = #batch} : !axes.tensor<F:3, f32>
  %count = axes.constant 5.0 : !axes.tensor<f32>
  %y = axes.div %sum, %count : !axes.tensor<F:3, f32>
  func.return %y : !axes.tensor<F:3, f32>
}

// The sharding propagates through a merge, and the all-gather has the sharded axis outermost in memory.
// CHECK-LABEL: @flattened
// CHECK: axes.merge {{.*}} [F, N] into G : !axes.tensor<G:3*(?N floordiv 2), f32>
// CHECK-NEXT: axes.tanh
// CHECK: axes.rank_gather {{.*}} along G among [0, 1] as 1 : !axes.tensor<outer:3, G:?N, f32>
// HOST-LABEL: @flattened
// HOST: kernels.post gather [0, 1]
// HOST-NEXT: kernels.alloc {{.*}} : !kernels.tensor<G:?N, outer:3, f32>
// HOST-NEXT: kernels.collect gather [0, 1]
func.func @flattened(%x: !axes.tensor<F:3, N:?, f32>) -> !axes.tensor<G:3*?N, f32> {
  %flat = axes.merge %x [F, N] into G {ng.placement = #batch} : !axes.tensor<G:3*?N, f32>
  %y = axes.tanh %flat : !axes.tensor<G:3*?N, f32>
  func.return %y : !axes.tensor<G:3*?N, f32>
}

// A rank keeps only its shard of a variable.
// CHECK-LABEL: @variable(%w: !axes.tensor<H:3, f32>)
// CHECK-NEXT: axes.neg %w
// CHECK-NEXT: func.return
func.func @variable(%w: !axes.tensor<H:7, f32>) -> (!axes.tensor<H:7, f32> {ng.updates = 0}) {
  %new = axes.neg %w {ng.placement = #axes<placement [0, 1] along H>} : !axes.tensor<H:7, f32>
  func.return %new : !axes.tensor<H:7, f32>
}

// An op's gradient is computed on the ranks where the op is placed.
// CHECK-LABEL: @stages
// CHECK-NOT: axes.exp
// CHECK: %[[A:.*]] = axes.receive {{.*}} from 0
// CHECK: axes.cos %[[A]]
// CHECK: axes.send {{.*}} to 0
// CHECK: axes.receive {{.*}} from 0
func.func @stages(%x: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %a = axes.exp %x {ng.placement = #axes<placement [0]>} : !axes.tensor<f32>
  %b = axes.sin %a {ng.placement = #axes<placement [1]>} : !axes.tensor<f32>
  %g = axes.grad %b times %x by %x : !axes.tensor<f32>
  func.return %g : !axes.tensor<f32>
}

// A loop carries a partial sum, which is all-reduced once, after the loop.
// CHECK-LABEL: @totals
// CHECK: axes.scan
// CHECK-NOT: axes.all_reduce
// CHECK: axes.yield
// CHECK: axes.all_reduce
func.func @totals(%x: !axes.tensor<T:3, N:4, f32> {ng.placement = #batch}, %h: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %y = axes.scan [T:3] carrying (%h) reading (%x) {
  ^bb0(%old: !axes.tensor<f32>, %row: !axes.tensor<N:4, f32>):
    %sum = axes.reduce sum %row over [N] : !axes.tensor<f32>
    %new = axes.add %old, %sum : !axes.tensor<f32>
    axes.yield %new
  } : !axes.tensor<f32>
  func.return %y : !axes.tensor<f32>
}

// The last layer's gradient fills a bucket, whose all-reduce overlaps the other gradients. They share a second.
// HOST-LABEL: @buckets
// HOST: kernels.post all_reduce [0, 1] channel [[FIRST:[0-9]+]] (%{{\w+}})
// HOST: kernels.launch @contract
// HOST: kernels.post all_reduce [0, 1] channel {{[0-9]+}} (%{{\w+}}, %{{\w+}})
// HOST: kernels.collect all_reduce [0, 1] channel [[FIRST]]
func.func @buckets(
    %x: !axes.tensor<N:16, F:32, f32> {ng.placement = #batch}, %w: !axes.tensor<F:32, H:512, f32>,
    %b: !axes.tensor<H:512, f32>, %v: !axes.tensor<H:512, K:512, f32>, %seed: !axes.tensor<N:16, K:512, f32>)
    -> (!axes.tensor<F:32, H:512, f32>, !axes.tensor<H:512, f32>, !axes.tensor<H:512, K:512, f32>) {
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:16, H:512, f32>
  %1 = axes.add %0, %b : !axes.tensor<N:16, H:512, f32>
  %y = axes.dot %1, %v over [H] {ng.placement = #batch} : !axes.tensor<N:16, K:512, f32>
  %dw = axes.grad %y times %seed by %w : !axes.tensor<F:32, H:512, f32>
  %db = axes.grad %y times %seed by %b : !axes.tensor<H:512, f32>
  %dv = axes.grad %y times %seed by %v : !axes.tensor<H:512, K:512, f32>
  func.return %dw, %db, %dv : !axes.tensor<F:32, H:512, f32>, !axes.tensor<H:512, f32>, !axes.tensor<H:512, K:512, f32>
}

// In a flattened axis, only the factor between the two given lengths is sharded.
// CHECK-LABEL: @part
// CHECK: axes.rank_scatter {{.*}} along TN among [0, 1] as 1 : !axes.tensor<outer:3, TN:2, f32>
// CHECK: axes.reduce sum
// CHECK-NEXT: axes.all_reduce
func.func @part(%x: !axes.tensor<TN:15, f32>) -> !axes.tensor<f32> {
  %y = axes.reduce sum %x over [TN] {ng.placement = #axes<placement [] along TN between [3, 1]>} : !axes.tensor<f32>
  func.return %y : !axes.tensor<f32>
}
