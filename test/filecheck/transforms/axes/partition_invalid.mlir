// RUN: DIAGNOSTICS -p 'partition{rank=0 ranks=3}' | filecheck %s

// CHECK: :[[# @LINE + 2]]:{{.*}} device_id [0, 3] takes 4 ranks, but the job has 3; start it with mpiexec -n 4
func.func @too_few(%x: !axes.tensor<N:5, f32>) -> !axes.tensor<N:5, f32> {
  %y = axes.neg %x {ng.placement = #axes<placement [0, 3]>} : !axes.tensor<N:5, f32>
  func.return %y : !axes.tensor<N:5, f32>
}

// -----

// CHECK: device_id [0, 1] takes 2 ranks, but the job has 3
func.func @too_many(%x: !axes.tensor<N:5, f32>) -> !axes.tensor<N:5, f32> {
  %y = axes.neg %x {ng.placement = #axes<placement [0, 1] along N>} : !axes.tensor<N:5, f32>
  func.return %y : !axes.tensor<N:5, f32>
}

// -----

// CHECK: axes.send: belongs to one rank's program, which cannot be partitioned again
func.func @twice(%x: !axes.tensor<N:5, f32>) {
  %token = axes.send %x to 1 : !axes.tensor<f32>
  func.return
}
