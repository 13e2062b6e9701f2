"""The passes of the layout level, which work on the `kernels` dialect.

The passes under `cpu` and `gpu` serve one kind of device, and the others serve both.

A *kernel* is a loop nest over named iteration axes, with a scalar body that reads and writes tensors through
index maps. A *stage* is an inner loop of a kernel, usually a reduction. A *contraction* is a kernel that
sums products, such as a matmul or a convolution, and its *epilogue* is the rest of its body.

A kernel is *scheduled* once it has `block` sizes, which refer to its present axes. A kernel with no results
has been outlined: it writes to its function's buffers.
"""
