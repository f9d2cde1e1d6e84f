"""The interpreter, the passes, the formats, the kernel families and ONNX Runtime all agree.

`print(random_case(seed))` shows a graph. With `--long -s`, each block prints what it has counted.
"""

from collections import Counter

import pytest

from tests.properties.cases import random_case
from tests.properties.checks import KINDS, TARGETS, Declined, run_packed
from workbench.backends.opencl.driver.discovery import choose_device
from workbench.ir import Op

LONG_SWEEP = 10_000
# Of each 100 graphs, how many a check that may decline must be made on. The others take them all.
LEAST_CHECKED = {
    "ordinary": {
        "check_text": 80,
        "check_onnx": 95,
        "check_onnxruntime": 65,
        "check_ngraph": 55,
        "check_lossy_passes": 80,
    },
    "nonfinite": {"check_text": 80, "check_onnx": 95},
    "composite": {"check_text": 95, "check_onnx": 95, "check_onnxruntime": 90},
    "f64": {"check_gradients": 70},
}


def check_on_the_host(kind, cases, folder):
    checks, counts, faults = KINDS[kind][1], Counter(), []
    for case in cases:
        for check in checks:
            try:
                check(case, folder)
                counts[check.__name__] += 1
            except Declined:
                pass
            except Exception as error:
                faults.append(f"seed {case.seed}, {check.__name__}: {error!r}\n{case}")
    print(kind, dict(counts), *faults, sep="\n")
    assert not faults
    for name in (check.__name__ for check in checks):
        assert counts[name] >= LEAST_CHECKED[kind].get(name, 100) / 100 * len(cases), name


@pytest.mark.parametrize("kind", KINDS)
def test_on_the_host(folder, kind):
    seeds = range(2 * LONG_SWEEP, 2 * LONG_SWEEP + 120)
    cases = [random_case(seed, 1 + seed % 8, **KINDS[kind][0]) for seed in seeds]
    check_on_the_host(kind, cases, folder)


def check_kernels(packed, target, **options):
    faults = []
    for case, outputs in zip(packed, run_packed(packed, target, **options), strict=True):
        try:
            case.assert_gives(outputs, target)
        except AssertionError as error:
            faults.append(f"{error}\n{case}")
    print(*faults, sep="\n")
    assert not faults


@pytest.mark.parametrize("target", TARGETS)
def test_kernel_families(target, folder):
    first = LONG_SWEEP + 100 * TARGETS.index(target)
    packed = [random_case(first + n, nonfinite=n >= 10) for n in range(14)]
    check_kernels(packed, target, saved_in=folder)


@pytest.mark.parametrize(
    "turn", [0, 3, *(pytest.param(turn, marks=pytest.mark.long) for turn in range(4, 40))]
)
def test_chains_of_views(turn):
    """Strides are easily wrong. No pass runs first, as it would shorten the chains."""
    steps = ["transpose", "any_slice", "reshape"] * 3 + ["binary"] * 2
    steps += ["repetition", "concat", "any_pad", "any_reduction", "matrices", "softmax"]
    chains = [random_case(seed, 7, steps) for seed in range(8 * turn, 8 * turn + 8)]
    check_kernels(chains, TARGETS[turn % len(TARGETS)], optimize=False)


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, LONG_SWEEP, 250))
@pytest.mark.parametrize("kind", KINDS)
def test_sweep_on_the_host(kind, first, folder):
    cases = [random_case(seed, **KINDS[kind][0]) for seed in range(first, first + 250)]
    check_on_the_host(kind, cases, folder)


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, LONG_SWEEP, 50))
@pytest.mark.parametrize("kind", ["ordinary", "nonfinite", "composite"])
def test_sweep_on_the_device(kind, first, folder, monkeypatch):
    turn, target = divmod(first // 50, len(TARGETS))
    if turn % 10:  # the driver's optimiser takes most of the time, so it gets one turn in ten
        programs = choose_device().session.programs
        monkeypatch.setattr(programs, "_options", programs._options + b" -cl-opt-disable")
    packed = [random_case(seed, **KINDS[kind][0]) for seed in range(first, first + 50)]
    check_kernels(packed, TARGETS[target], saved_in=folder if turn % 2 else None)


@pytest.mark.long
def test_the_graphs_reach_every_family_of_ops():
    cases = (random_case(seed, **options) for options, _ in KINDS.values() for seed in range(1500))
    seen = {type(node.op) for case in cases for node in case.graph.order}
    ours = {op for op in Op.registry.values() if op.__module__.startswith("workbench.ops")}
    missing = {op.family for op in ours} - {op.family for op in seen}
    assert missing <= {"collective", "random", "custom"}  # which give nothing to compare
