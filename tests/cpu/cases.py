"""Many small problems in one graph, so that one build and one run check them all."""

import numpy as np

import workbench as wb


class Cases:
    """Hands out seeded inputs and weights, then compares the device with the interpreter."""

    def __init__(self, device, seed=0):
        self.device, self.rng = device, np.random.default_rng(seed)
        self.parameters, self.arrays = [], []

    def weights(self, *shape, dtype="float32"):
        if np.dtype(dtype).kind in "iu":
            limits = np.iinfo(dtype)
            return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return self.rng.standard_normal(shape).astype(dtype)

    def given(self, array, shape=None):
        name = f"x{len(self.arrays)}"
        self.parameters.append(wb.parameter(name, array.dtype, shape or array.shape))
        self.arrays.append(array)
        return self.parameters[-1]

    def input(self, *shape, dtype="float32"):
        return self.given(self.weights(*shape, dtype=dtype))

    def compile(self, outputs):
        self.graph = wb.Graph(self.parameters, outputs)
        return wb.compile(self.graph, device=self.device, target="cpu", optimize=False)

    def compare(self, executable, arrays, tolerance=2e-5):
        expected = wb.compile(self.graph, "interpreter", optimize=False)(*arrays)
        for index, (got, wanted) in enumerate(zip(executable(*arrays), expected, strict=True)):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            limit = tolerance * float(scale) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, wanted, 0, limit, err_msg=f"output {index}")

    def check(self, outputs, kernel, tolerance=2e-5):
        """Each output is right, and came from the candidate named `kernel`."""
        executable = self.compile(outputs)
        self.compare(executable, self.arrays, tolerance)
        selected = (each for each in executable.kernels if each.selection)
        nodes = {each.node.id for each in selected if each.selection.choice.name == kernel}
        assert len(nodes) == len(outputs), [each.name for each in executable.kernels]
        return executable
