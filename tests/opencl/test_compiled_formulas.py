"""After a few calls, a plan finds its sizes without any op's type inference."""

import numpy as np
import pytest

import workbench as wb
from tests.opencl.checking import assert_agrees
from tests.opencl.test_executable import attention_block
from workbench import ops
from workbench.backends.opencl.plan import shape_tracing
from workbench.backends.opencl.plan.partial_evaluation import _TRACEABLE
from workbench.ir import InputError, RunError


@pytest.fixture
def inferences(monkeypatch):
    """The ops whose types a plan's formulas have inferred."""
    seen, infer = [], shape_tracing.infer_types

    def counting(op, *arguments, **options):
        seen.append(op)
        return infer(op, *arguments, **options)

    monkeypatch.setattr(shape_tracing, "infer_types", counting)
    return seen


def test_a_new_length_infers_no_type(inferences, rng):
    executable = wb.compile(attention_block())
    for count, (batch, length) in enumerate([(2, 40), (2, 41), (3, 50), (2, 77), (5, 42), (2, 99)]):
        inferences.clear()
        x, ids = rng.standard_normal((batch, length, 24), np.float32), rng.integers(0, 24, length)
        assert_agrees(executable, [x, ids], 1e-4)
        assert bool(inferences) == (count < 3)


def free_vectors(count):
    return [wb.parameter(f"x{n}", "f32", (f"n{n}",)) for n in range(count)]


@pytest.mark.parametrize("is_traceable", [True, False])
@pytest.mark.parametrize(
    ("compute", "good", "bad"),
    [
        (lambda a, b: a + b, [(8, 8), (9, 9), (10, 10), (1, 5), (11, 11)], (12, 13)),
        (lambda a, b: a.reshape(-1, 4) * b.sum(), [(8, 3), (12, 3), (16, 4)], (18, 4)),
        (lambda a, b: ops.concat([a[:6], b], 0).reshape(2, -1), [(8, 2), (9, 4), (5, 3)], (5, 4)),
    ],
)
def test_the_checks_of_the_ops_still_hold(monkeypatch, is_traceable, compute, good, bad):
    if not is_traceable:
        monkeypatch.delitem(_TRACEABLE, shape_tracing.infer)
    inputs = free_vectors(2)
    executable = wb.compile(wb.Graph(inputs, [compute(*inputs)]), optimize=False)
    for lengths in good:
        assert_agrees(executable, [np.arange(n, dtype=np.float32) for n in lengths])
    with pytest.raises((RunError, InputError), match="cannot take|failed"):
        executable(*(np.ones(n, np.float32) for n in bad))


def test_a_branch_inside_inference_needs_no_new_plan():
    [x] = free_vectors(1)
    executable = wb.compile(wb.Graph([x], [-x[:20], ops.shape_of(x[5:30]) * 2]), optimize=False)
    for length in 8, 9, 10, 19, 20, 21, 29, 30, 31, 40, 11:
        assert_agrees(executable, [np.arange(length, dtype=np.float32)])
    assert executable.plan_count == 1
