"""Recurrent layers, with ONNX's layouts and order of gates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from workbench.ir import (
    Dim,
    DType,
    FusedOp,
    MultiOutputOp,
    TensorType,
    Types,
    Value,
    constant,
    require,
)
from workbench.ir.types import same_dim, same_dtype
from workbench.ops.bodies import scan
from workbench.ops.linear import MatMul
from workbench.ops.logic import convert, select, widened
from workbench.ops.movement import concat, reverse, split
from workbench.ops.nn import activation
from workbench.ops.shapes import Iota, broadcast_to, shape_tensor, unsqueeze

Function = Callable[[Value], Value]
# Each activation by ONNX's name, with the defaults of its alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (activation.relu, ()),
    "tanh": (activation.tanh, ()),
    "sigmoid": (activation.sigmoid, ()),
    "softplus": (activation.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "elu": (activation.elu, (1.0,)),
    "leakyrelu": (activation.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: select(x > alpha, x, 0), (1.0,)),
    "hardsigmoid": (activation.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: activation.tanh(x * beta) * alpha, (1.0, 1.0)),
}
_times_transposed = MatMul(transpose_b=True)


class Layer(NamedTuple):
    """What one direction of a layer has at every step. `weights` holds r, and what is given."""

    weights: Mapping[str, Value]
    functions: Sequence[Function]

    def recalled(self, hidden: Value, rows: slice = slice(None)) -> Value:
        """The hidden state times these rows of r, plus r's bias."""
        product = _times_transposed(hidden, self.weights["r"][rows])
        return product + self.weights["bias"][rows] if "bias" in self.weights else product


class RecurrentLayer(FusedOp, MultiOutputOp, abstract=True):
    """Takes x (time, batch, input), w (direction, gates * hidden, input) and r (direction,
    gates * hidden, hidden), then the operands that `given` names, in the order of `optional`:
    bias (direction, 2 * gates * hidden) for w and then r, lengths (batch), and initial states.

    Gives all hidden states (time, direction, batch, hidden), then each last state (direction,
    batch, hidden). `direction` is "forward", "reverse" or "bidirectional". The activations that
    take an alpha or a beta use up `alphas` and `betas` in order.
    """

    family = "recurrent"
    compute_bound = True
    optional: ClassVar[tuple[str, ...]] = ("bias", "lengths", "hidden")
    states: ClassVar[tuple[str, ...]] = ("hidden",)
    gates: ClassVar[int]
    usual_activations: ClassVar[tuple[str, ...]]
    given: tuple[str, ...] = ()
    direction: str = "forward"
    activations: tuple[str, ...] = ()
    alphas: tuple[float, ...] = ()
    betas: tuple[float, ...] = ()
    clip: float | None = None

    @property
    def backwards(self) -> tuple[bool, ...]:
        """For each direction, whether it runs from the end."""
        choices = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
        require(self.direction in choices, f"no direction is {self.direction!r}")
        return choices[self.direction]

    def infer(self, x: TensorType, w: TensorType, r: TensorType, *others: TensorType) -> Types:
        require(x.rank == w.rank == r.rank == 3, "x, w and r need three axes")
        require(len(others) == len(self.given), f"it needs an operand for each of {self.given}")
        count = same_dim(w.shape[0], len(self.backwards), "the numbers of directions")
        same_dim(x.shape[2], w.shape[2], "the input sizes of x and w")
        same_dim(w.shape[1], self.gates * r.shape[2], "the gates of w and r")
        self._functions()
        state = TensorType(same_dtype(x, w, r), (count, x.shape[1], r.shape[2]))
        return [state.with_shape((x.shape[0], *state.shape)), *[state] * len(self.states)]

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return [inputs[0].dtype] * (1 + len(self.states))

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        x, w, r = inputs[:3]
        return 2 * x.shape[0] * x.shape[1] * (w.size + r.size)

    def decompose(self, x: Value, w: Value, r: Value, *others: Value) -> list[Value]:
        named = dict(zip(("w", "r", *self.given), (w, r, *others), strict=True))
        lengths = named.pop("lengths", None)
        runs = []
        for index, backwards in enumerate(self.backwards):
            own = {name: widened(value[index]) for name, value in named.items()}
            runs.append(self._run(widened(x), own, lengths, index, backwards))
        outputs = []
        for place, parts in enumerate(zip(*runs, strict=True)):
            axis = 0 if place else 1
            stacked = [unsqueeze(part, axis) for part in parts]
            outputs.append(convert(concat(stacked, axis) if parts[1:] else stacked[0], x.dtype))
        return outputs

    def cell(self, projected: Value, state: Sequence[Value], layer: Layer) -> list[Value]:
        """The next state. `projected` is this step's input times w, plus w's bias."""
        raise NotImplementedError

    def _run(
        self, x: Value, own: dict[str, Value], lengths: Value | None, index: int, backwards: bool
    ) -> list[Value]:
        projected = _times_transposed(x, own.pop("w"))
        if "bias" in own:
            input_bias, own["bias"] = split(own["bias"], 2)
            projected = projected + input_bias
        zeros = broadcast_to(constant(0, x.dtype), (x.shape[1], own["r"].shape[1]), x, own["r"])
        initial = [own.pop(name, zeros) for name in self.states]
        scanned = [projected]
        if lengths is not None:
            times = Iota(lengths.dtype)(shape_tensor(x.shape[:1], x, shape=()))
            scanned.append(unsqueeze(times, (1, 2)) < unsqueeze(lengths, 1))
        count = len(self.usual_activations)
        functions = self._functions()[index * count :]

        def step(*inputs: Value) -> list[Value]:
            state, (row, *rest) = inputs[: len(initial)], inputs[len(initial) :]
            weights = dict(zip(own, rest[-len(own) :], strict=True))
            new = self.cell(row, state, Layer(weights, functions))
            if lengths is None:
                return [*new, new[0]]
            kept = [select(rest[0], *pair) for pair in zip(new, state, strict=True)]
            return [*kept, select(rest[0], new[0], 0)]

        rows = [reverse(value, 0) for value in scanned] if backwards else scanned
        *last, hidden = scan(step, initial, rows, list(own.values()))
        return [reverse(hidden, 0) if backwards else hidden, *last]

    def _functions(self) -> list[Function]:
        names = self.activations or self.usual_activations * len(self.backwards)
        needed = len(self.usual_activations) * len(self.backwards)
        require(len(names) >= needed, f"it needs {needed} activations")
        supplies = iter(self.alphas), iter(self.betas)

        def bound(name: str) -> Function:
            require(name.lower() in _ACTIVATIONS, f"no activation is {name!r}")
            function, defaults = _ACTIVATIONS[name.lower()]
            values = [next(*pair) for pair in zip(supplies, defaults, strict=False)]
            return lambda x: function(x, *values)

        return [bound(name) for name in names]

    def _clipped(self, x: Value) -> Value:
        return x if self.clip is None else activation.clamp(x, -self.clip, self.clip)


class RNN(RecurrentLayer):
    """A plain recurrent layer."""

    gates = 1
    usual_activations = ("Tanh",)

    def cell(self, projected: Value, state: Sequence[Value], layer: Layer) -> list[Value]:
        return [layer.functions[0](self._clipped(projected + layer.recalled(state[0])))]


class GRU(RecurrentLayer):
    """A gated recurrent layer; the gates are update, reset and hidden.

    With `linear_before_reset`, the reset gate scales the product with r, not its operand.
    """

    gates = 3
    usual_activations = ("Sigmoid", "Tanh")
    linear_before_reset: bool = False

    def cell(self, projected: Value, state: Sequence[Value], layer: Layer) -> list[Value]:
        (hidden,), (gate, squash) = state, layer.functions[:2]
        edge = 2 * layer.weights["r"].shape[1]
        both = projected[:, :edge] + layer.recalled(hidden, slice(edge))
        update, reset = split(gate(self._clipped(both)), 2, axis=1)
        if self.linear_before_reset:
            recalled = reset * layer.recalled(hidden, slice(edge, None))
        else:
            recalled = layer.recalled(reset * hidden, slice(edge, None))
        candidate = squash(self._clipped(projected[:, edge:] + recalled))
        return [(1 - update) * candidate + update * hidden]


class LSTM(RecurrentLayer):
    """A long short-term memory layer; the gates are input, output, forget and cell.

    `peepholes` is (direction, 3 * hidden). With `coupled`, the forget gate is 1 - the input gate.
    """

    optional = ("bias", "lengths", "hidden", "cell", "peepholes")
    states = ("hidden", "cell")
    gates = 4
    usual_activations = ("Sigmoid", "Tanh", "Tanh")
    coupled: bool = False

    def cell(self, projected: Value, state: Sequence[Value], layer: Layer) -> list[Value]:
        (hidden, cell), (gate, squash, emit) = state, layer.functions[:3]
        sums = split(projected + layer.recalled(hidden), 4, axis=1)
        peepholes = split(layer.weights["peepholes"], 3) if "peepholes" in layer.weights else ()

        def opened(index: int, seen: Value) -> Value:
            total = sums[index] + peepholes[index] * seen if peepholes else sums[index]
            return gate(self._clipped(total))

        admit = opened(0, cell)
        keep = 1 - admit if self.coupled else opened(2, cell)
        cell = keep * cell + admit * squash(self._clipped(sums[3]))
        return [opened(1, cell) * emit(cell), cell]


def _builder(kind: type[RecurrentLayer]) -> Callable[..., tuple[Value, ...]]:
    def build(x: Value, w: Any, r: Any, **options: Any) -> tuple[Value, ...]:
        operands = {name: options.pop(name, None) for name in kind.optional}
        given = {name: value for name, value in operands.items() if value is not None}
        return kind(tuple(given), **options)(x, w, r, *given.values())

    build.__doc__ = f"See `{kind.__name__}`. Its optional operands and attributes go by name."
    return build


rnn = _builder(RNN)
gru = _builder(GRU)
lstm = _builder(LSTM)
