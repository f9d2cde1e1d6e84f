"""Choosing the next token from logits."""

from __future__ import annotations

import math
import numbers

import numpy as np

from workbench.ir import InputError, RunError

_NUMBERS = (int, float, np.integer, np.floating)


class Sampler:
    """Greedy at a `temperature` of 0. Left out, that is 0 unless another option asks to sample."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if temperature is None:
            temperature = 0.0 if top_k is top_p is seed is None else 1.0
        if not (isinstance(temperature, _NUMBERS) and 0 <= temperature < math.inf):
            raise InputError(f"`temperature` is a number from 0 up; got {temperature!r}.")
        if top_p is not None and not (isinstance(top_p, _NUMBERS) and 0 < top_p <= 1):
            raise InputError(f"`top_p` is above 0 and at most 1; got {top_p!r}.")
        self._temperature, self._top_p = temperature, top_p
        self._top_k = None if top_k is None else whole_number("top_k", top_k, 1)
        self._random = np.random.default_rng(
            None if seed is None else whole_number("seed", seed, 0)
        )

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        """One token for each row."""
        best = logits.argmax(1)  # which finds a NaN before any number
        if not np.isfinite(logits[np.arange(len(best)), best]).all():
            raise RunError(
                "The logits are NaN or infinite, so there is no token to choose. "
                "`compare` shows where they first appear."
            )
        return np.array([*map(self._draw, logits)]) if self._temperature else best

    def _draw(self, logits: np.ndarray) -> int:
        tokens = np.arange(len(logits))
        if self._top_k and self._top_k < len(logits):
            tokens = np.argpartition(-logits, self._top_k - 1)[: self._top_k]
        scores = logits[tokens].astype(np.float64)
        weights = np.exp((scores - scores.max()) / self._temperature)
        if self._top_p is not None:
            likeliest = np.argsort(-weights)
            count = np.searchsorted(weights[likeliest].cumsum(), self._top_p * weights.sum()) + 1
            tokens, weights = tokens[likeliest[:count]], weights[likeliest[:count]]
        return int(self._random.choice(tokens, p=weights / weights.sum()))


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"`{name}` is a whole number from {least} up; got {value!r:.60}.")
    return int(value)
