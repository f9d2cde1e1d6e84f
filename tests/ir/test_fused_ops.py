"""A fused op evaluates through its decomposition, so the checker compares it only with itself."""

import numpy as np
import pytest

import workbench as wb
from tests.ir.fused_oracles import FAMILIES
from tests.support import interpret
from workbench.ir import FusedOp, Op


@pytest.mark.parametrize("family", FAMILIES)
def test_fused_ops_agree_with_their_oracles(family):
    for op, operands, expected in family():
        inputs = [wb.parameter(f"x{n}", x.dtype, x.shape) for n, x in enumerate(operands)]
        outputs = interpret(wb.Graph(inputs, op.apply(*inputs).outputs), operands)
        for ours, theirs in zip(outputs, expected, strict=True):
            assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind), op
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=repr(op))


def test_every_op_that_evaluates_through_its_decomposition_has_an_oracle():
    covered = {type(op) for family in FAMILIES for op, _, _ in family()}
    built_in = (op for op in Op.registry.values() if op.is_built_in())
    missing = [op for op in built_in if op.evaluate is FusedOp.evaluate and op not in covered]
    assert missing == [], "add a case to fused_oracles.py"
