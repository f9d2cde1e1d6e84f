"""Random numbers."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.elementwise import copy_launch
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Site, kernel
from workbench.ir import Types, evaluate_op


def _needs_the_host(op: ops.Random, inputs: Types) -> str | None:
    is_seeded_stream = op.seed is not None and not op.repeats
    return "a seed's stream is NumPy's, on every backend" if is_seeded_stream else None


@kernel([ops.RandomUniform, ops.RandomNormal], check=_needs_the_host)
def draw_random(op: ops.RandomUniform | ops.RandomNormal, site: Site) -> list[Launch]:
    """Draws from a counter-based generator whose state stays on the device."""
    y = site.output
    if op.seed is not None:
        # Every run must give the interpreter's numbers, so they are a constant of the plan.
        [numbers] = evaluate_op(op, [np.array(y.shape, np.int64)], [y.dtype])
        return [copy_launch(TensorView.of_array(numbers, y.shape), y, site.device)]
    state = TensorView.of_array(np.random.SeedSequence().generate_state(1, np.uint64))
    is_normal = isinstance(op, ops.RandomNormal)
    precision = (y.dtype.widened if is_normal else y.dtype).finfo
    draw = Launch(
        "portable/random.cl",
        entry="draw_random",
        reads={"state": state},
        writes={"y": y},
        sizes={"COUNT": y.size},
        defines={"ADVANCES": False, "IS_NORMAL": is_normal, "BITS": precision.nmant + 1},
        **grid.items(y.size, site.device),
    )
    advance = Launch(
        "portable/random.cl",
        entry="advance_random_state",
        writes={"state": state},
        sizes={"COUNT": y.size},
        defines={"ADVANCES": True},
        work=(1,),
        group=(1,),
    )
    return [draw, advance]
