"""How much error is allowed. Every bound that the product judges values by is here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from workbench.ir import DType, Node
from workbench.ir.table import with_bodies
from workbench.ops.block_quantized import INT8_ACCURACY

_F64_STEP, _F32_STEP = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)
_MOST_FLIPPED = 0.02  # of a quantized tensor's elements, which rounding may move by one


class Tolerance(NamedTuple):
    """The `distance` allowed, by the coarsest float that took part. Integers are allowed none.

    `narrow_units` is for 16-bit floats, in units in the last place. Where the reference's own
    rounding error is measured, `noise_margin` times that is allowed too.
    """

    f64: float
    f32: float
    narrow_units: float
    noise_margin: float = 0.0

    @staticmethod
    def uniform(error: float, step: float) -> Tolerance:
        """Exactly `error`, for nodes of this rounding `step`."""
        return Tolerance(error, error, error / (step or 1))

    def allowed(self, step: float) -> float:
        """`step` is the relative spacing of that float, as `rounding_step` gives it."""
        if step > _F32_STEP:
            return self.narrow_units * step
        return self.f32 if step > _F64_STEP else self.f64

    def scaled_to(self, f32: float) -> Tolerance:
        """All bounds moved in proportion, so that a user has one number to give."""
        factor = f32 / self.f32
        return Tolerance(self.f64 * factor, f32, self.narrow_units * factor, self.noise_margin)


ROUNDING = Tolerance(4 * _F64_STEP, 4 * _F32_STEP, 4, noise_margin=8)
"""One rewrite, with both sides on the interpreter."""

KERNEL = Tolerance(1e-10, 1e-4, 10, noise_margin=16)
"""One kernel against a reference, which sums in another order."""

ENGINE = Tolerance(1e-3, 1e-3, 20)
"""A whole model on two engines, where the errors of all layers add up."""

INT8_STEP = 1 / 127
"""The `rounding_step` of kernels that `may_round_to_int8`, on data without outliers."""

MAX_ERROR = 0.25
"""The `loss` that lower precision may bring to a node or an output, unless the user sets it."""


def most_noise(step: float) -> float:
    """The most rounding error that one element may excuse in the rest of its tensor."""
    return 32 * step if step > _F32_STEP else 1000 * step


def rounding_step(nodes: Iterable[Node]) -> float:
    """The relative spacing of the coarsest floats that these nodes, or their bodies, compute."""
    found = ([*(t.dtype for t in node.types), *node.op.rounds_to] for node in with_bodies(nodes))
    return step_of(dtype for dtypes in found for dtype in dtypes)


def step_of(dtypes: Iterable[DType]) -> float:
    """As `rounding_step`. Floats below 16 bits only store what was computed in f32."""
    floats = {dtype if dtype.bits >= 16 else DType.f32 for dtype in dtypes if dtype.is_float}
    return max((float(dtype.finfo.eps) for dtype in floats), default=0.0)


def quantized_types(nodes: Iterable[Node]) -> frozenset[DType]:
    """The integer types that these nodes, or their bodies, round floats to by quantizing."""
    found = (node.types for node in with_bodies(nodes) if node.op.quantizes)
    return frozenset(type.dtype for types in found for type in types if type.dtype.is_integer)


def may_round_to_int8(nodes: Iterable[Node]) -> bool:
    """Whether a kernel may round the input of a product among these nodes, or their bodies."""
    levels = (node.op.stated_attributes.get("accuracy_level") for node in with_bodies(nodes))
    return INT8_ACCURACY in levels


def is_requantized(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Whether quantized values differ only as those do that come from nearly equal floats."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    gaps = np.abs(actual.astype(np.int64) - expected.astype(np.int64))
    return bool(gaps.max(initial=0) <= 1) and are_few(gaps > 0)


def are_few(flipped: np.ndarray) -> bool:
    """Whether no more elements have flipped than lie near a boundary by chance."""
    return bool(flipped.sum() <= max(2, _MOST_FLIPPED * flipped.size))
