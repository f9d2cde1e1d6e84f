"""Random block-quantized matrices, with the floats that they stand for worked out in f64."""

from dataclasses import dataclass

import numpy as np

from workbench import ops


def as_bytes(levels, bits):
    """Rows of numbers, packed low bits first by way of single bits."""
    single = (levels[..., None] >> np.arange(bits)) & 1
    return np.packbits(single.reshape(*levels.shape[:-1], -1), axis=-1, bitorder="little")


@dataclass
class Packed:
    """`zeros` is None, "packed" or "float"."""

    rows: int
    length: int
    bits: int = 4
    block_size: int = 32
    zeros: str | None = None
    dtype: str = "float32"
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng([self.seed, self.rows, self.length])
        blocks, top = -(-self.length // self.block_size), 2**self.bits
        levels = rng.integers(0, top, (self.rows, blocks, self.block_size))
        scales = rng.uniform(0.5, 2, (self.rows, blocks)) * rng.choice([-1, 1], (self.rows, blocks))
        scales = (scales / top / self.length**0.5 * 4).astype(self.dtype)
        points = np.full(scales.shape, top // 2)
        self.operands = [as_bytes(levels, self.bits), scales]
        if self.zeros == "packed":
            points = rng.integers(0, top, scales.shape)
            self.operands.append(as_bytes(points, self.bits))
        elif self.zeros == "float":
            points = rng.uniform(0, top, scales.shape).astype(self.dtype)
            self.operands.append(points)
        real = (levels - np.float64(points)[..., None]) * np.float64(scales)[..., None]
        self.matrix = real.reshape(self.rows, -1)[:, : self.length]

    def product(self, x, accuracy_level=0):
        options = {"bits": self.bits, "block_size": self.block_size}
        return ops.block_quantized_matmul(
            x, *self.operands, accuracy_level=accuracy_level, **options
        )

    def gather(self, indices):
        levels, *others = self.operands
        options = {"bits": self.bits, "block_size": self.block_size, "length": self.length}
        return ops.block_quantized_gather(levels, indices, *others, **options)


FORMS = [
    Packed(19, 64),
    Packed(40, 72, 4, 16, "packed"),
    Packed(16, 300, 4, 128, "float"),
    Packed(33, 96, 8, 32),
    Packed(7, 270, 8, 256, "packed"),
    Packed(18, 80, 2, 16, "packed"),
    Packed(20, 128, 4, 64, "packed", "float16"),
]
