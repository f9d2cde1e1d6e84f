"""The palette of ops, and first guesses at their attributes and constant operands."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from workbench import ops
from workbench.drawing.describe import summary_of
from workbench.drawing.theme import family_of
from workbench.ir import DType, InputError, Op, TensorType, Terminal, dims, infer_types, suggest
from workbench.ui.builder.draft import operand_name
from workbench.ui.builder.fields import Fill, annotation_of, literal_tensor

_FEATURES = 8  # of a new layer
_BY_ANNOTATION = {
    "int": 1,
    "float": 1.0,
    "bool": False,
    "DType": DType.f32,
    "tuple[int, ...]": (0,),
}
_ONES = ("scale", "variance")

Guess = Fill | list[int] | float


def op_class(name: str) -> type[Op]:
    """Ours or the user's own, by a name in any case."""
    offered = _offered()
    for known, kind in offered.items():
        if known == name or (name not in offered and known.lower() == name.strip().lower()):
            return kind
    raise InputError(f"The palette has no op {name!r}. {suggest(name, offered)}")


def palette() -> list[dict[str, str]]:
    """By family, then by name."""
    kinds: list[Any] = sorted(_offered().values(), key=lambda kind: (kind.family, kind.__name__))
    return [
        {"name": k.__name__, "group": k.family, "role": family_of(k), "about": summary_of(k)}
        for k in kinds
    ]


def _offered() -> dict[str, type[Op]]:
    """Those whose required attributes can be typed in. Ops that hold graphs are built in code."""

    def is_offered(name: str, kind: type[Op]) -> bool:
        is_public = getattr(ops, name, None) is kind or not kind.is_built_in()
        can_start = all(annotation_of(field) in _BY_ANNOTATION for field in _required(kind))
        return is_public and can_start and not issubclass(kind, Terminal)

    return {name: kind for name, kind in Op.registry.items() if is_offered(name, kind)}


def _required(kind: type[Op]) -> list[dataclasses.Field[Any]]:
    missing = dataclasses.MISSING
    return [f for f in dataclasses.fields(kind) if f.default is f.default_factory is missing]


def first_attributes(kind: type[Op], operand: TensorType | None) -> dict[str, Any]:
    """Attributes with which the op is likely to accept `operand`."""
    rank = 4 if operand is None or operand.dims is None else operand.rank
    swapped = (*range(rank - 2), rank - 1, rank - 2) if rank > 1 else tuple(range(rank))
    last = max(rank - 1, 0)
    by_name = {"perm": swapped, "axis": last, "count": 2}
    if not kind.moves_data:
        by_name["axes"] = (last,)
    guesses = {
        f.name: by_name.get(f.name, _BY_ANNOTATION.get(annotation_of(f))) for f in _required(kind)
    }
    if kind.family == "pooling" and {"kernel", "strides"} <= set(kind.attribute_names):
        guesses |= dict.fromkeys(("kernel", "strides"), (2,) * max(rank - 2, 1))
    return guesses


def guess_operands(op: Op, types: Sequence[TensorType | None], seed: int) -> dict[int, Guess]:
    """Constants for the operands that are None: the first set that the op accepts, if any."""
    first = next((type for type in types if type and type.dims is not None), None)
    like = first or TensorType(DType.f32, (_FEATURES,))
    positions = [position for position, type in enumerate(types) if type is None]
    attempts = [
        {position: _guess(op, position, like, shape, seed + position) for position in positions}
        for shape in _likely_shapes(op, like, types)
    ]
    for guesses in attempts:
        # Any refusal at all means only that the next guess is due.
        with contextlib.suppress(Exception):
            infer_types(op, [type or _type_of(guesses[p], like) for p, type in enumerate(types)])
            return guesses
    return attempts[0]


def _likely_shapes(
    op: Op, like: TensorType, types: Sequence[TensorType | None]
) -> Iterator[tuple[int, ...]]:
    fixed = [extent if isinstance(extent, int) else 1 for extent in like.shape]
    if op.family == "matrix" and fixed:
        yield from ((fixed[-1], _FEATURES), (_FEATURES, fixed[-1]))
    if op.family == "convolution" and len(fixed) > 2:
        window = (3,) * (len(fixed) - 2)
        yield from ((_FEATURES, fixed[1], *window), (fixed[1], _FEATURES, *window))
    others = [extent for type in types if type for extent in type.dims or ()]
    for extent in dict.fromkeys([*fixed[-1:], *fixed[1:2], *others]):
        if isinstance(extent, int):
            yield (extent,)
    yield from (tuple(fixed), ())


def _guess(op: Op, position: int, like: TensorType, shape: tuple[int, ...], seed: int) -> Guess:
    name = operand_name(op, position)
    last = like.shape[-1] if like.rank and isinstance(like.shape[-1], int) else 2
    leading = like.shape[0] if like.rank and isinstance(like.shape[0], int) else None
    flat = [leading, -1] if leading else [-1, *filter(None, [_fixed_size(like.shape[1:])])]
    literals: dict[str, Guess] = {
        "shape": flat
        if op.label == "Reshape"
        else [e if isinstance(e, int) else 1 for e in like.shape],
        "pads": [1] * 2 * like.rank,
        "repeats": [1] * like.rank,
        "sizes": [last // 2, last - last // 2],
        "indices": [0],
        "starts": [0],
        "stops": [1],
        "fill": 0.0,
        "low": 0.0,
        "high": 6.0,
    }
    if name in literals:
        return literals[name]
    if position in op.shape_operands:
        return [1]
    return Fill("ones" if name in _ONES else "random", shape, like.dtype, seed)


def _fixed_size(shape: Sequence[Any]) -> int | None:
    size = dims.product(shape)
    return size if isinstance(size, int) else None


def _type_of(guess: Guess, like: TensorType) -> TensorType:
    if isinstance(guess, Fill):
        return TensorType(guess.dtype, guess.shape)
    return literal_tensor(guess, None, [like] * isinstance(guess, float)).type
