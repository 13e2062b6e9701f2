"""What every layer needs: errors, settings, symbolic lengths, element types and targets."""

__all__: list[str] = []
