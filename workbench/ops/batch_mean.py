"""The mark that tells a data-parallel pass which values the ranks must average."""

from __future__ import annotations

from workbench.ir import FusedOp, Value, require


class BatchMean(FusedOp):
    """x itself. It is a mean, such as a loss or its gradient, over `count` samples of a batch."""

    family = "movement"
    moves_data = True
    widens = False

    def decompose(self, x: Value, count: Value) -> Value:
        require(x.dtype.is_float and count.rank == 0, "it takes floats and a scalar count")
        return x


batch_mean = BatchMean()
