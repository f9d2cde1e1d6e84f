"""Which input of a decoder is which, and which output continues which cache."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast, get_args

from workbench import ops
from workbench.decoding.caches import Cache, NoDecoder, find_caches
from workbench.ir import DType, Graph, InputError, Node, TensorType, Value, dims, suggest
from workbench.ir.value import StoredCall
from workbench.ops.foreign import Composite
from workbench.ops.shapes import Reshaping

Role = Literal["tokens", "mask", "positions", "zeros", "has_past", "past_length", "logits_to_keep"]

# The words that exporters use, for what the graph's structure cannot tell. The first match counts.
_CUSTOMARY_NAMES: dict[Role, str] = {
    "mask": r"mask",
    "positions": r"position|(^|_)pos($|_)",
    "zeros": r"token_type|segment",
    "has_past": r"use_cache",
    "past_length": r"past.*len",
    "logits_to_keep": r"to_keep",
    "tokens": r"input_ids|token",
}
_ROTATING = ("GroupQueryAttention", "RotaryEmbedding")


class Input(NamedTuple):
    position: int
    role: Role
    dtype: DType
    shape: tuple[int | None, ...]


@dataclass(frozen=True)
class Signature:
    """Plain data. Positions count the graph's inputs, or its outputs."""

    input_names: tuple[str, ...]
    inputs: tuple[Input, ...]
    caches: tuple[Cache, ...]
    logits: int
    vocabulary: int | None
    """How many tokens the embedding has."""
    context: int | None
    """The most positions that the model's own tables and fixed shapes allow."""
    padding: Literal["left", "right"] | None
    """The side on which the model takes padding, if it takes any."""

    @property
    def tokens(self) -> Input:
        return next(each for each in self.inputs if each.role == "tokens")


def find_signature(graph: Graph, roles: Mapping[str, str] | None = None) -> Signature:
    """Raises `NoDecoder`. `roles` gives those of inputs that cannot be told apart."""
    candidates = [x for x in graph.inputs if x.dtype.is_integer and len(x.type.dims or ()) == 2]
    if not candidates:
        raise NoDecoder(graph, "no input holds token ids, which are integers of (batch, length)")
    caches = find_caches(graph, {x.shape[0] for x in candidates})
    cached = {cache.input for cache in caches}
    rest = {place: x for place, x in enumerate(graph.inputs) if place not in cached}
    found = _roles(graph, list(rest.values()), roles or {})
    by_role = {role: x for x, role in found.items()}
    vocabulary = min(_rows_indexed(by_role["tokens"]), default=None)
    mask, positions = by_role.get("mask"), by_role.get("positions")
    limits = [*_rotary_rows(graph), *([] if positions is None else _rows_indexed(positions))]
    if mask is not None and isinstance(mask.shape[-1], int):
        limits.append(mask.shape[-1])
    return Signature(
        graph.input_names,
        tuple(Input(place, found[x], x.dtype, _fixed(x.type)) for place, x in rest.items()),
        caches,
        _logits(graph, {cache.output for cache in caches}, vocabulary),
        vocabulary,
        min(limits, default=None),
        _padding(mask, positions),
    )


def signature_if_decoder(graph: Graph) -> Signature | None:
    try:
        return find_signature(graph)
    except NoDecoder:
        return None


def _roles(graph: Graph, inputs: Sequence[Value], given: Mapping[str, str]) -> dict[Value, Role]:
    names = [x.name for x in inputs]
    for name, word in given.items():
        if name not in names:
            raise InputError(f"`roles` names {name!r}, which is no input. {suggest(name, names)}")
        if word not in get_args(Role):
            raise InputError(f"There is no role {word!r}. {suggest(word, get_args(Role))}")
    named = {x: cast("Role | None", given.get(x.name)) or _role_by_name(x) for x in inputs}
    found = {x: role for x, role in named.items() if role}
    unknown = [x for x in inputs if x not in found]
    if "tokens" not in found.values():
        # Positions may index a table too, but they are embedded in no more rows than tokens are.
        widths = {t.dims[-1] for t in graph.output_types if t.dims}
        tables = {x: rows for x in unknown if (rows := set(_rows_indexed(x)))}
        if tables:
            tokens = max(tables, key=lambda x: (bool(tables[x] & widths), max(tables[x])))
            found[tokens] = "tokens"
            unknown.remove(tokens)
    tokens_found = [x for x, role in found.items() if role == "tokens"]
    if len(tokens_found) != 1 or len(tokens_found[0].type.dims or ()) != 2:
        raise NoDecoder(graph, "no single input holds its token ids, as (batch, length)")
    for x in unknown:
        if (role := _role_by_structure(x, tokens_found[0])) is None or role in found.values():
            choices = ", ".join(map(repr, get_args(Role)))
            raise NoDecoder(
                graph,
                f"its input {x.name!r}, {x.type}, is no cache, mask or position. If it is one of "
                f"{choices}, say so with `roles=`",
            )
        found[x] = role
    return found


def _role_by_name(x: Value) -> Role | None:
    matches = (role for role, words in _CUSTOMARY_NAMES.items() if re.search(words, x.name, re.I))
    role = next(matches, None)
    # An encoder's mask belongs to another sequence, of which a decoder knows nothing.
    is_ours = "encoder" not in x.name.lower() and x.type.dims is not None
    return role if is_ours and (role == "mask" or not x.dtype.is_float) else None


def _role_by_structure(x: Value, tokens: Value) -> Role | None:
    shape = x.type.dims
    if shape is None or "encoder" in x.name.lower():
        return None
    if x.dtype is DType.bool and x.type.size == 1:
        return "has_past"
    if x.dtype.is_integer and len(shape) in (1, 2) and dims.are_equal(shape[-1], tokens.shape[1]):
        return "positions"
    is_open = len(shape) in (2, 4) and not isinstance(shape[-1], int)
    return "mask" if is_open else None


def _readers(
    x: Value, passes_on: Callable[[StoredCall], bool]
) -> Iterator[tuple[StoredCall, Value]]:
    """The calls that read the elements of `x`, looking through those that only pass them on."""
    for user in x.users:
        if passes_on(user) and user.inputs[0] == x:
            yield from _readers(user.outputs[0], passes_on)
        elif isinstance(user.op, ops.If):
            for body in user.op.bodies.values():
                for operand, parameter in zip(user.inputs[1:], body.inputs, strict=True):
                    yield from _readers(parameter, passes_on) if operand == x else ()
        elif not user.op.reads_shapes_only:
            yield user, x


def _is_view(call: StoredCall) -> bool:
    return isinstance(call.op, Reshaping | ops.Transpose | ops.Convert)


def _rows_indexed(x: Value) -> Iterator[int]:
    """The lengths of the tables that `x` picks rows from, be they packed or not."""
    for reader, indices in _readers(x, _is_view):
        table = reader.inputs[0]
        is_lookup = "Gather" in reader.op.label and reader.inputs[1:2] == (indices,)
        if is_lookup and table.type.dims and table.type.is_static:
            yield table.type.static_shape[getattr(reader.op, "axis", 0)]


def _rotary_rows(graph: Graph) -> Iterator[int]:
    """The lengths of the tables of cosines and sines, in ops that look positions up in them."""
    for node in graph.order:
        if isinstance(node.op, Composite) and node.op.op_type in _ROTATING:
            for x in graph.call(node.id).inputs:
                if x.is_constant and x.dtype.is_float and x.rank == 2:
                    yield x.type.static_shape[0]


def _logits(graph: Graph, caches: set[int], vocabulary: int | None) -> int:
    """The output that is likeliest to be them. Hidden states and a router's logits come close."""

    def evidence(node: Node) -> tuple[bool, ...]:
        name, shape = node.name.lower(), node.type.dims
        width = shape[-1] if shape and len(shape) in (2, 3) else None
        # An embedding is often padded to a round number of rows, and logits cut back.
        fits = isinstance(width, int) and (not vocabulary or 0.9 <= width / vocabulary <= 1.1)
        return name == "logits", fits, "logit" in name, fits and width == vocabulary

    outputs = enumerate(graph.results)
    found = {n: evidence(x) for n, x in outputs if n not in caches and x.type.dtype.is_float}
    if not any(map(any, found.values())):
        raise NoDecoder(graph, "no output holds logits, one for each token of the vocabulary")
    return max(found, key=lambda place: found[place])


def _padding(mask: Value | None, positions: Value | None) -> Literal["left", "right"] | None:
    """A model that only counts its mask, as for GroupQueryAttention, has each row start at 0."""
    if mask is None:
        return None
    readers = [reader for reader, _ in _readers(mask, _is_view)]
    if readers and all(isinstance(reader.op, ops.Sum) for reader in readers):
        return "right"
    return "left" if readers and positions is not None and positions.rank == 2 else None


def _fixed(type: TensorType) -> tuple[int | None, ...]:
    return tuple(extent if isinstance(extent, int) else None for extent in type.shape)
