func.func @layer(%x: !axes.tensor<N:?, F:64, f32>, %b: !axes.tensor<H:16, f32>) -> !axes.tensor<N:?, H:16, f32> {
  %w = axes.weight "w" : !axes.tensor<F:64, H:16, f32>
  %product = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:16, f32>
  %sum = axes.add %product, %b : !axes.tensor<N:?, H:16, f32>
  %y = axes.relu %sum : !axes.tensor<N:?, H:16, f32>
  func.return %y : !axes.tensor<N:?, H:16, f32>
}
