func.func @slope(%x: !axes.tensor<F:8, f32>, %w: !axes.tensor<F:8, f32>) -> !axes.tensor<F:8, f32> {
  %product = axes.dot %x, %w over [F] : !axes.tensor<f32>
  %y = axes.tanh %product : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %dw = axes.grad %y times %one by %w : !axes.tensor<F:8, f32>
  func.return %dw : !axes.tensor<F:8, f32>
}
