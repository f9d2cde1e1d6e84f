"""Packing a projection's weights into panels. kernels_cl/cpu/projection_weights.cl reads them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.backends.opencl.codegen import element_types
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.tiles import WORD_BYTES, aligned_zeros
from workbench.backends.opencl.lowered_ops import Projection
from workbench.backends.opencl.plan.candidates import Site
from workbench.ir import DType
from workbench.ops.block_quantized import unpack_bits

_FLOAT_BLOCK = 32  # steps of the depth that the kernel sums on their own
_PIECE_BYTES = 256 << 10  # packed at a time, so that rearranging them stays in the cache


@dataclass(frozen=True)
class Panels:
    """The layout of one projection's weights. `dtypes` are those of the parts of a record."""

    width: int
    depth: int
    columns: int
    bits: int
    block_size: int
    dtypes: tuple[DType, ...]
    halves: int
    """The runs of columns that each start a panel: 2 with a gate, and else 1."""

    @staticmethod
    def of(op: Projection, given: Mapping[str, TensorView], width: int) -> Panels:
        return Panels(
            width,
            depth=int(given["x"].shape[-1]),
            columns=int(op.columns(given["weights"].shape)),  # type: ignore[arg-type]
            bits=op.bits,
            block_size=op.block_size or _FLOAT_BLOCK,
            dtypes=tuple(each.dtype for each in _stored(given)),
            halves=2 if op.gate else 1,
        )

    @property
    def blocks(self) -> int:
        return ceil_div(self.depth, self.block_size)

    @property
    def units(self) -> int:
        """The vectors in a row of the result."""
        return ceil_div(self.columns // self.halves, self.width)

    @property
    def part_bytes(self) -> list[int]:
        """What the weights, the scales and the zero points each take of a record."""
        weights, *others = self.dtypes
        first = self.block_size * (self.bits or weights.bits) // 8
        return [self.width * size for size in (first, *(each.itemsize for each in others))]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.halves, self.units, self.blocks, sum(self.part_bytes)

    @property
    def defines(self) -> dict[str, int | str]:
        defines: dict[str, int | str] = {
            "BITS": self.bits,
            "BLOCK_SIZE": self.block_size,
            "BLOCKS": self.blocks,
            "RECORD_BYTES": sum(self.part_bytes),
            "SCALE_BYTES": sum(self.part_bytes[1:2]),
            "HAS_ZEROS": len(self.dtypes) > 2,
            "WHOLE_ZEROS": not any(each.is_float for each in self.dtypes[2:]),
        }
        for name, dtype in zip(("FLOATS", "SCALES", "ZEROS"), self.dtypes, strict=False):
            pointer = f"(const global {element_types.stored_type(dtype)} *)(place)"
            defines[f"{name}_AT(place)"] = element_types.load(dtype, pointer, "0", self.width)
        return defines

    def packed(self, site: Site, op: Projection, given: Mapping[str, TensorView]) -> TensorView:
        weights, *others = _stored(given)
        by_column = weights if op.bits or op.transposed else weights.transposed((1, 0))
        return site.pack([by_column, *others], self, self.pack, DType.u8, self.shape)

    def pack(self, *arrays: np.ndarray) -> np.ndarray:
        """Each array has a row for each column of the product."""
        nbytes = math.prod(self.shape)
        words = aligned_zeros([ceil_div(nbytes, WORD_BYTES)], np.uint32)
        packed = words.view(np.uint8)[:nbytes].reshape(self.shape)
        rows = [array.reshape(self.columns, -1) for array in arrays]
        half = self.columns // self.halves
        step = max(_PIECE_BYTES * self.units // nbytes, 1)
        for which in range(self.halves):
            for unit in range(0, self.units, step):
                start, stop = (
                    which * half + min(n * self.width, half) for n in (unit, unit + step)
                )
                self._fill(packed[which, unit : unit + step], [each[start:stop] for each in rows])
        packed.flags.writeable = False
        return packed

    def _fill(self, records: np.ndarray, rows: list[np.ndarray]) -> None:
        start = 0
        for part, size in zip(self._lane_items(rows, len(records)), self.part_bytes, strict=False):
            lanes = records[..., start : start + size].view(part.dtype)
            lanes = lanes.reshape(len(records), self.blocks, -1, self.width)
            lanes[...] = part.reshape(len(records), self.width, self.blocks, -1).transpose(
                0, 2, 3, 1
            )
            start += size

    def _lane_items(self, rows: list[np.ndarray], panels: int) -> Iterator[np.ndarray]:
        """Each part as unsigned integers of the size of a lane, in whole panels and blocks."""
        weights, *others = rows
        count, length = panels * self.width, self.blocks * self.block_size
        if self.bits:
            yield np.ascontiguousarray(_padded(weights, count, length * self.bits // 8)).view("u4")
        else:
            yield _padded(weights, count, length).view(f"u{weights.itemsize}")
        for part in others:
            part = (
                unpack_bits(part, self.bits)[:, : self.blocks] if part.dtype == np.uint8 else part
            )
            yield _padded(part, count, self.blocks).view(f"u{part.itemsize}")


def _stored(given: Mapping[str, TensorView]) -> list[TensorView]:
    return [given[name] for name in ("weights", "scales", "zeros") if name in given]


def _padded(matrix: np.ndarray, rows: int, columns: int) -> np.ndarray:
    if matrix.shape == (rows, columns):
        return matrix
    padded = np.zeros((rows, columns), matrix.dtype)
    padded[: len(matrix), : matrix.shape[1]] = matrix
    return padded
