"""The microkernel's register tile for a device and a problem, and weights packed to suit it."""

from __future__ import annotations

import math
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.backends.opencl.codegen.sizes import always_divides, ceil_div, round_up, varies
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.kernels.cpu.tasks import vector_width
from workbench.backends.opencl.plan.candidates import Site

WORD_BYTES = 4
MOST_TILES = 48  # in one task
CACHED_BYTES = 512 << 10  # what stays in a core's second-level cache while other data streams by

_ALIGNMENT = 128  # bytes
_MOST_ROWS = 8  # each row takes a general register for its address
_MOST_VECTORS = 5
WIDEST_PANEL = _MOST_VECTORS * 16
_TYPICAL_ROWS = 256  # where their number varies
_COST_OF_A_LOAD = 0.25  # in multiply-adds


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` sums of `width` lanes each. See kernels_cl/cpu/microkernel.cl."""

    rows: int
    vectors: int
    width: int

    @property
    def panel_width(self) -> int:
        return self.vectors * self.width

    @property
    def defines(self) -> dict[str, int]:
        return {"ROWS": self.rows, "VECTORS": self.vectors}

    def edge_defines(self, rows: int) -> dict[str, int]:
        """The tile for what is left of so many rows, if that is the same in every call."""
        if varies(rows):
            return {}
        return {"EDGE_ROWS": rows % self.rows or 1, "HAS_EDGE": rows % self.rows > 0}

    def within_lines(self, length: int) -> Tile:
        """With a row less, if tiles then never pass the end of a line of so many pixels."""
        is_better = self.rows == _MOST_ROWS and not always_divides(self.rows, length)
        fits = is_better and always_divides(self.rows - 1, length) and self.vectors > 1
        return replace(self, rows=self.rows - 1) if fits else self

    def panels(self, columns: int) -> int:
        return ceil_div(columns, self.panel_width)


def choose_tile(site: Site, rows: int, columns: int, most_vectors: int = _MOST_VECTORS) -> Tile:
    """The tile that fills the registers and wastes least on a product of this size."""
    width, registers = vector_width(site.device, columns), vector_registers(site.device)

    def tile(vectors: int) -> Tile:
        # Besides the sums, registers hold one step of the panel and the broadcast element.
        fitting = min((registers - vectors - 1) // vectors, _MOST_ROWS)
        return Tile(fitting if varies(rows) else min(fitting, rows), vectors, width)

    def cost(vectors: int) -> float:
        shape = tile(vectors)
        waste = 1 if varies(columns) else round_up(columns, shape.panel_width) / columns
        loads = (shape.rows + vectors) / (shape.rows * vectors)
        # Five vectors leave no spare register, so they must save something to be chosen.
        return waste * (1 + _COST_OF_A_LOAD * loads) + 0.03 * (vectors == _MOST_VECTORS)

    choices = range(1, min(registers // 5, most_vectors) + 1)
    return tile(site.option("vectors", min(choices, key=cost), among=choices))


def takes_all_panels(site: Site, rows: int, depth: int, columns: int) -> bool:
    """Whether a task should take each tile of its rows through all the panels.

    That streams the activations once and in order, and suits weights that are small beside them.
    """
    if varies(depth, columns):
        return False
    typical = _TYPICAL_ROWS if varies(rows) else rows
    weights = depth * columns
    is_small = weights * WORD_BYTES <= CACHED_BYTES // 2 and 4 * weights < typical * (
        depth + columns
    )
    return site.option("all_panels", is_small, among=(False, True))


def tiles_a_task(site: Site, weight_words: int) -> int:
    """The most tiles in a block of rows.

    Small weights stay cached, so short blocks keep the activations cached too. Large ones come
    from memory for each block.
    """
    is_small = not varies(weight_words) and weight_words * WORD_BYTES <= CACHED_BYTES
    return site.option("block", 8 if is_small else MOST_TILES, among=(2, 8, 16, MOST_TILES))


def packed_panels(matrices: np.ndarray, panel_width: int, depth_axes: int = 1) -> np.ndarray:
    """[batch..., depth..., columns] as [batch..., panel, depth..., panel_width], zero-filled.

    Floats become f32. Each panel is written once, from wherever the source lies.
    """
    split = matrices.ndim - depth_axes - 1
    batch, depth, columns = matrices.shape[:split], matrices.shape[split:-1], matrices.shape[-1]
    dtype = np.int32 if matrices.dtype == np.int32 else np.float32
    packed = aligned_zeros((*batch, ceil_div(columns, panel_width), *depth, panel_width), dtype)
    for index, panel in enumerate(np.moveaxis(packed, split, 0)):
        part = matrices[..., index * panel_width : (index + 1) * panel_width]
        panel[..., : part.shape[-1]] = part
    packed.flags.writeable = False
    return packed


def in_words(weights: np.ndarray, per_word: int) -> np.ndarray:
    """[..., depth, columns] as i32 words, each of which holds `per_word` steps of the depth."""
    *batch, depth, columns = weights.shape
    part = np.int16 if per_word == 2 else np.int8
    parts = np.zeros((*batch, ceil_div(depth, per_word), columns, per_word), part)
    for place in range(per_word):
        steps = weights[..., place::per_word, :]
        parts[..., : steps.shape[-2], :, place] = steps
    return parts.view(np.int32)[..., 0]


def aligned_zeros(shape: Sequence[int], dtype: type[np.generic]) -> np.ndarray:
    """An array of words that a CPU runtime can use where it lies, once it is read-only."""
    nbytes = math.prod(shape) * WORD_BYTES
    memory = np.zeros(nbytes + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:nbytes].view(dtype).reshape(shape)


def vector_registers(device: DeviceInfo) -> int:
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return 32 if device.vector_width >= 16 or is_arm else 16
