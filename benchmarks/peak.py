"""The rate at which this machine multiplies and adds, and how much of that a model asks for."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

CHAINS, STEPS = 12, 2_000_000


def _lanes() -> int:
    from ngraph.support.targets import find_target

    return find_target("host").vector_bytes // 4


def peak_operations(threads: int) -> int:
    """In one call of the `peak` engine."""
    return 2 * _lanes() * CHAINS * STEPS * threads


def peak(threads, *_):
    """An engine whose threads do nothing but independent multiply-adds in registers."""
    from ngraph.backends.llvm.machine import Library, to_object
    from ngraph.support.targets import find_target

    vector, chains = f"<{_lanes()} x float>", range(CHAINS)
    lines = [
        "define void @spin(ptr %memory) {\nentry:",
        f"%x = load {vector}, ptr %memory, align 4\nbr label %loop\nloop:",
        "%step = phi i64 [0, %entry], [%next, %loop]",
        *(f"%a{i} = phi {vector} [splat (float {i}.0), %entry], [%b{i}, %loop]" for i in chains),
        *(f"%b{i} = call {vector} @llvm.fmuladd({vector} %x, {vector} %x, {vector} %a{i})" for i in chains),
        f"%next = add i64 %step, 1\n%more = icmp ult i64 %next, {STEPS}",
        "br i1 %more, label %loop, label %done\ndone:",
        *(f"store volatile {vector} %b{i}, ptr %memory, align 4" for i in chains),
        "ret void\n}",
    ]
    library, pool = (
        Library([to_object("\n".join(lines), find_target("host"))], ["spin"]),
        ThreadPoolExecutor(threads),
    )

    def spin(_):
        ctypes.CFUNCTYPE(None, ctypes.c_char_p)(library.address("spin"))(ctypes.create_string_buffer(64))

    return lambda: len(list(pool.map(spin, range(threads))))


def operations(path, feed) -> int:
    """Of a model's dots and convolutions as it defines them, at these inputs. A multiply-add is two."""
    import ngraph as ng
    from ngraph.dialects import tensor_axes as axes
    from ngraph.dialects.tensor_axes.base import union
    from ngraph.support.lengths import product

    total = 0
    for op in ng.load(path, shapes={name: x.shape for name, x in feed.items()})._general.module.walk():
        if isinstance(op, axes.DotOp):
            total += product(union(op.input_types).values())
        elif isinstance(op, axes.ConvOp):
            total += op.type.size * product(op.input_types[1].lengths[n] for n in op.over.data + op.taps)
    return 2 * total
