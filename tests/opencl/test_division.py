"""Division and square roots are correctly rounded, even where the device's own are not."""

import re
from functools import partial

import numpy as np
import pytest

import workbench as wb
from tests.opencl.families import Problems, on_every_family
from tests.support import DATA
from workbench import ops
from workbench.backends.opencl.codegen.expressions import EXPRESSIONS
from workbench.backends.opencl.driver import programs
from workbench.backends.opencl.driver.discovery import choose_device
from workbench.backends.opencl.driver.emulation import emulating
from workbench.backends.opencl.driver.inexact_division import inexact

_TINY = np.finfo(np.float32).smallest_normal


def build_with(monkeypatch, options, edit=str):
    """From here on, kernels are built as for a device that promises no correct rounding."""
    session = choose_device().session
    cache = programs.ProgramCache(session.context, choose_device())
    cache._options = options
    build = cache._program
    cache._program = lambda source: build(source._replace(source=edit(source.source)))
    monkeypatch.setattr(session, "programs", cache)


@pytest.fixture
def inexact_device(monkeypatch):
    """It turns `a / b` into a product with the inverse, and its sqrt is too low."""
    lower_roots = partial(re.sub, r"\bsqrt\(\w+\)", r"(\g<0> * 0.9999998f)")
    build_with(monkeypatch, b"-w", lambda source: inexact(lower_roots(source)))


def any_floats(problems, count):
    return problems.rng.integers(0, 2**32, count, np.uint32).view(np.float32)


@pytest.mark.usefixtures("inexact_device")
def test_the_inexact_device_is_inexact(monkeypatch):
    monkeypatch.setitem(EXPRESSIONS, ops.Divide, "{0} / {1}")
    monkeypatch.setitem(EXPRESSIONS, ops.Sqrt, "sqrt({0})")
    problems, whole = Problems("portable"), np.arange(1, 257, dtype=np.float32)
    squares, roots = problems.given(whole * whole), problems.given(whole)
    for result in problems.compile([squares / roots, ops.sqrt(squares)])(*problems.arrays):
        assert (np.floor(result) != whole).any()


@pytest.mark.usefixtures("inexact_device")
@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ["floor_inexact_division", "resize_inexact_division"])
def test_a_quotient_that_is_rounded_down(name, target):
    graph = wb.load(DATA / "kernel_cases" / f"{name}.onnx")
    arrays = np.load(DATA / "kernel_cases" / f"{name}.npz")
    [result] = wb.compile(graph, target=target)(arrays["in_0"], arrays["in_1"])
    np.testing.assert_array_equal(result, arrays["out_0"])


@pytest.mark.usefixtures("inexact_device")
@on_every_family
def test_whole_quotients_roots_and_means_are_whole(target):
    problems, whole = Problems(target), np.arange(1, 257, dtype=np.float32)
    squares = problems.given(whole * whole)
    images = problems.given(np.tile(whole[:, None, None], (1, 1, 41, 1)))
    pointwise = np.eye(256, dtype=np.float32)[:, :, None, None]
    outputs = [
        squares / problems.given(whole),
        problems.given(whole * 41) / 41,
        ops.sqrt(squares),
        ops.mean(images, (2, 3)),
        ops.avg_pool(images, (41, 1)),
        ops.avg_pool(ops.convolution(images, pointwise), (41, 1)),
    ]
    for result in problems.compile(outputs)(*problems.arrays):
        np.testing.assert_array_equal(result.ravel(), whole)


@pytest.mark.parametrize("device", ["as it is", "corrected", "inexact", "emulated"])
def test_any_quotient_and_root_has_the_bits_of_numpy(device, monkeypatch, request):
    problems = Problems("portable")
    a, b = any_floats(problems, 1 << 16), any_floats(problems, 1 << 16)
    if device == "corrected":
        build_with(monkeypatch, b"-w")
    if device == "inexact":
        request.getfixturevalue("inexact_device")
    if device == "emulated":
        monkeypatch.setattr("tests.opencl.families.choose_device", lambda: emulating("tgllp"))
    edges = np.float32([0, -0.0, 1, -3, 1e-42, _TINY, 3e38, np.inf, -np.inf, np.nan])
    a[:100], b[:100] = np.repeat(edges, 10), np.tile(edges, 10)
    x, y = problems.given(a), problems.given(b)
    results = problems.compile([x / y, ops.Reciprocal()(y), ops.sqrt(x)])(a, b)
    with np.errstate(all="ignore"):
        for result, expected in zip(results, [a / b, 1 / b, np.sqrt(a)], strict=True):
            # A subnormal quotient is rounded twice, and a GPU may flush it to zero.
            is_subnormal = (abs(expected) < _TINY) & (expected != 0)
            np.testing.assert_array_equal(result[~is_subnormal], expected[~is_subnormal])
            np.testing.assert_allclose(result[is_subnormal], expected[is_subnormal], atol=_TINY)
