"""The passes that make a quantized model compute on its codes, and leave no float between its layers."""
