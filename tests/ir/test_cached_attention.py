import numpy as np
import pytest

import workbench as wb
from tests.ir.cached_attention_oracle import FORMS, expected
from tests.support import interpret
from workbench import ops
from workbench.ir import GraphError, RunError


def graph_of(op, arrays):
    inputs = {name: wb.parameter(name, x.dtype, x.shape) for name, x in arrays.items()}
    if "total" in inputs:
        inputs["total"] = ops.constant(arrays["total"])
    fed = [name for name in inputs if name != "total"]
    return wb.Graph([inputs[name] for name in fed], op.on(inputs)), [arrays[name] for name in fed]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("length", "past"), [(7, 0), (1, 9), (3, 6)])
def test_it_agrees_with_its_definition(name, length, past):
    form = FORMS[name]
    arrays = form.operands(2, length, past)
    tolerance = 3e-3 if form.dtype == np.float16 else 1e-5
    outputs = interpret(*graph_of(form.op, arrays))
    for ours, theirs in zip(outputs, expected(form.op, arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("length", "past", "window"), [(1, 99, 0), (8, 0, 0), (8, 3, 6), (4, 9, 2)]
)
def test_the_cost_counts_only_the_keys_that_are_seen(length, past, window):
    arrays = FORMS["llama"].operands(1, length, past)
    q, k, v, past_k, past_v = (wb.parameter(n, "f32", arrays[n].shape) for n in list(arrays)[:5])
    y, _, _ = ops.cached_attention(q, k, v, past_k, past_v, window=window)
    cost = y.op.cost([x.type for x in y.inputs], y.call.types)
    ages = past + np.arange(length)[:, None] - np.arange(past + length)
    seen = (ages >= 0) & (ages < (window or np.inf))
    assert cost.flops == 9 * seen.sum() * 2 * (64 + 64)
    rows = 2 * 9 * length + 2 * 3 * (2 * length + seen[:, :past].any(0).sum())
    assert cost.bytes == rows * 64 * 4


def test_a_start_beyond_the_past_is_an_error():
    arrays = FORMS["llama"].operands(1, 1, 4) | {"starts": np.array([5])}
    with pytest.raises(RunError, match="start is outside the 4 slots of its past"):
        interpret(*graph_of(FORMS["llama"].op, arrays))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("q", (1, 5, 1, 32), "5 heads do not make 2 groups"),
        ("past_k", (1, 2, 4, 16), "depths of queries and keys differ"),
        ("past_v", (1, 2, 3, 32), "numbers of past keys and values differ"),
        ("mask", (1, 1, 1, 4), "mask does not broadcast"),
        ("sines", (1, 1, 1, 8), "`sines` must broadcast"),
        ("k_gain", (31,), "`k_gain` needs 32 elements"),
    ],
)
def test_operands_that_do_not_fit_are_refused(name, shape, message):
    arrays = FORMS["exported"].operands(1, 1, 4) | {name: np.zeros(shape, np.float32)}
    with pytest.raises(GraphError, match=message):
        graph_of(FORMS["exported"].op, arrays)
