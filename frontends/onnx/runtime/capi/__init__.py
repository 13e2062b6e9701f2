"""The package from which programs import ONNX Runtime's errors."""
