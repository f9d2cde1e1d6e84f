"""ONNX's attention ops with a past reach CachedAttention, and still agree with ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest

import workbench as wb
from tests.onnx.models import assert_same, floats, oracle
from tests.support import interpret
from workbench import ops

ROTATED = """
    rq = {0}RotaryEmbedding<{1}>(q, {2})
    rk = {0}RotaryEmbedding<{1}>(k, {2})
"""
OWN = ROTATED.format("com.microsoft.", "interleaved=1", "places, cos, sin")
STANDARD = ROTATED.format("", "num_heads=2, rotary_embedding_dim=16", "cos, sin, places")
LENGTHS = """
    one = Constant<value=int64[1] {1}>()
    ends = ReduceSum<keepdims=0>(mask, one)
    before = Sub(ends, one)
    last = Cast<to=6>(before)
    width = Shape<start=1>(mask)
    total = Cast<to=6>(width)
"""
ATTENTION = "Attention<q_num_heads=2, kv_num_heads=2, is_causal=1{}>(rq, rk, v, , past_k, past_v)"
FORMS = {
    "grouped": OWN
    + LENGTHS
    + "y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>"
    "(rq, rk, v, past_k, past_v, last, total)",
    "multi_head": OWN
    + "y, present_k, present_v = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>"
    "(rq, rk, v, , , , past_k, past_v)",
    "standard": STANDARD + "y, present_k, present_v = " + ATTENTION.format(""),
    "capped": STANDARD + "y, present_k, present_v = " + ATTENTION.format(", softcap=1.5"),
}
MODEL = """
<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
layer (float[b, n, 32] q, float[b, n, 32] k, float[b, n, 32] v, int64[b, n] places,
       int64[b, t] mask, float[9, 8] cos, float[9, 8] sin,
       float[b, 2, p, 16] past_k, float[b, 2, p, 16] past_v)
    => (float[?, ?, ?] y, float[?, ?, ?, ?] present_k, float[?, ?, ?, ?] present_v) {{ {} }}
"""


@pytest.mark.parametrize("name", FORMS)
def test_it_becomes_one_op_with_its_rotation(name):
    proto = onnx.parser.parse_model(MODEL.format(FORMS[name]))
    lowered = wb.compile(wb.load(proto)).trace.graph
    [op] = [node.op for node in lowered.order if isinstance(node.op, ops.CachedAttention)]
    assert "cosines" in op.extras
    for new, past in (3, 0), (1, 4):
        places, mask = np.arange(past, past + new)[None], np.ones((1, past + new), np.int64)
        fed = [*floats(3, 1, new, 32), places, mask, *floats(2, 9, 8), *floats(2, 1, 2, past, 16)]
        assert_same(interpret(lowered, fed), oracle(proto, fed))
