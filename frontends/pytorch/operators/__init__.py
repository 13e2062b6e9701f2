"""The translations of ATen's operators, which importing this package puts in `call.TRANSLATIONS`.

An operator is here if it is a primitive, if it should stay whole for the compiler, or if PyTorch's formula
for it differs from eager's results. All others go through `decompositions`.
"""

from ngraph.frontends.pytorch.operators import (  # noqa: F401
    activations,
    attention,
    complex_numbers,
    control,
    convolutions,
    creation,
    elementwise,
    indexing,
    linear_algebra,
    losses,
    normalization,
    numbers,
    pools,
    products,
    randomness,
    recurrent,
    reductions,
    resampling,
    scatters,
    shapes,
    sorting,
    special,
)
