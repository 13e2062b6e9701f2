// RUN: ngraph-opt %s -p axes-pipeline | filecheck %s
// RUN: ngraph-opt %s -p schedule-pipeline | filecheck %s --check-prefix HOST

// Equal prints are not merged, and a constant one stays in its loop, which stays though nothing uses it.
// CHECK-LABEL: @kept
// CHECK: axes.constant 1.0
// CHECK: axes.scan
// CHECK: axes.print {{.*}} as "one"
// CHECK-NEXT: axes.print {{.*}} as "one"
// CHECK: axes.yield
// CHECK: axes.scan
// CHECK: axes.print {{.*}} as "step"
// CHECK-NEXT: axes.yield
func.func @kept(%h: !axes.tensor<f32>, %xs: !axes.tensor<T:3, f32>) {
  %a = axes.scan [T:3] carrying (%h) reading () {
  ^bb0(%same: !axes.tensor<f32>):
    %one = axes.constant 1.0 : !axes.tensor<f32>
    axes.print %one as "one"
    axes.print %one as "one"
    axes.yield %same
  } : !axes.tensor<f32>
  %b = axes.scan [T:3] carrying (%h) reading (%xs) {
  ^bb0(%same: !axes.tensor<f32>, %x: !axes.tensor<f32>):
    axes.print %x as "step"
    axes.yield %same
  } : !axes.tensor<f32>
  func.return
}

// The backward scan repeats the step, but not its print.
// CHECK-LABEL: @differentiated
// CHECK: axes.print
// CHECK-NOT: axes.print
// CHECK: axes.scan [T:3] reverse
// CHECK-NOT: axes.print
// CHECK: func.return
func.func @differentiated(%h: !axes.tensor<f32>) -> !axes.tensor<f32> {
  %y = axes.scan [T:3] carrying (%h) reading () {
  ^bb0(%x: !axes.tensor<f32>):
    %next = axes.mul %x, %x : !axes.tensor<f32>
    axes.print %next as "next"
    axes.yield %next
  } : !axes.tensor<f32>
  %slope = axes.grad %y times %h by %h : !axes.tensor<f32>
  func.return %slope : !axes.tensor<f32>
}

// A printed value lies row-major in memory, and is printed before it is written over.
// HOST-LABEL: @pinned
// HOST: %[[Y:.*]] = kernels.alloc {{.*}} : !kernels.tensor<F:3, N:2, f32>
// HOST-NEXT: kernels.launch @{{.*}}(%x, %[[Y]])
// HOST-NEXT: kernels.print %[[Y]] as "y"
// HOST-NEXT: kernels.launch
func.func @pinned(%x: !axes.tensor<N:2, F:3, f32>) -> !axes.tensor<N:2, F:3, f32> {
  %y = axes.exp %x : !axes.tensor<F:3, N:2, f32>
  axes.print %y as "y"
  %z = axes.tanh %y : !axes.tensor<N:2, F:3, f32>
  func.return %z : !axes.tensor<N:2, F:3, f32>
}

// CHECK-LABEL: @stored
// CHECK-NEXT: axes.print %x as "x" of i4
// HOST-LABEL: @stored
// HOST-NEXT: kernels.print %x as "x" of i4
func.func @stored(%x: !axes.tensor<N:2, i4>) {
  axes.print %x as "x"
  func.return
}
