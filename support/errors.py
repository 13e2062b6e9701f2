"""The errors that users see. Each message names the cause, the place and, where there is one, the cure."""

from collections.abc import Collection


class NGraphError(Exception):
    """The base of every error that ngraph raises for bad input."""


class ArgumentError(NGraphError, ValueError):
    """A function or an executable was given a value that it cannot take."""


class UnmatchedAxesError(ArgumentError):
    """Axes do not fit the op that they were given to, or one another."""


class CheckFailed(ArgumentError):
    """A running program found lengths that do not fit together, or an index out of range."""


class NeedsInputs(NGraphError):
    """An importer met something that it can translate only once it knows more of the inputs.

    A caller that has the actual inputs catches this, and translates the model again for their lengths or
    values.
    """

    def __init__(self, message: str, lengths: Collection[str] = (), values: Collection[int] = ()) -> None:
        """`lengths` names the dynamic dimensions to fix. `values` numbers the inputs whose values count."""
        super().__init__(message)
        self.lengths = lengths
        self.values = values
