"""A counted loop whose slice bounds change on each turn replays its plan, with no wait."""

import itertools
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import workbench as wb
from tests.opencl.checking import device_as
from workbench import ops
from workbench.backends.opencl.execute.chains import runs_chains
from workbench.ir import RunError

TABLE = np.random.default_rng(0).standard_normal((50, 12), np.float32)


def bags(finish=lambda rows: rows.sum(0)):
    """For each bag of ids, the sum of its rows of the table; and a total that is carried."""
    ids, ends = wb.parameter("ids", "i64", ("n",)), wb.parameter("ends", "i64", ("bags",))
    count = wb.parameter("count", "i64", ())

    def step(index, going, total, ids, ends):
        bounds = (ops.gather(ends, index + n).reshape(1) for n in (0, 1))
        rows = ops.gather(TABLE, ops.Slice((0,))(ids, *bounds))
        return [going, total / 2 + rows.sum(0), finish(rows), rows.sum() + index.astype("f32")]

    start = ops.constant(np.zeros(12, np.float32))
    return wb.Graph([ids, ends, count], ops.loop(step, count, [start], [ids, ends]))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_bags_of_any_size_take_a_few_plans_and_no_turn_of_the_host(kind, monkeypatch, rng):
    target = None if kind == "cpu" else "portable"
    executable = wb.compile(bags(), device=device_as(kind), target=target)
    assert executable.host_nodes == []
    monkeypatch.delattr(ops.Loop, "execute")
    for count in 300, 20:
        # Some are empty, and the last needs larger slots while earlier turns are still queued.
        ends = np.cumsum([0, *rng.integers(0, 30, count - 1), 3000])
        ids = rng.integers(0, 50, ends[-1])
        sums = np.array([TABLE[ids[a:b]].sum(0, np.float64) for a, b in itertools.pairwise(ends)])
        total, stacked, scalars = executable(ids, ends, count)
        np.testing.assert_allclose(stacked, sums, atol=1e-3)
        np.testing.assert_allclose(scalars, sums.sum(1) + np.arange(count), atol=1e-2)
        np.testing.assert_allclose(total, 0.5 ** np.arange(count)[::-1] @ sums, atol=1e-3)
    assert executable.plan_count <= 4


@pytest.mark.parametrize(
    ("ids", "count", "complaint"),
    [([1] * 17 + [50] * 3, 10, "out of range"), ([1] * 20, 11, "index 11 is out of range")],
    ids=["in a kernel", "on the host"],
)
def test_a_fault_in_a_late_turn_leaves_the_loop_usable(ids, count, complaint):
    executable, ends = wb.compile(bags()), np.arange(0, 21, 2)
    with pytest.raises(RunError, match=complaint):
        executable(ids, ends, count)
    np.testing.assert_array_equal(executable([3] * 20, ends, 10)[1], [2 * TABLE[3]] * 10)


def test_a_stacked_result_may_not_change_its_shape():
    executable = wb.compile(bags(lambda rows: rows))
    stacked = executable(range(6), [0, 2, 4, 6], 3)[1]
    np.testing.assert_array_equal(stacked, TABLE[:6].reshape(3, 2, 12))
    with pytest.raises(RunError, match="changes its shape"):
        executable(range(7), [0, 2, 4, 7], 3)


def test_turns_that_differ_only_in_sizes_share_a_launch(monkeypatch, rng):
    x, ends = wb.parameter("x", "f32", ("n", 12)), wb.parameter("ends", "i64", ("bags",))

    def step(index, going, x, ends):
        rows = ops.Slice((0,))(x, *(ops.gather(ends, index + n).reshape(1) for n in (0, 1)))
        return [going, ops.tanh(rows).sum(0), (rows * rows).sum(0)[:4]]

    executable = wb.compile(wb.Graph([x, ends], ops.loop(step, 600, [], [x, ends])))
    launches = mock.Mock(wraps=cl.enqueue_nd_range_kernel)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", launches)
    sizes = rng.integers(2, 30, 600)
    sizes[[100, 400]] = 0, 2000
    bounds, data = np.cumsum([0, *sizes]), rng.standard_normal((sizes.sum(), 12), np.float32)
    parts = np.split(np.float64(data), bounds[1:-1])
    tangents, squares = executable(data, bounds)
    np.testing.assert_allclose(tangents, [np.tanh(part).sum(0) for part in parts], atol=1e-4)
    np.testing.assert_allclose(squares, [(part**2).sum(0)[:4] for part in parts], 1e-5)
    assert launches.call_count < 20 or not runs_chains(executable.device)
