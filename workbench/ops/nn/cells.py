"""One step of a recurrent layer, for models that come unrolled."""

from __future__ import annotations

from workbench.ir import FusedOp, MultiOutputOp, Value, require
from workbench.ops.linear import MatMul
from workbench.ops.movement import split
from workbench.ops.nn.activation import sigmoid, tanh


class LSTMCell(FusedOp, MultiOutputOp):
    """The next hidden state and cell state, each (batch, size), from x (batch, input).

    w is (4 * size, input) and r (4 * size, size), or the other way round unless `transposed`. Any
    biases are added to the products. `order` is how the input, forget, cell (g) and output gates
    lie side by side.
    """

    family = "recurrent"
    compute_bound = True
    uniform_operands = True
    order: str = "ifgo"
    transposed: bool = True

    def decompose(
        self, x: Value, hidden: Value, cell: Value, w: Value, r: Value, *biases: Value
    ) -> tuple[Value, Value]:
        require(sorted(self.order) == sorted("ifgo"), f"{self.order!r} is no order of the gates")
        require(x.rank == hidden.rank == 2, "x and the hidden state must be matrices")
        times = MatMul(transpose_b=self.transposed)
        sums = sum(biases, start=times(x, w)) + times(hidden, r)
        gates = dict(zip(self.order, split(sums, 4, axis=1), strict=True))
        cell = sigmoid(gates["f"]) * cell + sigmoid(gates["i"]) * tanh(gates["g"])
        return sigmoid(gates["o"]) * tanh(cell), cell
