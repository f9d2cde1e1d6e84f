"""Products on block-quantized weights, which stay packed. `gpu/packed_levels.cl` has the layout."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import (
    always_divides,
    always_equal,
    ceil_div,
    round_up,
    varies,
)
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.gpu import workgroup_reduce
from workbench.backends.opencl.kernels.gpu.integers import lacks_dot_product
from workbench.backends.opencl.kernels.gpu.matmul import TiledProduct, tiled_launches
from workbench.backends.opencl.kernels.gpu.matrices import FEW_ROWS, is_adjacent_along
from workbench.backends.opencl.kernels.gpu.occupancy import (
    FLOATS_AND_BF16,
    beyond_limits,
    choose_slices,
    gpu_kernel,
    largest_group,
    typical,
)
from workbench.backends.opencl.kernels.gpu.steps import STEP_WORDS
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType
from workbench.ops.block_quantized import unpack_bits

STEP_LEVELS = 32
_LONGEST_SPAN = 128
_HEIGHT = 8
_LANES = 32

_block_kernel = partial(gpu_kernel, ops.BlockQuantizedMatMul, dtypes=FLOATS_AND_BF16)


@dataclass(frozen=True)
class BlockProduct:
    """A BlockQuantizedMatMul as the kernels of both GPU families see it."""

    op: ops.BlockQuantizedMatMul
    site: Site

    @staticmethod
    def of(op: ops.BlockQuantizedMatMul, site: Site, multiple: int = 1) -> BlockProduct | Declined:
        """The kernel takes blocks of a `multiple` of levels."""
        x, *weights = site.inputs
        if op.block_size % multiple:
            return Declined(f"a block has {op.block_size} weights, not a multiple of {multiple}")
        if not all(each.is_constant for each in weights) or varies(x.shape[-1], *weights[0].shape):
            return Declined("the weights are not constant, so they cannot be reordered beforehand")
        return BlockProduct(op, site)

    @property
    def x(self) -> TensorView:
        return self.site.inputs[0]

    @property
    def sizes(self) -> dict[str, int]:
        *rows, depth = self.x.shape
        columns = self.site.inputs[1].shape[0]
        return {"BATCHES": 1, "ROWS": math.prod(rows), "DEPTH": depth, "COLUMNS": columns}

    @property
    def span(self) -> int:
        """How many levels are summed before they are scaled: whole steps, within one block."""
        return max(STEP_LEVELS, math.gcd(self.op.block_size, _LONGEST_SPAN))

    @property
    def defines(self) -> dict[str, int]:
        return {"BITS": self.op.bits, "BLOCK_SIZE": self.op.block_size}

    @property
    def x_code(self) -> Code:
        last = self.x.rank - 1
        return offset_macro("X_AT", self.x, {"row": range(last), "k": [last]})

    @property
    def store(self) -> Code:
        last = self.x.rank - 1
        return self.site.store("STORE_RESULT", {"batch": [], "row": range(last), "column": [last]})

    @property
    def weights(self) -> dict[str, TensorView]:
        """All kernels read the same copy, so a prompt and a token share it."""
        (_, levels, scales, *zeros), bits = self.site.inputs, self.op.bits
        columns, depth = levels.shape[0], round_up(self.x.shape[-1], self.span)
        blocks = ceil_div(depth, self.op.block_size)

        def by_block(tensor: TensorView) -> TensorView:
            packer = partial(_by_block, bits, columns, blocks)
            return self.site.pack(tensor, ("by block", bits, columns, blocks), packer)

        in_steps = partial(_levels_in_steps, bits, depth)
        return {
            "levels": self.site.pack(levels, ("level steps", bits, depth), in_steps, DType.u32),
            **dict(zip(("scales", "zeros"), map(by_block, (scales, *zeros)), strict=False)),
        }

    def in_spans(
        self, steps: str, lanes: int, group: int, most_row_parts: int, unit: Mapping[str, int | str]
    ) -> list[Launch] | Declined:
        """The launches of `gpu/block_product.cl`. `unit` has the defines of the file `steps`."""
        site, sizes, rounds = self.site, self.sizes, self.op.may_round_to_int8
        # One token gets a kernel of its own, at the cost of a second plan if the rows vary.
        height = 1 if sizes["ROWS"] == 1 else _HEIGHT
        if refusal := beyond_limits(site.device, group, group * height):
            return refusal
        is_tall = height > 1 and typical([sizes["ROWS"]]) > height
        row_parts = most_row_parts if is_tall else 1
        # Levels that are expanded to halves leave registers for one block of columns.
        column_parts = site.option("blocks", 2 if rounds and height > 1 else 1, (1, 2))
        rows, spans = (
            round_up(sizes["ROWS"], height * row_parts),
            ceil_div(sizes["DEPTH"], self.span),
        )
        words = self.span // STEP_LEVELS * STEP_WORDS * (1 if rounds else 2)
        staged = {
            "staged": site.scratch(DType.u32, (spans, rows, words)),
            "factors": site.scratch(DType.f32, (spans, 2, rows)),
        }
        sizes |= {"PADDED_ROWS": rows, "SPANS": spans}
        defines = {"SPAN": self.span, "ROUNDS": rounds}
        stage = Launch(
            "gpu/stage_spans.cl",
            work=(spans * rows,),
            group=(min(64, largest_group(site.device)),),
            reads={"x": self.x},
            writes=staged,
            sizes={name: size for name, size in sizes.items() if name != "COLUMNS"},
            defines=defines,
            code=[self.x_code],
        )
        tiles = rows // (height * row_parts) * ceil_div(sizes["COLUMNS"], column_parts * lanes)
        slices = choose_slices(site, tiles, spans, group // lanes)
        tiling = {"HEIGHT": height, "ROW_PARTS": row_parts, "COLUMN_PARTS": column_parts}
        multiply = Launch(
            "gpu/block_product.cl",
            work=(tiles * slices * lanes,),
            group=(group,),
            reads=staged | self.weights,
            sizes=sizes | {"SLICES": slices},
            defines={**self.defines, **defines, **tiling, **unit, "UNSIGNED_BYTES": rounds},
            code=[self.store, Code(f'#include "{steps}"\n')],
        )
        return [stage, multiply]


MUST_NOT_ROUND = Declined("its accuracy_level does not allow rounding the activations to int8")


@_block_kernel(priority=Priority.FAST)
def block_gemv(op: ops.BlockQuantizedMatMul, site: Site) -> Launch | Declined:
    """GEMV in f32: a team of work-items shares the packed weights of one column."""
    product = BlockProduct.of(op, site, STEP_LEVELS // 2)
    if isinstance(product, Declined):
        return product
    x, sizes = product.x, product.sizes
    if sizes["ROWS"] > FEW_ROWS:
        return Declined(f"it takes at most {FEW_ROWS} rows")
    # As if by words of four levels, so that a member's share is about one step.
    by_quad = site.scratch(DType.u32, (ceil_div(sizes["DEPTH"], 4), max(2, sizes["COLUMNS"])))
    team = workgroup_reduce.plan(site, by_quad, [0], workgroup_reduce.LOCAL_MEMORY)
    is_adjacent = x.block is None and always_equal(x.strides[-1], 1)
    rows = sizes["ROWS"]
    return team.launch(
        "gpu/block_gemv.cl",
        sizes["COLUMNS"],
        {
            **product.defines,
            "FEW_ROWS": (1 if rows == 1 else FEW_ROWS) if varies(rows) else rows,
            "IN_QUADS": is_adjacent and always_divides(STEP_LEVELS, sizes["DEPTH"]),
        },
        reads={"x": x, **product.weights},
        sizes=sizes,
        code=[product.x_code, product.store],
        width=4,
    )


@_block_kernel(priority=Priority.FAST)
def block_matmul_dot_product(op: ops.BlockQuantizedMatMul, site: Site) -> list[Launch] | Declined:
    """Rounds the activations to int8, and multiplies by the device's dot product."""
    if refusal := lacks_dot_product(site.device):
        return refusal
    product = BlockProduct.of(op, site, STEP_LEVELS) if op.may_round_to_int8 else MUST_NOT_ROUND
    if isinstance(product, Declined):
        return product
    group = largest_group(site.device)
    lanes = min(_LANES, group)
    unit = {"LANES": lanes, "GROUP": group, "DOT_PRODUCT": True}
    return product.in_spans("gpu/dot_step.cl", lanes, group, 1, unit)


@_block_kernel(priority=Priority.GOOD)
def block_matmul_tiled(op: ops.BlockQuantizedMatMul, site: Site) -> list[Launch] | Declined:
    """The tiled GEMM in f32, which expands the weights a slab at a time, into local memory."""
    product = BlockProduct.of(op, site)
    if isinstance(product, Declined):
        return product
    x, sizes = product.x, product.sizes
    along = {"A_ALONG_DEPTH": is_adjacent_along(x, [x.rank - 1]), "B_ALONG_DEPTH": True}
    tiled = TiledProduct(
        sizes,
        (1, typical(x.shape[:-1]), sizes["COLUMNS"]),
        {"x": x, **product.weights},
        product.defines | along,
        [product.x_code, Code('#include "gpu/block_operands.cl"\n')],
        [product.store],
    )
    return tiled_launches(tiled, site)


def _resized(rows: np.ndarray, length: int) -> np.ndarray:
    """Cut, or padded with zeros."""
    return np.pad(rows[:, :length], ((0, 0), (0, max(0, length - rows.shape[1]))))


def _by_block(bits: int, columns: int, blocks: int, array: np.ndarray) -> np.ndarray:
    rows = array.reshape(columns, -1)
    rows = unpack_bits(rows, bits) if rows.dtype == np.uint8 else rows
    return np.ascontiguousarray(_resized(rows, blocks).T)


def _levels_in_steps(bits: int, depth: int, packed: np.ndarray) -> np.ndarray:
    levels = _resized(unpack_bits(packed.reshape(len(packed), -1), bits), depth)
    fields = levels.view(np.uint32).reshape(len(levels), -1, 8 // bits, bits)
    words = sum(fields[:, :, field] << (field * bits) for field in range(8 // bits))
    return np.ascontiguousarray(np.swapaxes(words, 0, 1))
