"""The three levels of IR: `tensor_axes`, `kernels` and `loops`.

`text` parses and prints them, and `symbolic` is the algebra of their lengths and indices. The modules beside
those hold what the levels share: attributes, tensor types, scalar functions and verification.
"""

__all__: list[str] = []
