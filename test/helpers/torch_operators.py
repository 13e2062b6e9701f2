"""Compare ngraph with eager PyTorch on PyTorch's own database of operators, in f32.

    python test/helpers/torch_operators.py [PATTERN] [--samples N] [--device NAME] [--table FILE]

Each sample is run through `ng.compile` as it is, and again with zeros, with infinities, and with magnitudes
from 1e-8 to 200 in its float tensors. Gradients are checked through `torch.compile` and through fine-tuning.
The exit status is 1 if any result is wrong, or if fewer than 85% of the operators are supported.
"""

import argparse
import copy
import gc
import multiprocessing
import multiprocessing.connection
import os
import re
import signal
import sys
import time
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import ngraph as ng
from ngraph.frontends.pytorch.tensors import as_tensor

TARGET = 0.85
SAMPLES_PER_PROGRAM = 12
SECONDS_PER_OPERATOR = 3600
RANDOM = re.compile(
    r"rand.*|normal.*|bernoulli|cauchy|exponential|geometric|log_normal|uniform|multinomial|.*_lowrank"
    r"|nn\.functional\.(.*dropout(?!.*without_train).*|rrelu|fractional_max_pool.*)"
)
UNINITIALIZED = re.compile(r"(new_)?empty.*|resize_.*")
GPU_ONLY = re.compile(r"jiterator.*|bmm\.triton_optimized")
NO_INFINITIES = re.compile(
    r"linalg\.(?!.*norm|cross|diagonal|vecdot|vander|multi_dot).*|fft\.(?!i?fftshift).*|stft"
    r"|cholesky.*|lu.*|.*qr|geqrf|logdet|triangular_solve|matrix_exp"
)
"""The operators whose results at an infinity are whatever the order of LAPACK's or an FFT's steps leaves."""
INFINITIES_IN_THE_INPUT_ONLY = re.compile(r".*conv_transpose.*|.*grid_sample.*")
"""An infinite filter times our padding is NaN, and eager turns an infinite coordinate into any index."""
NAN_BY_ROUNDABOUT = re.compile(
    r".*(layer|group|batch|instance)_norm.*|(var|std)_mean"
    r"|.*polygamma|special\.zeta|matrix_exp|cholesky_solve"
)
"""The operators in which eager makes NaN of an infinity or an overflow, where the formula has a value."""
NEEDS_STRUCTURE = {"searchsorted", "bucketize", "linalg.cholesky_ex"}
"""The operators whose results are unspecified unless the input is sorted, or is positive definite."""
FAULTY_IN_EAGER = {"as_strided_scatter"}
"""The operators whose gradient in eager mode contradicts finite differences."""
UNORDERED_TIES = {"sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode"}
"""The operators that do not promise which of several equal elements they give the index of."""


PAGE = """\
# PyTorch's operators

This page tells which of the operators in PyTorch {version}'s own test database, `op_db`, ngraph compiles.
It counts those that are deterministic and real-valued and take f32. `make conformance` writes it, with
`test/helpers/torch_operators.py`.

{totals}

| Gap | Operators |
|---|---|
{rows}

## Method

Every sample runs through `ng.compile` on the CPU, which never falls back to eager mode. It runs as it is
given, and with zeros, infinities, and magnitudes from 1e-8 to 200 in its float tensors. Gradients are
compared on {gradient_samples:,} of the samples.

Each element must be within 1e-4 of eager's. Where eager itself rounds more than that, the element may
instead be as close to the result in f64, within four times eager's own error on that tensor. These cases
are not compared:

- Infinities in factorizations and Fourier transforms, in a transposed convolution's filter, and in a
  sampling grid.
- Elements of norms, `polygamma`, `zeta`, `matrix_exp` and `cholesky_solve` that eager makes NaN at extreme
  values.
- Which of several equal elements an index points to, unsorted input to a search, and a failed
  `cholesky_ex`'s factor.
- A cross-entropy below 1e-15 that eager rounds to 0, as it does even in f64.
- The gradient of `as_strided_scatter`, which is wrong in eager mode.

At its poles, the negative integers, `polygamma(1, x)` must be infinite. Eager gives a large number there.
"""


@cache
def operators():
    """Return the deterministic, real-valued operators that take f32 on a CPU, by name."""
    from torch.testing._internal.common_methods_invocations import op_db

    return {
        op.full_name: op
        for op in op_db
        if torch.float32 in op.supported_dtypes("cpu")
        and not any(pattern.fullmatch(op.full_name) for pattern in (RANDOM, UNINITIALIZED, GPU_ONLY))
    }


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **kwargs)


class Sample:
    """One call of an operator, as a function of its tensors."""

    def __init__(self, op, sample):
        self.op = op
        self.leaves, self.structure = tree_flatten((sample.input, sample.args, sample.kwargs))
        self.positions = [position for position, leaf in enumerate(self.leaves) if torch.is_tensor(leaf)]
        self.tensors = [self.leaves[position].detach() for position in self.positions]
        self.wants_gradient = [self.leaves[position].requires_grad for position in self.positions]

    def __call__(self, tensors):
        leaves = list(self.leaves)
        for position, tensor in zip(self.positions, tensors, strict=True):
            leaves[position] = tensor
        first, args, kwargs = tree_unflatten(leaves, self.structure)
        results = [y for y in tree_leaves(self.op.op(first, *args, **kwargs)) if y is not None]
        return [y if torch.is_tensor(y) else torch.full((), y) for y in results]

    def draws_random_numbers(self):
        with OperatorLog() as log:
            self(copy.deepcopy(self.tensors))
        return any("bernoulli" in name for name in log.names)

    def eager(self, tensors, dtype=torch.float32):
        return self([x.to(dtype, copy=True) if x.dtype == torch.float32 else x.clone() for x in tensors])


class Batch(torch.nn.Module):
    """Several samples as one module, since exporting and compiling have a cost for each program."""

    def __init__(self, samples):
        super().__init__()
        self.call = lambda tensors: [sample(each) for sample, each in zip(samples, tensors, strict=True)]

    def forward(self, unused, tensors):
        return self.call(tensors)


def with_some(x, values, generator):
    """Return a float tensor with about a third of its elements replaced by some of the values."""
    picks = torch.tensor(values, dtype=x.dtype)[torch.randint(len(values), x.shape, generator=generator)]
    return torch.where(torch.rand(x.shape, generator=generator) < 0.35, picks, x)


def with_magnitudes(x, generator):
    exponents = torch.empty(x.shape).uniform_(-8, np.log10(200), generator=generator)
    return (x.sign() * 10**exponents).to(x.dtype)


VARIANTS = {
    "as given": lambda x, generator: x,
    "all zeros": lambda x, generator: torch.zeros_like(x),
    "some zeros": lambda x, generator: with_some(x, [0.0], generator),
    "infinities": lambda x, generator: with_some(x, [np.inf, -np.inf], generator),
    "magnitudes": with_magnitudes,
    "large": lambda x, generator: with_some(x, [200.0, -200.0, 120.0, -120.0, 30.0, -30.0], generator),
}


def mismatch(got, want, exact):
    """Describe how a result differs from eager's, or return None. `exact()` gives eager's result in f64.

    An element is right if it is close to eager's. Eager rounds too, so it is also right if it is close to the
    result in f64, allowing for a few times the error that eager itself makes on that tensor.
    """
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{list(got.shape)} for {want.dtype}{list(want.shape)}"
    is_float = want.is_floating_point()
    rtol = max(1e-4, 2 * torch.finfo(want.dtype).eps) if is_float else 0
    got, want = (x.double() if is_float else x for x in (got, want))
    is_right = torch.isclose(got, want, rtol=rtol, atol=1e-37 if is_float else 0, equal_nan=True)
    if is_right.all():
        return None
    truth = exact()
    if truth is not None and truth.shape == want.shape:
        if is_float:
            truth = truth.double()
            eager_error = (want - truth).nan_to_num(0, 0, 0).abs().max()
            rounding = 4 * torch.finfo(torch.float32).eps * truth.nan_to_num(0, 0, 0).abs().max()
            is_right |= torch.isclose(
                got, truth, rtol=rtol, atol=float(4 * eager_error + rounding), equal_nan=True
            )
        else:
            is_right |= got == truth
    if is_right.all():
        return None
    return f"{got[~is_right][:3].tolist()} for {want[~is_right][:3].tolist()}"


def compare(sample, got, want, exact, has_ties=False):
    @cache
    def exact_results():
        try:
            return exact()
        except Exception:
            return [None] * len(want)

    for position, (y, wanted) in enumerate(zip(got, want, strict=True)):
        if has_ties and sample.op.name in UNORDERED_TIES and not wanted.is_floating_point():
            continue
        if problem := mismatch(y, wanted, lambda position=position: exact_results()[position]):
            return f"result {position}: {problem}"
    return None


@dataclass
class Report:
    name: str
    samples: int = 0
    refused: dict = field(default_factory=dict)
    """The first reason for a refusal, by the check: "forward", "torch.compile" or "fine-tuning"."""
    wrong: list = field(default_factory=list)
    gradient_samples: int = 0
    seconds: float = 0


def check_forward(report, samples, device):
    """Compile some samples as one program, and compare each variant of their inputs."""
    unused = torch.zeros(1)
    given = [sample.tensors for sample in samples]
    shapes = {f"tensors_{i}_{k}": x.shape for i, each in enumerate(given) for k, x in enumerate(each)}
    executable = ng.compile(
        Batch(samples), example_inputs=(unused, given), shapes=shapes, device=device, threads=1
    )
    for variant in VARIANTS:
        generator = torch.Generator().manual_seed(0)
        inputs = []
        wanted = []
        for sample in samples:
            tensors = varied(sample, variant, generator)
            try:
                # Eager's fused attention turns a NaN score into zeros, and its plain one does not.
                with sdpa_kernel(SDPBackend.MATH) if variant == "infinities" else nullcontext():
                    results = sample.eager(tensors)
                is_valid = True
            except Exception:
                is_valid = False
            inputs.append(tensors if is_valid else sample.tensors)
            wanted.append(results if is_valid else sample.eager(sample.tensors))
        try:
            results = iter(executable(unused, *(x.clone() for each in inputs for x in each)))
        except ng.NGraphError as error:
            # A refusal of valid samples is a gap. A refusal of an edge value is an answer that is not wrong.
            if variant == "as given":
                raise
            report.refused.setdefault(variant, str(error))
            continue
        for sample, tensors, want in zip(samples, inputs, wanted, strict=True):
            got = [as_tensor(next(results)) for _ in want]
            if variant in ("infinities", "large", "magnitudes") and NAN_BY_ROUNDABOUT.fullmatch(
                sample.op.name
            ):
                want = [torch.where(y.isnan(), ours, y) for y, ours in zip(want, got, strict=True)]
            if "cross_entropy" in sample.op.name:
                want = [
                    torch.where((y == 0) & (ours.abs() < 1e-15), ours, y)
                    for y, ours in zip(want, got, strict=True)
                ]
            if "polygamma" in sample.op.name:
                want = [with_trigamma_poles(sample, tensors[0], y) for y in want]
            exact = partial(sample.eager, tensors, torch.float64)
            if problem := compare(
                sample, got, want, exact, variant != "as given" or sample.op.name == "mode"
            ):
                report.wrong.append(f"sample {sample.number}, {variant}: {problem}")


def with_trigamma_poles(sample, x, y):
    """Return eager's `polygamma` with trigamma's poles infinite, where it divides by a rounded sin(pi x)."""
    order = next(leaf for leaf in sample.leaves if isinstance(leaf, int))
    is_pole = (x <= 0) & (x == x.floor()) & x.isfinite()
    return torch.where(is_pole, np.inf, y) if order == 1 else y


def varied(sample, variant, generator):
    """Return a sample's tensors under a variant, but for those that the operator cannot take so."""
    name = sample.op.name
    if variant == "infinities" and NO_INFINITIES.fullmatch(name):
        return sample.tensors
    if name in NEEDS_STRUCTURE:
        return sample.tensors
    count = 1 if variant == "infinities" and INFINITIES_IN_THE_INPUT_ONLY.fullmatch(name) else None
    changed = [
        VARIANTS[variant](x, generator) if x.is_floating_point() else x for x in sample.tensors[:count]
    ]
    return changed + sample.tensors[len(changed) :]


def cotangent_like(y):
    return torch.randn(y.shape, generator=torch.Generator().manual_seed(y.numel())).to(y.dtype)


def gradients(function, samples, dtype=torch.float32):
    """Return each sample's gradients of a weighted sum of its results."""
    given = [
        [x.to(dtype, copy=True) if x.dtype == torch.float32 else x.clone() for x in each.tensors]
        for each in samples
    ]
    leaves = [
        [x.requires_grad_() for x, wants in zip(tensors, each.wants_gradient, strict=True) if wants]
        for tensors, each in zip(given, samples, strict=True)
    ]
    results = [y for y in tree_leaves(function(given)) if y.requires_grad]
    flat = iter(
        torch.autograd.grad(
            results, tree_leaves(leaves), [cotangent_like(y) for y in results], materialize_grads=True
        )
    )
    return [[next(flat).to_dense() for _ in each] for each in leaves]


def compiled_gradients(samples, device):
    torch.compiler.reset()
    # Dynamo need not read the database's Python, which AOTAutograd then traces through.
    call = torch.compiler.allow_in_graph(Batch(samples).call)
    options = {"device": device, "threads": 1}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "ngraph lacks")
        return gradients(
            torch.compile(lambda x: call(x), backend="ngraph", options=options, fullgraph=True), samples
        )


class Loss(torch.nn.Module):
    """The weighted sum of some samples' results, with their tensors as parameters and buffers."""

    def __init__(self, samples):
        super().__init__()
        self.call = Batch(samples).call
        self.names = [[f"x{i}_{k}" for k in range(len(sample.tensors))] for i, sample in enumerate(samples)]
        self.trained = []
        self.offset = torch.nn.Parameter(torch.zeros(()))  # The samples' own gradients may all be zero.
        for sample, names in zip(samples, self.names, strict=True):
            self.trained.append(
                [name for name, wants in zip(names, sample.wants_gradient, strict=True) if wants]
            )
            for name, x in zip(names, sample.tensors, strict=True):
                x = x.clone(memory_format=torch.contiguous_format)
                setattr(self, name, torch.nn.Parameter(x) if name in self.trained[-1] else torch.nn.Buffer(x))
        results = tree_leaves(self.results())
        self.cotangents = [cotangent_like(y) if y.requires_grad else None for y in results]

    def results(self):
        # An operator may write to a tensor, which must not make it state.
        return self.call([[getattr(self, name).clone() for name in names] for names in self.names])

    def forward(self, zero):
        pairs = zip(tree_leaves(self.results()), self.cotangents, strict=True)
        return (
            sum((y * weights).sum().float() for y, weights in pairs if weights is not None)
            + zero
            + self.offset
        )


def fine_tuning_gradients(samples, device):
    module = Loss(samples)
    (loss,) = ng.load(module, example_inputs=torch.zeros(()))(np.zeros((), np.float32), trainable=True)
    variables = loss.variables()
    transformer = ng.transformers.make_transformer_factory(device, threads=1)()
    values = transformer.computation([ng.deriv(loss, variable) for variable in variables])()
    by_name = {variable.name: as_tensor(np.array(x)) for variable, x in zip(variables, values, strict=True)}
    return [
        [by_name.get(name, torch.zeros_like(getattr(module, name))) for name in names]
        for names in module.trained
    ]


def check_gradients(report, samples, device):
    def in_eager(sample, dtype=torch.float32):
        return gradients(Batch([sample]).call, [sample], dtype)[0]

    for route, compute in (("torch.compile", compiled_gradients), ("fine-tuning", fine_tuning_gradients)):
        try:
            results = compute(samples, device)
        except Exception as error:
            report.refused.setdefault(route, f"{type(error).__name__}: {error}")
            continue
        for sample, got in zip(samples, results, strict=True):
            if problem := compare(sample, got, in_eager(sample), partial(in_eager, sample, torch.float64)):
                report.wrong.append(f"sample {sample.number}, gradient by {route}: {problem}")


def has_gradient(sample):
    try:
        gradients(Batch([sample]).call, [sample])
    except Exception:
        return False
    return True


def spread(items, limit):
    """Return at most `limit` items, from all over the list."""
    if limit is None or len(items) <= limit:
        return items
    return [items[i] for i in sorted(np.random.default_rng(0).choice(len(items), limit, replace=False))]


def batches(samples):
    return [
        samples[start : start + SAMPLES_PER_PROGRAM] for start in range(0, len(samples), SAMPLES_PER_PROGRAM)
    ]


def check_operator(name, device="cpu", limit=None, gradient_limit=None):
    """Return an operator's `Report`, or None if it is not real-valued."""
    start = time.perf_counter()
    op = operators()[name]
    torch.manual_seed(0)
    samples = [
        Sample(op, each)
        for each in op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd)
    ]
    for number, sample in enumerate(samples):
        sample.number = number
    if any(x.layout != torch.strided for sample in samples for x in sample.tensors):
        return Report(name, len(samples), {"forward": "its inputs are sparse"})
    if "attention" in name:
        samples = [sample for sample in samples if not sample.draws_random_numbers()]
    samples = spread(samples, limit)
    values = [y for sample in samples for y in (*sample.tensors, *sample(copy.deepcopy(sample.tensors)))]
    if any(y.is_complex() for y in values):
        return None

    report = Report(name, len(samples))
    try:
        for batch in batches(samples):
            check_forward(report, batch, device)
    except ng.NGraphError as error:
        report.refused["forward"] = str(error)
    if "forward" not in report.refused and gradient_limit != 0 and name not in FAULTY_IN_EAGER:
        differentiable = list(filter(has_gradient, spread(samples, gradient_limit)))
        report.gradient_samples = len(differentiable)
        for batch in batches(differentiable):
            check_gradients(report, batch, device)
    report.seconds = time.perf_counter() - start
    return report


def check_in_children(names, **options):
    """Yield each operator's report from a process of its own, so that a crash or a hang is reported too."""

    def child(name, pipe):
        signal.alarm(SECONDS_PER_OPERATOR)
        pipe.send(check_operator(name, **options))

    context = multiprocessing.get_context("fork")
    waiting = list(reversed(names))
    running = {}
    while waiting or running:
        while waiting and len(running) < len(os.sched_getaffinity(0)):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=child, args=(waiting[-1], theirs))
            process.start()
            theirs.close()
            running[ours] = waiting.pop(), process
        for pipe in multiprocessing.connection.wait(running):
            name, process = running.pop(pipe)
            try:
                yield pipe.recv()
            except EOFError:
                yield Report(name, wrong=["it crashed, or did not finish"])
            process.join()


def summary(reports):
    supported = [report for report in reports if "forward" not in report.refused and not report.wrong]
    differentiable = [report for report in supported if report.gradient_samples]
    lines = [
        f"{len(supported)} of {len(reports)} operators match eager ({len(supported) / len(reports):.1%}), "
        f"on {sum(report.samples for report in supported):,} samples. "
        f"{sum(bool(report.wrong) for report in reports)} give a wrong result."
    ]
    for route in ("torch.compile", "fine-tuning"):
        count = sum(route not in report.refused for report in differentiable)
        lines.append(f"Gradients by {route} match for {count} of the {len(differentiable)} that have them.")
    return "\n".join(lines), len(supported) / len(reports)


def table(reports):
    """Return the manual's page: the totals, and each operator that is refused in some way."""

    def cause(reason):
        if (
            "cannot export" in reason
            or "Runtime assertion" in reason
            or "PyTorch's has another rank" in reason
        ):
            return "`torch.export` fails on it"
        if "sparse" in reason:
            return "Sparse tensors"
        return "It reads outside its input" if "setStorage" in reason else "No translation"

    rows = {}
    for report in sorted(reports, key=lambda report: report.name):
        if report.wrong:
            rows.setdefault("**Wrong**", []).append(report.name)
        elif "forward" in report.refused:
            rows.setdefault(f"Refused by `ng.compile`. {cause(report.refused['forward'])}.", []).append(
                report.name
            )
        elif "torch.compile" in report.refused:
            rows.setdefault(
                "Under `torch.compile`, part of its training step runs in eager mode.", []
            ).append(report.name)
        elif report.refused:
            rows.setdefault("Refused for some edge values, or in fine-tuning.", []).append(report.name)
    lines = [
        f"| {kind} | {', '.join(f'`{name}`' for name in names)} |" for kind, names in sorted(rows.items())
    ]
    gradient_samples = sum(report.gradient_samples for report in reports)
    return PAGE.format(
        version=torch.__version__,
        totals=summary(reports)[0],
        gradient_samples=gradient_samples,
        rows="\n".join(lines),
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "pattern", nargs="?", default=".*", help="a regular expression for the operators' names"
    )
    parser.add_argument("--samples", type=int, help="the most samples of each operator")
    parser.add_argument("--gradient-samples", type=int, help="the most of those whose gradients are checked")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--table", type=Path, help="a Markdown file to write the results to")
    arguments = parser.parse_args()
    os.environ["NGRAPH_CACHE_MB"] = "0"
    warnings.simplefilter("ignore")
    names = [name for name in operators() if re.fullmatch(arguments.pattern, name)]
    torch.set_num_threads(1)
    check_operator("sin", arguments.device)  # This imports, once, all that the children need.
    gc.freeze()
    limits = {"limit": arguments.samples, "gradient_limit": arguments.gradient_samples}
    reports = []
    for report in filter(None, check_in_children(names, device=arguments.device, **limits)):
        reports.append(report)
        for check_name, reason in report.refused.items():
            print(f"refused {report.name}, {check_name}: {' '.join(reason.split())[:230]}", flush=True)
        for problem in report.wrong[:2]:
            print(f"WRONG {report.name} ({len(report.wrong)}), {problem}", flush=True)
    text, share = summary(reports)
    print(text)
    if arguments.table:
        arguments.table.parent.mkdir(parents=True, exist_ok=True)
        arguments.table.write_text(table(reports), encoding="utf-8")
    sys.exit(any(report.wrong for report in reports) or share < TARGET)


if __name__ == "__main__":
    main()
