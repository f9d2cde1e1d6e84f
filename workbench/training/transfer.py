"""Putting trained weights into a model: all that it depends on, or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.autodiff.lifting import given_name
from workbench.ir import Constant, Graph, InputError, Node, Ref, Tensor
from workbench.training.selection import float_constants, source_constants


def with_trained_weights(model: Graph, loss: Graph, weights: Mapping[str, np.ndarray]) -> Graph:
    """`model` with `weights`, which are named as the constants of `loss` are."""
    originals, constants = float_constants(loss), float_constants(model)
    twins = _twins(constants, originals)
    nodes, ops = dict(model.nodes), {name: Constant(Tensor(x)) for name, x in weights.items()}
    for own, name in twins.items():
        if name in ops:
            nodes[constants[own].id] = replace(constants[own], op=ops[name])

    missing = [name for name in weights if name not in twins.values()]
    if len(missing) == len(weights):
        raise InputError(f"{model.name!r} has none of the weights that were trained.")
    trained_sources = {o.name for name in weights for o in source_constants(originals[name])}
    for own, node in constants.items():
        stale = [o.name for o in source_constants(node) if o.name in trained_sources]
        if stale and node.origin.parents and own not in twins:
            raise InputError(
                f"In {model.name!r}, a pass computed {own!r} from the untrained {stale[0]!r}. "
                "Give `trained` the model as it was loaded, and optimise the result."
            )
    # A loss may have weights that the model lacks, such as those of a second head.
    if missing and (doubt := _doubt(model, loss, twins, missing)):
        raise InputError(
            f"{model.name!r} lacks the trained weight {missing[0]!r}, "
            f"{originals[missing[0]].type}, but {doubt}. "
            "Give `trained` the model that the loss was built from."
        )
    return Graph.from_nodes(nodes, model.name, model.metadata, model.next_id)


def _twins(constants: Mapping[str, Node], originals: Mapping[str, Node]) -> dict[str, str]:
    """For each of a model's constants that the loss has too, its name there."""
    by_op = {id(node.op): name for name, node in originals.items()}
    repeats = Counter(node.name for node in (*constants.values(), *originals.values()))
    twins = {}
    for own, node in constants.items():
        if id(node.op) in by_op:
            twins[own] = by_op[id(node.op)]
        elif (original := originals.get(own)) and original.type.plain() == node.type.plain():
            # A made-up or numbered name may mean another constant here, and so may a pass's result.
            is_sure = given_name(node) and repeats[node.name] == 2 and not node.origin.parents
            if is_sure or np.array_equal(_array(node), _array(original)):
                twins[own] = own
    return twins


def _doubt(model: Graph, loss: Graph, twins: Mapping[str, str], missing: Sequence[str]) -> str:
    """A sign that the missing weights were renamed, folded, tied or dropped, if there is one."""
    originals = float_constants(loss)
    behind = {originals[name].id for name in missing}
    for node in loss.order:
        if any(ref.node in behind for ref in node.inputs):
            behind.add(node.id)
    starts_alike = set(model.input_names) <= set(loss.input_names)  # unlike a decoder alone
    misses_a_scalar = any(not originals[name].type.rank for name in missing)
    for own, node in float_constants(model).items():
        if not node.type.rank and not misses_a_scalar:
            continue
        if own not in twins:
            return f"has {own!r}, {node.type}, which the loss lacks"
        users = loss.users(Ref(originals[twins[own]].id))
        if len(model.users(Ref(node.id))) > len(users):
            return f"uses {own!r} more often than the loss does"
        if starts_alike and all(user.id in behind for user in users):
            return f"has {own!r}, which comes after it"
    return ""


def _array(node: Node) -> np.ndarray:
    assert isinstance(node.op, Constant)
    return node.op.tensor.array
