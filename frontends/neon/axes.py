"""`ax`, the global axes that a model and its data share."""

from ngraph.frontends.graph.axes import BATCH, RECURRENT, Axis


class SharedAxes:
    """The standard axes, whose lengths a program or its iterator sets. A program may add its own too."""

    def __init__(self) -> None:
        self.N = Axis(name=BATCH)
        """The batch. A computation also accepts a batch that is shorter than this axis."""
        self.N._allows_short_batch = True
        self.REC = Axis(name=RECURRENT)
        """The time steps of a sequence."""
        self.Y = Axis(name="Y")
        """The classes, or whatever else the model predicts."""


ax = SharedAxes()
