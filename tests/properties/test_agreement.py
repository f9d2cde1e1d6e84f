"""The interpreter, the passes, the formats, the kernel families and ONNX Runtime all agree.

`print(random_case(seed))` shows a graph. With `--long -s`, each block prints what it has counted.
"""

import contextlib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.properties.cases import random_case
from tests.properties.checks import HOST_CHECKS, TARGETS, Declined, run_packed
from workbench.backends.opencl.discovery import choose_device
from workbench.ir import Op

LONG_SWEEP = 10_000
cases = st.builds(random_case, st.integers(0, 2**32), st.integers(1, 8))
seeded = settings(derandomize=True, deadline=None, database=None)


@settings(seeded, max_examples=150)
@given(cases)
def test_passes_formats_and_onnx_runtime(folder, case):
    for check in HOST_CHECKS:
        with contextlib.suppress(Declined):
            check(case, folder)


def check_kernels(packed, target, optimize=True):
    faults = []
    for case, outputs in zip(packed, run_packed(packed, target, optimize), strict=True):
        try:
            case.assert_gives(outputs, target)
        except AssertionError as error:
            faults.append(f"{error}\n{case}")
    print(*faults, sep="\n")
    assert not faults


@pytest.mark.parametrize("target", TARGETS)
def test_kernel_families(target):
    first = LONG_SWEEP + 100 * TARGETS.index(target)
    check_kernels([random_case(seed) for seed in range(first, first + 10)], target)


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
def test_sweep_on_the_host(first, folder):
    counts, faults = Counter(), []
    for case in map(random_case, range(first, first + 250)):
        for check in HOST_CHECKS:
            try:
                check(case, folder)
                counts[check.__name__] += 1
            except Declined:
                pass
            except Exception as error:
                faults.append(f"seed {case.seed}, {check.__name__}: {error!r}")
    print(dict(counts), *faults, sep="\n")
    assert not faults


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, LONG_SWEEP, 50))
def test_sweep_on_the_device(first, monkeypatch):
    turn, target = divmod(first // 50, len(TARGETS))
    if turn % 10:  # the driver's optimiser takes most of the time, so it gets one turn in ten
        programs = choose_device().session.programs
        monkeypatch.setattr(programs, "_options", programs._options + b" -cl-opt-disable")
    check_kernels([random_case(seed) for seed in range(first, first + 50)], TARGETS[target])


@pytest.mark.long
def test_the_graphs_reach_every_family_of_ops():
    seen = {type(node.op) for seed in range(1500) for node in random_case(seed).graph.order}
    ours = {op for op in Op.registry.values() if op.__module__.startswith("workbench.ops")}
    missing = {op.family for op in ours} - {op.family for op in seen}
    assert missing <= {"collective", "random", "custom"}  # which give nothing to compare
