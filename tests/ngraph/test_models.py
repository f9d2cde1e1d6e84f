"""The graphs that MXNet and TensorFlow gave nGraph, from Intel's repository.

WORKBENCH_NGRAPH_MODELS names their folder. `models_outputs.json`, beside it, has digests of
nGraph's results on seeded inputs.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.ngraph.cases import run
from tests.support import require

FOLDER = Path(os.environ.get("WORKBENCH_NGRAPH_MODELS", "no such folder"))
MODELS = sorted(FOLDER.glob("*.json"))
DIGESTS = json.loads((FOLDER.parent / "models_outputs.json").read_text()) if MODELS else {}
QUICK_BYTES = 25_000


def by_size(paths, limit):
    marks = {path: [pytest.mark.long] * (path.stat().st_size > limit) for path in paths}
    return [pytest.param(path, id=path.stem, marks=marks[path]) for path in paths]


def seeded_inputs(graph, recipe):
    rng, inputs = np.random.RandomState(0), []
    for node in graph.parameters:
        dtype, shape = node.type.dtype, node.type.shape
        data = rng.uniform(*recipe["uniform"], shape) if dtype.is_float else np.ones(shape)
        inputs.append(np.asarray(data).astype(dtype.numpy))
    for position in recipe["variances"]:
        inputs[position] = abs(inputs[position]) + np.float32(0.25)
    return inputs


def assert_matches(output, digest):
    assert (list(output.shape), output.dtype.name) == (digest["shape"], digest["dtype"])
    flat = output.astype(np.float64).ravel()
    places = sorted({i * (flat.size - 1) // 15 for i in range(16)}) if flat.size else []
    scale = max([*map(abs, digest["samples"]), digest["abs_sum"] / max(flat.size, 1)])
    assert flat.sum() == pytest.approx(digest["sum"], abs=1e-4 * digest["abs_sum"])
    assert abs(flat).sum() == pytest.approx(digest["abs_sum"], rel=1e-4)
    np.testing.assert_allclose(flat[places], digest["samples"], rtol=0, atol=1e-4 * scale)


def test_the_models_are_at_hand():
    require(MODELS, "WORKBENCH_NGRAPH_MODELS, the folder of nGraph's test models,")
    assert set(DIGESTS) <= {path.name for path in MODELS}


@pytest.mark.parametrize("path", by_size(MODELS, 20 * QUICK_BYTES))
def test_a_model_loads_and_survives_saving(path, tmp_path):
    function = json.loads(path.read_bytes())[-1]
    graph = wb.load(path)
    wb.save(graph, tmp_path / "again.json")
    again = wb.load(tmp_path / "again.json")

    assert len(graph.parameters) == len(function["parameters"])
    assert len(graph.results) == len(function["result"])
    assert again.input_names == graph.input_names
    assert again.output_types == graph.output_types


@pytest.mark.parametrize("path", by_size([p for p in MODELS if p.name in DIGESTS], QUICK_BYTES))
def test_a_model_matches_ngraph_on_opencl(path):
    graph, recipe = wb.load(path), DIGESTS[path.name]
    outputs = run(graph, *seeded_inputs(graph, recipe), backend="opencl", optimize=True)
    for digest in recipe["outputs"]:
        assert_matches(outputs[digest["index"]], digest)
