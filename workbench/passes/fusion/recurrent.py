"""LSTM cells in unrolled models, and whole layers of them."""

from __future__ import annotations

from collections.abc import Sequence

from workbench import ops
from workbench.ir import Value, constant, postorder
from workbench.passes.concats import piece_of
from workbench.passes.facts import same_shape
from workbench.passes.folding import folded_if_constant
from workbench.passes.fusion.layers import PRODUCTS
from workbench.rewrite import AnyOf, Declined, Label, Recurrent, RulePass, rule
from workbench.rewrite.near_misses import second_consumer

_PLAIN_PRODUCTS = [op(transpose_b=flag) for op in PRODUCTS for flag in (False, True)]

_FORGET = ops.Sigmoid.of("f", single_use=True)
_KEPT = AnyOf(ops.Multiply.of(_FORGET, "cell", single_use=True), _FORGET)  # a cell of ones is gone
_ADMITTED = ops.Multiply.of(
    ops.Sigmoid.of("i", single_use=True), ops.Tanh.of("g", single_use=True), single_use=True
)
_NEXT_CELL = Label("next_cell", ops.Add.of(_KEPT, _ADMITTED))


@rule(
    ops.Multiply.of(ops.Sigmoid.of("o", single_use=True), ops.Tanh.of(_NEXT_CELL, single_use=True))
)
def recognize_lstm_cell(
    root: Value, next_cell: Value, cell: Value | None, i: Value, f: Value, g: Value, o: Value
) -> dict[Value, Value] | Declined | None:
    """Two products cut into four gates that update a cell state are an LSTM cell."""
    gates = {"i": i, "f": f, "g": g, "o": o}
    if root.rank != 2 or not all(same_shape(x, root) for x in (*gates.values(), next_cell)):
        return None
    size, pieces = root.shape[1], {name: piece_of(x, 1) for name, x in gates.items()}
    whole = pieces["i"][0] if pieces["i"] else None
    by_start = {piece: name for name, piece in pieces.items()}
    if whole is None or by_start.keys() != {(whole, n * size) for n in range(4)}:
        return Declined("the gates are not the four quarters of one tensor")
    cutters = {x.node.id for x in gates.values()}
    for shared in (whole, *gates.values()):
        if shared.user_count > (len(cutters) if shared == whole else 1):
            others = [user.node for user in shared.users if user.node.id not in cutters]
            return Declined(second_consumer(shared, others[::-1]))
    products, biases = _terms(whole)
    if len(products) != 2 or whole.shape[1] != 4 * size or products[0][2] != products[1][2]:
        return Declined("the gates are not the sum of two products that nothing else reads")
    # The hidden state has the cell's size, and comes from the same node as the cell state.
    products.sort(
        key=lambda p: (same_shape(p[0], root), cell is not None and p[0].call == cell.call)
    )
    (x, w, transposed), (hidden, r, _) = products
    order = "".join(by_start[whole, n * size] for n in range(4))
    state = constant(1, root.dtype) if cell is None else cell
    outputs = ops.LSTMCell(order, transposed)(x, hidden, state, w, r, *biases)
    return dict(zip((root, next_cell), outputs, strict=True))


def _terms(total: Value) -> tuple[list[tuple[Value, Value, bool]], list[Value]]:
    """A sum as its products (data, weights, whether those are transposed) and its other terms."""
    products, pending = [], [total]
    others: list[Value] = []
    while pending:
        term = pending.pop()
        op, operands, is_own = term.op, term.inputs, term == total or term.user_count == 1
        is_product = isinstance(op, ops.MatMul | ops.Gemm) and same_shape(term, total)
        if is_own and isinstance(op, ops.Add) and len(others) + len(pending) < 4:
            pending += operands[::-1]
        elif (
            is_own and is_product and op in _PLAIN_PRODUCTS and operands[0].rank == operands[1].rank
        ):
            products.append((operands[0], operands[1], op.attributes["transpose_b"]))
            others += operands[2:]
        else:
            others.append(term)
    return products, others


_CELL = Label("cells", ops.LSTMCell.of("xs", "hiddens", "states", "w", "r", ..., bind="op"))


@rule(Recurrent(_CELL, through="hiddens", shared=("w", "r", "op")))
def recognize_lstm_layer(
    cells: Sequence[Value],
    xs: Sequence[Value],
    hiddens: Sequence[Value],
    states: Sequence[Value],
    w: Value,
    r: Value,
    op: ops.LSTMCell,
) -> dict[Value, Value] | Declined | None:
    """A run of cells with the same weights is one LSTM layer."""
    last, next_states = cells[-1], [cell.call.outputs[1] for cell in cells]
    if any(user.op == op and user.inputs[1:5:2] == (last, w) for user in last.users):
        return None  # the run goes on
    biases = last.inputs[5:]
    if list(states[1:]) != next_states[:-1] or any(cell.index for cell in cells):
        return Declined("the cell state is not handed from step to step")
    are_rows = all(bias.shape[:-1] in ((), (1,)) for bias in biases)
    if not are_rows or any(cell.inputs[5:] != biases for cell in cells):
        return Declined("the steps do not share vectors as biases")
    if any(state.user_count > 1 for state in next_states[:-1]):
        return Declined("a cell state on the way has a second consumer, and a layer gives the last")
    if not all(same_shape(x, xs[0]) for x in xs) or not same_shape(hiddens[0], last):
        return Declined("the steps differ in shape")
    own = {cell.call for cell in cells}
    if not own.isdisjoint(postorder([x.call for x in xs], lambda c: [x.call for x in c.inputs])):
        return Declined("a step's input depends on an earlier step's output")

    def regrouped(x: Value) -> Value:
        """With the gates in ONNX's order, for one direction."""
        gates = dict(zip(op.order, ops.split(x, 4), strict=True))
        return ops.unsqueeze(ops.concat([gates[name] for name in "iofg"]), 0)

    weights = [folded_if_constant(regrouped(m if op.transposed else m.T), m) for m in (w, r)]
    zeros = ops.broadcast_to(constant(0, last.dtype), [4 * last.shape[1]], last)
    bias = ops.concat(
        [regrouped(ops.reshape(sum(biases, start=zeros), zeros.shape)), ops.unsqueeze(zeros, 0)], 1
    )
    steps, _, final = ops.lstm(
        ops.concat([ops.unsqueeze(x, 0) for x in xs]),
        *weights,
        bias=bias,
        hidden=ops.unsqueeze(hiddens[0], 0),
        cell=ops.broadcast_to(states[0], (1, *last.shape), last),
    )
    outputs = [ops.squeeze(step, (0, 1)) for step in ops.split(steps, len(cells))]
    return {**dict(zip(cells, outputs, strict=True)), next_states[-1]: ops.squeeze(final, 0)}


fuse_lstm_cells = RulePass(
    "fuse_lstm_cells", [recognize_lstm_cell], "Finds LSTM cells in their parts."
)
fuse_lstm_layers = RulePass(
    "fuse_lstm_layers", [recognize_lstm_layer], "Rolls runs of LSTM cells up into LSTM layers."
)
