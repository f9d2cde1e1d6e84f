"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench import ops
from workbench.formats.onnx.registry import fixed, reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Value

# The attributes that only one kind has: ours, by ONNX's names.
_FLAGS = {"input_forget": "coupled", "linear_before_reset": "linear_before_reset"}


def recurrent_reader(kind: type[ops.RecurrentLayer]) -> Callable[..., list[Value]]:
    def read(
        x: Value,
        w: Value,
        r: Value,
        *optional: Value | None,
        direction: str,
        hidden_size: int = 0,
        activations: tuple[str, ...] = (),
        activation_alpha: tuple[float, ...] = (),
        activation_beta: tuple[float, ...] = (),
        clip: float | None = None,
        layout: int = 0,
        output_sequence: int = 0,
        **flags: int,
    ) -> list[Value]:
        fixed(r.shape[2:])
        pairs = zip(kind.optional, optional, strict=False)
        given = {name: value for name, value in pairs if value is not None}
        if layout:  # the batch comes first
            x = ops.transpose(x, 1, 0, 2)
            given |= {
                name: ops.transpose(given[name], 1, 0, 2) for name in given.keys() & kind.states
            }
        own = {_FLAGS.get(name, name): bool(value) for name, value in flags.items()}
        op = kind(
            tuple(given), direction, activations, activation_alpha, activation_beta, clip, **own
        )
        steps, *states = op(x, w, r, *given.values())
        if layout:
            return [ops.transpose(steps, 2, 0, 1, 3), *(ops.transpose(s, 1, 0, 2) for s in states)]
        return [steps, *states]

    return read


for _kind in (ops.RNN, ops.GRU, ops.LSTM):
    reads(_kind.__name__)(recurrent_reader(_kind))


@writes(ops.RNN, ops.GRU, ops.LSTM)
def write_recurrent(
    out: Lowering, op: ops.RecurrentLayer, x: Value, w: Value, r: Value, *others: Value
) -> Written:
    given = dict(zip(op.given, others, strict=True))
    if "lengths" in given:
        given["lengths"] = ops.convert(given["lengths"], DType.i32)
    flags: dict[str, Any] = {name: 1 for name, ours in _FLAGS.items() if getattr(op, ours, False)}
    if r.type.dims is None or not isinstance(r.shape[2], int):
        return None
    return out.nodes(
        1 + len(op.states),
        op.label,
        *(x, w, r, *map(given.get, op.optional)),
        direction=op.direction,
        hidden_size=r.shape[2],
        activations=op.activations[: len(op.usual_activations) * len(op.backwards)] or None,
        activation_alpha=tuple(map(float, op.alphas)) or None,
        activation_beta=tuple(map(float, op.betas)) or None,
        clip=None if op.clip is None else float(op.clip),
        **flags,
    )
