"""Linear layers on constant weights: a GEMV for a token and a GEMM for a prompt, in one kernel."""

from __future__ import annotations

import functools
import math

from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.expressions import Term, expression
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import always_equal, ceil_div, computed, round_up
from workbench.backends.opencl.kernels.cpu.functions import VECTOR_EXPRESSIONS
from workbench.backends.opencl.kernels.cpu.operands import arranged_f32, finish_code
from workbench.backends.opencl.kernels.cpu.projection_weights import Panels
from workbench.backends.opencl.kernels.cpu.tasks import task_kernel, task_launch, vector_width
from workbench.backends.opencl.kernels.cpu.tiles import vector_registers
from workbench.backends.opencl.lowered_ops import GATES, Projection
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType, Types
from workbench.ops.block_quantized import INT8_ACCURACY

# Activations that share a scale. With 32, as ONNX Runtime has for the usual blocks, a prompt is a
# sixth faster, a token no faster, and the logits' error a quarter larger.
_GROUP = 16
_GEMM_ROWS, _TALLEST_TILE = 6, 4
_MOST_DECODED_ROWS = 8  # for more, the weights are expanded to floats a chunk at a time
_MOST_INT8_ROWS, _MOST_FLOAT_ROWS = 64, 132  # in a task
_PREFETCH_BYTES = 1024
_CACHE_LINE_FLOATS = 16
_TASK_BYTES = 512 << 10  # of weights, for which a token's task is worth staging the row again
_MOST_TASKS_A_CORE = 8


def _forbids_int8(op: Projection, inputs: Types) -> str | None:
    is_allowed = op.accuracy_level == INT8_ACCURACY
    return None if is_allowed else "the layer's accuracy level does not allow 8-bit activations"


@task_kernel(Projection, priority=Priority.BEST, check=_forbids_int8)
def project_bytes(op: Projection, site: Site) -> Launch | Declined:
    """Rounds the rows to int8 in small groups, and multiplies them by the levels with VNNI."""
    return _in_int8(op, site, "vnni")


@task_kernel(Projection, priority=Priority.FAST, check=_forbids_int8)
def project_byte_pairs(op: Projection, site: Site) -> Launch | Declined:
    """The same with AVX2, which adds the products of bytes in 16 bits."""
    if op.bits > 4:
        return Declined("sums of 8-bit levels would overflow 16 bits")
    return _in_int8(op, site, "maddubs")


@task_kernel(Projection, priority=Priority.GOOD)
def project_floats(op: Projection, site: Site) -> Launch | Declined:
    """Computes in f32. Few rows decode the weights in registers; many share an expanded chunk."""
    chunk = site.option("depth", 128, among=(64, 256))
    defines = {"INT8": False, "CHUNK_DEPTH": chunk, "MOST_DECODED_ROWS": _MOST_DECODED_ROWS}
    return _launch(op, site, _MOST_FLOAT_ROWS, defines, Code())


def _in_int8(op: Projection, site: Site, instruction: str) -> Launch | Declined:
    if reason := site.device.why_no_instruction(instruction, vector_width(site.device)):
        return Declined(reason)
    defines = {"INT8": True, "GROUP": _GROUP, "VNNI": instruction == "vnni"}
    return _launch(op, site, _MOST_INT8_ROWS, defines, Code(f'#include "cpu/{instruction}.cl"\n'))


def _launch(
    op: Projection, site: Site, most_rows: int, defines: dict[str, int], products: Code
) -> Launch | Declined:
    if not all(each.is_constant for each in site.inputs[1:]):
        return Declined("the weights are not constants")
    given, device = op.named(site.inputs), site.device
    x = given["x"]
    if x.block or not always_equal(x.strides[-1], 1):
        x = site.dense(x)
    width, registers = vector_width(device), vector_registers(device)
    panels, vectors = Panels.of(op, given, width), registers // 8
    rows, tiles = math.prod(x.shape[:-1]), ceil_div(panels.units * panels.halves, vectors)
    problem = device.compute_units, rows, most_rows, tiles, math.prod(panels.shape)
    task_rows, shares = computed(_task_rows, *problem), computed(_shares, *problem)
    tasks = ceil_div(rows, task_rows) * shares
    # An odd number of cache lines keeps the rows of a tile out of each other's sets.
    pitch = round_up(panels.blocks * panels.block_size, 2 * _CACHE_LINE_FLOATS) + _CACHE_LINE_FLOATS
    vectors_read = (name for name in ("gain", "shift", "bias") if name in given)
    return task_launch(
        "projection",
        device,
        tasks,
        width,
        {
            **defines,
            **panels.defines,
            **_neighbours(op),
            "PITCH": pitch,
            "MOST_ROWS": most_rows,
            "ROWS": _GEMM_ROWS,
            "VECTORS": vectors,
            "PRIVATE_PANEL": True,
            "STREAMS": 2 * vectors,
            "TALLEST_TILE": _TALLEST_TILE,
            "TILE_SUMS": registers // 2,
            "PREFETCH_BYTES": _PREFETCH_BYTES,
        },
        reads={
            "input": x,
            "weights": panels.packed(site, op, given),
            **{name: arranged_f32(site, given[name], None) for name in vectors_read},
        },
        writes={"staged": site.scratch(DType.f32, (tasks * task_rows, pitch))},
        sizes={
            "M": rows,
            "K": panels.depth,
            "N": site.output.shape[-1],
            "TASK_ROWS": task_rows,
            "SHARES": shares,
        },
        code=[
            products,
            *finish_code(site, [site.output.rank - 1], width),
            offset_macro("INPUT_ROW", x, {"row": range(x.rank - 1)}),
            *([_activation(op, width)] if op.gate else []),
        ],
    )


def _neighbours(op: Projection) -> dict[str, int | float]:
    return {
        "NORM": bool(op.norm),
        "CENTRED": op.norm == "layer",
        "EPSILON": float(op.epsilon),
        "HAS_SHIFT": "shift" in op.extras,
        "HAS_BIAS": "bias" in op.extras,
        "GATED": bool(op.gate),
        "GATE_IS_LAST": op.gate_is_last,
    }


def _activation(op: Projection, width: int) -> Code:
    code, x = Code(), Term("(x)", DType.f32)
    meaning = expression(GATES[op.gate], [x], DType.f32, width, code, VECTOR_EXPRESSIONS)
    code.text += f"#define ACTIVATION(x) ({meaning})\n"
    return code


def _task_rows(*problem: int) -> int:
    return _division(*problem)[0]


def _shares(*problem: int) -> int:
    return _division(*problem)[1]


@functools.lru_cache(maxsize=256)
def _division(
    cores: int, rows: int, most_rows: int, tiles: int, weight_bytes: int
) -> tuple[int, int]:
    """The rows of a task and the shares of the `tiles` of columns with which it ends soonest."""
    if rows < _GEMM_ROWS:
        turns = min(max(weight_bytes // (cores * _TASK_BYTES), 1), _MOST_TASKS_A_CORE)
        return max(rows, 1), min(tiles, cores * turns)

    def time(choice: tuple[int, int]) -> float:
        task_rows, shares = choice
        waves = ceil_div(ceil_div(rows, task_rows) * shares, cores)
        # Reading the weights costs a task as much as some more rows, and staging as part of a tile.
        return waves * (task_rows + 8) * (ceil_div(tiles, shares) + 0.5)

    fewest = ceil_div(rows, most_rows)
    heights = {round_up(ceil_div(rows, n), 2) for n in range(fewest, fewest + cores + 1)}
    choices = [(h, shares) for h in sorted(heights) for shares in range(1, min(tiles, cores) + 1)]
    return min(choices, key=time)
