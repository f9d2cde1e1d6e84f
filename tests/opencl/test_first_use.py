"""The first-use check: a candidate that fails on a device is set aside, and results stay right."""

import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import workbench as wb
from workbench import ops
from workbench.backends.opencl import Launch, Priority, kernel
from workbench.backends.opencl.codegen import source
from workbench.backends.opencl.driver.discovery import choose_device
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.execute import binding, first_use, spot_check
from workbench.backends.opencl.kernels.families import load_family
from workbench.backends.opencl.plan.candidates import CANDIDATES
from workbench.bench.kernel_cases import KINDS, Cases, Sampler
from workbench.cache import settings
from workbench.ir import DType

ROW_SUMS = """kernel void row_sums(PARAMETERS) {
    const INDEX row = get_global_id(0);
    if (row >= ROWS) return;
    float sum = 0;
    for (INDEX column = 0; column < COLUMNS; column++) sum += LOAD_X(row * COLUMNS + column);
    STORE_Y(row, sum);
}"""
WRONG = ROW_SUMS.replace("column = 0", "column = 1")
UNBUILDABLE = ROW_SUMS.replace("float sum", "flaot sum")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def checks(monkeypatch):
    """Records each run of the check."""
    spy = mock.Mock(wraps=first_use.spot_check)
    monkeypatch.setattr(first_use, "spot_check", spy)
    return spy


@pytest.fixture
def row_sums(tmp_path, monkeypatch):
    """Registers a user's candidate, and gives its file."""
    load_family("cpu")
    monkeypatch.setitem(CANDIDATES, ops.Sum, dict(CANDIDATES[ops.Sum]))
    path = tmp_path / "row_sums.cl"

    @kernel(ops.Sum, priority=Priority.BEST)
    def row_sums(op, site):
        [x], sizes = site.inputs, dict(zip(("ROWS", "COLUMNS"), site.inputs[0].shape, strict=True))
        reads, writes = {"x": x}, {"y": site.output}
        return Launch(path, reads=reads, writes=writes, sizes=sizes, work=x.shape[:1], group=(64,))

    return path


@pytest.fixture
def miscompile(monkeypatch):
    """Spoils one of our kernel files, as a faulty driver might."""

    def spoil(file, old, new):
        text_of = source._text_of
        assert old in text_of(file)
        spoilt = {file: text_of(file).replace(old, new)}
        monkeypatch.setattr(source, "_text_of", lambda name: spoilt.get(name) or text_of(name))

    return spoil


def untried(driver="untried"):
    return replace(choose_device(), driver=driver, max_group_size=256)


def graph_of(function, *shape):
    x = wb.parameter("x", "f32", shape)
    return wb.Graph([x], [function(x, 1)])


def verdicts(executable):
    return {each.candidate: each.verdict for each in executable.kernel_checks}


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@pytest.mark.parametrize("rows", [5, "rows"])
@pytest.mark.parametrize(
    ("text", "reason"), [(WRONG, "wrong values"), (UNBUILDABLE, "did not build.*flaot")]
)
def test_a_users_faulty_candidate_gives_way_to_the_next(row_sums, rng, rows, text, reason):
    row_sums.write_text(text)
    x = rng.random((5, 9), np.float32)
    with pytest.warns(UserWarning, match=rf"row_sums is set aside for Sum\(f32\).*{reason}"):
        executable = wb.compile(graph_of(ops.sum, rows, 9))
        [sums] = executable(x)
    np.testing.assert_allclose(sums, x.sum(1), rtol=1e-6)
    [running] = executable.kernels
    assert running.candidate != "row_sums"
    assert "set aside on this device" in running.declined["row_sums"]


def test_a_candidate_is_checked_once_and_again_when_it_is_edited(row_sums, checks):
    graph, backend = graph_of(ops.sum, 5, 9), wb.create_backend("opencl")
    row_sums.write_text(ROW_SUMS)
    for _ in range(2):
        assert verdicts(wb.compile(graph, backend)) == {"row_sums": "right"}
    assert checks.call_count == 1
    row_sums.write_text(WRONG)
    with pytest.warns(UserWarning, match="set aside"):
        assert verdicts(wb.compile(graph, backend)) == {"row_sums": "wrong"}
    assert checks.call_count == 2
    row_sums.write_text(ROW_SUMS)
    assert wb.compile(graph, backend).kernels[0].candidate == "row_sums"


def test_a_candidate_that_is_chosen_by_name_runs_with_the_warning(row_sums):
    graph = graph_of(ops.sum, 5, 9)
    choice = {graph.node(graph.results[0].inputs[0].node).name: "row_sums"}
    row_sums.write_text(WRONG)
    with pytest.warns(UserWarning, match="wrong values"):
        assert wb.compile(graph, kernels=choice)(np.ones((5, 9)))[0].tolist() == [8] * 5
    row_sums.write_text(UNBUILDABLE)
    with pytest.raises(BuildError, match="flaot"):
        wb.compile(graph, kernels=choice)


def test_our_kernels_are_checked_only_on_an_untried_driver(miscompile, checks, rng):
    graph, x = graph_of(ops.softmax, 3, 40), rng.random((3, 40), np.float32)
    assert wb.compile(graph, device=untried("2026.1"), target="gpu").kernel_checks == []
    miscompile("gpu/softmax.cl", "1.0f / total", "1.01f / total")
    for _ in range(2):
        with pytest.warns(UserWarning, match="softmax_team is set aside"):
            executable = wb.compile(graph, device=untried(), target="gpu")
        np.testing.assert_allclose(executable(x)[0], softmax(x), rtol=1e-5)
        assert verdicts(executable) == {"softmax_team": "wrong", "softmax": "right"}
    assert checks.call_count == 2
    with pytest.warns(UserWarning):
        wb.compile(graph, device=untried("newer"), target="gpu")
    assert checks.call_count == 4


def test_a_fused_op_with_no_candidate_left_runs_as_its_parts(miscompile, rng):
    miscompile("portable/softmax.cl", "kernel void", "kernel viod")
    x = rng.random((3, 40), np.float32)
    with pytest.warns(UserWarning, match="softmax is set aside"):
        executable = wb.compile(graph_of(ops.softmax, 3, 40), device=untried(), target="portable")
    np.testing.assert_allclose(executable(x)[0], softmax(x), rtol=1e-5)
    assert executable.host_nodes == []


@pytest.mark.parametrize("rows", [3, "rows"])
def test_a_core_op_with_no_candidate_left_runs_on_the_host(miscompile, rng, rows):
    miscompile("portable/cumulative.cl", "count = 0", "count = 1")
    graph = graph_of(lambda x, axis: ops.cumsum(x * 2, axis) + 1, rows, 7)
    x = rng.random((3, 7), np.float32)
    with pytest.warns(UserWarning, match="cumulative is set aside"):
        executable = wb.compile(graph, device=untried(), target="portable")
    np.testing.assert_allclose(executable(x)[0], np.cumsum(x * 2, 1) + 1, rtol=1e-6)
    [on_host] = executable.host_nodes
    assert on_host.node.op.label == "CumSum" and "wrong values" in on_host.reason


def test_a_last_candidate_that_only_a_call_meets_says_to_compile_again(miscompile, rng):
    miscompile("gpu/running_totals.cl", "earlier < item", "earlier + 1 < item")
    miscompile("portable/cumulative.cl", "count = 0", "count = 1")
    x = wb.parameter("x", "i32", ("length",))
    graph, ones = wb.Graph([x], [ops.cumsum(x[40:], 0)]), np.ones(5040, np.int32)
    executable = wb.compile(graph, device=untried(), target="gpu")  # on an empty slice
    with pytest.warns(UserWarning), pytest.raises(wb.WorkbenchError, match="Compile the graph"):
        executable(ones)
    with pytest.warns(UserWarning):
        [sums] = wb.compile(graph, device=untried(), target="gpu")(ones)
    np.testing.assert_array_equal(sums, np.arange(1, 5001))


def test_a_large_node_is_checked_on_a_smaller_one(row_sums, monkeypatch):
    runs = mock.Mock(wraps=spot_check._run)
    monkeypatch.setattr(spot_check, "_run", runs)
    row_sums.write_text(WRONG)
    with pytest.warns(UserWarning, match="wrong values"):
        wb.compile(graph_of(ops.sum, 30_000, 3001))
    assert runs.call_args.args[1].inputs[0].size <= 4 << 20


def test_a_large_node_that_its_candidate_cannot_take_smaller_still_compiles(row_sums):
    row_sums.write_text(ROW_SUMS)
    general = CANDIDATES[ops.Sum]["row_sums"].lower

    @kernel(ops.Sum, priority=Priority.BEST)
    def row_sums(op, site):
        assert site.inputs[0].shape == (5000, 1000)
        return general(op, site)

    assert verdicts(wb.compile(graph_of(ops.sum, 5000, 1000))) == {"row_sums": "right"}


def test_a_damaged_file_of_verdicts_only_costs_another_check(row_sums, checks, tmp_path):
    row_sums.write_text(ROW_SUMS)
    wb.compile(graph_of(ops.sum, 5, 9))
    [file] = (tmp_path / "cache" / "checks").iterdir()
    file.write_text('{"version": 1, "findings": [')
    assert verdicts(wb.compile(graph_of(ops.sum, 5, 9))) == {"row_sums": "right"}
    assert checks.call_count == 2


@pytest.mark.parametrize("target", ["gpu", "portable"])
def test_no_group_is_larger_than_its_built_kernel_allows(monkeypatch, rng, target):
    monkeypatch.setattr(binding, "largest_group", lambda handle, device: 16)
    a, weights = wb.parameter("a", "f32", (40, 50)), rng.random((50, 600), np.float32) / 25
    graph = wb.Graph([a], [ops.softmax(a @ weights), a.transpose(1, 0)])
    executable = wb.compile(graph, device=untried("2026.1"), target=target)
    x = rng.random((40, 50), np.float32)
    probabilities, transposed = executable(x)
    np.testing.assert_allclose(probabilities, softmax(x @ weights), rtol=1e-5)
    np.testing.assert_array_equal(transposed, x.T)
    assert max(np.prod(kernel.group) for kernel in executable.kernels) <= 16


def test_a_candidate_that_insists_on_a_larger_group_declines(row_sums, monkeypatch):
    monkeypatch.setattr(binding, "largest_group", lambda handle, device: 32)
    row_sums.write_text(ROW_SUMS)
    [running] = wb.compile(graph_of(ops.sum, 5, 9)).kernels
    assert running.declined["row_sums"] == "it needs work-groups of 64, and the device allows it 32"


@pytest.mark.long
@pytest.mark.parametrize("target", ["cpu", "intel-gpu", "gpu", "portable"])
@pytest.mark.parametrize("seed", range(3))
def test_no_sound_kernel_is_set_aside(target, seed):
    cases = Cases.draw(KINDS, Sampler(seed, DType.f16 if seed == 2 else DType.f32, seed == 1))
    with warnings.catch_warnings(action="error", category=UserWarning):
        executable = wb.compile(cases.graph, device=untried(), target=target)
        executable(*cases.inputs)
    assert {each.verdict for each in executable.kernel_checks} == {"right"}
