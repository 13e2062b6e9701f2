"""The operators that ONNX Runtime's optimisers and quantisers write, in the domain `com.microsoft`."""
