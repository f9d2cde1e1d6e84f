"""Running one graph on the kernels of each family."""

import numpy as np
import pytest

import workbench as wb
from tests.gpu.machines import TARGETS, device_for
from workbench.backends.opencl.driver.discovery import choose_device

on_every_family = pytest.mark.parametrize("target", ["cpu", "portable", *TARGETS])


class Problems:
    """Gathers inputs, so that many problems make one graph and their kernels one program."""

    def __init__(self, target):
        self.target, self.rng = target, np.random.default_rng(0)
        self.parameters, self.arrays = [], []

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def given(self, array, shape=None):
        self.arrays.append(np.asarray(array))
        name, array = f"x{len(self.arrays)}", self.arrays[-1]
        self.parameters.append(wb.parameter(name, array.dtype, shape or array.shape))
        return self.parameters[-1]

    def compile(self, outputs, **limits):
        device = device_for(self.target, **limits) if self.target in TARGETS else choose_device()
        graph = wb.Graph(self.parameters, outputs)
        executable = wb.compile(graph, device=device, target=self.target, optimize=False)
        assert executable.host_nodes == []
        return executable

    def interpret(self, outputs):
        graph = wb.Graph(self.parameters, outputs)
        return wb.compile(graph, "interpreter", optimize=False)(*self.arrays)
