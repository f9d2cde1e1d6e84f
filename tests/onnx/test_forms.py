"""Random forms of each op, in every opset, against ONNX Runtime: read, optimised and saved."""

import onnx
import pytest

import workbench as wb
from tests.onnx.drawers import DRAWERS, F64
from tests.onnx.forms import VARIANTS, draw_form
from tests.onnx.models import afresh, assert_same, oracle
from tests.support import interpret
from workbench.formats.onnx import to_model


def outputs_in_onnx_runtime(proto, inputs):
    """None if it takes no such node: not every random form is valid, or has a kernel there."""
    try:
        return oracle(proto, inputs)
    except Exception:
        return None


def agrees(op_type, seed):
    """False if there is nothing to compare with."""
    proto, inputs = draw_form(op_type, seed).model(VARIANTS[seed % len(VARIANTS)])
    if (expected := outputs_in_onnx_runtime(proto, inputs)) is None:
        return False
    print(op_type, seed)
    graph = wb.load(proto)
    graphs = (graph, wb.optimize(graph).graph)
    # As the writers spell the op, and with each node that the passes left as the source has it.
    forms = afresh(graph), afresh(graphs[1], keep_records=True)
    saved = to_model(forms[seed // len(VARIANTS) % 2])
    if all(x.type.tensor_type.HasField("shape") for x in (*saved.graph.input, *saved.graph.output)):
        onnx.checker.check_model(saved, full_check=True)
    for candidate in (*graphs, wb.load(saved)):
        assert_same(interpret(candidate, inputs), expected)
    if all(x.dtype != F64 for x in inputs) or seed // len(VARIANTS) % 2:
        assert_same(oracle(saved, inputs), expected)
    return True


def test_a_few_forms_of_each_op():
    agreed = [agrees(op_type, n + seed) for n, op_type in enumerate(DRAWERS) for seed in range(3)]
    assert sum(agreed) > len(agreed) / 2


@pytest.mark.long
@pytest.mark.parametrize("op_type", DRAWERS)
def test_many_forms(op_type):
    assert sum(agrees(op_type, seed) for seed in range(200)) >= 20
