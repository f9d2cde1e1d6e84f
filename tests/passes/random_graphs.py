"""Random graphs, made of the pieces that the rules look for and of their near relations."""

import math

import numpy as np

import workbench as wb
from workbench import ops
from workbench.ir import evaluate_graph


class Grower:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = self.pick("f32", "f32", "f32", "f64", "i32")
        extents = (1, 2, 2, 3, 4, 4, 6, "n", "m") + (0,) * (seed % 8 == 0)
        shape = [self.pick(*extents) for _ in range(self.pick(1, 2, 2, 3, 3, 4, 4))]
        self.inputs = [wb.parameter(name, self.dtype, shape) for name in "xz"]
        self.values = list(self.inputs)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def graph(self, size):
        growers = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        while size:
            x = self.pick(
                self.values[-1], self.values[-1], self.values[-1], self.pick(*self.values)
            )
            try:
                y = self.pick(*growers)(x)
                if self.inputs[0].type.symbols:  # types alone may not tell that it is invalid
                    evaluate_graph(
                        graph := wb.Graph(self.inputs, [y]), wb.random_inputs(graph, extents=3)
                    )
            except (wb.WorkbenchError, IndexError, ValueError, TypeError, ZeroDivisionError):
                continue
            if (
                y.type.dims is not None
                and math.prod(n if isinstance(n, int) else 3 for n in y.shape) < 5000
            ):
                self.values.append(y)
                size -= 1
        return wb.Graph(self.inputs, [self.values[-1], self.pick(*self.values)])

    def data(self, x, *shape, low=-1.0):
        spread = 1 if x.dtype.is_float else 4
        return wb.constant(spread * self.random.uniform(low, 1, shape), x.dtype)

    def axis(self, x):
        return int(self.random.integers(-x.rank, x.rank))

    def operand(self, x):
        shape = [
            n if isinstance(n, int) and self.pick(0, 1) else 1
            for n in (self.pick(1, 1, 2), *x.shape)
        ]
        shape = shape[self.pick(0, 1, 1, 1, self.random.integers(len(shape) + 1)) :]
        filled = wb.constant(np.full(shape, self.pick(0, 1, 2)), x.dtype)
        wide = ops.Broadcast()(self.data(x, *shape), ops.shape_of(x))
        like = [y for y in self.values if y.type.plain() == x.type.plain()]
        return self.pick(self.data(x, *shape), self.data(x, *shape), filled, wide, self.pick(*like))

    def grow_binary(self, x):
        op = self.pick(
            ops.add, ops.add, ops.multiply, ops.multiply, ops.subtract, ops.maximum, ops.minimum
        )
        op = self.pick(op, op, op, op, op, ops.Maximum(propagate_nan=False))
        return op(*[x, self.operand(x)][:: self.pick(1, -1)])

    grow_more_binary = grow_binary

    def grow_unary(self, x):
        return self.pick(
            ops.relu, ops.Relu(propagate_nan=False), ops.negative, ops.abs, ops.tanh, ops.identity
        )(x)

    def grow_select(self, x):
        return ops.select(~(self.pick(*self.inputs) > 0), x, self.operand(x))

    def grow_convert(self, x):
        return x.astype(self.pick("f64" if x.dtype.is_float else "i64", self.dtype)).astype(x.dtype)

    def grow_transpose(self, x):
        return x.transpose(self.random.permutation(x.rank).tolist())

    grow_more_transposes = grow_transpose

    def grow_reshape(self, x):
        shape, at = list(x.shape), self.axis(x) % x.rank
        if self.pick(0, 1):
            shape[at : at + 2] = [math.prod(shape[at : at + 2])]
        elif isinstance(shape[at], int) and shape[at] % 2 == 0:
            shape[at : at + 1] = [2, shape[at] // 2]
        else:
            return self.pick(
                ops.squeeze(x), ops.unsqueeze(x, at), x.reshape(self.pick(*self.values).shape)
            )
        return x.reshape(shape)

    def grow_shape_chain(self, x):
        extents = ops.shape_of(x)
        order = self.pick(range(x.rank), self.random.permutation(x.rank).tolist())
        return ops.Reshape()(x, ops.concat([ops.unsqueeze(extents[axis], 0) for axis in order]))

    def grow_reduce(self, x):
        return self.pick(ops.sum, ops.max)(x, self.axis(x), self.pick(True, False))

    def grow_slice(self, x):
        cut = slice(self.pick(None, 0, 1), self.pick(None, 2, -1, 9), self.pick(1, 1, 1, 2, -1))
        return x[(slice(None),) * (self.axis(x) % x.rank) + (cut,)]

    def grow_concat(self, x):
        like = [y for y in self.values if y.type.plain() == x.type.plain()]
        return ops.concat([x, *(self.pick(*like) for _ in range(self.pick(0, 1, 2)))], self.axis(x))

    def grow_split(self, x):
        axis = self.axis(x)
        parts = ops.split(x, [x.shape[axis] // 2, x.shape[axis] - x.shape[axis] // 2], axis)
        return self.pick(parts[1], ops.concat(parts[:: self.pick(1, -1)], axis))

    def grow_parts(self, x):
        """The same steps on each part of a tensor."""
        axis = self.axis(x) % x.rank
        parts = [x[(slice(None),) * axis + (cut,)] for cut in (slice(0, 1), slice(1, None))]
        for _ in range(self.pick(1, 2, 3)):
            place = int(self.random.integers(x.rank))
            step = self.pick(
                abs,
                lambda y: y - self.operand(y),
                lambda y: y * (x.sum() * self.data(x, y.shape[-1])),
                lambda y, place=place: ops.unsqueeze(y, place),
                lambda y, at=place: ops.reshape(y, *y.shape[:at], math.prod(y.shape[at:])),
            )
            parts = list(map(step, parts))
        return parts[0].sum() + parts[1]

    def grow_pad(self, x):
        before, after = (
            [0, 0, *self.random.integers(0, 2, x.rank).tolist()][: x.rank] for _ in "ab"
        )
        return ops.pad(x, before, after, self.pick(0, 0, 1))

    def grow_product(self, x):
        width = self.pick(1, 2, 4)
        y = x @ self.data(x, x.shape[-1], width)
        return self.pick(y, y + self.data(x, width), y * (x @ self.data(x, width, x.shape[-1]).T))

    def grow_convolution(self, x):
        ops.tanh(x)  # which rejects integers
        filters = self.data(x, 2, x.shape[1], *[self.pick(1, 3)] * (x.rank - 2))
        return ops.convolution(x, filters, self.pick(None, self.data(x, 2)), padding=1)

    def grow_batch_norm(self, x):
        return ops.batch_norm(x, *(self.data(x, x.shape[1], low=low) for low in (-1, -1, -1, 0.2)))

    def grow_norm(self, x):
        axis = self.pick(-1, -1, self.axis(x))
        centred = self.pick(x, x - x.mean(axis, True))
        return centred / ops.sqrt((centred**2).mean(axis, True) + 0.1)

    def grow_gate(self, x):
        return self.pick(x * ops.sigmoid(x), x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5)

    def grow_attention(self, x):
        scores = x @ ops.transpose(x, (*range(x.rank - 2), -1, -2)) * 0.25
        self.values.append(scores)
        p = ops.softmax(self.pick(scores, scores + self.operand(scores)), self.pick(-1, -1, -2))
        return self.pick(p, ops.select(ops.is_nan(p), 0, p)) @ x


def random_graph(seed):
    return Grower(seed).graph(2 + seed % 11)
