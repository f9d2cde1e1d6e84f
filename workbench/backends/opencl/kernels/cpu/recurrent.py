"""Recurrent layers, with all their time steps in one kernel."""

from __future__ import annotations

from dataclasses import replace

from workbench import ops
from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.matmul import matmul_panels
from workbench.backends.opencl.kernels.cpu.operands import filled
from workbench.backends.opencl.kernels.cpu.tasks import (
    FAMILY_NAME,
    balanced_blocks,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.plan.candidates import Priority, Site, kernel
from workbench.ir import DType, Types
from workbench.ops.nn.recurrent import GRU, LSTM, RNN, RecurrentLayer

_MOST_HIDDEN = 512  # larger weights leave a core's cache, and are better shared out on each step
_MOST_ROWS = 8


def _check(op: RecurrentLayer, inputs: Types) -> str | None:
    weights, hidden = inputs[1], inputs[2].shape[2]
    if not (weights.is_static and weights.size and hidden in range(1, _MOST_HIDDEN + 1)):
        return f"it needs weights of a fixed size, for up to {_MOST_HIDDEN} hidden units"
    if op.activations not in ((), op.usual_activations * len(op.backwards)) or op.clip is not None:
        return "it has only the usual activations, unclipped"
    if isinstance(op, LSTM) and (op.coupled or "peepholes" in op.given):
        return "it has neither peepholes nor coupled gates"
    return None


@kernel(
    (RNN, GRU, LSTM),
    family=FAMILY_NAME,
    priority=Priority.FAST,
    dtypes=(DType.f32,),
    check=_check,
    takes_empty=True,  # the decomposition is a loop, which cannot stand in within a plan
)
def recurrent_steps(op: RecurrentLayer, site: Site) -> list[Launch]:
    """One product for all inputs; then a task takes some rows of the batch through all time."""
    x, w, r, *others = site.inputs
    given = dict(zip(op.given, others, strict=True))
    (time, batch, _), (directions, columns, hidden) = x.shape, r.shape
    projected = site.scratch(DType.f32, (time, batch, directions * columns))
    reads = {
        "projected": projected,
        "recurrence": site.dense(r.transposed((0, 2, 1))),
        "bias": given.get("bias") or filled(2 * directions * columns),
    }
    names = {"lengths": "lengths", "hidden": "first_hidden", "cell": "first_cell"}
    reads |= {name: given[operand] for operand, name in names.items() if operand in given}
    blocks = balanced_blocks(site.device, batch, _MOST_ROWS, directions)
    steps = task_launch(
        "recurrent",
        site.device,
        blocks * directions,
        vector_width(site.device, hidden),
        {
            "GATES": op.gates,
            "HIDDEN": hidden,
            "DIRECTIONS": directions,
            "REVERSE": op.direction == "reverse",
            "LINEAR_BEFORE_RESET": isinstance(op, GRU) and op.linear_before_reset,
            "MOST_ROWS": _MOST_ROWS,
            **{f"HAS_{operand.upper()}": operand in given for operand in names},
        },
        reads=reads,
        writes=dict(zip(("y", "last_hidden", "last_cell"), site.outputs, strict=False)),
        sizes={"TIME": time, "BATCH": batch, "BLOCKS": blocks},
    )
    return [_projection(site, x, w, projected), steps] if time else [steps]


def _projection(site: Site, x: TensorView, w: TensorView, projected: TensorView) -> Launch:
    """x times the weights of all gates and directions."""
    matrix = w.reshaped((projected.shape[2], w.shape[2]))
    assert matrix is not None, "the operands are dense"
    op, epilogue = ops.MatMul(transpose_b=True), Epilogue((DType.f32,))
    inner = replace(site, op=op, inputs=(x, matrix), outputs=(projected,), epilogue=epilogue)
    return matmul_panels(op, inner)
