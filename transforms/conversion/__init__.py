"""The two lowerings: from the axes level to kernels, and from kernels to loops."""
