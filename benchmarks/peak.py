"""The rate at which this machine multiplies and adds, and how much of that a model asks for."""

ROUNDS = 2_000_000


def peak(threads, *_):
    """Start an engine that only multiplies and adds in registers. A call gives its count of operations."""
    from ngraph.runtime.inspection.profile.roofline import CpuProbes

    probes = CpuProbes(threads)
    return lambda: probes.spin(ROUNDS)


def operations(path, feed) -> int:
    """Count the operations in a model's dots and convolutions, at these inputs. A multiply-add is two."""
    import ngraph as ng
    from ngraph.dialects import tensor_axes as axes
    from ngraph.runtime.inspection.profile.operations import graph_arithmetic

    model = ng.load(path, shapes={name: x.shape for name, x in feed.items()})
    module = model._runtime_model.general.module
    return sum(
        each.times
        for op in module.walk()
        if isinstance(op, axes.DotOp | axes.ConvOp)
        for each in graph_arithmetic(op)
    )
