"""ONNX Runtime's errors, each as the class of ngraph's that is raised in its place."""

from ngraph.support.errors import ArgumentError, NGraphError

InvalidArgument = ArgumentError
EPFail = Fail = InvalidGraph = InvalidProtobuf = NoSuchFile = NotImplemented = RuntimeException = NGraphError
