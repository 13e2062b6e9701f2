"""The axes that a model and its data share."""

from ngraph.frontends.graph.axes import BATCH, RECURRENT, Axis


class SharedAxes:
    """A program, or its iterator, sets their lengths. It may keep axes of its own here too."""

    def __init__(self) -> None:
        self.N = Axis(name=BATCH)
        self.N._may_fall_short = True
        self.REC = Axis(name=RECURRENT)
        self.Y = Axis(name="Y")
        """The classes, or whatever else the model predicts."""


ax = SharedAxes()
