"""A plan is made without a device, once, and is then bound to each call's extents."""

import dataclasses
import math
from unittest import mock

import numpy as np
import pytest

import workbench as wb
from tests.opencl.checking import assert_agrees
from tests.opencl.test_executable import WEIGHTS, attention_block
from workbench import ops
from workbench.backends.opencl import Declined, Priority, kernel
from workbench.backends.opencl.codegen.formulas import (
    INPUT_SHAPES,
    Bindings,
    formula,
    in_evaluation_order,
    tracing,
)
from workbench.backends.opencl.codegen.sizes import computed, dynamic, formula_of
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.execute import runner
from workbench.backends.opencl.kernels.families import TARGETS, load_family
from workbench.backends.opencl.kernels.portable.matrix import matmul
from workbench.backends.opencl.passes.pipeline import lowering_passes
from workbench.backends.opencl.plan.candidates import CANDIDATES
from workbench.backends.opencl.plan.planner import Planner
from workbench.backends.opencl.plan.selection import Selector
from workbench.bench.kernel_cases import KINDS, Cases, Sampler
from workbench.ir import RunError
from workbench.rewrite import run_passes

PAPER_GPU = DeviceInfo(
    name="On paper", platform="None", driver="0", kind="gpu", is_intel=False,
    extensions=frozenset(), compute_units=40, vector_width=1, max_group_size=256,
    sub_group_sizes=(16,), local_memory_bytes=32768, cache_bytes=1 << 22, memory_bytes=1 << 33,
    max_buffer_bytes=1 << 31, shares_host_memory=False,
)  # fmt: skip


@pytest.fixture
def selected(monkeypatch):
    """Gives the label of each op that was lowered since it was last asked."""
    select = mock.create_autospec(Selector.select, side_effect=Selector.select)
    monkeypatch.setattr(Selector, "select", select)

    def labels():
        found = [call.args[2].op.label for call in select.call_args_list]
        select.reset_mock()
        return found

    return labels


@pytest.mark.parametrize(
    "use",
    [
        lambda n: (n * 3 - 1) // 2 % 7 + (100 - n) + (n << 2) + abs(-n) + divmod(n, 4)[1],
        lambda n: min(n, 8) + max(n, 5),
        lambda n: computed(min, n, 8),
        lambda n: 1 if n % 4 else 0,
        lambda n: len(range(n)),
        lambda n: len([0] * n),
        lambda n: int(2.5 * n) + math.ceil(n / 3) + int(math.sqrt(n)) + n**2,
        lambda n: int(f"{n}{n:03d}" + str(n)),
        lambda n: {7: 1}.get(n, 0),
        lambda n: int(
            np.prod((n, 2)) + np.zeros((n, 2)).size + np.arange(n).sum() + np.int64(2) * n
        ),
        lambda n: n.bit_length() + isinstance(n, int),
    ],
)
def test_a_traced_size_is_right_wherever_its_guards_pass(use):
    guards = []
    with tracing(guards.append):
        result = formula_of(use(dynamic(6, formula(max, INPUT_SHAPES))))
    passing = [n for n in range(20) if Bindings([n]).satisfy(in_evaluation_order(guards))]
    assert 6 in passing
    assert [Bindings([n])[result] for n in passing] == [use(n) for n in passing]


def planner_on_paper(graph, target):
    device = dataclasses.replace(PAPER_GPU, kind="gpu" if "gpu" in target else "cpu")
    selector = Selector(device, load_family(target))
    lowered = run_passes(graph, lowering_passes(selector)).graph
    return lambda: Planner(lowered, selector)


def launches(plan, bindings):
    kernels = plan.at(bindings).kernels
    return [
        (k.version, k.parameters.sizes, [x.storage.nbytes for x in k.parameters.tensors])
        for k in kernels
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_one_plan_for_a_described_device_serves_every_length(target):
    new_planner = planner_on_paper(wb.optimize(attention_block()), target)
    plan = new_planner().plan(Bindings([(2, 9, 24), (9,)]))
    for batch, length in [(2, 5), (3, 64), (2, 301)]:
        call = Bindings([(batch, length, 24), (length,)])
        assert plan.fits(call)
        assert launches(plan, call) == launches(new_planner().plan(call), call)
    assert not plan.fits(Bindings([(2, 9, 24), (8,)]))


@pytest.mark.parametrize("target", TARGETS)
def test_a_plan_that_fits_a_call_equals_the_one_made_for_it(target, rng):
    reused = 0
    for kind in KINDS:
        cases = Cases.draw([kind], Sampler(7, is_symbolic=True))
        new_planner = planner_on_paper(cases.graph, target)
        plan = new_planner().plan(Bindings([array.shape for array in cases.inputs]))
        for _ in range(4):
            symbols = sorted({s for node in cases.graph.parameters for s in node.type.symbols})
            extents = {name: int(rng.choice([0, 1, 2, 17, 32, 45, 300])) for name in symbols}
            call = Bindings([node.type.substitute(extents).dims for node in cases.graph.parameters])
            if symbols and plan.fits(call):
                assert launches(plan, call) == launches(new_planner().plan(call), call), kind
                reused += 1
    assert reused >= 10


def test_a_growing_kv_cache_is_lowered_no_more(rng, selected):
    x, past = wb.parameter("x", "f32", (1, 24)), wb.parameter("past", "f32", ("length", 24))
    keys = ops.concat([past, x @ WEIGHTS[0]])
    mixed = ops.softmax(x @ keys.T) @ keys
    executable = wb.compile(wb.Graph([x, past], [ops.tanh(mixed @ WEIGHTS[1]), keys]))
    cache = np.zeros((0, 24), np.float32)
    for step in range(40):
        arrays = [rng.standard_normal((1, 24), np.float32), cache]
        assert_agrees(executable, arrays, 1e-4)
        assert_agrees(executable, [arrays[0], cache[: step // 2]], 1e-4)
        cache = executable(*arrays)[1]
        assert not selected() or step < 4


def test_windows_slices_and_tables_follow_new_extents_with_one_plan(rng):
    x, start = wb.parameter("x", "f32", (1, 16, "h", "w")), wb.parameter("start", "i64", (1,))
    filters = rng.standard_normal((16, 16, 3, 3)).astype(np.float32) / 12
    y = ops.Convolution(strides=(2, 2), auto_pad="same_upper")(x, filters)
    y = ops.max_pool(ops.convolution(y, filters, padding=1), 2)
    cut = ops.Slice((3,))(x, start, np.array([99])) + 1
    mirrored = ops.pad(x, (0, 0, 2, 0), (0, 0, 1, 3), mode="reflect")
    resized = ops.Resize(axes=(2, 3), scales=(1.5, 2.0), mode="linear")(x)
    executable = wb.compile(wb.Graph([x, start], [y, cut, x[:, :, -3:] * 2, mirrored, resized]))
    for first, (height, width) in enumerate([(17, 20), (18, 23), (31, 16), (12, 40)], 1):
        image = rng.standard_normal((1, 16, height, width), np.float32)
        assert_agrees(executable, [image, np.array([first])], 1e-4)
    assert executable.plan_count == 1


def test_extents_that_do_not_match_raise_though_a_plan_exists():
    a, b = wb.parameter("a", "f32", (2, "m")), wb.parameter("b", "f32", ("n", 2))
    executable = wb.compile(wb.Graph([a, b], [ops.matmul(a, b) + 1]))
    assert executable(np.ones((2, 5)), np.ones((5, 2)))[0].tolist() == [[6, 6], [6, 6]]
    with pytest.raises(RunError, match=r"MatMul.* node .* 5 and 6"):
        executable(np.ones((2, 5)), np.ones((6, 2)))
    assert executable(np.ones((2, 6)), np.ones((6, 2)))[0].tolist() == [[7, 7], [7, 7]]


def test_a_candidate_that_reads_an_extent_is_lowered_again_alone(monkeypatch, rng, selected):
    monkeypatch.setitem(CANDIDATES, ops.MatMul, dict(CANDIDATES[ops.MatMul]))
    monkeypatch.setattr(runner, "MOST_PLANS", 3)

    @kernel(ops.MatMul, priority=Priority.BEST, any_layout=True)
    def for_squares(op, site):
        is_square = math.sqrt(site.inputs[0].shape[0]).is_integer()
        return matmul(op, site) if is_square else Declined("the rows are no square number")

    x = wb.parameter("x", "f32", ("n", 24))
    executable = wb.compile(wb.Graph([x], [ops.softmax(x @ WEIGHTS[0])]), target="portable")
    for rows in range(3, 11):
        assert_agrees(executable, [rng.standard_normal((rows, 24), np.float32)], 1e-4)
        assert executable.kernels[0].name == ("for_squares" if rows in (4, 9) else "matmul")
        assert selected() == ["MatMul", "Softmax"][: 1 + (rows == 3)]
    assert executable.plan_count == 3


def test_layers_that_repeat_a_problem_share_its_lowering_but_not_its_memory(rng, selected):
    caches = [wb.parameter(f"past{n}", "f32", ("length", 24)) for n in range(6)]
    grown = [ops.concat([past, past[:1]]) for past in caches]
    # The same shapes with another scalar, another constant or one operand twice are other problems.
    products = [
        caches[0] @ WEIGHTS[0] * 2,
        caches[1] @ WEIGHTS[0] * 3,
        caches[2] @ WEIGHTS[1] * 3,
        caches[3] @ WEIGHTS[1] * 3,
        caches[4] @ caches[4].T,
        caches[4] @ caches[5].T,
    ]
    executable = wb.compile(wb.Graph(caches, [*grown, *products]), optimize=False)
    assert_agrees(executable, list(rng.standard_normal((6, 5, 24), np.float32)), 1e-4)
    assert selected().count("Concat") == 1


def test_edited_launch_sizes_apply_only_at_their_own_extents(rng):
    x = wb.parameter("x", "f32", ("n", 24))
    executable = wb.compile(wb.Graph([x], [x @ WEIGHTS[0]]), target="portable")
    executable(np.ones((3, 24)))
    [original] = executable.kernels
    executable.replace_kernel(original, work=[original.work[0] + 1])
    for rows in (90, 3, 80):
        assert_agrees(executable, [rng.standard_normal((rows, 24), np.float32)], 1e-4)
        [now] = executable.kernels
        assert now.work[0] - now.original.work[0] == (rows == 3)


def test_concat_elision_is_a_step_of_the_trace(rng):
    x = wb.parameter("x", "f32", ("n", 24))
    graph = wb.Graph([x], [ops.Concat(1)(x @ WEIGHTS[0], x, ops.tanh(x), name="joined")])
    arrays = [rng.standard_normal((5, 24), np.float32)]
    executable = wb.compile(graph, optimize=False, check=True, inputs=arrays)
    [step] = [step for step in executable.trace.steps if step.pass_name == "elide_concats"]
    assert step.check.ok
    assert executable.trace.graph.node("joined").op.in_place == (0, 2)
    assert_agrees(executable, arrays, 1e-4)
    assert [each.name for each in executable.kernels].count("concat") == 1


@pytest.mark.parametrize(("depth", "is_decomposed"), [("depth", True), (8, False)])
def test_an_op_that_all_kernels_decline_is_decomposed_in_the_trace(depth, is_decomposed, rng):
    q, k, v = (
        wb.parameter(name, "f32", (2, "queries" if name == "q" else "keys", depth))
        for name in "qkv"
    )
    graph = wb.Graph([q, k, v], [ops.Attention(scale=0.5)(q, k, v)])
    executable = wb.compile(graph, target="cpu", optimize=False)
    steps = [step for step in executable.trace.steps if step.pass_name == "decompose_declined"]
    assert bool(steps) == is_decomposed
    assert not steps or "attention_lanes declines: it needs heads" in steps[0].description
    for keys in (5, 0):
        arrays = [rng.standard_normal((2, n, 8), np.float32) for n in (3, keys, keys)]
        assert_agrees(executable, arrays, 1e-4)


@pytest.mark.parametrize("first", [1, 20])
def test_a_length_of_one_needs_no_plan_of_its_own_for_views(first, rng):
    x = wb.parameter("x", "f32", ("batch", "seq", 24))
    last, heads = x[:, -1:].reshape(-1, 3, 8), x[..., :16].reshape("batch", -1, 2, 8)
    executable = wb.compile(wb.Graph([x], [-last, -heads]), target="portable")
    for length in first, 1, 7, 1, 30:
        assert_agrees(executable, [rng.standard_normal((2, length, 24), np.float32)])
    assert executable.plan_count == 1
