"""Running one program on many ranks, through mpi4py."""

__all__: list[str] = []
