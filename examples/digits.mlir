// A small convolutional network for 28x28 images. The batch length, N, is set by each call.
// The weights are arguments here; `axes.weight "key"` would read them from digits.safetensors instead.
func.func @digits(
    %image: !axes.tensor<N:?, H:28, W:28, C:1, f32>,
    %filter1: !axes.tensor<R:5, S:5, C:1, K:16, f32>, %bias1: !axes.tensor<K:16, f32>,
    %filter2: !axes.tensor<R:3, S:3, K:16, L:32, f32>, %bias2: !axes.tensor<L:32, f32>,
    %weights: !axes.tensor<H:7, W:7, L:32, Digit:10, f32>, %bias3: !axes.tensor<Digit:10, f32>
) -> (!axes.tensor<N:?, Digit:10, f32> {ng.name = "probabilities"}) {
  %conv1 = axes.conv %image, %filter1 over [C] sliding [R:5 along H pad (2, 2), S:5 along W pad (2, 2)]
      : !axes.tensor<N:?, H:28, W:28, K:16, f32>
  %biased1 = axes.add %conv1, %bias1 : !axes.tensor<N:?, H:28, W:28, K:16, f32>
  %active1 = axes.relu %biased1 : !axes.tensor<N:?, H:28, W:28, K:16, f32>
  %pooled1 = axes.pool max %active1 sliding [R:2 along H stride 2, S:2 along W stride 2]
      : !axes.tensor<N:?, H:14, W:14, K:16, f32>

  %conv2 = axes.conv %pooled1, %filter2 over [K]
      sliding [R:3 along H stride 2 pad (1, 1), S:3 along W stride 2 pad (1, 1)]
      : !axes.tensor<N:?, H:7, W:7, L:32, f32>
  %biased2 = axes.add %conv2, %bias2 : !axes.tensor<N:?, H:7, W:7, L:32, f32>
  %active2 = axes.tanh %biased2 : !axes.tensor<N:?, H:7, W:7, L:32, f32>

  // No flattening: the dot contracts three axes by name.
  %scores = axes.dot %active2, %weights over [H, W, L] : !axes.tensor<N:?, Digit:10, f32>
  %logits = axes.add %scores, %bias3 : !axes.tensor<N:?, Digit:10, f32>
  %probabilities = axes.softmax %logits over [Digit] : !axes.tensor<N:?, Digit:10, f32>
  func.return %probabilities : !axes.tensor<N:?, Digit:10, f32>
}
