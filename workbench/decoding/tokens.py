"""Checking the token ids that a user gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.common.wording import plural
from workbench.decoding.signature import Signature
from workbench.ir import InputError


def as_rows(token_ids: Any, signature: Signature) -> list[np.ndarray]:
    """From an array of (batch, n) or (n,), or lists of any lengths. The rows are copies."""
    if isinstance(token_ids, str):
        raise InputError("A decoder takes token ids, not text. Use the model's tokenizer first.")
    try:
        is_nested = isinstance(token_ids, list | tuple) and all(map(np.ndim, token_ids))
        rows = [np.asarray(row) for row in (token_ids if is_nested else np.atleast_2d(token_ids))]
    except ValueError:
        rows = [np.asarray(None)]
    if not rows or not all(row.size for row in rows):
        raise InputError("There are no token ids: each row needs at least one.")
    if any(row.ndim != 1 or row.dtype.kind not in "iu" for row in rows):
        raise InputError(f"Token ids are integers of (batch, n); got {token_ids!r:.80}.")
    if (batch := signature.tokens.shape[0]) not in (None, len(rows)):
        raise InputError(f"The model takes a batch of {batch}, but got {plural(len(rows), 'row')}.")
    count = signature.vocabulary or signature.tokens.dtype.limits[1]
    for row in rows:
        if row.min() < 0 or row.max() >= count:
            raise InputError(
                f"Token {row[(row < 0) | (row >= count)][0]} is out of range: "
                f"the vocabulary has {plural(count, 'token')}, from 0."
            )
    return [row.astype(np.int64) for row in rows]
