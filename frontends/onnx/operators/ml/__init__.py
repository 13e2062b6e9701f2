"""The operators of `ai.onnx.ml` that skl2onnx writes for linear models, MLPs and their pipelines."""
