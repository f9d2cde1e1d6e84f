"""Shape folding: a chain of Shape, Gather and Concat becomes one constant or one Dims node."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from workbench import ops
from workbench.ir import Dim, DType, GraphError, Module, Node, Ref, Terminal, Value, constant, dims
from workbench.passes.reshapes import reshaped
from workbench.rewrite import RulePass, rule
from workbench.rewrite.order import node_order

_LONGEST_SEARCH = 64  # nodes of a chain, for the tensors whose shapes it reads


@rule(ops.Reshape.of("x", "shape"))
def fix_reshape_target(root: Value, x: Value, shape: Value) -> Value | None:
    """The new shape follows from the old one, so it need not be computed."""
    return None if shape.is_constant else reshaped(x, root.shape)


class FoldShapes(RulePass):
    def run(self, module: Module) -> None:
        super().run(module)
        holders: dict[str, list[Ref]] = defaultdict(list)  # of each symbol, earliest first
        for node in node_order(module):
            for ref, type in zip(node.outputs, node.types, strict=True):
                if _is_known(node, ref.output) and _leaves_the_chain(module, ref):
                    _fold(module, module.value(ref), holders)
                for name in filter(None, map(dims.symbol_name, type.dims or ())):
                    holders[name].append(ref)


def _is_known(node: Node, output: int = 0) -> bool:
    type = node.types[output]
    if type.content is None or None in type.content or isinstance(node.op, Terminal):
        return False
    return type.dtype is DType.i64 or type.integers is not None


def _leaves_the_chain(module: Module, ref: Ref) -> bool:
    return any(len(user.types) != 1 or not _is_known(user) for user in module.users(ref))


def _fold(module: Module, value: Value, holders: dict[str, list[Ref]]) -> None:
    content, shape = value.type.entries, value.type.static_shape
    if value.type.integers is not None:
        name, sentence = "fold_known_shape", "The types alone tell this value."
        result = constant(np.array(content, value.dtype.widened.numpy).reshape(shape), value.dtype)
    else:
        name, sentence = "read_extents", "This value follows from the extents of earlier tensors."
        earliest = [
            next((ref for ref in holders[symbol] if ref.node in module.nodes), None)
            for symbol in sorted(value.type.symbols)
        ]
        like = [module.value(ref) for ref in earliest if ref]
        # Where the earliest tensors suffice, equal shapes become equal nodes, which then merge.
        if len(like) < len(earliest) or not all(map(_is_polynomial, content)):
            like += _measured(value)
        try:
            result = ops.shape_tensor(content, *like, shape=None if len(shape) == 1 else shape)
        except GraphError:  # no tensor has one of the symbols as an extent
            return
        if result.op == value.op and result.inputs == value.inputs:
            return
    with module.edit(name, sentence) as edit:
        edit.replace(value, result)


def _is_polynomial(dim: Dim | None) -> bool:
    """Whether it is made of symbols by sums and products alone."""
    terms = () if dim is None else dims.terms_of(dim)
    return not any(atom.arguments for monomial, _ in terms for atom in monomial)


def _measured(value: Value) -> list[Value]:
    """The tensors whose shapes the chain behind `value` reads."""
    chain = [value]
    found: list[Value] = []
    for link in chain:
        if link.op.reads_shapes_only:
            found += link.inputs
        elif len(chain) < _LONGEST_SEARCH:
            chain += [x for x in link.inputs if x.type.content is not None and x not in chain]
    return found


fold_shapes = FoldShapes(
    "fold_shapes", [fix_reshape_target], "Turns computed shapes into constants or single nodes."
)
