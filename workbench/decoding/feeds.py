"""The masks and positions that go with each piece of a batch of sequences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.decoding.signature import Input, Signature
from workbench.ir import InputError


class Piece(NamedTuple):
    """The tokens of one run of the model. `mask` spans the cache and them; False is padding."""

    tokens: np.ndarray
    mask: np.ndarray

    @staticmethod
    def of(prompt: np.ndarray) -> Piece:
        return Piece(prompt, np.ones(prompt.shape, bool))

    @property
    def past(self) -> int:
        return self.mask.shape[1] - self.tokens.shape[1]

    def followed_by(self, tokens: np.ndarray) -> Piece:
        return Piece(tokens, np.concatenate([self.mask, np.ones(tokens.shape, bool)], axis=1))

    def arrays(self, signature: Signature) -> dict[int, np.ndarray]:
        """For each input that is no cache, by position."""
        return {each.position: self._array(each) for each in signature.inputs}

    def _array(self, input: Input) -> np.ndarray:
        dtype = input.dtype.numpy
        match input.role:
            case "tokens":
                return self.tokens.astype(dtype)
            case "mask":
                return self._mask(input)
            case "positions" if input.shape in ((), (1,)):
                return np.full([1] * len(input.shape), self.past, dtype)
            case "positions" if len(input.shape) == 1:
                return np.arange(self.past, self.mask.shape[1], dtype=dtype)
            case "positions":
                return np.maximum(self.mask.cumsum(1)[:, self.past :] - 1, 0).astype(dtype)
            case "zeros":
                return np.zeros(self.tokens.shape, dtype)
        number = {"has_past": self.past > 0, "past_length": self.past, "logits_to_keep": 1}
        return np.full([extent or 1 for extent in input.shape], number[input.role], dtype)

    def _mask(self, input: Input) -> np.ndarray:
        mask, total = self.mask, self.mask.shape[1]
        if input.shape[-1]:  # a cache of fixed length
            mask = np.pad(mask, ((0, 0), (0, input.shape[-1] - total)))
        if len(input.shape) < 4:
            return mask.astype(input.dtype.numpy)
        ages = np.arange(self.past, total)[:, None] - np.arange(mask.shape[1])
        # Padding sees itself. With no key at all it would be NaN, which no later mask hides.
        seen = (mask[:, None, None] & (ages > 0)) | (ages == 0)
        if input.dtype.is_float:  # it is added to the scores
            seen = np.where(seen, 0, input.dtype.finfo.min)
        return seen.astype(input.dtype.numpy)


def first_pieces(rows: Sequence[np.ndarray], signature: Signature) -> list[Piece]:
    """The runs that take prompts of any lengths into an empty cache, and end on each last token."""
    lengths = np.array([len(row) for row in rows])
    longest, slots = lengths.max(), np.arange(lengths.max())
    if lengths.min() == longest:
        return [Piece.of(np.stack(rows))]
    if signature.padding is None:
        raise InputError(
            "The prompts differ in length, but the model takes no mask and positions for each row, "
            "so it cannot be told of padding. Run them one at a time."
        )
    is_left = signature.padding == "left"
    mask = slots >= (longest - lengths)[:, None] if is_left else slots < lengths[:, None]
    tokens = np.zeros(mask.shape, np.int64)
    tokens[mask] = np.concatenate(rows)
    if is_left:
        return [Piece(tokens, mask)]
    # The rows end in different columns. So their last tokens go again in a run of their own, which
    # writes each over its earlier copy.
    before_last = Piece(tokens[:, :-1], slots[:-1] < lengths[:, None] - 1)
    last = before_last.followed_by(np.array([row[-1:] for row in rows]))
    return [Piece(tokens[:, :-1], mask[:, :-1]), last]


def plain_prompt(inputs: Any, signature: Signature) -> np.ndarray | None:
    """The token ids among a model's inputs, if the others only say that they are a prompt."""
    names = signature.input_names
    if isinstance(inputs, Mapping):
        inputs = [inputs[name] for name in names if name in inputs]
    if not isinstance(inputs, list | tuple) or len(inputs) != len(names):
        return None
    tokens = np.asarray(inputs[signature.tokens.position])
    if tokens.ndim != 2 or any(np.size(inputs[c.input]) for c in signature.caches if c.axis):
        return None
    usual = Piece.of(tokens).arrays(signature)
    return tokens if all(np.array_equal(inputs[n], array) for n, array in usual.items()) else None


def made_up_prompt(signature: Signature, length: int, seed: int = 0) -> np.ndarray:
    shape = signature.tokens.shape[0] or 1, length
    return np.random.default_rng(seed).integers(0, signature.vocabulary or 2, shape)


def last_logits(logits: np.ndarray) -> np.ndarray:
    """As f32 of (batch, vocabulary), from those of every position or of the last alone."""
    return np.asarray(logits[:, -1] if logits.ndim == 3 else logits, np.float32)


def in_runs(piece: Piece, signature: Signature) -> list[Piece]:
    """A model that takes a fixed number of tokens at a time, mostly one, gets a run for each."""
    fixed, count = signature.tokens.shape[1], piece.tokens.shape[1]
    if fixed is None:
        return [piece]
    if count % fixed:
        raise InputError(f"The model takes exactly {fixed} tokens in a call, but got {count}.")
    ends = range(fixed, count + 1, fixed)
    return [Piece(piece.tokens[:, n - fixed : n], piece.mask[:, : piece.past + n]) for n in ends]
