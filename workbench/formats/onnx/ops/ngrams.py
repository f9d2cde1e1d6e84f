"""TfIdfVectorizer on integers."""

from __future__ import annotations

import functools

import numpy as np

from workbench import ops
from workbench.formats.onnx.registry import Unreadable, fixed, reads
from workbench.ir import DType, Value, constant


@reads("TfIdfVectorizer", whole=True)
def read_tf_idf_vectorizer(
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] = (),
    weights: tuple[float, ...] = (),
) -> Value:
    if not x.dtype.is_integer:
        raise Unreadable
    (length,) = fixed(x.shape[-1:])
    tokens, counts = ops.convert(x, DType.i64)[..., None], []
    for size, pool in enumerate(np.split(np.array(pool_int64s, int), ngram_counts[1:]), start=1):
        grams = pool.reshape(-1, size)
        found = ops.broadcast_to(constant(0.0), (*x.shape[:-1], len(grams)), x)
        gaps = range(1, 2 if size == 1 else max_skip_count + 2)
        for gap in gaps if min_gram_length <= size <= max_gram_length else ():
            starts = max(length - (size - 1) * gap, 0)
            parts = (tokens[..., i * gap : i * gap + starts, :] for i in range(size))
            matches = functools.reduce(ops.bitwise_and, map(ops.equal, parts, grams.T))
            found = found + ops.sum(ops.convert(matches, DType.f32), -2)
        counts.append(found)
    counted = ops.concat(counts, -1)
    zeros = ops.broadcast_to(constant(0.0), (*x.shape[:-1], max(ngram_indexes) + 1), x)
    places = ops.broadcast_to(constant(ngram_indexes), counted.shape, counted)
    total = ops.scatter_elements(zeros, places, counted, -1, "add")
    frequency = ops.minimum(total, 1) if mode == "IDF" else total
    return frequency * weights if weights and mode != "TF" else frequency
