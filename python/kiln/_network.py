"""The settings of a recurrent network, for any array library."""

from typing import NamedTuple

from . import _core

CELLS = {
    "RNN_RELU": (_core.RNN_RELU, 1),
    "RNN_TANH": (_core.RNN_TANH, 1),
    "LSTM": (_core.RNN_LSTM, 4),
    "GRU": (_core.RNN_GRU, 3),
}


class Network(NamedTuple):
    """A module's settings."""

    mode: str
    input: int
    hidden: int
    projection: int
    layers: int
    directions: int
    bias: bool
    batch_first: bool
    dropout: float

    def weight_shapes(self) -> list[tuple[int, ...] | None]:
        """For each field of each kiln_rnn_weights. Without those that are None, this is PyTorch's order too."""
        rows, width = CELLS[self.mode][1] * self.hidden, self.projection or self.hidden
        bias = (rows,) if self.bias else None
        projection = (width, self.hidden) if self.projection else None
        inputs = [self.input] * self.directions + [self.directions * width] * self.directions * (self.layers - 1)
        return [shape for columns in inputs for shape in ((rows, columns), (rows, width), bias, bias, projection)]

    def fields(self) -> dict[str, float]:
        """Its share of a kiln_rnn."""
        shared = {name: getattr(self, name) for name in ("layers", "directions", "hidden", "projection", "dropout")}
        return {"cell": CELLS[self.mode][0], "bias": int(self.bias), **shared}
