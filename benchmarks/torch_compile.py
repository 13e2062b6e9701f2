"""`torch.compile(backend="ngraph")` beside eager PyTorch and Inductor, in inference and in training.

    python benchmarks/torch_compile.py [inference] [training] [export] [NAME ...]

Inference is compared with the faster of eager and Inductor with freezing. A training step, with its optimizer
in eager mode, is compared with eager's. `export` times `ng.compile` of SmolLM2-135M, and a start from its file.
"""

from harness import *
