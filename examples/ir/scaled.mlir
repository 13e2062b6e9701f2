func.func @scaled(%x: !axes.tensor<N:?, F:64, f32>) -> !axes.tensor<N:?, H:2, f32> {
  %w = axes.weight "w" : !axes.tensor<F:64, H:2, f32>
  %scale = axes.constant [0.5, 2.0] : !axes.tensor<H:2, f32>
  %product = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:2, f32>
  %y = axes.mul %product, %scale : !axes.tensor<N:?, H:2, f32>
  func.return %y : !axes.tensor<N:?, H:2, f32>
}
