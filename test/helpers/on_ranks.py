"""The scenarios that test_mpi.py runs under mpiexec, as `on_ranks.py SCENARIO...`."""

import ctypes
import io
import os
import signal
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
RANK = WORLD.rank
SIZE = WORLD.size
EVERYONE = tuple(map(str, range(SIZE)))
STEPS = int(os.environ.get("STEPS", "3"))
DEVICE = os.environ.get("DEVICE", "cpu")
INIT = neon.GaussianInit(0, 0.2)
RELU = neon.Rectlin()


def hetr(**options):
    """Return a transformer that runs on all ranks."""
    return ng.transformers.make_transformer_factory("hetr", **{"device": DEVICE} | options)()


def alone(device="cpu"):
    """Return a transformer that runs on this process alone, to compare with."""
    return ng.transformers.make_transformer_factory(device, threads=1)()


def assert_close(got, wanted, what, tolerance=1e-5):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), what
    got = got.astype(float)
    wanted = wanted.astype(float)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, err_msg=str(what))


# Training.


def train(network, shape, batch=7, scope=nullcontext, optimizer=None):
    """Train a network on the ranks and on one process, and compare the costs and the weights.

    The batch does not divide evenly among 2 or 3 ranks.
    """
    ng.seed(1)
    ax.N.length = batch
    ax.Y.length = 4
    x = ng.placeholder([ax.N, *shape])
    labels = ng.placeholder([ax.N])
    with scope():
        y = network(x)
        cost = ng.cross_entropy_multi(y, ng.one_hot(labels, ax.Y))
    optimizer = optimizer or neon.GradientDescentMomentum(0.02, 0.5, gradient_clip_norm=2)
    step = ng.sequential([optimizer(cost), ng.mean(cost, out_axes=())])
    runs = []
    for transformer in (hetr(), alone()):
        ng.seed(2)
        random = np.random.default_rng(3)
        run = transformer.computation(step, x, labels)
        predict = transformer.computation(y, x) if STEPS > 3 else None
        results = []
        for count in range(STEPS):
            data = random.normal(size=x.shape)
            results.append(run(data, random.integers(0, 4, batch)))
            if predict and count % 20 == 5:
                results.append(predict(data))
        runs.append([*results, *map(transformer.get_tensor_view_value, cost.variables())])
    for position, (got, wanted) in enumerate(zip(*runs, strict=True)):
        assert_close(got, wanted, position)
    error = max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(*runs, strict=True))
    if RANK == 0:
        print(f"{SIZE} ranks, {STEPS} steps: within {error:.0e}")


def by_batch():
    """Return the scope for data parallelism, in which the batch is sharded over all ranks."""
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
    """Train with a hidden layer's units sharded over the ranks."""
    axis = ng.make_axis(11, "hidden")
    first = neon.Affine(INIT, axes=axis, bias_init=0, activation=RELU)
    network = neon.Sequential([first, neon.Dropout(0.7), last_layer()])
    train(network, [ng.make_axis(6)], scope=lambda: ng.metadata(device_id=EVERYONE, parallel=axis))


def layers(devices=None):
    """Train with each layer on another rank. `devices` are those of the even ranks and of the odd ones."""
    stack = [*(neon.Affine(INIT, nout=9, bias_init=0, activation=RELU) for _ in range(2)), last_layer()]

    def network(x):
        for position, layer in enumerate(stack, 1):
            rank = position % SIZE
            with ng.metadata(device_id=str(rank), device=devices[rank % 2] if devices else DEVICE):
                x = layer(x)
        return x

    train(network, [ng.make_axis(6)])


def two_devices():
    """Train with the even ranks on the CPU and the odd ones on the GPU emulator."""
    devices = ("cpu", "cuda-emulator")
    layers(devices)
    scope = ng.metadata(parallel=ax.N, device=[devices[rank % 2] for rank in range(SIZE)])
    train(last_layer(), [ng.make_axis(6)], scope=lambda: scope)


# Ops.


def ops():
    """Run one program, with a dynamic batch, in which each kind of op meets the sharded axis."""
    n = ng.make_axis(name="N")
    f = ng.make_axis(3, "F")
    g = ng.make_axis(2, "G")
    x = ng.placeholder([f, n, g])
    ids = ng.placeholder([n], np.int32)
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
    """Check that what the ranks exchange keeps f32's range. Each square here is beyond f16's."""
    n = ng.make_axis(6, "N")
    x = ng.placeholder([n], np.float16)
    with ng.metadata(parallel=n):
        squares = x * x
    with ng.metadata(device_id=SIZE - 1):
        root = ng.sqrt(ng.max(squares, n) + ng.mean(squares, n) * 3)
    assert hetr().computation(root, x)(np.full(6, 300)) == 600


def traffic():
    """Check that the gradients of several data-parallel costs need one all-reduce and nothing else."""

    def check(cost, x, **options):
        results = [ng.deriv(ng.sum(cost, out_axes=()), w) for w in cost.variables()]
        feed = np.ones(x.shape)
        run = hetr(device="reference", **options).computation(results, x)
        with patch.object(exchange.Exchange, "transfer", autospec=True, side_effect=transfer) as spy:
            got = run(feed)
        requests = [call.args[1] for call in spy.call_args_list]
        routes = [request.route.kind for request in requests if request.is_last]
        assert routes == ["all_reduce"] * 2, routes  # It is posted, and then collected.
        for pair in zip(got, alone("reference").computation(results, x)(feed), strict=True):
            assert_close(*pair, cost)

    transfer = exchange.Exchange.transfer
    n = ng.make_axis(7, "N")
    t = ng.make_axis(4, "REC")
    f = ng.make_axis(3, "F")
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
        imported = model(x, weight)[0], x  # The model's own N is another axis.
        x = ng.placeholder([n, t, f])
        sliced = ng.scan(lambda h, row: (ng.tanh(h + row * w[1]), None), x[:, 0], x, t)[0], x
    for cost, x in (flattened, imported, sliced):
        check(cost, x)
    with ng.metadata(device="reference"):  # Naming only a device places no op on a rank.
        check(ng.tanh(flattened[0]), flattened[1])
        x = ng.placeholder([n, f])
        check(ng.tanh(ng.dot(w, x)), x, parallel=n)


def unlike_ranks():
    """Train on ranks that have no seed and generate different names. Rank 0 saves alone, then with all."""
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
    if RANK == 0:
        saver.save("alone")
        transformer.get_tensor_view_value(*cost.variables())
    neon.loop_train(data, run, [])
    if RANK == 0:
        time.sleep(0.1)
    saver.save("together")
    assert os.path.exists("together")
    if RANK == 1:
        saver.save("never")
    with patch("ngraph.runtime.mpi.job.POLL_SECONDS", 0.01):
        neon.loop_train(data, run, [])
    assert not os.path.exists("never")


def derivatives():
    """Check the derivatives of the collectives, in IR that each rank writes for itself.

    What is differentiated is the sum of all the ranks' results.
    """
    shard_lengths = [(5 + SIZE - 1 - rank) // SIZE for rank in range(SIZE)]
    group = f"{list(range(SIZE))} as {RANK}"
    whole = "!axes.tensor<F:2, N:5, f32>"
    part = f"!axes.tensor<F:2, N:{shard_lengths[RANK]}, f32>"
    one = "!axes.tensor<f32>"
    send_or_receive = {
        0: f"%t = axes.send %b to 1 : {one}\n %y = axes.add %b, %t : {whole}",
        1: f"%t = axes.reduce sum %x over [F, N] : {one}\n %p = axes.receive %t from 0 : {whole}"
        f"\n %z = axes.sub %b, %b : {whole}\n %y = axes.add %p, %z : {whole}",
    }
    last_step = f"%y = axes.reorder %b : {whole}"
    if SIZE > 1 and RANK in send_or_receive:
        last_step = send_or_receive[RANK]
    text = f"""func.func @f(%x: {whole}) -> ({whole}, {whole}) {{
      %s = axes.rank_scatter %x along N among {group} : {part}
      %g = axes.rank_gather %s along N among {group} : {whole}
      %m = axes.mul %g, %x : {whole}
      %r = axes.all_reduce %m among {group} : {whole}
      %b = axes.rank_broadcast %r among {group} : {whole}
      {last_step}
      %seed = axes.constant 1.0 : {one}
      %d = axes.grad %y times %seed by %x : {whole}
      func.return %y, %d : {whole}, {whole}
    }}"""
    inputs = np.arange(SIZE * 10, dtype=np.float32).reshape(SIZE, 2, 5)
    owners = np.repeat(range(SIZE), shard_lengths)
    joined = inputs[owners, :, range(5)].T
    total = inputs.sum(0)
    for device in dict.fromkeys([DEVICE, "reference"]):
        y, gradient = ng.compile(text, device=device)(inputs[RANK])
        assert_close(y, joined * total, device)
        assert_close(gradient, SIZE * (joined + (owners == RANK) * total), device)


def through_nccl():
    """Run `derivatives` through the NCCL link, with MPI standing in for NCCL and host memory for a GPU's."""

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
            if root == RANK:
                ctypes.memmove(destination, source, count)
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
    token = exchange.current_exchange.set(exchange.Exchange(link))
    derivatives()
    exchange.current_exchange.reset(token)
    assert nccl.groupEnd.called


def state():
    """Check that a variable starts at rank 0's initial value, and reads whole however it is sharded."""
    n = ng.make_axis(2, "N")
    h = ng.make_axis(5, "H")
    first = np.arange(10.0).reshape(2, 5)
    w = ng.variable([n, h], initial_value=np.arange(10).reshape(2, 5) + RANK)
    updates = []
    for placement in ({"parallel": h}, {"parallel": n}, {"device_id": SIZE - 1}, {}):
        with ng.metadata(**placement):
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
    """Check that ranks which disagree all get an error, after which the job can go on."""

    def refused(message, act):
        try:
            act()
        except ng.NGraphError as error:
            assert message in str(error), error
        else:
            raise AssertionError(message)

    def compiled(gain=2, **placement):
        with ng.metadata(**placement):
            return transformer.computation(ng.sum(x * gain, out_axes=()), x)

    transformer = hetr(device="reference")
    x = ng.placeholder(ng.make_axis(4, "N"))
    refused("rank 1 and rank 0 have built different graphs", lambda: compiled(gain=RANK))
    refused(f"takes {SIZE + 1} ranks, but the job has {SIZE}", lambda: compiled(device_id=("0", str(SIZE))))
    refused(f"takes 1 ranks, but the job has {SIZE}", lambda: compiled(device_id=("0",), parallel=x.axes[0]))
    double = compiled(parallel=x.axes[0])
    triple = compiled(3, parallel=x.axes[0])
    refused("were given different inputs", lambda: double([RANK] * 4))
    sparse = ng.placeholder(ng.make_axis(1000))
    long = transformer.computation(sparse, sparse)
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
    own = min(RANK, 1)  # Rank 0 takes the first twin, and the others take the second.
    refused("gone different ways", steps[own])
    for step in steps:
        step()
    refused("read different ones", lambda: transformer.get_tensor_view_value(twins[own]))
    read_or_call = steps[0] if RANK else lambda: transformer.get_tensor_view_value(twins[0])
    refused("rank 0 reads a variable that is spread over the ranks", read_or_call)
    refused("have built different graphs", lambda: transformer.computation(twins[own] * 2))
    assert transformer.get_tensor_view_value(twins[1]).tolist() == [3] * 4
    refused("gone different ways", lambda: (triple if RANK else double)([1] * 4))
    assert double([1] * 4) == 8
    refused("one for each of the", lambda: hetr(device=["cpu"] * 4))
    with ng.metadata(device_id=1, device="cpu"):  # The default is for the other ranks, placed or not.
        y = x + 1
    with ng.metadata(device_id=1):
        assert bool(transformer.computation(y * 2, x).stats.kernels) == (RANK == 1)


def profiles():
    """Check that each rank's profile covers its own shard, and lists the collectives among its kernels."""
    batch = ng.make_axis(4 * SIZE, "N")
    features = ng.make_axis(8)
    x = ng.placeholder([batch, features])
    w = ng.variable(features, initial_value=1)
    with ng.metadata(parallel=batch):
        step = ng.assign(w, w - ng.deriv(ng.sum(ng.tanh(ng.dot(x, w)), out_axes=()), w))
    transformer = hetr()
    profile = ng.profile(transformer.computation(step, x), seconds=0.02 * (1 + RANK))
    assert any("all_reduce" in kernel.name for kernel in profile.kernels)
    assert 2 * (2 * 4 * 8) <= profile.flops < 3 * (2 * 4 * 8)
    assert (transformer.get_tensor_view_value(w) == 1).all()


def prints():
    """Check that rank 0 prints whole values in program order, though the first waits for the other ranks."""
    axis = ng.make_axis(5, "N")
    x = ng.placeholder(axis, np.int32)
    with ng.metadata(parallel=axis):
        y = ng.sequential([ng.sum(x, out_axes=()).named("total"), (x + 1).named("shared")])
    with ng.metadata(device_id=EVERYONE[-1]):
        y, _ = ng.scan(lambda h, _: ((h * 2).named("far"), None), y, None, ng.make_axis(2))
    file = io.StringIO()
    transformer = hetr()
    transformer.register_graph_pass(ng.passes.PrintValues(file=file))
    assert transformer.computation(y, x)(np.arange(5, dtype=np.int32)).tolist() == [4, 8, 12, 16, 20]
    lines = [
        "total () int64 = 10",
        "shared (N: 5) int32 = [1 2 3 4 5]",
        "far (N: 5) int32 = [ 2  4  6  8 10]",
        "far (N: 5) int32 = [ 4  8 12 16 20]",
    ]
    assert file.getvalue().splitlines() == (lines if RANK == 0 else []), file.getvalue()


# Failures, each of which must end the job.


def failing(fail):
    """Train, with a checkpoint after the third step, and call `fail` on rank 1 in the fourth."""
    ng.seed(0)
    data = neon.ArrayIterator({"x": np.ones((8, 3))}, 4, 8)
    inputs = data.make_placeholders()
    axis = ng.make_axis(5)
    with ng.metadata(parallel=axis):
        cost = ng.sum(neon.Linear(INIT, axes=axis)(inputs["x"]))
    step = ng.sequential([neon.GradientDescentMomentum(0.1)(cost), ng.mean(cost, out_axes=())])
    transformer = hetr(device="reference")
    run = neon.make_bound_computation(transformer, {"batch_cost": step}, inputs)
    callbacks = neon.make_default_callbacks(transformer, "log.jsonl", 1, run, 8, use_progress_bar=False)
    callbacks.append(neon.Checkpoint(transformer, run, "checkpoint", 3))

    def fail_on_time(count, _):
        if count == 4 and RANK == 1:
            fail()

    neon.loop_train(data, run, [*callbacks, fail_on_time])


def raises():
    failing(lambda: 1 / 0)


def killed():
    failing(lambda: os.kill(os.getpid(), signal.SIGKILL))


def exits():
    failing(sys.exit)


def resumes():
    failing(lambda: None)


def bad_index():
    """Fail within a call, on rank 1 alone, whose index is out of range."""
    axis = ng.make_axis(SIZE)
    with ng.metadata(parallel=axis):
        table = ng.constant([1, 2])
        ids = ng.placeholder(axis, np.int32)
        y = ng.gather(table, ids, table.axes[0])
    hetr().computation(y, ids)([0, 5, 0][:SIZE])


if __name__ == "__main__":
    for scenario in sys.argv[1:]:
        globals()[scenario]()
