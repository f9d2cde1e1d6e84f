"""Engines round the data of a block-quantized product to int8, with a scale for each block.

The op allows that and does not demand it, so the interpreter and some of our kernels do not. An
error that is to hold in every engine has to be measured with the rounding put in.
"""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.ir import Module, Value, constant
from workbench.ops.operands import padded_axes, reshaped
from workbench.passes.folding import folded
from workbench.rewrite import graph_pass


def rounded_by_block(x: Value, size: int) -> Value:
    length = x.shape[-1]
    padded = padded_axes(x, {x.rank - 1: (0, -length % size)}) if length % size else x
    blocks = reshaped(padded, (*x.shape[:-1], padded.shape[-1] // size, size), x)
    steps = ops.maximum(ops.Max((x.rank,), keep_dims=True)(ops.abs(blocks)) / 127, 1e-30)
    return reshaped(ops.round(blocks / steps) * steps, padded.shape, x)[..., :length]


def rounding_errors(rows: np.ndarray, size: int) -> np.ndarray:
    return folded(rounded_by_block(constant(rows), size)).array - rows


@graph_pass(changes_values=True)
def round_block_data(module: Module) -> None:
    """Rounds the data of block-quantized products, as engines may."""
    for node in module.order:
        if isinstance(node.op, ops.BlockQuantizedMatMul) and node.op.may_round_to_int8:
            x, *weights = module.call(node.id).inputs
            with module.edit("round_block_data") as edit:
                edit.update(node.id, inputs=[rounded_by_block(x, node.op.block_size), *weights])
