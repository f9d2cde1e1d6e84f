"""Weights that the model stores in a smaller form, such as quantized, are expanded once."""

from __future__ import annotations

from workbench import ops
from workbench.ir import Value, WorkbenchError
from workbench.ops.nn.convolution_backprop import ConvolutionBackpropData
from workbench.ops.nn.recurrent import RecurrentLayer
from workbench.passes.facts import is_pure
from workbench.passes.folding import folded
from workbench.rewrite import AnyOf, Declined, Label, RulePass, fixed, rule

_MOST_NODES = 48  # between the stored constants and the weights


def _follows_from_constants(weights: Value) -> bool:
    chain = [weights]
    for x in chain:
        if x.is_constant:
            continue
        if not x.inputs or not is_pure(x.op) or x.op.bodies or len(chain) > _MOST_NODES:
            return False
        chain += [operand for operand in x.inputs if operand not in chain]
    return True


@rule(
    AnyOf(
        *(op.of("x", "weights", ...) for op in (ops.MatMul, ops.Convolution, RecurrentLayer)),
        RecurrentLayer.of("x", "other", "weights", ...),
        ConvolutionBackpropData.of("weights", ...),
        # An embedding that is tied to the logits' weights, which each call would copy whole.
        ops.Gather.of(Label("weights", ops.Transpose.of(fixed("table"))), ...),
    )
)
def expand_weights(weights: Value) -> dict[Value, Value] | Declined | None:
    """Weights that follow from constants are computed now, so that the kernel can pack them."""
    if weights.is_constant or not weights.dtype.is_float or not _follows_from_constants(weights):
        return None
    try:
        return {weights: folded(weights)}
    except (WorkbenchError, MemoryError) as error:  # which is for the run to report
        return Declined(f"computing them fails: {error}")


expand_stored_weights = RulePass(
    "expand_stored_weights", [expand_weights], "Dequantizes the weights of float layers once."
)
