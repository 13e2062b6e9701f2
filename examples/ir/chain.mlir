func.func @chain(%x: !axes.tensor<A:64, B:64, f32>, %w: !axes.tensor<B:64, C:64, f32>, %v: !axes.tensor<C:64, B:64, f32>)
    -> !axes.tensor<A:64, B:64, f32> {
  %first = axes.dot %x, %w over [B] : !axes.tensor<A:64, C:64, f32>
  %second = axes.dot %first, %v over [C] : !axes.tensor<A:64, B:64, f32>
  %third = axes.dot %second, %w over [B] : !axes.tensor<A:64, C:64, f32>
  %y = axes.dot %third, %v over [C] : !axes.tensor<A:64, B:64, f32>
  func.return %y : !axes.tensor<A:64, B:64, f32>
}
