"""PyTorch modules, by way of PyTorch's ONNX export. Importing a file here imports torch."""

__all__: list[str] = []
