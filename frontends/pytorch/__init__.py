"""The importer of PyTorch modules, by way of PyTorch's ONNX export. Importing a file here imports torch.

`flattening` makes a module a function of named tensors, and `exporting` traces that to ONNX. `assumptions`
recovers the trace's shape guards, and `executable` exports the module again for a call that fails them.
"""

__all__: list[str] = []
