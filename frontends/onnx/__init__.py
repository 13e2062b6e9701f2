"""The ONNX importer."""

__all__: list[str] = []
