"""Running graphs on the device and on the interpreter, side by side."""

import dataclasses

import numpy as np

import workbench as wb
from tests.support import interpret
from workbench.backends.opencl.driver.discovery import choose_device
from workbench.ir import DType

_TOLERANCES = {DType.f64: 1e-11, DType.f32: 2e-5, DType.f16: 4e-3, DType.bf16: 3e-2}


def device_as(kind):
    """The device, treated as a "cpu", a "gpu" with its own memory, or an "integrated" GPU."""
    device = choose_device()
    if kind == "cpu":
        return device
    return dataclasses.replace(device, kind="gpu", shares_host_memory=kind == "integrated")


class Inputs:
    """Makes parameters together with their seeded data."""

    def __init__(self, symbolic=False):
        self.parameters, self.arrays = [], []
        self._symbolic = symbolic
        self._rng = np.random.default_rng(0)

    def random(self, dtype, *shape, low=-3, high=3):
        dtype = DType.of(dtype)
        if dtype.is_float:
            return self.given(self._rng.uniform(low, high, shape).astype(dtype.numpy))
        low = 0 if dtype.kind != "signed" else low
        high = 1 if dtype is DType.bool else high
        return self.given(self._rng.integers(low, high + 1, shape).astype(dtype.numpy))

    def given(self, array):
        array = np.asarray(array)
        shape = [f"n{n}" for n in array.shape] if self._symbolic else array.shape
        self.parameters.append(wb.parameter(f"x{len(self.arrays)}", array.dtype, shape))
        self.arrays.append(array)
        return self.parameters[-1]

    def graph(self, outputs):
        return wb.Graph(self.parameters, outputs)

    def check(self, outputs, kind="cpu", tolerance=None, **options):
        """All outputs are in one graph, so that their kernels build as one program."""
        options = {"target": "portable", "optimize": False, "device": device_as(kind), **options}
        graph = self.graph(outputs)
        executable = wb.compile(graph, **options)
        assert executable.host_nodes == []
        assert_agrees(executable, self.arrays, tolerance)
        return executable


def assert_agrees(executable, arrays, tolerance=None):
    graph = executable.graph
    expected = interpret(graph, arrays)
    for value, actual, wanted in zip(graph.outputs, executable(*arrays), expected, strict=True):
        assert_same(actual, wanted, tolerance, f"{value.call} -> {value.type}")


def assert_same(actual, wanted, tolerance=None, label=""):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), label
    dtype = DType.of(wanted.dtype)
    actual, wanted = (array.astype(dtype.widened.numpy) for array in (actual, wanted))
    if dtype.is_float:
        allowed = _TOLERANCES.get(dtype, 0) if tolerance is None else tolerance
        np.testing.assert_allclose(actual, wanted, allowed, allowed, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, wanted, err_msg=label)
