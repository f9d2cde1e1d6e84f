"""Names: the scope of a node, which pictures group by, and unique names for saving."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import Message
from onnx import ModelProto, NodeProto, StringStringEntryProto, TensorProto, TypeProto

from workbench.ir.locations import TORCH_MODULES_KEY, stated_modules

SCOPE_KEY = "workbench.scope"


def with_valid_text(model: ModelProto) -> ModelProto:
    """Protobuf hands over text that is not UTF-8 as bytes. A copy gets it with escapes instead."""
    if next(_invalid_text(model), None) is None:
        return model
    copy = ModelProto()
    copy.CopyFrom(model)
    for message, field in list(_invalid_text(copy)):
        value = getattr(message, field)
        if isinstance(value, bytes):
            setattr(message, field, _escaped(value))
        else:
            value[:] = [_escaped(item) for item in value]
    return copy


def _escaped(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


def _invalid_text(model: ModelProto) -> Iterator[tuple[Any, str]]:
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, TensorProto):  # listing its fields would copy its data
            if isinstance(message.name, bytes):
                yield message, "name"
            pending.extend(message.external_data)
            continue
        if isinstance(message, TypeProto) and message.SerializeToString().isascii():
            continue  # which is far quicker than looking at each extent
        if isinstance(message, StringStringEntryProto):
            fields = ("key", "value")
            yield from ((message, f) for f in fields if isinstance(getattr(message, f), bytes))
            continue
        for field, value in message.ListFields():
            if field.type == field.TYPE_MESSAGE:
                pending.extend([value] if isinstance(value, Message) else value)
            elif field.type == field.TYPE_STRING and _holds_bytes(value):
                yield message, field.name


def _holds_bytes(value: Any) -> bool:
    return not isinstance(value, str) and (isinstance(value, bytes) or bytes in map(type, value))


def scope_in_name(name: str) -> str:
    return name.rpartition("/")[0].strip("/")


def read_scope(node: NodeProto) -> str:
    keys = SCOPE_KEY, TORCH_MODULES_KEY
    stated = {entry.key: entry.value for entry in node.metadata_props if entry.key in keys}
    if SCOPE_KEY in stated:
        return stated[SCOPE_KEY]
    return _torch_scope(stated_modules(stated)) if stated else scope_in_name(node.name)


def _torch_scope(paths: list[str]) -> str:
    pairs = zip(paths, ["", *paths], strict=False)
    return "/".join(path.removeprefix(outer + ".") for path, outer in pairs)


class Names:
    """Hands out names that differ from all that it has seen."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._next = dict.fromkeys(taken, 1)

    def reserve(self, name: str) -> None:
        self._next.setdefault(name, 1)

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._next:
            name = f"{wish}_{self._next[wish]}"
            self._next[wish] += 1
        self._next[name] = 1
        return name
