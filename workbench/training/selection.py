"""Which constants are trained when the user names none.

A file does not say which of its constants are weights, so masks and tables are told by their
values and uses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from workbench import ops
from workbench.autodiff.weights import named_leaves
from workbench.ir import Constant, Graph, InputError, Node, Origin, Ref
from workbench.ir.provenance import ancestry

_INITIALIZERS = ("Initializer", "SparseInitializer")
_LOWEST_F16 = -65504.0
_MILDEST_MASK = -100.0  # as Swin Transformer has it


def float_constants(graph: Graph) -> dict[str, Node]:
    leaves = named_leaves(graph).items()
    return {name: n for name, n in leaves if isinstance(n.op, Constant) and n.type.dtype.is_float}


def default_weights(graph: Graph) -> tuple[dict[str, Ref], dict[str, str]]:
    """The float constants that are weights, and for each other one but scalars, why it is not."""
    tensors = {name: node for name, node in float_constants(graph).items() if node.type.rank}
    has_initializers = any(_op_type(node) in _INITIALIZERS for node in tensors.values())
    has_waves = any(isinstance(node.op, ops.Sin | ops.Cos) for node in graph.order)
    tables, frozen = _sine_tables(graph, tensors), {}
    for name, node in tensors.items():
        if _is_statistic(graph, node):
            frozen[name] = "a statistic of a BatchNorm"
        elif _is_mask(graph, node):
            frozen[name] = "a mask"
        elif name in tables:
            frozen[name] = "a table of sines and cosines"
        elif has_waves and _are_frequencies(_values(graph, node)):
            frozen[name] = "the frequencies of a position embedding"
        elif has_initializers and _op_type(node) not in (None, *_INITIALIZERS):
            frozen[name] = "no initializer of its file"
    return {name: Ref(n.id) for name, n in tensors.items() if name not in frozen}, frozen


def source_constants(node: Node) -> list[Origin]:
    """The constants of the graph as loaded that this one is, or that a pass computed it from."""
    return [each for each in ancestry([node.origin]) if each.is_constant and each.node is not None]


def require_unfolded(graph: Graph, weights: Mapping[str, Ref]) -> None:
    """A pass that joins weights, or copies one, changes what training does."""
    sources = {name: source_constants(graph.nodes[ref.node]) for name, ref in weights.items()}
    uses = Counter(origin for own in sources.values() for origin in own)
    for name, own in sources.items():
        is_computed = graph.nodes[weights[name].node].origin.parents
        if is_computed and (len(own) > 1 or any(uses[origin] > 1 for origin in own)):
            names = ", ".join(sorted(repr(origin.name) for origin in own)[:4])
            raise InputError(
                f"A pass computed {name!r} from {names}, so this graph's constants are not the "
                "model's weights. Train the graph as it was loaded, or name them with `weights`."
            )


def _op_type(node: Node) -> str | None:
    """What a constant was in its ONNX file, unless it is from elsewhere or a pass computed it."""
    source = node.origin.source
    return source.op_type if source and not node.origin.parents else None


def _is_statistic(graph: Graph, node: Node) -> bool:
    uses = _computing_uses(graph, node)
    return any(isinstance(user.op, ops.BatchNorm) and ref in user.inputs[3:] for user, ref in uses)


def _is_mask(graph: Graph, node: Node) -> bool:
    """An added mask has 0 and one very low number. Zeros and ones may also be a weight at first."""
    values = _values(graph, node)
    if not values.size:
        return False
    low, high = values.min(), values.max()
    if low <= _LOWEST_F16 or np.isinf(high):
        return True
    if (low, high) != (0, 1) and not (low <= _MILDEST_MASK and high in (0, low)):
        return False
    if not ((values == low) | (values == high)).all():
        return False
    return low < 0 or all(_takes_flags(user) for user, _ in _computing_uses(graph, node))


def _takes_flags(node: Node) -> bool:
    gives_flags = all(each.dtype.kind == "bool" for each in node.types)
    return gives_flags or isinstance(node.op, ops.Multiply | ops.Subtract)


def _computing_uses(graph: Graph, node: Node) -> Iterator[tuple[Node, Ref]]:
    """Each user and what it reads, seen through the ops that only move or convert elements."""
    pending, seen = list(node.outputs), set()
    while pending:
        ref = pending.pop()
        for user in graph.users(ref):
            if user.id in seen or user.op.reads_shapes_only:
                continue
            moves = user.op.moves_data or isinstance(user.op, ops.Convert)
            if moves and user.types[0].dtype.is_float:
                seen.add(user.id)
                pending += user.outputs
            else:
                yield user, ref


def _sine_tables(graph: Graph, tensors: Mapping[str, Node]) -> set[str]:
    """Rotary embeddings keep sines and cosines in two tables, and fixed positions in one."""
    bounded = {
        name: x
        for name, node in tensors.items()
        if node.type.rank > 1 and (x := _values(graph, node)).size >= 8 and _is_varied_unit(x)
    }
    found = set()
    for name, x in bounded.items():
        half = x.shape[-1] // 2
        pairs = [(x[..., :half], x[..., half:]), (x[..., 0::2], x[..., 1::2])]
        pairs += [(x, other) for other in bounded.values()]
        if any(_lie_on_a_circle(a, b) for a, b in pairs):
            found.add(name)
    return found


def _are_frequencies(x: np.ndarray) -> bool:
    """They fall steadily from 1 or less, as learned numbers never happen to."""
    is_vector = x.size >= 8 and x.size in x.shape
    return bool(is_vector and 0 < x.flat[-1] < x.flat[0] <= 1 and (np.diff(x.ravel()) < 0).all())


def _is_varied_unit(x: np.ndarray) -> bool:
    """Whether x could be such a table. It spares most weights the comparison with all others."""
    return 0.5 < max(x.max(), -x.min()) <= 1 and len(np.unique(x.flat[-4096:])) > 4


def _lie_on_a_circle(a: np.ndarray, b: np.ndarray) -> bool:
    # The tolerance is for tables in bf16. Some have a row of zeros, for padding.
    if a.shape != b.shape or abs(a.flat[-1] ** 2 + b.flat[-1] ** 2 - 1) > 0.02:
        return False
    radii = a * a + b * b
    return bool(((abs(radii - 1) <= 0.02) | (radii == 0)).all())


def _values(graph: Graph, node: Node) -> np.ndarray:
    return graph.value(Ref(node.id)).array.astype(node.type.dtype.widened.numpy, copy=False)
