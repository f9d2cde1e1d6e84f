"""Host fallback, control flow and shapes that depend on data; then the hybrid backend."""

import dataclasses
import mmap

import numpy as np
import pytest

import workbench as wb
from tests.opencl.checking import assert_agrees, device_as
from workbench import ops
from workbench.ir import InputError, RunError, UnsupportedError
from workbench.ops import if_else, loop, scan
from workbench.ops.elementwise import Unary
from workbench.runtime import Interpreter
from workbench.runtime.placement import Transfer

X = np.float32([[1, -2, 0], [4, 0, -6]])


class HostOnlyCube(Unary):
    def evaluate(self, x):
        return x**3


def with_a_host_op():
    x = wb.parameter("x", "f32", ("n", 3))
    first = ops.tanh(x, name="first")
    cubed = HostOnlyCube()(first, name="cube")
    return wb.Graph([x], [ops.add(cubed, first, name="last"), cubed])


def transfers(executable):
    nodes = executable.trace.graph.order
    return [(node.op.source, node.op.target) for node in nodes if isinstance(node.op, Transfer)]


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_what_the_device_declines_runs_on_the_host_and_shows_everywhere(kind):
    executable = wb.compile(with_a_host_op(), device=device_as(kind), target="portable")
    assert_agrees(executable, [X])
    [(node, reason)] = executable.host_nodes
    assert (node.name, reason) == ("cube", "there is no kernel for HostOnlyCube")
    assert transfers(executable) == [("device", "host"), ("host", "device")]
    assert reason in executable.trace.steps[-1].description
    counters = executable.profile(X, iterations=1).counters
    assert [c.kind for c in counters if c.op in ("Transfer", "HostOnlyCube")] == [
        "transfer",
        "host",
        "transfer",
    ]


def test_doubles_go_to_the_host_on_a_device_without_them():
    x = wb.parameter("x", "f32", (2, 3))
    graph = wb.Graph([x], [ops.exp(x.astype("f64")).astype("f32") + 1])
    device = dataclasses.replace(device_as("cpu"), extensions=frozenset())
    executable = wb.compile(graph, device=device, optimize=False)
    assert_agrees(executable, [X])
    assert {each.reason for each in executable.host_nodes} == {"the device has no 64-bit floats"}
    assert not any("double" in kernel.source for kernel in executable.kernels)


def test_a_shape_that_a_kernel_computes_splits_the_plan_but_leaves_no_work_on_the_host():
    x = wb.parameter("x", "f32", ("n", 3))
    count = (x > 0).astype("i64").sum()
    executable = wb.compile(wb.Graph([x], [ops.Iota("f32")(count * 2) + x.max()]))
    for array in (X, -abs(X), abs(X)):
        assert_agrees(executable, [array])
    assert (executable.host_nodes, len(executable.placed.stages)) == ([], 2)


def test_only_the_data_dependent_op_leaves_the_device():
    x = wb.parameter("x", "f32", (2, 3))
    places = ops.NonZero()(x * 2)
    executable = wb.compile(wb.Graph([x], [ops.GatherND()(x, places.T) + 1]))
    for array in (X, X * 0, X + 9):
        assert_agrees(executable, [array])
    assert [each.node.op.label for each in executable.host_nodes] == ["NonZero"]


@pytest.mark.parametrize("kind", ["cpu", "gpu", "integrated"])
def test_branches_and_loops_run_their_bodies_on_the_device(kind):
    x, count = wb.parameter("x", "f32", (2, 3)), wb.parameter("count", "i64", ())

    def grow(index, going, rows, base):
        [row] = if_else(index > 0, lambda b: ops.tanh(b) * 2, lambda b: b, base)
        return rows.sum() < 40, ops.concat([rows, abs(row)], 0), (row @ X.T).sum()

    totals = scan(lambda total, row: [total + row, total * row], [x[0]], [x])
    graph = wb.Graph([x, count], [*loop(grow, count, [x], [x]), *totals])
    executable = wb.compile(graph, device=device_as(kind), target="portable")
    for trips in (0, 3, 99):
        assert_agrees(executable, [X, np.array(trips)])
    assert executable.host_nodes == []
    assert "Tanh+Multiply" in [kernel.node.op.label for kernel in executable.kernels]
    assert not np.shares_memory(executable(X, 0)[0], X)
    counters = executable.profile(X, 3, iterations=1).counters
    assert {counter.op for counter in counters if counter.kind == "kernel"} >= {"Loop"}


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_counted_loop_is_queued_without_the_host_driving_its_turns(kind, monkeypatch, rng):
    rows = wb.parameter("rows", "f32", ("turns", 3))

    def step(first, second, row):
        mixed = ops.tanh(first @ X.T @ X / 50 + row)
        return [second * 0.5 + mixed, first - row, mixed, mixed]

    graph = wb.Graph([rows], scan(step, [rows[0], rows[-1]], [rows]))
    executable = wb.compile(graph, device=device_as(kind), target="portable")
    data = [rng.uniform(-1, 1, (turns, 3)).astype(np.float32) for turns in (1, 2, 300)]
    expected = [wb.compile(graph, "interpreter")(array) for array in data]
    monkeypatch.delattr(ops.Loop, "execute")
    for array, wanted in zip(data, expected, strict=True):
        for actual, each in zip(executable(array), wanted, strict=True):
            np.testing.assert_allclose(actual, each, atol=1e-4)


def test_an_integrated_gpu_reads_a_read_only_operand_back():
    x, count = wb.parameter("x", "f32", (2, 3)), wb.parameter("count", "i64", ())
    graph = wb.Graph([x, count], loop(lambda i, going, y: [going, y * 2], count, [x]))
    page = np.frombuffer(mmap.mmap(-1, 4096), np.int64)
    page[0], page.flags.writeable = 3, False
    [y] = wb.compile(graph, device=device_as("integrated"), target="portable")(X, page[0, ...])
    np.testing.assert_array_equal(y, X * 8)


def bag_sums(turns, finish=lambda total: total, goes_on=lambda going, index: going):
    x, ends = wb.parameter("x", "f32", ("n", 3)), wb.parameter("ends", "i64", ("bags",))

    def step(index, going, x, ends):
        bounds = (ops.gather(ends, index + n).reshape(1) for n in (0, 1))
        return [goes_on(going, index), finish(ops.Slice((0,))(x, *bounds).sum(0))]

    return wb.Graph([x, ends], loop(step, turns, [], [x, ends]))


def until_the_end(going, index):
    return index < 38


@pytest.mark.parametrize(
    ("graph", "is_on_host"),
    [
        (bag_sums(40, goes_on=until_the_end), True),
        (bag_sums(40), False),
        (bag_sums(4, goes_on=until_the_end), False),
        (bag_sums(40, lambda y: y @ X.T, until_the_end), False),
    ],
    ids=["long and light", "counted", "short", "heavy"],
)
def test_a_light_loop_that_has_new_shapes_each_turn_is_left_to_the_host(graph, is_on_host, rng):
    executable = wb.compile(graph, target="portable")
    arrays = [rng.normal(size=(99, 3)).astype(np.float32), np.sort(rng.integers(0, 99, 41))]
    assert_agrees(executable, arrays, 1e-4)
    assert ["new shapes" in each.reason for each in executable.host_nodes] == [True] * is_on_host
    kinds = {counter.kind for counter in executable.profile(*arrays, iterations=1).counters}
    assert ("host" in kinds, "kernel" in kinds) == (is_on_host, not is_on_host)


def test_a_light_loop_that_adds_a_row_on_each_turn_is_left_to_the_host():
    x = wb.parameter("x", "f32", (2, 3))
    rows = loop(lambda i, going, rows: [going, ops.concat([rows, rows[-1:] + 1])], 40, [x])
    executable = wb.compile(wb.Graph([x], rows))
    np.testing.assert_array_equal(executable(X)[0][2:], X[1] + np.arange(1, 41)[:, None])
    assert [each.node.op.label for each in executable.host_nodes] == ["Loop"]


def test_a_fault_in_a_body_names_the_loop_and_the_node():
    x = wb.parameter("x", "f32", (2, 3))
    outputs = loop(
        lambda i, going, table: [going, ops.Gather(0)(table, i, name="pick")], 3, [], [x]
    )
    with pytest.raises(RunError, match=r"Loop.*'pick'.*out of range"):
        wb.compile(wb.Graph([x], outputs))(X)


class TestHybrid:
    def test_each_node_goes_to_the_first_backend_that_takes_it(self):
        executable = wb.compile(with_a_host_op(), "hybrid:opencl,interpreter")
        assert_agrees(executable, [X])
        assert list(executable.placement.values()) == ["opencl", "interpreter", "opencl"]
        assert transfers(executable) == [("opencl", "interpreter"), ("interpreter", "opencl")]
        assert [each.name for each in executable.host_nodes] == ["cube"]
        assert [kernel.origins for kernel in executable.kernels] == [("first",), ("last",)]

    def test_the_profile_tells_where_each_node_ran(self):
        executable = wb.compile(with_a_host_op(), "hybrid")
        counters = executable.profile(X, iterations=1).counters
        devices = {c.origins: c.device for c in counters if c.kind == "kernel"}
        assert devices[("cube",)] == Interpreter().device_name != devices[("last",)]
        assert sum(counter.op == "Transfer" for counter in counters) == 2

    def test_a_pin_overrides_the_order_and_survives_saving(self, tmp_path):
        pins = {"first": "interpreter"}
        executable = wb.compile(
            with_a_host_op(), "hybrid", backends=["opencl", Interpreter()], pins=pins
        )
        wb.save(executable, tmp_path / "placed.wbg")
        for each in (executable, wb.load_executable(tmp_path / "placed.wbg")):
            assert list(each.placement.values()) == ["interpreter", "interpreter", "opencl"]
            assert_agrees(each, [X])

    def test_two_backends_of_one_kind(self):
        backends = [("opencl", {"target": "portable"}), "opencl", "interpreter"]
        executable = wb.compile(with_a_host_op(), "hybrid", backends=backends, pins={"last": 1})
        assert list(executable.placement.values()) == ["opencl", "interpreter", "opencl#2"]
        assert_agrees(executable, [X])

    @pytest.mark.parametrize(
        ("options", "error", "message"),
        [
            ({"pins": {"frist": 0}}, InputError, "Did you mean 'first'"),
            ({"pins": {"first": "cuda"}}, InputError, "not in `backends`"),
            (
                {"pins": {"cube": "opencl"}},
                UnsupportedError,
                "'cube' cannot run where it is pinned",
            ),
            ({"backends": ["opencl"]}, UnsupportedError, "opencl: there is no kernel"),
            ({"backends": []}, InputError, "at least one"),
        ],
    )
    def test_what_cannot_be_placed_is_refused_by_name(self, options, error, message):
        with pytest.raises(error, match=message):
            wb.compile(with_a_host_op(), "hybrid", **options)
