"""The three levels of IR: tensor_axes, kernels and loops."""

__all__: list[str] = []
