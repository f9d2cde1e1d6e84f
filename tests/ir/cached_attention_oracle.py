"""CachedAttention from its definition, one query at a time, and cases that cover its forms."""

import numpy as np

from workbench import ops


def _positioned(op, given, x, gain, epsilon, row, index):
    x = x.copy()
    if gain in given:
        x = x / np.sqrt(np.mean(x * x) + epsilon) * given[gain]
    if "cosines" in given:
        half = given["cosines"].shape[3]
        shape = (len(given["q"]), given["q"].shape[2], 2, half)
        cos, sin = (
            np.broadcast_to(given[name], shape)[row, index] for name in ("cosines", "sines")
        )
        first = 2 * np.arange(half) if op.interleaved else np.arange(half)
        second = first + (1 if op.interleaved else half)
        a, b = x[first], x[second]
        x[first], x[second] = a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]
    return x


def expected(op, operands):
    dtype = operands["q"].dtype
    given = {n: np.float64(x) if x.dtype == dtype else x for n, x in operands.items()}
    q, k, v, past_k, past_v = (given[name] for name in ("q", "k", "v", "past_k", "past_v"))
    (batch, heads, length, _), (groups, past) = q.shape, past_k.shape[1:3]
    slots = max(int(given["total"]), past) if "total" in given else past + length
    keys, values = (np.zeros((batch, groups, slots, x.shape[3])) for x in (k, v))
    result = np.zeros((batch, length, heads, v.shape[3]))
    for b in range(batch):
        start, end = (given["starts"][b], given["ends"][b]) if "total" in given else (past, slots)
        keys[b, :, :start], values[b, :, :start] = past_k[b, :, :start], past_v[b, :, :start]
        for g, i in np.ndindex(groups, min(length, slots - start)):
            key = _positioned(op, given, k[b, g, i], "k_gain", op.k_epsilon, b, i)
            keys[b, g, start + i], values[b, g, start + i] = key.astype(dtype), v[b, g, i]
        for h, i in np.ndindex(heads, length):
            g, own = h // (heads // groups), start + i
            query = _positioned(op, given, q[b, h, i], "q_gain", op.q_epsilon, b, i)
            scores = keys[b, g] @ query * op.scale
            if op.softcap:
                scores = op.softcap * np.tanh(scores / op.softcap)
            if "mask" in given:
                scores += np.broadcast_to(given["mask"], (batch, heads, length, slots))[b, h, i]
            seen = slice(
                max(own + 1 - op.window, 0) if op.window else 0,
                min(own + 1, end) if op.causal else end,
            )
            sink = [given["sinks"][h]] if "sinks" in given else []
            scores = np.append(scores[seen], sink)
            if len(scores) and not (op.zero_nan_weights and np.all(scores == -np.inf)):
                weights = np.exp(scores - scores.max())
                weights = (weights / weights.sum())[: len(weights) - len(sink)]
                result[b, i, h] = weights @ values[b, g, seen]
    return [y.astype(dtype) for y in (result, keys, values)]


class Form:
    """A choice of attributes and optional operands, which makes operands for any lengths."""

    def __init__(self, heads, groups, depth, *features, width=None, dtype="float32", **attributes):
        self.heads, self.groups, self.depth, self.width = heads, groups, depth, width or depth
        self.features, self.dtype = features, np.dtype(dtype)
        self.op = ops.CachedAttention(depth**-0.5, **attributes)

    def shapes(self, batch, length, past, slots):
        half = self.depth // (4 if "partial" in self.features else 2)
        table = (1, length, 2, half) if "partial" in self.features else (batch, length, 1, half)
        optional = {
            "lengths": {"total": (), "starts": (batch,), "ends": (batch,)},
            "norms": {"q_gain": (self.depth,), "k_gain": (self.depth,)},
            "rotary": {"cosines": table, "sines": table},
            "padding": {"mask": (batch, 1, length, slots)},
            "bias": {"mask": (self.heads, 1, slots)},
            "sinks": {"sinks": (self.heads,)},
        }
        shapes = {
            "q": (batch, self.heads, length, self.depth),
            "k": (batch, self.groups, length, self.depth),
            "v": (batch, self.groups, length, self.width),
            "past_k": (batch, self.groups, past, self.depth),
            "past_v": (batch, self.groups, past, self.width),
        }
        for feature in self.features:
            shapes |= optional.get(feature, {})
        return shapes

    def operands(self, batch, length, past):
        rng, slots = np.random.default_rng([batch, length, past]), past + length
        shapes = self.shapes(batch, length, past, slots)
        arrays = {name: rng.normal(size=shape).astype(self.dtype) for name, shape in shapes.items()}
        short = np.arange(batch) * 5  # how much shorter each row is than the first
        if "lengths" in self.features:  # padded on the right
            ends = np.maximum(slots - short, 1)
            arrays |= {"total": np.array(slots), "ends": ends}
            arrays["starts"] = np.maximum(ends - length, 0)
        if "padding" in self.features:  # on the left, under a causal mask
            keys = np.arange(slots)
            seen = (keys <= past + np.arange(length)[:, None]) & (
                keys >= short[:, None, None, None]
            )
            hidden = -np.inf if self.op.zero_nan_weights else np.finfo(self.dtype).min
            arrays["mask"] = np.where(seen, 0, hidden).astype(self.dtype)
        return arrays


FORMS = {
    "llama": Form(9, 3, 64, "lengths", "rotary", causal=True),
    "exported": Form(4, 2, 32, "rotary", "norms", "padding", zero_nan_weights=True),
    "capped": Form(2, 2, 24, "rotary", "partial", "padding", width=20, softcap=2.0),
    "windowed": Form(
        *(7, 1, 16, "lengths", "rotary", "partial", "bias", "sinks"),
        causal=True,
        window=3,
        interleaved=True,
    ),
    "half": Form(4, 2, 40, "lengths", "norms", "rotary", dtype="float16", causal=True, window=50),
}
