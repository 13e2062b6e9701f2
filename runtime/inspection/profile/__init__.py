"""Where a program's time, traffic and energy go."""

__all__: list[str] = []
