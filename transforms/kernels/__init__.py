"""The passes of the layout level, which work on kernels. Those outside `cpu` and `gpu` serve both."""
