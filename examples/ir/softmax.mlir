func.func @softmax(%x: !axes.tensor<N:?, F:100, f32>) -> !axes.tensor<N:?, F:100, f32> {
  %largest = axes.reduce max %x over [F] : !axes.tensor<N:?, f32>
  %shifted = axes.sub %x, %largest : !axes.tensor<N:?, F:100, f32>
  %powers = axes.exp %shifted : !axes.tensor<N:?, F:100, f32>
  %total = axes.reduce sum %powers over [F] : !axes.tensor<N:?, f32>
  %y = axes.div %powers, %total : !axes.tensor<N:?, F:100, f32>
  func.return %y : !axes.tensor<N:?, F:100, f32>
}
