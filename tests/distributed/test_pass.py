import numpy as np
import pytest

import workbench as wb
from workbench.distributed import DataParallel
from workbench.ops.batch_mean import batch_mean
from workbench.ops.collectives import SingleProcess, set_communicator


def means_graph():
    x = wb.parameter("x", "f32", ("n", 2, 3))
    count = wb.ops.shape_of(x)[0]
    return wb.Graph([x], [batch_mean(y, count) for y in (x.mean(0), x.mean(), (x * x).mean(0))])


class OtherRank(SingleProcess):
    """Remembers one rank's messages, then adds them to those of the next."""

    def __init__(self):
        self.sent, self.replying = [], False

    def all_reduce(self, x):
        if self.replying:
            return x + self.sent.pop(0)
        self.sent.append(x)
        return x


@pytest.mark.parametrize("split", [0, 1, 3])
@pytest.mark.parametrize(("limit", "messages"), [(2**20, 1), (28, 2), (1, 3)])
def test_uneven_shares_average_as_the_whole_batch(split, limit, messages, rng):
    trace = wb.optimize(means_graph(), [DataParallel(limit)])
    sums = [node for node in trace.graph.order if node.op.label == "AllReduce"]
    assert [node.after for node in sums] == [(), *((node.id,) for node in sums[:-1])]
    assert len(sums) == messages

    x, other = rng.normal(size=(5, 2, 3)).astype(np.float32), OtherRank()
    exe = wb.compile(trace, "interpreter")
    previous = set_communicator(other)
    try:
        exe(x[:split])
        other.replying = True
        results = exe(x[split:])
    finally:
        set_communicator(previous)
    for result, expected in zip(results, (x.mean(0), x.mean(), (x * x).mean(0)), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-6)


def test_a_mean_that_needs_another_goes_in_a_later_message():
    x, count = wb.parameter("x", "f32", (4,)), wb.constant(4)
    variance = batch_mean(((x - batch_mean(x.mean(), count)) ** 2).mean(), count)
    trace = wb.optimize(wb.Graph([x], [variance]), [DataParallel()])
    assert trace.graph.op_counts()["AllReduce"] == 2
    assert wb.compile(trace, "interpreter")([1, 2, 3, 4])[0] == 1.25


def test_a_graph_with_nothing_to_average_says_so():
    trace = wb.optimize(wb.parse("x: f32[1]\ny = Relu(x)"), [DataParallel()])
    assert "no training step" in trace.passes[0].skipped
