"""A GPU beside cuBLAS, PyTorch and torch.compile, with all arrays on the device. It needs no network.

A time is the median of whole calls, each waited for. It exits with 1 on a wrong answer or a missed target.
"""

import argparse
import signal
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from harness import print_heading, print_row, relative_error
from transformers import BertConfig, BertModel, ResNetConfig, ResNetForImageClassification

import ngraph as ng

NAMES = {torch.float32: "f32", torch.bfloat16: "bf16"}


@dataclass
class Case:
    """One piece of work for ngraph and for PyTorch, with its targets."""

    ours: Callable[[], object]
    theirs: Callable[..., torch.Tensor]
    inputs: tuple[torch.Tensor, ...]
    max_error: float = 1e-4
    target: float | None = None
    """The least speed that is wanted, as a share of the yardstick's."""
    yardstick: Callable[[], object] | None = None
    """The call whose speed is compared with ours, or None for `theirs`."""


class Cases:
    """The maker of the cases, one for each public method.

    `scale` divides the lengths, to try this script where there is no GPU.
    """

    def __init__(self, device: str, scale: int) -> None:
        self.device = device
        self.scale = scale
        self.torch_device = "cuda" if device == "cuda" else "cpu"

    def _random(self, *lengths, dtype=torch.float32):
        return torch.randn([length // self.scale for length in lengths], device=self.torch_device).to(dtype)

    def _as_inputs(self, tensors):
        """Return tensors as ngraph takes them. On a GPU they go unchanged, by DLPack."""
        if self.device == "cuda":
            return tensors
        return [x.float().numpy() if x.is_floating_point() else x.numpy() for x in tensors]

    def _from_text(self, inputs, names, op, result, **options):
        """Compile one op of IR, and return a call of it. `names` and `result` have a letter for each axis."""
        lengths = {}
        for x, axes in zip(inputs, names, strict=True):
            lengths.update(zip(axes, x.shape, strict=True))

        def tensor_type(axes):
            dimensions = ", ".join(f"{name}:{lengths[name]}" for name in axes)
            return f"!axes.tensor<{dimensions}, {NAMES[inputs[0].dtype]}>"

        arguments = ", ".join(f"%x{i}: {tensor_type(axes)}" for i, axes in enumerate(names))
        type = tensor_type(result)
        text = f"func.func @main({arguments}) -> {type} {{ %y = {op} : {type} func.return %y : {type} }}"
        executable = ng.compile(text, device=self.device, **options)
        given = self._as_inputs(inputs)
        return lambda: executable(*given)[0]

    def _bound_by_memory(self, op, theirs):
        x = self._random(65536, 4096)
        return Case(self._from_text([x], ["RC"], op, "RC"), theirs, (x,), target=0.8, yardstick=x.clone)

    def copy(self):
        return self._bound_by_memory("axes.reorder %x0", torch.clone)

    def softmax(self):
        return self._bound_by_memory("axes.softmax %x0 over [C]", lambda x: x.softmax(-1))

    def _matmul(self, dtype, precision, **expected):
        a, b = (self._random(8192, 8192, dtype=dtype) for _ in range(2))

        def cublas(a, b):
            return a @ b

        ours = self._from_text([a, b], ["MK", "KN"], "axes.dot %x0, %x1 over [K]", "MN", precision=precision)
        return Case(ours, cublas, (a, b), **expected)

    def matmul_f32(self):
        return self._matmul(torch.float32, None, target=0.7)

    def matmul_tf32(self):
        return self._matmul(torch.float32, "tf32", max_error=3e-3)

    def matmul_bf16(self):
        return self._matmul(torch.bfloat16, None, max_error=1e-2, target=0.4)

    def _network(self, network, output, *inputs):
        class OneOutput(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.network = network

            def forward(self, *given):
                return self.network(*given)[output]

        module = OneOutput().eval()
        executable = ng.compile(
            torch.onnx.export(module, inputs, verbose=False).model_proto, device=self.device
        )
        inputs = tuple(x.to(self.torch_device) for x in inputs)
        given = self._as_inputs(inputs)
        return Case(lambda: executable(*given)[0], torch.no_grad()(module.to(self.torch_device)), inputs)

    def resnet_50(self):
        side = 224 if self.scale == 1 else 32
        network = ResNetForImageClassification(ResNetConfig(num_labels=1000))
        return self._network(network, "logits", torch.randn(1, 3, side, side))

    def minilm(self):
        config = BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        ids = torch.randint(1000, 30000, (1, max(128 // self.scale, 8)))
        return self._network(BertModel(config), "last_hidden_state", ids, torch.ones_like(ids))

    def training_step(self):
        """Make a step of a three-layer perceptron, 2,048 wide, on a batch of 512. It gives the loss."""
        x = self._random(512, 2048)
        rate = 1e-3
        weights = [self._random(2048, 2048) / x.shape[1] ** 0.5 for _ in range(3)]
        features = [ng.make_axis(x.shape[1], f"F{i}") for i in range(4)]
        batch = y = ng.placeholder([ng.make_axis(len(x), "N"), features[0]])
        for i, w in enumerate(weights):
            y = ng.tanh(ng.dot(y, ng.variable(features[i : i + 2], initial_value=w.cpu().numpy())))
        loss = ng.mean(y * y, out_axes=())
        update = ng.doall([ng.assign(w, w - rate * ng.deriv(loss, w)) for w in loss.variables()])
        step = ng.transformers.make_transformer_factory(self.device)().computation([loss, update], batch)
        (given,) = self._as_inputs([x])

        def their_loss(weights, y):
            for w in weights:
                y = torch.tanh(y @ w)
            return (y * y).mean()

        def their_step(y):
            gradients, loss = torch.func.grad_and_value(their_loss)(weights, y)
            torch._foreach_add_(weights, gradients, alpha=-rate)
            return loss

        return Case(lambda: step(given)[0], their_step, (x,))


def seconds(call, budget=0.5):
    """Return the median time of a call, leaving out the first two, which warm up."""
    times = []
    deadline = time.perf_counter() + budget
    while (start := time.perf_counter()) < deadline or len(times) < 5:
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def on_host(array):
    return np.asarray(array.get() if hasattr(array, "get") else array, np.float32)


def report(name, case, judges_speed):
    """Check and time a case, print its row, and tell whether it met its targets."""
    error = relative_error(on_host(case.ours()), case.theirs(*case.inputs).float().cpu().numpy())
    ours = seconds(case.ours)
    theirs = seconds(lambda: case.theirs(*case.inputs))
    speed = (seconds(case.yardstick) if case.yardstick else theirs) / ours
    met = error <= case.max_error and (speed >= (case.target or 0) or not judges_speed)
    times = (f"{each * 1e3:.3f} ms" for each in (ours, theirs))
    print_row(name, *times, f"{speed:.2f}", case.target or "", f"{error:.0e}", "met" if met else "MISSED")
    return met


class OutOfTime(BaseException):
    """The end of the script's time. It is no `Exception`, since torch.compile would catch that."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=int, default=240, help="torch.compile goes last, and stops at this time"
    )
    parser.add_argument("--device", default="cuda", help="cuda-emulator tries the script, at small lengths")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name() if args.device == "cuda" else "No GPU: these times mean nothing.")

    print_heading("Work", "ngraph", "PyTorch", "Speed to the yardstick", "Target", "Error", "")
    maker = Cases(args.device, scale=1 if args.device == "cuda" else 64)
    cases = {}
    all_met = True
    for name in (name for name in vars(Cases) if not name.startswith("_")):
        torch.backends.cuda.matmul.allow_tf32 = name.endswith("tf32")
        try:
            cases[name] = getattr(maker, name)()
            all_met &= report(name, cases[name], judges_speed=args.device == "cuda")
        except ng.NGraphError as error:  # Time on a GPU is scarce, so the other cases still run.
            all_met = False
            print(f"{name} failed: {error}")

    def stop(*_):
        raise OutOfTime

    print()
    print_heading("Work", "torch.compile")
    signal.signal(signal.SIGALRM, stop)
    signal.alarm(max(int(deadline - time.monotonic()), 1))
    try:
        for name, case in cases.items():
            torch.backends.cuda.matmul.allow_tf32 = name.endswith("tf32")
            compiled = torch.compile(case.theirs)
            print_row(name, f"{seconds(partial(compiled, *case.inputs)) * 1e3:.3f} ms")
    except OutOfTime:
        print("Time ran out before torch.compile had finished the rest.")
    signal.alarm(0)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
