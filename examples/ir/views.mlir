func.func @views(%x: !axes.tensor<A:4, B:8, f32>) -> !axes.tensor<A:4, B:8, f32> {
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %turned = axes.reorder %x : !axes.tensor<B:8, A:4, f32>
  %same = axes.mul %turned, %one : !axes.tensor<B:8, A:4, f32>
  %y = axes.exp %same : !axes.tensor<A:4, B:8, f32>
  func.return %y : !axes.tensor<A:4, B:8, f32>
}
