"""Graphs that nGraph wrote, with the outputs that its interpreter computed."""

import numpy as np

import workbench as wb
from tests.support import DATA

FOLDER = DATA / "ngraph_cases"
ERROR_CASES = sorted(path.stem for path in FOLDER.glob("error_*.json"))
CASES = sorted({path.stem for path in FOLDER.glob("*.json")} - set(ERROR_CASES))


def load_case(name):
    """The graph, its inputs and its expected outputs."""
    with np.load(FOLDER / f"{name}.npz") as arrays:
        inputs, outputs = (
            [arrays[f"{side}_{i}"] for i in range(sum(key.startswith(side) for key in arrays))]
            for side in ("in", "out")
        )
    return wb.load(FOLDER / f"{name}.json"), inputs, outputs


def run(graph, *inputs, backend="interpreter", optimize=False):
    return wb.compile(graph, backend, optimize=optimize)(*inputs)


def assert_same(outputs, expected, tolerance=1e-5):
    assert len(outputs) == len(expected)
    for got, want in zip(outputs, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)
