"""What test_mpi.py runs under mpiexec, as `on_ranks.py SCENARIO...`."""

import ctypes
import io
import os
import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
from mpi4py import MPI

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.neon import ax
from ngraph.runtime.mpi import exchange
from ngraph.runtime.mpi.nccl import NcclLink

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
EVERYONE = tuple(map(str, range(SIZE)))
STEPS = int(os.environ.get("STEPS", "3"))
DEVICE = os.environ.get("DEVICE", "cpu")
INIT, RELU = neon.GaussianInit(0, 0.2), neon.Rectlin()


def hetr(**options):
    return ng.transformers.make_transformer_factory("hetr", **{"device": DEVICE} | options)()


def alone(device="cpu"):
    return ng.transformers.make_transformer_factory(device, threads=1)()


def assert_close(got, wanted, what, tolerance=1e-5):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), what
    got, wanted = got.astype(float), wanted.astype(float)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(got, wanted, 0, tolerance * scale, err_msg=str(what))


# Training.


def train(network, shape, batch=7, scope=nullcontext, optimizer=None):
    """The batch does not divide evenly among 2 or 3 ranks."""
    ng.seed(1)
    ax.N.length, ax.Y.length = batch, 4
    x, labels = ng.placeholder([ax.N, *shape]), ng.placeholder([ax.N])
    with scope():
        cost = ng.cross_entropy_multi(y := network(x), ng.one_hot(labels, ax.Y))
    update = (optimizer or neon.GradientDescentMomentum(0.02, 0.5, gradient_clip_norm=2))(cost)
    step, runs = ng.sequential([update, ng.mean(cost, out_axes=())]), []
    for transformer in (hetr(), alone()):
        ng.seed(2)
        run, random = transformer.computation(step, x, labels), np.random.default_rng(3)
        predict, results = transformer.computation(y, x) if STEPS > 3 else None, []
        for count in range(STEPS):
            results.append(run(data := random.normal(size=x.shape), random.integers(0, 4, batch)))
            results += [predict(data)] if predict and count % 20 == 5 else []
        runs.append([*results, *map(transformer.get_tensor_view_value, cost.variables())])
    for position, (got, wanted) in enumerate(zip(*runs, strict=True)):
        assert_close(got, wanted, position)
    error = max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(*runs, strict=True))
    if not RANK:
        print(f"{SIZE} ranks, {STEPS} steps: within {error:.0e}")


def by_batch():
    return ng.metadata(device_id=EVERYONE, parallel=ax.N)


def last_layer():
    return neon.Affine(INIT, axes=ax.Y, bias_init=0, activation=neon.Softmax())


def mlp():
    layers = [neon.Affine(INIT, nout=11, bias_init=0, activation=RELU), neon.Dropout(0.7), last_layer()]
    train(neon.Sequential(layers), [ng.make_axis(6)], scope=by_batch, optimizer=neon.Adam(0.003))


def cnn():
    convolution = neon.Convolution((3, 3, 4), INIT, activation=RELU, batch_norm=True)
    network = neon.Sequential([convolution, neon.Pooling((2, 2), strides=2), last_layer()])
    train(network, [ng.make_axis(2, "C"), ng.make_axis(6, "H"), ng.make_axis(6, "W")], scope=by_batch)


def rnn():
    ax.REC.length = 5
    cell = neon.Recurrent(6, INIT, activation=neon.Tanh(), reset_cells=False, return_sequence=False)
    train(neon.Sequential([cell, last_layer()]), [ax.REC, ng.make_axis(3)], scope=by_batch)


def hidden():
    axis = ng.make_axis(11, "hidden")
    first = neon.Affine(INIT, axes=axis, bias_init=0, activation=RELU)
    network = neon.Sequential([first, neon.Dropout(0.7), last_layer()])
    train(network, [ng.make_axis(6)], scope=lambda: ng.metadata(device_id=EVERYONE, parallel=axis))


def layers(devices=None):
    stack = [*(neon.Affine(INIT, nout=9, bias_init=0, activation=RELU) for _ in range(2)), last_layer()]

    def network(x):
        for position, layer in enumerate(stack, 1):
            rank = position % SIZE
            with ng.metadata(device_id=str(rank), device=devices[rank % 2] if devices else DEVICE):
                x = layer(x)
        return x

    train(network, [ng.make_axis(6)])


def two_devices():
    layers(devices := ("cpu", "cuda-emulator"))
    scope = ng.metadata(parallel=ax.N, device=[devices[rank % 2] for rank in range(SIZE)])
    train(last_layer(), [ng.make_axis(6)], scope=lambda: scope)


# Ops.


def ops():
    """One program, with a free batch, in which each kind of op meets the axis that is shared out."""
    n, f, g = ng.make_axis(name="N"), ng.make_axis(3, "F"), ng.make_axis(2, "G")
    x, ids = ng.placeholder([f, n, g]), ng.placeholder([n], np.int32)
    table = ng.constant(np.arange(6.0).reshape(3, 2), [f, g])
    with ng.metadata(parallel=n):
        flat = ng.flatten(ng.tanh(x))
        rows = ng.gather(table, ids, f)
        total, stack = ng.scan(lambda h, row: (h + ng.sum(row, n), h * row), ng.constant(0, g), x, f)
        results = [
            *(flat * 2, ng.unflatten(flat + 1), ng.sum(flat, out_axes=()), x[:, ::-1], ng.uniform(x)),
            *(reduce(x, n) for reduce in (ng.max, ng.min, ng.prod, ng.mean, ng.argmax, ng.variance)),
            *(ng.softmax(x, n), ng.sum(ng.cast(ids, np.int8), n), ng.max(ng.log(x), n), total, stack),
            *(rows, ng.deriv(ng.sum(rows * x, out_axes=()), table), ng.sum(ng.cast(ids, np.float16), n)),
            ng.while_loop(lambda y: ng.sum(y * y, out_axes=()) < 500, lambda y: y * 2, x),
            ng.cond(ng.sum(x, out_axes=()) > 0, lambda: x - ng.mean(x, n), lambda: x),
            ng.scan(lambda h, row: (h * 0.5 + row, None), ng.constant(0, [f, g]), x, n)[0],
        ]
    with ng.metadata(device_id=SIZE - 1):
        results.append(ng.while_loop(lambda y: ng.sum(y, out_axes=()) < 99, lambda y: y + 1, flat * 2))
    ours, theirs = (each.computation(results, x, ids) for each in (hetr(), alone("reference")))
    random = np.random.default_rng(0)
    for batch in (7, 1, 6):
        ng.seed(batch)
        feed = random.normal(size=(3, batch, 2)), random.integers(0, 3, batch)
        for position, (got, wanted) in enumerate(zip(ours(*feed), theirs(*feed), strict=True)):
            assert_close(got, wanted, (batch, position))


def halves():
    """What the ranks exchange keeps f32's range: each square here is past f16's."""
    n = ng.make_axis(6, "N")
    x = ng.placeholder([n], np.float16)
    with ng.metadata(parallel=n):
        squares = x * x
    with ng.metadata(device_id=SIZE - 1):
        root = ng.sqrt(ng.max(squares, n) + ng.mean(squares, n) * 3)
    assert hetr().computation(root, x)(np.full(6, 300)) == 600


def traffic():
    """Each of these is shared out, and its gradients need one all-reduce and nothing else."""

    def check(cost, x, **options):
        results, feed = [ng.deriv(ng.sum(cost, out_axes=()), w) for w in cost.variables()], np.ones(x.shape)
        run = hetr(device="reference", **options).computation(results, x)
        with patch.object(exchange.Exchange, "transfer", autospec=True, side_effect=transfer) as spy:
            got = run(feed)
        routes = [asked.route.kind for (_, asked, *_), _ in spy.call_args_list if asked.is_last]
        assert routes == ["all_reduce"] * 2, routes  # It is posted, and then collected.
        for pair in zip(got, alone("reference").computation(results, x)(feed), strict=True):
            assert_close(*pair, cost)

    transfer, (n, t, f) = exchange.Exchange.transfer, map(ng.make_axis, (7, 4, 3), ("N", "REC", "F"))
    w = ng.variable([f], initial_value=0.1)
    model = ng.load(
        """func.func @f(%x: !axes.tensor<M:7, K:3, f32>, %w: !axes.tensor<K:3, N:3, f32>)
            -> !axes.tensor<M:7, N:3, f32> {
          %y = axes.dot %x, %w over [K] : !axes.tensor<M:7, N:3, f32>
          func.return %y : !axes.tensor<M:7, N:3, f32>
        }"""
    )
    with ng.metadata(parallel=n):
        x = ng.placeholder([f, [t, n]])
        flattened = ng.tanh(ng.dot(w, x)), x
        x = ng.placeholder([n, f])
        weight = ng.variable([f, ng.make_axis(3)], initial_value=0.1)
        imported = model(x, weight)[0], x  # Its own N is another axis.
        x = ng.placeholder([n, t, f])
        sliced = ng.scan(lambda h, row: (ng.tanh(h + row * w[1]), None), x[:, 0], x, t)[0], x
    for cost, x in (flattened, imported, sliced):
        check(cost, x)
    with ng.metadata(device="reference"):  # It places nothing.
        check(ng.tanh(flattened[0]), flattened[1])
        check(ng.tanh(ng.dot(w, x := ng.placeholder([n, f]))), x, parallel=n)


def unlike_ranks():
    """They have no seed, and make up other names. Rank 0 may save and read alone, or with the others."""
    ng.seed(None)
    np.random.seed(RANK)
    for _ in range(RANK):
        neon.Linear(INIT, nout=1)(ng.placeholder(ng.make_axis(1)))
    data = neon.ArrayIterator({"x": np.arange(24.0).reshape(8, 3)}, 4, shuffle=True)
    inputs = data.make_placeholders()
    cost = ng.sum(ng.tanh(neon.Linear(INIT, nout=2)(inputs["x"])), out_axes=ax.N)
    transformer, saver = hetr(parallel=ax.N, device="reference"), neon.Saver()
    outputs = {"batch_cost": ng.sequential([neon.GradientDescentMomentum(0.1)(cost), cost])}
    run = neon.make_bound_computation(transformer, outputs, inputs)
    saver.setup_save(transformer, run)
    neon.loop_train(data, run, [])
    if not RANK:
        saver.save("alone")
        transformer.get_tensor_view_value(*cost.variables())
    neon.loop_train(data, run, [])
    if not RANK:
        time.sleep(0.1)
    saver.save("together")
    assert os.path.exists("together")
    if RANK == 1:
        saver.save("never")
    with patch("ngraph.runtime.mpi.job.PATIENCE", 0.01):
        neon.loop_train(data, run, [])
    assert not os.path.exists("never")


def derivatives():
    """Those of the collectives, in IR that each rank writes for itself. The ranks' results count summed."""
    share, group = (5 + SIZE - 1 - RANK) // SIZE, f"{list(range(SIZE))} as {RANK}"
    whole, part, one = (
        "!axes.tensor<F:2, N:5, f32>",
        f"!axes.tensor<F:2, N:{share}, f32>",
        "!axes.tensor<f32>",
    )
    passing = {
        0: f"%t = axes.send %b to 1 : {one}\n %y = axes.add %b, %t : {whole}",
        1: f"%t = axes.reduce sum %x over [F, N] : {one}\n %p = axes.receive %t from 0 : {whole}"
        f"\n %z = axes.sub %b, %b : {whole}\n %y = axes.add %p, %z : {whole}",
    }
    text = f"""func.func @f(%x: {whole}) -> ({whole}, {whole}) {{
      %s = axes.rank_scatter %x along N among {group} : {part}
      %g = axes.rank_gather %s along N among {group} : {whole}
      %m = axes.mul %g, %x : {whole}
      %r = axes.all_reduce %m among {group} : {whole}
      %b = axes.rank_broadcast %r among {group} : {whole}
      {passing.get(RANK if SIZE > 1 else 2, f"%y = axes.reorder %b : {whole}")}
      %seed = axes.constant 1.0 : {one}
      %d = axes.grad %y times %seed by %x : {whole}
      func.return %y, %d : {whole}, {whole}
    }}"""
    inputs = np.arange(SIZE * 10, dtype=np.float32).reshape(SIZE, 2, 5)
    owners = np.repeat(range(SIZE), [(5 + SIZE - 1 - rank) // SIZE for rank in range(SIZE)])
    joined, total = inputs[owners, :, range(5)].T, inputs.sum(0)
    for device in dict.fromkeys([DEVICE, "reference"]):
        y, gradient = ng.compile(text, device=device)(inputs[RANK])
        assert_close(y, joined * total, device)
        assert_close(gradient, SIZE * (joined + (owners == RANK) * total), device)


def through_nccl():
    """NCCL's link, with MPI standing in for cupy's NCCL and the host's memory for a GPU's."""

    def memory(address, count, dtype=np.uint8):
        return np.frombuffer(
            (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype
        )

    class Array(np.ndarray):
        data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

    class Communicator:
        def __init__(self, size, name, rank):
            assert (size, name, rank) == (SIZE, "name", RANK)

        def allReduce(self, source, destination, count, dtype, op, stream):
            WORLD.Allreduce(memory(source, count, dtype).copy(), memory(destination, count, dtype), op)

        def broadcast(self, source, destination, count, dtype, root, stream):
            ctypes.memmove(destination, source, count * (root == RANK))
            WORLD.Bcast(memory(destination, count, dtype), root)

        def send(self, source, count, dtype, peer, stream):
            WORLD.Send(memory(source, count, dtype), peer)

        def recv(self, destination, count, dtype, peer, stream):
            WORLD.Recv(memory(destination, count, dtype), peer)

    nccl = Mock(NcclCommunicator=Communicator, NCCL_UINT8="u1", NCCL_FLOAT32="f4", NCCL_SUM=MPI.SUM)
    nccl.get_unique_id.return_value = "name"
    cupy = Mock(empty=lambda size, dtype: np.empty(size, dtype).view(Array), **{"cuda.nccl": nccl})
    cupy.cuda.get_current_stream().ptr = 0
    cupy.cuda.runtime.memcpyAsync = lambda destination, source, size, *_: ctypes.memmove(
        destination, source, size
    )
    with patch.dict(sys.modules, {"cupy": cupy, "cupy.cuda": cupy.cuda}):
        link = NcclLink()
    token = exchange.chosen.set(exchange.Exchange(link))
    derivatives()
    exchange.chosen.reset(token)
    assert nccl.groupEnd.called


def state():
    """Rank 0's first values count, and a variable is whole wherever it is read, however it is kept."""
    n, h = ng.make_axis(2, "N"), ng.make_axis(5, "H")
    w, first = (
        ng.variable([n, h], initial_value=np.arange(10).reshape(2, 5) + RANK),
        np.arange(10.0).reshape(2, 5),
    )
    updates = []
    for notes in ({"parallel": h}, {"parallel": n}, {"device_id": SIZE - 1}, {}):
        with ng.metadata(**notes):
            updates.append(ng.assign(w, w + 1))
    transformer = hetr()
    assert transformer.get_tensor_view_value(w).tolist() == first.tolist()
    steps = [transformer.computation(update) for update in updates]
    assert (transformer.rank, transformer.ranks) == (RANK, SIZE)
    for count, step in enumerate([*steps, *steps[::-1]], 1):
        step()
        if count % 3:
            assert transformer.get_tensor_view_value(w).tolist() == (first + count).tolist()


def refusals():
    """Each is an error on every rank, after which the job can go on."""

    def refused(message, act):
        try:
            act()
        except ng.NGraphError as error:
            assert message in str(error), error
        else:
            raise AssertionError(message)

    def compiled(gain=2, **notes):
        with ng.metadata(**notes):
            return transformer.computation(ng.sum(x * gain, out_axes=()), x)

    transformer, x = hetr(device="reference"), ng.placeholder(ng.make_axis(4, "N"))
    refused("rank 1 and rank 0 have built different graphs", lambda: compiled(gain=RANK))
    refused(f"takes {SIZE + 1} ranks, but the job has {SIZE}", lambda: compiled(device_id=("0", str(SIZE))))
    refused(f"takes 1 ranks, but the job has {SIZE}", lambda: compiled(device_id=("0",), parallel=x.axes[0]))
    double, triple = compiled(parallel=x.axes[0]), compiled(3, parallel=x.axes[0])
    refused("were given different inputs", lambda: double([RANK] * 4))
    long = transformer.computation(sparse := ng.placeholder(ng.make_axis(1000)), sparse)
    refused("were given different inputs", lambda: long(np.eye(1000)[1] * RANK))
    labels = ng.placeholder([ng.make_axis(128, "B"), ng.make_axis(10_000)])
    with ng.metadata(parallel=labels.axes[0]):
        count = transformer.computation(ng.sum(labels, out_axes=()), labels)
    batch = np.eye(128, 10_000, 1, np.float32)
    refused("were given different inputs", lambda: count(np.roll(batch, RANK, 1)))
    refused("were given different inputs", lambda: count(batch[::-1] if RANK else batch))
    assert count(np.asfortranarray(batch) if RANK else batch) == 128
    twins = [ng.variable(x.axes, initial_value=value) for value in (1, 2)]
    with ng.metadata(parallel=x.axes[0]):
        updates = [ng.assign(twin, twin + 1) for twin in twins]
    steps = [transformer.computation(update) for update in updates]
    refused("gone different ways", steps[bool(RANK)])
    for step in steps:
        step()
    refused("read different ones", lambda: transformer.get_tensor_view_value(twins[bool(RANK)]))
    read_or_call = steps[0] if RANK else lambda: transformer.get_tensor_view_value(twins[0])
    refused("rank 0 reads a variable that is spread over the ranks", read_or_call)
    refused("have built different graphs", lambda: transformer.computation(twins[bool(RANK)] * 2))
    assert transformer.get_tensor_view_value(twins[1]).tolist() == [3] * 4
    refused("gone different ways", lambda: (triple if RANK else double)([1] * 4))
    assert double([1] * 4) == 8
    refused("one for each of the", lambda: hetr(device=["cpu"] * 4))
    with ng.metadata(device_id=1, device="cpu"):  # The default is for the other ranks, placed or not.
        y = x + 1
    with ng.metadata(device_id=1):
        assert bool(transformer.computation(y * 2, x).stats.kernels) == (RANK == 1)


# Failures, each of which must end the job.


def failing(fail):
    """Rank 1 fails in the fourth step. The checkpoint of the third stays."""
    ng.seed(0)
    data = neon.ArrayIterator({"x": np.ones((8, 3))}, 4, 8)
    inputs, axis = data.make_placeholders(), ng.make_axis(5)
    with ng.metadata(parallel=axis):
        cost = ng.sum(neon.Linear(INIT, axes=axis)(inputs["x"]))
    step = ng.sequential([neon.GradientDescentMomentum(0.1)(cost), ng.mean(cost, out_axes=())])
    transformer = hetr(device="reference")
    run = neon.make_bound_computation(transformer, {"batch_cost": step}, inputs)
    callbacks = neon.make_default_callbacks(transformer, "log.jsonl", 1, run, 8, use_progress_bar=False)
    callbacks.append(neon.Checkpoint(transformer, run, "checkpoint", 3))
    neon.loop_train(data, run, [*callbacks, lambda count, _: (count, RANK) == (4, 1) and fail()])


def raises():
    failing(lambda: 1 / 0)


def killed():
    failing(lambda: os.kill(os.getpid(), 9))


def exits():
    failing(sys.exit)


def resumes():
    failing(lambda: None)


def profiles():
    """Each rank gets its own share's, with the exchanges among its kernels."""
    batch, features = ng.make_axis(4 * SIZE, "N"), ng.make_axis(8)
    x, w = ng.placeholder([batch, features]), ng.variable(features, initial_value=1)
    with ng.metadata(parallel=batch):
        step = ng.assign(w, w - ng.deriv(ng.sum(ng.tanh(ng.dot(x, w)), out_axes=()), w))
    transformer = hetr()
    profile = ng.profile(transformer.computation(step, x), seconds=0.02 * (1 + RANK))
    assert any("all_reduce" in kernel.name for kernel in profile.kernels)
    assert 2 * (2 * 4 * 8) <= profile.flops < 3 * (2 * 4 * 8)
    assert (transformer.get_tensor_view_value(w) == 1).all()


def prints():
    """The sum waits for the other ranks, and what follows it must too."""
    x = ng.placeholder(axis := ng.make_axis(5, "N"), np.int32)
    with ng.metadata(parallel=axis):
        y = ng.sequential([ng.sum(x, out_axes=()).named("total"), (x + 1).named("shared")])
    with ng.metadata(device_id=EVERYONE[-1]):
        y, _ = ng.scan(lambda h, _: ((h * 2).named("far"), None), y, None, ng.make_axis(2))
    (transformer := hetr()).register_graph_pass(ng.passes.PrintValues(file=(file := io.StringIO())))
    assert transformer.computation(y, x)(np.arange(5, dtype=np.int32)).tolist() == [4, 8, 12, 16, 20]
    lines = [
        "total () int64 = 10",
        "shared (N: 5) int32 = [1 2 3 4 5]",
        "far (N: 5) int32 = [ 2  4  6  8 10]",
        "far (N: 5) int32 = [ 4  8 12 16 20]",
    ]
    assert file.getvalue().splitlines() == (lines if RANK == 0 else []), file.getvalue()


def bad_index():
    axis = ng.make_axis(SIZE)
    with ng.metadata(parallel=axis):
        y = ng.gather(table := ng.constant([1, 2]), ids := ng.placeholder(axis, np.int32), table.axes[0])
    hetr().computation(y, ids)([0, 5, 0][:SIZE])


if __name__ == "__main__":
    for scenario in sys.argv[1:]:
        globals()[scenario]()
