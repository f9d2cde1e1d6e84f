"""The passes on whole files: the ONNX cases, and nGraph's own models."""

import os
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.passes.support import ops_of
from tests.support import DATA, interpret, require


@pytest.mark.parametrize("path", sorted((DATA / "onnx_cases").glob("*.onnx")), ids=lambda p: p.stem)
def test_onnx_cases_are_right_after_every_pass(path):
    graph, recorded = wb.load(path), np.load(path.with_suffix(".npz"))
    inputs = [recorded[f"in_{n}"] for n in range(len(graph.parameters))]
    trace = wb.optimize(graph, check=True, inputs=inputs)
    assert trace.first_bad is None
    for position in sorted({record.stop for record in trace.passes}):
        for n, actual in enumerate(interpret(trace.graph_at(position), inputs)):
            rtol, atol = (4e-3, 4e-3) if actual.dtype == np.float16 else (1e-4, 1e-5)
            np.testing.assert_allclose(actual, recorded[f"out_{n}"], rtol, atol, strict=True)


@pytest.mark.parametrize(
    ("name", "passes", "op", "count"),
    [
        ("mxnet_1_lstm_cell_forward", [], "LSTMCell", 1),
        ("mxnet_lstm_bi_directional", [], "LSTMCell", 4),
        ("mxnet_10_bucket_LSTM", [], "LSTMCell", 20),
        ("mxnet_10_bucket_LSTM", ["fuse_lstm_layers"], "LSTM", 2),
        ("mxnet_2rnn_layer_3lstm_cell", ["fuse_lstm_layers"], "LSTM", 2),
        ("mxnet_batch_dot_3", [], "MatMul", 1),
        ("mxnet_Graph_fprop_sigmoid", [], "Sigmoid", 1),
    ],
)
def test_fusions_in_ngraph_models(name, passes, op, count):
    folder = require(os.environ.get("WORKBENCH_NGRAPH_MODELS"), "WORKBENCH_NGRAPH_MODELS")
    trace = wb.optimize(wb.load(Path(folder) / f"{name}.json"), ["default", *passes], check=True)
    assert ops_of(trace)[op] == count
    assert trace.first_bad is None
