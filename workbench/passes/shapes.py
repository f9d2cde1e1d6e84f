"""Shape folding: a chain of Shape, Gather and Concat becomes one constant or one Dims node."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque

import numpy as np

from workbench import ops
from workbench.ir import (
    Dim,
    DType,
    GraphError,
    Module,
    Parameter,
    Ref,
    SymbolicDim,
    TensorType,
    Terminal,
    Value,
    constant,
    dims,
)
from workbench.passes.extents import StrictTypes
from workbench.passes.guard import GuardedRules
from workbench.passes.reshapes import reshaped
from workbench.rewrite import rule

_LONGEST_SEARCH = 64  # nodes of a chain, for the tensors whose shapes it reads


@rule(ops.Reshape.of("x", "shape"))
def fix_reshape_target(root: Value, x: Value, shape: Value) -> Value | None:
    """The new shape follows from the old one, so it need not be computed."""
    return None if shape.is_constant else reshaped(x, root.shape)


class FoldShapes(GuardedRules):
    def run(self, module: Module) -> None:
        super().run(module)
        strict = self.strict_types(module)
        holders = _Holders(module, strict)
        for node in module.settled_order:
            for ref in (ref for ref in node.outputs if node.id in module.nodes):
                if _is_known(strict, module.value(ref)) and _leaves_the_chain(strict, module, ref):
                    _fold(module, module.value(ref), strict, holders)
                holders.passed.append(ref)


class _Holders:
    """Finds the earliest of the `passed` tensors that has an extent."""

    def __init__(self, module: Module, strict: StrictTypes) -> None:
        self.passed: deque[Ref] = deque()  # those not yet looked at
        self._module, self._strict = module, strict
        self._by_extent: dict[Dim, list[Ref]] = defaultdict(list)

    def earliest(self, extent: Dim) -> Value | None:
        module, found = self._module, self._by_extent[extent]
        found[:] = itertools.dropwhile(lambda ref: ref.node not in module.nodes, found)
        while self.passed and not found:
            if (ref := self.passed.popleft()).node in module.nodes:
                for dim in filter(_is_factor, self._strict.of(module.value(ref)).dims or ()):
                    self._by_extent[dim].append(ref)
        return module.value(found[0]) if found else None


def _is_known(strict: StrictTypes, value: Value) -> bool:
    if value.type.content is None or isinstance(value.op, Terminal):
        return False
    type = strict.of(value)
    if type.content is None or None in type.content:
        return False
    return type.dtype is DType.i64 or type.integers is not None


def _leaves_the_chain(strict: StrictTypes, module: Module, ref: Ref) -> bool:
    users = module.value(ref).users
    return any(len(user.types) != 1 or not _is_known(strict, user.output) for user in users)


def _fold(module: Module, value: Value, strict: StrictTypes, holders: _Holders) -> None:
    type = strict.of(value)
    if type.integers is not None:
        name, sentence = "fold_known_shape", "The types alone tell this value."
        data = np.array(type.integers, value.dtype.widened.numpy).reshape(type.static_shape)
        result: Value | None = constant(data, value.dtype)
    else:
        name, sentence = "read_extents", "This value follows from the extents of earlier tensors."
        factors = sorted({f for dim in type.entries for f in _factors(dim)}, key=repr)
        like = [x for x in map(holders.earliest, factors) if x is not None]
        # Where the earliest tensors suffice, equal shapes become equal nodes, which then merge.
        if len(like) < len(factors):
            like += _measured(value)
        result = _read_from(like, type, strict)
    if result is not None and (result.op, result.inputs) != (value.op, value.inputs):
        with module.edit(name, sentence) as edit:
            edit.replace(value, result)


def _read_from(like: list[Value], type: TensorType, strict: StrictTypes) -> Value | None:
    """The content of `type`, computed from the extents of `like`; None if they do not tell it."""
    shape = None if type.rank == 1 else type.static_shape
    stand_ins = {Parameter(strict.of(x).plain())() if strict.shared else x: x for x in like}
    try:
        result = ops.shape_tensor(type.entries, *stand_ins, shape=shape)
    except GraphError:
        return None
    return result.op(*(stand_ins.get(x, x) for x in result.inputs))


def _factors(dim: Dim | None) -> list[Dim]:
    """The symbols and the calls that `dim` is a polynomial of."""
    terms = () if dim is None else dims.terms_of(dim)
    return [dims.from_atom(atom) for monomial, _ in terms for atom in monomial]


def _is_factor(dim: Dim) -> bool:
    """Whether it is one symbol, or several that are broadcast together."""
    atom = dim.atom if isinstance(dim, SymbolicDim) else None
    return atom is not None and (not atom.arguments or atom.name == "broadcast")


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
